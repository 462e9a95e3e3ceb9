"""Sampling sequences from a dynamic network."""

import numpy as np
from numpy import uint64 as u64
lazy import pandas as pd

from bayeswatch import limits
from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.data.case_reader import build_categorical_frame
from bayeswatch.engine.forward_sampling import sample_cpd
from bayeswatch.engine.parameters import PackedCPDs, compute_cdfs
from bayeswatch.errors import TooComplex
from bayeswatch.inference.argument_checks import create_rng, validate_integer
from bayeswatch.inference.overflow import check_finite
from bayeswatch.jit import kernel
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.progress import report_progress
from bayeswatch.temporal.query import Seed
from bayeswatch.temporal.sequence_data.grouping import check_step_count, number_steps
from bayeswatch.temporal.sequence_data.sequences import make_unique_name
from bayeswatch.temporal.solver import get_solver

_BLOCK_CELLS = 2**20


def sample_sequences(dbn: DynamicNetwork, steps: int, n: int | None = None, *, seed: Seed = None) -> pd.DataFrame:
    """Generate independent sequences from a dynamic Bayesian network, by ancestral sampling.

    Args:
        dbn: The dynamic network.
        steps: The number of steps in each sequence.
        n: The number of sequences. By default there is one.
        seed: An integer or a NumPy generator, for repeatable results.

    Returns:
        A frame with a row per step, and a categorical or float column per variable. If `n` is given, the columns
        "sequence" and "step" come first.

    Raises:
        InvalidNetwork: `dbn` is not a dynamic network.
        InvalidEvidence: `steps` or `n` is not an integer >= 1, or `seed` is invalid.
        TooComplex: The frame would exceed `limits.MAX_STEPS` rows or a quarter of `limits.MAX_SAMPLE_CELLS` cells, or a
            continuous variable overflows.
    """
    compiled, rng = get_solver(dbn).compiled, create_rng(seed)
    steps, sequence_count = validate_integer(steps, "steps"), 1 if n is None else validate_integer(n, "n")
    check_step_count(row_count := steps * sequence_count)
    variable_count = len(compiled.cardinalities)
    if (cells := row_count * variable_count) > limits.MAX_SAMPLE_CELLS // 4:
        raise TooComplex(f"the sequences would have {cells:,} cells, which is too many for one frame; sample fewer")
    step_indices = number_steps(np.full(sequence_count, steps))
    stage_bounds, cpds = compiled.pack_stages(compiled.stages)
    model = compute_cdfs(cpds), stage_bounds, np.fromiter(compiled.static, np.int64)
    stages, codes = compiled.get_stage_indices(step_indices), np.zeros((variable_count, row_count), np.int32)
    values = np.zeros((0 if all(compiled.cardinalities) else len(compiled.variables), row_count))
    block_size = max(1, _BLOCK_CELLS // variable_count)
    with report_progress("Sampling", row_count) as advance:
        for first in range(0, row_count, block_size):
            normals = rng.standard_normal((min(block_size, row_count - first), len(values)))
            _sample_steps(*model, stages, rng.random((len(normals), variable_count)), normals, first, codes, values)
            advance(len(normals))
    check_finite(dbn.variables, values)
    frame = build_categorical_frame(compiled.variables, codes[: len(dbn.variables)], values if len(values) else None)
    if n is None:
        return frame
    keys = {"sequence": np.arange(sequence_count).repeat(steps), "step": step_indices}
    keys = {make_unique_name(name, dbn.variables): column for name, column in keys.items()}
    return pd.concat([pd.DataFrame(keys, copy=False), frame], axis=1)


@kernel
def _sample_steps(
    cpds: PackedCPDs,
    stage_bounds: IntArray,
    static: IntArray,
    stages: IntArray,
    uniforms: FloatArray,
    normals: FloatArray,
    first_row: int,
    codes: CodeArray,
    values: FloatArray,
) -> None:
    """Sample consecutive steps from `first_row` on. `uniforms` and `normals` are shaped `(steps, variables)`."""
    offsets = np.empty(1, np.int32)
    for step in range(len(uniforms)):
        row = first_row + step
        for variable in static[: len(static) if stages[row] else 0]:
            if cpds.cardinalities[variable]:
                codes[variable, row] = codes[variable, row - 1]
            else:
                values[variable, row] = values[variable, row - 1]
        for index in range(stage_bounds[stages[row]], stage_bounds[stages[row] + 1]):
            cpd = cpds.layout[u64(index)]
            if cpd.cardinality:
                sample_cpd(cpds, cpd, uniforms[step, u64(cpd.variable) :], codes, values, row, 1, offsets)
            else:
                sample_cpd(cpds, cpd, normals[step, u64(cpd.variable) :], codes, values, row, 1, offsets)
