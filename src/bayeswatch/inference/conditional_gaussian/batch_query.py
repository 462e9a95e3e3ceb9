"""Queries on a batch of cases with arbitrary missing values.

`codes` and `values` are shaped (variables, cases), with -1 and NaN for missing values.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.execution import sample_states_per_case
from bayeswatch.engine.factor_tables import FAMILY, MARGINAL, MAXIMISED, TRACEBACK, FlagArray
from bayeswatch.engine.gaussian.blocks import count_joint_states
from bayeswatch.engine.gaussian.sufficient_statistics import accumulate_moments
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.engine.planner import QueryKind
from bayeswatch.engine.thread_pool import run_parallel
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.conditional_gaussian.block_layout import BlockLayout
from bayeswatch.inference.conditional_gaussian.case_grouping import group_by_layout, take_columns, to_slice
from bayeswatch.inference.conditional_gaussian.likelihood_factors import LikelihoodFactors
from bayeswatch.inference.conditional_gaussian.sampling import GaussianSampler
from bayeswatch.inference.overflow import check_finite
from bayeswatch.model.moments import Moments

type _GroupFunction = Callable[[BlockLayout, IntArray, Any, Any], None]

_CELLS_PER_TASK = 2**17
_MIN_REGRESSION_ROWS = 2000
_MAX_REGRESSORS = 100
# Terms of up to this many standard deviations have a rounding error below 1e-10 standard deviations.
_MAX_TERM_RATIO = 1e4


def compute_row_posteriors(
    network: CompiledNetwork,
    codes: CodeArray,
    values: FloatArray,
    targets: Sequence[int],
    query_kind: QueryKind = QueryKind.WITH_EVIDENCE,
    out: FloatArray | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Return the posteriors (per target, a row per state or a mean and an sd row) and log-likelihoods."""
    sizes = [len(network.variables[target].states) or 2 for target in targets]
    flags, block_flags, offsets = _build_target_flags(network, targets, MARGINAL, sizes)
    outputs, log_likelihoods = np.empty((sum(sizes), codes.shape[1])) if out is None else out, np.empty(codes.shape[1])

    def solve_group(layout: BlockLayout, cases: IntArray, codes: CodeArray, values: FloatArray) -> None:
        columns = to_slice(cases)
        log_likelihoods[columns], weights = 0.0, np.ones((layout.cell_count, len(cases)))
        if layout.needs_likelihoods(query_kind):
            row_count = len(outputs) if flags.any() else 0
            factors = LikelihoodFactors(layout, codes, values)
            result, weights = factors.compute_marginals(flags, offsets, row_count, query_kind)
            outputs[:row_count, columns], log_likelihoods[columns] = result[:row_count], result[LOG_EVIDENCE]
        if layout.target_blocks:
            means, sds = layout.combine_moments(weights, layout.solve_targets(codes, values, weights))
            names = network.get_names(layout.packed_target_blocks.targets)
            for moments in (means, sds):
                check_finite(names, moments, log_likelihoods[columns] > -np.inf)
            for target, (_, _, index) in layout.target_slots.items():
                outputs[offsets[target]][columns], outputs[offsets[target] + 1][columns] = means[index], sds[index]

    _process_groups(network, codes, values, block_flags, len(outputs), solve_group)
    for decision in network.decisions:  # Cancel the uniform placeholder CPT of each decision.
        log_likelihoods += (codes[decision] >= 0) * math.log(network.tables.cardinalities[decision])
    return outputs, log_likelihoods


