"""Netica's DNET text files, which are read but not written."""

import re
from collections import ChainMap, Counter
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import FormatError
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.intermediate.builder import build_network
from bayeswatch.formats.intermediate.spec import DistributionSpec, NameTuple, NetworkSpec, VariableSpec
from bayeswatch.formats.parsing.fields import BlockFields, FieldSyntax
from bayeswatch.formats.parsing.floats import convert_intervals, format_float
from bayeswatch.formats.parsing.source import decode_source
from bayeswatch.formats.parsing.tokenizer import Tokenizer, describe_equation, describe_nesting_limit
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.model.variable import Variable

# A backslash before a line break joins the lines and drops the indent. \| marks the start of significant spaces.
_ESCAPE = re.compile(r'\\(?:(?:\r\n?|\n)[ \t]*+|([\\"|nrt]))|\r\n?')
_REPLACEMENTS = {"n": "\n", "r": "\r", "t": "\t", "|": "", "\\": "\\", '"': '"'}
_SYNTAX = FieldSyntax(
    comment=r"//[^\r\n]*+|/\*.*?\*/",
    word=r"\w++",
    value_text=r'[^;{}"/]++|/(?![/*])',
    strict_brackets=False,  # Real files have tables with unbalanced brackets. A table's size is checked instead.
    unescape=lambda text: _ESCAPE.sub(lambda match: _REPLACEMENTS.get(match[1], "\n" * (match[0][0] == "\r")), text),
)
_NODE_KINDS = {"NATURE": NodeKind.DISCRETE, "DECISION": NodeKind.DECISION, "UTILITY": NodeKind.UTILITY}
_TABLE_FIELDS = {"probs", "functable"}
_IMPOSSIBLE = "@imposs"
_UNDEFINED = ("@undef", "*")
_NUMBER = re.compile(r"[-+.0-9]")


@dataclass
class _NeticaBlock:
    type: str
    fields: BlockFields
    children: list[_NeticaBlock] = field(default_factory=list)


def read_network(content: bytes, errors: ValidationErrors) -> AnyNetwork:
    return build_network(_NeticaParser(decode_source(content), errors).parse_spec(), errors)


def write_network(net: AnyNetwork) -> bytes:
    raise FormatError("Netica's .dne is read but not written; save a Hugin .net file, which Netica opens")


