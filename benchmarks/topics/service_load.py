"""Throughput and latency of the service for 32 clients, each with its own connection, with one and two workers.

The clients are one process on the same machine, so workers gain only if there are cores to spare for it.
"""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import uvloop

import bayeswatch as bw
from bayeswatch.formats import storage
from bayeswatch.formats.wire.messages import SERVICE_NAME, Answer, QueryId
from benchmarks.harness import format_duration
from benchmarks.service_requests import (
    TARGETS,
    build_named_request,
    build_numbered_query,
    generate_cases,
    read_network_message,
)
from benchmarks.timing import measure_seconds
from tests.service.server_process import ServerProcess

CLIENT_COUNT = 32
DURATION_SECONDS = 5
CASE_COUNT = 2000
_CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


@asynccontextmanager
async def connect_grpc(server, _):
    async with grpc.aio.insecure_channel(server.address, _CHANNEL_OPTIONS) as channel:
        ask_net = channel.unary_unary(f"/{SERVICE_NAME}/AskNet", response_deserializer=Answer.FromString)

        async def call(request):
            assert (await ask_net(request)).varAnswers

        yield call


@asynccontextmanager
async def connect_http(server, path):
    """Yield a minimal HTTP client, since a client library would take more CPU time than the server."""
    reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))

    async def call(body):
        writer.write(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200")
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))

    yield call
    writer.close()


async def measure_latencies(connect, server, path, requests, seconds):
    latencies, end = [], time.perf_counter() + seconds

    async def run_client():
        async with connect(server, path) as call:
            while (start := time.perf_counter()) < end:
                await call(requests[len(latencies) % len(requests)])
                latencies.append(time.perf_counter() - start)

    await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))
    return latencies


async def measure_throughput(server, net, cases):
    with bw.Client(server.address) as client:
        network_id = client.store(net)

    def encode_grpc_request(*case):
        return QueryId(id=network_id, query=build_numbered_query(net, *case)).SerializeToString()

    def encode_http_request(*case):
        return json.dumps(build_named_request(*case)).encode()

    for protocol, connect, encode in (
        ("gRPC", connect_grpc, encode_grpc_request),
        ("HTTP", connect_http, encode_http_request),
    ):
        for operation, part_count in (("query", 1), ("explain", 2)):
            load = (
                connect,
                server,
                f"/v1/networks/{network_id}/{operation}",
                [encode(*case[:part_count]) for case in cases],
            )
            await measure_latencies(*load, 0.5)
            before = server.get_cpu_seconds()
            latencies = await measure_latencies(*load, DURATION_SECONDS)
            cost = (server.get_cpu_seconds() - before) / len(latencies)
            median, percentile_99 = map(format_duration, np.percentile(latencies, [50, 99]))
            print(
                f"  {protocol} {operation:<8} {len(latencies) / DURATION_SECONDS:7,.0f} calls/s   median {median:>8}   "
                f"99th percentile {percentile_99:>8}   server's CPU time {format_duration(cost):>8} a call",
                flush=True,
            )


def measure_with_slow_calls(server, net, cases):
    with bw.Client(server.address) as client, grpc.insecure_channel(server.address, _CHANNEL_OPTIONS) as channel:
        network_id = client.store(net)
        slow_request = json.dumps({"ask": "query", "method": "sampling", "samples": 50_000_000}).encode()
        request = QueryId(id=network_id, query={"by_name": slow_request}).SerializeToString()
        for count in (0, 1, 8):
            slow_calls = [channel.unary_unary(f"/{SERVICE_NAME}/AskNet").future(request) for _ in range(count)]
            time.sleep(1)
            latencies = [
                measure_seconds(partial(client.query, network_id, TARGETS, evidence)) for evidence, _ in cases[:500]
            ]
            assert all(call.cancel() for call in slow_calls)
            median, percentile_99 = map(format_duration, np.percentile(latencies, [50, 99]))
            print(f"  one client during {count} slow calls: median {median:>8}   99th percentile {percentile_99:>8}")


def main():
    net = storage.parse(read_network_message("covid"), "pb")
    cases = list(generate_cases(net, np.random.default_rng(), CASE_COUNT))
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        for workers in (1, 2):
            print(f"{CLIENT_COUNT} clients on covid, --workers {workers}")
            with (
                TemporaryDirectory() as directory,
                ServerProcess(Path(directory), "--workers", workers, warm=True) as server,
            ):
                runner.run(measure_throughput(server, net, cases))
                if workers == 1:
                    measure_with_slow_calls(server, net, cases)
    print()
