"""The kernels of likelihood weighting. `states` has a row per variable and a column per sample."""

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.factor_tables import SOFT_CODE
from bayeswatch.engine.forward_sampling import find_row_offsets
from bayeswatch.engine.parameters import PackedCPDs
from bayeswatch.jit import kernel


@kernel
def compute_log_weights(
    log_cpds: PackedCPDs, observed: IntArray, codes: CodeArray, log_likelihoods: FloatArray, states: CodeArray
) -> FloatArray:
    """Return each sample's log likelihood of the evidence `codes` on the `observed` variables."""
    sample_count = states.shape[1]
    log_weights, offsets = np.zeros(sample_count), np.empty(sample_count, np.int32)
    for variable in observed:
        cpd = log_cpds.layout[variable]
        if codes[variable, 0] == SOFT_CODE:
            for sample in range(sample_count):
                log_weights[sample] += log_likelihoods[cpd.state_offset + states[variable, sample]]
        else:
            find_row_offsets(log_cpds, cpd, states, 0, sample_count, offsets)
            start = cpd.value_start + codes[variable, 0]
            for sample in range(sample_count):
                log_weights[sample] += log_cpds.values[u64(start + offsets[sample])]
    return log_weights


@kernel
def accumulate_weights(
    state_offsets: IntArray, targets: IntArray, states: CodeArray, weights: FloatArray, sums: FloatArray
) -> None:
    """Add each sample's weight and squared weight to the two columns of `sums`, in the row of each target's state."""
    for target in targets:
        start = state_offsets[target]
        for sample in range(len(weights)):
            row = u64(start + states[target, sample])
            sums[row, 0] += weights[sample]
            sums[row, 1] += weights[sample] * weights[sample]
