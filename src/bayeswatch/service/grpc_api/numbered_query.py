"""The handler of a `Query` that gives variables and states by number, as BayesExpert's clients do."""

from collections.abc import Sequence
from typing import Any

from bayeswatch.analysis.explanation.explain import explain_encoded
from bayeswatch.analysis.explanation.result import Explanation
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.errors import InvalidData, InvalidEvidence, suggest_name
from bayeswatch.formats.wire.messages import AnomalyAnswer, Answer, Message
from bayeswatch.inference.evidence import EncodedEvidence, encode_evidence
from bayeswatch.inference.exact import compute_marginals
from bayeswatch.model.network import Network
from bayeswatch.model.state_order import find_outcome
from bayeswatch.model.variable import Variable
from bayeswatch.model.verdict import Verdict
from bayeswatch.service.grpc_api.timevals import read_timevals
from bayeswatch.service.network_loader import LoadedNetwork
from bayeswatch.service.request_limits import check_entry_count, check_explanation_size

_QUERY_SWITCHES = ("query", "internal_query")
_EXPLAIN_SWITCHES = ("explain", "explain_why_bad", "explain_why_good")
_SWITCHES = _QUERY_SWITCHES + _EXPLAIN_SWITCHES
_FIXED_DIRECTIONS: dict[str, tuple[Any, Any]] = {"explain_why_bad": ([], []), "explain_why_good": (None, None)}
"""The reversed targets and variables that a switch implies. None is all of them."""
_ENCODED_FALSE = AnomalyAnswer(anomalies=[{"is_anomaly": False}]).SerializeToString()
_ENCODED_TRUE = AnomalyAnswer(anomalies=[{"is_anomaly": True}]).SerializeToString()


def handle_numbered_query(loaded: LoadedNetwork, query: Message) -> Message:
    net, switch = loaded.static_network, query.switch
    if switch and switch not in _SWITCHES:
        raise InvalidEvidence(f"there is no switch {switch[:100]!r}; {suggest_name(switch, _SWITCHES)}")
    outvars, explained, reversed_targets, reversed_variables, include = (
        list(dict.fromkeys(_decode_variables(net, getattr(query, field), field)))
        for field in ("outvars", "explainvars", "reverse_explainvars", "reverse_evidence", "include_list")
    )
    case = encode_evidence(net, _decode_evidence(loaded, query.evidence), _decode_series(net, query.timeseries) or None)
    if switch == "internal_query" and not outvars:
        outvars = [name for name in net.variables if net.parents(name)]
    if switch in _EXPLAIN_SWITCHES:
        outvars = []
    elif switch in _QUERY_SWITCHES:
        explained = []

    answer = Answer()
    probabilities: dict[str, list[float]] = {}
    if explained:
        check_explanation_size(net, explained, include)
        # The protocol cannot name an outcome, and its clients set each variable's direction themselves.
        targets = {name: _get_default_outcome(net.node(name).variable) for name in explained}
        directions = _FIXED_DIRECTIONS.get(switch, (reversed_targets, reversed_variables))
        explanation = explain_encoded(case, targets, *directions, include, False, case.network.is_unordered)
        _add_explanations(answer, case, explanation)
        probabilities = {name: list(explanation.before(name).values()) for name in set(outvars).intersection(explained)}
    remaining = [name for name in outvars if name not in probabilities]
    if remaining or not explained:  # Impossible evidence is an error even without targets.
        marginals = compute_marginals(case, case.network.get_indices(remaining))
        probabilities |= {name: marginals[case.network.state_slices[name]].tolist() for name in remaining}
    for name in outvars:
        _add_posterior(answer, loaded, case.network.indices[name], probabilities[name])
    for name, verdict in case.anomalies.items():
        _add_verdict(answer, case.network.indices[name], verdict)
    return answer


def _get_default_outcome(variable: Variable) -> str | None:
    return variable.states[find_outcome(variable) or 0] if variable.states else None


