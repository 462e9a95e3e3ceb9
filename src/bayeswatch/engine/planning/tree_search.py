"""Searching for a cheap contraction tree, with an effort proportional to the cost of running it.

The search is greedy elimination and then simulated annealing by rotations, in which (a × b) × c becomes (a × c) × b. A
rotation changes one intermediate table, so its cost follows from four scopes.

Effort is counted, never timed, so a query always gets the same plan and bit-identical results.
"""

import math

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.factor_tables import FactorTables, FlagArray
from bayeswatch.engine.planning.contraction_tree import MAX_WIDTH, WRITE_COST, ContractionTree, measure_tree
from bayeswatch.engine.planning.elimination import (
    CAPACITY_EXCEEDED,
    LEFT,
    MAX_TABLE_CELLS,
    MAXIMISES,
    NONE,
    RIGHT,
    eliminate_greedily,
)
from bayeswatch.engine.pruning import select_leaves
from bayeswatch.engine.records import RecordArray
from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.progress import check_cancelled

# Costs are in the unit of `ContractionTree.cost`, about 1.5 ns.
GREEDY_COST_PER_TABLE = 600
_MOVE_COST = 45
_MAX_EFFORT = 2e9
_SEARCH_FRACTION = 0.2
_INITIAL_MOVE_COUNT = 1500
_MAX_SPEEDUP = 1e6
"""No search has been observed to improve on the greedy tree by this factor."""

_NO_NOISE: FloatArray = np.zeros(0)
_FINAL_BETA = 30.0
# The rows of `stamps`, which mark the variables of three nodes with the number of the current proposal.
_IN_A, _IN_B, _IN_TOP = range(3)


class TreeSearch:
    """The tables of one query, and the best `tree` so far, which is None if its tables exceed `MAX_TABLE_CELLS`."""

    def __init__(self, tables: FactorTables, flags: FlagArray, keep_all_evidence: bool) -> None:
        self.tables, self.flags = tables, flags
        self.leaves, self.leaf_variables = select_leaves(tables.layout, tables.scopes, flags, keep_all_evidence)
        self.tree = self._build_greedy_tree(_NO_NOISE, True, 0.01, MAX_TABLE_CELLS)

    @property
    def cost(self) -> float:
        return math.inf if self.tree is None else self.tree.cost

    def build_tree(self, merges: IntArray) -> ContractionTree:
        """Return the tree that has these `merges`, under the current `flags`."""
        leaf_tables = self.tables.cardinalities, self.flags, self.leaves, self.leaf_variables
        return ContractionTree(merges, *measure_tree(leaf_tables, merges))

    def improve_tree(self, run_count: float, restart: bool = True) -> None:
        """Search in ever longer rounds, while that is cheap relative to running the best tree `run_count` times.

        A round has randomised greedy restarts, if `restart` is set, and then anneals the best tree.
        """
        move_count, effort, rng = _INITIAL_MOVE_COUNT, 0.0, None
        greedy_cost = GREEDY_COST_PER_TABLE * len(self.leaves)
        while self.tree is not None and self.cost < _MAX_SPEEDUP * limits.MAX_WORK:
            restart_count = int(move_count * _MOVE_COST / (2 * greedy_cost + 1)) if restart and effort else 0
            effort += move_count * _MOVE_COST + (restart_count + 0.25) * greedy_cost
            # A very small tree has no better shape, however often it runs.
            if effort > min(_SEARCH_FRACTION * self.cost * run_count, _MAX_EFFORT, 300 * self.cost):
                return
            check_cancelled()
            best = self.tree
            for attempt in range(restart_count):
                check_cancelled()
                rng = rng or np.random.default_rng(0)
                noise = rng.gumbel(size=len(self.flags)) * rng.uniform(0.05, 0.6)
                candidate = self._build_greedy_tree(noise, attempt % 3 != 2, rng.uniform(0, 0.7) ** 2, best.cost)
                best = candidate if candidate is not None and candidate.cost < best.cost else best
            self.tree = min(best, self._anneal_tree(best, move_count), key=lambda tree: tree.cost)
            move_count *= 3

    def _build_greedy_tree(
        self, noise: FloatArray, weighted: bool, size_weight: float, max_cells: float
    ) -> ContractionTree | None:
        leaf_tables = self.tables.cardinalities, self.flags, self.leaves, self.leaf_variables
        capacity_factor, cells, max_cells = 1, CAPACITY_EXCEEDED, min(max_cells, MAX_TABLE_CELLS)
        while cells == CAPACITY_EXCEEDED:
            capacity_factor *= 4
            merges, cells = eliminate_greedily(leaf_tables, noise, weighted, size_weight, max_cells, capacity_factor)
        return self.build_tree(merges) if cells <= max_cells else None

    def _anneal_tree(self, tree: ContractionTree, move_count: int) -> ContractionTree:
        # Sums and maxima do not commute, so a tree that has both cannot be rotated.
        if len(tree.merges) < 2 or tree.merges[:, MAXIMISES].min() != tree.merges[:, MAXIMISES].max():
            return tree
        initial_beta = 6.0 if move_count < 10_000 else 3.0
        return self.build_tree(_anneal_merges(self.tables.cardinalities, tree, move_count, initial_beta))


