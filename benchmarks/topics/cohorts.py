"""Held-out log loss of `learn` and `predict` on the corpus's cohorts, against the base rate. Needs no peer."""

import argparse

import numpy as np
import pandas as pd

import bayeswatch as bw
from benchmarks.harness import get_corpus_directory

NHEFS_COLUMNS = [
    "death",
    "qsmk",
    "sex",
    "race",
    "age",
    "education",
    "smokeintensity",
    "smokeyrs",
    "exercise",
    "active",
    "wt71",
]
# File name, outcome, and the options of pandas.read_csv. Identifiers are dropped.
COHORTS = {
    "adult": ("14", {"header": None, "na_values": "?"}),
    "birthwt": ("low", {"index_col": "rownames"}),
    "credit": ("default", {}),
    "heart": ("HeartDisease", {"index_col": "rownames"}),
    "nhanes": ("DIQ010", {"index_col": "SEQN"}),
    "nhefs": ("death", {"usecols": NHEFS_COLUMNS}),
    "pima": ("8", {"header": None}),
    "titanic": ("survived", {"usecols": lambda column: column not in ("name", "ticket", "cabin")}),
}
SETTINGS = [(algorithm, bins) for algorithm in ("auto", "tan", "naive") for bins in (None, 5)]
TEST_FRACTION = 0.3


def evaluate_split(frame: pd.DataFrame, outcome: str, seed: int, **options: object) -> tuple[float, float, float]:
    """Return the log loss, the base rate's log loss, and the lowest probability given to an observed outcome."""
    test = frame.sample(frac=TEST_FRACTION, random_state=seed)
    training = frame.drop(test.index)
    net = bw.learn(training, **options)
    codes = pd.Index(net.states(outcome)).get_indexer(test[outcome].astype(str))
    test, codes = test[codes >= 0], codes[codes >= 0]
    posteriors = bw.predict(net, test.drop(columns=outcome), outcome, unknown="missing").to_numpy()
    probabilities = posteriors[np.arange(len(test)), codes]
    base_rates = test[outcome].map(training[outcome].value_counts(normalize=True))
    with np.errstate(divide="ignore"):
        return -np.log(probabilities).mean(), -np.log(base_rates).mean(), probabilities.min()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cohorts", nargs="+", choices=COHORTS, default=list(COHORTS))
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--prior", type=float)


def main(options: argparse.Namespace) -> None:
    titles = [algorithm + (f", bins={bins}" if bins else "") for algorithm, bins in SETTINGS]
    print("Mean log loss; in parentheses, the splits that lose to the base rate, if any")
    print(f"{'':<8}", *(f"{title:>14}" for title in ["base rate", *titles, "lowest P"]))
    for name in options.cohorts:
        outcome, csv_options = COHORTS[name]
        frame = pd.read_csv(get_corpus_directory() / "cohorts" / f"{name}.csv.gz", **csv_options).rename(columns=str)
        cells, lowest = [], 1.0
        for algorithm, bins in SETTINGS:
            settings = {"algorithm": algorithm, "bins": bins, "prior": options.prior}
            settings["target"] = None if algorithm == "auto" else outcome
            results = [evaluate_split(frame, outcome, seed, **settings) for seed in range(options.splits)]
            losses, base_losses, minima = np.transpose(results)
            failure_count, lowest = (losses >= base_losses).sum(), min(lowest, minima.min())
            cells.append(f"{losses.mean():.3f}" + (f" ({failure_count})" if failure_count else ""))
        print(
            f"{name:<8}",
            *(f"{cell:>14}" for cell in [f"{base_losses.mean():.3f}", *cells, f"{lowest:.0e}"]),
            flush=True,
        )
