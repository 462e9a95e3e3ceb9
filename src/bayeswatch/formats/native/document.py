"""Conversion between a network and the document of a native file: its version, description, variables and monitors."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from bayeswatch.errors import FormatError, InvalidNetwork, Message, suggest_name
from bayeswatch.formats.capabilities import AnyNetwork, get_template
from bayeswatch.formats.native import decision_schemas, discrete_schemas, gaussian_schemas
from bayeswatch.formats.native.family_schemas import create_family_schema
from bayeswatch.formats.native.field_types import NestedFloats, SchemaError, Text, describe_mismatch, infer_types
from bayeswatch.formats.native.nested_tables import Domains, quote_infinities
from bayeswatch.formats.native.node_schema import NodeSchema, StrictSchema
from bayeswatch.formats.native.parse_tree import KeyPath, ParseTree, find_duplicate_keys
from bayeswatch.formats.native.validation import SchemaValidator
from bayeswatch.formatting import join_words
from bayeswatch.model.distributions import FAMILIES
from bayeswatch.model.distributions.categorical import FactorisedCPD
from bayeswatch.model.dynamic_network import DynamicNetwork, split_lag
from bayeswatch.model.monitor import Monitor
from bayeswatch.model.network import Network, check_network_size
from bayeswatch.model.state_order import is_negative_first, with_legacy_outcome
from bayeswatch.model.traversal import find_reachable
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.model.variable import Variable
from bayeswatch.progress import check_cancelled
from bayeswatch.rules.base import Rule
from bayeswatch.rules.build import build_network, rules_of
from bayeswatch.rules.custom import DistributionRule
from bayeswatch.rules.dynamic import build_dynamic_network
from bayeswatch.rules.gaussian import ConditionalNormalRule, NormalRule
from bayeswatch.rules.tabular import TableRule

VERSION = 2
"""The format version that is written. Every earlier version is read."""
RULE_SCHEMAS = [*discrete_schemas.SCHEMAS, *gaussian_schemas.SCHEMAS, *decision_schemas.SCHEMAS]

# The depth below each of these keys of an entry from which keys are state names, whose duplicates can be repaired.
_STATE_KEY_DEPTHS = {"prior": 1, "prevalence": 1, "table": 1, "counts": 1, "leak": 1, "noisy_or": 2, "noisy_max": 2}
_OptionalSection = Annotated[dict[Text, Any] | None, BeforeValidator(lambda raw_value: raw_value or None)]


class _DocumentHeader(StrictSchema):
    bayeswatch: Any
    description: Text | None = None
    quantities: dict[Text, dict[Text, NestedFloats]] | None = None


class _StaticDocument(_DocumentHeader):
    """Variables and monitors are validated one by one, so that an error in one hides none in another."""

    variables: dict[Text, Any]
    monitors: _OptionalSection = None


class _DynamicDocument(_DocumentHeader):
    initial: _OptionalSection = None
    step: dict[Text, Any]


class _MultiSliceDocument(_DocumentHeader):
    initial: list[dict[Text, Any]]
    step: dict[Text, Any]


def to_network(tree: ParseTree, errors: ValidationErrors) -> AnyNetwork:
    """Build the network of `tree`. A schema violation raises a `FormatError`, which also lists all other errors."""
    reader = _DocumentReader(tree, errors)
    is_dynamic = "variables" not in tree.root and tree.root.keys() & {"initial", "step"}
    return reader.read_dynamic_network() if is_dynamic else reader.read_static_network()


def to_document(net: AnyNetwork, by_state: bool) -> dict[str, Any]:
    """Return `net` as mappings and lists. Tables are keyed by parent state if `by_state`, and otherwise are lists."""
    template = get_template(net)
    domains = {name: template.states(name) for name in template.variables} if by_state else None
    document: dict[str, Any] = {"bayeswatch": VERSION, "description": net.description}
    if isinstance(net, DynamicNetwork):
        initial_slices, step = rules_of(net)
        initial = [_serialise_rules(rules, template, net.static, domains) for rules in initial_slices]
        document["initial"] = initial if initial[1:] else initial[0]
        document["step"] = _serialise_rules(step, template, step, domains)
    else:
        document["variables"] = _serialise_rules(rules_of(net), net, net.nodes, domains)
        document["monitors"] = {name: monitor.to_dict() for name, monitor in net.monitors.items()}
    document["quantities"] = dict(net.quantities)
    return {key: value for key, value in document.items() if value}


def _get_node_schemas() -> dict[str, type[NodeSchema]]:
    """Return the schema for each key: those of the rules, and one for every other family that is in `FAMILIES`."""
    schemas = {schema.key: schema for schema in RULE_SCHEMAS}
    # A factorised CPD is saved as the rule that built it.
    families = [family for family in FAMILIES if family.family not in schemas and family is not FactorisedCPD]
    return schemas | {family.family: create_family_schema(family) for family in families}


def _serialise_rules(
    rules: Mapping[str, Rule], net: Network, annotated_names: Container[str], domains: Domains | None
) -> dict[str, Any]:
    """Return an entry for each rule. Those in `annotated_names` also have their label, state order and bins."""
    entries, schemas = {}, _get_node_schemas().values()
    for name, rule in rules.items():
        if (schema := next((schema for schema in schemas if schema.matches_rule(rule)), None)) is None:
            type_name = type(rule.distribution if isinstance(rule, DistributionRule) else rule).__name__
            raise FormatError(f"the format has no schema for the {type_name} of {name!r}; give it a table")
        label = net.labels[name]._asdict() if name in net.labels and name in annotated_names else {}
        entries[name] = {key: value for key, value in label.items() if value} | schema.serialise_rule(rule, domains)
        if name in annotated_names:
            if not (variable := net.node(name).variable).is_ordered:
                entries[name]["ordered"] = False
            if variable.outcome is not None:
                entries[name]["outcome"] = variable.outcome
            if variable.edges is not None:
                entries[name]["bins"] = quote_infinities(variable.edges)
    return entries


class _DocumentReader:
    """Reads one parse tree. Schema violations go to a `SchemaValidator`, and errors in the network to `errors`."""

    def __init__(self, tree: ParseTree, errors: ValidationErrors) -> None:
        self._root, self._errors = tree.root, errors
        self._validator, self._schemas = SchemaValidator(tree), _get_node_schemas()
        duplicate_paths = find_duplicate_keys(tree.root)
        self._version = _read_version(tree.root)
        for path in duplicate_paths:
            self._report_duplicate_key(path)

    def read_static_network(self) -> Network:
        document = self._validator.validate_model(_StaticDocument, self._root, ())
        raw_entries = self._get_section("variables")
        entries = self._validate_entries(raw_entries, ("variables",))
        domains = {name: entry.get_states() for name, entry in entries.items()}
        rules, monitors = self._build_rules(entries, ("variables",), domains), self._build_monitors()
        # The valid part of the network is still built, so that its errors are reported too.
        invalid_names = _with_descendants(raw_entries.keys() - rules.keys(), rules)
        rules = {name: rule for name, rule in rules.items() if name not in invalid_names}
        entries = {name: entry for name, entry in entries.items() if name in rules}
        quantities = (document and document.quantities) or {}
        self._errors.messages[:0] = violations = self._validator.get_messages()
        try:
            return build_network(
                self._errors,
                rules,
                {name: monitor for name, monitor in monitors.items() if name not in invalid_names},
                bins={name: entry.bins for name, entry in entries.items() if entry.bins is not None},
                quantities={name: terms for name, terms in quantities.items() if invalid_names.isdisjoint(terms)},
                labels={name: entry.to_label() for name, entry in entries.items()},
                description=(document and document.description) or "",
                **_read_state_order(entries.items(), rules, self._version),
            )
        except InvalidNetwork as error:
            if violations:
                raise self._validator.build_error(list(error.faults)) from None
            raise

    def read_dynamic_network(self) -> DynamicNetwork:
        root, validator = self._root, self._validator
        is_list = isinstance(root.get("initial"), list)
        document = validator.validate_model(_MultiSliceDocument if is_list else _DynamicDocument, root, ())
        if document is None:
            raise validator.build_error(validator.get_messages())
        raw_slices: dict[KeyPath, Any] = {("initial",): self._get_section("initial")}
        if is_list:
            raw_slices = {("initial", index): raw_slice for index, raw_slice in enumerate(root["initial"])}
        raw_slices["step",] = root["step"]
        slices = {path: self._validate_entries(raw_slice, path) for path, raw_slice in raw_slices.items()}
        entries = [item for time_slice in slices.values() for item in time_slice.items()]
        domains = {name: entry.get_states() for name, entry in entries}
        for parent in (parent for _, entry in entries for parent in getattr(entry, "parents", None) or ()):
            domains[parent] = domains.get(split_lag(parent)[0], ())
        *initial_slices, step = (self._build_rules(time_slice, path, domains) for path, time_slice in slices.items())
        if violations := validator.get_messages():
            raise validator.build_error(violations + self._errors.messages)
        return build_dynamic_network(
            self._errors,
            initial_slices,
            step,
            bins={name: entry.bins for name, entry in entries if entry.bins is not None},
            quantities=document.quantities,
            labels={name: entry.to_label() for name, entry in entries if any(entry.to_label())},
            description=document.description or "",
            **_read_state_order(entries, {**(initial_slices[0] if initial_slices else {}), **step}, self._version),
        )

    def _get_section(self, key: str) -> dict[str, Any]:
        return section if isinstance(section := self._root.get(key), dict) else {}

    def _report_duplicate_key(self, path: KeyPath) -> None:
        """Report a duplicate variable as an error, a duplicate state as repairable, and any other as a violation."""
        message = "is given more than once"
        subpath = path[1:] if path[0] in ("variables", "initial", "step") else ()
        subpath = subpath[1:] if subpath and isinstance(subpath[0], int) else subpath
        if len(subpath) == 1:
            self._errors.add(self._validator.format_message(path, message))
        elif len(subpath) > 2 and len(subpath) - 2 >= _STATE_KEY_DEPTHS.get(str(subpath[1]), math.inf):
            self._errors.add_repairable(self._validator.format_message(path, message), "kept the last")
        else:
            self._validator.add_violation(path, message)

    def _validate_entries(self, section: Mapping[str, Any], path: KeyPath) -> dict[str, NodeSchema]:
        check_network_size(len(section), 0)
        return {name: entry for name in section if (entry := self._validate_entry(section[name], (*path, name)))}

    def _validate_entry(self, raw_entry: Any, path: KeyPath) -> NodeSchema | None:
        check_cancelled()
        validator, schemas, keys = self._validator, self._schemas, raw_entry if isinstance(raw_entry, dict) else ()
        rule_keys = [key for key in keys if key in schemas]
        if len(rule_keys) == 1:
            return validator.validate_model(schemas[rule_keys[0]], raw_entry, path)
        valid_keys = {key: None for schema in schemas.values() for key in schema.model_fields}
        if rule_keys:
            validator.add_violation(path, f"has {join_words(rule_keys)}, but a variable has one rule")
        elif unknown_keys := [key for key in keys if key not in valid_keys]:
            for key in unknown_keys:
                validator.add_violation((*path, key), f"is not a key here; {suggest_name(key, valid_keys)}")
        else:
            validator.add_violation(path, f"needs a rule: one of the keys {join_words(list(schemas), 'or')}")
        return None

    def _build_rules(self, entries: Mapping[str, NodeSchema], path: KeyPath, domains: Domains) -> dict[str, Rule]:
        rules: dict[str, Rule] = {}
        for name, entry in entries.items():
            try:
                result = entry.to_rule(domains)
            except SchemaError as error:
                self._validator.add_violations((*path, name), error)
            except InvalidNetwork as error:
                self._validator.add_violation((*path, name, entry.key), Message(t"cannot be used: {error}"))
            else:
                if isinstance(result, Rule):
                    rules[name] = entry.upgrade_rule(result) if self._version == 1 else result
                    continue
                for member in result:
                    if member in rules or (member in entries and member != name):
                        self._validator.add_violation((*path, name, entry.key, member), "is given more than once")
                rules |= result
        return rules

    def _build_monitors(self) -> dict[str, Monitor]:
        monitors = {}
        for name, entry in self._get_section("monitors").items():
            try:
                monitors[name] = Monitor.from_dict(infer_types(entry))
            except InvalidNetwork as error:
                for message in (Message(t"cannot be used: {cause}") for cause in error.faults):
                    self._errors.add(self._validator.format_message(("monitors", name), message))
        return monitors


def _read_version(root: Any) -> int:
    if not isinstance(root, dict) or not root.keys() & {"bayeswatch", "variables", "step"}:
        raise FormatError(f"it is not a bayeswatch network, which has the keys 'bayeswatch: {VERSION}' and 'variables'")
    if "bayeswatch" not in root:
        raise FormatError(f"line 1: the format version is missing; begin the file with 'bayeswatch: {VERSION}'")
    version = infer_types(raw_version := root["bayeswatch"])
    if type(version) in (int, float) and version > VERSION:
        raise FormatError(f"it has format version {version}, but the latest supported is {VERSION}; upgrade bayeswatch")
    if version not in range(1, VERSION + 1) or version is True:
        raise FormatError(f"the format version after 'bayeswatch' {describe_mismatch(f'1 or {VERSION}', raw_version)}")
    return int(version)


def _with_descendants(names: set[str], rules: Mapping[str, Rule]) -> set[str]:
    children = defaultdict[str, list[str]](list)
    for name, rule in rules.items():
        for parent in rule.parents:
            children[parent].append(name)
    return set(find_reachable(names, children.__getitem__))


def _read_state_order(
    entries: Iterable[tuple[str, NodeSchema]], rules: Mapping[str, Rule], version: int
) -> dict[str, Any]:
    """Return the `outcomes` and `unordered` arguments of `build_network`.

    Version 1 has no key for either. In it, a variable with counts was learnt, and no outcome is ambiguous. Learning
    sorts states, so if a variable with counts has an order such as (yes, no), the network was authored and then fitted.
    """
    outcomes, unordered = {}, set()
    fitted_states = (rule.states for rule in rules.values() if _has_counts(rule))
    is_authored = version == 1 and any(is_negative_first(states[::-1]) for states in fitted_states)
    for name, entry in entries:
        is_ordered, outcome = entry.ordered, entry.outcome
        if version == 1 and name in rules:
            if _has_counts(rules[name]) and (not is_authored or is_negative_first(rules[name].states)):
                is_ordered = False
            if outcome is None:
                outcome = with_legacy_outcome(Variable(name, rules[name].states), not is_ordered).outcome
        if outcome is not None:
            outcomes[name] = outcome
        if not is_ordered:
            unordered.add(name)
    return {"outcomes": outcomes, "unordered": unordered}


def _has_counts(rule: Rule) -> bool:
    if isinstance(rule, ConditionalNormalRule):
        return any(map(_has_counts, rule.rows.values()))
    if isinstance(rule, NormalRule):
        return rule.statistics is not None
    return isinstance(rule, TableRule) and rule.counts is not None
