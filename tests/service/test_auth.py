"""Bind addresses, tokens, TLS, and Host and Origin checks. All connections are to test servers on loopback."""

import subprocess
import threading

import grpc
import pytest
import trustme
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from service.endurance import build_coin_network, query_heads_probability
from service.server_process import ENVIRONMENT, SERVE_COMMAND, TIMEOUT_SECONDS, ServerProcess, fetch, wait_until

import bayeswatch as bw
from bayeswatch.service.grpc_api.health import MAX_PENDING_CHECKS, HealthServicer

TOKEN = "a-token-for-these-tests"


@pytest.fixture(scope="module")
def token_server():
    with bw.Server(http_port=0, token=TOKEN, allowed_hosts=["Nets.example"], warm=False) as server:
        yield server


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_any_address_but_loopback_needs_a_token_or_a_proxy(host, caplog):
    """No server is started: the constructor accepts or rejects the options."""
    with pytest.raises(bw.ServiceError, match="needs a token"):
        bw.Server(host=host)
    bw.Server(host=host, behind_proxy=True)
    assert not caplog.text
    assert TOKEN not in repr(bw.Server(host=host, token=TOKEN))
    assert "unencrypted" in caplog.text


@pytest.mark.parametrize("environment", [{}, {"BAYESWATCH_TOKEN": ""}])
def test_serve_rejects_a_public_host_before_it_creates_any_file(tmp_path, environment):
    command = [*SERVE_COMMAND, "--port", "0", "--host", "0.0.0.0"]
    result = subprocess.run(
        command, cwd=tmp_path, env=ENVIRONMENT | environment, capture_output=True, timeout=TIMEOUT_SECONDS
    )
    assert (result.returncode, b"token" in result.stderr, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"token": "short"}, "16 to 1,024"),
        ({"token": "two words and some more"}, "no spaces"),
        ({"allowed_hosts": ["https://nets.example"]}, "not a host name"),
        ({"tls_cert": __file__}, "both"),
        ({"tls_cert": __file__, "tls_key": __file__}, "must be PEM"),
        ({"tls_cert": "absent.pem", "tls_key": "absent.pem"}, "No such file"),
        ({"port": None}, "needs a port"),
    ],
)
def test_invalid_options_are_rejected(options, reason):
    with pytest.raises(bw.ServiceError, match=reason):
        bw.Server(**options)


@pytest.mark.parametrize("endpoint", ["address", "url"])
def test_every_call_needs_the_token(token_server, endpoint):
    with bw.Client(getattr(token_server, endpoint), token=TOKEN) as client:
        network_id = client.store(build_coin_network(0.25))
        for token in (None, TOKEN[:-1], TOKEN + "s"):
            with bw.Client(client.address, token=token) as unauthorised:
                for call, argument in (
                    (unauthorised.store, build_coin_network(1)),
                    (unauthorised.query, network_id),
                    (unauthorised.end, network_id),
                ):
                    with pytest.raises(bw.ServiceError, match="token is missing or wrong"):
                        call(argument)
        assert query_heads_probability(client, network_id) == 0.25


def test_only_health_checks_and_static_content_need_no_token(token_server):
    expected = {"/health": 200, "/openapi.json": 200, "/": 200, "/metrics": 401, "/v1/networks/x": 401, "/%761/x": 401}
    assert {path: fetch("GET", token_server.url + path).status for path in expected} == expected
    with grpc.insecure_channel(token_server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        assert HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError) as raised:
            ProtoReflectionDescriptorDatabase(channel).get_services()
    assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("method", ["Check", "Watch"])
def test_stalled_health_checks_cannot_exhaust_the_threads(token_server, method):
    release = threading.Event()
    with grpc.insecure_channel(token_server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        start_call = channel.stream_stream(f"/grpc.health.v1.Health/{method}")
        stalled_calls = [start_call(iter(release.wait, True)) for _ in range(3 * MAX_PENDING_CHECKS)]
        try:
            wait_until(lambda: sum(not call.done() for call in stalled_calls) == MAX_PENDING_CHECKS)
            assert next(HealthStub(channel).Watch(HealthCheckRequest())).status == HealthCheckResponse.SERVING
        finally:
            release.set()


def test_cancelled_health_watchers_block_nothing_and_are_released(monkeypatch):
    monkeypatch.setattr("bayeswatch.service.grpc_api.server.HealthServicer", lambda: health)
    health = HealthServicer()
    with (
        bw.Server(warm=False) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        for index in range(500):
            stream = HealthStub(channel).Watch(HealthCheckRequest(service=f"other {index}"), timeout=60)
            assert next(stream).status == HealthCheckResponse.SERVICE_UNKNOWN
            stream.cancel()
        stream = HealthStub(channel).Watch(HealthCheckRequest(), timeout=60)
        assert next(stream).status == HealthCheckResponse.SERVING
        health.announce_stop()
        assert next(stream).status == HealthCheckResponse.NOT_SERVING
        stream.cancel()
    assert not health._watchers


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:8000", None, 200),
        ("[::1]:8000", "http://[::1]:8000", 200),
        ("NETS.example", "https://nets.example", 200),
        ("127.0.0.1:8000", "https://nets.example", 200),
        ("other.example", None, 403),
        ("other.example", "http://other.example", 403),
        ("localhost.other.example", None, 403),
        ("localhost@other.example", None, 403),
        ("", None, 403),
        ("localhost:8000", "http://localhost:9000", 403),
        ("localhost:8000", "https://nets.example.other.example", 403),
        ("localhost:8000", "null", 403),
    ],
)
def test_foreign_host_and_origin_headers(token_server, host, origin, status):
    headers = {"Host": host, "Authorization": f"bearer {TOKEN}"} | ({"Origin": origin} if origin else {})
    assert {fetch("GET", token_server.url + path, headers=headers).status for path in ("/", "/metrics")} == {status}


def test_tls_over_grpc_and_http(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    files = {"cert": certificate.cert_chain_pems[0], "key": certificate.private_key_pem, "ca": authority.cert_pem}
    for name, content in {**files, "other": trustme.CA().cert_pem}.items():
        content.write_to_path(tmp_path / name)
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    options = "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key", "--token-file", tmp_path / "token"
    with ServerProcess(tmp_path, *options) as server:
        for endpoint in (server.address, server.url):
            with bw.Client(endpoint, token=TOKEN, ca_file=tmp_path / "ca") as client:
                assert query_heads_probability(client, client.store(build_coin_network(0.25))) == 0.25
            for address, ca_file in (
                (endpoint, tmp_path / "other"),
                (endpoint, None),
                (endpoint.replace("s://", "://"), None),
            ):
                with (
                    bw.Client(address, token=TOKEN, ca_file=ca_file) as client,
                    pytest.raises(bw.ServiceError, match="reached"),
                ):
                    client.store(build_coin_network(0.25))
    assert TOKEN not in server.read_log()
