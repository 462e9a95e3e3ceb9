"""Deadlines, cancellation, overload, and fast calls that are concurrent with slow ones."""

import gc
import gzip
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import numpy as np
import pandas as pd
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from service.endurance import MixedWorkload, build_coin_network, query_heads_probability
from service.server_process import TIMEOUT_SECONDS, ServerProcess, fetch, read_metric, wait_until

import bayeswatch as bw
from bayeswatch import limits
from bayeswatch.engine.thread_pool import run_parallel
from bayeswatch.formats import storage
from bayeswatch.formats.wire.messages import QueryId
from bayeswatch.progress import run_in_scope
from bayeswatch.service import network_manager
from bayeswatch.service.admission_control import Cancelled

ENDPOINTS = pytest.mark.parametrize("endpoint", ["address", "url"])
# Days of computation, which the MAX_WORK set by `start_server` allows.
ENDLESS = {"method": "sampling", "samples": 10**13}
ENDLESS_BY_NAME = b'{"ask": "query", "method": "sampling", "samples": 10000000000000}'


@pytest.fixture
def start_server(monkeypatch):
    with ExitStack() as stack:

        def start(**limit_overrides):
            for name, value in {"MAX_WORK": 1e18, **limit_overrides}.items():
                monkeypatch.setattr(limits, name, value)
            server = stack.enter_context(bw.Server(http_port=0, warm=False))
            return server, server.add(build_coin_network(0.25))

        yield start


def build_grid_network(side_length):
    rng, rules = np.random.default_rng(0), {}
    for row, column in np.ndindex(side_length, side_length):
        parents = [f"{r},{c}" for r, c in ((row - 1, column), (row, column - 1)) if min(r, c) >= 0]
        rules[f"{row},{column}"] = bw.table(["yes", "no"], parents, rng.dirichlet([1, 1], (2,) * len(parents)))
    return bw.build(rules)


def start_endless_call(channel, network_id):
    request = QueryId(id=network_id, query={"by_name": ENDLESS_BY_NAME})
    return channel.unary_unary("/sn_bayes.BayesNet/AskNet").future(request.SerializeToString())


def open_channel(server):
    return grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])


def wait_for_metric(server, metric, expected):
    wait_until(lambda: read_metric(server.url, f"bayeswatch_{metric}") == expected)


@ENDPOINTS
def test_a_client_deadline_cancels_the_call(start_server, endpoint):
    server, network_id = start_server()

    def is_stopped():
        """On a busy machine, the deadline may pass before the work begins."""
        with (
            bw.Client(getattr(server, endpoint), timeout=0.3) as client,
            pytest.raises(bw.ServiceError, match="within"),
        ):
            client.query(network_id, **ENDLESS)
        wait_for_metric(server, "calls", 0)
        call = "query" if endpoint == "url" else "AskNet"
        return read_metric(server.url, "bayeswatch_call_seconds_count", call=call, outcome="Stopped")

    wait_until(is_stopped)


@ENDPOINTS
def test_the_server_timeout_cancels_every_kind_of_inference(start_server, endpoint):
    server, network_id = start_server(MAX_CALL_SECONDS=0.2, MEMORY_BUDGET=2**24)
    sea_prior = bw.prior({"calm": 0.5, "rough": 0.5})
    transitions = {(state,): bw.normal(0, sd, {"level[t-1]": 1}) for state, sd in (("calm", 1), ("rough", 5))}
    step = {
        "sea": sea_prior,
        "level": bw.conditional_normal(["sea"], transitions),
        "reading": bw.normal(0, 1, {"level": 1}),
    }
    grid_id, switching_id = server.add(build_grid_network(30)), server.add(bw.dynamic({"level": bw.normal(0, 1)}, step))
    readings = pd.DataFrame({"reading": np.zeros(20_000)})
    with bw.Client(getattr(server, endpoint)) as client:
        for call in (
            lambda: client.query(network_id, **ENDLESS),
            lambda: client.query(grid_id, "29,29"),
            lambda: client.track(switching_id, readings, "level", method="sampling", samples=10_000),
        ):
            with pytest.raises(bw.ServiceError, match=r"timed out after 0\.2 seconds"):
                call()


def test_slow_calls_are_limited_and_leave_capacity_for_fast_ones(start_server, monkeypatch):
    server, network_id = start_server(MAX_WAITING_CALLS=8, THREADS=1)
    with (
        open_channel(server) as channel,
        bw.Client(server.address) as grpc_client,
        bw.Client(server.url) as http_client,
    ):
        slow_calls = [start_endless_call(channel, network_id) for _ in range(6)]
        wait_for_metric(server, "slow_calls", 6)
        with monkeypatch.context() as patch:
            # Loading a kernel, or collecting this whole process's garbage, would make any call count as slow.
            patch.setattr("bayeswatch.service.admission_control._SLOW_CALL_CPU_SECONDS", TIMEOUT_SECONDS)
            assert (
                query_heads_probability(grpc_client, network_id)
                == query_heads_probability(http_client, network_id)
                == 0.25
            )
        assert start_endless_call(channel, network_id).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        with pytest.raises(bw.ServiceError, match="6 slow calls"):
            http_client.query(network_id, **ENDLESS)
        assert all(call.cancel() for call in slow_calls)
        wait_for_metric(server, "calls", 0)
        assert grpc_client.query(network_id, method="sampling", samples=10**7)["coin"]["heads"] == pytest.approx(
            0.25, 0.01
        )


