"""Hill climbing and tabu search: each move adds, removes or reverses the arc with the highest gain in score."""

import numpy as np

from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.learning.scores.base import Parents, toggle_parent
from bayeswatch.learning.search.bitset import has_bit, set_bit
from bayeswatch.learning.search.family_scores import FamilyScores
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.progress import report_progress

_TABU_LENGTH = 100
"""The number of recent graphs to which the search does not return."""
_MAX_STALLED_MOVES = 100
"""The number of moves without a new best graph after which tabu search stops."""

type _SearchState = tuple[Array, Array, Array, Array, Array]
"""For each child its gains, their maximum, its parents and its in-degree; then the tabu list of graph hashes."""


def run_hill_climbing(families: FamilyScores, start: list[Parents]) -> list[Parents]:
    return _run_local_search(families, start, 0)


def run_tabu_search(families: FamilyScores, start: list[Parents]) -> list[Parents]:
    return _run_local_search(families, start, _MAX_STALLED_MOVES)


def _run_local_search(families: FamilyScores, start: list[Parents], max_stalled_moves: int) -> list[Parents]:
    column_count, tolerance, graph = families.column_count, families.tolerance, list(start)
    scores, gains, max_gains = np.empty(column_count), np.empty((column_count, column_count)), np.empty(column_count)
    parents, degrees = np.empty((column_count, column_count), np.int64), np.empty(column_count, np.int64)
    state = gains, max_gains, parents, degrees, np.zeros(_TABU_LENGTH, np.uint64)

    def rescore_family(child: int) -> None:
        scores[child], gains[child] = families.get_gains(child, graph[child])
        max_gains[child], degrees[child] = gains[child].max(), len(graph[child])
        parents[child, : len(graph[child])] = graph[child]

    for child in range(column_count):
        rescore_family(child)
    best, best_score, move_count, best_move_count = list(graph), scores.sum(), 0, 0
    with report_progress("Moving arcs", None) as advance:
        while True:
            min_gain = tolerance if move_count - best_move_count >= max_stalled_moves else -np.inf
            child, other, reverse = _find_best_move(state, move_count, min_gain, tolerance)
            if child < 0:
                return best
            for head, tail in [(child, other), (other, child)][: 1 + reverse]:
                graph[head] = toggle_parent(graph[head], tail)
                rescore_family(head)
            move_count += 1
            if (score := scores.sum()) > best_score + tolerance:
                best, best_score, best_move_count = list(graph), score, move_count
            advance(1)


@inner_kernel
def _hash_arc(parent: int, child: int) -> np.uint64:
    """Return a 64-bit hash of an arc. The XOR of the hashes of its arcs identifies a graph (Zobrist hashing)."""
    mixed = np.uint64((parent << 24) + child + 1) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)


@inner_kernel
def _is_new(graph_hash: np.uint64, recent: Array) -> bool:
    is_new = True
    for other in recent:
        is_new &= other != graph_hash
    return is_new


@inner_kernel
def _record_graph(parents: Array, degrees: Array, tabu_list: Array, move_count: int) -> np.uint64:
    """Add the hash of the current graph to the circular `tabu_list`, and return it."""
    graph_hash = np.uint64(0)
    for child in range(len(degrees)):
        for parent in parents[child, : degrees[child]]:
            graph_hash ^= _hash_arc(parent, child)
    tabu_list[move_count % len(tabu_list)] = graph_hash
    return graph_hash


@kernel
def _find_descendants(parents: Array, degrees: Array) -> Array:
    """Return two bitsets for each column: its descendants, and those that a path of two or more arcs reaches."""
    column_count = len(degrees)
    result = np.zeros((2, column_count, column_count // 64 + 1), np.uint64)
    descendants, indirect = result[0], result[1]
    child_counts, order, ready_count = np.zeros(column_count, np.int64), np.zeros(column_count, np.int64), 0
    for child in range(column_count):
        for parent in parents[child, : degrees[child]]:
            child_counts[parent] += 1
    for child in range(column_count):
        if not child_counts[child]:
            order[ready_count] = child
            ready_count += 1
    for index in range(column_count):
        child = order[index]
        for parent in parents[child, : degrees[child]]:
            for word in range(descendants.shape[1]):
                descendants[parent, word] |= descendants[child, word]
                indirect[parent, word] |= descendants[child, word]
            set_bit(descendants[parent], child)
            child_counts[parent] -= 1
            if not child_counts[parent]:
                order[ready_count] = parent
                ready_count += 1
    return result


@kernel
def _find_best_move(state: _SearchState, move_count: int, min_gain: float, tolerance: float) -> tuple[int, int, bool]:
    """Return the child, the parent to toggle and whether to reverse the arc. The child is -1 if no move is found.

    A move must gain more than `min_gain`, keep the graph acyclic and lead to a graph that is not in the tabu list.
    """
    gains, max_gains, parents, degrees, tabu_list = state
    graph_hash, bitsets = _record_graph(parents, degrees, tabu_list, move_count), _find_descendants(parents, degrees)
    recent, descendants, indirect = tabu_list[: move_count + 1], bitsets[0], bitsets[1]
    move, column_count = (-1, -1, False), len(gains)
    for child in range(column_count):
        if max_gains[child] > min_gain:
            for other in range(column_count):
                gain = gains[child, other]
                # An arc to or from a constant column gains exactly 0, and is skipped.
                is_candidate = gain > min_gain and gain != 0 and not has_bit(descendants[child], other)
                if is_candidate and _is_new(graph_hash ^ _hash_arc(other, child), recent):
                    move, min_gain = (child, other, False), gain + tolerance
    for child in range(column_count):
        for index in range(degrees[child]):
            other = parents[child, index]
            gain = gains[child, other] + gains[other, child]
            reversed_hash = graph_hash ^ _hash_arc(other, child) ^ _hash_arc(child, other)
            if gain > min_gain and not has_bit(indirect[other], child) and _is_new(reversed_hash, recent):
                move, min_gain = (child, other, True), gain + tolerance
    return move
