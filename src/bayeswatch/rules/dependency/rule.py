"""The `dependency` rule, which defines a binary variable by published risk statistics."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.errors import InvalidNetwork, format_names
from bayeswatch.formatting import format_percent, join_words
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.descriptions import format_list
from bayeswatch.model.validation import ROW_SUM_TOLERANCE
from bayeswatch.model.variable import Variable, to_state_name
from bayeswatch.rules.arguments import read_distribution
from bayeswatch.rules.base import DiscreteRule, Rule, RuleContext
from bayeswatch.rules.dependency.statistics import RiskStatistic


class CachedSolution(NamedTuple):
    """A solved CPT, with a digest of it and of its inputs. It is valid while that digest matches."""

    digest: str
    table: FloatArray


@dataclass(frozen=True, eq=False)
class DependencyRule(DiscreteRule):
    statistics: tuple[RiskStatistic, ...]
    prevalence: tuple[float, ...]
    on_conflict: str
    solution: CachedSolution | None = None
    outcome: str | None = None
    """The state that the statistics refer to, if the author named it. The default is the first state."""
    is_from_version_1: bool = False
    """Version 1 of the file format has no `outcome` or `adjusted`, so their absence is not an error."""

    @property
    def outcome_order(self) -> list[int]:
        """The indices of the outcome state and of the other state."""
        return [1, 0] if self.states[1:] == (self.outcome,) else [0, 1]

    @property
    def outcome_prevalence(self) -> float:
        return self.prevalence[self.outcome_order[0]] / sum(self.prevalence)

    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        """Return a uniform placeholder CPT. `build` solves the real one after it has validated the network."""
        is_binary = context.validate_state_count(2, "a dependency is the risk of one outcome")
        if is_binary and not (min(self.prevalence) > 0 and abs(sum(self.prevalence) - 1) <= ROW_SUM_TOLERANCE):
            values = format_names(self.prevalence)
            context.add_error(f"its prevalence must be two probabilities above 0 that sum to 1, got {values}")
        if self.outcome is None and (declared := context.variable.outcome) not in (None, self.states[0]):
            problem = f"the variable's outcome is {declared!r}, but its statistics are about its first state"
            context.add_error(f"{problem}; pass outcome={declared!r} or outcome={self.states[0]!r} to dependency")
        if self.on_conflict not in ("raise", "closest"):
            context.add_error(f"on_conflict must be 'raise' or 'closest', got {self.on_conflict!r}")
        for statistic in self.statistics:
            for error in statistic.find_errors():
                context.add_error(error)
        for parent in context.parents:
            counts = np.sum([context.build_state_mask(parent, states) for states in self._list_groups(parent)], axis=0)
            if overlap := [state for state, count in zip(parent.states, counts, strict=True) if count > 1]:
                context.add_error(f"more than one statistic lists the state {format_names(overlap)} of {parent.name!r}")
            if counts.all():
                context.add_error(f"its statistics list every state of {parent.name!r}; omit the reference states")
        return context.wrap_table(np.full_like(context.allocate_table(), 1 / len(self.states)))

    def assign_groups(self, parent: Variable) -> IntArray:
        """Return each state's group: 0 for the reference, or n if the nth statistic on `parent` lists it."""
        groups = np.zeros(len(parent.states), np.int64)
        for group, states in enumerate(self._list_groups(parent), 1):
            groups[[parent.find_code(state) or 0 for state in states]] = group
        return groups

    def format_description(self, context: RuleContext) -> str:
        outcome, other_state = (self.states[index] for index in self.outcome_order)
        prevalence = format_percent(self.outcome_prevalence)
        heading = f"{context.name} is {outcome} in {prevalence} of all cases, otherwise {other_state}."
        if self.on_conflict == "closest":
            heading += " Statistics that conflict are met as closely as they can be."
        comparisons = dict.fromkeys(self.parents, "")
        for parent in context.parents:
            if len(parent.states) > 2:
                reference = list(compress(parent.states, self.assign_groups(parent) == 0))
                comparisons[parent.name] = f", compared with {join_words(reference, 'or')}"
        sentences = (f"{statistic.format_sentence()}{comparisons[statistic.parent]}." for statistic in self.statistics)
        return format_list(heading, sentences)

    def _list_groups(self, parent: Variable) -> list[tuple[str, ...]]:
        return [statistic.states for statistic in self.statistics if statistic.parent == parent.name]


def dependency(
    statistics: Iterable[tuple[Mapping[str, Any], Mapping[str, Any]]],
    prevalence: Mapping[Any, float],
    on_conflict: Literal["raise", "closest"] = "raise",
    outcome: object = None,
) -> Rule:
    """Define a binary variable by its prevalence and published risk ratios or odds ratios.

    `build` solves for the CPT without interaction terms in which every statistic holds, on the exact joint distribution
    of the parents. A group is compared with the states of its parent that no entry lists.

    Args:
        statistics: Entries of the form `({parent: states}, values)`. `values` has a `relative_risk`, an `odds_ratio`,
            or a `sensitivity` with a `specificity`. `interval` or `plus_minus`, at the confidence level `ci`, bounds
            its change if the statistics conflict. A ratio is crude (marginal) unless `adjusted` is True, in which case
            it holds with the other parents fixed. A crude ratio that reverses the direction of its risk factor is a
            conflict unless `adjusted` is False.
        prevalence: The marginal distribution, as `{state: probability}` for the two states.
        on_conflict: If no CPT meets the statistics within their intervals, "raise" makes `build` raise an error, and
            "closest" uses the nearest CPT.
        outcome: The state that the statistics refer to, by default the first of `prevalence`. It is required if the
            first state has a name such as "no", "normal" or "none".

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: An entry is malformed or has an unknown key, or `prevalence` does not map states to numbers.
    """
    if isinstance(statistics, Mapping | str) or not isinstance(statistics, Iterable):
        raise InvalidNetwork(f"statistics must be a list of ({{parent: states}}, values), got {statistics!r}")
    entries = tuple(map(RiskStatistic.from_entry, statistics))
    states, probabilities = read_distribution(prevalence, "prevalence")
    parents, outcome_state = tuple(dict.fromkeys(statistic.parent for statistic in entries)), None
    if outcome is not None:  # `build` reports an outcome that is not a state.
        index = Variable("", states).find_code(outcome)
        outcome_state = to_state_name(outcome) if index is None else states[index]
    return DependencyRule(states, parents, entries, probabilities, on_conflict, outcome=outcome_state)
