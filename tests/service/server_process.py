"""`bayeswatch serve` as a subprocess, and helpers that poll it."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import urllib3
from prometheus_client.parser import text_string_to_metric_families

SERVE_COMMAND = [sys.executable, "-m", "bayeswatch", "serve"]
LONG_TIMEOUT_COMMAND = [sys.executable, str(Path(__file__).with_name("long_timeout_main.py")), "serve"]
TIMEOUT_SECONDS = 600
"""Only ends a test that would otherwise hang."""
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "BAYESWATCH_TOKEN"}

# The default timeout of `urllib3.request` is three seconds.
fetch = partial(urllib3.request, timeout=TIMEOUT_SECONDS, retries=False)


class ServerProcess:
    """A server with gRPC and HTTP on free ports, unless `options` override the ports."""

    def __init__(self, directory, *options, store=None, warm=False, command=SERVE_COMMAND):
        self.store, self._log_path = store or directory / "nets.db", directory / "log.txt"
        self._command = [*command, "--port", "0", "--http-port", "0", "--store", str(self.store), *map(str, options)]
        self._command += [] if warm else ["--no-warm"]

    def __enter__(self):
        with self._log_path.open("a") as log:
            self._process = subprocess.Popen(
                self._command, stdout=subprocess.PIPE, stderr=log, text=True, env=ENVIRONMENT
            )
        try:
            ready_line = self._process.stdout.readline()
            assert ready_line.startswith("Serving on "), self.read_log()
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        self.address, _, self.url = ready_line.split()[-3:]
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGTERM)

    def send_signal(self, signal_number):
        self._process.send_signal(signal_number)

    def stop(self, signal_number=None):
        """Send `signal_number`, if any, wait for the process to exit, and return its exit status."""
        if signal_number:
            self.send_signal(signal_number)
        self._process.stdout.close()
        return self._process.wait(TIMEOUT_SECONDS)

    def list_processes(self):
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children()]

    def list_workers(self):
        workers = []
        for process in self.list_processes()[1:]:
            with suppress(psutil.Error):
                workers += [process] * ("--multiprocessing-fork" in process.cmdline())
        return workers

    def get_resident_bytes(self):
        return sum(process.memory_info().rss for process in self.list_processes())

    def get_cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.list_processes())

    def read_log(self):
        return self._log_path.read_text()

    def read_stored_ids(self):
        with closing(sqlite3.connect(self.store)) as database:
            return {row[0] for row in database.execute("SELECT id FROM bayeswatch_networks")}


def wait_until(condition):
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.01)
    return result


def read_metric(url, name, **labels):
    """Return the sum of the samples of metric `name` that have `labels`."""
    families = text_string_to_metric_families(fetch("GET", f"{url}/metrics").data.decode())
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
