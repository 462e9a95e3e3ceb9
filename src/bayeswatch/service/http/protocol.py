"""An asyncio protocol that wraps Uvicorn's HTTP/1.1 protocol and adds three protections that Uvicorn lacks.

- A limit on the size of a request's headers, which Uvicorn would buffer without bound.
- A timeout on the headers, which Uvicorn would wait for indefinitely.
- Upgrade offers are ignored. Java's client and `curl --http2` send them, and Uvicorn would drop the request's body.

The wrapper finds the boundaries of headers and bodies with a parser of its own, so it reads no state of Uvicorn's.
"""

import asyncio
import re
from collections.abc import Callable
from email.utils import formatdate
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

_MAX_HEADER_BYTES = 2**16
_HEADER_TIMEOUT_SECONDS = 30
_UPGRADE_HEADER = re.compile(rb"\n(?i:upgrade)(?=:)")


class HeaderLimitProtocol(asyncio.Protocol):
    """One connection. The application finds it in `scope["state"]["connection"]`."""

    def __init__(self, create_protocol: Callable[..., asyncio.Protocol], app_state: dict[str, Any], **options: Any):
        self.pending_response_count = 0
        """Requests whose headers have arrived. The application decrements it after each response."""
        self.is_body_pending = False
        """Whether the latest request has a body that has not fully arrived."""
        self._protocol = create_protocol(app_state=app_state | {"connection": self}, **options)
        self._parser = HttpRequestParser(self)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)  # Discards data after `Connection: close`.
        self._is_in_headers, self._header_tail, self._non_body_bytes = False, b"", 0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._protocol.connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        self._protocol.connection_lost(exc)
        del self._protocol, self._parser  # Each is in a reference cycle with this object.

    def data_received(self, data: bytes) -> None:
        self._non_body_bytes += len(data)
        try:
            data = self._rename_upgrade_headers(data)
        except HttpParserError, HttpParserUpgrade:  # Only CONNECT can still request an upgrade.
            return self._reject_request("Invalid HTTP request received.")
        if self._non_body_bytes > _MAX_HEADER_BYTES:
            return self._reject_request("The headers are too large.")
        if self._non_body_bytes and not self.pending_response_count:
            self._start_timer()
        return self._protocol.data_received(data)

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def on_message_begin(self) -> None:
        self._is_in_headers = True

    def on_headers_complete(self) -> None:
        self._is_in_headers, self.is_body_pending = False, True
        self.pending_response_count += 1
        self._cancel_timer()

    def on_body(self, body: bytes) -> None:
        self._non_body_bytes = 0

    def on_message_complete(self) -> None:
        self._non_body_bytes, self.is_body_pending = 0, False

    def _rename_upgrade_headers(self, data: bytes) -> bytes:
        """Parse `data`, and return it with each `Upgrade` header renamed to `Upgrade-Ignored`. Bodies are unchanged."""
        # The tail of the previous read is already parsed, but a header's name may begin in it.
        buffer, start, chunks = self._header_tail + data, len(self._header_tail), []
        match = _UPGRADE_HEADER.search(buffer)
        while match:
            self._parser.feed_data(chunk := buffer[start : match.end()])
            self._parser.feed_data(suffix := b"-Ignored" if self._is_in_headers else b"")
            chunks += [chunk, suffix]
            match = _UPGRADE_HEADER.search(buffer, start := match.end())
        self._parser.feed_data(chunk := buffer[start:])
        self._header_tail = buffer[-len(b"\nupgrade") :] if self._is_in_headers else b""
        return b"".join([*chunks, chunk]) if chunks else chunk

    def _reject_request(self, reason: str) -> None:
        headers = f"date: {formatdate(usegmt=True)}\r\ncontent-length: {len(reason)}\r\nconnection: close\r\n"
        response = f"HTTP/1.1 400 Bad Request\r\n{headers}content-type: text/plain; charset=utf-8\r\n\r\n{reason}"
        self._transport.write(response.encode())
        self._transport.close()

    def _start_timer(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_HEADER_TIMEOUT_SECONDS, self._transport.close)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
