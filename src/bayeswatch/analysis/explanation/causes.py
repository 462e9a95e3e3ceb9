"""One move of an explanation, and the sentence that describes it."""

from typing import NamedTuple

from bayeswatch.formatting import format_number, format_percent


class Cause(NamedTuple):
    """One move, and its effect on the probability of the target's outcome or on the target's mean."""

    variable: str
    """The name of the variable that moves."""
    benefit: float
    """The decrease in the probability, or the increase in the mean. It is negative for a harmful move."""
    from_state: str | float
    """The variable's state or value before the move."""
    to_state: str | float
    """The variable's state or value after the move."""
    observed: bool
    """Whether a finding was replaced. If so, `after` describes a different case, not an intervention."""
    target: str
    """The name of the target."""
    target_state: str
    """The target's outcome, or "mean"."""
    before: float
    """The probability or mean before the move."""
    after: float
    """The probability or mean after the move."""
    continuous: bool = False
    """Whether the target is continuous."""

    @property
    def sentence(self) -> str:
        """The move and its effect in plain English."""
        origin, destination = self.from_state, self.to_state
        if not (isinstance(origin, str) or isinstance(destination, str)):
            origin, destination = _format_distinctly(origin, destination, False)
        chance = f"the chance that {self.target} is {self.target_state}"
        subject = f"the mean of {self.target}" if self.continuous else chance
        before, after = _format_distinctly(self.before, self.after, not self.continuous)
        change = f"{subject} would {'fall' if self.after < self.before else 'rise'} from {before} to {after}"
        if self.observed and origin == destination:  # A new finding on a hidden variable.
            return f"If {self.variable} were found to be {destination}, {change}."
        if self.observed:
            return f"If the finding on {self.variable} were {destination} instead of {origin}, {change}."
        return f"If {self.variable}, most likely {origin}, were {destination}, {change}."

    def __str__(self) -> str:
        return self.sentence


def _format_distinctly(first: float, second: float, as_percentages: bool) -> tuple[str, str]:
    """Format two numbers, with as many digits as it takes to tell them apart."""
    formatter, factor, unit = (format_percent, 100, "%") if as_percentages else (format_number, 1, "")
    texts, digits = (formatter(first), formatter(second)), 3
    while texts[0] == texts[1] and (digits := digits + 1) < 17:
        texts = format_number(factor * first, digits) + unit, format_number(factor * second, digits) + unit
    return texts
