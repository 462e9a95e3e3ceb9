"""S3: `predict` on 100,000 rows, against pyAgrum row by row; and S13: forward sampling, against bnlearn's `rbn`."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyagrum as gum

import bayeswatch as bw
from benchmarks.harness import report_speedup
from benchmarks.networks import load_corpus_network, to_pyagrum
from benchmarks.peers.bnlearn import run_rscript
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds

ROW_COUNT = 100_000
PEER_ROW_COUNT = 1000
TARGETS = {"alarm": "HYPOVOLEMIA", "hepar2": "Cirrhosis", "covid": "covid_risk"}


def compare_predict(name, target):
    net = load_corpus_network(name)
    cases = bw.sample(net, ROW_COUNT).drop(columns=target)
    cases = cases.mask(np.random.default_rng().random(cases.shape) < 0.2)
    engine = gum.LazyPropagation(to_pyagrum(net))
    engine.setTargets({target})
    rows = [row.dropna().to_dict() for _, row in cases[:PEER_ROW_COUNT].iterrows()]
    expected, start = [], time.perf_counter()
    for evidence in rows:
        engine.setEvidence(evidence)
        engine.makeInference()
        expected.append(engine.posterior(target).toarray())
    peer_seconds = (time.perf_counter() - start) * ROW_COUNT / PEER_ROW_COUNT
    for kind, frame in (("categoricals", cases), ("text", cases.astype("str"))):
        assert np.abs(bw.predict(net, frame, target)[:PEER_ROW_COUNT].to_numpy() - expected).max() < 1e-6
        seconds = measure_median_seconds(lambda frame=frame: bw.predict(net, frame, target), 1.5)
        yield report_speedup(
            f"{name}, {kind}", seconds, peer_seconds, "pyAgrum", f"from its first {PEER_ROW_COUNT:,} rows"
        )


def compare_sampling(name):
    net = load_corpus_network(name)
    with tempfile.TemporaryDirectory() as directory:
        bw.save(net, path := Path(directory) / "net.bif")
        script = f"""net <- bnlearn::read.bif(commandArgs(TRUE))
            cat(median(replicate(7, system.time(bnlearn::rbn(net, {ROW_COUNT}))[["elapsed"]])))"""
        peer_seconds = run_rscript("-e", script, path)
    return report_speedup(
        name, measure_median_seconds(lambda: bw.sample(net, ROW_COUNT)), float(peer_seconds), "bnlearn"
    )


def main():
    print(f"S3: predict, {ROW_COUNT:,} rows with 20% of values missing")
    check_target("predict", [ratio for name, target in TARGETS.items() for ratio in compare_predict(name, target)])
    print(f"S13: sampling {ROW_COUNT:,} rows")
    check_target("sample", [compare_sampling(name) for name in ("alarm", "hepar2", "andes")])
