"""Structure learning against bnlearn and pyAgrum, on one thread each, from the same sampled rows in shuffled columns.

Set RSCRIPT to an Rscript that has bnlearn, or put one on PATH. bayeswatch is timed from a pandas frame, reading
included; the peers are timed after they have loaded the data. By default all is run at 20,000 rows and alarm also at
500,000, except two runs in which a peer needs minutes. `--full` runs everything, and takes hours.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
lazy import pyagrum

import bayeswatch as bw
from benchmarks.harness import get_corpus_directory, report_speedup
from benchmarks.peers.bnlearn import SCRIPT_DIRECTORY, Arcs, compute_cpdag_distance, run_rscript, to_skeleton
from benchmarks.targets import check_target
from benchmarks.timing import measure_seconds

NETWORKS, ROW_COUNTS = ("alarm", "hepar2", "andes"), (20_000, 500_000)
TITLES = {"hc": "Hill climbing", "auto": "The default search", "pc": "PC-stable"}
# The score or test that the peers use. The default search keeps its own default.
PEER_OPTIONS = {"hc": {"score": "bic"}, "pc": {"test": "mi"}}


def run_bnlearn(algorithm: str, data: pd.DataFrame) -> tuple[float, Arcs]:
    with TemporaryDirectory() as directory:
        np.array([data[name].cat.codes for name in data], np.int8).tofile(codes := Path(directory, "codes.bin"))
        columns = [f"{name}:{len(data[name].cat.categories)}" for name in data]
        output = run_rscript(SCRIPT_DIRECTORY / "structure.R", algorithm, codes, str(len(data)), *columns)
    seconds, *arcs = output.splitlines()
    return float(seconds), [tuple(arc.split()) for arc in arcs]


def run_pyagrum_hill_climbing(data: pd.DataFrame) -> tuple[float, Arcs]:
    learner, arcs = pyagrum.BNLearner(data), []
    learner.setNumberOfThreads(1)
    learner.useGreedyHillClimbing()
    learner.useScoreBIC()
    learner.useNoPrior()
    seconds = measure_seconds(lambda: arcs.extend(learner.learnDAG().arcs()))
    return seconds, [(learner.nameFromId(parent), learner.nameFromId(child)) for parent, child in arcs]


def run_search(algorithm: str, data: pd.DataFrame) -> tuple[float, bw.Graph]:
    options = PEER_OPTIONS.get(algorithm, {})
    bw.learn_structure(data.iloc[:3000, :12], algorithm, **options)  # Loads the kernels.
    graphs = []
    return measure_seconds(lambda: graphs.append(bw.learn_structure(data, algorithm, **options))), graphs[0]


def compare_searches(algorithm: str, cases: Sequence[tuple[str, int]], seed: int, full: bool) -> None:
    print(f"{TITLES[algorithm]}; the notes give bayeswatch's figure, then the peer's")
    ratios, distances, is_bic_never_lower = [], np.zeros(2, int), True
    for name, row_count in cases:
        net = bw.load(next((get_corpus_directory() / "networks").glob(f"{name}.bif*")))
        data = bw.sample(net, row_count, seed=seed)[np.random.default_rng(seed).permutation(net.variables).tolist()]
        seconds, graph = run_search(algorithm, data)
        peers = {"bnlearn": partial(run_bnlearn, {"hc": "hc", "auto": "tabu", "pc": "pc.stable"}[algorithm])}
        if algorithm == "hc" and (full or (name, row_count) != ("andes", ROW_COUNTS[0])):
            peers["pyAgrum"] = run_pyagrum_hill_climbing
        (peer_seconds, arcs), peer = min((run(data), peer) for peer, run in peers.items())
        if algorithm == "pc":
            case_distances = graph.distance(net.graph), compute_cpdag_distance(arcs, net.graph)
            note = f"{len(to_skeleton(graph.arcs) ^ to_skeleton(arcs))} edges differ"
        else:
            graphs = graph, bw.Graph(data.columns, arcs)
            case_distances = tuple(candidate.distance(net.graph) for candidate in graphs)
            bic = [bw.score(candidate, data) - bw.score(net.graph, data) for candidate in graphs]
            is_bic_never_lower &= bic[0] > bic[1] - 1e-3
            note = f"BIC over the true graph's {bic[0]:+,.0f} and {bic[1]:+,.0f}"
        distances += case_distances
        note += f"; distance {case_distances[0]} and {case_distances[1]}"
        ratios.append(report_speedup(f"{name}, {row_count:,} rows", seconds, peer_seconds, peer, note))
    if algorithm == "auto":
        extra_result = (
            f"BIC {'never' if is_bic_never_lower else 'at times'} lower; distance {distances[0]} against {distances[1]}"
        )
        check_target(algorithm, ratios, extra_result, is_bic_never_lower and 2 * distances[0] <= distances[1])
    else:
        check_target(algorithm, ratios)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--algorithms", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--networks", nargs="+", help="any of the corpus")
    parser.add_argument("--rows", nargs="+", type=int)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**6)))


def main(options: argparse.Namespace) -> None:
    bw.limits.THREADS = 1
    print(f"Seed {options.seed}\n")
    for algorithm in options.algorithms:
        cases = [(name, row_count) for row_count in options.rows or ROW_COUNTS for name in options.networks or NETWORKS]
        if not (options.full or options.rows or options.networks):
            cases = [case for case in cases if case[1] == ROW_COUNTS[0] or case[0] == "alarm"]
            cases = [case for case in cases if (algorithm, case[0]) != ("pc", "andes")]
        compare_searches(algorithm, cases, options.seed, options.full)
