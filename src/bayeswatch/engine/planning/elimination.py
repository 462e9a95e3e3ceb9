"""Greedy weighted min-fill variable elimination, which yields a tree of pairwise products.

The fill-in of each variable is updated as edges are added and removed, so the cost is about proportional to the edges
of the triangulated graph, however many variables there are.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.factor_tables import MAXIMISED, FlagArray
from bayeswatch.engine.pruning import END, FIRST
from bayeswatch.engine.records import RecordArray, record_dtype
from bayeswatch.jit import inner_kernel, kernel

# The columns of `merges`. Nodes are numbered through the leaves and then the merges. A unary merge has RIGHT = NONE.
LEFT, RIGHT, MAXIMISES = range(3)
NONE = -1

MAX_TABLE_CELLS = 2.0**60
CAPACITY_EXCEEDED = -1.0

# The columns of `_EliminationGraph.edges`.
_TARGET, _NEXT = range(2)
_NOT_ELIMINATED = -1

type LeafTables = tuple[IntArray, FlagArray, IntArray, IntArray]
"""The variables' cardinalities and flags, and the `leaves` and `leaf_variables` from `select_leaves`."""


@record_dtype
class _EliminationVertex:
    first_edge: int
    degree: int
    rank: int
    """The position in the elimination order, or `_NOT_ELIMINATED`."""
    heap_index: int
    bucket: int
    """The first of the linked list of tree nodes that wait for this variable's elimination."""
    weight: float
    log_cardinality: float
    neighbour_weight: float
    fill: float
    """The weight of the edges that eliminating the variable would add."""
    log_size: float
    """The log of the number of cells in the variable's clique."""
    bias: float
    score: float


class _EliminationGraph(NamedTuple):
    """Variables are adjacent if they share a table, or a product that an elimination has created."""

    keys: IntArray
    """The edges, as a hash set with linear probing."""
    edges: IntArray
    """The edges in both directions, as a linked list per variable. Row 0 holds the number of rows in use."""
    vertices: RecordArray
    heap: IntArray
    """The remaining variables, as a binary min-heap on their scores."""
    size_weight: float


@kernel
def _create_graph(variable_count: int, leaves: IntArray, capacity_factor: int, size_weight: float) -> _EliminationGraph:
    capacity = slot_count = 64
    for leaf in range(len(leaves)):
        width = leaves[leaf, END] - leaves[leaf, FIRST]
        capacity += capacity_factor * width * (width - 1)
    while slot_count < capacity:
        slot_count *= 2
    keys, edges = np.zeros(slot_count, np.int64), np.empty((capacity, 2), np.int64)
    edges[0, _TARGET] = 1
    vertices, heap = np.zeros(variable_count, _EliminationVertex), np.empty(variable_count, np.int64)
    return _EliminationGraph(keys, edges, vertices, heap, size_weight)


@inner_kernel
def _find_edge_slot(keys: IntArray, first: int, second: int) -> tuple[int, int]:
    """Return the slot of the hash set that has or would take an edge, and the edge's key."""
    key = (min(first, second) << 32) + max(first, second) + 1
    slot = ((key * 0x2545F4914F6CDD1D) >> 36) & (len(keys) - 1)
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot, key


@inner_kernel
def _sift_heap(graph: _EliminationGraph, heap_size: int, variable: int) -> None:
    """Move `variable` up or down the heap to the position that its score requires."""
    heap, vertices = graph.heap, graph.vertices
    index, score = vertices[variable].heap_index, vertices[variable].score
    while index > 0 and vertices[heap[(index - 1) >> 1]].score > score:
        heap[index] = heap[(index - 1) >> 1]
        vertices[heap[index]].heap_index = index
        index = (index - 1) >> 1
    while 2 * index + 1 < heap_size:
        child = 2 * index + 1
        if child + 1 < heap_size:
            child += vertices[heap[child + 1]].score < vertices[heap[child]].score
        if vertices[heap[child]].score >= score:
            break
        heap[index] = heap[child]
        vertices[heap[index]].heap_index = index
        index = child
    heap[index], vertices[variable].heap_index = variable, index


