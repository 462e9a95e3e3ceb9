"""The protocol as a legacy client sees it, on a network whose posteriors can be computed by hand."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from service.legacy_client import (
    build_clinic_message,
    build_network_message,
    build_query_message,
    pb,
    to_probability_dict,
)

from bayeswatch import limits

PULSE, OXYGEN, ILL, ALARM = range(4)
STEADY = [(70 + index % 5, 60) for index in range(30)]


@pytest.fixture(scope="module")
def query_clinic(legacy):
    network_id = legacy.start_net(build_clinic_message())
    return lambda **fields: legacy.ask_net(network_id, build_query_message(**fields))


def get_flags(answer):
    return {series.var_num: [flag.is_anomaly for flag in series.anomalies] for series in answer.signal_anomalies}


def test_posteriors(query_clinic):
    actual = to_probability_dict(query_clinic(evidence=[(ILL, 0), (ILL, 0)], outvars=[ALARM, ILL]).varAnswers)
    assert list(actual) == [ALARM, ILL]
    assert actual[ALARM][0] == pytest.approx(0.19 * 0.7 / (0.19 * 0.7 + 0.81 * 0.2))
    assert actual[ILL] == {0: 1, 1: 0}


@pytest.mark.parametrize(
    ("switch", "outvars", "answered", "explained"),
    [
        ("", [PULSE], [PULSE], [ILL]),
        ("", [], [], [ILL]),
        ("query", [PULSE], [PULSE], []),
        ("query", [], [], []),
        ("internal_query", [PULSE], [PULSE], []),
        ("internal_query", [], [ILL, ALARM], []),
        ("explain", [PULSE], [], [ILL]),
        ("explain_why_bad", [PULSE], [], [ILL]),
        ("explain_why_good", [PULSE], [], [ILL]),
    ],
)
def test_response_fields_by_switch(query_clinic, switch, outvars, answered, explained):
    answer = query_clinic(switch=switch, outvars=outvars, explainvars=[ILL], series=[(OXYGEN, [(0.5, 0)])])
    assert not answer.error_msg
    assert (list(to_probability_dict(answer.varAnswers)), list(to_probability_dict(answer.explanations))) == (
        answered,
        explained,
    )
    assert get_flags(answer) == {OXYGEN: [True]}


def test_explanations(query_clinic):
    def get_effects(pulse, **fields):
        return to_probability_dict(
            query_clinic(evidence=[(PULSE, pulse), (OXYGEN, 1)], explainvars=[ILL], **fields).explanations
        )[ILL]

    assert get_effects(0, switch="explain_why_bad") == pytest.approx({PULSE: 0.5, ALARM: 0.5})
    assert get_effects(0, include_list=[PULSE], reverse_explainvars=[ILL]) == pytest.approx({PULSE: -0.5})
    assert get_effects(1, switch="explain", reverse_evidence=[OXYGEN]) == pytest.approx({OXYGEN: 0.5})
    assert get_effects(1, switch="explain_why_good") == pytest.approx({PULSE: -0.5, OXYGEN: -0.5, ALARM: -0.5})


def test_two_series_replace_evidence(query_clinic):
    series = [(PULSE, [*STEADY, (150, 60)]), (OXYGEN, [(0.5, 1), (0.9, 1)])]
    answer = query_clinic(series=series, evidence=[(PULSE, 1)], outvars=[PULSE, OXYGEN])
    assert to_probability_dict(answer.varAnswers) == {PULSE: {0: 1, 1: 0}, OXYGEN: {0: 0, 1: 1}}
    assert get_flags(answer) == {PULSE: [False] * 30 + [True], OXYGEN: [True, False]}
    assert {state.fitted: state.val for state in answer.anomalies[0].fitStates} == {"low": 65, "high": 79}


@pytest.mark.parametrize("readings", [[], [(150, 1)]])
def test_an_undecided_monitor_leaves_its_variable_unobserved(query_clinic, readings):
    assert to_probability_dict(query_clinic(series=[(PULSE, readings)], outvars=[PULSE]).varAnswers)[PULSE][
        0
    ] == pytest.approx(0.1)


def test_a_reading_on_a_bound_is_not_beyond_it(query_clinic):
    assert get_flags(query_clinic(series=[(OXYGEN, [(0.65, 1), (1.1, 1), (0.6499, 1)])]))[OXYGEN] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("intervals", "anomalous"), [((0, 0, 0), False), ((0, -5, 0), True), ((9, -5, 6), False), ((9, -5, 4), True)]
)
def test_intervals_decide_which_reading_is_the_last(query_clinic, intervals, anomalous):
    answer = query_clinic(series=[(OXYGEN, zip((0.5, 0.9, 0.8), intervals, strict=True))], outvars=[OXYGEN])
    assert to_probability_dict(answer.varAnswers)[OXYGEN][0] == anomalous


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"switch": "explian"}, "no switch 'explian'; did you mean 'explain'"),
        ({"evidence": [(4, 0)]}, "evidence has var_num 4, but the variables run from 0 to 3"),
        ({"evidence": [(-1, 0)]}, "var_num -1"),
        ({"evidence": [(ILL, 2)]}, "response 2 for var_num 2 ('ill')"),
        ({"evidence": [(ILL, -1)]}, "response -1"),
        ({"evidence": [(ILL, 0), (ILL, 1)]}, "two different states"),
        ({"outvars": [0, 9]}, "outvars has var_num 9"),
        ({"explainvars": [-2]}, "explainvars has var_num -2"),
        ({"reverse_explainvars": [9]}, "reverse_explainvars has var_num 9"),
        ({"reverse_evidence": [9]}, "reverse_evidence has var_num 9"),
        ({"include_list": [9]}, "include_list has var_num 9"),
        ({"series": [(9, STEADY)]}, "timeseries has var_num 9"),
        ({"series": [(ILL, STEADY)]}, "'ill' has no monitor"),
        ({"series": [(PULSE, STEADY)] * 2}, "two series for 'pulse'"),
        ({"series": [(PULSE, [(1, 1), (1, float("nan"))])]}, "series of 'pulse': the interval at position 1"),
        ({"evidence": [(PULSE, 0), (ALARM, 1)], "outvars": [ILL]}, "pulse=odd and alarm=off cannot hold together"),
        ({"evidence": [(PULSE, 0), (ALARM, 1)], "explainvars": [ILL]}, "impossible"),
        ({"evidence": [(PULSE, 0), (ALARM, 1)]}, "impossible"),
    ],
)
def test_an_invalid_query_returns_only_its_error(query_clinic, fields, expected_message):
    answer = query_clinic(**fields)
    assert expected_message in answer.error_msg
    assert len(answer.ListFields()) == 1


def test_a_query_that_is_too_complex(legacy):
    coins = {f"c{index}": [("a", 0.5), ("b", 0.5)] for index in range(80)}
    pairs = {f"{a}{b}": ([a, b], "yn", [0.3, 0.7, 0.6, 0.4] * 2) for a in coins for b in coins if a < b}
    query = build_query_message(evidence=[(80 + index, 0) for index in range(len(pairs))], outvars=[0])
    request = pb.BayesianNetworkQuery(bayesianNetwork=build_network_message(coins, pairs), query=query)
    assert "an exact answer needs" in legacy.call_method("StatelessNet", request).error_msg


def test_invalid_networks_are_not_stored(server, legacy):
    before = server.read_stored_ids()
    cyclic = build_network_message({}, {"a": (["b"], "yn", [0.5] * 4), "b": (["a"], "yn", [0.5] * 4)})
    unsummed = build_network_message({"a": [("y", 0.5), ("n", 0.4)]})
    for network, expected_message in (
        (cyclic, "cycle"),
        (unsummed, "serve --repair"),
        (pb.BayesianNetwork(), "no variables"),
    ):
        response = legacy.call_method("StartNet", network)
        assert expected_message in response.error_msg
        assert not response.id
        assert (
            expected_message
            in legacy.call_method("StatelessNet", pb.BayesianNetworkQuery(bayesianNetwork=network)).error_msg
        )
    assert server.read_stored_ids() == before


def test_stateless_calls_distinguish_networks_and_store_none(server, legacy):
    before = server.read_stored_ids()
    for probability in (0.25, 0.5, 0.25):
        network = build_network_message({"a": [("y", probability), ("n", 1 - probability)]})
        request = pb.BayesianNetworkQuery(bayesianNetwork=network, query=build_query_message(outvars=[0]))
        assert to_probability_dict(legacy.call_method("StatelessNet", request).varAnswers)[0][0] == probability
    assert server.read_stored_ids() == before


@pytest.mark.parametrize("call", ["StartNet", "AskNet", "EndNet", "StatelessNet"])
def test_malformed_messages(legacy, call):
    assert "damaged" in legacy.call_method(call, b"\x0a\xff\xff").error_msg
    assert legacy.call_method(call, b"").error_msg


def test_an_oversized_message_gets_a_status_code(legacy, query_clinic):
    with pytest.raises(grpc.RpcError) as raised:
        legacy.call_method("StartNet", bytes(limits.MAX_MESSAGE_BYTES + 1))
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert query_clinic(outvars=[ILL]).varAnswers


def test_an_ended_network_is_deleted(server, legacy):
    network_id = legacy.start_net(build_clinic_message())
    assert legacy.call_method("EndNet", pb.Id(id=network_id)) == pb.Id(id=network_id)
    assert network_id not in server.read_stored_ids()
    for unknown in (network_id, secrets.token_hex(16), "' OR 1=1 --"):
        assert "no network with the id" in legacy.ask_net(unknown, build_query_message(outvars=[ILL])).error_msg
        assert "no network with the id" in legacy.call_method("EndNet", pb.Id(id=unknown)).error_msg


def test_concurrent_clients_get_separate_networks(server, legacy):
    def store_and_query(number):
        network_id = legacy.start_net(build_network_message({"a": [("y", number / 64), ("n", 1 - number / 64)]}))
        assert (
            to_probability_dict(legacy.ask_net(network_id, build_query_message(outvars=[0])).varAnswers)[0][0]
            == number / 64
        )
        return network_id

    with ThreadPoolExecutor(32) as pool:
        ids = set(pool.map(store_and_query, range(64)))
    assert len(ids) == 64
    assert ids <= server.read_stored_ids()


@pytest.mark.parametrize("error", [4e-17, 6e-8, 1.2e-7])
def test_rounding_error_in_a_table_is_accepted(legacy, error):
    tables = {"b": (["a"], ["u", "v"], [1 + error, -error, 0.5, 0.5])}
    network_id = legacy.start_net(build_network_message({"a": [("x", 1 + error), ("y", -error)]}, tables))
    assert to_probability_dict(legacy.ask_net(network_id, build_query_message(outvars=[0, 1])).varAnswers) == {
        0: {0: 1, 1: 0},
        1: {0: 1, 1: 0},
    }


def test_a_negative_entry_beyond_rounding_error_needs_repair(legacy):
    error = legacy.call_method("StartNet", build_network_message({"a": [("x", 1.001), ("y", -0.001)]})).error_msg
    assert "negative entry" in error
    assert "serve --repair" in error


@pytest.mark.parametrize("states", [["no", "yes"], ["red", "green"], ["low", "normal", "high"]])
def test_no_order_of_states_is_ambiguous_in_a_message(legacy, states):
    uniform = [1 / len(states)] * len(states)
    tables = {"b": (["a"], states, [1] + [0] * (len(states) - 1) + uniform * (len(states) - 1))}
    monitors = [{"varName": "a", "detectors": [{"name": "ThresholdAD"}], "high": 3}]
    network_id = legacy.start_net(
        build_network_message({"a": list(zip(states, uniform, strict=True))}, tables, monitors)
    )
    answer = legacy.ask_net(network_id, build_query_message(series=[(0, [(5, 1)])], outvars=[1], explainvars=[1]))
    assert not answer.error_msg
    assert to_probability_dict(answer.varAnswers)[1][0] == 1
    assert to_probability_dict(answer.explanations)[1][0] == pytest.approx(1 - uniform[0])
