"""Encoding evidence and interventions, given by name, as the arrays that the engine takes."""

import math
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray
from bayeswatch.engine.factor_tables import HARD_EVIDENCE, INTERVENED, SOFT_CODE, SOFT_EVIDENCE, UNOBSERVED, FlagArray
from bayeswatch.errors import InvalidEvidence, Parameter, format_names
from bayeswatch.formatting import format_number
from bayeswatch.inference.anomalies import NO_ANOMALIES, Anomalies, detect_anomalies
from bayeswatch.inference.compiled_network import CompiledNetwork, compile_network
from bayeswatch.model.network import Network, validate_network
from bayeswatch.model.node import Node
from bayeswatch.model.validation import ROW_SUM_TOLERANCE
from bayeswatch.model.variable import Variable

type Evidence = Mapping[str, Any]

NO_LIKELIHOODS: FloatArray = np.zeros(0)
_NO_CONTINUOUS_VALUES: FloatArray = np.zeros((0, 1))


@dataclass(frozen=True)
class Between:
    """Interval evidence on a continuous or binned variable: `low <= value < high`.

    For a binned variable, the interval must run from one bin edge to another or lie within one bin.

    Args:
        low: The inclusive lower bound.
        high: The exclusive upper bound.

    Raises:
        InvalidEvidence: If the bounds are not numbers with `low < high`.
    """

    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        if not (isinstance(self.low, Real) and isinstance(self.high, Real) and self.low < self.high):
            raise InvalidEvidence(f"Between needs two numbers with low < high, got {self.low!r} and {self.high!r}")


class EncodedEvidence:
    """The evidence and interventions of one query, as arrays with a row per variable and a single column.

    An observed continuous variable has the code 0, and a value in `continuous_values` or an entry in `intervals`.
    """

    source: Network
    """The network of which `network` is the compiled form. Only `encode_evidence` sets it."""

    def __init__(self, network: CompiledNetwork) -> None:
        self.network = network
        self.codes = network.unobserved_codes.copy()
        self.likelihoods = NO_LIKELIHOODS
        """The likelihoods of soft evidence, scaled to a maximum of 1. `log_scale` sums the log scale factors."""
        self.log_scale = 0.0
        self.intervened: tuple[int, ...] = ()
        self.anomalies = NO_ANOMALIES
        self.continuous_values = network.missing_values.copy() if network.continuous else _NO_CONTINUOUS_VALUES
        self.intervals: dict[int, Between] = {}

    @classmethod
    def from_batch_row(cls, network: CompiledNetwork, codes: CodeArray, values: FloatArray, row: int) -> Self:
        """Return the evidence of case `row` of a batch."""
        encoded = cls(network)
        encoded.codes[: len(codes), 0] = codes[:, row]
        if network.continuous:
            encoded.continuous_values[network.is_continuous, 0] = values[network.is_continuous, row]
            encoded.codes[np.flatnonzero(~np.isnan(encoded.continuous_values))] = 0
        _mark_decisions_intervened(encoded)
        return encoded

    def compute_flags(self) -> FlagArray:
        """Return the engine's evidence and intervention flags for each variable."""
        column = self.codes[:, 0]
        flags: FlagArray = (column >= 0).view(np.uint8)  # True equals HARD_EVIDENCE.
        if len(self.likelihoods):
            flags[column == SOFT_CODE] = SOFT_EVIDENCE
        for index in self.intervened:
            flags[index] = HARD_EVIDENCE | INTERVENED
        return flags

    def get_observed_indices(self) -> list[int]:
        """Return the indices of the variables with hard, soft or interval evidence."""
        is_observed = self.codes[:, 0] != UNOBSERVED
        is_observed[list(self.intervened)] = False
        return np.flatnonzero(is_observed).tolist()

    def with_observed_only(self, observed: Collection[int]) -> EncodedEvidence:
        """Return a copy with all interventions, and with evidence only on `observed`."""
        subset, retained = EncodedEvidence(self.network), [*observed, *self.intervened]
        subset.codes[retained] = self.codes[retained]
        subset.likelihoods, subset.intervened = self.likelihoods, self.intervened
        if self.network.continuous:
            subset.continuous_values[retained] = self.continuous_values[retained]
            subset.intervals = {index: interval for index, interval in self.intervals.items() if index in observed}
        return subset

    def with_value(self, index: int, value: float, is_observed: bool = True) -> EncodedEvidence:
        """Return a copy in which a variable is observed at, or else set by intervention to, a state code or value."""
        changed = copy(self)
        changed.codes, changed.continuous_values = self.codes.copy(), self.continuous_values.copy()
        if self.network.is_continuous[index]:
            changed.codes[index], changed.continuous_values[index] = 0, value
            changed.intervals = {other: interval for other, interval in self.intervals.items() if other != index}
        else:
            changed.codes[index] = value
        changed.intervened += () if is_observed else (index,)
        return changed

    def has_continuous(self, targets: list[int] | None) -> bool:
        """Return whether the evidence or `targets` (None for all) include a continuous variable."""
        if not self.network.continuous:
            return False
        is_continuous = self.network.is_continuous
        if targets is None or any(map(is_continuous.__getitem__, targets)):
            return True
        return bool((self.codes[: len(is_continuous), 0][is_continuous] == 0).any())

    def get_value(self, index: int) -> object:
        """Return one variable's finding or intervention value, in a form that `encode_evidence` accepts."""
        variable, code = self.network.variables[index], self.codes[index, 0]
        if not variable.states:
            return self.intervals.get(index) or self.continuous_values.item(index, 0)
        if code != SOFT_CODE:
            return variable.states[code]
        likelihoods = self.likelihoods[self.network.state_slices[variable.name]]
        return dict(zip(variable.states, likelihoods.tolist(), strict=True))

    def get_findings(self) -> dict[str, object]:
        """Return the evidence and the decisions made, by name, in a form that `encode_evidence` accepts."""
        indices = (*self.get_observed_indices(), *self.intervened)
        return {self.network.names[index]: self.get_value(index) for index in indices}

    def format_finding(self, index: int) -> str:
        """Return one variable's finding as text, such as "smoke=yes"."""
        variable, code = self.network.variables[index], self.codes[index, 0]
        if interval := self.intervals.get(index):
            return f"{variable.name} between {interval.low:.15g} and {interval.high:.15g}"
        if not variable.states:
            return f"{variable.name}={self.continuous_values[index, 0]:.15g}"
        if code != SOFT_CODE:
            return f"{variable.name}={variable.states[code]}"
        allowed = np.flatnonzero(self.likelihoods[self.network.state_slices[variable.name]])
        return f"{variable.name} in {{{', '.join(variable.states[state] for state in allowed)}}}"


