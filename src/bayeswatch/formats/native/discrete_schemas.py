"""The schemas of discrete variables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import ValidationInfo, field_validator, model_validator

from bayeswatch import limits
from bayeswatch.errors import format_names
from bayeswatch.formats.native.field_types import (
    Conditions,
    Flag,
    NameList,
    NestedFloats,
    NestedProbabilities,
    Number,
    Percentage,
    Probability,
    SchemaError,
    Text,
    parse_number,
    parse_probability,
)
from bayeswatch.formats.native.nested_tables import Domains, flatten_rows, nest_by_state, parse_row_counts
from bayeswatch.formats.native.node_schema import DiscreteSchema, NodeSchema, StrictSchema
from bayeswatch.rules import average, logic, noisy, tabular
from bayeswatch.rules.base import Rule
from bayeswatch.rules.dependency.key_suggestions import suggest_key
from bayeswatch.rules.dependency.rule import CachedSolution, DependencyRule, dependency
from bayeswatch.rules.positional import PositionalRule


class PriorSchema(NodeSchema):
    key, rule_type = "prior", tabular.TableRule
    prior: dict[Text, Probability]
    states: list[Text] | None = None
    counts: Number | None = None

    def get_states(self) -> Sequence[str]:
        return self.states or list(self.prior)

    def to_rule(self, domains: Domains) -> Rule:
        prior = _reorder_mapping(self.prior, self.states, "states")
        return tabular.table(prior, (), list(prior.values()), self.counts)

    @classmethod
    def matches_rule(cls, rule: Rule) -> bool:
        return super().matches_rule(rule) and not rule.parents

    @classmethod
    def serialise_rule(cls, rule: Any, domains: Domains | None) -> dict[str, Any]:
        prior = dict(zip(rule.states, rule.rows.tolist(), strict=True))
        return {**_serialise_order("states", rule.states, domains), "prior": prior, **_serialise_counts(rule, domains)}


class TableSchema(DiscreteSchema):
    key, rule_type = "table", tabular.TableRule
    parents: NameList = []
    table: NestedProbabilities
    counts: NestedFloats = None
    cell_counts: NestedFloats = None
    """Flat, in row-major order. Ignored if an edit to the parents or states has changed the size of the table."""

    @field_validator("cell_counts")
    @classmethod
    def _validate_cell_counts(cls, counts: object) -> object:
        if not (isinstance(counts, np.ndarray) and np.isfinite(counts).all() and (counts >= 0).all()):
            raise ValueError("must be a list of finite numbers >= 0")
        return counts

    def to_rule(self, domains: Domains) -> Rule:
        if not all(map(domains.get, self.parents)) or len(self.parents) >= limits.MAX_TABLE_AXES:
            # The parents are invalid, which building the network reports.
            return tabular.table(self.states, self.parents, {})
        rows = self.table
        if not isinstance(rows, np.ndarray):
            rows = flatten_rows("table", rows, self.parents, domains)
        counts = None if self.counts is None else parse_row_counts(self.counts, self.parents, domains)
        rule = tabular.table(self.states, self.parents, rows, counts)
        assert isinstance(rule, tabular.TableRule)
        shape = (*(len(domains[parent]) for parent in self.parents), len(self.states))
        if self.cell_counts is None or self.cell_counts.size != math.prod(shape):
            return rule
        return replace(rule, cell_counts=self.cell_counts.reshape(shape))

    @classmethod
    def serialise_rule(cls, rule: Any, domains: Domains | None) -> dict[str, Any]:
        table = nest_by_state(rule.rows, rule.parents, domains)
        entry = {"states": rule.states, "parents": rule.parents, "table": table, **_serialise_counts(rule, domains)}
        return entry if rule.cell_counts is None else entry | {"cell_counts": rule.cell_counts.ravel().tolist()}


class PositionalSchema(DiscreteSchema):
    by_position: Flag = False

    def upgrade_rule(self, rule: Rule) -> Rule:
        assert isinstance(rule, PositionalRule)
        return replace(rule, by_position=True)


class LogicSchema(DiscreteSchema):
    rule_type: ClassVar[type[logic.LogicRule]]

    def to_rule(self, domains: Domains) -> Rule:
        return self.rule_type.from_arguments(getattr(self, self.key), self.states)

    @classmethod
    def serialise_rule(cls, rule: logic.LogicRule, domains: Domains | None) -> dict[str, Any]:
        return {"states": rule.states, cls.key: _serialise_conditions(rule.conditions)}


class AnyOfSchema(LogicSchema):
    key, rule_type = "any_of", logic.AnyOfRule
    any_of: Conditions


class AllOfSchema(LogicSchema):
    key, rule_type = "all_of", logic.AllOfRule
    all_of: Conditions


class IfThenElseSchema(LogicSchema):
    key, rule_type = "if_then_else", logic.IfThenElseRule
    if_then_else: Conditions
    parents: list[Text] | None = None

    def to_rule(self, domains: Domains) -> Rule:
        return logic.if_then_else(_reorder_mapping(self.if_then_else, self.parents, "parents"), self.states)

    @classmethod
    def serialise_rule(cls, rule: logic.LogicRule, domains: Domains | None) -> dict[str, Any]:
        return super().serialise_rule(rule, domains) | _serialise_order("parents", rule.parents, domains)


class AverageSchema(PositionalSchema):
    key, rule_type = "avg", average.AverageRule
    avg: NameList
    spread: Flag = False

    def to_rule(self, domains: Domains) -> Rule:
        return average.avg(self.avg, self.states, self.spread, by_position=self.by_position)

    @classmethod
    def serialise_rule(cls, rule: average.AverageRule, domains: Domains | None) -> dict[str, Any]:
        return {**_serialise_states(rule), "avg": rule.parents} | ({"spread": True} if rule.is_mixture else {})


class DiagnosticTestSchema(PositionalSchema):
    key, rule_type = "diagnostic_test", tabular.DiagnosticTestRule
    diagnostic_test: Conditions
    sensitivity: Probability
    specificity: Probability

    def to_rule(self, domains: Domains) -> Rule:
        accuracy = self.sensitivity, self.specificity
        return tabular.diagnostic_test(self.diagnostic_test, *accuracy, self.states, by_position=self.by_position)

    @classmethod
    def serialise_rule(cls, rule: tabular.DiagnosticTestRule, domains: Domains | None) -> dict[str, Any]:
        accuracy = {"sensitivity": rule.sensitivity, "specificity": rule.specificity}
        return {**_serialise_states(rule), cls.key: _serialise_conditions(rule.condition), **accuracy}


class NoisySchema(PositionalSchema):
    @classmethod
    def serialise_rule(cls, rule: noisy.NoisyMaxRule, domains: Domains | None) -> dict[str, Any]:
        return {**_serialise_states(rule), cls.key: rule.causes} | ({"leak": rule.leak} if rule.leak else {})


class NoisyOrSchema(NoisySchema):
    key, rule_type = "noisy_or", noisy.NoisyOrRule
    noisy_or: dict[Text, NestedProbabilities]
    leak: Probability = 0.0

    def to_rule(self, domains: Domains) -> Rule:
        return noisy.noisy_or(self.noisy_or, self.states, self.leak, by_position=self.by_position)


class NoisyMaxSchema(NoisySchema):
    key, rule_type = "noisy_max", noisy.NoisyMaxRule
    noisy_max: dict[Text, dict[Text, NestedProbabilities]]
    leak: NestedProbabilities = None

    def to_rule(self, domains: Domains) -> Rule:
        return noisy.noisy_max(self.noisy_max, self.states, self.leak, by_position=self.by_position)


class StatisticSchema(StrictSchema):
    when: Conditions
    relative_risk: Number | None = None
    odds_ratio: Number | None = None
    sensitivity: Probability | None = None
    specificity: Probability | None = None
    ci: Percentage | None = None
    plus_minus: float | None = None
    interval: list[Number] | None = None
    adjusted: Flag | None = None

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, raw_entry: object) -> object:
        """Reject unknown keys with `suggest_key`. The general hint, the nearest name, could be another measure."""
        keys = raw_entry if isinstance(raw_entry, dict) else ()
        if hints := {key: suggest_key(key, cls.model_fields) for key in keys if key not in cls.model_fields}:
            raise SchemaError(*(((key,), f"is not a key here; {hint}") for key, hint in hints.items()))
        return raw_entry

    @field_validator("plus_minus", mode="plain")
    @classmethod
    def _parse_plus_minus(cls, raw_value: object, info: ValidationInfo) -> float:
        """Accept a percentage only with `sensitivity`. With a ratio, "10%" could mean 0.1 or a tenth of the ratio."""
        return parse_number(raw_value) if info.data.get("sensitivity") is None else parse_probability(raw_value)


class SolutionSchema(StrictSchema):
    digest: Text
    table: NestedFloats


class DependencySchema(NodeSchema):
    key, rule_type = "dependency", DependencyRule
    prevalence: dict[Text, Probability]
    states: list[Text] | None = None
    dependency: list[StatisticSchema]
    on_conflict: Literal["raise", "closest"] = "raise"
    solved: SolutionSchema | None = None

    def get_states(self) -> Sequence[str]:
        return self.states or list(self.prevalence)

    def to_rule(self, domains: Domains) -> Rule:
        statistics = [
            (statistic.when, {key: value for key, value in statistic if key != "when" and value is not None})
            for statistic in self.dependency
        ]
        prevalence = _reorder_mapping(self.prevalence, self.states, "states")
        rule = dependency(statistics, prevalence, self.on_conflict, self.outcome)
        assert isinstance(rule, DependencyRule)
        shape = (*(len(domains.get(parent, ())) for parent in rule.parents), len(rule.states))
        if self.solved is None or getattr(self.solved.table, "shape", None) != shape:
            return rule
        return replace(rule, solution=CachedSolution(self.solved.digest, self.solved.table))

    def upgrade_rule(self, rule: Rule) -> Rule:
        assert isinstance(rule, DependencyRule)
        return replace(rule, is_from_version_1=True)

    @classmethod
    def serialise_rule(cls, rule: DependencyRule, domains: Domains | None) -> dict[str, Any]:
        entry = _serialise_order("states", rule.states, domains)
        entry["prevalence"] = dict(zip(rule.states, rule.prevalence, strict=True))
        entry["dependency"] = [
            {"when": _serialise_conditions({statistic.parent: statistic.states}), **statistic.stated_values}
            for statistic in rule.statistics
        ]
        if rule.outcome is not None:
            entry["outcome"] = rule.outcome
        if rule.on_conflict != "raise":
            entry["on_conflict"] = rule.on_conflict
        if rule.solution:
            entry["solved"] = {"digest": rule.solution.digest, "table": rule.solution.table.tolist()}
        return entry


def _reorder_mapping(mapping: dict[str, Any], order: Sequence[str] | None, key: str) -> dict[str, Any]:
    """Return `mapping` in `order`, which is the value of the entry's optional `key`."""
    if order is not None and sorted(order) != sorted(mapping):
        raise SchemaError(((key,), f"must list each of {format_names(mapping)} once, or be left out"))
    return {name: mapping[name] for name in order or mapping}


def _serialise_order(key: str, order: Sequence[str], domains: Domains | None) -> dict[str, Any]:
    """Return `{key: order}` for JSON (`domains` is None), since programs may sort the keys of a JSON object."""
    return {key: order} if domains is None else {}


def _serialise_states(rule: PositionalRule) -> dict[str, Any]:
    return {"states": rule.states} | ({"by_position": True} if rule.by_position else {})


def _serialise_conditions(conditions: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    return {parent: states[0] if len(states) == 1 else states for parent, states in conditions.items()}


def _serialise_counts(rule: tabular.TableRule, domains: Domains | None) -> dict[str, Any]:
    return {} if rule.counts is None else {"counts": nest_by_state(rule.counts, rule.parents, domains)}


SCHEMAS: list[type[NodeSchema]] = [PriorSchema, TableSchema, AnyOfSchema, AllOfSchema, IfThenElseSchema]
SCHEMAS += [AverageSchema, DiagnosticTestSchema, NoisyOrSchema, NoisyMaxSchema, DependencySchema]
