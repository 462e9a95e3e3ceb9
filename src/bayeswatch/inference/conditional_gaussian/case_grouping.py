"""Grouping the cases of a batch by block layout."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswatch import limits
from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.factor_tables import HARD_EVIDENCE, SOFT_EVIDENCE, FlagArray
from bayeswatch.engine.gaussian.blocks import count_joint_states
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.conditional_gaussian.block_layout import BlockLayout, get_layout
from bayeswatch.progress import check_cancelled

# The product of cells and cases that costs about as much as building another layout and plan.
_MIN_SPLIT_CELLS = 100_000
_MIN_SPLIT_STATES = 16
_CHUNK_BYTES = 2**24
_CHUNK_WORK = 1e8


def group_by_layout(
    network: CompiledNetwork, codes: CodeArray, values: FloatArray, target_flags: FlagArray, output_count: int = 0
) -> Iterator[tuple[BlockLayout, IntArray, CodeArray, FloatArray]]:
    """Yield layouts for `target_flags`, each with the indices, codes and values of a chunk of cases.

    A layout treats a variable with missing values as hidden. If that gives a block a large discrete scope, the cases
    are split by whether they observe the variable. The chunk size allows for `output_count` extra floats per case.
    """
    count = len(network.names)
    observed_mask = ~np.isnan(values) if network.continuous else np.empty((count, codes.shape[1]), np.bool_)
    observed_mask[~network.is_continuous] = codes[:count][~network.is_continuous] >= 0
    pending = [np.arange(codes.shape[1])] if codes.shape[1] else []
    while pending:
        cases = pending.pop()
        mask = observed_mask if len(cases) == codes.shape[1] else observed_mask[:, cases]
        flags = np.where(mask.all(axis=1), HARD_EVIDENCE, mask.any(axis=1) * SOFT_EVIDENCE).astype(np.uint8)
        layout = get_layout(network, flags * network.equations.is_involved | target_flags)
        if (split_index := _find_split_variable(layout, len(cases))) is not None:
            pending += [cases[mask[split_index]], cases[~mask[split_index]]]
            continue
        layout.check_limits()
        is_switch = (layout.flags & (HARD_EVIDENCE | SOFT_EVIDENCE) != 0) & ~network.is_continuous
        is_incomplete = (layout.flags & SOFT_EVIDENCE != 0) & network.is_continuous
        signatures = np.vstack([codes[:count][is_switch], observed_mask[is_incomplete]])
        if len(signatures) and len(cases) > 2:
            cases = cases[order_by_signature(signatures if mask is observed_mask else signatures.take(cases, axis=1))]
        chunk_size = compute_chunk_size(layout, output_count)
        for start in range(0, len(cases), chunk_size):
            check_cancelled()
            chunk = cases[start : start + chunk_size]
            chunk_values = take_columns(values, chunk) if network.continuous else np.zeros((0, len(chunk)))
            yield layout, chunk, take_columns(codes[:count], chunk).astype(np.int32, copy=False), chunk_values


def compute_chunk_size(layout: BlockLayout, output_count: int) -> int:
    memory = layout.memory + 8 * output_count + 16 * len(layout.flags)
    return max(1, int(min(_CHUNK_BYTES / memory, _CHUNK_WORK / (layout.work + 1))))


def to_slice(cases: IntArray) -> IntArray | slice:
    """Convert consecutive indices to a slice, which NumPy copies many times faster."""
    return slice(cases[0], cases[-1] + 1) if (cases[1:] - cases[:-1] == 1).all() else cases


def take_columns(rows: NDArray[Any], cases: IntArray) -> NDArray[Any]:
    index = to_slice(cases)
    return np.ascontiguousarray(rows[:, index]) if isinstance(index, slice) else rows.take(index, axis=1)


def order_by_signature(signatures: CodeArray) -> IntArray:
    """Return a column order in which equal columns are adjacent, so that they share Givens rotations."""
    seeds = np.arange(1, len(signatures) + 1) * 0x9E3779B97F4A7C1
    multipliers = ((seeds ^ seeds >> 29) ** 2 >> 48 | 1).astype(np.uint16)
    # 16-bit keys are radix-sorted in linear time. A hash collision only costs speed.
    keys = (signatures.astype(np.uint16) * multipliers[:, None]).sum(axis=0, dtype=np.uint16)
    return np.argsort(keys, kind="stable")


def _find_split_variable(layout: BlockLayout, case_count: int) -> int | None:
    """Return a partly missing variable whose observed cases would have a much smaller scope, or None."""
    partition, equations = layout.partition, layout.partition.equations
    for group in sorted(layout.groups, key=lambda group: -layout.scope_sizes[group.scope]):
        size = layout.scope_sizes[group.scope]
        if size < min(max(_MIN_SPLIT_STATES, _MIN_SPLIT_CELLS / case_count), limits.MAX_MIXTURE_COMPONENTS):
            break
        discrete = [index for index in group.scope if layout.flags[index] & SOFT_EVIDENCE]
        parents = (parent for index in sorted(group.members) for parent in partition.get_hidden_parents(index))
        links = [parent for parent in parents if layout.flags[parent] & SOFT_EVIDENCE]
        local_scopes = map(partition.get_local_scope, group.members)
        min_size = max((count_joint_states(equations, scope) for scope in local_scopes), default=1)
        if links and size > min_size * (_MIN_SPLIT_STATES if discrete else 1):
            # The median in topological order is the middle of a chain, or the hub of a star.
            return sorted(links, key=equations.ranks.__getitem__)[len(links) // 2]
        if discrete:
            return max(discrete, key=equations.cardinalities.__getitem__)
    return None
