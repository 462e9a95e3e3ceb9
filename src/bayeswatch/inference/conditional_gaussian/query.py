"""Exact conditional linear Gaussian inference for one case."""

import math
from collections.abc import Iterable

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.factor_tables import HARD_EVIDENCE, MARGINAL, SOFT_EVIDENCE, TRACEBACK, FlagArray
from bayeswatch.engine.gaussian.blocks import OUTPUT
from bayeswatch.engine.gaussian.givens import SMALL_RESIDUAL
from bayeswatch.engine.gaussian.mixtures import CENTRE, COMPONENT_SD, HIGH, LOADING, TILT, WEIGHT
from bayeswatch.engine.gaussian.posterior_moments import FIRST_COVARIANCE, MEAN, POSTERIOR_SD
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.planner import Plan, QueryKind
from bayeswatch.errors import TooComplex
from bayeswatch.formatting import join_words
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.conditional_gaussian.block_layout import NO_FOCUS, SAMPLING_HINT, BlockLayout, get_layout
from bayeswatch.inference.conditional_gaussian.likelihood_factors import LikelihoodFactors
from bayeswatch.inference.conditional_gaussian.truncated_normal import TruncatedNormal
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.gaussian_mixture import ContinuousPosterior
from bayeswatch.inference.overflow import build_overflow_error

_MAX_FULL_LAYOUT_WORK, _MAX_WORK_PER_VARIABLE = 200_000, 5_000
_UNIT_WEIGHT: FloatArray = np.ones((1, 1))


