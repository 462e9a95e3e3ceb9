"""Published statistics, each of which compares the risk in one group with the risk in a reference group."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from bayeswatch.errors import InvalidNetwork
from bayeswatch.formatting import format_number, format_percent
from bayeswatch.rules.arguments import describe_condition, read_conditions, read_float, read_mapping
from bayeswatch.rules.dependency.key_suggestions import suggest_key

RATIO_TOLERANCE = 1e-6
"""The relative tolerance within which a statistic holds."""


def compute_odds(probability: float) -> float:
    return probability / (1 - probability) if probability < 1 else math.inf


@dataclass(frozen=True)
class RiskStatistic:
    """A statistic for the group in which `parent` has one of `states`. The other fields are its entry's keys."""

    parent: str
    states: tuple[str, ...]
    relative_risk: float | None = None
    odds_ratio: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    ci: float | None = None
    plus_minus: float | None = None
    interval: tuple[float, float] | None = None
    adjusted: bool | None = None
    """True if the ratio holds with the other parents fixed. Otherwise it is crude; False also accepts a reversal."""

    @classmethod
    def from_entry(cls, entry: Any) -> Self:
        """Parse `({parent: states}, {key: value})`."""
        if not isinstance(entry, list | tuple) or len(entry) != 2:
            raise InvalidNetwork(f"a statistic must be ({{parent: states}}, {{'relative_risk': 2}}), got {entry!r}")
        group = read_conditions(entry[0])
        if len(group) != 1:
            hint = "to combine conditions, make them a variable with all_of"
            raise InvalidNetwork(f"a statistic is about one parent, got {list(group)}; {hint}")
        ((parent, states),) = group.items()
        values = read_mapping(entry[1], f"the values for {parent!r} must be a mapping like {{'relative_risk': 2}}")
        for name in values:
            if name not in _KEYS:
                raise InvalidNetwork(f"the statistic on {parent!r} has no key {name!r}; {suggest_key(name, _KEYS)}")
        return cls(parent, states, **{name: _read_statistic_value(name, value) for name, value in values.items()})

    @property
    def stated_values(self) -> Mapping[str, Any]:
        return {name: value for name in _KEYS if (value := getattr(self, name)) is not None}

    @property
    def group(self) -> str:
        """The condition that defines the group, in English."""
        return describe_condition(self.parent, self.states)

    @property
    def is_odds_ratio(self) -> bool:
        return self.relative_risk is None

    @property
    def measure(self) -> str:
        if not self.is_odds_ratio:
            return "relative risk"
        return "odds ratio" if self.odds_ratio else "diagnostic odds ratio"

    @property
    def label(self) -> str:
        return f"adjusted {self.measure}" if self.adjusted else self.measure

    def get_ratio(self, direction: int = 0) -> float:
        """Return the stated ratio, or the lower or upper end of its interval if `direction` is -1 or 1."""
        if direction and self.interval:
            return self.interval[direction > 0]
        shift = direction * (self.plus_minus or 0)
        if self.sensitivity is None or self.specificity is None:
            return max(0.0, (self.relative_risk or self.odds_ratio or 0) + shift)
        accuracies = [self.sensitivity + shift, self.specificity + shift]
        return math.prod(map(compute_odds, accuracies)) if min(accuracies) > 0 else 0.0

    def compute_risk(self, reference_risk: float, direction: int = 0) -> float:
        """Return the group's risk at which the ratio is `get_ratio(direction)`."""
        ratio = self.get_ratio(direction)
        if ratio == math.inf:
            return 1.0
        return ratio * reference_risk / (1 + (ratio - 1) * reference_risk if self.is_odds_ratio else 1)

    def compute_risk_derivative(self, reference_risk: float, direction: int = 0) -> float:
        """Return the derivative of `compute_risk` with respect to `reference_risk`."""
        ratio = self.get_ratio(direction)
        if ratio == math.inf:
            return 0.0
        return ratio / (1 + (ratio - 1) * reference_risk) ** 2 if self.is_odds_ratio else ratio

    def compute_ratio(self, risk: float, reference_risk: float) -> float:
        return compute_odds(risk) / compute_odds(reference_risk) if self.is_odds_ratio else risk / reference_risk

    def is_within_interval(self, achieved: float) -> bool:
        return self.get_ratio(-1) * (1 - RATIO_TOLERANCE) <= achieved <= self.get_ratio(1) * (1 + RATIO_TOLERANCE)

    @property
    def z_score(self) -> float:
        """The number of standard errors between the stated value and an end of its interval."""
        return NormalDist().inv_cdf(0.5 + (self.ci or 95) / 200)

    def find_errors(self) -> list[str]:
        values, errors = self.stated_values, []
        measures = set(values) - {"ci", "plus_minus", "interval", "adjusted"}
        if measures not in ({"relative_risk"}, {"odds_ratio"}, {"sensitivity", "specificity"}):
            errors.append("it needs a relative_risk, an odds_ratio, or a sensitivity with a specificity")
        if self.adjusted and "sensitivity" in values:
            errors.append("a sensitivity and a specificity are crude, so adjusted cannot be true")
        if "ci" in values and "plus_minus" not in values and not self.interval:
            errors.append("it has a ci but no plus_minus or interval")
        if self.interval and ("plus_minus" in values or "sensitivity" in values):
            errors.append("an interval is for a ratio, in place of plus_minus")
        elif self.interval and not errors and not 0 <= self.interval[0] <= self.get_ratio() <= self.interval[1] < 1e12:
            errors.append(f"its interval {list(self.interval)} must hold its {self.measure}, the lower end first")
        for name, value in values.items():
            if name in ("interval", "adjusted"):
                continue
            upper_bound = {"sensitivity": 1, "specificity": 1, "ci": 100}.get(name, 1e12)
            if not (0 < value < upper_bound or (value == 0 and name == "plus_minus")):
                errors.append(f"its {name} is {value:g}, but must be above 0 and below {upper_bound:g}")
            elif name == "ci" and value < 1:
                errors.append(f"its ci is {value:g}, but must be a percentage, such as 95")
        return [f"the statistic where {self.group}: {error}" for error in errors]

    def format_sentence(self) -> str:
        kind = "adjusted" if self.adjusted else "crude"
        clause = f"the {kind} {self.measure} is {format_number(self.get_ratio())}"
        width = format_number(self.plus_minus or 0)
        if self.sensitivity is not None and self.specificity is not None:
            # Only their diagnostic odds ratio holds in the network.
            clause += f", from a sensitivity of {format_percent(self.sensitivity)}"
            clause += f" and a specificity of {format_percent(self.specificity)}"
            width = format_percent(self.plus_minus or 0)
        level = f" at {format_number(self.ci)}% confidence" if self.ci else ""
        interval_text = " to ".join(map(format_number, self.interval)) if self.interval else f"± {width}"
        uncertainty = f" ({interval_text}{level})" if self.plus_minus or self.interval else ""
        return f"Where {self.group}, {clause}{uncertainty}"


