"""Reading the NET language: nodes, potentials and temporal clones, at the top level of a file or in one class."""

from dataclasses import replace

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.hugin.syntax import HUGIN_SYNTAX, flip_positions, parse_normals, unescape_text
from bayeswatch.formats.intermediate.builder import build_network
from bayeswatch.formats.intermediate.identifiers import METADATA_KEY
from bayeswatch.formats.intermediate.spec import STATEFUL_KINDS, DistributionSpec, NameTuple, NetworkSpec, VariableSpec
from bayeswatch.formats.parsing.fields import BlockFields
from bayeswatch.formats.parsing.floats import convert_intervals, format_float
from bayeswatch.formats.parsing.source import decode_source
from bayeswatch.formats.parsing.tokenizer import Tokenizer, describe_equation
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.validation import ENTRY_TOLERANCE, ROW_SUM_TOLERANCE, ValidationErrors

_NODE_KINDS = {"node": NodeKind.DISCRETE, "decision": NodeKind.DECISION, "utility": NodeKind.UTILITY}
_FLATTEN_HINT = "save the runtime domain as a flat .net file"


def read_network(content: bytes, errors: ValidationErrors) -> AnyNetwork:
    return build_network(_HuginParser(decode_source(content), errors).parse_spec(), errors)


class _HuginParser:
    def __init__(self, text: str, errors: ValidationErrors) -> None:
        self._tokens = Tokenizer(text, HUGIN_SYNTAX.lexicon)
        self._errors = errors
        self._spec = NetworkSpec(self._tokens.lines.get_line)
        self._header = BlockFields(self._tokens, HUGIN_SYNTAX, "net")
        self._potentials: list[tuple[list[str], BlockFields]] = []
        self._clones: dict[str, tuple[str, int]] = {}
        """The master and the location of each temporal clone."""

    def parse_spec(self) -> NetworkSpec:
        tokens, spec = self._tokens, self._spec
        if is_class := tokens.accept_token("class"):
            tokens.read_name("the class's name")
            tokens.expect_token("{")
            self._parse_elements("}")
            if (trailing_token := tokens.read_token()) == "class":
                raise tokens.build_error(f"there is more than one class; {_FLATTEN_HINT}")
            if trailing_token:
                raise tokens.build_unexpected_error("the end of the file")
        else:
            self._parse_elements("")
        spec.description = unescape_text(self._header.get_text("HR_Desc"))
        if metadata := self._header.by_name.get(METADATA_KEY):
            spec.metadata = unescape_text(self._header.get_text(METADATA_KEY)), metadata.location
        labels = flip_positions([variable.label for variable in spec.variables])
        for variable, label in zip(spec.variables, labels, strict=True):
            variable.label = label
        self._add_distributions(is_class)
        return spec

    def _parse_elements(self, closing: str) -> None:
        tokens = self._tokens
        while (token := tokens.read_token()) != closing:
            if closing and self._header.try_read_field(token):
                tokens.expect_token(";")
            elif token == "net":
                self._header = self._parse_block("net")
            elif token == "potential":
                self._parse_potential()
            elif token == "temporal":
                self._parse_clone()
            elif token != ";":
                self._parse_node(token)

    def _parse_node(self, token: str) -> None:
        tokens, is_continuous = self._tokens, token == "continuous"
        if token in ("discrete", "continuous"):
            token = tokens.read_token()
        if token == "function":
            location, name = tokens.start, tokens.read_name("a name")
            raise self._spec.build_error(location, describe_equation(name, "remove this function node"))
        if token == "instance":
            raise tokens.build_error(f"{tokens.read_name('a name')!r} is an instance of a class; {_FLATTEN_HINT}")
        if token not in _NODE_KINDS or (is_continuous and token != "node"):
            raise tokens.build_unexpected_error("a node, decision, utility or potential")
        fields = self._parse_block(tokens.read_name("the node's name"))
        kind = NodeKind.CONTINUOUS if is_continuous else _NODE_KINDS[token]
        states, edges = _parse_states(fields) if kind in STATEFUL_KINDS else ((), None)
        title, description = unescape_text(fields.get_text("label")), unescape_text(fields.get_text("HR_Desc"))
        label = Label(title, description, fields.get_position("position"))
        self._spec.variables.append(VariableSpec(fields.block_name, states, fields.location, kind, edges, label))

    def _parse_clone(self) -> None:
        tokens = self._tokens
        name = tokens.read_name("the clone's name")
        if name in self._clones:
            raise tokens.build_error(f"more than one clone is named {name!r}")
        tokens.expect_token(":")
        self._clones[name] = tokens.read_name("the name of the clone's master"), tokens.start
        self._parse_block(name)

    def _parse_potential(self) -> None:
        tokens = self._tokens
        tokens.expect_token("(")
        name = tokens.read_name("a node's name")
        if (token := tokens.read_token()) not in ("|", ")"):
            raise tokens.build_unexpected_error("'|' or ')', as a potential is for one node")
        self._potentials.append((tokens.read_names("a parent", ")") if token == "|" else [], self._parse_block(name)))

    def _parse_block(self, block_name: str) -> BlockFields:
        tokens = self._tokens
        fields = BlockFields(tokens, HUGIN_SYNTAX, block_name)
        tokens.expect_token("{")
        while (token := tokens.read_token()) != "}":
            if not (token.isidentifier() and fields.try_read_field(token)):
                raise tokens.build_unexpected_error("'name = value;' or '}'")
            tokens.expect_token(";")
        return fields

    def _add_distributions(self, is_class: bool) -> None:
        spec = self._spec
        variables = {variable.name: variable for variable in spec.variables}
        for clone, (master, location) in self._clones.items():
            if master not in variables or master in self._clones or clone in variables:
                raise spec.build_error(location, f"the clone {clone!r} needs a unique name and a node as its master")
            variables[clone] = replace(variables[master], name=clone, location=location)
        for parents, fields in self._potentials:
            spec.distributions.append(_parse_distribution(variables.get(fields.block_name), parents, fields))
        # Hugin writes a potential for every node. Outside a class, a missing one is the only sign of truncation.
        defined_names = {cpd.name for cpd in spec.distributions}
        for name, variable in variables.items():
            if name in defined_names:
                continue
            if variable.kind == NodeKind.CONTINUOUS:
                raise spec.build_error(variable.location, f"the continuous {name!r} has no potential")
            if not is_class:
                message = f"{name!r} has no potential, so the file may be truncated"
                self._errors.add_repairable(spec.format_message(variable.location, message), "used Hugin's default")
            spec.distributions.append(variable.build_default_distribution())
        if self._clones:
            self._resolve_clones(variables)

    def _resolve_clones(self, variables: dict[str, VariableSpec]) -> None:
        """Make each clone's CPD that of its master at step 0 (Hugin's T0), and each clone parent a parent at lag 1."""
        spec, masters = self._spec, {clone: master for clone, (master, _) in self._clones.items()}
        cloned, default_cpds = set(masters.values()), []
        for variable in spec.variables:
            variable.is_temporal = True
        for cpd in spec.distributions:
            name, lags = cpd.name, [int(parent in masters) for parent in cpd.parents]
            cpd.parents = [masters.get(parent, parent) for parent in cpd.parents]
            if name in masters:
                if not all(lags):
                    raise spec.build_error(cpd.location, f"the parents of the clone {name!r} must be clones")
                cpd.name, cpd.step = masters[name], 0
                continue
            cpd.lags = lags
            if any(lags) and name in variables and name not in cloned:
                if variables[name].kind == NodeKind.CONTINUOUS:
                    raise spec.build_error(cpd.location, f"{name!r} has no CPD at T0; give it a temporal clone")
                default_cpds.append(replace(variables[name].build_default_distribution(), step=0))
        lag_free = {cpd.name: cpd for cpd in spec.distributions if cpd.step is None and not any(cpd.lags)}
        cpds = spec.distributions + default_cpds
        spec.distributions = [cpd for cpd in cpds if cpd.step is None or not _are_equal(cpd, lag_free.get(cpd.name))]


