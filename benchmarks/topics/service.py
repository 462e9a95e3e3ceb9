"""S7: calls to the service on covid, against empty gRPC and HTTP calls. Each server runs in its own process."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import grpc
import numpy as np

import bayeswatch as bw
from bayeswatch.formats import storage
from bayeswatch.formats.wire.messages import SERVICE_NAME, Answer, BayesianNetwork, Id, QueryId, UndecodedNetworkQuery
from benchmarks.harness import ROOT, format_duration
from benchmarks.service_requests import (
    MONITORED_VARIABLE,
    TARGETS,
    build_named_request,
    build_numbered_query,
    generate_cases,
    read_network_message,
)
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds
from tests.service import infrastructure
from tests.service.server_process import ServerProcess

CALL_COUNT = 600
ROUND_COUNT = 30


@contextmanager
def start_empty_server():
    command = [sys.executable, "-m", "benchmarks.peers.empty_server"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()
        finally:
            process.kill()


def create_grpc_method(address, name, response=Answer):
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    return channel.unary_unary(
        f"/{SERVICE_NAME}/{name}", lambda request: request.SerializeToString(), response.FromString
    )


def create_http_method(url, path):
    connection = HTTPConnection(url.removeprefix("http://"))

    def post(request):
        connection.request("POST", path, json.dumps(request).encode(), {"Content-Type": "application/json"})
        return json.loads(connection.getresponse().read())

    return post


def check_grpc_response(net, evidence, pulse, answer):
    assert not answer.error_msg, answer.error_msg
    series = {MONITORED_VARIABLE: pulse} if answer.explanations else None
    expected = bw.query(net, TARGETS, evidence, series=series)
    for target, actual in zip(TARGETS, answer.varAnswers, strict=True):
        assert np.allclose(
            [state.probability for state in actual.varStates], list(expected[target].values()), atol=1e-6
        )
    for target, actual in zip(TARGETS, answer.explanations, strict=False):
        effects = bw.explain(net, target, evidence, series=series)[target]
        assert all(
            abs(effects[net.variables[state.state_num]] - state.probability) < 1e-6 for state in actual.varStates
        )


def check_http_response(net, evidence, pulse, response):
    series = {MONITORED_VARIABLE: pulse} if response["anomalies"] else None
    for target, actual in response["posteriors"].items():
        assert np.allclose(list(actual.values()), list(bw.query(net, target, evidence, series=series)[target].values()))
        if series:
            effects = bw.explain(net, target, evidence, series=series)[target]
            assert all(
                abs(effects[name] - effect) < 1e-9 for name, effect in response["targets"][target]["effects"].items()
            )


def compare_with_empty_call(label, call, requests, call_empty):
    """Return the responses and the ratio of median times. The calls alternate in batches, so both see the same load."""
    durations, empty_durations, responses = [], [], []
    for batch in np.array_split(np.arange(len(requests)), ROUND_COUNT):
        for _ in batch:
            start = time.perf_counter()
            call_empty()
            empty_durations.append(time.perf_counter() - start)
        for index in batch:
            start = time.perf_counter()
            responses.append(call(requests[index]))
            durations.append(time.perf_counter() - start)
    ratio = median(durations) / median(empty_durations)
    summary = f"{format_duration(median(durations)):>9}   empty call {format_duration(median(empty_durations)):>9}"
    print(f"  {label:<48} {summary}  {ratio:5.1f}× its time", flush=True)
    return responses, ratio


def measure_calls(server, empty_address, empty_url, ratios):
    content = read_network_message("covid")
    net, rng = storage.parse(content, "pb"), np.random.default_rng()
    network_id = create_grpc_method(server.address, "StartNet", Id)(BayesianNetwork.FromString(content)).id
    empty_grpc = partial(create_grpc_method(empty_address, "AskNet"), QueryId())
    empty_post = partial(create_http_method(empty_url, "/"), {})

    def build_stored_request(*case):
        return QueryId(id=network_id, query=build_numbered_query(net, *case))

    def build_stateless_request(evidence, _):
        return UndecodedNetworkQuery(bayesianNetwork=[content], query=build_numbered_query(net, evidence))

    def without_series(build_request):
        return lambda evidence, _: build_request(evidence)

    def build_sentence_request(*case):
        return build_named_request(*case) | {"causes": 5}

    ask_net, stateless_net = (create_grpc_method(server.address, name) for name in ("AskNet", "StatelessNet"))
    post_query = create_http_method(server.url, f"/v1/networks/{network_id}/query")
    post_explain = create_http_method(server.url, f"/v1/networks/{network_id}/explain")
    for label, call, build_request, target in (
        ("AskNet: 15 observed, 5 targets", ask_net, without_series(build_stored_request), "grpc query"),
        ("AskNet: also 3 explained, and 336 readings", ask_net, build_stored_request, "grpc explain"),
        ("StatelessNet: 15 observed, 5 targets", stateless_net, build_stateless_request, None),
        ("HTTP query: 15 observed, 5 targets", post_query, without_series(build_named_request), "http query"),
        ("HTTP explain: 3 targets, 336 readings", post_explain, build_named_request, "http explain"),
        ("HTTP explain: also 5 sentences each", post_explain, build_sentence_request, None),
    ):
        empty, verify = (
            (empty_post, check_http_response) if label.startswith("HTTP") else (empty_grpc, check_grpc_response)
        )
        cases = list(generate_cases(net, rng, CALL_COUNT))
        responses, ratio = compare_with_empty_call(label, call, [build_request(*case) for case in cases], empty)
        if target:
            ratios[target].append(ratio)
        for case, response in zip(cases, responses, strict=True):
            verify(net, *case, response)

    def query(client, case):
        return client.query(network_id, TARGETS, case[0])

    def explain(client, case):
        return client.explain(network_id, TARGETS[:3], case[0], series={MONITORED_VARIABLE: case[1]})

    for protocol, address, empty in (("gRPC", server.address, empty_grpc), ("HTTP", server.url, empty_post)):
        with bw.Client(address) as client:
            for call_client in (query, explain):
                cases = list(generate_cases(net, rng, CALL_COUNT))
                compare_with_empty_call(
                    f"Client.{call_client.__name__} over {protocol}", partial(call_client, client), cases, empty
                )


def main():
    ratios = defaultdict(list)
    for kind in infrastructure.STORE_KINDS:
        print(f"The service on covid, over loopback, with {kind}")
        with (
            TemporaryDirectory() as directory,
            infrastructure.create_store(kind, Path(directory)) as store,
            ServerProcess(Path(directory), store=store, warm=True) as server,
            start_empty_server() as empty,
        ):
            measure_calls(server, *empty, ratios)
    for name in ("covid", "longevity"):
        seconds = measure_median_seconds(partial(storage.parse, read_network_message(name), "pb"), budget_seconds=1)
        print(f"  {f'Parsing an uncached message: {name}':<48} {format_duration(seconds):>9}")
    for target, target_ratios in ratios.items():
        check_target(target, target_ratios)
