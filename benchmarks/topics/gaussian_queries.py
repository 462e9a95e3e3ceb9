"""S16: Gaussian queries, against pgmpy's `predict_probability`; and stress cases of conditional Gaussian inference.

Each query observes a new random fifth of the variables. Both sides return the others' means and standard deviations.
Set PGMPY_PYTHON to an interpreter that has pgmpy 1.1, which has no build for Python 3.15.
"""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import bayeswatch as bw
from benchmarks.harness import ROOT, format_duration, get_corpus_directory, report_speedup
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds, measure_seconds

NETWORKS = ("ecoli70", "magic-niab", "magic-irri", "arth150")
QUERY_COUNT = 200


def get_network_path(name):
    return get_corpus_directory() / "formats" / "gaussian" / f"{name}.json"


def load_network(name):
    rules = {}
    for variable, cpd in json.loads(get_network_path(name).read_text())["cpds"].items():
        intercept, *slopes = (cpd["coefficients"][key][0] for key in ("(Intercept)", *cpd["parents"]))
        rules[variable] = bw.normal(
            intercept, cpd["variance"][0] ** 0.5, dict(zip(cpd["parents"], slopes, strict=True))
        )
    return bw.build(rules)


def run_pgmpy(name, cases, is_batch):
    """Return pgmpy's means and standard deviations for the missing values of `cases`, and its duration."""
    if not (python := os.environ.get("PGMPY_PYTHON")):
        raise SystemExit("Set PGMPY_PYTHON to an interpreter that has pgmpy 1.1.")
    with TemporaryDirectory() as directory:
        shutil.copy(get_network_path(name), Path(directory, "network.json"))
        np.savez(Path(directory, "cases.npz"), cases=cases, names=list(cases), is_batch=is_batch)
        subprocess.run([python, "-m", "benchmarks.peers.pgmpy_worker", directory], cwd=ROOT, check=True)
        return dict(np.load(Path(directory, "answers.npz")))


def compare_single_queries(name, rng):
    net = load_network(name)
    is_observed = rng.permuted(
        np.tile(np.arange(len(net.variables)) < len(net.variables) // 5, (QUERY_COUNT, 1)), axis=1
    )
    cases = bw.sample(net, QUERY_COUNT).where(is_observed)
    expected = run_pgmpy(name, cases, is_batch=False)
    queries = [(row.index[row.isna()].tolist(), row.dropna().to_dict()) for _, row in cases.iterrows()]
    durations, actual = [], []
    for hidden, evidence in queries:
        start = time.perf_counter()
        moments = [(posterior.mean, posterior.sd) for posterior in bw.query(net, hidden, evidence).values()]
        durations.append(time.perf_counter() - start)
        actual.append(np.array(moments))
    # pgmpy rounds its covariances to eight decimals.
    expected_moments = np.column_stack([expected["means"][~is_observed], expected["sds"][~is_observed]])
    np.testing.assert_allclose(np.vstack(actual), expected_moments, rtol=1e-4, atol=1e-4)
    return report_speedup(
        f"{name} ({len(net.variables)} variables)", median(durations), float(expected["seconds"]), "pgmpy"
    )


def compare_predict(name, rng):
    net = load_network(name)
    cases = bw.sample(net, 100_000)
    is_hidden = rng.permutation(len(net.variables)) >= len(net.variables) // 5
    hidden, evidence = cases.columns[is_hidden].tolist(), cases.loc[:, ~is_hidden]
    expected = run_pgmpy(name, evidence.reindex(columns=cases.columns), is_batch=True)
    actual = bw.predict(net, evidence, hidden)[[f"{variable}.mean" for variable in hidden]]
    np.testing.assert_allclose(actual, expected["means"][:, is_hidden], rtol=1e-4, atol=1e-4)
    report_speedup(
        name, measure_median_seconds(lambda: bw.predict(net, evidence, hidden)), float(expected["seconds"]), "pgmpy"
    )


def build_stress_rules():
    def build_mixture(parent, shift):
        return bw.conditional_normal(parent, {"a": bw.normal(0, 1), "b": bw.normal(shift, 2)})

    coin = bw.prior({"a": 0.3, "b": 0.7})
    chain = {f"h{index}": bw.normal(0, 1, {f"h{index - 1}": 0.9} if index else None) for index in range(10_000)}
    return {
        "a class with 400 children": {"class": coin}
        | {f"x{index}": build_mixture("class", 0.1) for index in range(400)},
        "40 independent mixtures": {f"c{index}": coin for index in range(40)}
        | {f"x{index}": build_mixture(f"c{index}", 3) for index in range(40)},
        "a chain of 10,000, each measured": chain
        | {f"x{index}": bw.normal(0, 1, {f"h{index}": 1}) for index in range(10_000)},
    }


def main():
    rng = np.random.default_rng()
    print("S16: all marginals of a Gaussian network")
    check_target("gaussian", [compare_single_queries(name, rng) for name in NETWORKS])
    print("predict, 100,000 rows with the same fifth observed; pgmpy gives no standard deviations (no target)")
    for name in NETWORKS:
        compare_predict(name, rng)
    print("\nAll marginals with every x observed: the first query, and later ones (no peer)")
    bw.query(bw.example("waste"), evidence={"L": 1})["D"]
    for name, nodes in build_stress_rules().items():
        net, evidence = bw.build(nodes), {variable: rng.normal() for variable in nodes if variable.startswith("x")}

        def run_query(net=net, evidence=evidence):
            return list(bw.query(net, evidence=evidence).values())

        first_seconds, later_seconds = measure_seconds(run_query), measure_median_seconds(run_query)
        print(f"  {name:<40} {format_duration(first_seconds):>9} {format_duration(later_seconds):>9}")
