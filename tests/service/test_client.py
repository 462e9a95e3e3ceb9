"""`bw.Client` against a server process gives the library's results and errors."""

import json
import socket
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import generate_evidence, generate_network
from service.legacy_client import build_clinic_message, build_query_message, to_probability_dict

import bayeswatch as bw
from bayeswatch import detectors, limits
from bayeswatch.formats.wire import messages as wire_messages

HOURS = np.arange("2025-03-01T00", "2025-03-15T00", dtype="datetime64[h]")
BASELINE = 70 + 8 * np.sin(np.arange(len(HOURS)) * np.pi / 12) + np.random.default_rng(0).normal(0, 1, len(HOURS))
PULSE = np.concatenate([BASELINE[:-3], [np.nan, 140, 71]])
SIGNS = {f"sign{index}": bw.prior({"yes": 0.01, "no": 0.99}) for index in range(40)}
NET = bw.build(
    {
        "ill": bw.dependency([({"age": ["old"]}, {"relative_risk": 3})], {"yes": 0.1, "no": 0.9}),
        "age": bw.prior({"old": 1 / 3, "middle": 1 / 3, "young": 1 / 3}),
        "children": bw.prior({2: 0.2, 1: 0.3, 0: 0.5}),
        "smokes": bw.prior({"true": 0.2, "false": 0.8}),
        "pulse": bw.prior({"odd": 0.05, "fine": 0.95}),
        "rhythm": bw.prior({"odd": 0.05, "fine": 0.95}),
        "doctor": bw.any_of({"ill": "yes", "pulse": "odd", **dict.fromkeys(SIGNS, "yes")}, ["yes", "no"]),
        **SIGNS,
    },
    {
        "pulse": bw.Monitor([detectors.InterQuartileRange(), detectors.LevelShift(500)], recent=6, every="1h"),
        "rhythm": bw.Monitor([detectors.Seasonal(24)]).fit(bw.Readings(BASELINE, HOURS)),
    },
    bins={"age": [float("inf"), 65, 30, 0]},
)


@pytest.fixture(scope="module", params=["address", "url"], ids=["gRPC", "HTTP"])
def client(server, request):
    with bw.Client(getattr(server, request.param)) as connected:
        yield connected


@pytest.fixture(scope="module")
def stored_id(server):
    with bw.Client(server.address) as other_client:
        return other_client.store(NET)


def capture_result(function, *arguments, **options):
    """Return everything that a user can read from the call's result or error."""
    try:
        result = function(*arguments, **options)
    except bw.BayeswatchError as error:
        return type(error), str(error), getattr(error, "conflict", None)
    verdicts = [(v.to_dict(), v.flags.tolist(), v.latest, str(v)) for v in result.anomalies.values()]
    views = [json.dumps(result.to_dict()), str(result), result.to_frame().to_csv(), verdicts]
    if isinstance(result, bw.Answer):
        scalars = [pytest.approx(value, abs=1e-12) for value in (result.log_evidence, *result.quantities.values())]
        return [*views, scalars, list(result.quantities), result.diagnostics, dict(result)]
    return [*views, result.moves, [[result.after(target, moved) for moved in result[target]] for target in result]]


@pytest.mark.parametrize("seed", range(8))
def test_results_on_random_networks_are_identical(client, seed):
    net = generate_network(seed)
    network_id, evidence, (first, second, *other_variables) = (
        client.store(net),
        generate_evidence(net, seed),
        net.variables,
    )
    for name, targets, options in (
        ("query", None, {}),
        ("query", first, {"do": {second: "s0"}}),
        ("query", other_variables, {"method": "sampling", "samples": 500, "seed": seed}),
        ("query", other_variables, {"method": "loopy", "max_iterations": 3}),
        ("query", other_variables, {"method": "exakt"}),
        (
            "explain",
            [first, second],
            {"reverse_explain_list": first, "reverse_evidence": other_variables[:3], "to_end": True},
        ),
        ("explain_why_bad", net.variables, {"include_list": other_variables}),
        ("explain_why_good", first, {}),
    ):
        expected = capture_result(getattr(bw, name), net, targets, evidence, **options)
        assert capture_result(getattr(client, name), network_id, targets, evidence, **options) == expected


