"""The noisy-OR and noisy-MAX rules: independent causes, and a leak for the causes that are not modelled."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.formatting import format_percent, join_words
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.descriptions import format_list
from bayeswatch.model.state_order import find_outcome, is_normal_first
from bayeswatch.model.validation import ROW_SUM_TOLERANCE, clip_rounding_error
from bayeswatch.model.variable import fold_text, to_state_name
from bayeswatch.rules.arguments import read_distribution, read_float, read_mapping, read_states
from bayeswatch.rules.base import Rule, RuleContext
from bayeswatch.rules.factor_chains import build_noisy_max_chain, link_parent_steps
from bayeswatch.rules.positional import PositionalRule, describe_reversed_states
from bayeswatch.rules.tabular import read_row


@dataclass(frozen=True, eq=False)
class NoisyMaxRule(PositionalRule):
    causes: dict[str, Any]
    """For each parent, the effect of each state, or one number: the activation probability of its first state."""
    leak: Any

    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        if not context.parents:
            context.add_error("a noisy rule needs at least one cause")
            return ()
        return link_parent_steps(build_noisy_max_chain(*self.compute_effects(context)))

    def find_order_errors(self, context: RuleContext) -> Iterator[str]:
        if self._is_reversed_by_name():
            yield describe_reversed_states(self.states, "the strongest effect of a cause")
        for parent, probability in zip(context.parents, self.causes.values(), strict=True):
            if not isinstance(probability, dict) and not parent.is_ordered and find_outcome(parent) != 0:
                hint = f"name the state that acts, as in {{{parent.states[-1]!r}: {probability:g}}}"
                yield f"one number for {parent.name!r} applies to its first state, {parent.states[0]!r}; {hint}"

    def _is_reversed_by_name(self) -> bool:
        starts_with_absence = len(self.states) > 2 and fold_text(self.states[0]) in {"none", "absent"}
        return starts_with_absence or is_normal_first(self.states)

    def compute_effects(self, context: RuleContext) -> tuple[list[FloatArray], FloatArray]:
        """Return each parent's effects, with a row per state, and the leak. Each is a distribution over `states`."""
        no_effect = np.zeros(len(self.states))
        no_effect[-1] = 1
        effects = [np.tile(no_effect, (len(parent.states), 1)) for parent in context.parents]
        for parent, effect, cause in zip(context.parents, effects, self.causes.values(), strict=True):
            by_state = cause if isinstance(cause, dict) else {parent.states[0]: cause}
            for state, probabilities in by_state.items():
                if (code := context.encode_state(parent, state)) is not None:
                    effect[code] = self._read_effect(context, probabilities, f"the effect of {parent.name}={state}")
        return effects, no_effect if self.leak is None else self._read_effect(context, self.leak, "the leak")

    def format_description(self, context: RuleContext) -> str:
        effects, leak = self.compute_effects(context)
        causes = {
            f"Where {parent.name} is {state}, that alone makes": row
            for parent, effect in zip(context.parents, effects, strict=True)
            for state, row in zip(parent.states, effect.tolist(), strict=True)
        }
        lines = []
        for cause, row in (causes | {"Other causes alone make": leak.tolist()}).items():
            pairs = zip(self.states[:-1], row, strict=False)
            if results := [f"{state} in {format_percent(probability)}" for state, probability in pairs if probability]:
                lines.append(f"{cause} it {join_words(results)} of cases.")
        heading = f"{context.name} is {self.states[-1]} unless a cause acts. The causes act independently"
        return format_list(heading + (", and the worst result counts." if len(self.states) > 2 else "."), lines)

    def _read_effect(self, context: RuleContext, probabilities: Any, subject: str) -> FloatArray:
        row = clip_rounding_error(read_row(context, probabilities, subject))
        if isinstance(probabilities, Mapping) and self.states[-1] not in map(to_state_name, probabilities):
            row[-1] = max(0.0, 1 - row.sum())
        if not (row.min() >= 0 and abs(row.sum() - 1) <= ROW_SUM_TOLERANCE):
            context.add_error(f"{subject} must be probabilities that sum to 1, got {probabilities!r}")
            return np.full(len(row), 1 / len(row))
        return np.asarray(row / row.sum())


class NoisyOrRule(NoisyMaxRule):
    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        is_binary = context.validate_state_count(2, "a noisy_or is present or absent")
        return super().build_factors(context) if is_binary else ()

    def _is_reversed_by_name(self) -> bool:
        return False  # A cause may produce a negative state, as in working: (no, yes).

    def _read_effect(self, context: RuleContext, probabilities: Any, subject: str) -> FloatArray:
        probability = probabilities if context.validate_probability(probabilities, subject) else 0.5
        return np.array([probability, 1 - probability]).clip(0, 1)


def noisy_or(causes: Mapping[str, Any], states: Iterable[Any], leak: float = 0.0, *, by_position: bool = False) -> Rule:
    """Define a binary variable by a leaky noisy-OR of independent causes.

    Args:
        causes: Each parent's activation probability: `{state: probability}`, or one number for its first state.
        states: The two states. The first is taken if any cause is active.
        leak: The probability of the first state when no listed cause is active.
        by_position: Confirm that one number refers to the first state of a parent whose states were sorted from data
            or imported, which is otherwise an error in `build`.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `causes` is not a mapping, `states` is not an ordered list, or a probability is not a number.
    """
    parsed: dict[str, Any] = {}
    for parent, cause in read_mapping(causes, "causes must map each parent to its activation probability").items():
        subject = f"the activation probability of {parent!r}"
        if isinstance(cause, Mapping):
            cause = {to_state_name(state): read_float(probability, subject) for state, probability in cause.items()}
        parsed[to_state_name(parent)] = cause if isinstance(cause, dict) else read_float(cause, subject)
    return NoisyOrRule(read_states(states), tuple(parsed), parsed, read_float(leak, "leak"), by_position=by_position)


def noisy_max(
    causes: Mapping[str, Mapping[Any, Any]], states: Iterable[Any], leak: Any = None, *, by_position: bool = False
) -> Rule:
    """Define a graded variable by a leaky noisy-MAX: it takes the worst state that any independent cause produces.

    Args:
        causes: `{parent: {parent state: effect}}`. An effect is a distribution over `states`: a list, or
            `{state: probability}` with the remainder on the last state. Unlisted parent states have no effect.
        states: The states, from worst to best.
        leak: The effect of the causes that are not listed. By default they have none.
        by_position: Confirm the order of `states` if the first has a name such as "none", which is otherwise an error
            in `build`.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `causes` is not a nested mapping, `states` is not an ordered list, or a probability is not a
            number.
    """
    parsed = {}
    for parent, cause in read_mapping(causes, "causes must map each parent to its effects").items():
        effects = read_mapping(cause, f"the cause {parent!r} must map its states to effects")
        parsed[to_state_name(parent)] = {to_state_name(state): _copy_effect(row) for state, row in effects.items()}
    return NoisyMaxRule(read_states(states), tuple(parsed), parsed, _copy_effect(leak), by_position=by_position)


def _copy_effect(effect: Any) -> Any:
    if isinstance(effect, Mapping):
        return dict(zip(*read_distribution(effect, "an effect"), strict=True))
    return [read_float(value, "a probability") for value in effect] if isinstance(effect, Iterable) else effect
