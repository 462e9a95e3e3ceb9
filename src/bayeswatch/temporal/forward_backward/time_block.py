"""Consecutive rows of a query: their observations, and the writing of their results."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.temporal.compiled_network import LaggedVariable, TemplateCPD
from bayeswatch.temporal.forward_backward.emissions import GaussianEmission, LeafCPD, RowSelection
from bayeswatch.temporal.forward_backward.slice_network import SliceNetwork
from bayeswatch.temporal.query import SequenceQuery


class StageParameters(NamedTuple):
    """A stage's network, with the result of its `build_values`."""

    network: SliceNetwork
    values: FloatArray
    log_floor: float


class TimeBlock:
    """The rows `span` of a query. The methods take `rows` counted from the block's first, or None for all."""

    def __init__(self, stages: Sequence[StageParameters], query: SequenceQuery, span: slice) -> None:
        self.stages, self.query, self.span, self.interface = stages, query, span, stages[0].network.interface
        self.steps = query.observations.steps[span]

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def stage_rows(self) -> list[tuple[int, IntArray]]:
        """The index of each stage that has rows in the block, with those rows."""
        stages = self.interface.compiled.get_stage_indices(self.steps)
        return [(stage, rows) for stage in range(len(self.stages)) if len(rows := (stages == stage).nonzero()[0])]

    @cached_property
    def codes(self) -> CodeArray:
        """The evidence on the engine's variables."""
        return self.interface.to_engine_codes(self.get_observed_codes(), len(self))

    def get_observed_codes(self) -> list[CodeArray]:
        """Return the codes of each evidence variable. Those from before a sequence are arbitrary, and never used."""
        codes, span = self.query.observations.codes, self.span
        return [
            codes[variable].take(np.arange(span.start, span.stop) - lag, mode="clip") if lag else codes[variable, span]
            for variable, lag in self.interface.evidence_variables
        ]

    def compute_log_densities(self, emission: GaussianEmission, rows: IntArray | None) -> FloatArray:
        """Return the emission's log density at `rows`, for each joint state of its hidden parents."""
        return emission.compute_log_densities(self.query, self._to_query_rows(rows))

    def write_path(self, cells: IntArray | CodeArray) -> None:
        """Write the targets' Viterbi paths, from the chosen cell of each step's outgoing message."""
        for target in self.interface.component.targets:
            states = self.interface.states[LaggedVariable(target, 0)]
            states.take(cells, out=self.query.paths[target][self.span], mode="clip")

    def is_requested(self, leaf: LeafCPD) -> bool:
        """Return whether the query needs the leaf's posterior or its sufficient statistics."""
        return leaf.cpd.name in self.query.fitted_names or leaf.cpd.variable in self.interface.component.targets

    def write_leaf(self, leaf: LeafCPD, rows: IntArray | None, weights: FloatArray) -> None:
        """Write the leaf's moments or posterior, given the posterior `weights` of its hidden parents' joint states."""
        query, query_rows = self.query, self._to_query_rows(rows)
        if isinstance(leaf, GaussianEmission) and leaf.cpd.name in query.fitted_names:
            query.add_moments(leaf.cpd, leaf.compute_moments(query, query_rows, weights))
        else:
            query.posteriors[leaf.cpd.variable][:, query_rows] = leaf.compute_posterior(query, query_rows, weights)

    def write_counts(self, network: SliceNetwork, cpds: Sequence[TemplateCPD], totals: FloatArray) -> None:
        """Add the expected counts of `cpds`. `totals` has the engine's tables, concatenated."""
        shapes = [network.get_table_shape(cpd.variable) for cpd in cpds]
        for cpd, shape, counts in zip(cpds, shapes, split_rows(totals, map(math.prod, shapes)), strict=True):
            self.query.add_counts(cpd, counts.reshape(shape)[..., : cpd.shape[-1]])

    def _to_query_rows(self, rows: IntArray | None) -> RowSelection:
        return self.span if rows is None else rows + self.span.start


def split_rows(array: FloatArray, lengths: Iterable[int]) -> Iterator[FloatArray]:
    """Iterate over consecutive views of `array` that have these `lengths`."""
    return (array[first:end] for first, end in pairwise(accumulate(lengths, initial=0)))
