"""Starting, stopping, workers, health, metrics and the log."""

import json
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import product

import grpc
import psutil
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from service.endurance import build_coin_network, query_heads_probability
from service.legacy_client import (
    LegacyClient,
    build_clinic_message,
    build_network_message,
    build_query_message,
    pb,
    to_probability_dict,
)
from service.server_process import (
    ENVIRONMENT,
    LONG_TIMEOUT_COMMAND,
    SERVE_COMMAND,
    TIMEOUT_SECONDS,
    ServerProcess,
    fetch,
    read_metric,
    wait_until,
)

import bayeswatch as bw
from bayeswatch.formats.wire.messages import QueryId
from bayeswatch.service.grpc_api import numbered_query
from bayeswatch.service.server import Server


def test_a_server_can_be_closed_as_its_program_exits():
    script = """
import atexit, contextlib, bayeswatch as bw
resources = contextlib.ExitStack()
atexit.register(resources.close)
server = resources.enter_context(bw.Server(http_port=0, warm=False))
for address in (server.address, server.url):
    with bw.Client(address) as client:
        client.store(bw.example("asia"))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=True
    )
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_stores_and_removals_persist_after_a_clean_shutdown(tmp_path, signal_number):
    with ServerProcess(tmp_path) as server, LegacyClient(server.address) as client:
        stored_id, removed_id = client.start_net(build_clinic_message()), client.start_net(build_clinic_message())
        client.call_method("EndNet", pb.Id(id=removed_id))
        assert [file.stat().st_mode & 0o077 for file in tmp_path.glob("nets.db*")] == [0, 0, 0]
        assert server.stop(signal_number) == 0
    assert "Traceback" not in server.read_log()
    assert stored_id not in server.read_log()
    assert server.read_stored_ids() == {stored_id}


@pytest.fixture(scope="module")
def worker_pool(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("workers"), "--workers", 2) as process:
        yield process


@pytest.mark.parametrize(("option", "workers"), [("--port", "1"), ("--port", "2"), ("--http-port", "2")])
def test_a_second_server_on_a_port_in_use_fails(worker_pool, tmp_path, option, workers):
    port = (worker_pool.address if option == "--port" else worker_pool.url).split(":")[-1]
    command = [*SERVE_COMMAND, "--port", "0", option, port, "--workers", workers]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}" in result.stderr
    assert not result.stdout
    assert not list(tmp_path.iterdir())


def test_workers_share_networks_and_metrics(worker_pool):
    with ExitStack() as stack:
        clients = [stack.enter_context(bw.Client(endpoint)) for endpoint in [worker_pool.address, worker_pool.url] * 15]
        network_id = clients[0].store(build_coin_network(0.25))
        assert {query_heads_probability(client, network_id) for client in clients} == {0.25}
        assert read_metric(worker_pool.url, "bayeswatch_loaded_networks") == 2
        clients[1].end(network_id)
        assert {query_heads_probability(client, network_id) for client in clients} == {None}
    # A call is recorded after its response is sent, so poll.
    for (protocol, call), outcome in product([("grpc", "AskNet"), ("http", "query")], ["ok", "UnknownNetwork"]):
        read_count = partial(
            read_metric, worker_pool.url, "bayeswatch_call_seconds_count", protocol=protocol, call=call
        )
        wait_until(lambda read_count=read_count, outcome=outcome: read_count(outcome=outcome) == 15)


@pytest.mark.parametrize("workers", [1, 2])
def test_metrics_start_at_zero_despite_an_inherited_multiprocess_directory(tmp_path, monkeypatch, workers):
    monkeypatch.setitem(ENVIRONMENT, "PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    for _ in range(2):
        with ServerProcess(tmp_path, "--workers", workers) as server, bw.Client(server.address) as client:
            client.store(build_coin_network(0.25))
            assert read_metric(server.url, "bayeswatch_loaded_networks") == 1
            assert read_metric(server.url, "bayeswatch_call_seconds_count", call="StartNet") == 1


def test_an_embedded_server_reports_only_its_own_metrics(tmp_path):
    script = """
import bayeswatch as bw, urllib3
with bw.Server(None, http_port=0, warm=False) as server:
    server.add(bw.example("asia"))
    print(urllib3.request("GET", f"{server.url}/metrics", timeout=600).data.decode())
