"""XMLBIF 0.3 with influence diagrams, and version 0.2 as early JavaBayes wrote it."""

import re
from collections.abc import Iterator

from bayeswatch.formats.capabilities import AnyNetwork, Feature, get_table, validate_writable
from bayeswatch.formats.intermediate.builder import build_network
from bayeswatch.formats.intermediate.identifiers import METADATA_KEY, IdentifierEscaper, create_escape_function
from bayeswatch.formats.intermediate.spec import AxisOrder, DistributionSpec, NetworkSpec, VariableSpec
from bayeswatch.formats.parsing.floats import format_position, format_rows, parse_position
from bayeswatch.formats.parsing.xml_reader import XmlDocument, XmlElement, decode_xml
from bayeswatch.formats.parsing.xml_writer import encode_xml, find_character_errors, format_element, is_valid_xml_text
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.network import Network
from bayeswatch.model.validation import ValidationErrors

# Two syntax errors that are in every file from their tools. Neither contains any part of the network.
_JAVABAYES_DECLARATION = '<?XML VERSION="1.0"?>'
_PYAGRUM_COMMENT = "<!- OUTCOME are not used in pyAgrum BIFXML (see fast property) but are kept for compatibility->"
_NODE_KINDS = dict.fromkeys(("nature", "chance", "discrete"), NodeKind.DISCRETE)
_NODE_KINDS |= {"decision": NodeKind.DECISION, "utility": NodeKind.UTILITY}
_JAVABAYES_FLAGS = ("observed", "explanation")
_escape_names = create_escape_function(lambda name: name == " ".join(name.split()) != "" and is_valid_xml_text(name))


def read_network(content: bytes, errors: ValidationErrors) -> AnyNetwork:
    document = XmlDocument(_remove_malformed_markup(decode_xml(content)), "BIF", "TABLE")
    network, spec = document.root.require_child("NETWORK"), NetworkSpec(document.get_line)
    document.root.check_children(("NETWORK", "PROPERTY"))
    network.check_children(("NAME", "PROPERTY", "VARIABLE", "DEFINITION", "PROBABILITY"))
    properties = _parse_properties(network.get_child_texts("PROPERTY"))
    spec.description = properties.get("description", "")
    spec.metadata = (properties[METADATA_KEY], network.location) if METADATA_KEY in properties else None
    spec.variables = list(map(_parse_variable, network.find_children("VARIABLE")))
    decision_parents = dict.fromkeys(variable.name for variable in spec.variables if variable.kind == NodeKind.DECISION)
    is_legacy_version = document.root.get_attribute("VERSION") != "0.3"
    for element in network.find_children("DEFINITION", "PROBABILITY"):
        element.check_children(("FOR", "PROPERTY", "GIVEN", "TABLE"))
        name = element.require_child("FOR").text.strip()
        cpd = DistributionSpec(name, list(map(str.strip, element.get_child_texts("GIVEN"))), element.location)
        if name not in decision_parents:
            cpd.values = element.require_child("TABLE").get_floats()
            if is_legacy_version and element.tag == "PROBABILITY":
                cpd.axis_order = AxisOrder.CHILD_SLOWEST
        elif decision_parents[name] == cpd.parents:  # An identical second definition of a decision is harmless.
            continue
        else:
            decision_parents[name] = cpd.parents
        spec.distributions.append(cpd)
    undefined = (name for name, parents in decision_parents.items() if parents is None)
    spec.distributions += [DistributionSpec(name, (), network.location) for name in undefined]
    return build_network(spec, errors)


def _remove_malformed_markup(text: str) -> str:
    """Remove the two known syntax errors. In CDATA, which pyAgrum never writes, its comment would be content."""
    if text.lstrip().startswith(_JAVABAYES_DECLARATION):
        return text.replace(_JAVABAYES_DECLARATION, "", 1)
    if _PYAGRUM_COMMENT in text and "<![CDATA[" not in text:
        return re.sub(rf"{re.escape(_PYAGRUM_COMMENT)}(?=\s*+<OUTCOME>)", " ", text)
    return text


