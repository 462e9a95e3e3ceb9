"""gRPC's health service. It needs no token, so its callers must not be able to exhaust threads or memory.

gRPC's own servicer can block every call: it sends under a lock that the server's thread takes when a watcher leaves.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from bayeswatch.formats.wire.messages import SERVICE_NAME

MAX_PENDING_CHECKS = 8
"""Checks whose request has not arrived. Each holds a thread, so the oldest of any more is cancelled."""
_GRACE_SECONDS = 1.0

_SERVICES = health.OVERALL_HEALTH, SERVICE_NAME


class _Watcher:
    def __init__(self, get_status: Callable[[], Any], send: Callable[[Any], None]) -> None:
        self._get_status, self._send, self._last_sent_status = get_status, send, None
        self._lock = threading.Lock()

    def send_update(self) -> None:
        with self._lock:
            if (status := self._get_status()) != self._last_sent_status:
                self._last_sent_status = status
                self._send(HealthCheckResponse(status=status))


class HealthServicer:
    def __init__(self) -> None:
        self._status: Any = HealthCheckResponse.NOT_SERVING
        self._is_stopping = False
        self._watchers: set[_Watcher] = set()
        self._pending_timers: list[threading.Timer] = []
        self._lock = threading.Lock()

    def announce_ready(self) -> None:
        self._status = HealthCheckResponse.SERVING
        self._notify_watchers()

    def announce_stop(self) -> None:
        self._is_stopping = True
        self._notify_watchers()

    def build_handler(self) -> grpc.GenericRpcHandler:
        """Return the handler. It takes requests as streams, since gRPC would wait indefinitely for a unary request."""

        def check(requests: Iterator[bytes], context: Any) -> Any:
            if not self._is_supported_service(requests, context):
                context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service")
            return HealthCheckResponse(status=self._get_status())

        def watch(requests: Iterator[bytes], context: Any, send: Any = None) -> Any:
            is_supported = self._is_supported_service(requests, context)
            watcher = _Watcher(self._get_status if is_supported else lambda: HealthCheckResponse.SERVICE_UNKNOWN, send)
            self._watchers.add(watcher)
            if not context.add_callback(lambda: self._watchers.discard(watcher)):
                self._watchers.discard(watcher)
            watcher.send_update()

        watch.experimental_non_blocking = True  # type: ignore[attr-defined]
        encode = HealthCheckResponse.SerializeToString
        methods: dict[str, Any] = {
            "Check": grpc.stream_unary_rpc_method_handler(check, response_serializer=encode),
            "Watch": grpc.stream_stream_rpc_method_handler(watch, response_serializer=encode),
        }
        return grpc.method_handlers_generic_handler(health.SERVICE_NAME, methods)

    def _is_supported_service(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bool:
        cancel_timer = threading.Timer(_GRACE_SECONDS, context.cancel)
        with self._lock:
            self._pending_timers.append(cancel_timer)
            if len(self._pending_timers) > MAX_PENDING_CHECKS:
                self._pending_timers.pop(0).start()
        try:
            service = HealthCheckRequest.FromString(next(requests)).service
        except StopIteration, DecodeError:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "expected a HealthCheckRequest")
        finally:
            with self._lock:
                self._pending_timers = [timer for timer in self._pending_timers if timer is not cancel_timer]
            cancel_timer.cancel()
        return service in _SERVICES

    def _get_status(self) -> Any:
        return HealthCheckResponse.NOT_SERVING if self._is_stopping else self._status

    def _notify_watchers(self) -> None:
        """Send the status from another thread, so that a stalled watcher cannot block start-up or shutdown."""

        def send_updates() -> None:
            for watcher in self._watchers.copy():
                watcher.send_update()

        thread = threading.Thread(target=send_updates, daemon=True)
        thread.start()
        thread.join(_GRACE_SECONDS)
