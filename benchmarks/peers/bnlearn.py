"""Running R's bnlearn, and comparing its graphs with bayeswatch's."""

import os
import shutil
import subprocess
from pathlib import Path

import bayeswatch as bw

type Arcs = list[tuple[str, str]]

SCRIPT_DIRECTORY = Path(__file__).parent


def run_rscript(*arguments: str | Path) -> str:
    """Run Rscript with `arguments`, and return its standard output."""
    if not (rscript := os.environ.get("RSCRIPT") or shutil.which("Rscript")):
        raise SystemExit("Set RSCRIPT to an Rscript that has bnlearn, or put one on PATH.")
    return subprocess.check_output([rscript, *arguments], text=True)


def to_skeleton(arcs: Arcs) -> set[frozenset[str]]:
    return set(map(frozenset, arcs))


def compute_cpdag_distance(arcs: Arcs, truth: bw.Graph) -> int:
    """Return the structural Hamming distance of bnlearn's PDAG, in which an undirected edge is two opposite `arcs`."""
    cpdag = truth.equivalence_class()
    return len(to_skeleton({*arcs} ^ {*cpdag.arcs, *cpdag.edges, *(edge[::-1] for edge in cpdag.edges)}))
