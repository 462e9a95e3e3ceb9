"""Time every public function, command and service call at one and ten times the size of a small and a large input."""

import argparse
import gc
import inspect
import os
import pkgutil
import sys
import time
import tracemalloc
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO

import typer

import bayeswatch as bw
from bayeswatch import cli
from bayeswatch.operations.table import OPERATIONS
from benchmarks import sweep_cases
from benchmarks.harness import format_duration
from benchmarks.sweep_cases import CASES, SweepCase

AREAS = [module.name for module in pkgutil.iter_modules(sweep_cases.__path__)]


def load_cases(area: str) -> list[SweepCase]:
    """Import the module of `area`, and return the cases that this registers."""
    start = len(CASES)
    import_module(f"{sweep_cases.__name__}.{area}")
    return CASES[start:]


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its children, in which Graphviz runs."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_case(case: SweepCase, size: int, with_memory: bool) -> tuple[float, int]:
    """Return the minimum CPU time of up to five runs, and the peak bytes of a run, or 0 unless `with_memory`."""
    workload, durations = case.prepare(size), []
    gc.freeze()  # Otherwise a collection would traverse the inputs of all earlier cases, in this case's time.
    with redirect_stdout(StringIO()):
        while not durations or (sum(durations) < 0.5 and len(durations) < 5):
            start = get_cpu_seconds()
            workload()
            durations.append(get_cpu_seconds() - start)
        if not with_memory:
            return min(durations), 0
        tracemalloc.start()
        workload()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return min(durations), peak_bytes


def report_case(case: SweepCase, with_memory: bool) -> None:
    with redirect_stdout(StringIO()):
        case.prepare(case.sizes[0])()  # Loads the kernels.
    sizes = sorted({*case.sizes, *(10 * size for size in case.sizes)})
    results = {size: measure_case(case, size, with_memory) for size in sizes}
    for size in case.sizes:
        (seconds, peak_bytes), (tenfold_seconds, tenfold_bytes) = results[size], results[10 * size]
        label = f"{case.name:<46}{size:>10,} {case.dimension:<11}"
        durations = f"{format_duration(seconds):>9} →{format_duration(tenfold_seconds):>9}"
        memory = f"{peak_bytes / 2**20:9.1f} →{tenfold_bytes / 2**20:7.1f} MiB" if peak_bytes else ""
        print(f"  {label}{durations}{tenfold_seconds / seconds:7.1f}×{memory}", flush=True)


def find_untimed_names() -> list[str]:
    """Return the public functions, commands, HTTP operations and client methods that have no registered case."""
    functions = {name for name in bw.__all__ if inspect.isfunction(inspect.unwrap(getattr(bw, name)))}
    commands = {f"bayeswatch {name}" for name in typer.main.get_group(cli.app).commands}
    calls = {prefix + name for name in OPERATIONS for prefix in ("POST ", "Client.")}
    without_input = {"example_names", "bayeswatch demo"}
    return sorted((functions | commands | calls) - without_input - {case.name.split(",")[0] for case in CASES})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--areas", nargs="+", choices=AREAS, default=AREAS)
    parser.add_argument("--cases", nargs="+", default=[""], help="run the cases whose name contains one of these")
    parser.add_argument("--memory", action="store_true", help="also measure peak memory")


def main(options: argparse.Namespace) -> None:
    for area in options.areas:
        print(area)
        for case in load_cases(area):
            if any(substring in case.name for substring in options.cases):
                report_case(case, options.memory)
    if options.areas == AREAS and (names := find_untimed_names()):
        sys.exit(f"These have no case: {', '.join(names)}.")
