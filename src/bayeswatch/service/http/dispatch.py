"""Dispatch of a request from the event loop to a worker thread."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from starlette.requests import Request

from bayeswatch.progress import run_in_scope
from bayeswatch.service.admission_control import AdmittedCall, Cancelled
from bayeswatch.service.network_manager import NetworkManager

_DISCONNECT_WATCH_DELAY_SECONDS = 0.02
_MAX_INLINE_SECONDS = 0.004


async def dispatch_call[Result](
    request: Request, call_name: str, handle: Callable[[NetworkManager], Result], try_inline: bool = False
) -> Result:
    """Return `handle(manager)`, run under admission control and cancelled if the client disconnects.

    `call_name` labels the call in the metrics. With `try_inline`, it is first tried on the event loop, because a thread
    switch takes longer than a small query.
    """
    request.scope["call"] = call_name
    manager: NetworkManager = request.app.state.manager
    if try_inline:
        with suppress(Cancelled):
            return run_in_scope(_InlineDeadline(), lambda: handle(manager))
    loop, watcher = asyncio.get_running_loop(), _DisconnectWatcher(request)
    admitted = AdmittedCall(manager.admission, watcher.is_connected, len(await request.body()))
    timer = loop.call_later(_DISCONNECT_WATCH_DELAY_SECONDS, watcher.start)
    try:
        return await loop.run_in_executor(request.app.state.executor, admitted.run, lambda: handle(manager))
    finally:
        timer.cancel()
        watcher.close()


class _DisconnectWatcher:
    """Detects that the client has disconnected. That takes a task, so it starts only once a call is slow."""

    def __init__(self, request: Request) -> None:
        self._request, self._is_closed = request, False
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._wait_for_disconnect())

    def close(self) -> None:
        self._is_closed = True
        if self._task:
            self._task.cancel()

    def is_connected(self) -> bool:
        return not (self._is_closed or (self._task and self._task.done()))

    async def _wait_for_disconnect(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass


class _InlineDeadline:
    """The cancellation scope of a call on the event loop. It cancels the call after `_MAX_INLINE_SECONDS`."""

    def __init__(self) -> None:
        self._deadline = time.perf_counter() + _MAX_INLINE_SECONDS

    def check_cancelled(self) -> None:
        if time.perf_counter() > self._deadline:
            raise Cancelled

    def acquire_compute_slot(self) -> bool:
        self.check_cancelled()
        return False