class GaussianQuery:
    """The solver state for one case and its `targets` (None for all variables).

    `is_joint` requests the targets' joint posterior. `is_dedicated` forces a layout for this query, in place of the one
    from `_build_full_layout`.
    """

    def __init__(
        self, encoded: EncodedEvidence, targets: list[int] | None, is_joint: bool = False, is_dedicated: bool = False
    ) -> None:
        network, intervals = encoded.network, encoded.intervals
        if len(intervals) > 1:
            problem = f"{join_words(network.get_names(intervals))} have one each; give the others as numbers"
            raise TooComplex(t"an exact answer takes one interval, and {problem}, or {SAMPLING_HINT}")
        self.encoded, self._focus = encoded, np.array(list(intervals), np.int64) if intervals else NO_FOCUS
        is_generic = not (is_joint or is_dedicated or encoded.intervened or intervals)
        if is_generic and (full_layout := network.get_derived(_build_full_layout)):
            self.layout, self.evidence_flags, self.target_flags = full_layout
            return
        self.evidence_flags = encoded.compute_flags()
        self.evidence_flags[: len(network.names)][network.is_continuous] = 0
        self.target_flags = network.create_flags(slice(len(network.names)) if targets is None else targets, MARGINAL)
        block_targets = self.target_flags[: len(network.names)] * (network.is_continuous | is_joint)
        self.target_flags[: len(block_targets)] -= block_targets
        self.layout = get_layout(network, compute_block_flags(encoded) | block_targets, is_joint)

    @cached_property
    def factors(self) -> LikelihoodFactors:
        """The likelihood factors of the continuous evidence, including any interval."""
        encoded, codes, values = self.encoded, self.encoded.codes, self.encoded.continuous_values
        self.layout.check_limits()
        log_tables = self.layout.compute_log_tables(codes, values)
        for index, interval in encoded.intervals.items():
            # This layout has the same factors, and its only target block has the scope of the variable's factor.
            layout = get_target_layout(encoded, compute_block_flags(encoded), index)
            weights = np.isfinite(log_tables[SMALL_RESIDUAL]).astype(np.float64)
            truncated = TruncatedNormal.from_interval(interval, layout.solve_targets(codes, values, weights)[0])
            log_tables[SMALL_RESIDUAL, layout.get_cells(0), 0] += truncated.compute_log_probabilities()
        return LikelihoodFactors(self.layout, codes, values, log_tables, self.evidence_flags, encoded.likelihoods)

    def pad_evidence_flags(self) -> FlagArray:
        """Return `evidence_flags` extended with `SOFT_EVIDENCE` for each factor of the layout."""
        return np.pad(self.evidence_flags, (0, len(self.layout.scope_sizes)), constant_values=SOFT_EVIDENCE)

    def solve_blocks(self, weights: FloatArray, focus: IntArray = NO_FOCUS) -> FloatArray:
        """Return `BlockLayout.solve_targets` for this case. Cells whose `weights` are zero are skipped."""
        return self.layout.solve_targets(self.encoded.codes, self.encoded.continuous_values, weights, focus)

    def solve_discrete(self, query_kind: QueryKind) -> FloatArray:
        """Return the discrete marginals as `compute_marginals` does. Impossible evidence gives `LOG_EVIDENCE` -inf."""
        network = self.encoded.network
        if not (self.encoded.intervals or self.layout.needs_likelihoods(query_kind)):
            self.layout.check_limits()
            self._weights = _UNIT_WEIGHT
            return np.zeros(network.state_count + 2)
        offsets, row_count = network.tables.state_offsets, network.state_count
        result, self._weights = self.factors.compute_marginals(self.target_flags, offsets, row_count, query_kind)
        return result.ravel()

    def plan_discrete(self) -> Plan:
        """Return the plan of the discrete query. Call `layout.check_limits` first."""
        flags = self.layout.table_flags.copy()
        flags[: len(self.target_flags)] |= self.target_flags | self.evidence_flags
        return self.layout.extended_network.planner.get_plan(flags, QueryKind.POSTERIORS)

    def compute_posteriors(self, indices: Iterable[int]) -> dict[str, ContinuousPosterior]:
        """Return the posteriors of the continuous targets among `indices`. Call `solve_discrete` first."""
        layout, slots = self.layout, filter(None, map(self.layout.named_slots.get, indices))
        self._outputs = self.solve_blocks(self._weights, self._focus)
        mean_rows, sd_rows = layout.combine_moments(self._weights, self._outputs)
        means, sds = mean_rows.ravel().tolist(), sd_rows.ravel().tolist()
        posteriors = ContinuousPosterior.from_moments(slots, means, sds, self._compute_slot_components)
        if not math.isfinite(sum(means) + sum(sds)):
            for name, posterior in posteriors.items():
                if not math.isfinite(posterior.mean + posterior.sd):
                    raise build_overflow_error(name)
        if self.encoded.intervals:  # The moments above ignore the interval.
            index_of = layout.original.indices
            return {name: ContinuousPosterior(self.compute_components(index_of[name])) for name in posteriors}
        return posteriors

    def get_weights(self, block_index: int) -> FloatArray:
        """Return the posterior of a target block's scope."""
        weights = self._weights[self.layout.get_cells(block_index), 0]
        return weights / float(weights.sum())  # Each program of a plan adds its own copy.

    def compute_components(self, target: int) -> FloatArray:
        """Return a target's component table, with a row per joint state of its block's scope.

        Call `compute_posteriors` first.
        """
        block_index, slot, _ = self.layout.target_slots[target]
        block, outputs = self.layout.target_blocks[block_index], self.get_block_outputs(self._outputs, block_index)
        table = np.zeros((block.state_count, HIGH + 1))
        table[:, WEIGHT] = self.get_weights(block_index)
        table[:, CENTRE], table[:, COMPONENT_SD] = outputs[:, slot, MEAN], outputs[:, slot, POSTERIOR_SD]
        for index, interval in self.encoded.intervals.items():
            if index in block.targets:
                truncated = TruncatedNormal.from_interval(interval, outputs[:, block.targets.index(index)])
                conditioned = self.get_block_outputs(self._conditioned_outputs, block_index)
                table[:, TILT:], table[:, COMPONENT_SD] = truncated.shapes, conditioned[:, slot, POSTERIOR_SD]
                scales = np.where(truncated.sds > 0, truncated.sds, np.inf)
                table[:, LOADING] = outputs[:, slot, FIRST_COVARIANCE] / scales
                shifted = table[:, CENTRE] + table[:, LOADING] * table[:, TILT]
                table[:, CENTRE] = truncated.anchors if target == index else shifted
        return table

    def solve_conditioned(self, focus: IntArray) -> FloatArray:
        """Solve with the interval's variable observed. Its value affects no covariance, so it is 0."""
        values = self.encoded.continuous_values.copy()
        values[self._focus] = 0.0
        return self.layout.solve_targets(self.encoded.codes, values, self._weights, focus)

    def get_block_outputs(self, outputs: FloatArray, block_index: int) -> FloatArray:
        """Return one block's part of `outputs`, shaped (joint states, targets, moments)."""
        block = self.layout.target_blocks[block_index]
        start, end = self.layout.packed_target_blocks.spans[block_index : block_index + 2, OUTPUT]
        return outputs[0, start:end].reshape(block.state_count, len(block.targets), -1)

    def _compute_slot_components(self, flat_index: int) -> FloatArray:
        return self.compute_components(self.layout.packed_target_blocks.targets[flat_index])

    @cached_property
    def _conditioned_outputs(self) -> FloatArray:
        return self.solve_conditioned(NO_FOCUS)


