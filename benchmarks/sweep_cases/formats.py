"""Loading and saving networks in each format."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

import bayeswatch as bw
from benchmarks.sweep_cases import Workload, register_case
from benchmarks.sweep_inputs import create_temporary_path, generate_network


@cache
def build_large_cpt(cell_count: int) -> bw.Network:
    """Return a network with a CPT of `cell_count` cells: four states and three parents, the first of variable size."""
    rng = np.random.default_rng(cell_count)
    sizes = {"a": cell_count // 100, "b": 5, "c": 5}
    rules = {name: bw.prior({f"s{index}": 1 / size for index in range(size)}) for name, size in sizes.items()}
    return bw.build(rules | {"d": bw.table(range(4), sizes, rng.dirichlet([1] * 4, [*sizes.values()]))})


def prepare_save(extension: str, build: Callable[[int], bw.Network], size: int) -> Workload:
    return partial(bw.save, build(size), create_temporary_path(extension))


def prepare_load(extension: str, build: Callable[[int], bw.Network], size: int) -> Workload:
    bw.save(build(size), path := create_temporary_path(extension))
    return partial(bw.load, path)


for name, prepare in (("load", prepare_load), ("save", prepare_save)):
    for extension in ("yaml", "json", "pb", "net", "xdsl", "bif", "xml", "uai"):
        register_case(f"{name}, .{extension}", "variables", 10, 200)(partial(prepare, extension, generate_network))
        register_case(f"{name}, .{extension}, one table", "cells", 5000)(partial(prepare, extension, build_large_cpt))
    for extension in ("json", "net"):
        register_case(f"{name}, .{extension}, mixed", "variables", 200)(
            partial(prepare, extension, partial(generate_network, continuous=0.5))
        )
    register_case(f"{name}, .json.gz, one table", "cells", 5000)(partial(prepare, "json.gz", build_large_cpt))


@register_case("load, .dne", "variables", 10, 200)
def prepare_netica_load(size: int) -> Workload:
    net, path = generate_network(size), create_temporary_path("dne")
    nodes = [
        f"node {name} {{ states = ({', '.join(net.states(name))}); parents = ({', '.join(net.parents(name))});"
        f" probs = ({', '.join(map(repr, net.table(name).ravel().tolist()))}); }};"
        for name in net.variables
    ]
    path.write_text("\n".join(["bnet sweep {", *nodes, "};"]))
    return partial(bw.load, path)
