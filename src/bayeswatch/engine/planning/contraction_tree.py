"""The variables and the size of every product in a contraction tree."""

from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import CodeArray, IntArray
from bayeswatch.engine.factor_tables import HARD_EVIDENCE, MAXIMISED
from bayeswatch.engine.planning.elimination import LEFT, MAXIMISES, NONE, RIGHT, LeafTables
from bayeswatch.engine.pruning import END, FIRST, OWNER
from bayeswatch.engine.records import RecordArray, record_dtype
from bayeswatch.jit import kernel

MAX_WIDTH = 62
"""The maximum number of variables in a product."""
WRITE_COST = 2.0
"""The cost of one cell of a product, in multiplications: it is cleared, written and read again."""


@record_dtype
class TreeNode:
    """A CPT or a product. Its variables are `members[start:stop]`, and it eliminates those before `retained`."""

    owner: int
    """The variable whose CPT a leaf is, or `NONE` for a product."""
    left: int
    right: int
    """The operands of a product. `right` is `NONE` if it only eliminates variables."""
    maximises: int
    parent: int
    start: int
    retained: int
    stop: int
    work: float
    """The number of multiplications that compute the node."""
    cells: float


class ContractionTree(NamedTuple):
    merges: IntArray
    nodes: RecordArray
    """A `TreeNode` per leaf and then per merge, so that children come before their parents."""
    members: CodeArray
    cost: float


@kernel
def measure_tree(tables: LeafTables, merges: IntArray) -> tuple[RecordArray, CodeArray, float]:
    """Return the nodes, members and cost. A variable is eliminated at the lowest node that covers all of its tables."""
    cardinalities, flags, leaves, leaf_variables = tables
    nodes = np.zeros(len(leaves) + len(merges), TreeNode)
    members = np.empty(len(leaf_variables) + MAX_WIDTH * len(merges), np.int32)
    tables_below, union = np.empty(len(members), np.int32), np.empty(128, np.int64)
    table_counts, subtree_counts = np.zeros(len(flags), np.int64), np.zeros(len(flags), np.int64)
    end, cost = 0, 0.0
    for leaf in range(len(leaves)):
        node = nodes[leaf]
        node.owner, node.start, node.retained, node.cells = leaves[leaf, OWNER], end, end, 1.0
        for index in range(leaves[leaf, FIRST], leaves[leaf, END]):
            variable = leaf_variables[index]
            if not flags[variable] & HARD_EVIDENCE:
                table_counts[variable] += 1
                members[end], tables_below[end], end = variable, 1, end + 1
                node.cells *= cardinalities[variable]
        node.stop, node.parent, node.work = end, NONE, node.cells
        cost += node.cells
    for merge in range(len(merges)):
        node, width = nodes[len(leaves) + merge], 0
        node.left, node.right, node.maximises = merges[merge, LEFT], merges[merge, RIGHT], merges[merge, MAXIMISES]
        node.owner, node.parent, node.work, node.cells = NONE, NONE, 1.0, 1.0
        for child in (node.left, node.right):
            if child != NONE:
                nodes[child].parent = len(leaves) + merge
                for index in range(nodes[child].retained, nodes[child].stop):
                    if not subtree_counts[members[index]]:
                        union[width], width = members[index], width + 1
                    subtree_counts[members[index]] += tables_below[index]
        front, back = end, end + width
        for index in range(width):
            variable = union[index]
            node.work *= cardinalities[variable]
            is_covered = subtree_counts[variable] == table_counts[variable]
            if is_covered and (node.maximises or not flags[variable] & MAXIMISED):
                members[front], front = variable, front + 1
            else:
                back -= 1
                members[back], tables_below[back] = variable, subtree_counts[variable]
                node.cells *= cardinalities[variable]
            subtree_counts[variable] = 0
        node.start, node.retained, node.stop = end, front, end + width
        end += width
        cost += node.work + WRITE_COST * node.cells
    return nodes, members, cost


def join_roots(tree: ContractionTree) -> IntArray:
    """Return the merges of `tree`, followed by merges that multiply the totals of its connected components."""
    roots = np.flatnonzero(tree.nodes["parent"] == NONE)
    products = np.concatenate([roots[:1], len(tree.nodes) + np.arange(len(roots))])
    joins = np.column_stack([products[: len(roots[1:])], roots[1:], np.zeros_like(roots[1:])])
    return np.concatenate([tree.merges, joins])
