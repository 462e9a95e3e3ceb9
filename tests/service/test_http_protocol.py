"""The wrapper of Uvicorn's protocol: header limits, the header timeout, and ignored upgrade offers."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.client import parse_headers

import pytest
from service.server_process import TIMEOUT_SECONDS

import bayeswatch as bw
from bayeswatch.service.http import protocol
from bayeswatch.service.network_manager import NetworkManager

HEALTH_REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
UPGRADE_OFFER = b"Connection: Upgrade\r\nuPGRADE: h2c\r\nUpgrade: websocket\r\n"


@pytest.fixture(scope="module")
def server():
    with bw.Server(None, http_port=0, warm=False) as server:
        yield server


@contextmanager
def open_connection(server):
    with socket.create_connection(("127.0.0.1", server.http_port), timeout=TIMEOUT_SECONDS) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("rb") as stream:
            yield connection, stream


def read_response(stream):
    """Return the status and body of the next response, or (None, b"") if the server closed the connection."""
    with suppress(ConnectionError):
        if status_line := stream.readline():
            return int(status_line.split()[1]), stream.read(int(parse_headers(stream)["content-length"]))
    return None, b""


def build_post(path, body, headers=b""):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    return head.encode() + headers + b"\r\n" + body


@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
def test_pipelined_upgrade_offers_keep_their_bodies_however_they_are_split(server, chunk_size):
    description = b"bayeswatch: 1\ndescription: 'a\nupgrade: b'\nvariables: {coin: {prior: {heads: 0.25, tails: 0.75}}}"
    requests = build_post("/v1/networks?format=yaml", description, UPGRADE_OFFER) * 2 + HEALTH_REQUEST
    with open_connection(server) as (connection, stream), bw.Client(server.url) as client:
        for start in range(0, len(requests), chunk_size):
            connection.sendall(requests[start : start + chunk_size])
            time.sleep(0.001)
        responses = [read_response(stream) for _ in range(3)]
        assert [status for status, _ in responses] == [201, 201, 200], responses
        for _, body in responses[:2]:
            network_id = json.loads(body)["id"]
            assert client.query(network_id)["coin"]["heads"] == 0.25
            assert server._manager.store.get_network(network_id).content == description


def test_connect_is_rejected(server):
    with open_connection(server) as (connection, stream):
        connection.sendall(b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert [read_response(stream)[0] for _ in range(2)] == [400, None]


def test_data_after_a_closing_request_is_discarded(server):
    with open_connection(server) as (connection, stream):
        connection.sendall(HEALTH_REQUEST.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n") + HEALTH_REQUEST)
        assert [read_response(stream)[0] for _ in range(2)] == [200, None]


def test_the_header_limit_applies_per_request(server):
    padding = b"X: " + b"x" * 40_000 + b"\r\n"
    with open_connection(server) as (connection, stream):
        for _ in range(3):
            connection.sendall(HEALTH_REQUEST[:-2] + padding + b"\r\n")
            assert read_response(stream)[0] == 200
        connection.sendall(HEALTH_REQUEST[:-2] + padding * 2)
        assert read_response(stream) == (400, b"The headers are too large.")


def test_the_header_limit_applies_to_trailers(server):
    head = b"POST /v1/networks HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    with open_connection(server) as (connection, stream):
        with suppress(ConnectionError):
            connection.sendall(head + b"0\r\nX: " + b"x" * 2**20)
        assert read_response(stream)[0] in (400, None)


def test_the_header_timeout_applies_to_later_requests_but_not_to_an_idle_connection(server, monkeypatch):
    with open_connection(server) as (connection, stream):
        connection.sendall(HEALTH_REQUEST)
        assert read_response(stream)[0] == 200
        monkeypatch.setattr(protocol, "_HEADER_TIMEOUT_SECONDS", 0.1)
        for _ in range(2):
            time.sleep(0.3)
            connection.sendall(HEALTH_REQUEST)
            assert read_response(stream)[0] == 200
        connection.settimeout(60)  # Shorter than the keep-alive timeout.
        connection.sendall(HEALTH_REQUEST[:-5])
        assert read_response(stream)[0] is None


def test_the_header_timeout_does_not_interrupt_a_pending_response(server, monkeypatch):
    def get_network_slowly(manager, network_id):
        has_started.set()
        can_finish.wait(TIMEOUT_SECONDS)
        return get_network(manager, network_id)

    has_started, can_finish, get_network = threading.Event(), threading.Event(), NetworkManager.get_network
    monkeypatch.setattr(NetworkManager, "get_network", get_network_slowly)
    with open_connection(server) as (connection, stream):
        connection.sendall(build_post("/v1/networks/unknown/query", b"{}"))
        has_started.wait(TIMEOUT_SECONDS)
        monkeypatch.setattr(protocol, "_HEADER_TIMEOUT_SECONDS", 0.1)
        connection.sendall(HEALTH_REQUEST[:-5])
        time.sleep(0.3)
        can_finish.set()
        assert read_response(stream)[0] == 404
