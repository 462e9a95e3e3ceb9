"""The command that runs the service."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from bayeswatch import limits
from bayeswatch.cli.options import Repeated
from bayeswatch.errors import ServiceError
lazy from bayeswatch.service.server import Server
lazy from bayeswatch.service.workers import run_server


def run_service(
    port: Annotated[int, Option(min=0, max=65535, help="The port for gRPC; 0 picks a free one.")] = 7003,
    http_port: Annotated[int | None, Option(min=0, max=65535, help="The port for JSON, metrics and UI.")] = None,
    store: Annotated[
        str, Option(envvar="BAYESWATCH_STORE", help="A SQLite file, or a URL like postgresql://user@host/database.")
    ] = "nets.db",
    workers: Annotated[int, Option(min=1, max=1024, help="Processes that share the ports and the store.")] = 1,
    host: Annotated[str, Option(help="Any address but loopback needs a token or --behind-proxy.")] = "127.0.0.1",
    token_file: Annotated[Path | None, Option(help="Holds the bearer token. Or set BAYESWATCH_TOKEN.")] = None,
    behind_proxy: Annotated[bool, Option("--behind-proxy", help="A proxy in front checks every caller.")] = False,
    allow_host: Annotated[Repeated, Option(metavar="NAME", help="A further Host header to accept. Repeatable.")] = None,
    tls_cert: Annotated[Path | None, Option(help="The certificate chain, in PEM form.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key.")] = None,
    repair: Annotated[bool, Option("--repair", help="Repair invalid CPTs, and log each change.")] = False,
    warm: Annotated[bool, Option(help="Prepare every kernel before health checks pass.")] = True,
    timeout: Annotated[float, Option(min=0.01, help="The timeout of a call, in seconds.")] = limits.MAX_CALL_SECONDS,
    max_message_bytes: Annotated[
        int, Option(min=1024, max=2**30, help="Reject a larger request.")
    ] = limits.MAX_MESSAGE_BYTES,
    max_stored_bytes: Annotated[
        int, Option(min=0, help="Reject a network that would take the store above this.")
    ] = limits.MAX_STORED_BYTES,
    max_work: Annotated[
        float, Option(min=1e6, help="Reject a query that takes more multiplications.")
    ] = limits.MAX_WORK,
    max_waiting_calls: Annotated[
        int, Option(min=1, max=10_000, help="Reject a call when a worker holds this many.")
    ] = limits.MAX_WAITING_CALLS,
    max_loaded: Annotated[int, Option(min=1, help="Networks that a worker keeps in memory.")] = limits.LOADED_NETWORKS,
    max_nodes: Annotated[int | None, Option(min=1, help="Reject a network with more variables.")] = None,
    max_states: Annotated[int | None, Option(min=1, help="Reject a variable with more states.")] = None,
    max_parents: Annotated[int | None, Option(min=0, help="Reject a variable with more parents.")] = None,
) -> None:
    """Store networks and answer queries over gRPC and HTTP, until Ctrl-C or SIGTERM."""
    # prometheus_client reads these on import, and would resume from the files of earlier runs.
    for name in ("PROMETHEUS_MULTIPROC_DIR", "prometheus_multiproc_dir"):
        os.environ.pop(name, None)

    server = Server(
        port,
        store,
        http_port=http_port,
        host=host,
        token=_read_token(token_file),
        behind_proxy=behind_proxy,
        allowed_hosts=allow_host or (),
        tls_cert=tls_cert,
        tls_key=tls_key,
        repair=repair,
        warm=warm,
        max_nodes=max_nodes,
        max_states=max_states,
        max_parents=max_parents,
    )
    changed_limits = {
        "MAX_CALL_SECONDS": timeout,
        "MAX_MESSAGE_BYTES": max_message_bytes,
        "MAX_QUESTION_BYTES": max_message_bytes,
        "MAX_STORED_BYTES": max_stored_bytes,
        "MAX_WORK": max_work,
        "MAX_WAITING_CALLS": max_waiting_calls,
        "LOADED_NETWORKS": max_loaded,
    }

    def print_addresses() -> None:
        print(f"Serving on {server.address}" + ("" if http_port is None else f" and {server.url}"), flush=True)

    run_server(server, workers, changed_limits, print_addresses)


def _read_token(token_file: Path | None) -> str | None:
    """Return the token from a file or the environment. It is never an argument, which other users could read."""
    if token_file is None:
        return os.environ.get("BAYESWATCH_TOKEN")
    try:
        return token_file.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise ServiceError(f"cannot read the token in {token_file}: {error.strerror}") from None
