"""The schemas of continuous variables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bayeswatch.formats.native.field_types import NameList, NestedFloats, Number, SchemaError, Text
from bayeswatch.formats.native.nested_tables import Domains, flatten_rows, nest_by_state
from bayeswatch.formats.native.node_schema import NodeSchema
from bayeswatch.model.moments import Moments
from bayeswatch.rules import gaussian
from bayeswatch.rules.base import Rule


class NormalSchema(NodeSchema):
    key, rule_type = "normal", gaussian.NormalRule
    normal: NestedFloats

    def to_rule(self, domains: Domains) -> Rule:
        return _parse_normal(self.normal, (self.key,))

    @classmethod
    def serialise_rule(cls, rule: gaussian.NormalRule, domains: Domains | None) -> dict[str, Any]:
        return {cls.key: _serialise_normal(rule)}


class ConditionalNormalSchema(NodeSchema):
    key, rule_type = "conditional_normal", gaussian.ConditionalNormalRule
    parents: NameList
    conditional_normal: NestedFloats

    def to_rule(self, domains: Domains) -> Rule:
        # If the parents are invalid, building the network reports that.
        has_valid_parents = all(map(domains.get, self.parents))
        rows = flatten_rows(self.key, self.conditional_normal, self.parents, domains) if has_valid_parents else {}
        normals = {labels: _parse_normal(row, (self.key, *labels)) for labels, row in rows.items()}
        return gaussian.conditional_normal(self.parents, normals)

    @classmethod
    def serialise_rule(cls, rule: gaussian.ConditionalNormalRule, domains: Domains | None) -> dict[str, Any]:
        shape = [len(set(states)) for states in zip(*rule.rows, strict=True)]
        rows = np.array([_serialise_normal(row) for row in rule.rows.values()]).reshape(shape)
        return {"parents": rule.discrete_parents, cls.key: nest_by_state(rows, rule.discrete_parents, domains)}


class MultivariateNormalSchema(NodeSchema):
    """Defines several variables, and its own name is only a heading. The variables are saved one by one."""

    key = "multivariate_normal"
    multivariate_normal: dict[Text, Number]
    covariance: NestedFloats

    def to_rule(self, domains: Domains) -> Mapping[str, Rule]:
        return gaussian.multivariate_normal(self.multivariate_normal, self.covariance)

    @classmethod
    def matches_rule(cls, rule: Rule) -> bool:
        return False


def _parse_normal(raw_value: Any, path: tuple[str, ...]) -> Rule:
    if not isinstance(raw_value, dict) or raw_value.keys() - {"slopes", "counts"} != {"mean", "sd"}:
        raise SchemaError((path, "must have the keys mean and sd, and may have slopes and counts"))
    rule = cast(gaussian.NormalRule, gaussian.normal(raw_value["mean"], raw_value["sd"], raw_value.get("slopes")))
    statistics = _parse_counts(raw_value["counts"], (*path, "counts")) if "counts" in raw_value else None
    return replace(rule, statistics=statistics)


def _parse_counts(raw_value: Any, path: tuple[str, ...]) -> gaussian.NamedMoments:
    try:
        names, scatter = tuple(raw_value["means"]), raw_value["scatter"]
        means = [float(raw_value["means"][name]) for name in names]
        products = [[float(scatter[x][y] if y in scatter[x] else scatter[y][x]) for y in names] for x in names]
        moments = Moments(np.array([float(raw_value["cases"])]), np.array([means]), np.array([products]))
    except LookupError, TypeError:
        raise SchemaError((path, "must have cases, means by variable, and scatter by pair of variables")) from None
    return gaussian.NamedMoments(names, moments)


def _serialise_normal(rule: gaussian.NormalRule) -> dict[str, Any]:
    entry = {"mean": rule.mean, "sd": rule.sd} | ({"slopes": rule.slopes} if rule.slopes else {})
    if rule.statistics is None:
        return entry
    names, moments = rule.statistics
    rows = enumerate(moments.scatter[0].tolist())
    counts = {
        "cases": moments.weights.item(),
        "means": dict(zip(names, moments.means[0].tolist(), strict=True)),
        "scatter": {names[index]: dict(zip(names[: index + 1], row, strict=False)) for index, row in rows},
    }
    return {**entry, "counts": counts}


SCHEMAS: list[type[NodeSchema]] = [NormalSchema, ConditionalNormalSchema, MultivariateNormalSchema]
