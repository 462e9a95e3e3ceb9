"""A query's Gaussian blocks, packed for the kernels, and the factors that represent them in the discrete query."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.factor_tables import FAMILY, MARGINAL, SOFT_EVIDENCE, TRACEBACK, FlagArray
from bayeswatch.engine.gaussian import blocks
from bayeswatch.engine.gaussian.blocks import GaussianBlock, PackedBlocks, SparsityPattern, count_joint_states
from bayeswatch.engine.gaussian.likelihoods import compute_log_likelihoods, rescale_log_likelihoods
from bayeswatch.engine.gaussian.posterior_moments import MEAN, POSTERIOR_SD, compute_moments, mix_moments
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.engine.planner import QueryKind
from bayeswatch.engine.thread_pool import run_parallel
from bayeswatch.errors import Argument, TooComplex, format_names
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.conditional_gaussian.partition import EquationGroup, EquationPartition

SAMPLING_HINT = t"ask query for an approximate answer with {Argument('method', 'sampling')}"
_COMPLEXITY_HINT = t"observe more variables, request fewer, or {SAMPLING_HINT}"
NO_FOCUS: IntArray = np.zeros(0, np.int64)
_TASK_WORK = 2e7


def get_layout(network: CompiledNetwork, flags: FlagArray, is_joint: bool = False) -> BlockLayout:
    """Return the layout for `flags`, which has an element per variable, through the network's plan cache."""
    cache, key = network.planner.cache, (flags.tobytes(), is_joint)
    layout: BlockLayout | None = cache.get(key)
    if layout is None:
        layout = BlockLayout(network, flags, is_joint)
        member_count = sum(len(group.members) for group in layout.groups)
        cache.put(key, layout, 4000 + 200 * len(flags) + 600 * member_count)
    return layout