def _build_full_layout(network: CompiledNetwork) -> tuple[BlockLayout, FlagArray, FlagArray] | None:
    """Build one layout for all marginals under any evidence, or None if a layout per query is faster.

    The flags for the discrete evidence and for the discrete targets are returned with it.
    """
    count = len(network.names)
    layout = BlockLayout(network, network.is_continuous * np.uint8(SOFT_EVIDENCE | MARGINAL), max_entries=40 * count)
    evidence_flags = network.build_generic_flags()
    evidence_flags[:count][network.is_continuous] = 0
    target_flags = (evidence_flags > 0) * np.uint8(MARGINAL)
    try:
        layout.check_limits()
    except TooComplex:
        return None
    if layout.work > _MAX_FULL_LAYOUT_WORK + _MAX_WORK_PER_VARIABLE * count:
        return None
    if evidence_flags.any():
        flags = layout.table_flags | np.pad(evidence_flags | target_flags, (0, len(layout.scope_sizes)))
        planner = layout.extended_network.planner
        if not network.full_network_plan or not planner.get_plan(flags, max_work=_MAX_FULL_LAYOUT_WORK).programs:
            return None
    return layout, evidence_flags, target_flags


def compute_block_flags(encoded: EncodedEvidence) -> FlagArray:
    """Return the evidence flags that determine the block layout."""
    flags = encoded.compute_flags()[: len(encoded.network.names)]
    flags *= encoded.network.equations.is_involved & (flags & HARD_EVIDENCE != 0)
    flags[list(encoded.intervals)] = SOFT_EVIDENCE | TRACEBACK
    return flags


def has_zero_probability(encoded: EncodedEvidence, max_work: float) -> bool:
    """Return whether the evidence is impossible, or False above `max_work`. Only the first interval is used."""
    ignored = list(encoded.intervals)[1:]
    observed = [index for index in encoded.get_observed_indices() if index not in ignored]
    query = GaussianQuery(encoded.with_observed_only(observed), [], is_dedicated=True)
    try:
        query.layout.check_limits()
        if query.layout.work + query.plan_discrete().work > max_work:
            return False
        return bool(query.solve_discrete(QueryKind.WITH_EVIDENCE)[LOG_EVIDENCE] == -math.inf)
    except TooComplex:
        return False


def get_target_layout(encoded: EncodedEvidence, flags: FlagArray, target: int) -> BlockLayout:
    flags = flags.copy()
    flags[target] |= MARGINAL
    return get_layout(encoded.network, flags)