def impute_rows(
    network: CompiledNetwork, codes: CodeArray, values: FloatArray, targets: Sequence[int]
) -> tuple[CodeArray, FloatArray, FloatArray]:
    """Return the MAP states of the discrete `targets`, the means of the continuous ones, and log scores.

    The means are conditional on the MAP states. An impossible case has the score -inf.
    """
    flags, block_flags, _ = _build_target_flags(network, targets, MAXIMISED | TRACEBACK, [0] * len(targets))
    states, log_likelihoods, discrete = codes.copy(), np.empty(codes.shape[1]), np.flatnonzero(flags)

    def maximise_group(layout: BlockLayout, cases: IntArray, codes: CodeArray, values: FloatArray) -> None:
        factors = LikelihoodFactors(layout, codes, values)
        result, log_maxima = factors.find_map_states(flags)
        log_likelihoods[cases] = log_maxima + factors.log_scales
        states[discrete[:, None], cases] = result[discrete]

    if has_missing_states := (codes[discrete] < 0).any():
        _process_groups(network, codes, values, np.zeros_like(block_flags), 0, maximise_group)
    means = values.copy()
    incomplete = [index for index in np.flatnonzero(block_flags).tolist() if np.isnan(values[index]).any()]
    if incomplete or not has_missing_states:
        outputs, result = compute_row_posteriors(network, states, values, incomplete, QueryKind.POSTERIORS)
        means[incomplete], log_likelihoods = outputs[::2], log_likelihoods if has_missing_states else result
    return states, means, log_likelihoods


def compute_expected_statistics(
    network: CompiledNetwork, codes: CodeArray, values: FloatArray, weights: FloatArray, families: Sequence[int]
) -> tuple[FloatArray, list[FloatArray | Moments]]:
    """Return each case's log-likelihood, and each family's expected sufficient statistics.

    `weights` has a value per case, or a row of those per family. Impossible cases contribute nothing. A discrete family
    gets counts. A continuous family gets `Moments` with a group per joint state of the discrete parents, and columns
    for the continuous parents and then the variable.
    """
    equations, tables = network.equations, network.tables.tables
    sizes = [0 if index in equations.ranks else tables[index].size for index in families]
    flags, block_flags, offsets = _build_target_flags(network, families, FAMILY, sizes)
    widths = {index: len(equations.continuous_parents[index]) + 1 for index in families if index in equations.ranks}
    group_counts = {index: count_joint_states(equations, equations.discrete_parents[index]) for index in widths}
    sum_offsets = compute_offsets([group_counts[index] * (1 + width + width**2) for index, width in widths.items()])
    weights = np.atleast_2d(np.asarray(weights, np.float64))
    family_slots = np.zeros((len(network.names), 2), np.int64)
    family_slots[list(families), 0] = np.arange(len(families)) if len(weights) > 1 else 0
    family_slots[list(widths), 1] = sum_offsets[:-1]
    weight_rows = np.repeat(np.arange(len(families)), sizes) if len(weights) != 1 else 0
    log_likelihoods, counts, sums = np.empty(codes.shape[1]), np.zeros(sum(sizes)), np.zeros(sum_offsets[-1])
    for layout, cases, group_codes, group_values in group_by_layout(network, codes, values, block_flags, len(counts)):
        factors = LikelihoodFactors(layout, group_codes, group_values)
        result, scope_weights = factors.compute_marginals(flags, offsets, len(counts))
        log_likelihoods[cases] = result[LOG_EVIDENCE]
        group_weights = take_columns(weights, cases) * (result[LOG_EVIDENCE] > -np.inf)
        counts += np.vecdot(result[: len(counts)], group_weights[weight_rows])
        if widths:
            accumulate = partial(accumulate_moments, layout.cpds, layout.packed_target_blocks)
            accumulate(group_codes, group_values, scope_weights, group_weights, family_slots, sums)

    def get_statistic(index: int) -> FloatArray | Moments:
        if index not in widths:
            return counts[offsets[index] : offsets[index] + tables[index].size].reshape(tables[index].shape)
        width, start = widths[index], family_slots[index, 1]
        rows = sums[start : start + group_counts[index] * (1 + width + width**2)].reshape(group_counts[index], -1)
        lower = rows[:, 1 + width :].reshape(-1, width, width)
        return Moments(rows[:, 0], rows[:, 1 : 1 + width], np.where(np.tri(width), lower, lower.transpose(0, 2, 1)))

    return log_likelihoods, list(map(get_statistic, families))


