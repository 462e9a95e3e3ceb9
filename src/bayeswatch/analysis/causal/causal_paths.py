"""The arcs along which an intervention acts."""

from collections.abc import Collection

from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network


def build_mutilated_graph(net: Network, intervened: Collection[str] = ()) -> Graph:
    """Return the graph without the arcs into `intervened` and into decisions, which stay as they were made."""
    detached = {name for name in (*intervened, *net.decisions) if net.parents(name)}
    return Graph(net.variables, (arc for arc in net.graph.arcs if arc[1] not in detached)) if detached else net.graph


def find_path_variables(net: Network, causes: Collection[str], targets: Collection[str]) -> set[str]:
    """Return the variables on a directed path from one of the intervened `causes` to a target, ends included."""
    graph = build_mutilated_graph(net, causes)
    return {*causes, *graph.descendants(*causes)} & {*targets, *graph.ancestors(*targets)}
