"""The gRPC server, with health checks and reflection."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from socket import socket
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from bayeswatch import limits
from bayeswatch.errors import ServiceError
from bayeswatch.formats.wire.messages import SERVICE_NAME, Id
from bayeswatch.service.auth import AccessPolicy
from bayeswatch.service.errors import Unauthenticated
from bayeswatch.service.grpc_api.health import HealthServicer
from bayeswatch.service.grpc_api.servicer import build_handler
from bayeswatch.service.network_manager import NetworkManager
from bayeswatch.service.sockets import format_authority

# Health checks and rejections need threads too.
_SPARE_THREADS = 32


class GrpcListener:
    def __init__(self, manager: NetworkManager, access: AccessPolicy, bound_socket: socket, shared: bool) -> None:
        max_calls = limits.MAX_WAITING_CALLS + _SPARE_THREADS
        self._executor = ThreadPoolExecutor(max_calls, "bayeswatch-grpc")
        self._health = HealthServicer()
        self._server = grpc.server(
            self._executor,
            [build_handler(manager), self._health.build_handler()],
            [_TokenInterceptor(manager, access)] if access.token else [],
            [
                # By default, any two servers would share a port and each get some of the calls.
                ("grpc.so_reuseport", int(shared)),
                ("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES),
                # A client that disappears during a request would otherwise hold a thread for two hours.
                ("grpc.keepalive_time_ms", 60_000),
            ],
            maximum_concurrent_rpcs=max_calls,
        )
        services = SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(services, self._server, _build_descriptor_pool())
        address = format_authority(*bound_socket.getsockname()[:2])
        bound_socket.close()  # gRPC cannot adopt an existing socket.
        try:
            if tls := access.tls:
                pair = tls.key.read_bytes(), tls.certificate.read_bytes()
                self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            else:
                self._server.add_insecure_port(address)
        except RuntimeError:
            raise ServiceError(f"cannot listen on {address}; another program may have taken it") from None
        self._server.start()

    def announce_ready(self) -> None:
        self._health.announce_ready()

    def stop(self, grace_seconds: float) -> None:
        self._health.announce_stop()
        self._stopped = self._server.stop(grace_seconds)

    def join(self) -> None:
        self._stopped.wait()
        self._executor.shutdown()


class _TokenInterceptor(grpc.ServerInterceptor):
    """Requires the token for every call except health checks."""

    def __init__(self, manager: NetworkManager, access: AccessPolicy) -> None:
        self._manager, self._access = manager, access

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        try:
            if not handler_call_details.method.startswith(f"/{health.SERVICE_NAME}/"):
                self._access.check_token(dict(handler_call_details.invocation_metadata).get("authorization", ""))
        except Unauthenticated as error:
            self._manager.metrics.record_call("grpc", "other", Unauthenticated, 0)
            rejection = grpc.StatusCode.UNAUTHENTICATED, str(error)
            # As a stream, the request is rejected without being read.
            return grpc.stream_unary_rpc_method_handler(lambda _, context: context.abort(*rejection))
        return continuation(handler_call_details)


def _build_descriptor_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in (Id.DESCRIPTOR.file, health_pb2.DESCRIPTOR, reflection_pb2.DESCRIPTOR):
        pool.AddSerializedFile(file.serialized_pb)
    return pool
