"""What the benchmarks share: the thread count, the corpus and the report format. Importing it sets the thread count."""

import os
from pathlib import Path

from threadpoolctl import threadpool_limits

import bayeswatch as bw

ROOT = Path(__file__).parents[1]
"""The repository's root: the working directory of every subprocess that runs a module of this package."""

# Both sides of every comparison get this many threads.
THREADS = bw.limits.THREADS = int(os.environ.get("BENCHMARK_THREADS", "1"))
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(THREADS)
threadpool_limits(THREADS)


def get_corpus_directory() -> Path:
    directory = os.environ.get("BAYESWATCH_CORPUS")
    if not directory:
        raise SystemExit("Set BAYESWATCH_CORPUS to the directory of benchmark networks and series.")
    return Path(directory)


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("s", 1), ("ms", 1e-3)):
        if seconds >= unit_seconds:
            return f"{seconds / unit_seconds:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def report_speedup(label: str, seconds: float, peer_seconds: float, peer_name: str, note: str = "") -> float:
    """Print one comparison, and return the speed-up over the peer."""
    speedup = peer_seconds / seconds
    durations = f"{format_duration(seconds):>9}   {peer_name} {format_duration(peer_seconds):>9}"
    print(f"  {label:<40} {durations}  {speedup:8.1f}×  {note}", flush=True)
    return speedup
