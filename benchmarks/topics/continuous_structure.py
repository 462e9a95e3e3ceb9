"""Gaussian and mixed searches, and one trait's neighbours among genes, against bnlearn on one thread each.

Set RSCRIPT to an Rscript that has bnlearn, or put one on PATH. bayeswatch is timed from a pandas frame, reading
included; bnlearn after it has loaded the data. Rows are sampled from the corpus's Gaussian networks; for mixed data,
the first fifth of a network's variables are discretised into three states. The runs in which bnlearn needs minutes
are skipped without `--full`.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bayeswatch as bw
from benchmarks.harness import get_corpus_directory, report_speedup
from benchmarks.peers.bnlearn import SCRIPT_DIRECTORY, compute_cpdag_distance, run_rscript, to_skeleton
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds

NETWORKS, ROW_COUNT = ("ecoli70", "magic-niab", "magic-irri", "arth150"), 5_000
PEER_ALGORITHMS = {"hc": "hc", "tabu": "tabu", "pc": "pc.stable", "auto": "tabu"}
GENE_COUNT, PLANT_COUNT, CAUSE_COUNT = 16_000, 721, 10


def run_bnlearn(data: pd.DataFrame, *arguments: str) -> tuple[float, list[str]]:
    with TemporaryDirectory() as directory:
        values_path, columns_path = Path(directory, "cells.bin"), Path(directory, "columns.txt")
        data.to_numpy(float).T.tofile(values_path)
        columns_path.write_text("".join(f"{name} {3 * (kind == 'category')}\n" for name, kind in data.dtypes.items()))
        output = run_rscript(SCRIPT_DIRECTORY / "continuous_structure.R", values_path, columns_path, *arguments)
    seconds, *lines = output.splitlines()
    return float(seconds), lines


def sample_gaussian_data(
    network_name: str, row_count: int, is_mixed: bool, rng: np.random.Generator
) -> tuple[pd.DataFrame, bw.Graph]:
    model = json.loads((get_corpus_directory() / "formats" / "gaussian" / f"{network_name}.json").read_text())
    graph, values, columns = bw.Graph(model["nodes"], map(tuple, model["arcs"])), {"(Intercept)": 1.0}, {}
    for index, name in enumerate(graph.order):
        node = model["cpds"][name]
        mean = sum(slope * values[parent] for parent, (slope,) in node["coefficients"].items())
        columns[name] = values[name] = mean + np.sqrt(node["variance"][0]) * rng.normal(size=row_count)
        if is_mixed and index < len(graph.nodes) // 5:
            columns[name] = pd.qcut(values[name], 3, labels=range(3))
            values[name] = values[name].mean() + values[name].std() * (columns[name].codes - 1)
    names = {name: f"v{index}" for index, name in enumerate(rng.permutation(graph.nodes))}
    truth = bw.Graph(names.values(), ((names[parent], names[child]) for parent, child in graph.arcs))
    return pd.DataFrame({new_name: columns[name] for name, new_name in names.items()}), truth


def compare_searches(options: argparse.Namespace, rng: np.random.Generator) -> None:
    ratios = []
    for algorithm in options.algorithms:
        print(f"{algorithm} against {PEER_ALGORITHMS[algorithm]}, {options.rows:,} rows; the peer's figures are second")
        for is_mixed in (False, True):
            for network in options.networks:
                is_slow = (network == "arth150" and (is_mixed or algorithm != "hc")) or (
                    is_mixed and network == "magic-irri"
                )
                if is_slow and not options.full:
                    continue
                data, truth = sample_gaussian_data(network, options.rows, is_mixed, rng)
                # bnlearn maximises BIC, and tests wholly continuous data by correlation.
                settings = {"score": "bic"} if algorithm != "pc" else {"test": "mi" if is_mixed else "cor"}
                search = partial(bw.learn_structure, data, algorithm, **settings)
                graph, seconds = search(), measure_median_seconds(search)
                peer_seconds, lines = run_bnlearn(data, PEER_ALGORITHMS[algorithm])
                arcs = [tuple(line.split()) for line in lines]
                if algorithm == "pc":
                    error_counts = [
                        len(to_skeleton(candidate) ^ to_skeleton(truth.arcs)) for candidate in (graph.arcs, arcs)
                    ]
                    note = f"wrong edges {error_counts[0]} and {error_counts[1]}"
                    if not is_mixed:
                        note += f"; distance {graph.distance(truth)} and {compute_cpdag_distance(arcs, truth)}"
                else:
                    graphs = graph, bw.Graph(data.columns, arcs)
                    bic = [bw.score(candidate, data) - bw.score(truth, data) for candidate in graphs]
                    note = f"BIC over the true graph's {bic[0]:+,.0f} and {bic[1]:+,.0f}"
                    note += f"; distance {graphs[0].distance(truth)} and {graphs[1].distance(truth)}"
                ratios.append(report_speedup(network + ", mixed" * is_mixed, seconds, peer_seconds, "bnlearn", note))
    if ratios:
        check_target("continuous searches", ratios)


def compare_neighbours(rng: np.random.Generator) -> None:
    print(
        f"One trait's neighbours among {GENE_COUNT:,} genes and {PLANT_COUNT} rows, against learn.nbr with si.hiton.pc"
    )
    names, ratios = [f"g{index}" for index in range(GENE_COUNT)], []
    causes = rng.choice(GENE_COUNT, CAUSE_COUNT, replace=False)
    for block_size in (1, 20):
        # Linkage: within a block, each gene copies the previous one in 90% of the haplotypes.
        haplotypes = rng.random((GENE_COUNT, 2, PLANT_COUNT)) < 0.4
        for gene in np.flatnonzero(np.arange(GENE_COUNT) % block_size):
            haplotypes[gene] = np.where(rng.random((2, PLANT_COUNT)) < 0.9, haplotypes[gene - 1], haplotypes[gene])
        genes = haplotypes.sum(axis=1, dtype=np.int8)
        trait = 0.45 * genes[causes].sum(axis=0) + rng.normal(size=PLANT_COUNT)
        data = pd.DataFrame(genes.T, columns=names).assign(trait=trait)
        for alpha in (0.001, 0.005, 0.01):

            def find_neighbours(data: pd.DataFrame = data, alpha: float = alpha) -> tuple[str, ...]:
                return bw.neighbours(data, "trait", alpha=alpha, continuous=names)

            peer_seconds, peer_neighbours = run_bnlearn(data, "si.hiton.pc", "trait", str(alpha))
            actual, expected = (set(find_neighbours()), set(peer_neighbours)), {names[gene] for gene in causes}
            note = f"true {len(actual[0] & expected)} and {len(actual[1] & expected)} of {CAUSE_COUNT}"
            note += f"; false {len(actual[0] - expected)} and {len(actual[1] - expected)}"
            note += f"; {len(actual[0] ^ actual[1])} differ"
            label = f"{'linked' if block_size > 1 else 'unlinked'} genes, alpha {alpha}"
            ratios.append(report_speedup(label, measure_median_seconds(find_neighbours), peer_seconds, "bnlearn", note))
    check_target("neighbours", ratios)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--algorithms", nargs="*", choices=PEER_ALGORITHMS, default=list(PEER_ALGORITHMS))
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--rows", type=int, default=ROW_COUNT)
    parser.add_argument("--no-genes", action="store_true")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**6)))


def main(options: argparse.Namespace) -> None:
    print(f"Seed {options.seed}\n")
    compare_searches(options, np.random.default_rng(options.seed))
    if not options.no_genes:
        compare_neighbours(np.random.default_rng(options.seed))
