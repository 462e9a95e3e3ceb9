"""Generated networks, tables and files that several areas use."""

import itertools
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import bayeswatch as bw

_TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
_FILE_COUNTER = itertools.count()


def generate_rules(variable_count: int, continuous: float = 0.0, states: int = 3) -> dict[str, bw.Rule]:
    """Return rules for `v0`, `v1`, …, each with up to two parents among the previous six, so that treewidth is bounded.

    About the fraction `continuous` of the variables are Gaussian, with continuous and discrete parents.
    """
    rng, names = np.random.default_rng(variable_count), [f"s{index}" for index in range(states)]
    is_normal = [int((index + 1) * continuous) > int(index * continuous) for index in range(variable_count)]
    rules = {}
    for index in range(variable_count):
        candidates = [other for other in range(max(0, index - 6), index) if is_normal[index] or not is_normal[other]]
        parents = sorted(rng.permutation(candidates)[:2])
        discrete = [f"v{parent}" for parent in parents if not is_normal[parent]]
        if not is_normal[index]:
            table = rng.dirichlet([0.7] * states, [states] * len(discrete))
            rules[f"v{index}"] = bw.table(names, discrete, table)
            continue
        slopes = {f"v{parent}": rng.uniform(-0.6, 0.6) for parent in parents if is_normal[parent]}
        normals = {
            key: bw.normal(rng.normal(), rng.uniform(0.5, 1.5), slopes)
            for key in itertools.product(names, repeat=len(discrete))
        }
        rules[f"v{index}"] = bw.conditional_normal(discrete, normals) if discrete else normals[()]
    return rules


@cache
def generate_network(variable_count: int, continuous: float = 0.0, states: int = 3) -> bw.Network:
    return bw.build(generate_rules(variable_count, continuous, states))


def sample_rows(net: bw.Network, row_count: int, missing_fraction: float = 0.0) -> pd.DataFrame:
    """Sample `row_count` cases from `net`, with `missing_fraction` of the values missing."""
    frame = bw.sample(net, row_count, seed=1)
    return frame.mask(np.random.default_rng(2).random(frame.shape) < missing_fraction) if missing_fraction else frame


def generate_evidence(net: bw.Network, stride: int = 4) -> dict[str, object]:
    """Return consistent findings on every `stride`-th variable from `v1`, and on all but the last continuous one."""
    case = bw.sample(net, 1, seed=3).iloc[0]
    # Hidden continuous variables would put all their discrete parents in one factor.
    mixed = net.continuous[:-1] if len(net.continuous) < len(net.variables) else ()
    return {name: case[name] for name in (*net.variables[1::stride], *mixed) if name != "v0"}


def create_temporary_path(extension: str) -> Path:
    """Return an unused path in a directory that is deleted when the process exits."""
    return Path(_TEMPORARY_DIRECTORY.name) / f"{next(_FILE_COUNTER)}.{extension}"
