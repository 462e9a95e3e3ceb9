"""Writing XDSL, which lists every node after its parents."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from bayeswatch.array_types import FloatArray
from bayeswatch.formats.capabilities import AnyNetwork, Feature, find_single_state_errors, get_table, validate_writable
from bayeswatch.formats.intermediate.identifiers import METADATA_KEY, IdentifierEscaper, create_escape_function
from bayeswatch.formats.parsing.floats import format_rows
from bayeswatch.formats.parsing.xml_writer import encode_xml, find_character_errors, format_element, is_valid_xml_text
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.dynamic_network import DynamicNetwork, get_max_lag, split_lag
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network
lazy from bayeswatch.formats.intermediate.noisy_max import get_noisy_max_parameters

APP_NAME = "bayeswatch"
DEFAULT_BOX_WIDTH = 90
"""Until GeNIe saves the file, a box of this width marks a node that has no position."""

type NoisyMax = tuple[list[int], FloatArray]
"""The strengths and the parameters of a noisy-MAX node."""

_escape_ids = create_escape_function(re.compile("[A-Za-z][A-Za-z0-9_]*").fullmatch)
_HALF_BOX_SIZE = (40, 20)
_COLOURS = '<interior color="e5f6f7" /><outline color="000080" /><font color="000000" name="Arial" size="8" />'


def write_network(net: AnyNetwork) -> bytes:
    noisy = _collect_noisy_parameters(net) if isinstance(net, Network) else {}
    errors = [*find_character_errors(net), *find_single_state_errors(net)]
    errors += _find_temporal_errors(net) if isinstance(net, DynamicNetwork) else ()
    template = validate_writable(net, "GeNIe's .xdsl", (Feature.DECISIONS, Feature.DYNAMIC), errors, noisy)
    graph = (net if isinstance(net, Network) else net.first_step).graph
    escaper = IdentifierEscaper(net, _escape_ids, _escape_ids, graph.order)
    lines = ['<smile version="1.0" id="network" numsamples="10000" discsamples="10000">']
    if escaper.metadata:
        metadata = format_element("property", escaper.metadata, f' id="{METADATA_KEY}"')
        lines += ["  <properties>", f"    {metadata}", "  </properties>"]
    lines.append("  <nodes>")
    temporal_names = set(net.changing if isinstance(net, DynamicNetwork) else ())
    for name in graph.order:
        template_name = net.get_template_name(name, 0) if isinstance(net, DynamicNetwork) else name
        lines += _format_node(template, template_name, name, name in temporal_names, escaper, noisy.get(name))
    lines.append("  </nodes>")
    if isinstance(net, DynamicNetwork):
        lines += ['  <dynamic numslices="10">', *_format_temporal_tables(net, escaper), "  </dynamic>"]
    return encode_xml([*lines, *_format_extensions(net, escaper, graph), "</smile>"])


def _collect_noisy_parameters(net: Network) -> dict[str, NoisyMax]:
    names = (name for name, node in net.nodes.items() if node.rule is not None)
    return {name: parameters for name in names if (parameters := get_noisy_max_parameters(net, name))}


def _get_lags(net: DynamicNetwork, name: str) -> list[int]:
    return sorted({split_lag(parent)[1] for parent in net.parents(name)} - {0})


def _find_temporal_errors(net: DynamicNetwork) -> Iterator[str]:
    for name in net.changing:
        if not _has_one_cpd_per_lag(net, name):
            yield (
                f"{name!r} has initial rules that GeNIe cannot represent: its table may change only at the step where "
                "a lagged parent first exists, and must have every parent of its transition rule that exists by then"
            )


def _has_one_cpd_per_lag(net: DynamicNetwork, name: str) -> bool:
    lags = [0, *_get_lags(net, name)]
    for step in {*net.regime_start_steps, *lags}:
        existing_parents = {parent for parent in net.parents(name) if get_max_lag([parent]) <= step}
        expected_name = net.get_template_name(name, max(lag for lag in lags if lag <= step))
        if set(net.parents(name, step)) != existing_parents or net.get_template_name(name, step) != expected_name:
            return False
    return net.get_template_name(name, lags[-1]) == name


def _format_node(
    net: Network, template_name: str, name: str, is_temporal: bool, escaper: IdentifierEscaper, noisy: NoisyMax | None
) -> Iterator[str]:
    """Yield the lines of the element for `name`, whose distribution at step 0 is that of `template_name`."""
    node, attributes = net.node(template_name), ' dynamic="plate"' if is_temporal else ""
    tag = "noisymax" if noisy else "cpt" if node.kind == NodeKind.DISCRETE else node.kind
    yield f'    <{tag} id="{escaper.names[name]}"{attributes}>'
    for state in escaper.states[name]:
        yield f'      <state id="{state}" />'
    yield from _format_parents(node.parents, escaper)
    if noisy:
        yield f"      <strengths>{' '.join(map(str, noisy[0]))}</strengths>"
        yield _format_table("parameters", noisy[1])
    elif node.kind != NodeKind.DECISION:
        table_tag = "utilities" if node.kind == NodeKind.UTILITY else "probabilities"
        yield _format_table(table_tag, get_table(net, template_name))
    yield f"    </{tag}>"


def _format_temporal_tables(net: DynamicNetwork, escaper: IdentifierEscaper) -> Iterator[str]:
    for name in net.changing:
        axes = list(net.parents(name, 0))
        for order in _get_lags(net, name):
            parents = net.parents(name, order)
            axes += (added := [parent for parent in net.parents(name) if get_max_lag([parent]) == order])
            yield f'    <cpt id="{escaper.names[name]}" order="{order}">'
            yield from _format_parents([split_lag(parent)[0] for parent in added], escaper)
            yield _format_table("probabilities", net.table(name, order).transpose(*map(parents.index, axes), len(axes)))
            yield "    </cpt>"


def _format_parents(parents: Sequence[str], escaper: IdentifierEscaper) -> list[str]:
    return [f"      <parents>{' '.join(escaper.names[parent] for parent in parents)}</parents>"] * bool(parents)


def _format_table(tag: str, table: FloatArray) -> str:
    return f"      <{tag}>{' '.join(format_rows(table))}</{tag}>"


def _format_extensions(net: AnyNetwork, escaper: IdentifierEscaper, graph: Graph) -> Iterator[str]:
    default_boxes = _compute_default_boxes(graph)
    yield from ("  <extensions>", f'    <genie version="1.0" app="{APP_NAME}" name="network">')
    if net.description:
        yield "      " + _format_text("comment", net.description)
    for name, identifier in escaper.names.items():
        label = net.labels.get(name, Label())
        yield f'      <node id="{identifier}">'
        yield "        " + _format_text("name", label.title or (name if is_valid_xml_text(name) else identifier))
        yield "        " + _COLOURS
        corners = _compute_box(label.position) if label.position else default_boxes[name]
        yield f"        <position>{' '.join(map(str, corners))}</position>"
        if label.description:
            yield "        " + _format_text("comment", label.description)
        yield "      </node>"
    yield from ("    </genie>", "  </extensions>")


def _compute_box(centre: tuple[float, float]) -> list[int]:
    """Return the corners of a box. They are integers, so `centre` is kept to half a pixel."""
    starts = [math.floor(coordinate) - half for coordinate, half in zip(centre, _HALF_BOX_SIZE, strict=True)]
    return starts + [round(2 * coordinate) - start for coordinate, start in zip(centre, starts, strict=True)]


def _compute_default_boxes(graph: Graph) -> dict[str, list[int]]:
    """Return a box for each node, in layers below its parents, because GeNIe requires one for drawing."""
    depths, layer_sizes, boxes = dict[str, int](), Counter[int](), {}
    for name in graph.order:
        depths[name] = depth = max((depths[parent] + 1 for parent in graph.parents(name)), default=0)
        left, top = 20 + 120 * layer_sizes[depth], 20 + 90 * depth
        boxes[name] = [left, top, left + DEFAULT_BOX_WIDTH, top + 40]
        layer_sizes[depth] += 1
    return boxes


def _format_text(tag: str, text: str) -> str:
    return format_element(tag, text.replace("\\", "\\\\").replace("\n", "\\n"))
