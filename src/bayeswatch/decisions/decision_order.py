"""The order of the decisions and their requisite information, both derived from the graph."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from bayeswatch.errors import InvalidEvidence
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network
from bayeswatch.progress import check_cancelled


class DecisionStage(NamedTuple):
    """An open decision."""

    decision: str
    information_parents: tuple[str, ...]
    """The requisite observations: those made before the decision that can change the best option."""
    utilities: tuple[str, ...]
    """The utilities and later continuation values that this decision affects and no later one does."""


class DecisionSchedule(NamedTuple):
    stages: list[DecisionStage]
    """The open decisions, in order."""
    informative: frozenset[str]
    """The variables that are relevant to some decision and are not observed before the first."""


def order_decisions(net: Network) -> list[str]:
    """Return the decisions in topological order, with ties broken by the order of the variables."""
    pending = {name: net.graph.ancestors(name).intersection(net.decisions) for name in net.decisions}
    order: list[str] = []
    while pending:
        order.append(next(name for name, earlier in pending.items() if earlier.isdisjoint(pending)))
        del pending[order[-1]]
    return order


def find_future_variables(net: Network, decided: Collection[str]) -> dict[str, str]:
    """Map each variable that depends on a decision outside `decided` to one such decision."""
    causes: dict[str, str] = {}
    for name in net.get_derived(_list_decision_descendants):
        node = net.node(name)
        if node.kind == NodeKind.DECISION:
            cause = None if name in decided else name
        else:
            cause = next((causes[parent] for parent in node.parents if parent in causes), None)
        if cause is not None:
            causes[name] = cause
    return causes


def _list_decision_descendants(net: Network) -> list[str]:
    reached = {*net.decisions, *net.graph.descendants(*net.decisions)}
    return [name for name in net.graph.order if name in reached]


def check_observable(names: Iterable[str], future: Mapping[str, str]) -> None:
    for name in names:
        if name in future:
            if future[name] == name:
                raise InvalidEvidence(f"{name!r} is a decision, so it cannot be observed")
            hint = "so add that decision to the evidence"
            raise InvalidEvidence(f"{name!r} cannot be observed yet: it depends on {future[name]!r}, {hint}")


def format_continuation_name(decision: str) -> str:
    """Return the name of a decision's continuation value, which cannot collide with a user's name."""
    return f"{decision}\0continuation"


def build_schedule(net: Network, hard: Collection[str], soft: Collection[str]) -> DecisionSchedule:
    """Build the stages, given the names of the variables with `hard` and with `soft` evidence."""
    hard = set(hard)
    future = find_future_variables(net, hard)
    check_observable((*sorted(hard), *soft), future)
    observed, counts = dict[str, None](), {}  # No-forgetting: each decision knows a prefix of `observed`.
    for name in net.get_derived(order_decisions):
        observed |= dict.fromkeys(member for member in net.parents(name) if member not in hard)
        if name in future:
            counts[name], observed[name] = len(observed), None

    # Soft evidence is an observed virtual child.
    virtual_children, graph = {f"{name}\0evidence": name for name in soft}, net.get_derived(_build_chance_graph)
    if virtual_children:
        virtual_arcs = ((name, child) for child, name in virtual_children.items())
        graph = Graph([*graph.nodes, *virtual_children], [*graph.arcs, *virtual_arcs])
    history, scopes, stages = list(observed), {name: net.parents(name) for name in net.utilities}, []
    informative, remembered = set[str](), list[str]()
    for name, count in reversed(counts.items()):
        check_cancelled()
        affected, remembered = {name, *graph.descendants(name)}, history[:count]
        utilities = tuple(member for member, scope in scopes.items() if not affected.isdisjoint(scope))
        causes = {parent for member in utilities for parent in scopes.pop(member)}
        relevant = graph.d_connected(causes, [name, *remembered, *hard, *virtual_children])
        informative |= relevant
        stages.append(DecisionStage(name, tuple(filter(relevant.__contains__, remembered)), utilities))
        if utilities:
            scopes[format_continuation_name(name)] = stages[-1].information_parents
    return DecisionSchedule(stages[::-1], frozenset(informative.difference(remembered)))


def _build_chance_graph(net: Network) -> Graph:
    """Return the graph without the arcs into decisions and utilities."""
    excluded = {*net.decisions, *net.utilities}
    return Graph(net.variables, (arc for arc in net.graph.arcs if arc[1] not in excluded))
