"""The states of other variables that best discriminate between states of a target."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from bayeswatch.analysis.results import RankedResult, to_jsonable
from bayeswatch.analysis.targets import get_likelihoods, resolve_target_state
from bayeswatch.errors import InvalidEvidence
from bayeswatch.formatting import format_number, join_words
from bayeswatch.inference.evidence import Evidence, encode_evidence, get_items, get_state_code
from bayeswatch.inference.plain_data import AS_OBJECT
from bayeswatch.inference.posteriors import TIE_TOLERANCE
from bayeswatch.inference.query import query
from bayeswatch.model.network import Network
from bayeswatch.model.variable import to_variable_name
lazy from bayeswatch.inference.gaussian_mixture import ContinuousPosterior

_PERCENTILES = np.linspace(0, 1, 101)[1:-1]


class Distinction(NamedTuple):
    """A state that is more probable under the target state than under the comparison states.

    Attributes:
        variable: The name of the variable.
        state: The state, or for a continuous variable a threshold such as "above 38".
        inside: Its probability given the target state.
        outside: Its probability given the comparison states.
    """

    variable: str
    state: str
    inside: float
    outside: float

    @property
    def difference(self) -> float:
        """`inside` minus `outside`."""
        return self.inside - self.outside

    @property
    def ratio(self) -> float:
        """The likelihood ratio, by which observing this state multiplies the odds of the target state."""
        return self.inside / self.outside if self.outside else np.inf


@dataclass(frozen=True, eq=False, repr=False)
class Contrast(RankedResult[Distinction]):
    """The states that are more probable given `target=state` than given `against`, largest difference first.

    Attributes:
        target: The name of the target.
        state: The target state to characterise.
        against: The target states with which it is compared.
        entries: One entry per distinguishing state.
    """

    target: str
    state: str
    against: tuple[str, ...]
    entries: list[Annotated[Distinction, AS_OBJECT]]

    _columns = (*Distinction._fields, "difference", "ratio")

    def to_dict(self, most: int | None = None) -> dict[str, Any]:
        """Convert the result to JSON-compatible data.

        Args:
            most: The maximum number of entries. By default, all are included.

        Returns:
            `target`, `state`, `against`, and the entries under `states`.
        """
        states = [to_jsonable(dict(zip(self._columns, self._format_row(entry), strict=True))) for entry in self[:most]]
        return {"target": self.target, "state": self.state, "against": list(self.against), "states": states}

    def _format_row(self, entry: Distinction) -> Sequence[object]:
        return (*entry, entry.difference, entry.ratio)

    def _get_note(self) -> str:
        if not self:
            return f"Nothing sets {self.target}={self.state} apart."
        return f"Inside: {self.target} is {self.state}. Outside: it is {join_words(self.against, 'or')}."


def distinguishing_states(
    net: Network,
    target: str,
    evidence: Evidence | None = None,
    *,
    state: object = None,
    against: object = None,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
) -> Contrast:
    """Rank the states of other variables by how much more probable they are under one state of `target`.

    A continuous variable is split at the threshold that discriminates best.

    Args:
        net: The network.
        target: The name of a discrete variable.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        state: The target state to characterise, by default the target's outcome.
        against: One or more target states to compare with, by default all others.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.

    Returns:
        The distinguishing states, largest difference first.

    Raises:
        InvalidEvidence: If an argument is invalid, or the target is continuous or observed.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, as_of=as_of)
    target_state = resolve_target_state(encoded, target := to_variable_name(target), state)
    if target_state is None:
        raise InvalidEvidence(f"{target!r} is continuous, so it has no state to distinguish; choose a discrete target")
    variable = net.node(target).variable
    if against is None:
        against = [other for other in variable.states if other != target_state]
    raw_states = against if isinstance(against, Iterable) and not isinstance(against, str) else [against]
    others = tuple(dict.fromkeys(variable.states[get_state_code(variable, other)] for other in raw_states))
    if target_state in others or not others:
        raise InvalidEvidence(f"against must name states of {target!r} other than {target_state!r}")
    weights = dict(zip(variable.states, get_likelihoods(encoded, target).tolist(), strict=True))
    findings = {to_variable_name(name): value for name, value in get_items(evidence, "evidence")}
    inside, outside = (
        query(net, None, {**findings, target: {name: weights[name] for name in states}}, series=series, as_of=as_of)
        for states in ([target_state], others)
    )
    entries = []
    for name in inside:
        posterior, other = inside[name], outside[name]
        if not net.states(name):
            entries.append(_find_best_threshold(name, posterior, other))
        elif name != target:
            entries += [Distinction(name, label, probability, other[label]) for label, probability in posterior.items()]
    entries = [entry for entry in entries if entry.difference > TIE_TOLERANCE]
    return Contrast(target, target_state, others, sorted(entries, key=lambda entry: -entry.difference))


def _find_best_threshold(name: str, inside: ContinuousPosterior, outside: ContinuousPosterior) -> Distinction:
    """Find the value at which the CDFs differ most, first among their percentiles and then on a local grid."""
    thresholds = np.unique([inside.quantile(_PERCENTILES), outside.quantile(_PERCENTILES)])
    best = int(np.abs(inside.cdf(thresholds) - outside.cdf(thresholds)).argmax())
    grid = np.linspace(thresholds[max(best - 1, 0)], thresholds[min(best + 1, len(thresholds) - 1)], 201)
    thresholds = np.append(grid, thresholds[best])
    inside_cdf, outside_cdf = inside.cdf(thresholds), outside.cdf(thresholds)
    best = int(np.abs(inside_cdf - outside_cdf).argmax())
    threshold = format_number(thresholds[best])
    if inside_cdf[best] > outside_cdf[best]:
        return Distinction(name, f"at most {threshold}", float(inside_cdf[best]), float(outside_cdf[best]))
    return Distinction(name, f"above {threshold}", float(1 - inside_cdf[best]), float(1 - outside_cdf[best]))