class _NeticaParser:
    def __init__(self, text: str, errors: ValidationErrors) -> None:
        self._tokens = Tokenizer(text, _SYNTAX.lexicon)
        self._errors = errors
        self._spec = NetworkSpec(self._tokens.lines.get_line)
        self._classes = ChainMap[str, BlockFields]()
        """The classes that `define` has declared, with one scope per open block."""
        self._expanded_size = 0
        """The total number of characters to which inherited fields and numbered states have expanded."""

    def parse_spec(self) -> NetworkSpec:
        root = self._parse_statements(_NeticaBlock("", BlockFields(self._tokens, _SYNTAX, "")), "", 0)
        nets = [block for block in root.children if block.type == "bnet"]
        if len(nets) != 1:
            raise self._tokens.build_error(f"the file must have one 'bnet' block, but has {len(nets)}")
        self._spec.description = nets[0].fields.get_text("comment") or nets[0].fields.get_text("title")
        for block in nets[0].children:
            if block.type in ("node", "param"):
                self._parse_node(block)
            elif (fields := block.fields).by_name.keys() & {"kind", "probs", "functable", "parents"}:
                raise fields.build_error(f"expected 'node' before {fields.block_name!r}, but found {block.type!r}")
        return self._spec

    def _parse_statements(self, block: _NeticaBlock, closing: str, depth: int) -> _NeticaBlock:
        tokens = self._tokens
        if depth > limits.MAX_NESTING:
            raise tokens.build_error(describe_nesting_limit())
        while (token := tokens.read_token()) != closing:
            if token == ";":
                continue
            if not token.isidentifier():
                raise tokens.build_unexpected_error("'name = value;' or a block" + " or '}'" * bool(closing))
            if block.fields.try_read_field(token):
                if tokens.accept_token("{"):  # A value with fields of its own, such as a font.
                    self._parse_statements(_NeticaBlock(token, BlockFields(tokens, _SYNTAX, token)), "}", depth + 1)
                tokens.expect_token(";")
            elif token == "define":
                defined = self._parse_block(tokens.read_name("the type of a block"), depth).fields
                self._classes[defined.block_name] = defined
            else:
                block.children.append(self._parse_block(token, depth))
        return block

    def _parse_block(self, block_type: str, depth: int) -> _NeticaBlock:
        tokens, class_names = self._tokens, []
        fields = BlockFields(tokens, _SYNTAX, "")
        if not tokens.accept_token("{"):
            fields.block_name = tokens.read_name("'=' or the name of a block")
            if tokens.accept_token("("):
                while not tokens.accept_token(")"):
                    class_names.append(tokens.read_name("a class or ')'"))
                    tokens.accept_token(",")
            tokens.expect_token("{")
        outer_classes, self._classes = self._classes, self._classes.new_child()
        block = self._parse_statements(_NeticaBlock(block_type, fields), "}", depth + 1)
        self._classes = outer_classes
        overridden_keys = set(fields.by_name) | (_TABLE_FIELDS if _TABLE_FIELDS & fields.by_name.keys() else set())
        for name in class_names:
            if name not in self._classes:
                raise fields.build_error(f"{fields.block_name!r} inherits from {name!r}, which is not defined earlier")
            for key, value in self._classes[name].by_name.items():
                self._count_expansion(len(value.text) + 100, fields)
                if key not in overridden_keys and fields.by_name.setdefault(key, value).text != value.text:
                    raise fields.build_error(f"{fields.block_name!r} inherits two values of {key}; override it")
        return block

    def _count_expansion(self, character_count: int, fields: BlockFields) -> None:
        self._expanded_size += character_count
        if self._expanded_size > limits.MAX_FILE_BYTES // 16:
            raise fields.build_error("inherited fields and numbered states expand too much (limits.MAX_FILE_BYTES)")

    def _parse_node(self, block: _NeticaBlock) -> None:
        fields, name = block.fields, block.fields.block_name
        fields.check_typos("kind", "parents")
        kind = fields.get_text("kind") or ("DISCONNECTED" if block.type == "param" else "NATURE")
        if kind in ("CONSTANT", "ASSUME"):  # A text annotation, or a constant for equations. ASSUME is the old name.
            return
        if kind == "DISCONNECTED":
            raise fields.build_error(f"the file is a fragment: {name!r} refers to a node of another network")
        if kind not in _NODE_KINDS:
            raise fields.build_error(f"{kind!r} is none of NATURE, DECISION, UTILITY and CONSTANT", "kind")
        if any(delay.strip("0.") for delay in fields.get_words("delays")):  # A delay may be the name of a constant.
            raise fields.build_error(f"{name!r} has a link with a time delay; expand time in Netica, and save again")
        centres = (child.fields.get_position("center") for child in block.children if child.type == "visual")
        label = Label(fields.get_text("title"), fields.get_text("comment"), next(centres, None))
        variable = VariableSpec(name, (), fields.location, _NODE_KINDS[kind], label=label)
        has_table = kind == "DECISION" or bool(_TABLE_FIELDS & fields.by_name.keys())
        if not has_table and fields.get_text("equation"):
            raise fields.build_error(describe_equation(name, "use Equation To Table in Netica, and save again"))
        if kind != "UTILITY":
            self._parse_states(variable, fields)
        self._spec.variables.append(variable)
        parents = fields.get_items("parents")
        if has_table:
            self._spec.distributions.append(self._parse_distribution(variable, parents, fields))
        else:
            fields.check_typos("probs", "functable", "equation")
            self._spec.distributions.append(variable.build_default_distribution(parents))

    def _parse_states(self, variable: VariableSpec, fields: BlockFields) -> None:
        """Set the states of `variable`. `levels` are a continuous node's bin edges, or a discrete node's values."""
        levels = fields.get_floats("levels").tolist()
        names = tuple(map(format_float, levels))
        if fields.get_text("discrete") == "FALSE":
            if not levels:
                raise fields.build_error(f"{variable.name!r} is continuous and has no levels; discretize it in Netica")
            names, variable.edges = convert_intervals(levels)
        if not names and re.fullmatch("[0-9]{1,5}", state_count := fields.get_text("numstates")):
            self._count_expansion(8 * int(state_count), fields)
            names = tuple(map(str, range(int(state_count))))
        variable.states = _choose_state_names(fields, names)

    def _parse_distribution(self, variable: VariableSpec, parents: list[str], fields: BlockFields) -> DistributionSpec:
        cpd = DistributionSpec(variable.name, parents, fields.location)
        key = "probs" if "probs" in fields.by_name else "functable"
        if variable.kind == NodeKind.DECISION:  # Its table is a policy, which `decide` computes again.
            return cpd
        words = fields.get_words(key)
        if variable.kind == NodeKind.UTILITY:
            cpd.values = fields.get_floats(key, ["0" if word == _IMPOSSIBLE else word for word in words])
        elif key == "functable" or (words and words[0].startswith("#") and not any(map(_NUMBER.match, words))):
            cpd.result_codes = _parse_result_codes(words, variable, fields, key)
        else:
            cpd.values = self._parse_cpt(variable, self._expand_state_indices(variable, words, fields), fields)
        if counts := ["0" if word in (_IMPOSSIBLE, *_UNDEFINED) else word for word in fields.get_words("numcases")]:
            cpd.counts = fields.get_floats("numcases", counts)
        return cpd

    def _expand_state_indices(self, variable: VariableSpec, words: list[str], fields: BlockFields) -> list[str]:
        """Replace each `#index` in `words` by the row in which that state has probability 1."""
        if "#" not in fields.by_name["probs"].text:
            return words
        state_count, expanded = len(variable.states), list[str]()
        indices = {f"#{index}": index for index in range(state_count)}
        for word in words:
            if not word.startswith("#"):
                expanded.append(word)
            elif word not in indices:
                raise fields.build_error(f"{word!r} is not a state index from #0 to #{state_count - 1}", "probs")
            elif len(expanded) % state_count:
                raise fields.build_error(f"{word!r} stands for a whole row, but is inside a row of numbers", "probs")
            else:
                self._count_expansion(state_count, fields)
                expanded += ["1" if index == indices[word] else "0" for index in range(state_count)]
        return expanded

    def _parse_cpt(self, variable: VariableSpec, words: list[str], fields: BlockFields) -> FloatArray:
        """Parse `probs`. A row for an impossible parent configuration affects no result, and is made uniform."""
        state_count, replacements = len(variable.states), {_IMPOSSIBLE: "0"} | dict.fromkeys(_UNDEFINED, "nan")
        if replacements.keys().isdisjoint(words):
            return fields.get_floats("probs", words)
        values = fields.get_floats("probs", [replacements.get(word, word) for word in words])
        if state_count and not values.size % state_count:
            rows = values.reshape(-1, state_count)
            if (is_undefined := np.isnan(rows).all(axis=1)).any():
                message = f"{is_undefined.sum():,} of the rows of {variable.name!r} are undefined"
                self._errors.add_repairable(self._spec.format_message(fields.location, message), "made them uniform")
            is_impossible = np.array([word == _IMPOSSIBLE for word in words]).reshape(rows.shape).all(axis=1)
            rows[is_undefined | is_impossible] = 1 / state_count
        return values


