"""Parameter learning for dynamic Bayesian networks. This module recognises their graphs and imports no solver."""

import re

from bayeswatch.learning.datasets.dataset import BaseDataset
from bayeswatch.model.dynamic_network import split_lag
from bayeswatch.model.graph import Graph


def is_dynamic_graph(graph: Graph, data: object) -> bool:
    """Return whether `graph` has both "rain" and "rain[t-1]", where the latter is not itself a column of `data`."""
    nodes, columns = set(graph.nodes), data.names if isinstance(data, BaseDataset) else ()
    return any(lag and name in nodes and node not in columns for node in graph.nodes for name, lag in [split_lag(node)])


def parse_dynamic_graph(text: str) -> Graph:
    """Parse as `Graph.parse` does, but "[rain|rain[t-1]]" needs no backslashes and no entry for the lagged parent."""
    lagged_pattern = re.compile(r"((?:[^][|:\\]|\\.)+?)\\?\[(t-[0-9]+)\\?]")
    text = lagged_pattern.sub(r"\1\\[\2\\]", text)
    roots = dict.fromkeys(f"[{match[0]}]" for match in lagged_pattern.finditer(text))
    return Graph.parse(text + "".join(root for root in roots if root not in text))
