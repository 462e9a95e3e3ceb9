"""Total and controlled direct causal effects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from bayeswatch.analysis.causal.causal_paths import build_mutilated_graph
from bayeswatch.analysis.results import MappingResult
from bayeswatch.analysis.targets import get_statistic, resolve_outcome, summarise_posterior
from bayeswatch.errors import Argument, InvalidEvidence, format_names
from bayeswatch.formatting import format_cell, join_words
from bayeswatch.inference.evidence import Evidence, encode_evidence, split_do
from bayeswatch.inference.plain_data import AS_PAIRS, VariableField
from bayeswatch.inference.posteriors import AnyPosterior
from bayeswatch.inference.query import query
from bayeswatch.model.network import Network
from bayeswatch.model.state_order import describe_ambiguity, find_baseline, is_negative_first
from bayeswatch.progress import check_cancelled

Value = str | float


_FIELDS = ("value", "state", "outcome", "difference", "ratio")


@dataclass(frozen=True, eq=False, repr=False)
class CausalEffect(MappingResult[Value, Any]):
    """A mapping from each value of the cause to P(target | do(cause=value), evidence).

    Attributes:
        cause_variable: The cause, with its states.
        target_variable: The target, with its states.
        entries: The interventional distributions by value.
        baseline: The value of the cause with which the others are compared.
        held: The other variables that were fixed by intervention, with their values.
        through: The parents of the target by which the cause still acts on it.
        kind: "total" or "controlled direct".
        is_baseline_arbitrary: Whether neither the caller nor the states of the cause identify a baseline.
    """

    cause_variable: VariableField
    target_variable: VariableField
    entries: Annotated[dict[Value, AnyPosterior], AS_PAIRS]
    baseline: Value
    held: dict[str, Any]
    through: tuple[str, ...]
    kind: str
    is_baseline_arbitrary: bool

    @property
    def cause(self) -> str:
        """The name of the cause."""
        return self.cause_variable.name

    @property
    def target(self) -> str:
        """The name of the target."""
        return self.target_variable.name

    def __getitem__(self, value: Value) -> Any:
        code = self.cause_variable.find_code(value) if self.cause_variable.states else None
        return super().__getitem__(value if code is None else self.cause_variable.states[code])

    def difference(self, value: Value | None = None, state: object = None) -> float:
        """Compute the risk difference, or the difference of means, between a value and the baseline.

        Args:
            value: A value of the cause, by default the first that is not the baseline.
            state: A state of a discrete target, by default its outcome.

        Returns:
            The probability of `state`, or the mean, under `value` minus that under the baseline.

        Raises:
            InvalidEvidence: If `value` or `state` is unknown, or is omitted and has no unambiguous default.
        """
        treated, control = self._get_comparison(value, state)
        return treated - control

    def ratio(self, value: Value | None = None, state: object = None) -> float | None:
        """Compute the risk ratio, or the ratio of means, between a value and the baseline.

        Args:
            value: A value of the cause, by default the first that is not the baseline.
            state: A state of a discrete target, by default its outcome.

        Returns:
            The ratio, or None if the baseline's probability or mean is zero.

        Raises:
            InvalidEvidence: If `value` or `state` is unknown, or is omitted and has no unambiguous default.
        """
        treated, control = self._get_comparison(value, state)
        return treated / control if control else None

    def to_dict(self) -> dict[str, Any]:
        """Return the cause, target, kind, baseline, `held`, `through` and a row per effect, for JSON."""
        summary = {name: getattr(self, name) for name in ("cause", "target", "kind", "baseline", "held", "through")}
        return {**summary, "effects": [dict(zip(_FIELDS, row, strict=True)) for row in self._get_rows()]}

    def _get_comparison(self, value: Value | None, state: object) -> tuple[float, float]:
        if value is None:
            if self.is_baseline_arbitrary:
                raise InvalidEvidence(
                    t"{describe_ambiguity(self.cause_variable)}, so the sign of the effect is ambiguous; give "
                    t"causal_effect a {Argument('baseline')}, or name the value to compare with {self.baseline!r}"
                )
            value = next(candidate for candidate in self if candidate != self.baseline)
        states = self.target_variable.states
        state_name = states[resolve_outcome(self.target_variable, state)] if states else None
        return get_statistic(self[value], state_name), get_statistic(self[self.baseline], state_name)

    def _get_header(self) -> Sequence[str]:
        return f"do {self.cause}", self.target, "probability" if self.target_variable.states else "value", *_FIELDS[3:]

    def _get_rows(self) -> Sequence[Sequence[object]]:
        base = summarise_posterior(self[self.baseline])
        return [
            (value, state, statistic, statistic - base[state], statistic / base[state] if base[state] else None)
            for value, outcome in self.items()
            for state, statistic in summarise_posterior(outcome).items()
        ]

    def _get_note(self) -> str:
        baseline = f"{self.cause}={format_cell(self.baseline)}"
        note = f"The {self.kind} effect of {self.cause} on {self.target}, against {baseline}"
        if self.held:
            note += f", with {join_words([f'{name}={format_cell(value)}' for name, value in self.held.items()])} held"
        if self.through and self.kind != "total":
            note += f". It includes what passes through {join_words(self.through)}"
        return note + "."


def causal_effect(
    net: Network,
    cause: str,
    target: str,
    evidence: Evidence | None = None,
    *,
    values: Iterable[Any] | None = None,
    baseline: Any = None,
    hold: Evidence | None = None,
    direct: bool = False,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
) -> CausalEffect:
    """Compute the distribution of `target` under an intervention that sets `cause` to each of `values`.

    Args:
        net: The network, whose arcs are assumed to be causal.
        cause: The name of the variable to intervene on.
        target: The name of the variable whose response is measured.
        evidence: Findings that select a subpopulation. The cause must not affect them.
        values: The values of the cause. By default all states, or for a continuous cause its mean plus one and its
            mean.
        baseline: The value with which the others are compared. By default it is the last of `values`, or without those
            the untreated state, such as "no" or "0".
        hold: Further interventions, by variable name. Fixing a mediator gives the controlled direct effect.
        direct: Also fix each parent of the target that the cause affects, at its most probable state or its mean.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.

    Returns:
        The interventional distributions, with their differences from and ratios to the baseline.

    Raises:
        InvalidEvidence: If an argument is invalid, or the cause affects a variable in `evidence`.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, as_of=as_of)
    network = encoded.network
    variable, outcome = (network.variables[network.get_index(name)] for name in (cause, target))
    cause, target, fixed = variable.name, outcome.name, _parse_interventions(net, hold)
    if cause == target or cause in fixed or target in fixed:
        raise InvalidEvidence("the cause, the target and the variables to hold must all be different")
    observed = encoded.get_findings().keys()
    if affected_evidence := sorted(observed & {cause, *build_mutilated_graph(net, fixed).descendants(cause)}):
        raise InvalidEvidence(
            f"setting {cause!r} changes {format_names(affected_evidence)}, so evidence there would pick different "
            "cases for each value; leave it out, hold it, or ask counterfactual about one case"
        )

    run_query = partial(query, net, evidence=evidence, series=series, as_of=as_of)

    def compute_typical_value(name: str) -> Value:
        posterior = run_query(name, do=fixed)[name]
        return str(posterior.most_probable) if net.states(name) else float(posterior.mean)

    def find_mediators() -> tuple[str, ...]:
        affected = build_mutilated_graph(net, fixed).descendants(cause)
        return tuple(parent for parent in net.parents(target) if parent in affected)

    if direct:
        fixed |= {name: compute_typical_value(name) for name in find_mediators()}
    is_baseline_arbitrary = False
    if values is None and baseline is None and variable.states:
        is_baseline_arbitrary = (index := find_baseline(variable)) is None
        # If both outcomes are "no", the effect of "no" on "no" equals that of "yes" on "yes".
        is_mirrored = all(is_negative_first(v.states) and v.outcome == v.states[0] for v in (variable, outcome))
        baseline = variable.states[-1 if index is None or is_mirrored else index]
    if values is None and not variable.states:
        start = float(compute_typical_value(cause) if baseline is None else _parse_value(net, cause, baseline))
        values = start + 1, start
    values = variable.states if values is None else values
    raw_values = [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    settings = [_parse_value(net, cause, value) for value in raw_values + [baseline] * (baseline is not None)]
    if len(set(settings)) < 2:
        raise InvalidEvidence(f"an effect compares two or more values of {cause!r}; give more values, or a baseline")
    outcomes = {}
    for value in dict.fromkeys(settings):
        check_cancelled()
        outcomes[value] = run_query(target, do={**fixed, cause: value})[target]
    fixed_mediators = fixed.keys() & net.graph.descendants(cause) & net.graph.ancestors(target)
    kind = "controlled direct" if fixed_mediators or direct else "total"
    return CausalEffect(variable, outcome, outcomes, settings[-1], fixed, find_mediators(), kind, is_baseline_arbitrary)


def _parse_interventions(net: Network, do: Evidence | None) -> dict[str, Any]:
    """Return the validated state, value or distribution of each variable in `do`."""
    encoded = encode_evidence(net, None, do=do)
    distributions = {net.node(name).variable.name: value for name, value in split_do(do)[1].items()}
    return distributions | {encoded.network.names[index]: encoded.get_value(index) for index in encoded.intervened}


def _parse_value(net: Network, name: str, raw_value: object) -> Value:
    check_cancelled()
    if not isinstance(value := _parse_interventions(net, {name: raw_value}).get(name), str | float):
        raise InvalidEvidence(f"a value of {name!r} must be one state or number, got {raw_value!r}")
    return value