def _build_var_num_error(net: Network, var_num: int, field: str) -> InvalidEvidence:
    return InvalidEvidence(f"{field} has var_num {var_num}, but the variables run from 0 to {len(net.variables) - 1}")


def _decode_variables(net: Network, entries: Sequence[Message], field: str) -> list[str]:
    if not entries:
        return []
    check_entry_count(len(entries), field)
    names, var_nums = net.variables, [entry.var_num for entry in entries[:]]
    for var_num in (min(var_nums), max(var_nums)):
        if not 0 <= var_num < len(names):
            raise _build_var_num_error(net, var_num, field)
    return [names[var_num] for var_num in var_nums]


def _decode_evidence(loaded: LoadedNetwork, entries: Sequence[Message]) -> dict[str, str]:
    net, evidence = loaded.static_network, dict[str, str]()
    names, nodes = net.variables, net.nodes
    check_entry_count(len(entries), "evidence")
    for entry in entries[:]:
        var_num, response = entry.var_num, entry.response
        if not 0 <= var_num < len(names):
            raise _build_var_num_error(net, var_num, "evidence")
        name, codes = names[var_num], loaded.state_codes[var_num]
        if not 0 <= response < len(codes):
            subject = f"response {response} for var_num {var_num} ({name!r})"
            raise InvalidEvidence(f"evidence has {subject}, but its states run from 0 to {len(codes) - 1}")
        state = nodes[name].variable.states[codes[response]]
        if evidence.setdefault(name, state) != state:
            states = f"{evidence[name]!r} and {state!r}"
            raise InvalidEvidence(f"evidence gives var_num {var_num} ({name!r}) two different states, {states}")
    return evidence


def _decode_series(net: Network, entries: Sequence[Message]) -> dict[str, Readings]:
    series = {}
    for name, entry in zip(_decode_variables(net, entries, "timeseries"), entries, strict=True):
        if name in series:
            raise InvalidEvidence(f"timeseries has two series for {name!r}; send its readings as one")
        detectors = net.monitors[name].detectors if name in net.monitors else ()
        if any(detector.learnt is not None and detector.learnt.origin is not None for detector in detectors):
            raise InvalidEvidence(
                f"the monitor of {name!r} keeps its cycle by the clock, and timevals do not tell the time; "
                "send the series with its times, in a question by name"
            )
        try:
            series[name] = read_timevals(entry)
        except InvalidData as error:
            raise InvalidData(f"the series of {name!r}: {error}") from None
    return series


def _add_posterior(answer: Message, loaded: LoadedNetwork, var_num: int, probabilities: list[float]) -> None:
    if len(codes := loaded.state_codes[var_num]) > len(probabilities):
        # Repair merged duplicate states. The last of their numbers gets the probability.
        last_nums = {code: state_num for state_num, code in enumerate(codes)}
        probabilities = [probabilities[code] * (last_nums[code] == state_num) for state_num, code in enumerate(codes)]
    add_state = answer.varAnswers.add(var_num=var_num).varStates.add
    for state_num, probability in enumerate(probabilities):
        add_state(state_num=state_num, probability=probability)


def _add_explanations(answer: Message, case: EncodedEvidence, explanation: Explanation) -> None:
    for target in explanation:
        add_move = answer.explanations.add(var_num=case.network.indices[target]).varStates.add
        for var_num, effect in zip(*explanation.rank_effects(target), strict=True):
            add_move(state_num=var_num, probability=effect)


def _add_verdict(answer: Message, var_num: int, verdict: Verdict) -> None:
    # A message per reading would take longer to build than the detectors take to run.
    encoded_flags = verdict.flags.tobytes().replace(b"\x01", _ENCODED_TRUE).replace(b"\x00", _ENCODED_FALSE)
    answer.signal_anomalies.add(var_num=var_num).MergeFromString(encoded_flags)
    fitted = [{"fitted": key, "val": value} for key, value in verdict.fitted.items()]
    answer.anomalies.add(var_num=var_num, fitStates=fitted)