@inner_kernel
def _update_score(graph: _EliminationGraph, heap_size: int, variable: int) -> None:
    vertex = graph.vertices[variable]
    fill, log_size = vertex.fill, vertex.log_size
    # A simplicial variable, which adds no edge, can be eliminated first at no loss.
    score = 1000 + math.log(fill) + graph.size_weight * log_size if fill > 0.5 else min(log_size, 100.0)
    vertex.score = score + vertex.bias
    _sift_heap(graph, heap_size, variable)


@inner_kernel
def _add_edge(graph: _EliminationGraph, heap_size: int, u: int, w: int) -> None:
    """Add the edge between `u` and `w` if it is new, and update the fill-in that it affects."""
    keys, edges, vertices = graph.keys, graph.edges, graph.vertices
    slot, key = _find_edge_slot(keys, u, w)
    if keys[slot]:
        return
    keys[slot] = key
    if vertices[u].degree > vertices[w].degree:
        u, w = w, u
    common_weight, previous, edge = 0.0, 0, vertices[u].first_edge
    while edge:  # This also unlinks the edges to eliminated variables.
        other, next_edge = edges[edge, _TARGET], edges[edge, _NEXT]
        if vertices[other].rank == _NOT_ELIMINATED:
            previous = edge
            if keys[_find_edge_slot(keys, other, w)[0]]:
                common_weight += vertices[other].weight
                vertices[other].fill -= vertices[u].weight * vertices[w].weight
                if vertices[other].heap_index >= 0:
                    _update_score(graph, heap_size, other)
        elif previous:
            edges[previous, _NEXT] = next_edge
        else:
            vertices[u].first_edge = next_edge
        edge = next_edge
    for _ in range(2):
        vertex, neighbour, edge = vertices[u], vertices[w], edges[0, _TARGET]
        vertex.fill += neighbour.weight * (vertex.neighbour_weight - common_weight)
        vertex.neighbour_weight += neighbour.weight
        vertex.log_size += neighbour.log_cardinality
        edges[0, _TARGET] += 1
        edges[edge, _TARGET], edges[edge, _NEXT] = w, vertex.first_edge
        vertex.first_edge, vertex.degree = edge, vertex.degree + 1
        u, w = w, u


@inner_kernel
def _remove_vertex(graph: _EliminationGraph, heap_size: int, variable: int, rank: int, neighbours: IntArray) -> bool:
    """Connect the neighbours of `variable` and remove it. Return False if `edges` is full. `neighbours` is scratch."""
    edges, vertices, vertex = graph.edges, graph.vertices, graph.vertices[variable]
    degree, edge = 0, vertex.first_edge
    while edge:
        if vertices[edges[edge, _TARGET]].rank == _NOT_ELIMINATED:
            neighbours[degree], degree = edges[edge, _TARGET], degree + 1
        edge = edges[edge, _NEXT]
    if vertex.fill > 0.5:
        if edges[0, _TARGET] + degree * degree > len(edges):
            return False
        for i in range(degree):
            for j in range(i):
                _add_edge(graph, heap_size, neighbours[i], neighbours[j])
    vertex.rank = rank
    for i in range(degree):
        neighbour = vertices[neighbours[i]]
        neighbour.neighbour_weight -= vertex.weight
        non_adjacent_weight = neighbour.neighbour_weight - (vertex.neighbour_weight - neighbour.weight)
        neighbour.fill -= vertex.weight * non_adjacent_weight
        neighbour.log_size -= vertex.log_cardinality
        neighbour.degree -= 1
        _update_score(graph, heap_size, neighbours[i])
    return True


