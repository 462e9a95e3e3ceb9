"""Continuous observations as likelihood factors of a discrete query."""

from collections.abc import Iterator

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.execution import execute_plan, find_map_states
from bayeswatch.engine.factor_tables import FAMILY, UNOBSERVED, FlagArray
from bayeswatch.engine.gaussian.givens import SMALL_RESIDUAL
from bayeswatch.engine.gaussian.likelihoods import LOG_RANGE, LOG_SCALE, POINT_MASS_COUNT, POINT_MASS_PENALTY
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.planner import Plan, QueryKind
from bayeswatch.inference.batching import plan_query, plan_row_groups
from bayeswatch.inference.conditional_gaussian.block_layout import BlockLayout
from bayeswatch.inference.evidence import NO_LIKELIHOODS

# When added to a log-likelihood of this magnitude, log priors start to lose precision.
_LOG_PRECISION_LIMIT = 1e5
_MAX_LOG_RANGE = 1e12


class LikelihoodFactors:
    """A batch of cases with the likelihood factors of their continuous values, for any discrete query.

    `evidence_flags` are the flags of the discrete evidence. If it is None, they are derived from `codes`, which must
    then have no `SOFT_CODE`. The methods take `flags` for the tables of the original network.
    """

    def __init__(
        self,
        layout: BlockLayout,
        codes: CodeArray,
        values: FloatArray,
        log_tables: FloatArray | None = None,
        evidence_flags: FlagArray | None = None,
        likelihoods: FloatArray = NO_LIKELIHOODS,
    ) -> None:
        self.layout, self._evidence_flags, self._likelihoods = layout, evidence_flags, likelihoods
        self.is_pruned = False
        """Whether `log_tables` omit cells that the CPTs exclude, which makes them invalid under interventions."""
        log_tables = layout.compute_log_tables(codes, values) if log_tables is None else log_tables
        if layout.original.all_continuous:
            self.codes, self.log_tables = codes, np.zeros(log_tables.shape[1:])
            self.log_scales = log_tables[:POINT_MASS_COUNT].sum(axis=(0, 1))
            return
        self.codes = np.full((len(layout.table_flags), codes.shape[1]), UNOBSERVED, np.int32)
        self.codes[: len(codes)] = codes
        self.log_tables = np.empty(log_tables.shape[1:])
        min_penalty = self._compute_min_penalty() if log_tables[POINT_MASS_COUNT].any() else 0.0
        measures = layout.rescale_log_tables(log_tables, min_penalty, self.log_tables)
        self.log_scales = measures[LOG_SCALE]
        if measures[LOG_RANGE].max() >= _LOG_PRECISION_LIMIT:
            self.is_pruned = True
            self._prune_impossible_cells(log_tables, min_penalty, measures)

    def plan_groups(
        self, flags: FlagArray, query_kind: QueryKind, cases: IntArray | None = None
    ) -> Iterator[tuple[Plan, IntArray | slice, CodeArray]]:
        """Yield what `plan_row_groups` does, with the flags of the likelihood factors added."""
        network, all_flags = self.layout.extended_network, self.layout.table_flags.copy()
        all_flags[: len(flags)] |= flags
        codes = self.codes if cases is None else self.codes.take(cases, axis=1)
        if self._evidence_flags is None:
            yield from plan_row_groups(network, codes, all_flags, query_kind)
            return
        all_flags[: len(self._evidence_flags)] |= self._evidence_flags
        yield plan_query(network, all_flags, query_kind), slice(None), codes

    def compute_marginals(
        self, flags: FlagArray, offsets: IntArray, output_count: int, query_kind: QueryKind = QueryKind.WITH_EVIDENCE
    ) -> tuple[FloatArray, FloatArray]:
        """Return the result of `execute_plan`, and the posterior of each target block's scope."""
        if self.layout.original.all_continuous:
            result = np.zeros((output_count + 2, self.codes.shape[1]))
            result[LOG_EVIDENCE] = self.log_scales
            return result, self.log_tables + (result[LOG_EVIDENCE] > -np.inf)
        cell_count = self.layout.cell_count
        offsets = cell_count + offsets[: len(self.layout.original.tables)]
        result = self._execute_plans(flags, self.log_tables, None, offsets, output_count, query_kind)
        result[LOG_EVIDENCE] += self.log_scales
        result[:cell_count, result[LOG_EVIDENCE] == -np.inf] = 0
        return result[cell_count:], result[:cell_count]

    def find_map_states(self, flags: FlagArray) -> tuple[CodeArray, FloatArray]:
        """Return the MAP states, and their log probabilities without `log_scales`."""
        states, log_maxima = np.empty_like(self.codes), np.empty(self.codes.shape[1])
        for plan, cases, codes in self.plan_groups(flags, QueryKind.ASSIGNMENTS):
            group_tables = np.ascontiguousarray(self.log_tables[:, cases])
            states[:, cases], log_maxima[cases] = find_map_states(plan, codes, self._likelihoods, group_tables)
        return states[: len(self.layout.flags)], log_maxima

    def compute_log_totals(self, cases: IntArray) -> FloatArray:
        """Return the log probability of the evidence of `cases`, without `log_scales`."""
        flags = self.layout.original.create_flags()
        return self._execute_plans(flags, self.log_tables[:, cases], cases)[LOG_EVIDENCE, :]

    def _execute_plans(
        self,
        flags: FlagArray,
        log_tables: FloatArray,
        cases: IntArray | None,
        offsets: IntArray | None = None,
        output_count: int = 0,
        query_kind: QueryKind = QueryKind.WITH_EVIDENCE,
    ) -> FloatArray:
        """Run the plans for `cases` (None for all). The rows of the factors' cells precede the other outputs."""
        offsets = np.zeros(len(self.layout.original.tables), np.int64) if offsets is None else offsets
        offsets = np.concatenate([offsets, self.layout.table_offsets[:-1]])
        row_count = self.layout.cell_count + output_count
        result = np.empty((row_count + 2, log_tables.shape[1]))
        for plan, columns, codes in self.plan_groups(flags, query_kind, cases):
            group_tables = np.ascontiguousarray(log_tables[:, columns])
            result[:, columns] = execute_plan(plan, codes, self._likelihoods, offsets, row_count, group_tables)
        return result

    def _compute_min_penalty(self) -> float:
        """Return an upper bound on the log odds between any two possible discrete joint states."""
        tables = self.layout.original.tables
        minima = np.minimum.reduceat(np.where(tables.values > 0, tables.values, 1), tables.table_offsets[:-1])
        likelihoods = self._likelihoods[self._likelihoods > 0]
        return _LOG_PRECISION_LIMIT - float(np.log(minima).sum() + np.log(likelihoods).sum())

    def _prune_impossible_cells(self, log_tables: FloatArray, min_penalty: float, measures: FloatArray) -> None:
        """Drop a factor's largest cell if the CPTs exclude it and the others are far smaller, and rescale.

        The engine finds the cells with probability zero. It gets scaled-down logarithms, so that rounding hides none.
        """
        layout = self.layout
        flags = layout.extended_network.create_flags(slice(len(layout.original.tables), None), FAMILY)
        cases = np.flatnonzero(measures[LOG_RANGE] >= _LOG_PRECISION_LIMIT)
        log_totals = self.compute_log_totals(cases)
        cases = cases[(log_totals < -_LOG_PRECISION_LIMIT) & (log_totals > -np.inf)]

        while len(cases):
            divisors = np.maximum(1, measures[LOG_RANGE, cases] / _MAX_LOG_RANGE)
            penalty = measures[POINT_MASS_PENALTY, cases]
            result = self._execute_plans(flags, self.log_tables[:, cases] / divisors, cases)
            dropped = (result[: layout.cell_count] == 0) & (log_tables[SMALL_RESIDUAL][:, cases] > -np.inf)
            dropped[layout.table_offsets[len(layout.partition.evidence_groups)] :] = False
            if min_penalty:  # A penalty common to all remaining states is not part of the likelihood.
                self.log_scales[cases] += penalty * np.round(-result[LOG_EVIDENCE] * divisors / penalty)
            log_tables[SMALL_RESIDUAL][:, cases] = np.where(dropped, -np.inf, log_tables[SMALL_RESIDUAL][:, cases])
            cases = cases[dropped.any(axis=0)]
            pruned, scaled = log_tables.take(cases, axis=2), np.empty((layout.cell_count, len(cases)))
            measures[:, cases] = layout.rescale_log_tables(pruned, min_penalty, scaled)
            self.log_tables[:, cases] = scaled