class BlockLayout:
    """The blocks of a query. Everything large is built lazily, so call `check_limits` first.

    A variable with the flag `TRACEBACK` is added to the targets of every group that contains it.
    """

    def __init__(
        self, network: CompiledNetwork, flags: FlagArray, is_joint: bool = False, max_entries: float = math.inf
    ) -> None:
        self.original, self.flags, self._max_entries = network, flags, max_entries
        self.cpds = network.equations.cpds
        self.partition = partition = EquationPartition(network.equations, flags, is_joint)
        self.groups = partition.evidence_groups + partition.target_groups
        for focus in np.flatnonzero(flags & TRACEBACK).tolist():
            for group in partition.target_groups:
                if focus in group.members and focus not in group.targets:
                    group.targets.append(focus)
        self.scope_sizes = {group.scope: count_joint_states(network.equations, group.scope) for group in self.groups}
        """The number of cells of each scope's factor. The likelihood factors come first."""
        self.cell_count = sum(self.scope_sizes.values())
        self._validated_limits: tuple[float, ...] = ()
        self._patterns: dict[frozenset[int], SparsityPattern] = {}

    def check_limits(self) -> None:
        """Raise `TooComplex` if the mixture size, work or memory exceeds its limit."""
        current = limits.MAX_MIXTURE_COMPONENTS, limits.MAX_WORK, limits.MEMORY_BUDGET
        if self._validated_limits == current:
            return
        for scope, size in self.scope_sizes.items():
            if size > limits.MAX_MIXTURE_COMPONENTS:
                raise TooComplex(
                    t"an exact answer is a mixture over the 10^{math.log10(size):.1f} or more joint states of "
                    t"{format_names(self.original.get_names(scope))}, and the limit is "
                    t"{limits.MAX_MIXTURE_COMPONENTS:,} (limits.MAX_MIXTURE_COMPONENTS); {_COMPLEXITY_HINT}"
                )
        if self.work > limits.MAX_WORK or self.memory > limits.MEMORY_BUDGET:
            raise TooComplex(
                t"the continuous variables need {self.work:.1e} multiplications and {self.memory:.1e} bytes, which is "
                t"above limits.MAX_WORK or limits.MEMORY_BUDGET; {_COMPLEXITY_HINT}"
            )
        self._validated_limits = current

    @cached_property
    def work(self) -> float:
        """The multiplications per case. A step of the sparse solver counts as four of the discrete engine's."""
        return 4 * sum(self.scope_sizes[group.scope] * self._get_pattern(group.members).work for group in self.groups)

    @cached_property
    def memory(self) -> float:
        """The bytes per case."""
        output_count = sum(self.scope_sizes[group.scope] * len(group.targets) for group in self.groups)
        return 48.0 * self.cell_count + 24 * output_count

    @cached_property
    def table_offsets(self) -> IntArray:
        return compute_offsets(list(self.scope_sizes.values()))

    @cached_property
    def packed_evidence_blocks(self) -> PackedBlocks:
        return blocks.pack_blocks(self._build_blocks(self.partition.evidence_groups))

    @cached_property
    def target_blocks(self) -> list[GaussianBlock]:
        return self._build_blocks(self.partition.target_groups)

    @cached_property
    def packed_target_blocks(self) -> PackedBlocks:
        return blocks.pack_blocks(self.target_blocks)

    @cached_property
    def output_count(self) -> int:
        return int(self.packed_target_blocks.spans[-1, blocks.OUTPUT])

    @cached_property
    def target_slots(self) -> dict[int, tuple[int, int, int]]:
        """For each target: its block's index, its index in that block, and its index among all blocks' targets."""
        slots = [(target, i, j) for i, block in enumerate(self.target_blocks) for j, target in enumerate(block.targets)]
        # A variable that is in several blocks uses the one with the smallest scope, which is its own.
        ranked = sorted(enumerate(slots), key=lambda entry: -len(self.target_blocks[entry[1][1]].scope))
        return {target: (i, j, index) for index, (target, i, j) in ranked if self.flags[target] & (MARGINAL | FAMILY)}

    @cached_property
    def named_slots(self) -> dict[int, tuple[str, int]]:
        """For each target: its name, and its index among all blocks' targets."""
        return {target: (self.original.names[target], index) for target, (_, _, index) in self.target_slots.items()}

    @cached_property
    def extended_network(self) -> CompiledNetwork:
        """The network with an extra factor for each scope."""
        return self.original.with_case_tables(list(self.scope_sizes))

    @cached_property
    def table_flags(self) -> FlagArray:
        """Flags for `extended_network` that apply the likelihoods and request each target scope's posterior."""
        target_scopes = {group.scope for group in self.partition.target_groups}
        flags = np.array([FAMILY * (scope in target_scopes) for scope in self.scope_sizes], np.uint8)
        flags[: len(self.partition.evidence_groups)] |= SOFT_EVIDENCE
        return np.append(self.original.create_flags(), flags)

    def get_cells(self, block_index: int) -> slice:
        """Return the slice of the cells that holds the factor over a target block's scope."""
        block = self.target_blocks[block_index]
        return slice(block.table_offset, block.table_offset + block.state_count)

    def needs_likelihoods(self, query_kind: QueryKind) -> bool:
        """Return False for the posteriors of a Gaussian network whose evidence cannot be impossible."""
        is_noisy_gaussian = self.original.all_continuous and not self.partition.equations.has_deterministic
        return query_kind != QueryKind.POSTERIORS or not is_noisy_gaussian

    def compute_log_tables(self, codes: CodeArray, values: FloatArray) -> FloatArray:
        """Return the output of `compute_log_likelihoods` for the factors, shaped (3, cells, cases)."""
        tables = np.zeros((3, self.cell_count, codes.shape[1]))
        self._run_in_chunks(compute_log_likelihoods, self.packed_evidence_blocks, codes, values, tables)
        return tables

    def rescale_log_tables(self, log_tables: FloatArray, min_penalty: float, out: FloatArray) -> FloatArray:
        """Combine the output of `compute_log_tables` into `out`, and return the measures of the rescaling."""
        return rescale_log_likelihoods(log_tables, self.table_offsets, min_penalty, out)

    def solve_targets(
        self, codes: CodeArray, values: FloatArray, weights: FloatArray, focus: IntArray = NO_FOCUS
    ) -> FloatArray:
        """Return the output of `compute_moments` for the target blocks, shaped (cases, outputs, moments)."""
        outputs = np.zeros((2 + len(focus), self.output_count, codes.shape[1]))
        self._run_in_chunks(compute_moments, self.packed_target_blocks, codes, values, weights, focus, outputs)
        return outputs.T

    def combine_moments(self, weights: FloatArray, outputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Mix the `outputs` of `solve_targets` into means and standard deviations, shaped (targets, cases)."""
        spans = self.packed_target_blocks.spans
        moments = outputs.T if self.cell_count == 1 else mix_moments(spans, weights, outputs.T)
        return moments[MEAN], moments[POSTERIOR_SD]

    def _run_in_chunks(self, kernel: Callable[..., None], *arguments: object) -> None:
        """Run `kernel`. A large mixture is split into parallel tasks, between which cancellation is checked."""
        if self.work < _TASK_WORK:
            kernel(self.cpds, *arguments, 1, 0)
        else:
            task_count = min(int(self.work / _TASK_WORK), max(self.scope_sizes.values()))
            run_parallel(partial(kernel, self.cpds, *arguments, task_count), range(task_count))

    def _build_blocks(self, groups: list[EquationGroup]) -> list[GaussianBlock]:
        offsets = dict(zip(self.scope_sizes, self.table_offsets.tolist(), strict=False))
        return [
            GaussianBlock(scope, self._get_pattern(members), targets, self.scope_sizes[scope], offsets[scope])
            for scope, members, targets in groups
        ]

    def _get_pattern(self, members: set[int]) -> SparsityPattern:
        if (key := frozenset(members)) not in self._patterns:
            equations, observed = self.partition.equations, self.partition.observed
            self._patterns[key] = blocks.compute_sparsity_pattern(equations, sorted(key), observed, self._max_entries)
        return self._patterns[key]