def sample_rows(
    network: CompiledNetwork, codes: CodeArray, values: FloatArray, sample_count: int, rng: np.random.Generator
) -> tuple[CodeArray, FloatArray]:
    """Sample codes and values, shaped (samples, variables, cases), from the posterior of each possible case."""
    count = len(network.names)
    flags, block_flags, _ = _build_target_flags(network, range(count), TRACEBACK, [0] * count)
    states = np.empty((sample_count, count, codes.shape[1]), np.int32)
    sampled_values = np.empty((sample_count, *values.shape))
    groups = group_by_layout(network, codes, values, 0 * block_flags, 4 * sample_count * count)
    for layout, cases, group_codes, group_values in groups:
        factors = LikelihoodFactors(layout, group_codes, group_values)
        group_states = np.empty((sample_count, *group_codes.shape), np.int32)
        for plan, columns, plan_codes in factors.plan_groups(flags, QueryKind.ASSIGNMENTS):
            tables = np.ascontiguousarray(factors.log_tables[:, columns])
            group_states[:, :, columns] = sample_states_per_case(plan, plan_codes, sample_count, rng, tables)[:, :count]
        group_states[:, network.is_continuous] = -1
        states[:, :, cases] = group_states
        if network.continuous:
            completed = np.repeat(group_values, sample_count, axis=1)
            flat_states = np.ascontiguousarray(group_states.transpose(1, 2, 0)).reshape(count, -1)
            GaussianSampler(network, layout.flags, network.continuous).sample_missing(flat_states, completed, rng)
            sampled_values[:, :, cases] = completed.reshape(count, -1, sample_count).transpose(2, 0, 1)
    return states, sampled_values


def _build_target_flags(
    network: CompiledNetwork, variables: Sequence[int], flag: int, sizes: list[int]
) -> tuple[FlagArray, FlagArray, IntArray]:
    """Return flags for the discrete `variables`, flags for the continuous ones, and their output offsets."""
    flags, offsets = network.create_flags(list(variables), flag), np.zeros(len(network.tables), np.int64)
    offsets[list(variables)] = compute_offsets(sizes)[:-1]
    block_flags = flags[: len(network.names)] * network.is_continuous
    flags[: len(block_flags)] -= block_flags
    return flags, block_flags, offsets


def _process_groups(
    network: CompiledNetwork, codes: CodeArray, values: FloatArray, flags: FlagArray, size: int, process: _GroupFunction
) -> None:
    """Call `process` in parallel for each result of `group_by_layout`, with `size` outputs per case.

    The chunks depend only on the batch, so the result does not depend on the number of threads.
    """
    chunk_size = max(4096, _CELLS_PER_TASK // len(codes))

    def process_chunk(start: int) -> None:
        chunk = slice(start, start + chunk_size)
        for layout, cases, *arrays in group_by_layout(network, codes[:, chunk], values[:, chunk], flags, size):
            process(layout, start + cases, *arrays)

    run_parallel(process_chunk, range(0, codes.shape[1], chunk_size))


def regress_rows(
    network: CompiledNetwork, values: FloatArray, observed: Sequence[int], targets: list[int], outputs: FloatArray
) -> bool:
    """Write each target's mean and sd rows to `outputs` by a matrix product, or return False if slow or imprecise.

    In a linear Gaussian network, rows that observe the same variables have the same posterior standard deviations, and
    means that are affine in their values. The solver finds the coefficients from a row of zeros and one further row
    per observed variable.
    """
    if network.equations.has_deterministic or values.shape[1] < _MIN_REGRESSION_ROWS or len(observed) > _MAX_REGRESSORS:
        return False
    terms = values[[*observed, 0]]
    terms[-1] = 1
    magnitudes = np.maximum(terms.max(axis=1), -terms.min(axis=1))[:-1]
    if not (magnitudes < 1e100).all():  # NaN, a missing value, fails this test too.
        return False
    magnitudes[magnitudes < 1e-100] = 1e-100
    basis = np.full((len(values), len(terms)), np.nan)
    basis[list(observed)] = np.eye(len(observed), len(terms)) * magnitudes[:, None]
    codes = np.full(basis.shape, -1, np.int32)
    moments, _ = compute_row_posteriors(network, codes, basis, targets, QueryKind.POSTERIORS)
    coefficients, sds = moments[::2], moments[1::2, -1:]
    coefficients[:, :-1] -= coefficients[:, -1:]
    if not (np.abs(coefficients).sum(axis=1, keepdims=True) <= _MAX_TERM_RATIO * sds).all():
        return False
    coefficients[:, :-1] /= magnitudes
    np.matmul(coefficients, terms, out=outputs[::2])
    outputs[1::2] = sds
    return True