class AchievedRatios(NamedTuple):
    """A statistic's ratio in a solved CPT: `crude` over the whole population, `adjusted` within strata."""

    statistic: RiskStatistic
    crude: float
    adjusted: float
    is_separable: bool
    """False if the other parents determine this one, so that no stratum contains both compared groups."""

    @property
    def achieved(self) -> float:
        """The ratio of the kind that the statistic states."""
        return self.adjusted if self.statistic.adjusted else self.crude

    @property
    def is_within_interval(self) -> bool:
        return self.statistic.is_within_interval(self.achieved)

    @property
    def is_reversed(self) -> bool:
        """Whether the stated and achieved ratios lie on one side of 1, and the adjusted ratio on the other."""
        lower, upper = sorted((self.statistic.get_ratio(), self.achieved))
        is_protective, is_harmful = self.adjusted < 1 - RATIO_TOLERANCE, self.adjusted > 1 + RATIO_TOLERANCE
        is_opposite = (lower > 1 + RATIO_TOLERANCE and is_protective) or (upper < 1 - RATIO_TOLERANCE and is_harmful)
        return self.is_separable and is_opposite


def _read_statistic_value(name: str, raw_value: Any) -> Any:
    if name == "adjusted":
        if raw_value is not None and not isinstance(raw_value, bool | np.bool_):
            raise InvalidNetwork(f"adjusted must be True or False, got {raw_value!r}")
        return None if raw_value is None else bool(raw_value)
    is_pair = isinstance(raw_value, list | tuple) and len(raw_value) == 2
    if name == "interval":
        if not is_pair:
            raise InvalidNetwork(f"interval must be its two ends, such as (1.5, 2.4), got {raw_value!r}")
        return tuple(read_float(end, "an end of an interval") for end in raw_value)
    if name == "ci" and is_pair:
        raise InvalidNetwork(f"ci is the level of confidence, such as 95; give {raw_value!r} as the interval")
    return read_float(raw_value, name)


_KEYS = tuple(field.name for field in fields(RiskStatistic))[2:]
