"""The Bayesian Interchange Format, as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import math
import re
from functools import lru_cache
from itertools import count, product, repeat
from urllib.parse import quote, unquote

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.formats.capabilities import AnyNetwork, find_single_state_errors, validate_writable
from bayeswatch.formats.intermediate.builder import build_network
from bayeswatch.formats.intermediate.identifiers import METADATA_KEY, IdentifierEscaper, create_escape_function
from bayeswatch.formats.intermediate.spec import AxisOrder, DistributionSpec, NameTuple, NetworkSpec, VariableSpec
from bayeswatch.formats.parsing.floats import format_position, format_rows, parse_floats, parse_position
from bayeswatch.formats.parsing.source import decode_source
from bayeswatch.formats.parsing.tokenizer import Lexicon, Tokenizer
from bayeswatch.model.annotations import Label
from bayeswatch.model.network import Network
from bayeswatch.model.validation import ValidationErrors

# R's cut() names states such as (1.5,3], and bnlearn writes them without quotes. (1,2) is a row's two labels.
_BOUNDS = r"[-+.0-9eEInf]++,[-+.0-9eEInf]++"
_INTERVAL = rf"\[{_BOUNDS}[\])]|\({_BOUNDS}\]"
# Commas and vertical bars are separators, like whitespace.
_LEXICON = Lexicon(ignored=r"[\s,|]++|//[^\r\n]*+|/\*.*?\*/", word=_INTERVAL + r'|(?:[^\s,|(){};"/]++|/(?![/*]))++')
_SEPARATOR = _LEXICON.separator
_STATE_COUNT = re.compile(rf"{_SEPARATOR}discrete{_SEPARATOR}\[{_SEPARATOR}([0-9]{{1,9}}){_SEPARATOR}\]", re.DOTALL)
_UNQUOTED_NAMES = rf'((?:[^(){{}};"/\[]++|/(?![/*])|(?!{_INTERVAL})\[)*+)'
_UNQUOTED_STATES = re.compile(_UNQUOTED_NAMES + r"\}")
_UNQUOTED_FAMILY = re.compile(_UNQUOTED_NAMES + r"\)")
_UNQUOTED_ROW = re.compile(rf"\s*+\({_UNQUOTED_NAMES}\)([-+.,0-9eE \t\r\n]*+);")
# A property that lacks its semicolon must not consume the entry on the next line.
_PROPERTY = re.compile(
    r'(?:"[^"\r\n]*+"|\{[^{};\r\n]*+\}|[^;}\r\n]|[\r\n](?![ \t]*+(?:[(}]|(?:table|default|type)\s)))*+;?'
)
# The description is a comment, because pyAgrum warns about every property. All but printable ASCII is percent-encoded.
_DESCRIPTION = re.compile(r"\s*+//\sdescription:([^\r\n]*)")
_METADATA = re.compile(rf"\s*+//\s{METADATA_KEY}:\s([^\r\n]*)")
_FREE_TEXT = re.compile(r"(?:[^{};/\r\n]|/(?![/*]))*+(?![{};])")
_TABLE_CACHE_SIZE = 2**10

# The identifiers that every BIF reader accepts: only JavaBayes allows quotes, and 1e5x would be lexed as a number.
_KEYWORDS = "network|variable|probability|property|type|discrete|default|table"
_IDENTIFIER = rf"(?!(?:{_KEYWORDS})\Z|[0-9]+[eE])[0-9]*[A-Za-z_][A-Za-z0-9_.?%-]*"
_escape_names = create_escape_function(re.compile(_IDENTIFIER).fullmatch)
_escape_states = create_escape_function(re.compile(f"{_IDENTIFIER}|[-+]?[0-9]+").fullmatch)
_SAFE_DESCRIPTION_CHARACTERS = " \"!#$&'()*+,/:;<=>?@[]^`{|}"


def read_network(content: bytes, errors: ValidationErrors) -> AnyNetwork:
    return build_network(_BifParser(decode_source(content)).parse_spec(), errors)


class _BifParser:
    def __init__(self, text: str) -> None:
        self._tokens = Tokenizer(text, _LEXICON)
        self._spec = NetworkSpec(self._tokens.lines.get_line)
        self._unique_states: dict[str, NameTuple] = {}
        """The states of each variable declared so far, unless it has duplicate states."""
        # Large networks have many identical tables.
        self._parse_regular_table = lru_cache(_TABLE_CACHE_SIZE)(_parse_regular_table)

    def parse_spec(self) -> NetworkSpec:
        tokens = self._tokens
        if description := tokens.match_pattern(_DESCRIPTION):
            self._spec.description = unquote(description[1].strip())
        if metadata := tokens.match_pattern(_METADATA):
            self._spec.metadata = metadata[1], metadata.end()
        parsers = {"network": self._parse_header, "variable": self._parse_variable, "probability": self._parse_cpd}
        while token := tokens.read_token():
            if token in parsers:
                parsers[token]()
            # BIF allows free text between blocks, but a misspelt block or an unclosed comment is an error.
            elif token != ";" and (token in "{}/" or not tokens.match_pattern(_FREE_TEXT)):
                raise tokens.build_unexpected_error("'network', 'variable' or 'probability'")
        return self._spec

    def _parse_header(self) -> None:
        self._tokens.read_names("the network's name", "{")
        while (token := self._tokens.read_token()) != "}":
            self._parse_property(token, "'property' or '}'")

    def _parse_variable(self) -> None:
        tokens, location, states, position = self._tokens, self._tokens.start, None, None
        name = tokens.read_name("a variable's name")
        tokens.expect_token("{")
        while (token := tokens.read_token()) != "}":
            if token == "type" and states is None:
                states = self._parse_states(name)
            elif text := self._parse_property(token, "'property' or '}'" if states else "'type' or 'property'"):
                position = parse_position(text) or position
        if states is None:
            raise tokens.build_error(f"{name!r} has no 'type discrete' with its states")
        self._spec.variables.append(VariableSpec(name, states, location, label=Label(position=position)))
        if len(set(states)) == len(states):
            self._unique_states.setdefault(name, states)

    def _parse_states(self, name: str) -> NameTuple:
        tokens = self._tokens
        if not (count_match := tokens.match_pattern(_STATE_COUNT)):
            raise tokens.build_error(f"the type of {name!r} must be 'discrete [ number of states ]'")
        state_count = int(count_match[1])
        tokens.expect_token("{")
        unquoted = tokens.match_pattern(_UNQUOTED_STATES)
        states = _split_names(unquoted[1], state_count) if unquoted else tuple(tokens.read_names("a state", "}"))
        if not state_count or len(states) != state_count:
            raise tokens.build_error(f"{name!r} declares {state_count} states and lists {len(states)}")
        return states

    def _parse_cpd(self) -> None:
        tokens, location = self._tokens, self._tokens.start
        tokens.expect_token("(")
        unquoted = tokens.match_pattern(_UNQUOTED_FAMILY)
        if not (family := _split_names(unquoted[1]) if unquoted else tokens.read_names("a variable", ")")):
            raise tokens.build_error("the probability block names no variable")
        cpd = DistributionSpec(family[0], family[1:], location)
        self._spec.distributions.append(cpd)
        tokens.expect_token("{")
        if not self._try_parse_regular_block(cpd):
            self._parse_entries(cpd)

    def _try_parse_regular_block(self, cpd: DistributionSpec) -> bool:
        """Try the fast path, which parses nearly every block of a large file. `_parse_entries` handles the others."""
        tokens, domains = self._tokens, self._unique_states
        end = tokens.text.find("}", tokens.end)
        if cpd.parents and end > 0 and cpd.name in domains and all(map(domains.__contains__, cpd.parents)):
            parent_states = tuple(map(domains.__getitem__, cpd.parents))
            cpd.values = self._parse_regular_table(tokens.text[tokens.end : end], parent_states, len(domains[cpd.name]))
        if cpd.values is not None:
            tokens.end = end + 1
        return cpd.values is not None

    def _parse_entries(self, cpd: DistributionSpec) -> None:
        tokens = self._tokens
        while True:
            self._parse_unquoted_rows(cpd)
            token = tokens.read_token()
            if token == "}":
                break
            if token == "(":
                location = tokens.start
                cpd.rows.append((tuple(tokens.read_names("a state", ")")), tokens.read_floats(";"), location))
            elif token == "table" and cpd.values is None:
                cpd.values, cpd.axis_order = np.array(tokens.read_floats(";")), AxisOrder.CHILD_SLOWEST
            elif token == "default" and cpd.default_row is None:
                cpd.default_row = tokens.read_floats(";")
            else:
                self._parse_property(token, "a row, one 'table', one 'default' or '}'")
        if cpd.values is not None and cpd.rows:
            raise tokens.build_error(f"{cpd.name!r} has both a full table and labelled rows; keep one of them")

    def _parse_unquoted_rows(self, cpd: DistributionSpec) -> None:
        """Parse consecutive rows that have no quotes or comments, with one match per row."""
        tokens = self._tokens
        while (row := _UNQUOTED_ROW.match(tokens.text, tokens.end)) and (probabilities := _split_floats(row[2])):
            tokens.end = row.end()
            cpd.rows.append((_split_names(row[1], len(cpd.parents)), probabilities, tokens.end - 1))

    def _parse_property(self, token: str, expected: str) -> str:
        """Return the text of the property that `token` starts, or "" if `token` is a semicolon."""
        if token not in ("property", ";"):
            raise self._tokens.build_unexpected_error(expected)
        match = self._tokens.match_pattern(_PROPERTY) if token == "property" else None
        return match[0] if match else ""


def _split_names(text: str, expected_count: int | None = None) -> NameTuple:
    """Split `text` into names, which may contain spaces if splitting at commas alone gives `expected_count` of them."""
    words = text.replace(",", " ").replace("|", " ").split()
    if len(words) != expected_count and text.count(",") + 1 == expected_count:
        return tuple(" ".join(name.split()) for name in text.split(","))
    return tuple(words)


def _split_floats(text: str) -> list[float]:
    """Return the numbers in `text`, or [] if one is invalid, so that the tokenizer reports the error."""
    try:
        return list(map(float, text.replace(",", " ").split()))
    except ValueError:
        return []


def _parse_regular_table(body: str, parent_states: tuple[NameTuple, ...], state_count: int) -> FloatArray | None:
    """Return the CPT if `body` is exactly one row `(a, b) numbers;` per parent configuration, in any order."""
    *lines, remainder = body.split(";")
    if remainder.strip() or len(lines) != math.prod(map(len, parent_states)):
        return None
    rows = {labels.lstrip(): row_text for labels, _, row_text in map(str.partition, lines, repeat(")"))}
    try:
        ordered_rows = [rows.pop("(" + labels) for labels in map(", ".join, product(*parent_states))]
        # Each distinct row is parsed once. A NaN sentinel after each row verifies its length.
        row_indices = dict(zip(dict.fromkeys(ordered_rows), count(), strict=False))
        words = " nan ".join([*row_indices, ""]).replace(",", " ").split()
        table = parse_floats(words).reshape(len(row_indices), state_count + 1)
    except KeyError, ValueError:
        return None
    if np.isnan(table[:, :state_count]).any():
        return None
    has_duplicates = len(row_indices) < len(ordered_rows)
    return table[list(map(row_indices.__getitem__, ordered_rows)) if has_duplicates else slice(None), :state_count]


def write_network(net: AnyNetwork) -> bytes:
    net = validate_writable(net, "BIF", (), find_single_state_errors(net))
    escaper = IdentifierEscaper(net, _escape_names, _escape_states)
    description = re.sub(r"^ | $", "%20", quote(net.description, _SAFE_DESCRIPTION_CHARACTERS))
    lines = [f"// description: {description}"] if description else []
    lines += [f"// {METADATA_KEY}: {escaper.metadata}"] if escaper.metadata else []
    lines += ["network unknown {", "}"]
    for name, identifier in escaper.names.items():
        states, position = escaper.states[name], net.labels.get(name, Label()).position
        lines += [f"variable {identifier} {{", f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};"]
        lines += [f"  property {format_position(position)};", "}"] if position else ["}"]
    for name in net.variables:
        lines += _format_probability_block(net, name, escaper)
    return "\n".join([*lines, ""]).encode()


def _format_probability_block(net: Network, name: str, escaper: IdentifierEscaper) -> list[str]:
    parents, rows = net.parents(name), format_rows(net.table(name), ", ")
    if not parents:
        return [f"probability ( {escaper.names[name]} ) {{", f"  table {rows[0]};", "}"]
    header = f"probability ( {escaper.names[name]} | {', '.join(escaper.names[parent] for parent in parents)} ) {{"
    labels = map(", ".join, product(*(escaper.states[parent] for parent in parents)))
    return [header, *[f"  ({states}) {row};" for states, row in zip(labels, rows, strict=True)], "}"]