@pytest.mark.parametrize(
    "evidence",
    [
        {"age": 70, "children": 2.0, "smokes": True, "sign3": None, "sign4": float("nan")},
        {"age": np.float32(29.9), "children": np.int64(1), "smokes": np.False_},
        {"age": float("inf"), "children": np.array([0, 1])},
        {"age": bw.Between(30), "children": {0: 1, 1: np.float32(0.5)}, "doctor": {"yes"}},
        {np.str_("age"): np.str_("old"), "children": np.array(["1", "2"])},
        {"age": -1},
        {"age": bw.Between(20, 40)},
        {"agee": "old"},
        {"age": "odl"},
        {"age": {"old": -0.5}},
        {"age": {"old": float("nan")}},
        {"age": []},
        {"doctor": "no", "sign7": "yes"},
        ["age"],
    ],
)
def test_every_kind_of_evidence_and_its_errors(client, stored_id, evidence):
    for name in ("query", "explain"):
        expected = capture_result(getattr(bw, name), NET, ["doctor", "children", "smokes"], evidence)
        assert capture_result(getattr(client, name), stored_id, ["doctor", "children", "smokes"], evidence) == expected


@pytest.mark.parametrize(
    "series",
    [
        {"pulse": PULSE, "rhythm": None},
        {"pulse": bw.Readings(PULSE, HOURS), "rhythm": bw.Readings(PULSE[:-7], HOURS[:-7])},
        {"pulse": bw.Readings(PULSE[::-1], np.arange(len(PULSE))[::-1] * 3600.0)},
        {"rhythm": {datetime(2025, 4, 2, 18, tzinfo=UTC): 78}},
        {"rhythm": {datetime(2025, 4, 2, 20, tzinfo=timezone(timedelta(hours=2))): 78}},
        {"rhythm": pd.Series(PULSE, pd.DatetimeIndex(HOURS).tz_localize(timezone(timedelta(hours=-3.5))))},
        {"pulse": bw.Readings(PULSE, HOURS + np.timedelta64(123_457, "us"))},
        {"pulse": []},
        {"pulse": [1, "two"]},
        {"age": [1, 2]},
        {"pulse": {0: 1, 1e15: 2}},
    ],
)
def test_every_kind_of_series_and_its_errors(client, stored_id, series):
    for name in ("query", "explain_why_bad"):
        expected = capture_result(getattr(bw, name), NET, "doctor", series=series)
        assert capture_result(getattr(client, name), stored_id, "doctor", series=series) == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("query", {}),
        ("query", {"do": {"D": 3.0}}),
        ("query", {"method": "sampling", "samples": 300, "seed": 1}),
        ("explain", {}),
        ("explain_why_good", {}),
    ],
)
@pytest.mark.parametrize("evidence", [{}, {"W": "industrial", "C": -0.9, "L": 1.1}, {"C": bw.Between(-1)}, {"C": "x"}])
def test_continuous_variables(client, name, options, evidence):
    net = bw.build(bw.rules_of(bw.example("waste")), quantities={"load": {"Mout": 2, "F": {"defect": 1}}})
    expected = capture_result(getattr(bw, name), net, ["Mout", "B", "E"], evidence, **options)
    assert capture_result(getattr(client, name), client.store(net), ["Mout", "B", "E"], evidence, **options) == expected


@pytest.mark.parametrize("evidence", [{}, {"test": "yes", "seismic": "open"}, {"test": "no", "drill": "no"}])
def test_decisions(client, evidence):
    net = bw.example("oil_wildcatter")
    network_id, expected = client.store(net), bw.decide(net, evidence)
    actual = client.decide(network_id, evidence)
    assert (actual.to_dict(), str(actual), actual.policy) == (expected.to_dict(), str(expected), expected.policy)
    assert capture_result(client.query, network_id, None, evidence) == capture_result(bw.query, net, None, evidence)
    with pytest.raises(bw.ServiceError, match="stays on the service"):
        _ = actual.network


