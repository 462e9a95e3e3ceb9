"""The schemas of decision and utility nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayeswatch.formats.native.field_types import NameList, NestedFloats, Text
from bayeswatch.formats.native.nested_tables import Domains, flatten_rows, nest_by_state
from bayeswatch.formats.native.node_schema import NodeSchema
from bayeswatch.rules import decisions
from bayeswatch.rules.base import Rule


class DecisionSchema(NodeSchema):
    key, rule_type = "decision", decisions.DecisionRule
    decision: list[Text]
    sees: NameList = []

    def get_states(self) -> Sequence[str]:
        return self.decision

    def to_rule(self, domains: Domains) -> Rule:
        return decisions.decision(self.decision, self.sees)

    @classmethod
    def serialise_rule(cls, rule: decisions.DecisionRule, domains: Domains | None) -> dict[str, Any]:
        return {cls.key: rule.states} | ({"sees": rule.parents} if rule.parents else {})


class UtilitySchema(NodeSchema):
    key, rule_type = "utility", decisions.UtilityRule
    parents: NameList = []
    utility: NestedFloats

    def to_rule(self, domains: Domains) -> Rule:
        if isinstance(self.utility, np.ndarray):
            return decisions.utility(self.parents, self.utility)
        if not all(map(domains.get, self.parents)):
            # The parents are invalid, which building the network reports.
            return decisions.utility(self.parents, {})
        return decisions.utility(self.parents, flatten_rows(self.key, self.utility, self.parents, domains))

    @classmethod
    def serialise_rule(cls, rule: Any, domains: Domains | None) -> dict[str, Any]:
        return {"parents": rule.parents, cls.key: nest_by_state(rule.values, rule.parents, domains)}


SCHEMAS: list[type[NodeSchema]] = [DecisionSchema, UtilitySchema]
