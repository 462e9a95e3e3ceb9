"""The in-process server: a store, a network manager, and the gRPC and HTTP listeners."""

import logging
import os
import socket
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol, Self

from bayeswatch.errors import Parameter, ServiceError
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.network import Network
from bayeswatch.service.auth import AccessPolicy, TlsConfig, is_loopback, parse_host_name, validate_token
from bayeswatch.service.network_manager import NetworkManager
from bayeswatch.service.request_limits import ComplexityLimits
from bayeswatch.service.sockets import create_listening_socket, format_authority, resolve_host
from bayeswatch.service.store import open_store
lazy from bayeswatch.service.grpc_api.server import GrpcListener
lazy from bayeswatch.service.http.server import HttpListener
lazy from bayeswatch.service.warmup import warm_up

SHUTDOWN_GRACE_SECONDS = 10
_CANCELLATION_SECONDS = 1
"""Time for cancelled calls to send their error, after which the listeners abort those that remain."""

_logger = logging.getLogger(__package__)


class Listener(Protocol):
    def announce_ready(self) -> None:
        """Make health checks pass."""

    def stop(self, grace_seconds: float) -> None:
        """Stop accepting calls, and abort those still in progress after `grace_seconds`."""

    def join(self) -> None:
        """Wait until the last call has ended."""