def test_calls_above_the_limit_are_rejected_while_health_checks_pass(start_server, monkeypatch):
    server, network_id = start_server(MAX_WAITING_CALLS=2)
    gate = threading.Event()
    monkeypatch.setattr("bayeswatch.service.network_manager.check_cancelled", lambda: gate.wait(TIMEOUT_SECONDS))
    with open_channel(server) as channel, bw.Client(server.url) as client, ThreadPoolExecutor() as executor:
        blocked_calls = [executor.submit(client.store, build_coin_network(0.5)) for _ in range(2)]
        wait_for_metric(server, "calls", 2)
        response = fetch("GET", f"{server.url}/v1/networks/{network_id}")
        code, health = (
            start_endless_call(channel, network_id).code(),
            HealthStub(channel).Check(HealthCheckRequest()),
        )
        gate.set()
        assert (response.status, response.headers["Retry-After"]) == (429, "1")
        assert (code, health.status) == (grpc.StatusCode.RESOURCE_EXHAUSTED, HealthCheckResponse.SERVING)
        assert [query_heads_probability(client, future.result()) for future in blocked_calls] == [0.5, 0.5]


def test_uploads_share_a_limit_on_memory(start_server, monkeypatch):
    monkeypatch.setattr("bayeswatch.service.http.middleware._BODY_READ_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    server, network_id = start_server(MAX_MESSAGE_BYTES=1000, MAX_HELD_BYTES=1000)

    def get_query_status():
        path = f"{server.url}/v1/networks/{network_id}/query"
        return fetch("POST", path, body=b"{}".ljust(200)).status

    with socket.create_connection(("127.0.0.1", server.http_port)) as connection:
        connection.sendall(b"POST /v1/networks HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n")
        connection.sendall(bytes(900))
        wait_until(lambda: server._manager.admission.byte_quota.used == 900)
        assert get_query_status() == 429
    wait_until(lambda: get_query_status() == 200)


def test_limits_apply_to_the_uncompressed_size(start_server):
    server, _ = start_server(MAX_MESSAGE_BYTES=100_000, LOADED_NETWORK_BYTES=100_000)

    def store_network(length):
        content = storage.serialise(bw.build(bw.rules_of(build_coin_network(0.5)), description="x" * length), "json")
        return fetch("POST", f"{server.url}/v1/networks", body=gzip.compress(content)).status

    assert [store_network(length) for length in (100_000, 60_000, 60_000)] == [413, 201, 201]
    assert read_metric(server.url, "bayeswatch_loaded_networks") == 1


def test_large_networks_load_serially_without_blocking_small_ones(start_server, monkeypatch):
    def load_blocking(stored, size):
        if size > 2**20:
            loading_sizes.append(size)
            gate.wait(TIMEOUT_SECONDS)
        return real_load(stored, size)

    server, _ = start_server()
    loading_sizes, gate, real_load = [], threading.Event(), network_manager.load_network
    monkeypatch.setattr(network_manager, "load_network", load_blocking)
    body = gzip.compress(storage.serialise(build_coin_network(0.5), "json").ljust(2**21))
    with ThreadPoolExecutor() as executor, bw.Client(server.url) as client:
        futures = [executor.submit(fetch, "POST", f"{server.url}/v1/networks", body=body) for _ in range(3)]
        wait_for_metric(server, "calls", 3)
        wait_until(lambda: loading_sizes)
        probability, concurrent_count = (
            query_heads_probability(client, client.store(build_coin_network(0.25))),
            len(loading_sizes),
        )
        gate.set()
        assert (probability, concurrent_count, [future.result().status for future in futures]) == (0.25, 1, [201] * 3)


def test_shutdown_cancels_calls_that_exceed_the_grace_period(monkeypatch):
    monkeypatch.setattr("bayeswatch.service.server.SHUTDOWN_GRACE_SECONDS", 0)
    monkeypatch.setattr(limits, "MAX_WORK", 1e18)
    with ThreadPoolExecutor() as executor, ExitStack() as clients:
        with bw.Server(http_port=0, warm=False) as server:
            network_id = server.add(build_coin_network(0.25))
            open_clients = [clients.enter_context(bw.Client(endpoint)) for endpoint in (server.address, server.url)]
            calls = [executor.submit(client.query, network_id, **ENDLESS) for client in open_clients]
            wait_for_metric(server, "slow_calls", 2)
        for call in calls:
            with pytest.raises(bw.ServiceError, match="shutting down"):
                call.result()


@pytest.mark.parametrize("is_interruptible", [True, False])
def test_calls_that_outlast_a_shutdown_are_unavailable(monkeypatch, caplog, is_interruptible):
    monkeypatch.setattr("bayeswatch.service.server.SHUTDOWN_GRACE_SECONDS", 0)
    monkeypatch.setattr(limits, "MAX_WORK", 1e18)
    with ThreadPoolExecutor() as executor, ExitStack() as channels:
        with bw.Server(http_port=0, warm=False) as server:
            network_id, responded = server.add(build_coin_network(0.25)), threading.Event()
            if not is_interruptible:
                monkeypatch.setattr(
                    network_manager.NetworkManager,
                    "get_network",
                    lambda *_: responded.wait(TIMEOUT_SECONDS) and grpc_call.exception(),
                )
                monkeypatch.setattr(network_manager.NetworkManager, "get_cached_network", lambda *_: None)
            grpc_call = start_endless_call(channels.enter_context(open_channel(server)), network_id)
            http_call = executor.submit(fetch, "POST", f"{server.url}/v1/networks/{network_id}/query", json=ENDLESS)
            http_call.add_done_callback(lambda _: responded.set())
            wait_for_metric(server, "calls", 2)
        assert grpc_call.code() == grpc.StatusCode.UNAVAILABLE
        response = http_call.result()
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert "shutting down" in response.json()["error"]["message"]
    assert not [record for record in caplog.records if record.exc_info]


def test_a_large_request_is_parsed_only_once_it_has_a_compute_slot(start_server):
    server, network_id = start_server(THREADS=1)
    with open_channel(server) as channel, ThreadPoolExecutor() as executor:
        slow_calls = [start_endless_call(channel, network_id) for _ in range(4)]
        wait_for_metric(server, "slow_calls", 4)
        large_call = executor.submit(fetch, "POST", f"{server.url}/v1/networks/{network_id}/query", body=b"?" * 2**23)
        wait_for_metric(server, "slow_calls", 5)
        assert all(call.cancel() for call in slow_calls)
        assert large_call.result().status == 400


def test_the_options_that_limit_a_request(tmp_path):
    options = "--max-work", 1e6, "--max-message-bytes", 100_000, "--max-loaded", 1
    with ServerProcess(tmp_path, *options, warm=True) as server:
        for endpoint in (server.address, server.url):
            with bw.Client(endpoint) as client:
                grid_id = client.store(build_grid_network(15))
                with pytest.raises(bw.TooComplex, match=r"the limit is 1\.0e\+06"):
                    client.query(grid_id)
                with pytest.raises(bw.TooComplex, match="fewer samples"):
                    client.query(grid_id, method="sampling")
                with pytest.raises(bw.TooComplex, match=r"100,?000"):
                    client.store(build_grid_network(30))
                assert client.query(grid_id, "0,1")
        assert read_metric(server.url, "bayeswatch_loaded_networks") == 1


def test_a_small_request_for_a_huge_response_is_rejected(start_server):
    server, _ = start_server(MAX_REPLY_CELLS=50)
    asia, herd = server.add(net := bw.example("asia")), server.add(bw.example("herd_monitoring"))
    with bw.Client(server.url) as client:
        for call in (
            lambda: client.explain(asia, net.variables),
            lambda: client.predict(asia, pd.DataFrame({"smoke": ["yes"] * 26}), "lung"),
            lambda: client.track(herd, pd.DataFrame({"positive_tests": [8]}), ahead=10),
        ):
            with pytest.raises(bw.TooComplex, match="limit of 50 numbers"):
                call()


def test_cancellation_stops_the_thread_pool_tasks(monkeypatch):
    class CancellingScope:
        def acquire_compute_slot(self):
            if len(completed) >= 10:
                raise Cancelled
            return True

    monkeypatch.setattr(limits, "THREADS", 3)
    completed = []
    with pytest.raises(Cancelled):
        run_in_scope(
            CancellingScope(),
            lambda: run_parallel(lambda task: time.sleep(0.001) or completed.append(task), range(1000)),
        )
    assert 10 <= len(completed) < 13


def test_a_mixed_workload_leaks_no_objects(monkeypatch):
    monkeypatch.setattr(limits, "LOADED_NETWORKS", 4)
    monkeypatch.setattr(limits, "PLAN_CACHE_BYTES", 2**16)
    with bw.Server(http_port=0, warm=False) as server, closing(MixedWorkload(server)) as workload:

        def measure_growth():
            gc.collect()
            before = len(gc.get_objects())
            workload.run_calls(500)
            gc.collect()
            return len(gc.get_objects()) - before

        # A leak shows in every round. Imports, new threads and caches show only in some.
        assert any(measure_growth() < 250 for _ in range(20))
        wait_for_metric(server, "calls", 0)