def _choose_state_names(fields: BlockFields, defaults: NameTuple) -> NameTuple:
    """Name each state by its identifier, else its title, else its entry in `defaults`, else its index."""
    identifiers, titles = fields.get_entries("states"), fields.get_entries("statetitles")
    if identifiers and not identifiers[-1] and len(identifiers) > max(len(titles), len(defaults)):
        identifiers.pop()  # A trailing comma.
    state_count = len(identifiers) or len(defaults) or len(titles)
    if not identifiers and any(titles[state_count:]):
        state_count = len(titles)
    fallbacks = [*defaults, *map(str, range(len(defaults), state_count))][:state_count]
    title_counts = Counter(titles)
    titles = [title if title.strip() and title_counts[title] == 1 else "" for title in titles[:state_count]]
    columns = zip_longest(identifiers, titles, fallbacks)
    names = tuple(identifier or title or fallback for identifier, title, fallback in columns)
    return names if identifiers or len(set(names)) == len(names) else tuple(fallbacks)


def _parse_result_codes(words: list[str], variable: VariableSpec, fields: BlockFields, key: str) -> list[int]:
    """Return the state index of each result of a function: a state's name, `#index`, a level, or a value in a bin."""
    name, states, is_discrete = variable.name, variable.states, fields.get_text("discrete") != "FALSE"
    by_name, by_level = Variable(name, states), Variable(name, tuple(fields.get_words("levels")) if is_discrete else ())
    codes = {f"#{code}": code for code in range(len(states))} | {_IMPOSSIBLE: 0}
    if not by_level.states and len(levels := tuple(fields.get_floats("levels").tolist())) == len(states) + 1 > 1:
        by_name = Variable(name, states, levels)
        point_codes = {low: code for code, (low, high) in enumerate(pairwise(levels)) if low == high}
        numeric_words = [word for word in set(words) if word not in codes and word not in by_name.codes]
        values = fields.get_floats(key, numeric_words)
        bins = by_name.find_bin_codes(values).tolist()
        bins = [point_codes.get(value, code) for value, code in zip(values.tolist(), bins, strict=True)]
        codes |= {word: code for word, code in zip(numeric_words, bins, strict=True) if code >= 0}
    for word in dict.fromkeys(word for word in words if word not in codes):
        code = by_name.codes.get(word, by_level.find_code(word))
        if code is None or code >= len(states):
            raise fields.build_error(by_name.describe_unknown_state(word), key)
        codes[word] = code
    return list(map(codes.__getitem__, words))
