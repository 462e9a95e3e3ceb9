"""Integer variable names, and graphs of other libraries."""

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw

RNG = np.random.default_rng(0)
CAUSE = RNG.integers(2, size=300)
FRAME = pd.DataFrame(
    {0: CAUSE, 1: CAUSE ^ (RNG.random(300) < 0.1), 2: CAUSE + RNG.normal(size=300), 3: np.arange(300) // 100}
)


def test_a_graph_converts_integer_names_to_strings():
    graph = bw.Graph(range(3), np.array([[0, 1], [0, 2]]), fixed=[(0, 1)])
    assert (graph, graph.fixed) == (bw.Graph.parse("[0][1|0][2|0]"), (("0", "1"),))
    assert (graph.parents(1), graph.markov_blanket(1), graph.subgraph(2).nodes) == (("0",), ("0",), ("2",))
    assert graph.d_separated(1, 2, 0)
    assert bw.EquivalenceClass([0, 1], edges=[(1, 0)]).edges == (("0", "1"),)


@pytest.mark.parametrize(
    "call",
    [
        lambda frame, name: bw.fit(bw.Graph([name(0), name(1)], [(name(0), name(1))]), frame).table("1").tolist(),
        lambda frame, name: bw.learn(frame, "tan", target=name(0), bins={name(2): 3}).graph,
        lambda frame, name: bw.learn_structure(frame, require=[(name(0), name(3))], tiers=[[name(0)], name(1)]),
        lambda frame, name: bw.learn(frame, "naive", target=name(9), latent={name(9): 2}, restarts=0).graph,
        lambda frame, name: bw.learn(frame, lags=1, sequence=name(3)).graph,
        lambda frame, name: bw.independence_test(frame, name(1), name(2), name(0)).p,
        lambda frame, name: bw.markov_blanket(frame, name(1)),
        lambda frame, name: bw.cross_validate(frame, "hc", targets=name(0), given=[name(1)], folds=2).errors,
        lambda frame, name: bw.bootstrap(frame, "hc", replicates=3)[name(0), name(1)],
    ],
)
def test_learning_converts_integer_names_to_strings(call):
    assert call(FRAME, int) == call(FRAME.rename(columns=str), str)


def test_a_networkx_graph_keeps_its_edges():
    networkx = pytest.importorskip("networkx")
    digraph = networkx.DiGraph([("a", "b"), (0, "b")])
    digraph.add_node("alone")
    assert bw.Graph(digraph) == bw.Graph.parse("[a][0][b|a:0][alone]")
    assert bw.Graph(digraph.nodes, digraph.edges) == bw.Graph(digraph, digraph.edges) == bw.Graph(digraph)
    with pytest.raises(bw.InvalidNetwork, match="undirected"):
        bw.Graph(networkx.Graph(digraph))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"a": ["b"], "b": []},), "parents or children"),
        (([("a", "b")],), "pairs go in arcs"),
        (("[a][b|a]",), "Graph.parse"),
        (([0, "0"],), "more than one variable"),
        ((["a", "b"], [("a", "b", 1.0)]), "arcs must hold"),
    ],
)
def test_node_arguments_that_would_lose_arcs_are_rejected(arguments, message):
    with pytest.raises(bw.InvalidNetwork, match=message):
        bw.Graph(*arguments)
