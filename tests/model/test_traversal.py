from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np
import pytest

from bayeswatch.model.traversal import find_reachable, sort_topologically


def generate_arcs(seed):
    """Return a random adjacency matrix, and each node's parents in it."""
    arcs = np.random.default_rng(seed).random((7, 7)) < 0.15
    return arcs, [np.flatnonzero(column).tolist() for column in arcs.T]


@pytest.mark.parametrize("seed", range(30))
def test_reachable_is_the_transitive_closure(seed):
    arcs, parents = generate_arcs(seed)
    paths = np.linalg.matrix_power(arcs + np.eye(7), 7)
    assert sorted(find_reachable([0, 1, 0], parents.__getitem__)) == np.flatnonzero(paths[:, :2].any(axis=1)).tolist()


@pytest.mark.parametrize("seed", range(30))
def test_topological_sort_returns_a_valid_order_or_a_cycle(seed):
    arcs, parents = generate_arcs(seed)
    order, cycles = sort_topologically(range(7), parents.__getitem__)
    assert sorted(order) == list(range(7))
    if cycles:
        assert all(cycle[0] == cycle[-1] and all(arcs[arc] for arc in pairwise(cycle)) for cycle in cycles)
        with pytest.raises(CycleError):
            TopologicalSorter(dict(enumerate(parents))).prepare()
    else:
        assert not np.tril(arcs[np.ix_(order, order)]).any()
