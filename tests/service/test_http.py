"""The HTTP API with valid and invalid requests."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import grpc
import numpy as np
import pytest
import urllib3
from service.endurance import build_coin_network, query_heads_probability
from service.fuzzing import fuzz_http_api
from service.legacy_client import LegacyClient, build_clinic_message, build_query_message, pb, to_probability_dict
from service.server_process import TIMEOUT_SECONDS, fetch

import bayeswatch as bw
from bayeswatch import limits
from bayeswatch.formats import storage

ASIA = bw.example("asia")
NETICA = b"bnet N { node a { kind = NATURE; discrete = TRUE; states = (x, y); parents = (); probs = (0.3, 0.7); }; };"


@pytest.fixture(scope="module")
def call_api(server):
    with urllib3.PoolManager(retries=False) as pool:

        def request(method, path, **content):
            response = pool.request(method, f"{server.url}/v1/networks{path}", **content)
            return response.status, response.json() if response.data else None

        yield request


@pytest.fixture(scope="module")
def ids(server):
    with bw.Client(server.url) as client:
        return {name: client.store(bw.example(name)) for name in bw.example_names()}


@pytest.mark.parametrize("format", sorted(storage.FORMATS))
def test_a_network_is_stored_in_any_format(call_api, format):
    is_netica = format in ("dne", "dnet")  # It is read but not written.
    content = NETICA if is_netica else storage.serialise(ASIA, format)
    net = storage.parse(content, format)
    for body in (content, gzip.compress(content)):
        status, created = call_api("POST", f"?format={format}", body=body)
        assert status == 201
        assert call_api("POST", f"/{created['id']}/query", json={})[1]["posteriors"] == bw.query(net).to_dict()
        assert call_api("DELETE", f"/{created['id']}") == (204, None)
        assert call_api("DELETE", f"/{created['id']}")[0] == call_api("GET", f"/{created['id']}")[0] == 404


def test_a_parse_error_suggests_the_format_parameter(call_api):
    assert "?format=bif" in call_api("POST", "", body=storage.serialise(ASIA, "bif"))[1]["error"]["message"]


def test_an_invalid_cpt_names_the_servers_repair_option(call_api):
    status, response = call_api("POST", "?format=dne", body=NETICA.replace(b"0.7", b"0.6"))
    assert (status, "serve --repair" in response["error"]["message"]) == (422, True)


def test_http_and_grpc_share_the_networks(call_api, legacy):
    network_id = call_api("POST", "?format=pb", body=build_clinic_message().SerializeToString())[1]["id"]
    assert to_probability_dict(legacy.ask_net(network_id, build_query_message([(0, 0)], outvars=[2])).varAnswers)[2][
        0
    ] == pytest.approx(0.7)


def test_an_explanation_in_sentences(call_api, ids):
    evidence = {"smoke": "yes", "xray": "yes"}
    _, response = call_api(
        "POST", f"/{ids['asia']}/explain", json={"targets": ["lung"], "evidence": evidence, "causes": 1}
    )
    expected = bw.explain(ASIA, "lung", evidence)
    assert response["targets"]["lung"]["effects"] == expected["lung"]
    assert [cause["sentence"] for cause in response["targets"]["lung"]["causes"]] == [
        expected.causes("lung")[0].sentence
    ]


def test_tables_by_column(call_api, ids):
    fields = {"targets": ["lung"], "data": {"smoke": ["yes", None, "maybe"]}, "unknown": "missing"}
    assert call_api("POST", f"/{ids['asia']}/predict", json=fields)[1]["columns"]["lung=yes"] == pytest.approx(
        [0.1, 0.055, 0.055]
    )
    fields = {"targets": ["method"], "data": {"positive_tests": [9, 2], "herd": ["a", "b"]}, "sequence": "herd"}
    columns = call_api("POST", f"/{ids['herd_monitoring']}/track", json=fields | {"ahead": 1})[1]["columns"]
    assert (columns["herd"], columns["step"], len(columns["method=good"])) == (list("abab"), [0, 0, 1, 1], 4)


def test_a_long_table_is_complete_with_nulls_for_impossible_rows(call_api, ids):
    data = {"lung": ["yes", "no"] * 20_000, "either": ["no"] * 40_000}
    _, response = call_api(
        "POST", f"/{ids['asia']}/predict", json={"targets": ["tub"], "data": data, "impossible": "empty"}
    )
    assert response == {"columns": {"tub=yes": [None, 0] * 20_000, "tub=no": [None, 1] * 20_000}}


def test_outlines_and_variable_details(call_api, ids):
    outlines = {name: call_api("GET", f"/{ids[name]}")[1] for name in ("waste", "oil_wildcatter", "herd_monitoring")}
    assert [(outline["kind"], {v["kind"] for v in outline["variables"]}) for outline in outlines.values()] == [
        ("static", {"discrete", "continuous"}),
        ("decision", {"discrete", "decision", "utility"}),
        ("dynamic", {"discrete"}),
    ]
    table = call_api("GET", f"/{ids['asia']}/variable?name=dysp&start=1&rows=2")[1]["table"]
    assert (table["total_rows"], [row["given"] for row in table["rows"]]) == (4, [["yes", "no"], ["no", "yes"]])
    assert np.array_equal([row["values"] for row in table["rows"]], ASIA.table("dysp").reshape(4, 2)[1:3])


@pytest.mark.parametrize(
    ("route", "body", "status", "kind", "message"),
    [
        ("query", b"{", 400, "InvalidEvidence", "not valid JSON"),
        ("query", b"\xff\xfe", 400, "InvalidEvidence", "not valid JSON"),
        ("query", b'{"evidence":' + b"[" * 10_000, 400, "InvalidEvidence", "recursion"),
        ("query", b'{"targets": ["\\ud800"]}', 400, "InvalidEvidence", "not valid JSON"),
        ("query", b"[]", 422, "InvalidEvidence", "valid dictionary"),
        ("query", {"evidence": {"smoke": [[]] * 200_000}}, 413, "TooComplex", "lists, objects and fields"),
        ("query", {"evidence": {"smoke": ['\\"[{:\\'] * 200_000}}, 422, "InvalidEvidence", "has no state"),
        ("query", {"evidence": {"smoke": ["yes", None]}}, 422, "InvalidEvidence", "at evidence.smoke.1:"),
        ("query", {"series": {"a": {"values": [1] * 99_999 + ["x"]}}}, 422, "InvalidEvidence", "a.values.99999:"),
        ("query", {"evidence": {"smoke": {"likelihoods": [["no", 1], ["no", 2]]}}}, 422, "InvalidEvidence", "twice"),
        ("query", {"evidnce": {}}, 422, "InvalidEvidence", "evidnce"),
        ("query", {"evidence": {"smok": "yes"}}, 422, "InvalidEvidence", "did you mean 'smoke'"),
        ("query", {"evidence": {"lung": "yes", "either": "no"}}, 422, "ImpossibleEvidence", "cannot hold"),
        ("query", {"method": "sampling", "samples": 10**400}, 422, "TooComplex", "fewer samples"),
        ("predict", {"targets": ["lung"], "data": {"smok": [], "xray": []}}, 422, "InvalidEvidence", "'smoke'"),
        ("predict", {"targets": ["lung"], "data": {"smoke": [1], "xray": []}}, 422, "InvalidData", "one length"),
        ("simulate", {}, 404, "ServiceError", "openapi.json"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_have_one_shape(call_api, ids, route, body, status, kind, message):
    actual, response = call_api(
        "POST", f"/{ids['asia']}/{route}", body=body if isinstance(body, bytes) else json.dumps(body)
    )
    assert (actual, response["error"]["kind"]) == (status, kind)
    assert message in response["error"]["message"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/networks", {"POST"}),
        ("/v1/networks/ID", {"GET", "HEAD", "DELETE"}),
        ("/v1/networks/ID/query", {"POST"}),
        ("/v1/networks/ID/variable", {"GET", "HEAD"}),
        ("/health", {"GET", "HEAD"}),
    ],
)
def test_a_405_lists_every_allowed_method(server, path, expected):
    response = fetch("PUT", server.url + path)
    assert (response.status, set(response.headers["Allow"].split(", "))) == (405, expected)
    assert (fetch("HEAD", server.url + path).status != 405) == ("HEAD" in expected)


def test_a_deeply_nested_network_is_rejected(call_api):
    status, response = call_api("POST", "", body=b"[" * 1_000_000)
    assert (status, "MAX_NESTING" in response["error"]["message"]) == (422, True)


def test_no_request_makes_the_server_open_a_path(call_api, ids, tmp_path):
    (table := tmp_path / "cases.csv").write_text("smoking\nformer\n")
    (word := tmp_path / "word.txt").write_text("quokka")
    bw.save(ASIA, network := tmp_path / "asia.json")
    entity = f'<!DOCTYPE BIF [<!ENTITY word SYSTEM "{word.as_uri()}">]><BIF'.encode()
    xml = storage.serialise(ASIA, "xmlbif").replace(b"<BIF", entity).replace(b">asia<", b">&word;<")
    for path, content in (
        ("", {"body": str(network)}),
        ("", {"json": str(network)}),
        (f"?format={network}", {"body": b""}),
        ("?format=xmlbif", {"body": xml}),
        ("?format=yaml", {"body": f"bayeswatch: 1\nvariables: !include {network}"}),
        (f"/{ids['covid']}/predict", {"json": {"targets": ["covid"], "data": str(table)}}),
        (f"/{ids['covid']}/predict", {"json": {"targets": ["covid"], "data": {"smoking": str(table)}}}),
        (f"/{ids['covid']}/query", {"json": {"series": {"heart_rate": str(table)}}}),
        (f"/{ids['herd_monitoring']}/track", {"json": {"data": str(table)}}),
    ):
        status, response = call_api("POST", path, **content)
        assert (status, "quokka" in str(response)) == (422, False)


def send_raw(server, *parts):
    """Send bytes, and return the response's status, or None if the server closes the connection without one."""
    with socket.create_connection(("127.0.0.1", int(server.url.split(":")[-1])), timeout=TIMEOUT_SECONDS) as connection:
        with suppress(ConnectionError):
            for part in parts:
                connection.sendall(part)
        with suppress(ConnectionError):
            return int(connection.recv(12)[-3:] or 0) or None


