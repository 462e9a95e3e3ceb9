"""The schema of any family of distribution that has no rule of its own: `{states, parents, <family>: fields}`."""

from functools import cache
from typing import Any, ClassVar

from pydantic import create_model

from bayeswatch.formats.native.field_types import NameList, NestedFloats, SchemaError, Text
from bayeswatch.formats.native.nested_tables import Domains, quote_infinities
from bayeswatch.formats.native.node_schema import DiscreteSchema
from bayeswatch.model.distributions.base import Distribution
from bayeswatch.rules.base import Rule
from bayeswatch.rules.custom import DistributionRule


class FamilySchema(DiscreteSchema):
    """The base of the schemas that `create_family_schema` returns."""

    distribution_type: ClassVar[type[Distribution]]
    parents: NameList = []

    def to_rule(self, domains: Domains) -> Rule:
        try:
            distribution = self.distribution_type.from_fields(getattr(self, self.key))
        except (TypeError, ValueError) as error:
            raise SchemaError(((self.key,), f"has invalid parameters: {error}")) from None
        return DistributionRule(tuple(self.states), tuple(self.parents), distribution)

    @classmethod
    def matches_rule(cls, rule: Rule) -> bool:
        return isinstance(rule, DistributionRule) and type(rule.distribution) is cls.distribution_type

    @classmethod
    def serialise_rule(cls, rule: DistributionRule, domains: Domains | None) -> dict[str, Any]:
        fields = rule.distribution.to_fields().items()
        parameters = {name: quote_infinities(value) for name, value in fields if value is not None}
        return {"states": rule.states, "parents": rule.parents, cls.key: parameters}


@cache
def create_family_schema(family: type[Distribution]) -> type[FamilySchema]:
    """Return the schema whose key is the name of `family`."""
    fields: dict[str, Any] = {family.family: dict[Text, NestedFloats]}
    schema = create_model(f"{family.__name__}Schema", __base__=FamilySchema, **fields)
    schema.key, schema.distribution_type = family.family, family
    return schema