def encode_evidence(
    net: Network,
    evidence: Evidence | None,
    series: Mapping[str, Any] | None = None,
    do: Evidence | None = None,
    *,
    as_of: object = None,
) -> EncodedEvidence:
    """Validate and encode a query's evidence, series and interventions.

    A stochastic intervention replaces a CPD, so the result then refers to a modified copy of `net`.
    """
    if do is not None:
        do, distributions = split_do(do)
        if distributions:
            net = _randomise_variables(validate_network(net), distributions)
    encoded = EncodedEvidence(network := compile_network(net))
    encoded.source = net
    if series is not None:
        encoded.anomalies = detect_anomalies(net, series, as_of=as_of)
    if evidence is not None:
        codes, code_lookup = encoded.codes.ravel().data, network.code_lookup
        findings = get_items(evidence, "evidence")
        for name, value in _enter_float_findings(encoded, findings) if network.continuous else findings:
            try:
                index, state_codes = code_lookup[name]
                codes[index] = state_codes[value]
            except KeyError, TypeError:
                _enter_finding(encoded, name, value)
    if series is not None:
        _apply_verdicts(encoded)
    for name, value in do.items() if do else ():
        _enter_intervention(encoded, name, value)
    if network.decisions:
        _mark_decisions_intervened(encoded)
    return encoded


