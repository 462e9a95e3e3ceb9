"""Times adtk for the `detectors` topic. It runs in adtk's own environment, and handles one JSON request per line."""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
from adtk import detector as adtk

from benchmarks.timing import measure_median_seconds


def time_detector(request: dict) -> float:
    values = np.load(request["values"])
    series = pd.Series(values, pd.date_range("2020-01-01", periods=len(values), freq="min"))
    detector = getattr(adtk, request["detector"])(**request["parameters"])
    detect = getattr(detector, "fit_detect", detector.detect)
    start = time.perf_counter()
    flags = detect(series)
    seconds = time.perf_counter() - start
    np.save(request["flags"], flags.to_numpy(dtype=float))
    return seconds if seconds > 2 else measure_median_seconds(lambda: detect(series))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        print(time_detector(json.loads(line)), flush=True)