@dataclass(eq=False)
class Server:
    """The service, running in this process for the duration of a `with` block.

    The options correspond to those of `bayeswatch serve`. The other limits are read from `bayeswatch.limits`.

    Args:
        port: The gRPC port. 0 picks a free port, and None disables gRPC.
        store: The path of a SQLite file, or a PostgreSQL URL. If None, networks are kept in memory until the server
            stops.
        http_port: The port for the JSON API, health checks, metrics and the web UI. 0 picks a free port, and None
            disables HTTP.
        host: The address or host name to listen on. Any address but loopback requires `token` or `behind_proxy`.
        token: The bearer token that clients must send: 16 to 1,024 ASCII characters without spaces.
        behind_proxy: Whether a reverse proxy authenticates every client, and nothing else can reach the ports.
        allowed_hosts: Further host names to accept in the Host and Origin headers of HTTP requests.
        tls_cert: The path of a PEM certificate chain, for both protocols. Requires `tls_key`.
        tls_key: The path of the certificate's PEM private key, which must have no passphrase.
        repair: Whether to repair invalid CPTs in new networks, as `load(repair=True)` does.
        max_nodes: The maximum number of variables in a new network, or None for no limit.
        max_states: The maximum number of states of a variable in a new network, or None for no limit.
        max_parents: The maximum number of parents of a variable in a new network, or None for no limit.
        warm: Whether to compile or load every kernel at start-up, rather than during the first call that needs it.

    Raises:
        ServiceError: An option is invalid, or `host` is not loopback and has neither `token` nor `behind_proxy`.
            On entering the `with` block: a port is in use, or the store cannot be opened.
    """

    port: int | None = 0
    store: str | os.PathLike[str] | None = field(default=None, repr=False)
    _: KW_ONLY
    http_port: int | None = None
    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    behind_proxy: bool = False
    allowed_hosts: Collection[str] = ()
    tls_cert: str | os.PathLike[str] | None = None
    tls_key: str | os.PathLike[str] | None = None
    repair: bool = False
    max_nodes: int | None = None
    max_states: int | None = None
    max_parents: int | None = None
    warm: bool = True

    def __post_init__(self) -> None:
        if self.port is None and self.http_port is None:
            raise ServiceError(t"a server needs a port, an {Parameter('http_port')} or both")
        self._ip = resolve_host(self.host)
        names = [self.allowed_hosts] if isinstance(self.allowed_hosts, str) else list(self.allowed_hosts)
        for name in names:
            if not parse_host_name(name):
                raise ServiceError(f"{name!r} is not a host name; give one like nets.example.org, with no scheme")
        tls, allowed_hosts = TlsConfig.from_paths(self.tls_cert, self.tls_key), frozenset(map(parse_host_name, names))
        self._access = AccessPolicy(validate_token(self.token), allowed_hosts, tls, self.host.lower())
        if not (is_loopback(self._ip) or self.behind_proxy):
            if self.token is None:
                raise ServiceError(
                    f"other machines could reach {self.host}, so it needs a token (--token-file or BAYESWATCH_TOKEN), "
                    "or --behind-proxy if a proxy in front checks every caller"
                )
            if tls is None:
                _logger.warning("without --tls-cert, the token and the evidence in requests are sent unencrypted")

    @property
    def address(self) -> str:
        """The gRPC address for `Client`: `host:port`, or `grpcs://host:port` with TLS.

        Raises:
            ServiceError: `port` is None, or is 0 and the server has not been started.
        """
        return ("grpcs://" if self._access.tls else "") + self._format_authority(self.port, "port")

    @property
    def url(self) -> str:
        """The base URL of the JSON API and the web UI.

        Raises:
            ServiceError: `http_port` is None, or is 0 and the server has not been started.
        """
        return ("https://" if self._access.tls else "http://") + self._format_authority(self.http_port, "http_port")

    def add(self, net: Network | DynamicNetwork) -> str:
        """Store a network on the running server, without a client.

        Args:
            net: The network. It is not checked against `max_nodes`, `max_states` or `max_parents`.

        Returns:
            The id by which clients query the network.

        Raises:
            ServiceError: The store is full or unavailable.
        """
        return self._manager.store_network(net)

    def __enter__(self) -> Self:
        return self.start(shared=False)

    def __exit__(self, *_: object) -> None:
        """Stop accepting calls, and give those in progress `SHUTDOWN_GRACE_SECONDS` to finish."""
        self._resources.close()

    def start(self, shared: bool) -> Self:
        """Start serving. Entering the `with` block calls this, and leaving it stops the server.

        Args:
            shared: Whether this is one of several workers that share their ports and metrics.

        Returns:
            The server itself.

        Raises:
            ServiceError: A port is in use, or the store cannot be opened.
        """
        with ExitStack() as resources:
            # Bind first: a port in use then fails early, and with the OS's reason, which gRPC does not report.
            grpc_socket, http_socket = self.bind_ports(resources, shared)
            store = open_store(self.store)
            resources.callback(store.close)
            complexity = ComplexityLimits(self.max_nodes, self.max_states, self.max_parents)
            self._manager = NetworkManager(store, self.repair, complexity, is_worker=shared)
            listeners: list[Listener] = []
            resources.callback(_drain_listeners, self._manager, listeners)
            if grpc_socket:
                listeners.append(GrpcListener(self._manager, self._access, grpc_socket, shared))
            if http_socket:
                listeners.append(HttpListener(self._manager, self._access, http_socket))
            if self.warm:
                warm_up()
            for listener in listeners:
                listener.announce_ready()
            self._resources = resources.pop_all()
        return self

    def bind_ports(self, exit_stack: ExitStack, shared: bool = False) -> list[socket.socket | None]:
        """Bind the listening sockets, as `start` does, and replace a port of 0 by the port that the OS picked.

        Args:
            exit_stack: The stack that closes the sockets.
            shared: Whether other workers may bind the same ports.

        Returns:
            The gRPC socket and the HTTP socket, with None for a disabled protocol.

        Raises:
            ServiceError: A port is in use or invalid.
        """
        sockets = [
            None if port is None else exit_stack.enter_context(create_listening_socket(self._ip, port, shared))
            for port in (self.port, self.http_port)
        ]
        self.port, self.http_port = (bound.getsockname()[1] if bound else None for bound in sockets)
        return sockets

    def _format_authority(self, port: int | None, option: str) -> str:
        if not port:
            raise ServiceError(f"the server has {'not been started' if port == 0 else f'no {option}'}")
        return format_authority(self.host.strip("[]"), port)


def _drain_listeners(manager: NetworkManager, listeners: list[Listener]) -> None:
    manager.admission.shutdown_deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
    for listener in reversed(listeners):  # gRPC is last, since it may block while it notifies health watchers.
        listener.stop(SHUTDOWN_GRACE_SECONDS + _CANCELLATION_SECONDS)
    for listener in listeners:
        listener.join()
