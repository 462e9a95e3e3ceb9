"""Every operation in the table is on every interface, with the same result."""

import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic_core import to_json
from service.server_process import fetch
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch import limits
from bayeswatch.cli import app
from bayeswatch.operations.table import OPERATIONS
from bayeswatch.service.api.handlers import RequestContext, handle_request
from bayeswatch.service.api.request_decoding import parse_tagged_request
from bayeswatch.service.network_loader import LoadedNetwork

EXAMPLES = [(name, example) for name, operation in OPERATIONS.items() for example in operation.examples]
TABLE_COMMANDS = ("predict", "impute", "log_likelihood", "sample", "track")


@pytest.fixture(scope="module", params=["address", "url"], ids=["gRPC", "HTTP"])
def client(server, request):
    with bw.Client(getattr(server, request.param)) as connected:
        yield connected


def to_arguments(request):
    """Convert a JSON request to the library's arguments. A table becomes the file data.csv."""
    arguments = dict(request)
    if "data" in request:
        pd.DataFrame(request["data"]).to_csv(path := Path("data.csv"), index=False)
        arguments["data"] = path
    if "series" in request:
        arguments["series"] = {name: series["values"] for name, series in request["series"].items()}
    return arguments


def iter_command_arguments(name, arguments):
    for parameter in OPERATIONS[name].parameters.values():
        match parameter.name, arguments.get(parameter.name):
            case _, None:
                pass
            case "series", series:
                for variable, values in series.items():
                    Path(f"{variable}.csv").write_text("\n".join(map(str, values)))
                    yield f"--series={variable}={variable}.csv"
            case option, dict(assignments):
                yield from (f"--{option}={variable}={value}" for variable, value in assignments.items())
            case "targets", targets if "data" in arguments:
                yield from (f"--target={target}" for target in targets)
            case "n", count:
                yield f"--rows={count}"
            case option, value if parameter.is_keyword_only:
                yield f"--{option}" if value is True else f"--{option}={value}"
            case _, value:
                yield from value if isinstance(value, list) else [str(value)]


def run_command(name, example, arguments, *options):
    line = [OPERATIONS[name].command_name, f"example:{example}", *iter_command_arguments(name, arguments), *options]
    return CliRunner().invoke(app, line, catch_exceptions=False).stdout


def assert_same_json(actual, expected):
    """Compare to within rounding, since a network's cached plans affect the last digit."""
    actual_numbers, expected_numbers = [], []
    actual_shape = json.loads(to_json(actual, inf_nan_mode="null"), parse_float=actual_numbers.append)
    assert actual_shape == json.loads(to_json(expected, inf_nan_mode="null"), parse_float=expected_numbers.append)
    assert list(map(float, actual_numbers)) == pytest.approx(list(map(float, expected_numbers)), rel=1e-9, abs=1e-12)


def assert_same_result(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-9, atol=1e-12)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(actual, expected, rtol=1e-9)
    elif isinstance(expected, str):
        assert actual == expected
    else:
        assert str(actual) == str(expected) == str(pickle.loads(pickle.dumps(actual)))
        pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame(), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("name", "example"), EXAMPLES)
