"""The main loop of `bayeswatch serve`: one process, or a pool of workers that share the ports and the store."""

import ctypes
import gc
import logging
import multiprocessing
import os
import platform
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from typing import Any

from prometheus_client.multiprocess import mark_process_dead

from bayeswatch import limits
from bayeswatch.errors import BayeswatchError, ServiceError
from bayeswatch.service.metrics import MULTIPROCESS_DIRECTORY_VARIABLE
from bayeswatch.service.server import Server
from bayeswatch.service.shutdown import wait_for_stop_signal
from bayeswatch.service.store import open_store
lazy from bayeswatch.service.grpc_api.server import GrpcListener
lazy from bayeswatch.service.http.server import HttpListener
lazy from bayeswatch.service.store.database import DatabaseStore

type _Limits = Mapping[str, float]
"""Values for attributes of `bayeswatch.limits`, by name."""

_logger = logging.getLogger(__package__)
_RESTART_DELAY_SECONDS = 1
_GIL_SWITCH_INTERVAL_SECONDS = 0.001
_M_ARENA_MAX = -8


def run_server(server: Server, worker_count: int, limit_overrides: _Limits, on_ready: Callable[[], object]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` is called once every worker has warmed up."""
    _configure_process(limit_overrides)
    if worker_count == 1:
        with server:
            _tune_interpreter()
            wait_for_stop_signal(on_ready)
        return
    if sys.platform != "linux":
        raise ServiceError("only Linux shares connections among workers; run several servers on one store instead")
    with ExitStack() as resources:
        with ExitStack() as ports:
            # Bind exclusively first, since SO_REUSEPORT would let the workers share a port with another service.
            server.bind_ports(ports)
            open_store(server.store).close()
            metrics_directory = resources.enter_context(TemporaryDirectory(prefix="bayeswatch-metrics-"))
            os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = metrics_directory
            worker_limits = {**limit_overrides, "THREADS": max(1, limits.THREADS // worker_count)}
            pool = resources.enter_context(closing(_WorkerPool(server, worker_limits, worker_count)))
            pool.wait_for_reports()
        pool.start_listening()
        pool.wait_for_reports()
        wait_for_stop_signal(on_ready, pool.restart_dead_workers)


class _WorkerPool:
    """Each worker reports over its pipe when it can listen, waits for a reply, and reports again when it is warm."""

    def __init__(self, server: Server, limit_overrides: _Limits, worker_count: int) -> None:
        self._arguments = server, limit_overrides
        self._workers = [self._spawn_worker() for _ in range(worker_count)]

    def wait_for_reports(self) -> None:
        for _, pipe in self._workers:
            try:
                error_message = pipe.recv()
            except EOFError, ConnectionError:
                error_message = "a worker exited during start-up"
            if error_message:
                raise ServiceError(error_message)

    def start_listening(self) -> None:
        for _, pipe in self._workers:
            pipe.send(None)

    def restart_dead_workers(self) -> None:
        for index, (process, pipe) in enumerate(self._workers):
            if not process.is_alive():
                _logger.error("worker %d ended with status %d; starting another", process.pid, process.exitcode)
                mark_process_dead(process.pid)  # type: ignore[no-untyped-call]
                pipe.close()
                time.sleep(_RESTART_DELAY_SECONDS)
                self._workers[index] = self._spawn_worker()
                self._workers[index][1].send(None)

    def close(self) -> None:
        for process, _ in self._workers:
            process.terminate()
        for process, _ in self._workers:
            process.join()

    def _spawn_worker(self) -> tuple[BaseProcess, Connection[Any, Any]]:
        context = multiprocessing.get_context("spawn")
        parent_connection, child_connection = context.Pipe()
        arguments = *self._arguments, child_connection
        process = context.Process(target=_run_worker, args=arguments, name="bayeswatch-worker")
        with child_connection:
            process.start()
        return process, parent_connection


def _run_worker(server: Server, limit_overrides: _Limits, pipe: Connection[Any, Any]) -> None:
    # A terminal or a service manager signals the whole process group. Only the parent acts on a second signal.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _configure_process(limit_overrides)
    # A worker receives connections as soon as it listens, so the slow lazy imports are resolved first.
    _ = DatabaseStore, GrpcListener, None if server.http_port is None else HttpListener
    pipe.send(None)
    pipe.recv()
    try:
        with ExitStack() as resources:
            resources.push(server.start(shared=True))
            _tune_interpreter()
            wait_for_stop_signal(lambda: pipe.send(None), ignore_repeats=True)
    except BayeswatchError as error:
        _logger.error("a worker cannot start: %s", error)
        with suppress(OSError):
            pipe.send(str(error))
        sys.exit(1)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _configure_process(limit_overrides: _Limits) -> None:
    vars(limits).update(limit_overrides)
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s", force=True)
    logging.getLogger("bayeswatch").setLevel(logging.INFO)
    warnings.simplefilter("ignore")  # Their text may quote a request.
    if platform.libc_ver()[0] == "glibc":
        # With one malloc arena per thread, a call cannot reuse what another freed, and resident memory grows.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _tune_interpreter() -> None:
    # Imported objects are never freed, and traversing them in a garbage collection would pause every call.
    gc.freeze()
    gc.set_threshold(2000, 10, 10)
    # A fast call acquires the GIL several times, and each time waits this long if another is parsing a large file.
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