def test_oversized_and_malformed_requests_are_rejected_while_others_succeed(server, call_api, ids):
    post, megabyte = b"POST /v1/networks HTTP/1.1\r\nHost: localhost\r\n", bytes(2**20)
    chunks = [b"100000\r\n" + megabyte + b"\r\n"] * 65

    def send_invalid_requests():
        assert send_raw(server, post + b"Content-Length: 99999999999\r\n\r\n") == 413
        assert send_raw(server, post + b"Transfer-Encoding: chunked\r\n\r\n", *chunks) == 413
        assert send_raw(server, post + b"Content-Length: -1\r\n\r\n") == send_raw(server, b"\x16\x03nonsense") == 400
        assert send_raw(server, post + b"X: ", b"x" * 2**20) in (400, None)
        assert call_api("POST", f"/{ids['asia']}/query", body=b"{}".ljust(limits.MAX_QUESTION_BYTES + 1))[0] == 413
        assert call_api("POST", "", body=gzip.compress(megabyte) * 300)[0] == 413
        with LegacyClient(server.address) as legacy:
            assert "damaged" in legacy.call_method("StartNet", b"\xff" * 100).error_msg
            with pytest.raises(grpc.RpcError, match="entries in evidence"):
                legacy.ask_net(ids["asia"], pb.Query.FromString(b"\x0a\x00" * 200_000))
            with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
                legacy.call_method("StartNet", megabyte * 65)

    with ThreadPoolExecutor() as threads, bw.Client(server.address) as rpc, bw.Client(server.url) as http:
        network_id, future = rpc.store(build_coin_network(0.25)), threads.submit(send_invalid_requests)
        while not wait([future], 0.01).done:
            assert query_heads_probability(rpc, network_id) == query_heads_probability(http, network_id) == 0.25
        future.result()


