"""Timing functions. They use only the standard library, since peers import them in their own environments."""

import time
from collections.abc import Callable
from statistics import median


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_seconds(function: Callable[[], object], budget_seconds: float = 0.3) -> float:
    """Return the median duration of as many runs as fit `budget_seconds`, after one warm-up run."""
    function()
    durations = [measure_seconds(function)]
    while sum(durations) < budget_seconds and len(durations) < 2000:
        durations.append(measure_seconds(function))
    return median(durations)
