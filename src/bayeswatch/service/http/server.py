"""The HTTP listener: a Uvicorn server whose event loop runs on its own thread."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import uvicorn

from bayeswatch import limits
from bayeswatch.errors import ServiceError
from bayeswatch.service.auth import AccessPolicy
from bayeswatch.service.http.app import HttpApplication
from bayeswatch.service.http.protocol import HeaderLimitProtocol
from bayeswatch.service.network_manager import NetworkManager

# Longer than the idle timeout of load balancers, so that they close an idle connection first.
_KEEP_ALIVE_SECONDS = 75


class HttpListener:
    def __init__(self, manager: NetworkManager, access: AccessPolicy, listening_socket: socket.socket) -> None:
        self._executor = ThreadPoolExecutor(limits.MAX_WAITING_CALLS, "bayeswatch-http")
        self._app = HttpApplication(manager, access, self._executor)
        config = uvicorn.Config(
            self._app,
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # Paths contain network ids.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            ssl_certfile=access.tls.certificate if access.tls else None,
            ssl_keyfile=access.tls.key if access.tls else None,
        )
        config.load()
        protocol_factory = partial(HeaderLimitProtocol, config.http_protocol_class)
        config.http_protocol_class = protocol_factory  # type: ignore[assignment]
        self._server = uvicorn.Server(config)
        serve = partial(self._server.run, [listening_socket])
        self._thread = threading.Thread(target=serve, name="bayeswatch-loop", daemon=True)
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise ServiceError("the HTTP server could not start")
            time.sleep(0.002)

    def announce_ready(self) -> None:
        self._app.state.serving = True

    def stop(self, grace_seconds: float) -> None:
        self._app.state.serving = False
        self._server.config.timeout_graceful_shutdown = round(grace_seconds)
        self._server.should_exit = True

    def join(self) -> None:
        self._thread.join()
        self._executor.shutdown()