@pytest.mark.parametrize("name", ["covid", "waste"])
def test_tables_of_cases(client, name, tmp_path, monkeypatch):
    monkeypatch.setattr("bayeswatch.service.client.table_requests._CHARACTERS_PER_CALL", 5000)
    net = bw.example(name)
    network_id, targets = client.store(net), net.variables[2:4]
    cases = bw.sample(net, 70, seed=0).set_axis(range(100, 170))
    cases = cases.mask(np.random.default_rng(0).random(cases.shape) < 0.3)
    cases.to_csv(tmp_path / "cases.csv", index=False)
    for data in (cases, cases[:0], cases[list(targets)], tmp_path / "cases.csv"):
        pd.testing.assert_frame_equal(client.predict(network_id, data, targets), bw.predict(net, data, targets))
    assert isinstance(client.predict(network_id, pl.from_pandas(cases), targets), pl.DataFrame)


def test_a_quantity_is_predicted(client):
    net = bw.build(bw.rules_of(bw.example("waste")), quantities={"load": {"Mout": 2, "F": {"defect": 1}}})
    cases, targets = pd.DataFrame({"L": [1.1, None]}), ["load", "B"]
    pd.testing.assert_frame_equal(client.predict(client.store(net), cases, targets), bw.predict(net, cases, targets))


def test_a_name_that_is_not_valid_unicode(client, stored_id):
    for method in (client.query, client.describe):
        with pytest.raises(bw.InvalidEvidence, match="not valid Unicode"):
            method(stored_id, "\ud800")


def test_errors_in_a_table_name_the_callers_row(client, stored_id):
    cases = pd.DataFrame({"age": [70, 20, 40], "doctor": ["no", "yes", "no"], "sign1": "no"}, index=list("abc"))
    impossible = cases.assign(sign1=["no", "no", "yes"])
    for data, target in ((impossible, "ill"), (cases.assign(age=[1, -1, 1]), "ill"), (cases, "il")):
        assert capture_result(client.predict, stored_id, data, target) == capture_result(bw.predict, NET, data, target)
    assert client.predict(stored_id, impossible, "ill", impossible="empty")["ill=no"].isna().tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "options",
    [{}, {"smooth": True, "ahead": 2}, {"sequence": "herd", "ahead": 1}, {"method": "sampling", "seed": 1}],
)
def test_dynamic_networks(client, options):
    dbn = bw.example("herd_monitoring")
    weeks = pd.DataFrame({"positive_tests": [9, 8, None, 4, 10], "herd": list("abaab")}, index=range(10, 15))
    actual = client.track(client.store(dbn), weeks, **options)
    pd.testing.assert_frame_equal(actual, bw.track(dbn, weeks, **options))


def test_skipped_dates(client):
    dbn, dates = bw.example("herd_monitoring"), pd.to_datetime(["2026-01-05", "2026-01-12", "2026-02-02"])
    weeks, options = pd.DataFrame({"positive_tests": [9, 8, 4]}, dates), {"every": "7D", "ahead": 1}
    pd.testing.assert_frame_equal(client.track(client.store(dbn), weeks, **options), bw.track(dbn, weeks, **options))


def test_errors_on_dynamic_networks(client, stored_id):
    dbn = bw.example("herd_monitoring")
    network_id = client.store(dbn)
    weeks = pd.DataFrame({"herd_rate": [0.7, 0.7, 0.7, 0.95], "herd": list("abab")}, index=list("wxyz"))
    expected = capture_result(bw.track, dbn, weeks, sequence="herd", ahead=2)
    assert expected[0] is bw.ImpossibleEvidence
    assert capture_result(client.track, network_id, weeks, sequence="herd", ahead=2) == expected
    assert capture_result(client.track, network_id, weeks, []) == capture_result(bw.track, dbn, weeks, [])
    with pytest.raises(bw.InvalidEvidence, match="query it with track"):
        client.query(network_id)
    with pytest.raises(bw.InvalidEvidence, match="needs a dynamic network"):
        client.track(stored_id, pd.DataFrame({"age": ["old"]}))


@pytest.mark.parametrize("name", bw.example_names())
def test_rules_in_english(client, name):
    network_id = client.store(net := bw.example(name))
    assert client.describe(network_id) == bw.describe(net)
    assert all(client.describe(network_id, variable) == bw.describe(net, variable) for variable in net.variables[-3:])


def test_results_show_in_a_notebook(client, stored_id):
    for method in (client.query, client.explain):
        assert "text/html" in method(stored_id, "doctor", {"age": "old"}, series={"pulse": PULSE})._repr_mimebundle_()