def test_every_interface_gives_the_same_result(server, name, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, request = bw.example(example), OPERATIONS[name].examples[example]
    arguments = to_arguments(request)
    if name == "counterfactual":
        arguments.setdefault("targets", None)
    expected = getattr(bw, name)(net, **arguments)

    for address in (server.address, server.url):
        with bw.Client(address) as client:
            assert_same_result(getattr(client, name)(network_id := client.store(net), **arguments), expected)
    response = fetch("POST", f"{server.url}/v1/networks/{network_id}/{name}", json=request)
    assert response.status == 200

    output = run_command(name, example, arguments)
    if name in TABLE_COMMANDS:
        frame = pd.DataFrame({name: expected}) if isinstance(expected, np.ndarray) else expected
        expected_csv = frame.to_csv(index=False)
        pd.testing.assert_frame_equal(
            *(pd.read_csv(io.StringIO(text)) for text in (output, expected_csv)), check_dtype=False
        )
    elif name == "detect_anomalies":
        assert output.splitlines() == [verdict.sentence for verdict in expected.values()]
    else:
        assert output.startswith(str(expected))
        printed = json.loads(run_command(name, example, arguments, "--json"))
        if hasattr(expected, "to_dict"):
            assert_same_json(printed, expected.to_dict())
        elif name != "describe":
            assert_same_json(printed, response.json())


def test_a_new_function_and_entry_reach_every_interface():
    subprocess.run([sys.executable, str(Path(__file__).with_name("new_operation.py"))], check=True)


def test_a_command_imports_only_its_own_operation():
    script = """
import sys
from bayeswatch.cli import app
app(sys.argv[1:], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""

    def list_modules(*arguments):
        command = [sys.executable, "-c", script, *arguments]
        return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())

    unused = {"fastapi", "grpc", "pandas", "bayeswatch.service", "bayeswatch.analysis", "bayeswatch.learning"}
    assert not list_modules("query", "example:asia", "lung") & unused
    assert not list_modules("--help") & {"numpy", "pydantic", *unused}


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_parameter_has_a_description(name):
    assert all(parameter.description for parameter in OPERATIONS[name].parameters.values())


@pytest.mark.parametrize(("example", "target", "posterior"), [("asia", "lung", 0.06), ("waste", "Mout", 3.0)])
def test_a_remote_sensitivity_finds_the_same_changes(client, example, target, posterior):
    net = bw.example(example)
    actual, expected = client.sensitivity(client.store(net), target), bw.sensitivity(net, target)
    assert_same_json(actual.reach(posterior).to_dict(), expected.reach(posterior).to_dict())
    assert len(expected.reach(posterior)) > 0


def test_sensitivity_responds_with_a_summary_on_request(server):
    with bw.Client(server.url) as client:
        url = f"{server.url}/v1/networks/{client.store(bw.example('asia'))}/sensitivity"
    expected = bw.sensitivity(bw.example("asia"), "lung")
    for fields, result in (({}, expected), ({"reach": 0.06}, expected.reach(0.06))):
        response = fetch("POST", url, json={"target": "lung", "most": 2} | fields)
        assert_same_json(response.json(), result.to_dict(2))


def test_a_continuous_joint_responds_with_its_moments_on_request(server):
    with bw.Client(server.url) as client:
        url = f"{server.url}/v1/networks/{client.store(net := bw.example('waste'))}/joint"
    response = fetch("POST", url, json={"variables": ["D", "B"], "summary": True})
    assert_same_json(response.json(), bw.joint(net, ["D", "B"]).to_dict())


def test_track_takes_unknown_on_every_interface(server, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    request = {"data": {"positive_tests": [9, "many"]}, "unknown": "missing"}
    network_id, arguments = client.store(net := bw.example("herd_monitoring")), to_arguments(request)
    expected = bw.track(net, **arguments)
    assert_same_result(client.track(network_id, **arguments), expected)
    response = fetch("POST", f"{server.url}/v1/networks/{network_id}/track", json=request)
    assert_same_json(response.json()["columns"], expected.to_dict("list"))
    assert_same_json(json.loads(run_command("track", "herd_monitoring", arguments, "--json")), expected.to_dict("list"))


def test_verdicts_inside_a_result_are_the_librarys_class(client):
    net, series = bw.example("covid"), {"oxygen": [97, 98, 88]}
    arguments = ["covid"], {"cough": "yes"}, {"mask": "always"}
    actual = client.counterfactual(client.store(net), *arguments, series=series)
    assert isinstance(actual.factual.anomalies["oxygen"], bw.Verdict)
    assert str(actual) == str(bw.counterfactual(net, *arguments, series=series))


def test_impossible_rows_and_the_callers_index_survive(client, monkeypatch):
    monkeypatch.setattr("bayeswatch.service.client.table_requests._CHARACTERS_PER_CALL", 25)
    network_id = client.store(net := bw.example("asia"))
    columns = {"lung": [None, "no", "no", "yes"], "either": ["yes", None, "no", "no"], "xray": None, "note": "text"}
    data = pd.DataFrame(columns, index=list("abcd"))
    assert_same_result(client.log_likelihood(network_id, data), bw.log_likelihood(net, data))
    assert_same_result(client.outliers(network_id, data), bw.outliers(net, data))
    assert_same_result(client.impute(network_id, data, impossible="empty"), bw.impute(net, data, impossible="empty"))
    with pytest.raises(bw.ImpossibleEvidence, match=r"^row 3 \(index d\)"):
        client.impute(network_id, data)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("joint", {"variables": ["asia", "tub", "smoke", "lung", "bronc"]}),
        ("sample", {"n": 10}),
        ("sensitivity", {"target": "lung"}),
        ("distinguishing_states", {"target": "lung"}),
        ("impute", {"data": pd.DataFrame({"lung": ["yes", None] * 20})}),
        ("log_likelihood", {"data": pd.DataFrame({"lung": ["yes", None] * 20})}),
        (
            "counterfactual",
            {"targets": [], "evidence": {}, "do": {"tub": "no"}, "method": "sampling", "samples": 10**12},
        ),
    ],
)
def test_the_limits_apply_to_every_operation(monkeypatch, name, arguments):
    monkeypatch.setattr(limits, "MAX_REPLY_CELLS", 20)
    with bw.Server(warm=False) as server, bw.Client(server.address) as client:
        network_id = server.add(bw.example("asia"))
        with pytest.raises(bw.TooComplex, match="the limit of"):
            getattr(client, name)(network_id, **arguments)


@pytest.mark.parametrize(("name", "argument"), [("sample", 20), ("impute", pd.DataFrame({"v": [None] * 20}))])
def test_a_long_state_counts_as_several_numbers_of_a_response(monkeypatch, name, argument):
    monkeypatch.setattr(limits, "MAX_REPLY_CELLS", 100)
    with bw.Server(warm=False) as server, bw.Client(server.address) as client:
        short_id, long_id = (server.add(bw.build({"v": bw.prior({"a" * size: 0.5, "b": 0.5})})) for size in (1, 2000))
        assert len(getattr(client, name)(short_id, argument)) == 20
        with pytest.raises(bw.TooComplex, match="the limit of 100 numbers"):
            getattr(client, name)(long_id, argument)


def test_an_oversized_joint_is_rejected_before_it_is_computed(monkeypatch):
    monkeypatch.setattr(RequestContext, "call_function", lambda _: pytest.fail("the joint was computed"))
    net = bw.build({f"v{index}": bw.prior({"a": 0.5, "b": 0.5}) for index in range(26)})
    request = parse_tagged_request(json.dumps({"ask": "joint", "variables": net.variables}).encode())
    with pytest.raises(bw.TooComplex, match="the response would exceed"):
        handle_request(LoadedNetwork.from_network(net), request)


def test_an_analysis_is_cancelled_at_the_servers_timeout(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CALL_SECONDS", 0.2)
    with bw.Server(None, http_port=0, warm=False) as server, bw.Client(server.url) as client:
        network_id = server.add(bw.example("asia"))
        with pytest.raises(bw.ServiceError, match="serve --timeout"):
            client.counterfactual(network_id, None, {}, {"tub": "no"}, method="sampling", samples=10**9)
