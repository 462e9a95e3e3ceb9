"""The shared thread pool. Kernels release the GIL, so its tasks run in parallel."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache

from bayeswatch import limits
from bayeswatch.progress import acquire_compute_slot


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="bayeswatch")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def run_parallel[Task](run: Callable[[Task], object], tasks: Iterable[Task], max_threads: int | None = None) -> None:
    """Call `run` on every task, in the calling thread and in idle pool threads.

    An error, Ctrl-C or a deadline cancels the tasks that have not started. The caller never waits for a thread to
    start, so a task may itself call `run_parallel`.
    """
    pending = deque(tasks)

    def drain_queue(until_threads_allowed: bool = False) -> None:
        try:
            while pending and not (acquire_compute_slot() and until_threads_allowed):
                try:
                    task = pending.popleft()
                except IndexError:
                    return
                run(task)
        except BaseException:
            pending.clear()
            raise

    drain_queue(until_threads_allowed=True)
    thread_count = min(limits.THREADS, len(pending), max_threads or limits.THREADS)
    futures = [_get_pool().submit(copy_context().run, drain_queue) for _ in range(thread_count - 1)]
    try:
        drain_queue()
    finally:
        if started := [future for future in futures if not future.cancel()]:
            wait(started)
    for future in started:
        future.result()