def split_do(do: Evidence | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `do` into the interventions that set a value and those that give a distribution."""
    values, distributions = dict[str, Any](), dict[str, Any]()
    for name, value in get_items(do, "do"):
        (distributions if isinstance(value, Mapping) else values)[name] = value
    return values, distributions


def _apply_verdicts(encoded: EncodedEvidence) -> None:
    """Replace findings by the monitors' verdicts. A normal verdict never overrules an abnormal finding."""
    conflicts = {}
    for name, verdict in encoded.anomalies.items():
        if verdict.anomalous is None:
            continue
        index, states = encoded.network.indices[name], encoded.network.monitor_states[name]
        code = encoded.codes[index, 0]
        # `_enter_finding` skipped the soft evidence that the verdict overrules.
        if not verdict.anomalous and code != UNOBSERVED and code not in states.normal:
            conflicts[name] = replace(verdict, conflicting_finding=encoded.format_finding(index))
        elif verdict.anomalous or len(states.normal) == 1:
            encoded.codes[index] = states.anomalous if verdict.anomalous else states.normal[0]
        elif code < 0:  # Hard evidence on one of the normal states is more specific, so it stays.
            is_normal = np.isin(range(len(encoded.network.states[name])), states.normal)
            _enter_likelihoods(encoded, index, is_normal.astype(np.float64))
    if conflicts:
        encoded.anomalies = Anomalies({**encoded.anomalies, **conflicts})


def _is_overruled(encoded: EncodedEvidence, name: str, likelihoods: FloatArray) -> bool:
    """Return whether a verdict replaces this soft finding: it is anomalous, or the finding's mode is normal."""
    if name not in encoded.anomalies or (is_anomalous := encoded.anomalies[name].anomalous) is None:
        return False
    normal_states = list(encoded.network.monitor_states[name].normal)
    return is_anomalous or bool(likelihoods[normal_states].max() == likelihoods.max())


def _enter_float_findings(encoded: EncodedEvidence, findings: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Enter the finite floats of continuous variables by a fast path, and return the other findings."""
    values: Any = encoded.continuous_values.ravel().data
    codes, states, indices, remaining = encoded.codes.ravel().data, encoded.network.states, encoded.network.indices, []
    for name, value in findings:
        if isinstance(value, float) and states.get(name) == () and math.isfinite(value):
            codes[indices[name]], values[indices[name]] = 0, value
        else:
            remaining.append((name, value))
    return remaining


def _mark_decisions_intervened(encoded: EncodedEvidence) -> None:
    for index in encoded.network.decisions:
        if encoded.codes[index, 0] == SOFT_CODE:
            raise InvalidEvidence(f"{encoded.network.names[index]!r} is a decision, so it takes a single option")
        if encoded.codes[index, 0] >= 0 and index not in encoded.intervened:
            encoded.intervened += (index,)


def get_items(mapping: Evidence | None, parameter_name: str) -> Iterable[tuple[str, Any]]:
    """Return the items of an optional mapping argument, or raise an error that names `parameter_name`."""
    try:
        return () if mapping is None else mapping.items()
    except AttributeError:
        problem = f"must map variables to states, got a {type(mapping).__name__}"
        raise InvalidEvidence(t"{Parameter(parameter_name)} {problem}") from None


def get_state_code(variable: Variable, value: object, error_type: type[InvalidEvidence] = InvalidEvidence) -> int:
    """Return the index of the state that `value` names, or raise `error_type`."""
    if (code := variable.find_code(value)) is None:
        raise error_type(variable.describe_unknown_state(value))
    return code


def _parse_continuous_value(variable: Variable, value: Any) -> float:
    try:
        parsed = math.nan if isinstance(value, bool | np.bool_) or np.ndim(value) else float(value)
    except TypeError, ValueError, OverflowError:
        parsed = math.nan
    if not math.isfinite(parsed) or (isinstance(value, str) and "_" in value):
        allowed = "a finite number, or as evidence an interval"
        raise InvalidEvidence(f"{variable.name!r} is continuous, so it takes {allowed}; got {value!r}")
    return parsed


def is_missing_value(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ == "NAType"  # `pandas.NA`, without importing pandas.


def _enter_finding(encoded: EncodedEvidence, name: str, value: object) -> None:
    index = encoded.network.get_index(name)
    variable = encoded.network.variables[index]
    if is_missing_value(value):
        return
    if not variable.states:
        encoded.codes[index, 0] = 0
        if isinstance(value, Between):
            encoded.intervals[index] = Between(float(value.low), float(value.high))
        else:
            encoded.continuous_values[index, 0] = _parse_continuous_value(variable, value)
        return
    if isinstance(value, Mapping):
        likelihoods = _parse_likelihoods(variable, value)
    elif isinstance(value, Between):
        likelihoods = _select_bins(variable, value)
    elif isinstance(value, Collection) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0:
        likelihoods = np.zeros(len(variable.states))
        likelihoods[[get_state_code(variable, state) for state in value]] = 1
    else:
        encoded.codes[index] = get_state_code(variable, value)
        return
    if not likelihoods.any():
        raise InvalidEvidence(f"the evidence on {name!r} allows none of its states; give None if it is unobserved")
    if not _is_overruled(encoded, variable.name, likelihoods):
        _enter_likelihoods(encoded, index, likelihoods)


def _enter_likelihoods(encoded: EncodedEvidence, index: int, likelihoods: FloatArray) -> None:
    name, max_likelihood = encoded.network.names[index], likelihoods.max()
    encoded.log_scale += math.log(max_likelihood)
    if np.count_nonzero(likelihoods) == 1:
        encoded.codes[index] = np.argmax(likelihoods)
        return
    if not len(encoded.likelihoods):
        encoded.likelihoods = np.ones(encoded.network.state_count)
    encoded.codes[index] = SOFT_CODE
    encoded.likelihoods[encoded.network.state_slices[name]] = likelihoods / max_likelihood


def _parse_likelihoods(variable: Variable, raw_likelihoods: Mapping[object, object]) -> FloatArray:
    likelihoods = np.zeros(len(variable.states))
    for state, likelihood in raw_likelihoods.items():
        if not isinstance(likelihood, Real) or not 0 <= float(likelihood) < math.inf:
            finding = f"{variable.name}={state}"
            raise InvalidEvidence(f"the likelihood of {finding} must be a finite number >= 0, got {likelihood!r}")
        likelihoods[get_state_code(variable, state)] = likelihood
    return likelihoods


def _select_bins(variable: Variable, interval: Between) -> FloatArray:
    if variable.edges is None:
        problem = f"Between needs a continuous or binned variable, and {variable.name!r} has no bins"
        raise InvalidEvidence(f"{problem}; give a set of states")
    edges = np.array(variable.edges)
    lows, highs = np.minimum(edges[:-1], edges[1:]), np.maximum(edges[:-1], edges[1:])
    overlaps = (lows < interval.high) & (highs > interval.low)
    if overlaps.sum() > 1 and (lows[overlaps].min() < interval.low or highs[overlaps].max() > interval.high):
        raise InvalidEvidence(
            f"{format_number(interval.low)} to {format_number(interval.high)} covers only part of a bin of "
            f"{variable.name!r}, which has no distribution within a bin; use its edges: {format_names(variable.edges)}"
        )
    return np.asarray(overlaps, np.float64)


def _enter_intervention(encoded: EncodedEvidence, name: str, value: object) -> None:
    index = encoded.network.get_index(name)
    if is_missing_value(value):
        return
    variable = encoded.network.variables[index]
    code = get_state_code(variable, value) if variable.states else 0
    differs = not variable.states and encoded.continuous_values[index, 0] != _parse_continuous_value(variable, value)
    if encoded.codes[index, 0] != UNOBSERVED and (encoded.codes[index, 0] != code or differs):
        setting, finding = variable.states[code] if variable.states else value, encoded.format_finding(index)
        raise InvalidEvidence(f"do sets {name}={setting}, but the evidence says {finding}; drop one of them")
    encoded.codes[index] = code
    if not variable.states:
        encoded.continuous_values[index] = _parse_continuous_value(variable, value)
    encoded.intervened += (index,)


def parse_distribution(variable: Variable, probabilities: Mapping[object, object]) -> FloatArray:
    """Return the probability with which an intervention sets each state. An omitted state has zero."""
    if not variable.states:
        raise InvalidEvidence(f"{variable.name!r} is continuous, so do takes one number for it, not a distribution")
    distribution = np.zeros(len(variable.states))
    for state, probability in probabilities.items():
        code = get_state_code(variable, state)
        if not isinstance(probability, Real) or not 0 <= float(probability) < math.inf:
            subject = f"the probability of {variable.name}={state} in do"
            raise InvalidEvidence(f"{subject} must be a number from 0 to 1, got {probability!r}")
        distribution[code] += float(probability)
    if abs((total := float(distribution.sum())) - 1) > ROW_SUM_TOLERANCE:
        raise InvalidEvidence(f"the probabilities of {variable.name!r} in do must sum to 1, got {total:g}")
    return distribution / total


def _randomise_variables(net: Network, distributions: Mapping[str, Mapping[object, object]]) -> Network:
    """Return `net` with each variable in `distributions` replaced by a root with that distribution."""
    priors = ((net.node(name).variable, probabilities) for name, probabilities in distributions.items())
    return net.with_nodes(Node.from_table(variable, (), parse_distribution(variable, p)) for variable, p in priors)
