"""Fitting continuous variables: mixtures and factors against scikit-learn, and complete data against bnlearn."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import FactorAnalysis
from sklearn.mixture import GaussianMixture

import bayeswatch as bw
from benchmarks.harness import format_duration, report_speedup
from benchmarks.peers.bnlearn import run_rscript
from benchmarks.timing import measure_median_seconds, measure_seconds
from examples import air_pollution


def compare_with_sklearn(label, data, fit, fit_peer):
    """Compare one EM run on each side, with the same tolerance per case."""
    gain = bw.log_likelihood(fit(), data).mean() - fit_peer().score(data)
    note = f"our log-likelihood per case {gain:+.1e}"
    report_speedup(label, measure_median_seconds(fit, 1), measure_median_seconds(fit_peer, 1), "scikit-learn", note)


def compare_mixture(row_count, column_count, class_count):
    rng, names = np.random.default_rng(), [f"x{index}" for index in range(column_count)]
    components = (
        rng.normal(0, 2, column_count)
        + rng.normal(size=(row_count // class_count, column_count)) @ rng.normal(size=[column_count] * 2)
        for _ in range(class_count)
    )
    data = pd.DataFrame(np.vstack(list(components)), columns=names)
    graph = bw.Graph(
        ["kind", *names], [(parent, name) for index, name in enumerate(names) for parent in ["kind", *names[:index]]]
    )
    compare_with_sklearn(
        f"{class_count} classes, {row_count:,} rows of {column_count}",
        data,
        lambda: bw.fit(graph, data, latent={"kind": class_count}, prior=0, restarts=0, seed=0),
        lambda: GaussianMixture(class_count, tol=1e-8, max_iter=1000, random_state=0).fit(data),
    )


def compare_factor_analysis(row_count, column_count, factor_count):
    rng, hidden = np.random.default_rng(), {f"f{index}": "continuous" for index in range(factor_count)}
    values = rng.normal(size=(row_count, factor_count)) @ rng.normal(size=(factor_count, column_count))
    data = pd.DataFrame(values + rng.normal(size=values.shape)).add_prefix("x")
    graph = bw.Graph([*hidden, *data], [(factor, name) for factor in hidden for name in data])
    compare_with_sklearn(
        f"{factor_count} factors, {row_count:,} rows of {column_count}",
        data,
        lambda: bw.fit(graph, data, latent=hidden, prior=0, restarts=0, seed=0),
        lambda: FactorAnalysis(factor_count, tol=1e-8 * row_count).fit(data),
    )


def compare_complete_fit(row_count, directory):
    graph = (true_net := air_pollution.build_true_network()).graph
    (data := bw.sample(true_net, row_count)).to_csv(path := directory / "air.csv", index=False)
    script = """args <- commandArgs(TRUE); graph <- bnlearn::model2network(args[2])
        cases <- read.csv(args[1], stringsAsFactors = TRUE, colClasses = c(year = "factor"))
        cat(median(replicate(3, system.time(net <<- bnlearn::bn.fit(graph, cases))[["elapsed"]])), net$no2$sd)"""
    model_string = "".join(
        f"[{variable}|{':'.join(graph.parents(variable))}]".replace("|]", "]") for variable in graph.nodes
    )
    peer_seconds, *sds = map(float, run_rscript("-e", script, path, model_string).split())
    np.testing.assert_allclose(bw.fit(graph, data).node("no2").gaussian.sds, sds, rtol=1e-6)
    report_speedup(
        f"{row_count:,} rows of 24", measure_median_seconds(lambda: bw.fit(graph, data), 1), peer_seconds, "bnlearn"
    )


def time_incomplete_fit(row_count):
    graph, data, fitted = air_pollution.build_true_network().graph, air_pollution.generate_records(row_count), []
    seconds = measure_seconds(lambda: fitted.append(bw.fit(graph, data)))
    print(f"  {row_count:,} rows of 24: {format_duration(seconds)}; {fitted[0].convergence}", flush=True)


def main():
    warnings.simplefilter("ignore")
    print("EM with latent variables")
    compare_mixture(2000, 2, 3)
    compare_mixture(50_000, 6, 4)
    compare_factor_analysis(20_000, 20, 3)
    print("\nFitting complete mixed rows")
    with tempfile.TemporaryDirectory() as directory:
        compare_complete_fit(200_000, Path(directory))
    print("\nEM on mixed rows with missing values")
    for row_count in (20_000, 200_000):
        time_incomplete_fit(row_count)