def _parse_variable(element: XmlElement) -> VariableSpec:
    # Unknown elements are allowed, because tools add their own. A misspelt state is caught by the size of its table.
    for misplaced in element.find_children("VARIABLE", "DEFINITION", "PROBABILITY", "GIVEN", "TABLE"):
        raise misplaced.build_error(f"<VARIABLE> cannot hold <{misplaced.tag}>")
    name = element.require_child("NAME").text.strip()
    type_name = element.get_attribute("TYPE") or element.get_child_text("TYPE").strip() or "nature"
    if (kind := _NODE_KINDS.get(type_name.lower())) is None:
        raise element.build_error(f"the type of {name!r} must be nature, decision or utility, got {type_name!r}")
    states = () if kind == NodeKind.UTILITY else tuple(map(str.strip, element.get_child_texts("OUTCOME", "VALUE")))
    label = _parse_label(name, element.get_child_texts("PROPERTY"))
    return VariableSpec(name, states, element.location, kind, label=label)


def _parse_label(name: str, texts: list[str]) -> Label:
    if not texts:
        return Label()
    properties = _parse_properties(texts)
    # Older pyAgrum writes the description without a key, and newer pyAgrum writes the name if there is no description.
    keyless_texts = (text.strip() for text in texts if "=" not in text and not text.startswith(_JAVABAYES_FLAGS))
    description = properties.get("description", next(keyless_texts, ""))
    position = next(filter(None, map(parse_position, texts)), None)
    return Label(properties.get("title", ""), "" if description == name else description, position)


def _parse_properties(texts: list[str]) -> dict[str, str]:
    parts = (text.partition("=") for text in texts)
    return {key.strip(): value.removeprefix(" ") for key, separator, value in parts if separator}


def write_network(net: AnyNetwork) -> bytes:
    net = validate_writable(net, "XMLBIF", (Feature.DECISIONS,), find_character_errors(net))
    escaper = IdentifierEscaper(net, _escape_names, _escape_names)
    lines = ['<BIF VERSION="0.3">', "<NETWORK>", "<NAME>network</NAME>"]
    lines += _format_properties(description=net.description, **{METADATA_KEY: escaper.metadata})
    for name in net.variables:
        lines += _format_variable(net, name, escaper)
    for name in net.variables:
        lines += _format_definition(net, name, escaper)
    return encode_xml([*lines, "</NETWORK>", "</BIF>"])


def _format_properties(**texts: str) -> list[str]:
    return ["  " + format_element("PROPERTY", f"{key} = {text}") for key, text in texts.items() if text]


def _format_variable(net: Network, name: str, escaper: IdentifierEscaper) -> Iterator[str]:
    node, label = net.node(name), net.labels.get(name, Label())
    yield f'<VARIABLE TYPE="{"nature" if node.kind == NodeKind.DISCRETE else node.kind}">'
    yield "  " + format_element("NAME", escaper.names[name])
    for state in escaper.states[name] or ["0"]:  # Other tools give a utility one state.
        yield "  " + format_element("OUTCOME", state)
    yield from _format_properties(description=label.description, title=label.title)
    if label.position:
        yield "  " + format_element("PROPERTY", format_position(label.position))
    yield "</VARIABLE>"


def _format_definition(net: Network, name: str, escaper: IdentifierEscaper) -> Iterator[str]:
    node = net.node(name)
    yield from ("<DEFINITION>", "  " + format_element("FOR", escaper.names[name]))
    for parent in node.parents:
        yield "  " + format_element("GIVEN", escaper.names[parent])
    if node.kind != NodeKind.DECISION:
        yield "  <TABLE>" + "\n    ".join(format_rows(get_table(net, name))) + "</TABLE>"
    yield "</DEFINITION>"
