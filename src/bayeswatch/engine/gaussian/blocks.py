"""Blocks of equations that are solved together, and the elimination order of their hidden variables."""

import heapq
import math
from collections.abc import Collection, Container, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import IntArray
from bayeswatch.engine.gaussian.equations import GaussianEquations
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.errors import TooComplex
from bayeswatch.progress import check_cancelled

# The columns of `PackedBlocks.spans`. Each of the first five starts a range that ends where the next block's starts.
# CELL is the block's `table_offset`, and STATES its `state_count`.
SCOPE, EQUATION, COLUMN, TARGET, OUTPUT, CELL, STATES = range(7)

_BYTES_PER_ENTRY = 128


class SparsityPattern(NamedTuple):
    """The structure of a triangular system, which expresses each hidden variable in terms of later ones."""

    equations: list[int]
    """Sorted by their first hidden variable."""
    columns: list[int]
    """The hidden variables, in elimination order."""
    dependencies: list[list[int]]
    """For each column, the later columns on which it depends."""
    work: float


class GaussianBlock(NamedTuple):
    scope: tuple[int, ...]
    """The discrete variables for each of whose joint states the block is solved."""
    pattern: SparsityPattern
    targets: list[int]
    state_count: int
    table_offset: int
    """Where the table over `scope` starts, among the tables that a case supplies."""


class PackedBlocks(NamedTuple):
    """Blocks as flat arrays. A block has an output for each joint state of its scope and, within that, each target."""

    spans: IntArray
    scopes: IntArray
    equations: IntArray
    columns: IntArray
    targets: IntArray
    entry_offsets: IntArray
    """Where each column's range of `entries` starts."""
    entries: IntArray
    """The later columns on which a column depends."""


def pack_blocks(blocks: Sequence[GaussianBlock]) -> PackedBlocks:
    """Return `blocks` in the form that the kernels read."""
    lists = [(block.scope, block.pattern.equations, block.pattern.columns, block.targets) for block in blocks]
    spans = np.zeros((len(blocks) + 1, 7), np.int64)
    if blocks:
        spans[1:, :OUTPUT] = np.cumsum([tuple(map(len, block_lists)) for block_lists in lists], axis=0)
        spans[:-1, CELL:] = [(block.table_offset, block.state_count) for block in blocks]
        spans[1:, OUTPUT] = np.cumsum([block.state_count * len(block.targets) for block in blocks])
    by_kind = (chain.from_iterable(block_lists[kind] for block_lists in lists) for kind in range(4))
    scopes, equations, columns, targets = (np.fromiter(indices, np.int64) for indices in by_kind)
    dependencies = [row for block in blocks for row in block.pattern.dependencies]
    entry_offsets = compute_offsets(list(map(len, dependencies)))
    entries = np.fromiter(chain.from_iterable(dependencies), np.int64)
    entries += np.repeat(spans[:-1, COLUMN], np.diff(entry_offsets[spans[:, COLUMN]]))
    return PackedBlocks(spans, scopes, equations, columns, targets, entry_offsets, entries)


def compute_sparsity_pattern(
    equations: GaussianEquations, members: Collection[int], observed: Container[int], max_entries: float
) -> SparsityPattern:
    """Order the hidden `members` by minimum degree, with children before their parents.

    A variable on which no evidence depends then keeps its equation, which costs no arithmetic and no precision.
    """
    parents, ranks = equations.continuous_parents, equations.ranks
    terms = {member: {term for term in (member, *parents[member]) if term not in observed} for member in members}
    # The sets of hidden variables that share an equation, or under the key `~variable` an eliminated neighbour.
    cliques = dict(terms)
    clique_keys: dict[int, set[int]] = {member: set() for member in members if member not in observed}
    child_counts = dict.fromkeys(clique_keys, 0)
    for member, clique in terms.items():
        for term in clique:
            clique_keys[term].add(member)
            child_counts[term] += term != member and member in child_counts
    heap = sorted((0, -ranks[variable], variable) for variable, count in child_counts.items() if not count)
    neighbours, entry_count = dict[int, set[int]](), 0
    while heap:
        min_degree, rank, variable = heapq.heappop(heap)
        if variable in neighbours:
            continue
        clique = set().union(*map(cliques.__getitem__, clique_keys[variable]))
        if heap and len(clique) > max(min_degree, heap[0][0]):
            heapq.heappush(heap, (len(clique), rank, variable))
            continue
        check_cancelled()
        clique.remove(variable)
        neighbours[variable] = cliques[~variable] = clique
        for neighbour in clique:
            clique_keys[neighbour] -= clique_keys[variable]
            clique_keys[neighbour].add(~variable)
            child_counts[neighbour] -= neighbour in terms[variable]
            if not child_counts[neighbour]:
                heapq.heappush(heap, (len(clique), -ranks[neighbour], neighbour))
        if (entry_count := entry_count + len(clique)) > min(max_entries, limits.MEMORY_BUDGET / _BYTES_PER_ENTRY):
            raise TooComplex(
                f"{len(child_counts):,} unobserved continuous variables are too densely connected for the memory "
                "budget (limits.MEMORY_BUDGET); query fewer variables, or observe more of them"
            )
    get_column = {variable: column for column, variable in enumerate(neighbours)}.__getitem__
    dependencies = [sorted(map(get_column, clique)) for clique in neighbours.values()]
    order = sorted(members, key=lambda member: min(map(get_column, terms[member]), default=-1))
    work = sum(len(parents[member]) + 8 for member in members) + sum((len(row) + 4) ** 2 for row in dependencies)
    return SparsityPattern(order, list(neighbours), dependencies, float(work))


def count_joint_states(equations: GaussianEquations, scope: Collection[int]) -> int:
    """Return the number of joint states of the discrete variables in `scope`."""
    return math.prod(map(equations.cardinalities.__getitem__, scope))
