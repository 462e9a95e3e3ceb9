"""Compiling a query's variable flags to a plan, whose work and memory are known before it runs."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from bayeswatch import limits
from bayeswatch.engine.factor_tables import HARD_EVIDENCE, MAXIMISED, SOFT_EVIDENCE, FactorTables, FlagArray
from bayeswatch.engine.instructions import Instruction
from bayeswatch.engine.plan_cache import PlanCache
from bayeswatch.engine.planning.codegen import emit_program
from bayeswatch.engine.planning.contraction_tree import ContractionTree, join_roots
from bayeswatch.engine.planning.target_groups import split_targets
from bayeswatch.engine.planning.tree_search import TreeSearch
from bayeswatch.engine.runtime.blas_dispatch import LARGE_STEP_WORK, find_large_steps
from bayeswatch.engine.runtime.scheduler import Program

STEP_OVERHEAD = 20
"""The cost of starting a step, in multiplications."""
_MAX_EXPECTED_SPEEDUP = 20


class QueryKind(IntEnum):
    """What a plan computes."""

    POSTERIORS = auto()
    """The marginals and family marginals that the flags request. Irrelevant evidence may be pruned."""
    WITH_EVIDENCE = auto()
    """Those outputs, and the probability of all the evidence."""
    INTERVENTIONS = auto()
    """The log-space outputs of `GRADIENT`."""
    ASSIGNMENTS = auto()
    """States for the variables with `TRACEBACK`."""


@dataclass(slots=True)
class Plan:
    """A program per group of targets. If the query is too complex there is none, and only the costs are set."""

    tables: FactorTables
    query_kind: QueryKind
    programs: list[Program]
    work: float
    memory_bytes: float


class Planner:
    """Builds and caches the plans over one set of `tables`. Planners that share a `cache` must differ in `tag`."""

    def __init__(self, tables: FactorTables, cache: PlanCache | None = None, tag: Hashable = None) -> None:
        self.tables, self.cache, self._tag = tables, cache or PlanCache(), tag

    def get_plan(
        self,
        flags: FlagArray,
        query_kind: QueryKind = QueryKind.POSTERIORS,
        run_count: int = 1,
        max_work: float | None = None,
    ) -> Plan:
        """Return the plan for `flags`, with a search effort that suits `run_count` cases.

        A caller that has a fallback sets `max_work`, above which it quickly gets a plan without programs.
        """
        max_work = limits.MAX_WORK if max_work is None else min(max_work, limits.MAX_WORK)
        effort = run_count.bit_length() // 3
        key = (flags.tobytes(), query_kind, effort, max_work, limits.MEMORY_BUDGET, self._tag)
        plan: Plan | None = self.cache.get(key)
        if plan is None:
            plan = _build_plan(self.tables, flags, query_kind, 8**effort, max_work)
            size = 1000 + len(flags) + sum(program.steps.nbytes + program.axes.nbytes for program in plan.programs)
            # Tables that were made for one query live as long as their plans.
            self.cache.put(key, plan, size if self._tag is None else size + 2 * self.tables.layout.nbytes)
        return plan


def _build_plan(tables: FactorTables, flags: FlagArray, kind: QueryKind, run_count: int, max_work: float) -> Plan:
    full_search = TreeSearch(tables, flags, keep_all_evidence=kind is not QueryKind.POSTERIORS)
    programs, work, memory_bytes = [], 0.0, 0.0
    for search in split_targets(full_search) if kind is QueryKind.POSTERIORS else [full_search]:
        if max_work < limits.MAX_WORK and search.cost > _MAX_EXPECTED_SPEEDUP * max_work:
            return Plan(tables, kind, [], search.cost, 0.0)
        # A query that is far over the limit gets no more search than one at the limit.
        search.improve_tree(run_count * min(1.0, max_work / (search.cost + 1)))
        if search.tree is None:
            return Plan(tables, kind, [], math.inf, math.inf)
        program = _build_program(search, search.tree, kind, single_root=kind is QueryKind.INTERVENTIONS)
        if program.memory_bytes > limits.MEMORY_BUDGET:
            program = _condition_on_cutset(search, search.tree, program, kind, max_work - work)
        programs.append(program)
        work, memory_bytes = work + program.work * program.pass_count, max(memory_bytes, program.memory_bytes)
        if work > max_work or memory_bytes > limits.MEMORY_BUDGET:
            return Plan(tables, kind, [], work, memory_bytes)
    return Plan(tables, kind, programs, work, memory_bytes)


def _build_program(search: TreeSearch, tree: ContractionTree, kind: QueryKind, single_root: bool) -> Program:
    if single_root:
        tree = search.build_tree(join_roots(tree))
    arrays = search.tables.layout, search.tables.scopes, search.flags, tree.nodes, tree.members
    steps, axes, step_count, arena_size, work = emit_program(*arrays, kind is QueryKind.ASSIGNMENTS)
    steps = steps.view(Instruction)  # Numba dispatches faster on the identical dtype object than on an equal one.
    large_steps = find_large_steps(steps[:step_count], axes) if work >= LARGE_STEP_WORK else []
    work += STEP_OVERHEAD * step_count
    return Program(steps[:step_count], axes, steps[step_count:], arena_size, work, large_steps)


def _condition_on_cutset(
    search: TreeSearch, tree: ContractionTree, program: Program, kind: QueryKind, max_work: float
) -> Program:
    """Move variables of the largest tables into the cutset, one by one, until the program fits the memory budget."""
    flags = search.flags = search.flags.copy()
    cardinalities = search.tables.cardinalities
    # Evidence on a cutset variable would be ignored, and a sum cannot move outside a maximum.
    is_eligible = flags & SOFT_EVIDENCE == 0
    if (flags & MAXIMISED).any():
        is_eligible &= flags & MAXIMISED != 0
    cutset, pass_count = list[int](), 1
    while program.memory_bytes > limits.MEMORY_BUDGET and program.work * pass_count <= max_work:
        savings = np.zeros(len(flags))
        for node in tree.nodes[np.argsort(-tree.nodes["cells"])[:200]]:
            savings[tree.members[node["retained"] : node["stop"]]] += node["cells"]
        savings *= is_eligible
        if not savings.any():
            break
        # Among variables with similar savings, fewer states mean fewer passes.
        variable = int(np.argmax(savings * (1 + 0.05 / cardinalities)))
        flags[variable] |= HARD_EVIDENCE
        cutset.append(variable)
        pass_count *= int(cardinalities[variable])
        search.tree = search.build_tree(tree.merges)
        search.improve_tree(pass_count / 16, restart=False)
        tree = search.tree
        program = _build_program(search, tree, kind, single_root=True)
        program.cutset, program.pass_count = cutset, pass_count
    return program
