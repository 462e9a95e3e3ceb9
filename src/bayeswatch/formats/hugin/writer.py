"""Writing the NET language. A dynamic network is a class, with a temporal clone of each variable for step 0."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.formats.capabilities import AnyNetwork, Feature, get_table, validate_writable
from bayeswatch.formats.hugin.syntax import flip_positions, format_normal, quote_text
from bayeswatch.formats.intermediate.identifiers import METADATA_KEY, IdentifierEscaper, create_escape_function
from bayeswatch.formats.parsing.floats import format_float, format_rows
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.dynamic_network import DynamicNetwork, get_max_lag, split_lag
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
lazy from bayeswatch.decisions.decision_order import order_decisions

_KEYWORDS = (
    "class|continuous|data|decision|discrete|experience|fading|function|infinity|instance|model_data|model_nodes|"
    "net|node|normal|potential|temporal|utility"
)
_SUPPORTED_FEATURES = Feature.CONTINUOUS, Feature.DECISIONS, Feature.DYNAMIC, Feature.BINS
_NODE_KEYWORDS = {NodeKind.DISCRETE: "node", NodeKind.CONTINUOUS: "continuous node"}
_escape_names = create_escape_function(re.compile(rf"(?!(?:{_KEYWORDS})\Z)[A-Za-z_][A-Za-z0-9_]*").fullmatch)
_escape_states = create_escape_function(re.compile(r'[^"\\\x00-\x1f]+').fullmatch)


def write_network(net: AnyNetwork, as_class: bool = False) -> bytes:
    """Write a flat domain, or one class if `as_class` is set or `net` is dynamic."""
    template = validate_writable(net, "Hugin's .net", _SUPPORTED_FEATURES, _find_errors(net))
    implied_parents = _find_implied_parents(template)
    escaper = IdentifierEscaper(net, _escape_names, _escape_states, implied_parents=implied_parents)
    names = escaper.names
    fields = _format_text_fields(HR_Desc=net.description, **{METADATA_KEY: escaper.metadata})
    header = ["    node_size = (80 40);", *fields]
    lines: list[str] = []
    for name, label in zip(names, flip_positions([net.labels.get(name, Label()) for name in names]), strict=True):
        lines += _format_node(net.node(name), names[name], escaper.states[name], label)
    if not isinstance(net, DynamicNetwork):
        for name in names:
            parents = [names[parent] for parent in (*net.parents(name), *implied_parents.get(name, ()))]
            lines += _format_potential(template, name, names[name], parents)
        return _format_class(header + lines) if as_class else "\n".join(["net", "{", *header, "}", *lines, ""]).encode()
    identifiers, prefix = set(names.values()), "T_"
    while any(prefix + identifier in identifiers for identifier in identifiers):
        prefix = "T" + prefix
    for identifier in names.values():
        lines += ["", f"temporal {prefix}{identifier} : {identifier}", "{", "}"]
    for name, identifier in names.items():
        clones = [prefix + names[parent] for parent in net.parents(name, 0)]
        lines += _format_potential(template, net.get_template_name(name, 0), prefix + identifier, clones)
        parents = [prefix * lag + names[parent] for parent, lag in map(split_lag, net.parents(name))]
        lines += _format_potential(template, name, identifier, parents)
    return _format_class(header + lines)


def _format_class(lines: Sequence[str]) -> bytes:
    return "\n".join(["class network", "{", "    inputs = ();", "    outputs = ();", *lines, "}", ""]).encode()


def _find_implied_parents(net: Network) -> dict[str, list[str]]:
    """Return the no-forgetting arcs that each decision lacks. Hugin solves a LIMID, which uses only explicit arcs."""
    if len(net.decisions) < 2:
        return {}
    predecessors, implied_parents = dict[str, None](), {}
    for decision in order_decisions(net):
        parents = dict.fromkeys(net.parents(decision))
        if missing := [name for name in predecessors if name not in parents]:
            implied_parents[decision] = missing
        predecessors |= parents | {decision: None}
    return implied_parents


def _find_errors(net: AnyNetwork) -> Iterator[str]:
    for name in net.variables:
        node = net.node(name)
        if (edges := node.variable.edges) is not None and edges[0] > edges[-1]:
            yield f"{name!r} has descending bins, and Hugin's ascend; reverse its states, or use `convert --plain`"
        if node.kind == NodeKind.CONTINUOUS and node.gaussian is None:
            yield f"{name!r} has a {node.distribution.family} distribution, and Hugin's are linear Gaussian"
        if node.gaussian is not None and not (node.gaussian.sds < 1e154).all():
            yield f"{name!r} has a variance that overflows a float"
    if isinstance(net, DynamicNetwork):
        for name in net.static:
            yield f"{name!r} is static; make it a variable of each step that copies its earlier state"
        for name in net.changing:
            has_later_rule = any(net.get_template_name(name, step) != name for step in net.regime_start_steps[1:])
            if has_later_rule or get_max_lag(net.parents(name)) > 1:
                yield f"{name!r} has a lag above 1, or an initial rule for a step after the first"


def _format_text_fields(**texts: str) -> list[str]:
    return [f"    {field} = {quote_text(text)};" for field, text in texts.items() if text]


def _format_node(node: Node, identifier: str, states: Sequence[str], label: Label) -> Iterator[str]:
    keyword = _NODE_KEYWORDS.get(node.kind, node.kind)
    yield from ("", f"{keyword} {identifier}", "{")
    title = label.title or node.variable.name * (identifier != node.variable.name)
    yield from _format_text_fields(label=title, HR_Desc=label.description)
    if label.position:
        yield f"    position = ({round(label.position[0])} {round(label.position[1])});"
    if states:
        yield '    states = ("' + '" "'.join(states) + '");'
    if node.variable.edges is not None:
        edges = " ".join(map(format_float, node.variable.edges)).replace("inf", "infinity")
        yield from ("    subtype = interval;", f"    state_values = ({edges});")
    yield "}"


def _format_potential(net: Network, name: str, identifier: str, parents: Sequence[str]) -> Iterator[str]:
    node = net.node(name)
    yield from ("", f"potential ({identifier}{' | ' * bool(parents)}{' '.join(parents)})", "{")
    if node.gaussian is not None:
        intercepts, slopes, sds = node.gaussian.arrays
        normals = []
        for codes in np.ndindex(sds.shape):
            terms = zip(parents[sds.ndim :], slopes[codes].tolist(), strict=True)
            normals.append(format_normal(intercepts.item(codes), terms, sds.item(codes)))
        yield f"    data = {_nest_rows(normals, sds.shape)};"
        if node.gaussian.moments is not None:
            yield f"    experience = {_format_table(node.gaussian.moments.weights.reshape(sds.shape))};"
    elif node.kind != NodeKind.DECISION:
        yield f"    data = {_format_table(get_table(net, name))};"
    if node.counts is not None:
        yield f"    experience = {_format_table(node.counts)};"
    yield "}"


def _format_table(table: FloatArray) -> str:
    return _nest_rows([f"({row})" for row in format_rows(table)], table.shape[:-1])


def _nest_rows(rows: list[str], shape: Sequence[int]) -> str:
    """Join `rows` with one level of brackets for each axis in `shape`."""
    for size in reversed(shape):
        rows = ["(" + "\n            ".join(rows[start : start + size]) + ")" for start in range(0, len(rows), size)]
    return rows[0]
