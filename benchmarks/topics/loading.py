"""S14: loading the BIF files over 1 MB, against pyAgrum; and the same networks in the other formats."""

import gzip
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyagrum as gum

import bayeswatch as bw
from benchmarks.harness import format_duration, get_corpus_directory, report_speedup
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds


def compare_loading(path: Path) -> float:
    net, peer_net = bw.load(path), gum.loadBN(str(path))
    for name in net.variables:
        table = peer_net.cpt(name).reorganize([name, *reversed(net.parents(name))]).toarray()
        np.testing.assert_allclose(net.table(name), table, atol=1e-5, err_msg=name)
    ratio = report_speedup(
        f"{path.stem}, {path.stat().st_size / 1e6:.1f} MB", *measure_loading_seconds(path, 1), "pyAgrum"
    )
    for extension in (".net", ".bifxml", ".xdsl", ".uai", ".json"):
        other_path = path.with_suffix(extension)
        note = (
            f"saved in {format_duration(measure_median_seconds(partial(bw.save, net, other_path), budget_seconds=0))}"
        )
        assert bw.load(other_path) == net
        if extension in (".net", ".bifxml"):
            report_speedup(f"  as {extension}", *measure_loading_seconds(other_path, 0), "pyAgrum", note)
        else:  # pyAgrum's table layout for these formats does not follow their specifications.
            seconds = measure_median_seconds(partial(bw.load, other_path), budget_seconds=0)
            print(f"    as {extension:<35} {format_duration(seconds):>9}   {note}")
    return ratio


def measure_loading_seconds(path: Path, budget_seconds: float) -> tuple[float, float]:
    return measure_median_seconds(partial(bw.load, path), budget_seconds), measure_median_seconds(
        partial(gum.loadBN, str(path)), budget_seconds
    )


def main() -> None:
    print("S14: loading the BIF files over 1 MB")
    ratios = []
    with TemporaryDirectory() as directory:
        for compressed_path in sorted((get_corpus_directory() / "networks").glob("*.bif.gz")):
            path = Path(directory, compressed_path.stem)
            if path.write_bytes(gzip.decompress(compressed_path.read_bytes())) > 1e6:
                ratios.append(compare_loading(path))
    check_target("load", ratios)
