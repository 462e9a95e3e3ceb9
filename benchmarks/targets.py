"""The speed targets, the check of a measurement against one, and its row in docs/benchmarks.md."""

import os
import re
from collections.abc import Iterable
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.harness import ROOT

RESULTS_PAGE = ROOT / "docs/benchmarks.md"
TABLE_HEADER = "| # | Work | Peer | Target | Measured | Met |\n|---|---|---|---|---|---|\n"


class SpeedTarget(NamedTuple):
    """A speed-up with a geometric mean >= `mean` and a minimum >= `floor`, or else a slow-down <= `within`."""

    number: str
    work: str
    peer: str
    mean: float = 0
    floor: float = 0
    within: float = 0

    def __str__(self) -> str:
        if self.within:
            return f"Within {self.within:g}×"
        if self.floor == self.mean:
            return f"Each {self.mean:g}×"
        return f"{self.mean:g}×" + (f", none under {self.floor:g}×" if self.floor else "")


TARGETS = {
    "marginals": SpeedTarget("S1", "All marginals of 24 networks, a random fifth observed", "pyAgrum", 20, 3),
    "one target": SpeedTarget("S2", "One target, the same evidence", "pyAgrum", 10, 2),
    "leaves": SpeedTarget("S2", "All marginals, every leaf observed", "pyAgrum", 10, 2),
    "predict": SpeedTarget("S3", "`predict`, 100,000 rows with 20% of cells empty", "pyAgrum", 100, 100),
    "covid": SpeedTarget("S4", "Covid: 15 observed, 5 targets", "pyAgrum", 30),
    "explain": SpeedTarget("S5", "Covid: 3 targets explained", "pyAgrum", 100),
    "longevity": SpeedTarget("S6", "Longevity: 50 queries, under 4 GiB", "opt_einsum", 50),
    "grpc query": SpeedTarget("S7", "Covid over gRPC", "An empty call", within=2),
    "grpc explain": SpeedTarget("S7", "With an explanation and 336 readings", "An empty call", within=6),
    "http query": SpeedTarget("S7", "Covid over HTTP", "An empty call", within=2),
    "http explain": SpeedTarget("S7", "Over HTTP, with an explanation and 336 readings", "An empty call", within=6),
    "detectors": SpeedTarget("S8", "Nine detectors on 400 to 1,000,000 readings", "adtk", 20, 3),
    "hc": SpeedTarget("S9", "Hill climbing with BIC", "The faster of bnlearn and pyAgrum", 20),
    "auto": SpeedTarget("S10", "The default search: BIC never lower, half the distance", "bnlearn's tabu", 3),
    "pc": SpeedTarget("S11", "PC-stable", "bnlearn", 10),
    "continuous searches": SpeedTarget("S11", "Gaussian and mixed searches", "bnlearn", 10),
    "neighbours": SpeedTarget("S11", "One trait's neighbours among 16,000 genes", "bnlearn", 10, 10),
    "em": SpeedTarget("S12", "An EM iteration on alarm, 5,000 rows with 20% empty", "pyAgrum", 500),
    "sample": SpeedTarget("S13", "Forward sampling", "bnlearn", 2, 2),
    "fit": SpeedTarget("S13", "Fitting complete data", "bnlearn", 2, 2),
    "load": SpeedTarget("S14", "Loading the BIF files over 1 MB", "pyAgrum", 2, 2),
    "startup": SpeedTarget("S15", "A whole `bayeswatch query` process", "`import numba`", within=3),
    "hmm": SpeedTarget("S16", "Filtering and smoothing 10,000 steps", "hmmlearn's faster method", 1),
    "gaussian": SpeedTarget("S16", "All marginals of four Gaussian networks", "pgmpy", 20),
}


def check_target(key: str, ratios: Iterable[float], extra_result: str = "", is_extra_met: bool = True) -> None:
    """Print whether `ratios` meet target `key`, and publish the row if requested.

    `extra_result` and `is_extra_met` report the target's conditions other than speed.
    """
    target, ratios = TARGETS[key], list(ratios)
    if target.within:
        is_met, measured = max(ratios) <= target.within, f"At most {max(ratios):.1f}× its time"
    else:
        is_met = geometric_mean(ratios) >= target.mean and min(ratios) >= target.floor
        measured = _format_ratio(geometric_mean(ratios)) + (
            f", lowest {_format_ratio(min(ratios))}" if ratios[1:] else ""
        )
    measured, is_met = measured + (extra_result and f"; {extra_result}"), is_met and is_extra_met
    print(f"  {target.number}: {measured}. Target: {target}: {'met' if is_met else 'MISSED'}\n", flush=True)
    if os.environ.get("BENCHMARK_PUBLISH"):
        _publish_row(
            target,
            f"{_format_row_prefix(target)} {target.peer} | {target} | {measured} | {'Yes' if is_met else '**No**'} |",
        )


def _format_ratio(ratio: float) -> str:
    return f"{ratio:.1f}×" if ratio < 10 else f"{ratio:,.0f}×"


def _format_row_prefix(target: SpeedTarget) -> str:
    return f"| {target.number} | {target.work} |"


def _publish_row(target: SpeedTarget, row: str) -> None:
    before, table, after = re.split(
        rf"{re.escape(TABLE_HEADER)}((?:\|.*\n)*)", RESULTS_PAGE.read_text(encoding="utf-8")
    )
    rows = [line for line in table.splitlines() if not line.startswith(_format_row_prefix(target))] + [row]
    ordered = [f"{line}\n" for other in TARGETS.values() for line in rows if line.startswith(_format_row_prefix(other))]
    RESULTS_PAGE.write_text(before + TABLE_HEADER + "".join(ordered) + after, encoding="utf-8")
