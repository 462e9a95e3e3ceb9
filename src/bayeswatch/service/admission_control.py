"""Admission control: quotas, timeouts and compute slots for calls.

Every call has its own thread, so none queues behind another. A call that exceeds `_SLOW_CALL_CPU_SECONDS` is slow, and
continues only while it holds one of a few compute slots. That bounds the CPU and memory use of slow calls.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from bayeswatch import limits
from bayeswatch.engine.runtime.scheduler import release_arena
from bayeswatch.progress import POLL_INTERVAL_SECONDS, hold_semaphore, run_in_scope
from bayeswatch.service.errors import Overloaded, ShuttingDown, Stopped
from bayeswatch.service.metrics import ServiceMetrics

_SLOW_CALL_CPU_SECONDS = 0.05
_SLOW_CALL_FRACTION = 0.75
# Even on one core, a call of 0.1 s must not wait for a call that takes minutes.
_MIN_COMPUTE_SLOTS = 4
_SMALL_NETWORK_BYTES = 2**20
_LARGE_REQUEST_BYTES = 2**22
"""A call with a larger request is slow from the start, so it acquires a compute slot before it is parsed."""


class Cancelled(BaseException):
    """Unwinds a cancelled call. Like KeyboardInterrupt, it is not caught by the library's `except Exception`."""


class Quota:
    """A non-blocking counting semaphore: `acquire` raises `Overloaded` instead of waiting."""

    def __init__(self, capacity: int, unit: str) -> None:
        self.used, self._capacity, self._unit = 0, capacity, unit
        self._lock = threading.Lock()

    def acquire(self, amount: int = 1) -> None:
        with self._lock:
            if self.used + amount > self._capacity:
                raise Overloaded(f"the server is busy: at its limit of {self._capacity:,} {self._unit}; try again")
            self.used += amount

    def release(self, amount: int = 1) -> None:
        with self._lock:
            self.used -= amount


class AdmissionController:
    def __init__(self, metrics: ServiceMetrics) -> None:
        self.metrics = metrics
        self.shutdown_deadline = math.inf
        """The monotonic time after which every call fails with `ShuttingDown`."""
        self.call_quota = Quota(limits.MAX_WAITING_CALLS, "calls at a time")
        self.byte_quota = Quota(max(limits.MAX_HELD_BYTES, limits.MAX_MESSAGE_BYTES), "bytes of requests at a time")
        max_slow_calls = max(1, int(limits.MAX_WAITING_CALLS * _SLOW_CALL_FRACTION))
        self.slow_call_quota = Quota(max_slow_calls, "slow calls at a time")
        self.compute_slots = threading.Semaphore(max(_MIN_COMPUTE_SLOTS, limits.THREADS))
        self._small_load_slots, self._large_load_slots = threading.Semaphore(_MIN_COMPUTE_SLOTS), threading.Semaphore(1)

    def hold_load_slot(self, size_bytes: int) -> AbstractContextManager[None]:
        """Limit concurrent loads to one large network and a few small ones: parsing takes many times `size_bytes`."""
        return hold_semaphore(self._small_load_slots if size_bytes <= _SMALL_NETWORK_BYTES else self._large_load_slots)


class AdmittedCall:
    """The cancellation scope of one call. The constructor acquires call quota, which exactly one `run` must release."""

    def __init__(self, admission: AdmissionController, is_active: Callable[[], bool], request_size: int) -> None:
        admission.call_quota.acquire()
        admission.metrics.calls.inc()
        self._admission, self._is_active = admission, is_active
        self._deadline = time.monotonic() + limits.MAX_CALL_SECONDS
        self._is_slow = self._has_compute_slot = False
        self._is_large = request_size > _LARGE_REQUEST_BYTES

    def run[Result](self, function: Callable[[], Result]) -> Result:
        self._start_cpu_time = time.thread_time()
        try:
            return run_in_scope(self, function)
        except Cancelled as cancellation:
            raise cancellation.args[0] from None
        finally:
            self._release_resources()

    def check_cancelled(self) -> None:
        if (now := time.monotonic()) > self._admission.shutdown_deadline:
            raise Cancelled(ShuttingDown())
        if now > self._deadline:
            timeout = f"{limits.MAX_CALL_SECONDS:g} seconds"
            raise Cancelled(Stopped(f"the call timed out after {timeout} (`serve --timeout`); send a smaller query"))
        if not self._is_active():
            raise Cancelled(Stopped("the call was cancelled, or its deadline passed"))

    def acquire_compute_slot(self) -> bool:
        """Block a slow call until it holds a slot. Return whether it holds one, and so may use the thread pool."""
        self.check_cancelled()
        if self._has_compute_slot:
            return True
        if self._is_large or time.thread_time() - self._start_cpu_time > _SLOW_CALL_CPU_SECONDS:
            try:
                self._admission.slow_call_quota.acquire()
            except Overloaded as error:
                raise Cancelled(error) from None
            self._is_slow = True
            self._admission.metrics.slow_calls.inc()
            while not self._admission.compute_slots.acquire(timeout=POLL_INTERVAL_SECONDS):
                self.check_cancelled()
            self._has_compute_slot = True
        return self._has_compute_slot

    def _release_resources(self) -> None:
        if self._has_compute_slot:
            self._admission.compute_slots.release()
        if self._is_slow:
            release_arena()
            self._admission.slow_call_quota.release()
            self._admission.metrics.slow_calls.dec()
        self._admission.call_quota.release()
        self._admission.metrics.calls.dec()
