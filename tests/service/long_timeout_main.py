"""The `bayeswatch` command, with timeouts that are longer than any test. Workers import this file too."""

import runpy

from bayeswatch.service import server
from bayeswatch.service.store import backends

backends.LOCK_TIMEOUT_SECONDS = server.SHUTDOWN_GRACE_SECONDS = 600

if __name__ == "__main__":
    runpy.run_module("bayeswatch", run_name="__main__")