"""
    environment = ENVIRONMENT | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    for _ in range(2):
        output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        assert "bayeswatch_loaded_networks 1.0" in output


def test_a_worker_that_dies_is_replaced_and_none_outlives_the_service(tmp_path):
    def has_exited(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    with ServerProcess(tmp_path, "--workers", 2) as server:
        with bw.Client(server.url) as client:
            network_id = client.store(build_coin_network(0.25))
        for worker in (original_workers := server.list_workers()):
            worker.kill()

        def try_query():
            with suppress(bw.ServiceError), bw.Client(server.address) as client:
                return query_heads_probability(client, network_id)

        assert wait_until(try_query) == 0.25
        wait_until(lambda: len(set(server.list_workers()) - set(original_workers)) == 2)
        replacements = server.list_workers()
        server.stop(signal.SIGKILL)
        wait_until(lambda: all(map(has_exited, replacements)))


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_completes_calls_in_progress_and_rejects_new_ones(tmp_path, workers):
    with (
        ServerProcess(tmp_path, "--workers", workers, command=LONG_TIMEOUT_COMMAND) as server,
        ThreadPoolExecutor() as executor,
        ExitStack() as stack,
    ):
        clients = [stack.enter_context(bw.Client(endpoint)) for endpoint in (server.address, server.url)]
        with closing(sqlite3.connect(server.store)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            futures = [executor.submit(client.store, build_coin_network(0.25)) for client in clients]
            wait_until(lambda: read_metric(server.url, "bayeswatch_calls") == 2)
            server.send_signal(signal.SIGTERM)
            for endpoint in (server.address, server.url):
                wait_until(lambda endpoint=endpoint: is_unreachable(endpoint))
        assert {future.result() for future in futures} == server.read_stored_ids()
        assert server.stop() == 0
    assert "Traceback" not in server.read_log()


def is_unreachable(address):
    with bw.Client(address) as client, pytest.raises(bw.ServiceError) as raised:
        client.query("unknown")
    return "cannot be reached" in str(raised.value)


def test_health_passes_once_warm(monkeypatch):
    def get_statuses():
        with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
            checks = [HealthStub(channel).Check(HealthCheckRequest(service=name)) for name in ("", "sn_bayes.BayesNet")]
        return [check.status for check in checks], fetch("GET", f"{server.url}/health").status

    warm_up_statuses, server = [], Server(http_port=0)
    monkeypatch.setattr("bayeswatch.service.server.warm_up", lambda: warm_up_statuses.append(get_statuses()))
    with server:
        assert warm_up_statuses == [([HealthCheckResponse.NOT_SERVING] * 2, 503)]
        assert get_statuses() == ([HealthCheckResponse.SERVING] * 2, 200)


def test_reflection_is_enough_to_make_a_call(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert {"sn_bayes.BayesNet", "grpc.health.v1.Health"} < set(database.get_services())
        method = DescriptorPool(database).FindServiceByName("sn_bayes.BayesNet").methods_by_name["EndNet"]
        message_class = GetMessageClass(method.input_type)
        response = channel.unary_unary("/sn_bayes.BayesNet/EndNet")(message_class(id="x").SerializeToString())
    assert "no network" in message_class.FromString(response).error_msg


def test_the_log_and_metrics_contain_no_request_data(server):
    secret, reading = "quokka", 123.456789
    with bw.Client(server.url) as client:
        network_id = client.store(bw.example("covid"))
    requests = [
        {"evidence": {"smoking": secret}},
        {"evidence": {secret: "yes"}, "targets": ["covid"]},
        {"evidence": {"fever": reading}, "method": secret},
        {"series": {"heart_rate": {"values": [reading] * 30}}, "targets": ["covid"]},
        {"series": {"heart_rate": {"values": [reading], "times": [secret]}}},
        {"data": {"smoking": [secret], "fever": [reading]}, "targets": ["covid"]},
        {secret: reading},
    ]
    with LegacyClient(server.address) as legacy_client:
        for request, name in product(requests, ["query", "explain", "predict", "decide", "track", secret]):
            fetch("POST", f"{server.url}/v1/networks/{network_id}/{name}?{secret}", json=request)
            by_name = json.dumps({"ask": name, **request}).encode()
            legacy_client.call_method("AskNet", QueryId(id=network_id, query={"by_name": by_name}))
    output = server.read_log() + fetch("GET", f"{server.url}/metrics").data.decode()
    assert 'outcome="InvalidEvidence"' in output
    assert not [text for text in (secret, str(reading), "smoking", "fever", network_id) if text in output]


def test_the_documented_complexity_check(tmp_path):
    options = ["--max-nodes", "3", "--max-states", "2", "--max-parents", "1"]
    with ServerProcess(tmp_path, *options) as server, LegacyClient(server.address) as client:
        error = client.call_method("StartNet", build_clinic_message()).error_msg
        assert "4 variables, and --max-nodes is 3" in error
        assert "more parents for 'alarm'" in error
        request = pb.BayesianNetworkQuery(bayesianNetwork=build_network_message({"a": [("x", 1), ("y", 0), ("z", 0)]}))
        assert "more states for 'a'" in client.call_method("StatelessNet", request).error_msg
        assert not server.read_stored_ids()
        assert client.start_net(build_network_message({"a": [("x", 1), ("y", 0)]}, {"b": (["a"], "yn", [0.5] * 4)}))


def test_an_unexpected_error_is_reported_and_logged_without_the_evidence(monkeypatch, caplog):
    def raise_key_error(_, evidence, *args, **kwargs):
        raise KeyError(evidence)

    caplog.set_level("INFO", "bayeswatch")
    with Server(http_port=0, warm=False) as server, LegacyClient(server.address) as client:
        network_id = client.start_net(build_clinic_message())
        assert "pulse=odd" in client.ask_net(network_id, build_query_message([(0, 0), (3, 1)])).error_msg
        with monkeypatch.context() as patch:
            patch.setattr(numbered_query, "encode_evidence", raise_key_error)
            patch.setattr("bayeswatch.inference.query.encode_evidence", raise_key_error)
            path = f"{server.url}/v1/networks/{network_id}/query"
            assert fetch("POST", path, json={"evidence": {"pulse": "odd"}}).status == 500
            assert "failed with KeyError" in client.ask_net(network_id, build_query_message([(0, 0)])).error_msg
        assert (
            to_probability_dict(client.ask_net(network_id, build_query_message([(0, 0)], outvars=[3])).varAnswers)[3][0]
            == 1
        )
    assert "AskNet failed with KeyError" in caplog.text
    assert "query failed with KeyError" in caplog.text
    assert "pulse" not in caplog.text


def test_no_request_needs_a_kernel_that_is_not_warm(corpus):
    script = """
