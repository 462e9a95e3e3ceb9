"""S12: an EM iteration, against pyAgrum; and S13: fitting complete data, against bnlearn's `bn.fit`."""

import tempfile
from pathlib import Path

import numpy as np
import pyagrum as gum

import bayeswatch as bw
from benchmarks.harness import format_duration, report_speedup
from benchmarks.networks import load_corpus_network, to_pyagrum
from benchmarks.peers.bnlearn import run_rscript
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds, measure_seconds

EM_ROW_COUNT, ROW_COUNT = 5000, 500_000


def sample_incomplete_data(net, row_count):
    cases = bw.sample(net, row_count)
    return cases.mask(np.random.default_rng().random(cases.shape) < 0.2)


def compare_em_iteration(directory):
    """Run one iteration from the true CPTs on each side. bayeswatch's time includes reading the frame and planning."""
    net = load_corpus_network("alarm")
    cases = sample_incomplete_data(net, EM_ROW_COUNT)
    cases.to_csv(path := directory / "incomplete.csv", index=False, na_rep="?")
    template = to_pyagrum(net)
    learner = gum.BNLearner(str(path), template, ["?"])
    learner.setNumberOfThreads(bw.limits.THREADS)
    learner.useSmoothingPrior(1e-9)
    learner.useEMWithDiffCriterion(1e-12, 0.0)
    learner.EMsetMaxIter(1)
    peer_fits = []
    peer_seconds = (
        measure_seconds(lambda: peer_fits.append(learner.learnParameters(template))) / learner.EMnbrIterations()
    )

    def run_em(iterations):
        return bw.fit(net.graph, cases, prior=0, start=net, max_iterations=iterations, tolerance=0)

    actual, expected = bw.query(run_em(learner.EMnbrIterations())), gum.LazyPropagation(peer_fits[0])
    max_error = max(
        abs(actual[variable][state] - probability)
        for variable in net.variables
        for state, probability in zip(net.states(variable), expected.posterior(variable).toarray(), strict=True)
    )
    assert max_error < 0.01
    call_seconds = measure_median_seconds(lambda: run_em(1), 1)
    report_speedup(
        "alarm, a whole call of one iteration",
        call_seconds,
        peer_seconds,
        "pyAgrum",
        f"marginals within {max_error:.0e}",
    )
    return report_speedup(
        "alarm, an iteration, over a call of 20",
        measure_median_seconds(lambda: run_em(20), 2) / 20,
        peer_seconds,
        "pyAgrum",
    )


def time_em_to_convergence(name, row_count):
    net = load_corpus_network(name)
    cases, fitted = sample_incomplete_data(net, row_count), []
    seconds = measure_seconds(lambda: fitted.append(bw.fit(net.graph, cases)))
    print(f"  {name}, {row_count:,} rows: {format_duration(seconds)}; {fitted[0].convergence}", flush=True)


def compare_complete_fit(name, directory):
    net = load_corpus_network(name)
    cases = bw.sample(net, ROW_COUNT)
    np.stack([cases[variable].cat.codes for variable in net.variables]).astype(np.int8).tofile(
        codes := directory / "codes"
    )
    bw.save(net, path := directory / "net.bif")
    child = max(net.variables, key=lambda variable: len(net.parents(variable)) == 1)
    script = f"""args <- commandArgs(TRUE); net <- bnlearn::read.bif(args[1]); file <- file(args[2], "rb")
        column <- function(node) structure(readBin(file, "integer", {ROW_COUNT}, size = 1) + 1L,
            levels = dimnames(node$prob)[[1]], class = "factor")
        cases <- data.frame(lapply(net, column), check.names = FALSE); graph <- bnlearn::bn.net(net)
        cat(median(replicate(5, system.time(bnlearn::bn.fit(graph, cases))[["elapsed"]])), "")
        cat(bnlearn::bn.fit(graph, cases)[[args[3]]]$prob)"""
    peer_seconds, *table = map(float, run_rscript("-e", script, path, codes, child).split())
    assert np.abs(bw.fit(net.graph, cases, prior=0).table(child).ravel() - table).max() < 1e-6
    return report_speedup(
        name, measure_median_seconds(lambda: bw.fit(net.graph, cases, prior=0), 1), peer_seconds, "bnlearn"
    )


def main():
    with tempfile.TemporaryDirectory() as directory:
        print(f"S12: EM on {EM_ROW_COUNT:,} rows with 20% of values missing")
        check_target("em", [compare_em_iteration(Path(directory))])
        print("EM to convergence, 20% of values missing")
        for name, row_count in (("alarm", EM_ROW_COUNT), ("alarm", 10 * EM_ROW_COUNT), ("hepar2", EM_ROW_COUNT)):
            time_em_to_convergence(name, row_count)
        print(f"\nS13: fitting {ROW_COUNT:,} complete rows")
        check_target("fit", [compare_complete_fit(name, Path(directory)) for name in ("alarm", "hepar2")])