def _parse_distribution(variable: VariableSpec | None, parents: list[str], fields: BlockFields) -> DistributionSpec:
    cpd = DistributionSpec(fields.block_name, parents, fields.location)
    # The table of a decision is a policy, which `decide` computes again.
    if variable is None or variable.kind == NodeKind.DECISION:
        return cpd
    if "data" not in fields.by_name:
        if fields.get_uncommented_text("model_data").strip("(), \t\r\n"):
            raise fields.build_error(describe_equation(variable.name, "generate its table in Hugin, and save again"))
        fields.check_typos("data", "model_data")
        if variable.kind == NodeKind.CONTINUOUS:
            raise fields.build_error(f"the continuous {variable.name!r} has no distribution")
        cpd.default_row = variable.build_default_distribution().default_row
    elif variable.kind == NodeKind.CONTINUOUS:
        try:
            cpd.gaussian_rows = parse_normals(fields.get_uncommented_text("data"), variable.name, parents)
        except ValueError as error:
            raise fields.build_error(str(error), "data") from None
    else:
        cpd.values = _normalise_weights(fields.get_floats("data"), len(variable.states))
    # A negative count excludes a row from learning. `counts` cannot express that: a count of 0 would discard the row.
    if "experience" in fields.by_name and not ((counts := fields.get_floats("experience")) < 0).any():
        cpd.counts = counts
    return cpd


def _parse_states(fields: BlockFields) -> tuple[NameTuple, tuple[float, ...] | None]:
    """Return the states and the bin edges. A numeric or boolean state without a label is named by its value."""
    labels, subtype, edges = fields.get_items("states"), fields.get_text("subtype"), None
    names: NameTuple = ("false", "true") if subtype == "boolean" else tuple(map(str, range(len(labels))))
    if subtype in ("number", "interval") and (values := fields.get_floats("state_values").tolist()):
        names, edges = convert_intervals(values) if subtype == "interval" else (tuple(map(format_float, values)), None)
    if labels and len(labels) != len(names):
        raise fields.build_error(f"there are {len(labels)} labels for {len(names)} states", "states")
    return tuple(label if label.strip() else name for label, name in zip(labels or names, names, strict=True)), edges


def _normalise_weights(values: FloatArray, state_count: int) -> FloatArray:
    """Scale each row to sum to 1, as Hugin does. Invalid rows and utilities (`state_count` 0) are unchanged."""
    if not state_count or values.size % state_count:
        return values
    rows = values.reshape(-1, state_count)
    with np.errstate(all="ignore"):
        totals = rows.sum(axis=1, keepdims=True)
        if not (is_unnormalised := np.abs(totals - 1) > ROW_SUM_TOLERANCE).any():
            return values
        is_valid = np.isfinite(totals) & (totals > 0) & (rows.min(axis=1, keepdims=True) >= -ENTRY_TOLERANCE * totals)
        return np.asarray(rows / np.where(is_unnormalised & is_valid, totals, 1)).ravel()


def _are_equal(first: DistributionSpec, second: DistributionSpec | None) -> bool:
    keys = "parents", "values", "gaussian_rows", "default_row", "counts"
    return second is not None and all(np.array_equal(getattr(first, key), getattr(second, key)) for key in keys)
