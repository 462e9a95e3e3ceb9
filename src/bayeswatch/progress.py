"""Long-running work: progress bars for terminals and notebooks, and cooperative cancellation for the service."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Protocol

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

POLL_INTERVAL_SECONDS = 0.05
_BAR_DELAY_SECONDS = 1.0
# One bar at a time: nested and concurrent work shows none.
_bar_lock = threading.Lock()


class CancellationScope(Protocol):
    """Controls the work of one service call. Its methods cancel the work by raising, as Ctrl-C does."""

    def check_cancelled(self) -> None:
        """Raise if the call was cancelled or its deadline has passed."""

    def acquire_compute_slot(self) -> bool:
        """Check for cancellation, and wait while other calls hold the CPUs. Return whether idle threads may be used."""


cancellation_scope: ContextVar[CancellationScope | None] = ContextVar("supervisor", default=None)


def run_in_scope[Result](scope: CancellationScope, function: Callable[[], Result]) -> Result:
    token = cancellation_scope.set(scope)
    try:
        return function()
    finally:
        cancellation_scope.reset(token)


def check_cancelled() -> None:
    """Raise if the current call was cancelled. A long loop needs this unless it reports progress or runs tasks."""
    if scope := cancellation_scope.get():
        scope.check_cancelled()


def acquire_compute_slot() -> bool:
    """Check for cancellation and wait for a compute slot. The caller must hold no lock."""
    scope = cancellation_scope.get()
    return scope is None or scope.acquire_compute_slot()


@contextmanager
def hold_semaphore(semaphore: threading.Semaphore) -> Iterator[None]:
    """Hold `semaphore` for the block. The wait for it can be cancelled."""
    while not semaphore.acquire(timeout=POLL_INTERVAL_SECONDS):
        check_cancelled()
    try:
        yield
    finally:
        semaphore.release()


@contextmanager
def report_progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that adds to the completed work. No bar is shown, or imported, in the first second."""
    start_time, completed = time.monotonic(), 0.0
    update: Callable[[float], None] | None = None

    def advance(increment: float) -> None:
        nonlocal completed, update
        acquire_compute_slot()
        completed += increment
        if update is None and owns_bar and time.monotonic() - start_time > _BAR_DELAY_SECONDS and _is_interactive():
            update = _start_bar(stack, description, total)
        if update is not None:
            update(completed)

    with ExitStack() as stack:
        if owns_bar := cancellation_scope.get() is None and _bar_lock.acquire(blocking=False):
            stack.callback(_bar_lock.release)
        yield advance


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _start_bar(stack: ExitStack, description: str, total: float | None) -> Callable[[float], None]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False))
    task = bar.add_task(description, total=total)
    return lambda completed: bar.update(task, completed=completed)
