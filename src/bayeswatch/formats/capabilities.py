"""The features of a network that a format may lack: checking them before writing, and counting those that are lost."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from enum import StrEnum, auto

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import Call, FormatError, Message
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.distributions.categorical import TabularCPD
from bayeswatch.model.distributions.influence_diagram import UtilityTable
from bayeswatch.model.dynamic_network import DynamicNetwork, get_max_lag
from bayeswatch.model.network import Network
from bayeswatch.model.state_order import find_outcome, has_direction

type AnyNetwork = Network | DynamicNetwork

_STRIP_HINT = "; leave it out with `convert --plain` or bw.build(bw.rules_of(net), monitors={}, bins={}, quantities={})"
_MAX_REPORTED_ERRORS = 100
_BYTES_PER_NUMBER = 4


class Feature(StrEnum):
    """A part of a network that a writer must either support or reject."""

    CONTINUOUS = auto()
    DECISIONS = auto()
    DYNAMIC = auto()
    BINS = auto()
    MONITORS = auto()
    QUANTITIES = auto()


def validate_writable(
    net: AnyNetwork,
    format_name: str,
    supported_features: Container[Feature] = (),
    format_errors: Iterable[str] = (),
    factorised_names: Container[str] = (),
) -> Network:
    """Return `get_template(net)`, or raise a `FormatError` that names each variable with an unsupported feature.

    `format_errors` are the errors that the writer has found itself. The variables in `factorised_names` are not
    written as one CPT, so the size of their CPT is not checked.
    """
    template = get_template(net)
    messages = [message for feature, message in _find_features(net) if feature not in supported_features]
    messages += [*_find_oversized_tables(template, factorised_names), *format_errors]
    if len(messages) > _MAX_REPORTED_ERRORS:
        messages[_MAX_REPORTED_ERRORS:] = [f"and {len(messages) - _MAX_REPORTED_ERRORS:,} more"]
    if messages:
        heading = f"{format_name} cannot hold this network, but .yaml and .json can:"
        raise FormatError(Message(heading, *(t"\n- {message}" for message in messages)))
    return template


def find_single_state_errors(net: AnyNetwork) -> Iterator[str]:
    """Yield an error for each variable with one state, for a format whose readers require two."""
    for name in net.variables:
        if len(net.states(name)) == 1:
            addition = "a second option" if net.node(name).kind == NodeKind.DECISION else "a state of probability 0"
            yield f"{name!r} has one state, which other tools reject; remove it, or add {addition}"


def strip_attachments(net: AnyNetwork) -> AnyNetwork:
    """Return a network with the same distributions and labels, and no monitors, bins or quantities."""
    nodes = (replace(node, variable=replace(node.variable, edges=None)) for node in get_template(net).nodes.values())
    stripped = Network(nodes, description=net.description, labels=net.labels)
    return DynamicNetwork(stripped, net.static) if isinstance(net, DynamicNetwork) else stripped


def count_optional_features(net: AnyNetwork) -> Counter[str]:
    """Count each feature of `net` that its joint distribution does not depend on, by the name that `convert` prints."""
    attachments = Feature.BINS, Feature.MONITORS, Feature.QUANTITIES
    counts = Counter[str](feature.value for feature, _ in _find_features(net) if feature in attachments)
    counts["the description"] = bool(net.description)
    for name, label in net.labels.items():
        counts["titles"] += label.title not in ("", name)
        counts["descriptions"] += bool(label.description)
        counts["positions"] += label.position is not None
    for node in get_template(net).nodes.values():
        is_parametric = node.kind == NodeKind.DISCRETE and not isinstance(node.distribution, TabularCPD)
        counts["counts of cases"] += node.counts is not None or bool(node.gaussian and node.gaussian.moments)
        counts["the rules behind the tables"] += node.rule is not None or is_parametric
        # The direction matters only where the names of the states do not determine the outcome.
        counts["the worst-to-best direction of states"] += (
            has_direction(node.variable) and find_outcome(replace(node.variable, is_ordered=False)) is None
        )
    return +counts


def get_template(net: AnyNetwork) -> Network:
    """Return the static network that has each distribution of `net` once."""
    return net.template if isinstance(net, DynamicNetwork) else net


def get_table(net: Network, name: str) -> FloatArray:
    """Return the table that other tools store for `name`: its utilities, or the CPT of any discrete family."""
    distribution = net.node(name).distribution
    return distribution.values if isinstance(distribution, UtilityTable) else net.table(name)


def _find_features(net: AnyNetwork) -> Iterator[tuple[Feature, str]]:
    """Yield each use of a feature, with the error message for a format that lacks it."""
    if isinstance(net, DynamicNetwork):
        unroll = Call("bw.unroll(net, steps)")
        for name in [name for name in net.changing if get_max_lag(net.parents(name))] or net.changing:
            yield Feature.DYNAMIC, Message(t"{name!r} is a temporal variable; {unroll} gives a static network")
    for name in net.variables:
        node = net.node(name)
        if node.kind == NodeKind.CONTINUOUS:
            yield Feature.CONTINUOUS, f"{name!r} is continuous"
        elif node.kind != NodeKind.DISCRETE:
            yield Feature.DECISIONS, f"{name!r} is a {node.kind}"
        if node.variable.edges is not None:
            yield Feature.BINS, f"{name!r} has bins{_STRIP_HINT}"
    for name in get_template(net).monitors:
        yield Feature.MONITORS, f"{name!r} has a monitor{_STRIP_HINT}"
    for name in net.quantities:
        yield Feature.QUANTITIES, f"{name!r} is a quantity{_STRIP_HINT}"


def _find_oversized_tables(net: Network, factorised_names: Container[str]) -> Iterator[str]:
    """Yield an error for each factorised CPD whose expansion to one CPT would exceed the limits."""
    remaining_cells = limits.MAX_FILE_BYTES // _BYTES_PER_NUMBER
    for name, node in net.nodes.items():
        if len(node.distribution.factors) > 1 and name not in factorised_names:
            cell_count = math.prod(len(net.states(member)) for member in (*node.parents, name))
            if cell_count * len(node.parents) > remaining_cells or len(node.parents) >= limits.MAX_TABLE_AXES:
                yield f"{name!r} has too many parents for one table; group its parents under intermediate variables"
            else:
                remaining_cells -= cell_count