import sys, numpy as np, bayeswatch as bw
from numba.core.dispatcher import Dispatcher
from bayeswatch.service.warmup import warm_up

def list_signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("bayeswatch.")]
    kernels = [value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)]
    return {(kernel.__name__, str(types)) for kernel in kernels for types in kernel.signatures}

warm_up()
warm = list_signatures()
for name, target in (("covid", "covid_risk"), ("longevity", "heart_rate_anomaly")):
    net = bw.load(f"{sys.argv[1]}/health/{name}.pb.gz")
    series = dict.fromkeys(net.monitors, np.random.default_rng(0).normal(70, 5, 1000))
    bw.query(net, net.variables[-20:-18], series=series).log_evidence
    bw.explain(net, target, series=series, include_list=list(net.monitors))
import pandas as pd
waste, herd = bw.example("waste"), bw.example("herd_monitoring")
for method in ("exact", "sampling", "loopy"):
    bw.query(bw.example("asia"), method=method)
for method in ("exact", "sampling"):
    bw.query(waste, evidence={"L": 1.1, "C": bw.Between(-1)}, method=method).to_dict()
    bw.track(herd, pd.DataFrame({"positive_tests": [9, 8]}), smooth=True, method=method)
bw.explain(waste, "Mout", {"L": 1.1}).to_dict()
bw.predict(waste, pd.DataFrame({"L": [1.1, None], "W": ["household", None]}), ["Mout", "B"])
bw.decide(bw.example("oil_wildcatter"))
assert list_signatures() == warm, list_signatures() - warm
"""
    subprocess.run([sys.executable, "-c", script, str(corpus)], check=True)
