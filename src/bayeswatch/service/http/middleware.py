"""The ASGI middleware for every request: access control, body limits, error responses and metrics."""

import asyncio
import time
from functools import partial

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bayeswatch import limits
from bayeswatch.service.auth import AccessPolicy
from bayeswatch.service.errors import ShuttingDown, Stalled, Stopped, TooLarge, to_reportable_error
from bayeswatch.service.http.error_responses import build_error_response
from bayeswatch.service.network_manager import NetworkManager

_AUTHENTICATED_PREFIXES = ("/v1/", "/metrics")
_BODY_READ_TIMEOUT_SECONDS = 30


class RequestMiddleware:
    def __init__(self, app: ASGIApp, manager: NetworkManager, access: AccessPolicy) -> None:
        self._app, self._manager, self._access = app, manager, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time, chunks, connection = time.perf_counter(), list[bytes](), scope["state"]["connection"]
        error_type: type[Exception] | None = None
        try:
            self._check_headers(scope)
            # Arming a timeout costs several microseconds, and most bodies have already arrived.
            receive_chunk = partial(_receive_with_timeout, receive) if connection.is_body_pending else receive
            await self._read_body(receive_chunk, chunks)
            buffered_messages: list[Message] = [{"type": "http.request", "body": b"".join(chunks)}]

            async def replay_body() -> Message:
                return buffered_messages.pop() if buffered_messages else await receive()

            await self._app(scope, replay_body, send)
        except asyncio.CancelledError:  # Uvicorn cancels the requests that outlast its shutdown timeout.
            error_type = ShuttingDown
            await build_error_response(ShuttingDown())(scope, receive, send)
        except Exception as exception:
            response, error_type = _report_error(scope.get("call", "a request"), exception)
            await response(scope, receive, send)
        finally:
            self._manager.admission.byte_quota.release(sum(map(len, chunks)))
            connection.pending_response_count -= 1
        if "call" in scope or error_type:
            seconds = time.perf_counter() - start_time
            self._manager.metrics.record_call("http", scope.get("call", "other"), error_type, seconds)

    def _check_headers(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        origin = headers[b"origin"].decode("latin-1") if b"origin" in headers else None
        self._access.check_host_and_origin(headers.get(b"host", b"").decode("latin-1"), origin, scope["server"][0])
        if scope["path"].startswith(_AUTHENTICATED_PREFIXES):
            self._access.check_token(headers.get(b"authorization", b"").decode("latin-1"))
        _check_size(int(headers.get(b"content-length", 0)))

    async def _read_body(self, receive: Receive, chunks: list[bytes]) -> None:
        """Append the body to `chunks`, acquiring byte quota for each chunk. The caller releases the quota."""
        size_bytes, has_more = 0, True
        while has_more:
            message = await receive()
            if message["type"] != "http.request":
                raise Stopped("the client disconnected")
            chunk, has_more = message["body"], message["more_body"]
            _check_size(size_bytes := size_bytes + len(chunk))
            self._manager.admission.byte_quota.acquire(len(chunk))
            chunks.append(chunk)


async def _receive_with_timeout(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(_BODY_READ_TIMEOUT_SECONDS):
            return await receive()
    except TimeoutError:
        raise Stalled(f"the request body stalled for {_BODY_READ_TIMEOUT_SECONDS} seconds") from None


def _report_error(call_name: str, exception: Exception) -> tuple[ASGIApp, type[Exception]]:
    error = to_reportable_error(call_name, exception)
    return build_error_response(error), type(error)


def _check_size(size_bytes: int) -> None:
    if size_bytes > limits.MAX_MESSAGE_BYTES:
        raise TooLarge(f"the request has more than the limit of {limits.MAX_MESSAGE_BYTES:,} bytes")
