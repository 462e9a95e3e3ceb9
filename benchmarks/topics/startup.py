"""S15: a whole `bayeswatch query` process with its kernels cached, against importing Numba."""

import compileall
import subprocess
import sys

import bayeswatch as bw
from benchmarks.harness import format_duration, get_corpus_directory
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds


def time_process(*arguments):
    return measure_median_seconds(
        lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 4
    )


def main():
    print("S15: a whole process")
    compileall.compile_dir(bw.__path__[0], quiet=1)  # As installing does.
    baseline_seconds, ratios = time_process("-c", "import numba"), []
    for network in (
        get_corpus_directory() / "networks/asia.bif.gz",
        get_corpus_directory() / "networks/andes.bif.gz",
        "example:covid",
    ):
        seconds = time_process("-m", "bayeswatch", "query", network, "--json")
        ratios.append(seconds / baseline_seconds)
        name = str(network).rpartition("/")[2]
        baseline = format_duration(baseline_seconds)
        print(f"  {name:<20} {format_duration(seconds):>9}, {ratios[-1]:.2f}× import numba ({baseline})")
    check_target("startup", ratios)
