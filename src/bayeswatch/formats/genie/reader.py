"""Reading XDSL. The model is in <nodes> and <dynamic>; titles, positions and submodels are in <extensions>."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from bayeswatch import limits
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.genie.writer import APP_NAME, DEFAULT_BOX_WIDTH
from bayeswatch.formats.intermediate.axis_order import repair_pyagrum_order
from bayeswatch.formats.intermediate.builder import build_network
from bayeswatch.formats.intermediate.identifiers import METADATA_KEY
from bayeswatch.formats.intermediate.spec import DistributionSpec, NetworkSpec, VariableSpec
from bayeswatch.formats.parsing.floats import convert_intervals
from bayeswatch.formats.parsing.tokenizer import describe_equation
from bayeswatch.formats.parsing.xml_reader import XmlDocument, XmlElement, decode_xml
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.model.variable import Variable

_NODE_KINDS = dict.fromkeys(("cpt", "deterministic", "noisymax"), NodeKind.DISCRETE)
_NODE_KINDS |= {"decision": NodeKind.DECISION, "utility": NodeKind.UTILITY}
_EQUATION_HINTS = {"equation": "make it a chance node with a table", "maux": "make it an additive (ALU) node"}
_ESCAPE = re.compile(r"\\([\\nt])")
_ESCAPED_CHARACTERS = {"\\": "\\", "n": "\n", "t": "\t"}


def read_network(content: bytes, errors: ValidationErrors) -> AnyNetwork:
    document = XmlDocument(decode_xml(content), "smile", "probabilities")
    root, spec = document.root, NetworkSpec(document.get_line)
    genie_elements = [genie for group in root.find_children("extensions") for genie in group.find_children("genie")]
    labels = {name: label for genie in genie_elements for name, label in _parse_labels(genie, genie)}
    elements = root.require_child("nodes").children
    for element in elements:
        if element.tag != "mau":
            variable = _parse_variable(element)
            variable.label = labels.get(variable.name, Label())
            spec.variables.append(variable)
            spec.distributions.append(_parse_distribution(element, variable))
    _apply_utility_weights(elements, spec)
    anchors = {element.require_attribute("id") for element in elements if element.get_attribute("dynamic") == "anchor"}
    _parse_temporal_tables(root, anchors, spec)
    for element in (child for group in root.find_children("properties") for child in group.children):
        if element.get_attribute("id") == METADATA_KEY:
            spec.metadata = element.text, element.location
    for genie in genie_elements:
        spec.description = _get_unescaped_text(genie, "comment")
        if genie.get_attribute("app").startswith("aGrUM"):
            repair_pyagrum_order(spec, errors, genie.location, "delete this line's app attribute")
    return build_network(spec, errors)


def _parse_labels(model: XmlElement, genie: XmlElement) -> Iterator[tuple[str, Label]]:
    """Yield the name and label of each node in `model` and its submodels. `genie` is the enclosing <genie>."""
    for node in model.find_children("node"):
        name = node.require_attribute("id")
        box = position.get_floats().tolist() if (position := node.find_child("position")) else []
        has_position = len(box) == 4 and (genie.get_attribute("app"), box[2] - box[0]) != (APP_NAME, DEFAULT_BOX_WIDTH)
        centre = ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2) if has_position else None
        yield name, Label(_get_unescaped_text(node, "name"), _get_unescaped_text(node, "comment"), centre)
    for submodel in model.find_children("submodel"):
        yield from _parse_labels(submodel, genie)


def _get_unescaped_text(element: XmlElement, tag: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPED_CHARACTERS[match[1]], element.get_child_text(tag))


def _parse_variable(element: XmlElement) -> VariableSpec:
    name, tag, temporal_type = element.require_attribute("id"), element.tag, element.get_attribute("dynamic")
    if tag in _EQUATION_HINTS:
        raise element.build_error(describe_equation(name, _EQUATION_HINTS[tag]))
    if tag not in _NODE_KINDS:
        raise element.build_error(f"{name!r} is a <{tag}> node, which is not read; make it a general chance node")
    if temporal_type not in ("", "plate", "anchor"):
        raise element.build_error(f"{name!r} is a {temporal_type} node, which is not read; move it onto the plate")
    ids = tuple(state.get_attribute("id") for state in element.find_children("state"))
    variable = VariableSpec(name, ids, element.location, _NODE_KINDS[tag], is_temporal=temporal_type == "plate")
    if intervals := element.find_child("intervals"):
        names, variable.edges = convert_intervals(intervals.get_floats().tolist())
        if ids and len(ids) != len(names):
            raise intervals.build_error(f"{name!r} has {len(ids):,} states, but {len(names):,} intervals")
        variable.states = tuple(state or default for state, default in zip(ids or names, names, strict=True))
    elif not all(ids):
        raise element.build_error(f"{name!r} has a state without an id; give its outcomes identifiers in GeNIe")
    return variable


def _parse_distribution(element: XmlElement, declaration: VariableSpec) -> DistributionSpec:
    cpd = DistributionSpec(declaration.name, element.get_child_text("parents").split(), element.location)
    if element.tag == "cpt":
        cpd.values = element.require_child("probabilities").get_floats()
    elif element.tag == "utility":
        cpd.values = element.require_child("utilities").get_floats()
    elif element.tag == "noisymax":
        strengths = child.get_floats().tolist() if (child := element.find_child("strengths")) else []
        cpd.strengths = [int(strength) if strength.is_integer() else -1 for strength in strengths]
        cpd.values = element.require_child("parameters").get_floats()
    elif element.tag == "deterministic":
        results, variable = element.require_child("resultingstates"), Variable(declaration.name, declaration.states)
        try:
            cpd.result_codes = [variable.codes[state] for state in results.text.split()]
        except KeyError as error:
            raise results.build_error(variable.describe_unknown_state(error.args[0])) from None
    elif element.tag != "decision":
        raise element.build_error(f"the <{element.tag}> of {cpd.name!r} is not read; make it a general chance node")
    return cpd


def _apply_utility_weights(elements: list[XmlElement], spec: NetworkSpec) -> None:
    """Multiply each utility by its total weight in the additive (ALU) nodes, since a network just sums utilities."""
    declared_names = {variable.name for variable in spec.variables if variable.kind == NodeKind.UTILITY}
    sums, total_weights = [], defaultdict[str, float](float)
    for element in (element for element in elements if element.tag == "mau"):
        name, parents = element.require_attribute("id"), element.get_child_text("parents").split()
        if element.find_child("expression"):
            raise element.build_error(describe_equation(name, _EQUATION_HINTS["maux"]))
        weights = element.require_child("weights").get_floats().tolist() if declared_names >= set(parents) else None
        if weights is None or len(weights) != len(parents):
            raise element.build_error(f"the parents of the sum {name!r} must be earlier utilities, with a weight each")
        declared_names.add(name)
        sums.append((name, parents, weights))
    for name, parents, weights in reversed(sums):
        sum_weight = total_weights.get(name, 1.0)
        for parent, weight in zip(parents, weights, strict=True):
            total_weights[parent] += sum_weight * weight
    for cpd in spec.distributions:
        if cpd.name in total_weights and cpd.values is not None:
            with np.errstate(all="ignore"):
                cpd.values = cpd.values * total_weights[cpd.name]


def _parse_temporal_tables(root: XmlElement, anchors: set[str], spec: NetworkSpec) -> None:
    """Add the CPTs in <dynamic> to `spec`. `anchors` are the static variables that are parents at step 0 only.

    A CPT of order k applies from step k. Its axes are the parents in the same time slice, then those of each lag.
    """
    variables = {variable.name: variable for variable in spec.variables}
    latest = {cpd.name: cpd for cpd in spec.distributions}
    elements = [child for dynamic in root.find_children("dynamic") for child in dynamic.children]
    for element in sorted(elements, key=_parse_order):
        name, order = element.require_attribute("id"), _parse_order(element)
        if name not in variables or not variables[name].is_temporal:
            raise element.build_error(f"{name!r} has a table for later steps, but is not a node of the temporal plate")
        previous, cpd = latest[name], _parse_distribution(element, variables[name])
        if not cpd.parents and order > 1:
            raise element.build_error(f"the table of {name!r} for order {order} has no parent of that order")
        if order > 1 and anchors.intersection(previous.parents):
            raise element.build_error(f"{name!r} has a parent for step 0 only, and no table for step 1")
        lags = previous.lags or [0] * len(previous.parents)
        retained = [(parent, lag) for parent, lag in zip(previous.parents, lags, strict=True) if parent not in anchors]
        cpd.lags = [lag for _, lag in retained] + [order] * len(cpd.parents)
        cpd.parents = [*(parent for parent, _ in retained), *cpd.parents]
        if len(cpd.parents) >= limits.MAX_TABLE_AXES:
            raise element.build_error(f"{name!r} has {len(cpd.parents):,} parents across its lags, which is too many")
        previous.step, cpd.step = previous.step or 0, order
        spec.distributions.append(cpd)
        latest[name] = cpd
    for name, cpd in latest.items():
        if variables[name].is_temporal and anchors.intersection(cpd.parents):
            raise spec.build_error(cpd.location, f"{name!r} has a parent for step 0 only, and no table for later steps")
        cpd.step = None


def _parse_order(element: XmlElement) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", order := element.require_attribute("order")) or int(order) > limits.MAX_LAGS:
        raise element.build_error(f"the order must be an integer from 1 to {limits.MAX_LAGS:,}, got {order!r}")
    return int(order)
