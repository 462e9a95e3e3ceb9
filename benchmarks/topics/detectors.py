"""Each detector against adtk 0.6.2, fitting and detecting in one call, on one thread each.

Set ADTK_PYTHON to an interpreter that has adtk, with pandas<2 and numpy<2. adtk gets the pandas series that it
requires and bayeswatch an array of the same values; neither is timed while building its input.
"""

import json
import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from bayeswatch.anomaly_detection import detectors
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.model.monitor import Monitor
from benchmarks.harness import ROOT, format_duration, report_speedup
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds

SIZES = (400, 10_000, 1_000_000)
CASES = (
    ("Threshold", {"low": 50, "high": 100}),
    ("Quantile", {"low": 0.01, "high": 0.99}),
    ("InterQuartileRange", {"c": 3.0}),
    ("LevelShift", {"window": 24}),
    ("VolatilityShift", {"window": 24}),
    ("Autoregression", {"n_steps": 7, "step_size": 24}),
    ("Persist", {"window": 6}),
    ("Seasonal", {"freq": 24}),
    ("GeneralizedESD", {"alpha": 0.05}),
)
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# adtk's ESD test passes over the whole series once per outlier, so one spike in 200 would take it minutes.
MAX_SPIKES = 100


def generate_heart_rate(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` hourly readings with a daily cycle, noise, spikes and one level shift."""
    values = 70 + 6 * np.sin(np.arange(size) * 2 * np.pi / 24) + rng.normal(0, 3, size)
    values[rng.choice(size, min(size // 200, MAX_SPIKES), replace=False)] += 60
    values[size // 2 : size // 2 + 30] += 15
    return values


def compare_with_adtk(peer: subprocess.Popen, directory: Path, rng: np.random.Generator) -> list[float]:
    ratios = []
    files = {"values": str(directory / "values.npy"), "flags": str(directory / "flags.npy")}
    for size in SIZES:
        values = generate_heart_rate(size, rng)
        np.save(files["values"], values)
        for name, parameters in CASES:
            request = {"detector": name.replace("ESD", "ESDTest") + "AD", "parameters": parameters, **files}
            print(json.dumps(request), file=peer.stdin, flush=True)
            if not (response := peer.stdout.readline()):
                raise SystemExit(f"adtk failed on {name}.")
            detect = partial(getattr(detectors, name)(**parameters).detect, values)
            actual, expected = detect(), np.load(files["flags"])
            if not np.array_equal(np.where(actual.decided, actual.flags, np.nan), expected, equal_nan=True):
                raise SystemExit(f"{name} on {size:,} readings does not give adtk's flags.")
            note = f"same flags ({actual.flags.sum():,})"
            ratios.append(
                report_speedup(f"{name}, {size:,}", measure_median_seconds(detect), float(response), "adtk", note)
            )
    return ratios


def time_monitor(rng: np.random.Generator) -> None:
    monitor_detectors = [
        detectors.Autoregression(14, 24, c=12),
        detectors.InterQuartileRange(),
        detectors.LevelShift(5),
    ]
    monitor = Monitor(monitor_detectors, recent=24)
    for size in (336, 400, 16_616):
        readings = Readings(generate_heart_rate(size, rng), np.arange(size) * 3600.0)
        seconds = measure_median_seconds(partial(monitor.check, readings))
        print(f"  A monitor of three detectors on {size:,} timed readings: {format_duration(seconds)}", flush=True)


def main() -> None:
    interpreter = os.environ.get("ADTK_PYTHON")
    if not interpreter:
        raise SystemExit("Set ADTK_PYTHON to an interpreter that has adtk 0.6.2, with pandas<2 and numpy<2.")
    threadpool_limits(1)
    print(f"Detectors against adtk (one spike in 200 readings, at most {MAX_SPIKES}, to bound adtk's ESD test)")
    rng = np.random.default_rng()
    command = [interpreter, "-m", "benchmarks.peers.adtk_worker"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | ONE_THREAD}
    with TemporaryDirectory() as directory, subprocess.Popen(command, cwd=ROOT, **options) as peer:
        ratios = compare_with_adtk(peer, Path(directory), rng)
    time_monitor(rng)
    check_target("detectors", ratios)