def test_verdicts_are_drawn_as_the_librarys_are(client, stored_id):
    series = {"rhythm": bw.Readings(PULSE, HOURS)}
    actual, expected = client.query(stored_id, "doctor", series=series), bw.query(NET, "doctor", series=series)
    assert actual.anomalies._repr_mimebundle_() == expected.anomalies._repr_mimebundle_()
    assert bw.draw(actual.anomalies["rhythm"]).svg() == bw.draw(expected.anomalies["rhythm"]).svg()


def test_a_variable_that_did_not_move_reads_as_zero(client, stored_id):
    effects = client.explain(stored_id, "doctor", {"age": "old"})["doctor"]
    assert effects["smokes"] == 0
    with pytest.raises(bw.InvalidEvidence, match="did you mean 'smokes'"):
        effects["smoke"]


def test_files_are_read_by_the_client_and_never_by_the_server(client, stored_id, legacy, tmp_path):
    file = tmp_path / "pulse.csv"
    file.write_text("pulse\n" + "70\n71\n72\n" * 5 + "140\n")
    assert client.query(stored_id, "doctor", series={"pulse": file}).anomalies["pulse"].anomalous
    for series in (str(file), {"values": str(file)}, {"values": [1], "times": str(file)}):
        fields = json.dumps({"ask": "query", "series": {"pulse": series}}).encode()
        request = wire_messages.QueryId(id=stored_id, query={"by_name": fields})
        assert "not valid at series.pulse" in legacy.call_method("AskNet", request).error_msg


@pytest.mark.parametrize(
    "query",
    [
        {"by_name": b"{"},
        {"by_name": b"[" * 10_000},
        {"by_name": b'{"ask": "query", "evidnce": {}}'},
        {"by_name": b'{"ask": "explain"}'},
        {"by_name": b'{"ask": "query"}', "switch": "query"},
    ],
)
def test_a_malformed_request_by_name(legacy, stored_id, query):
    response = legacy.call_method("AskNet", wire_messages.QueryId(id=stored_id, query=query))
    assert wire_messages.Answer.FromString(response.SerializeToString()).error.kind == "InvalidEvidence"


def test_a_malformed_document_is_not_stored(server, legacy):
    before = server.read_stored_ids()
    for fields in ({"document": b"{"}, {"document": b"nets.json"}, {"document": b"{}", "anomalies": [{}]}):
        response = legacy.call_method("StartNet", wire_messages.BayesianNetwork(**fields))
        assert wire_messages.Id.FromString(response.SerializeToString()).error.kind == "FormatError"
    assert server.read_stored_ids() == before


def test_legacy_and_new_clients_query_each_others_networks(client, legacy, stored_id):
    assert client.query(legacy.start_net(build_clinic_message()), "ill", {"pulse": "odd"})["ill"][
        "yes"
    ] == pytest.approx(0.7)
    actual = to_probability_dict(legacy.ask_net(stored_id, build_query_message([(1, 0)], outvars=[0])).varAnswers)
    assert actual[0][0] == pytest.approx(0.18)
    assert "by the clock" in legacy.ask_net(stored_id, build_query_message(series=[(5, [(70, 3600)])])).error_msg


def test_unknown_ids(client):
    client.end(network_id := client.store(NET))
    for call in (client.query, client.end):
        with pytest.raises(bw.ServiceError, match="no network with the id"):
            call(network_id)
        with pytest.raises(bw.ServiceError, match="expected the id"):
            call(NET)


def test_a_request_above_the_size_limit(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 100)
    with pytest.raises(bw.TooComplex, match="the limit is 100"):
        client.store(NET)


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_an_unreachable_or_unresponsive_service(scheme):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"{scheme}127.0.0.1:{listener.getsockname()[1]}"
        with bw.Client(address) as client, pytest.raises(bw.ServiceError, match="cannot be reached"):
            client.query("id")
        with pytest.raises(bw.ServiceError, match="closed"):
            client.query("id")
        listener.listen()
        with bw.Client(address, timeout=0.2) as client, pytest.raises(bw.ServiceError, match=r"within 0\.2 seconds"):
            client.query("id")
