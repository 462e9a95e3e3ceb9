"""The `avg` rule: the median or the mixture of ordinal parents, mapped onto the variable's own states."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.errors import TooComplex
from bayeswatch.formatting import join_words
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.network import check_network_size
from bayeswatch.model.state_order import describe_ambiguity, find_outcome
from bayeswatch.model.variable import Variable
from bayeswatch.rules.arguments import read_parents, read_states
from bayeswatch.rules.base import Rule, RuleContext
from bayeswatch.rules.factor_chains import build_first_match_chain, link_parent_steps, link_steps
from bayeswatch.rules.positional import PositionalRule

_MAX_JOINT_COUNTER_CELLS = 2**23
_MAX_DENOMINATOR = 2**40


@dataclass(frozen=True, eq=False)
class AverageRule(PositionalRule):
    is_mixture: bool

    def find_order_errors(self, context: RuleContext) -> Iterator[str]:
        # Identical state lists have the same direction, whichever it is.
        if len({variable.states for variable in (*context.parents, context.variable)}) > 1:
            for parent in (parent for parent in context.parents if not _is_ordinal(parent)):
                yield f"avg aligns states by position, but {describe_ambiguity(parent)}; use a table or a logic rule"

    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        if not context.parents:
            context.add_error("avg needs at least one parent")
            return ()
        bin_count = len(self.states)
        check_network_size(1, bin_count * bin_count * sum(context.shape[:-1]))
        overlaps = [_compute_overlaps(len(parent.states), bin_count) for parent in context.parents]
        if self.is_mixture or bin_count == 1:
            return _build_mixture_factors(overlaps)
        if (factors := _build_median_factors(overlaps)) is None:
            hint = "average groups of its parents first, give it fewer states, or use spread=True"
            raise TooComplex(f"the avg of {context.name!r} has too many distinct partial sums; {hint}")
        return factors

    def format_description(self, context: RuleContext) -> str:
        parents, scale = join_words(self.parents), ", ".join(self.states)
        if self.is_mixture:
            return f"{context.name} is the average of {parents}, spread over the scale {scale}."
        return f"{context.name} is the middle of {parents} on the scale {scale}."


def avg(parents: Iterable[str], states: Iterable[Any], spread: bool = False, *, by_position: bool = False) -> Rule:
    """Define an ordinal variable as the median of ordinal parents whose states all have the same direction.

    State j of a parent with n states covers the interval from j/n to (j+1)/n, and `states` divide the same range. Each
    parent splits a weight of 1 equally among the `states` that its interval overlaps. The result is the first state at
    which the cumulative weight reaches half the total, in exact arithmetic.

    Args:
        parents: The names of the parents.
        states: The variable's states, in the same direction as the parents'.
        spread: Use the normalised weights as the distribution, instead of their median.
        by_position: Confirm the state order of parents whose states were sorted from data or imported, which is
            otherwise an error in `build`.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `parents` or `states` is not an ordered list.
    """
    return AverageRule(read_states(states), read_parents(parents), bool(spread), by_position=by_position)


def _is_ordinal(variable: Variable) -> bool:
    """Return whether the state order is declared, or evident from bin edges, numerals or a (yes, no) pair."""
    is_numeric = variable.edges is not None or all(map(str.isdecimal, variable.states))
    return variable.is_ordered or is_numeric or find_outcome(variable) == 0


def _compute_overlaps(state_count: int, bin_count: int) -> IntArray:
    """Return a `(state_count, bin_count)` array with 1 where the intervals of a state and a bin overlap."""
    state_starts, bin_starts = np.arange(state_count)[:, None] * bin_count, np.arange(bin_count) * state_count
    return ((state_starts < bin_starts + state_count) & (bin_starts < state_starts + bin_count)).astype(np.int64)


def _build_mixture_factors(overlaps: Sequence[IntArray]) -> tuple[Factor, ...]:
    """Build a uniform mixture as in reservoir sampling: parent n replaces the carried state with probability 1/n."""
    weights = [overlap / overlap.sum(axis=1, keepdims=True) for overlap in overlaps]
    identity = np.eye(overlaps[0].shape[1])[:, None, :]
    later_steps = [(identity * (count - 1) + weight) / count for count, weight in enumerate(weights[1:], 2)]
    return link_parent_steps([weights[0][None], *later_steps])


def _build_median_factors(overlaps: Sequence[IntArray]) -> tuple[Factor, ...] | None:
    """Build factors that select the first bin whose cumulative weight reaches half the total, or None if too large."""
    parent_count, bin_count = len(overlaps), overlaps[0].shape[1]
    denominator = 2 * math.lcm(*{width for overlap in overlaps for width in overlap.sum(axis=1).tolist()})
    if denominator > _MAX_DENOMINATOR:
        return None
    weights = [overlap * (denominator // overlap.sum(axis=1, keepdims=True)) for overlap in overlaps]
    cumulative_weights = [np.cumsum(weight, axis=1)[:, :-1] for weight in weights]
    threshold = parent_count * denominator // 2
    if (steps := _build_counter(cumulative_weights, threshold, _MAX_JOINT_COUNTER_CELLS)) is not None:
        return link_parent_steps(steps)
    # A joint counter has too many states. One counter per bin has few, and the planner orders their contraction.
    factors, indicator_inputs = list[Factor](), []
    for bin_index in range(bin_count - 1):
        bin_weights = [weight[:, [bin_index]] for weight in cumulative_weights]
        if (steps := _build_counter(bin_weights, threshold, limits.MAX_TABLE_CELLS // bin_count)) is None:
            return None
        factors += link_steps(steps, range(parent_count), parent_count + len(factors))
        indicator_inputs.append(parent_count + len(factors) - 1)
    masks = [np.array([True, False])] * (bin_count - 1)
    first_reached = build_first_match_chain(masks, range(bin_count - 1), bin_count)
    return (*factors, *link_steps(first_reached, indicator_inputs, parent_count + len(factors)))


def _build_counter(parent_weights: Sequence[IntArray], threshold: int, max_cells: int) -> list[FloatArray] | None:
    """Build deterministic steps that carry the sum of each bin, or None if they exceed `max_cells`.

    `parent_weights` has a `(states, bins)` array per parent. The last step outputs the first bin whose sum reached
    `threshold`, or the number of bins if none did.
    """
    bin_count = parent_weights[0].shape[1]
    attainable = np.sum([weights.max(axis=0) for weights in parent_weights], axis=0)
    sums, steps = np.zeros((1, bin_count), np.int64), []
    for step_number, weights in enumerate(parent_weights, 1):
        attainable -= weights.max(axis=0)
        # Merge the sums that have reached the threshold, and likewise those that cannot reach it.
        next_sums = np.minimum(sums[:, None] + weights, threshold).reshape(-1, bin_count)
        next_sums[next_sums + attainable < threshold] = -threshold
        if step_number == len(parent_weights):
            state_count, next_states = bin_count + 1, (next_sums < threshold).sum(axis=1)
        else:
            sums, next_states = np.unique(next_sums, axis=0, return_inverse=True)
            state_count = len(sums)
        max_cells -= len(next_sums) * state_count
        if max_cells < 0:
            return None
        steps.append((next_states.reshape(-1, len(weights), 1) == np.arange(state_count)).astype(np.float64))
    return steps
