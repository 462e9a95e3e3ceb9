"""Selecting the CPTs that are relevant to a query. They become the leaves of its contraction tree."""

import numpy as np

from bayeswatch.array_types import BoolArray, IntArray
from bayeswatch.engine.factor_tables import FAMILY, GRADIENT, HARD_EVIDENCE, INTERVENED, MARGINAL, TRACEBACK, FlagArray
from bayeswatch.engine.records import RecordArray
from bayeswatch.jit import inner_kernel, kernel

# The columns of `leaves`: the variable whose CPT it is, and the range in `leaf_variables` of the axes that it retains.
OWNER, FIRST, END = range(3)

_OUTPUT_FLAGS = MARGINAL | FAMILY | TRACEBACK


@kernel
def mark_ancestors(layout: RecordArray, scopes: IntArray, flags: FlagArray) -> BoolArray:
    """Mark the variables that have a flag other than `GRADIENT`, and their ancestors. The other CPTs sum to one."""
    marked = np.zeros(len(flags), np.bool_)
    stack, depth = np.empty(len(flags), np.int64), 0
    for variable in range(len(flags)):
        if flags[variable] & ~GRADIENT:
            marked[variable] = True
            stack[depth], depth = variable, depth + 1
    while depth:
        variable, depth = stack[depth - 1], depth - 1
        if not flags[variable] & INTERVENED:
            for entry in range(layout[variable].scope_start, layout[variable].scope_end - 1):
                if not marked[scopes[entry]]:
                    marked[scopes[entry]] = True
                    stack[depth], depth = scopes[entry], depth + 1
    return marked


@inner_kernel
def _find_root(forest: IntArray, element: int) -> int:
    """Return the representative of `element` in a union-find `forest`, with path halving."""
    while forest[element] != element:
        forest[element] = forest[forest[element]]
        element = forest[element]
    return element


@kernel
def select_leaves(
    layout: RecordArray, scopes: IntArray, flags: FlagArray, keep_all_evidence: bool
) -> tuple[IntArray, IntArray]:
    """Return `leaves` and `leaf_variables`: the sliced CPTs of the ancestors, in the relevant connected components.

    A component is relevant if it has an output, or a zero that could make the evidence impossible. With
    `keep_all_evidence` every component is, so that the plan gives the probability of the evidence.
    """
    marked, variable_count = mark_ancestors(layout, scopes, flags), len(flags)
    leaves, leaf_variables = np.empty((variable_count, 3), np.int64), np.empty(len(scopes), np.int64)
    # The elements are the variables and then their CPTs. A CPT is joined to the variables that it retains.
    forest = np.empty(2 * variable_count, np.int64)
    for element in range(len(forest)):
        forest[element] = element
    leaf_count = end = 0
    for owner in range(variable_count):
        if marked[owner] and not flags[owner] & INTERVENED:
            leaves[leaf_count, OWNER], leaves[leaf_count, FIRST] = owner, end
            for entry in range(layout[owner].scope_start, layout[owner].scope_end):
                variable = scopes[entry]
                if not flags[variable] & HARD_EVIDENCE and layout[variable].cardinality > 1:
                    leaf_variables[end], end = variable, end + 1
                    forest[_find_root(forest, variable_count + owner)] = _find_root(forest, variable)
            leaves[leaf_count, END] = end
            leaf_count += 1
    is_relevant = np.zeros(len(forest), np.bool_)
    for leaf in range(leaf_count):
        owner = leaves[leaf, OWNER]
        is_determined = flags[owner] & HARD_EVIDENCE and not flags[owner] & FAMILY
        if keep_all_evidence or layout[owner].has_zero or (flags[owner] & _OUTPUT_FLAGS and not is_determined):
            is_relevant[_find_root(forest, variable_count + owner)] = True
    retained_count = 0
    for leaf in range(leaf_count):
        if is_relevant[_find_root(forest, variable_count + leaves[leaf, OWNER])]:
            for column in range(3):
                leaves[retained_count, column] = leaves[leaf, column]
            retained_count += 1
    return leaves[:retained_count], leaf_variables