@kernel
def eliminate_greedily(
    tables: LeafTables, noise: FloatArray, weighted: bool, size_weight: float, max_cells: float, capacity_factor: int
) -> tuple[IntArray, float]:
    """Eliminate by lowest `log(fill) + size_weight * log(size) + noise`. Return the merges and the cliques' cell count.

    The count is `CAPACITY_EXCEEDED` if the graph outgrew `capacity_factor` times its initial edges. The search stops,
    with no merges, once the count exceeds `max_cells`.
    """
    cardinalities, flags, leaves, leaf_variables = tables
    graph, count = _create_graph(len(cardinalities), leaves, capacity_factor, size_weight), 0
    vertices, heap, order = graph.vertices, graph.heap, np.empty(len(cardinalities), np.int64)
    neighbours, no_merges = np.empty(64, np.int64), np.empty((0, 3), np.int64)
    for leaf in range(len(leaves)):
        for index in range(leaves[leaf, FIRST], leaves[leaf, END]):
            variable = leaf_variables[index]
            vertex = vertices[variable]
            if vertex.rank != _NOT_ELIMINATED:
                vertex.rank, vertex.heap_index, vertex.bucket = _NOT_ELIMINATED, NONE, NONE
                vertex.weight = cardinalities[variable] if weighted else 1
                vertex.log_size = vertex.log_cardinality = math.log(cardinalities[variable])
                vertex.bias = (noise[variable] if len(noise) else 0.0) + (1e7 if flags[variable] & MAXIMISED else 0.0)
                order[count], count = variable, count + 1
            for earlier in range(leaves[leaf, FIRST], index):
                _add_edge(graph, count, variable, leaf_variables[earlier])
    for index in range(count):
        vertices[order[index]].heap_index = index
        _update_score(graph, index + 1, order[index])

    cells = 0.0
    for rank in range(count):
        heap_size = count - rank - 1
        variable, last = heap[0], heap[heap_size]
        vertices[last].heap_index = 0
        _sift_heap(graph, heap_size, last)
        vertices[variable].heap_index, order[rank] = NONE, variable
        cells += math.exp(min(vertices[variable].log_size, 700.0))
        if cells > max_cells:
            return no_merges, cells
        if not _remove_vertex(graph, heap_size, variable, rank, neighbours):
            return no_merges, CAPACITY_EXCEEDED
    return _merge_buckets(graph, tables, order[:count]), cells


@kernel
def _merge_buckets(graph: _EliminationGraph, tables: LeafTables, order: IntArray) -> IntArray:
    """Return the merges of bucket elimination in `order`. A bucket's tables are multiplied from small to large."""
    (_, flags, leaves, leaf_variables), edges, vertices, count = tables, graph.edges, graph.vertices, len(order)
    merges, merge_count = np.empty((len(leaves) + count, 3), np.int64), 0
    next_nodes, log_sizes = np.empty(len(leaves) + len(merges), np.int64), np.zeros(len(leaves) + len(merges))
    for leaf in range(len(leaves)):
        first_rank = count
        for index in range(leaves[leaf, FIRST], leaves[leaf, END]):
            first_rank = min(first_rank, vertices[leaf_variables[index]].rank)
            log_sizes[leaf] += vertices[leaf_variables[index]].log_cardinality
        if first_rank < count:
            _insert_into_bucket(vertices[order[first_rank]], next_nodes, log_sizes, leaf)
    for rank in range(count):
        vertex, maximises = vertices[order[rank]], flags[order[rank]] & MAXIMISED != 0
        node, other = vertex.bucket, next_nodes[vertex.bucket]
        # A product that is alone in its bucket has eliminated the variable already, unless that needs a maximum.
        if other != NONE or node < len(leaves) or maximises:
            while True:
                merges[merge_count, LEFT], merges[merge_count, RIGHT] = node, other
                merges[merge_count, MAXIMISES] = maximises
                node, merge_count = len(leaves) + merge_count, merge_count + 1
                if other == NONE or next_nodes[other] == NONE:
                    break
                other = next_nodes[other]
        first_rank, edge = count, vertex.first_edge
        while edge:
            if vertices[edges[edge, _TARGET]].rank > rank:
                first_rank = min(first_rank, vertices[edges[edge, _TARGET]].rank)
            edge = edges[edge, _NEXT]
        if first_rank < count:
            log_sizes[node] = vertex.log_size - vertex.log_cardinality
            _insert_into_bucket(vertices[order[first_rank]], next_nodes, log_sizes, node)
    return merges[:merge_count]


@inner_kernel
def _insert_into_bucket(vertex: _EliminationVertex, next_nodes: IntArray, log_sizes: FloatArray, node: int) -> None:
    previous, following = NONE, vertex.bucket
    # An approximate order suffices in a large bucket, and keeps the cost linear.
    for _ in range(32):
        if following == NONE or log_sizes[following] >= log_sizes[node] - 1e-9:
            break
        previous, following = following, next_nodes[following]
    next_nodes[node] = following
    if previous == NONE:
        vertex.bucket = node
    else:
        next_nodes[previous] = node
