"""Times pgmpy for the `gaussian_queries` topic. It runs in pgmpy's own environment.

Its argument is a directory that contains network.json and cases.npz, and to which it writes answers.npz.
"""

import json
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.models import LinearGaussianBayesianNetwork

from benchmarks.timing import measure_median_seconds


def build_network(document):
    net = LinearGaussianBayesianNetwork(map(tuple, document["arcs"]))
    net.add_nodes_from(document["nodes"])
    for variable, cpd in document["cpds"].items():
        coefficients = [cpd["coefficients"][key][0] for key in ("(Intercept)", *cpd["parents"])]
        net.add_cpds(LinearGaussianCPD(variable, coefficients, cpd["variance"][0] ** 0.5, cpd["parents"]))
    return net


def time_single_queries(net, cases):
    """Run one query per row. The returned means and standard deviations have the shape of `cases`."""
    means, sds, durations = cases.copy(), cases * 0, []
    for row in cases.index:
        evidence = cases.loc[[row]].dropna(axis=1)
        start = time.perf_counter()
        hidden, mean, covariance = net.predict_probability(evidence)
        sd = np.sqrt(covariance.diagonal())
        durations.append(time.perf_counter() - start)
        means.loc[row, hidden], sds.loc[row, hidden] = mean[0], sd
    return {"means": means, "sds": sds, "seconds": median(durations)}


def time_batch(net, cases):
    evidence, means = cases.dropna(axis=1), cases.copy()
    hidden, mean, _ = net.predict_probability(evidence)
    means[hidden] = mean
    return {"means": means, "seconds": measure_median_seconds(lambda: net.predict(evidence))}


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    request = np.load(directory / "cases.npz")
    network = build_network(json.loads((directory / "network.json").read_text()))
    measure = time_batch if request["is_batch"] else time_single_queries
    np.savez(directory / "answers.npz", **measure(network, pd.DataFrame(request["cases"], columns=request["names"])))