@pytest.mark.parametrize("chunked", [False, True])
def test_an_http_2_upgrade_is_declined_and_the_body_is_read(call_api, ids, chunked):
    upgrade_headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    for padding in (0, 2**20):
        body = b'{"evidence": {"smoke": "yes"}}'.ljust(padding)
        status, response = call_api(
            "POST", f"/{ids['asia']}/query", body=body, headers=upgrade_headers, chunked=chunked
        )
        assert (status, response["posteriors"]["lung"]["yes"]) == (200, pytest.approx(0.1))


def test_an_incomplete_request_times_out(monkeypatch):
    monkeypatch.setattr("bayeswatch.service.http.middleware._BODY_READ_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("bayeswatch.service.http.protocol._HEADER_TIMEOUT_SECONDS", 0.2)
    with bw.Server(None, http_port=0, warm=False) as server:
        assert send_raw(server) is send_raw(server, b"GET /health HTTP/1.1\r\nHo") is None
        monkeypatch.setattr("bayeswatch.service.http.protocol._HEADER_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
        assert send_raw(server, b"POST /v1/networks HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{") == 408


def test_schemathesis_finds_no_server_error(server):
    statuses = fuzz_http_api(server.url, examples=15)
    assert {200, 201, 404, 422} <= set(statuses)
    assert " ERROR " not in server.read_log()