@inner_kernel
def _propose_rotation(
    scopes: CodeArray, cardinalities: IntArray, stamps: IntArray, stamp: int, nodes: tuple[int, int, int, int]
) -> tuple[float, float, float]:
    """Write the variables of a × c to the last row of `scopes`.

    Return its work, its number of cells, and the number of joint states of its variables that are not in b.
    """
    a, b, c, top = nodes
    for row, node in ((_IN_A, a), (_IN_B, b), (_IN_TOP, top)):
        for index in range(1, scopes[node, 0] + 1):
            stamps[np.uint32(row), np.uint32(scopes[node, index])] = stamp
    work, cells, cells_outside_b, width = 1.0, 1.0, 1.0, 0
    for source in (a, c):
        for index in range(1, scopes[source, 0] + 1):
            variable = np.uint32(scopes[source, index])
            if source == a or stamps[_IN_A, variable] != stamp:
                work *= cardinalities[variable]
                if stamps[_IN_B, variable] == stamp or stamps[_IN_TOP, variable] == stamp:
                    width = min(width + 1, MAX_WIDTH + 1)
                    scopes[-1, width] = variable
                    cells *= cardinalities[variable]
                    cells_outside_b *= 1 if stamps[_IN_B, variable] == stamp else cardinalities[variable]
    scopes[-1, 0] = width
    return work, cells, cells_outside_b


@kernel
def _anneal_merges(cardinalities: IntArray, tree: ContractionTree, move_count: int, initial_beta: float) -> IntArray:
    """Return the merges after about `move_count` proposals, while the inverse temperature rises from `initial_beta`."""
    merges, nodes, members, cost = tree
    leaf_count, children = len(nodes) - len(merges), merges.copy()
    work, cells = np.empty(len(nodes)), np.empty(len(nodes))
    # A row holds its length and then its variables. The last row is for the proposal.
    scopes = np.empty((len(nodes) + 1, MAX_WIDTH + 2), np.int32)
    for node in range(len(nodes)):
        scopes[node, 0] = nodes[node].stop - nodes[node].retained
        for index in range(scopes[node, 0]):
            scopes[node, index + 1] = members[nodes[node].retained + index]
        work[node], cells[node] = nodes[node].work, nodes[node].cells
    stamps, random_bits, move = np.zeros((3, len(cardinalities)), np.int64), move_count * 2 + 1, 0
    while move < move_count:
        move += 1 + len(merges) // 64
        beta = initial_beta * (_FINAL_BETA / initial_beta) ** (move / move_count)
        min_work = cost / (8.0 * len(merges))
        for top in range(leaf_count, len(nodes)):
            if work[top] < min_work:
                continue
            # Knuth's linear congruential generator.
            random_bits = random_bits * 6364136223846793005 + 1442695040888963407
            side, inner_side = (random_bits >> 62) & 1, (random_bits >> 61) & 1
            if children[top - leaf_count, side] < leaf_count:
                side = 1 - side
            middle, c = children[top - leaf_count, side], children[top - leaf_count, 1 - side]
            if middle < leaf_count or c == NONE or children[middle - leaf_count, RIGHT] == NONE:
                continue
            a, b = children[middle - leaf_count, inner_side], children[middle - leaf_count, 1 - inner_side]
            move += 1
            new_work, new_cells, outside_b = _propose_rotation(scopes, cardinalities, stamps, move, (a, b, c, top))
            top_work = cells[b] * outside_b
            old_cost = work[middle] + work[top] + WRITE_COST * cells[middle]
            new_cost = new_work + top_work + WRITE_COST * new_cells
            if new_cost > old_cost:
                max_sample = 0xFFFFFF * math.exp(beta * math.log2(old_cost / new_cost))  # The Metropolis criterion.
                if new_cost > MAX_TABLE_CELLS or ((random_bits >> 20) & 0xFFFFFF) > max_sample:
                    continue
            children[middle - leaf_count, 1 - inner_side], children[top - leaf_count, 1 - side] = c, b
            work[middle], cells[middle], work[top] = new_work, new_cells, top_work
            for index in range(scopes[-1, 0] + 1):
                scopes[middle, index] = scopes[-1, index]
            cost += new_cost - old_cost
    return _renumber_merges(children, nodes)


@kernel
def _renumber_merges(children: IntArray, nodes: RecordArray) -> IntArray:
    """Return the merges in depth-first post-order, so that each comes after its children."""
    leaf_count, depth, next_index = len(nodes) - len(children), 0, len(nodes)
    new_indices, stack = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    for node in range(len(nodes)):
        new_indices[node] = node
        if nodes[node].parent == NONE:
            stack[depth], depth = node, depth + 1
    while depth:
        node, depth = stack[depth - 1], depth - 1
        if node >= leaf_count:
            new_indices[node] = next_index = next_index - 1
            stack[depth], stack[depth + 1] = children[node - leaf_count, LEFT], children[node - leaf_count, RIGHT]
            depth += 2 if children[node - leaf_count, RIGHT] != NONE else 1
    merges = np.empty((len(children), 3), np.int64)
    for old in range(len(children)):
        new = new_indices[leaf_count + old] - leaf_count
        merges[new, LEFT], merges[new, MAXIMISES] = new_indices[children[old, LEFT]], children[old, MAXIMISES]
        merges[new, RIGHT] = NONE if children[old, RIGHT] == NONE else new_indices[children[old, RIGHT]]
    return merges
