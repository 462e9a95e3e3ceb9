"""The CPTs of a discrete network as flat arrays, and the flags that a query sets on its variables."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.parameters import PackedCPDs, compute_cdfs, compute_offsets, pack_cpds

FlagArray = NDArray[np.uint8]
"""A bit mask per variable. The bits are plain integers: Numba cannot compile `IntFlag`, and NumPy widens it."""

HARD_EVIDENCE = 1  # Every case gives the state, so the tables are sliced to that state.
INTERVENED = 2  # The variable's CPT is left out. It has HARD_EVIDENCE too.
SOFT_EVIDENCE = 4  # A case may give the state or a likelihood vector. The variable keeps its axis.
MARGINAL = 8  # Output the posterior marginal.
FAMILY = 16  # Output the joint posterior of the variable and its parents, laid out as its CPT.
GRADIENT = 32  # Output log P(evidence | do(state)) for each state, if that can differ from log P(evidence).
# With FAMILY, GRADIENT instead outputs the log of the derivative of P(evidence) for each cell of the CPT.
TRACEBACK = 64  # Output the state in the MAP assignment or in a sample.
MAXIMISED = 128  # Maximise over the variable instead of summing it out.

# Markers in place of a state code.
UNOBSERVED = -1
SOFT_CODE = -2


class FactorTables:
    """One CPT per variable. Each of `scopes` lists the parents and then the variable."""

    def __init__(self, scopes: Sequence[Sequence[int]], tables: Sequence[FloatArray]) -> None:
        self.scope_lists, self.tables = scopes, tables
        self.values: FloatArray = np.concatenate(tables, axis=None, dtype=np.float64)
        shapes = [table.shape for table in tables]
        self.cardinalities: IntArray = np.array([shape[-1] for shape in shapes], np.int64)
        self.state_offsets = compute_offsets(self.cardinalities)
        self.cpds = pack_cpds(scopes, shapes, self.cardinalities, self.values)
        self.layout, self.scopes = self.cpds.layout, self.cpds.scopes
        self.table_offsets: IntArray = np.append(self.layout["value_start"], len(self.values))
        self.layout["state_offset"] = self.state_offsets[:-1]
        self.layout["has_zero"] = np.minimum.reduceat(self.values, self.table_offsets[:-1]) == 0

    def __len__(self) -> int:
        return len(self.cardinalities)

    def with_dummy_child(self, variables: Sequence[int]) -> FactorTables:
        """Add a one-state child of `variables`. It changes no posterior, and its family marginal is their joint."""
        dummy_table = np.ones([*self.cardinalities[list(variables)], 1])
        return FactorTables([*self.scope_lists, [*variables, len(self)]], [*self.tables, dummy_table])

    def with_case_tables(self, scopes: Sequence[Sequence[int]]) -> FactorTables:
        """Add a one-state child to each of `scopes`. Each case supplies these tables, concatenated and in log space.

        Their offsets start at the end of `values`, which stays shared with the original.
        """
        shapes = [(*self.cardinalities[list(scope)].tolist(), 1) for scope in scopes]
        added_scopes = [[*scope, variable] for variable, scope in enumerate(scopes, len(self))]
        extended = copy(self)
        extended.scope_lists = [*self.scope_lists, *added_scopes]
        extended.tables = [*self.tables, *(np.broadcast_to(1.0, shape) for shape in shapes)]
        extended.cardinalities = np.append(self.cardinalities, np.ones(len(scopes), np.int64))
        extended.state_offsets = compute_offsets(extended.cardinalities)
        added, entries, *_ = pack_cpds(added_scopes, shapes, extended.cardinalities, self.values)
        for start, end, shift in ("scope_start", "scope_end", self.scopes), ("value_start", "value_end", self.values):
            added[start] += len(shift)
            added[end] += len(shift)
        added["state_offset"], added["has_zero"] = extended.state_offsets[len(self) : -1], True
        extended.layout = np.concatenate([self.layout, added], dtype=added.dtype)
        extended.scopes = np.append(self.scopes, entries)
        extended.table_offsets = np.append(self.table_offsets, added["value_end"])
        lags = np.zeros_like(extended.scopes)
        extended.cpds = PackedCPDs(extended.layout, extended.scopes, lags, extended.cardinalities, self.values)
        return extended

    @cached_property
    def cdfs(self) -> PackedCPDs:
        """The CPTs as cumulative distribution functions, for `sample_forward`."""
        return compute_cdfs(self.cpds)
