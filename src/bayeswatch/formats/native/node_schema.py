"""The base classes of the schemas for the entries under `variables`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from bayeswatch.formats.native.field_types import Flag, Number, Text
from bayeswatch.formats.native.nested_tables import Domains
from bayeswatch.model.annotations import Label
from bayeswatch.rules.base import Rule


class StrictSchema(BaseModel):
    """A Pydantic model that rejects unknown keys. Its validator is built on first use, which keeps start-up fast."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class NodeSchema(StrictSchema):
    """Converts an entry of a file to its rule and back. Subclasses are listed in `document.RULE_SCHEMAS`."""

    key: ClassVar[str]
    """The key that selects this schema for an entry."""
    rule_type: ClassVar[type[Rule]]

    bins: list[Number] | None = None
    ordered: Flag = True
    outcome: Text | None = None
    title: Text = ""
    description: Text = ""
    position: tuple[Number, Number] | None = None

    def get_states(self) -> Sequence[str]:
        return ()

    @abstractmethod
    def to_rule(self, domains: Domains) -> Rule | Mapping[str, Rule]:
        """Return the entry's rule, or the rules by name if the entry defines several variables."""

    def upgrade_rule(self, rule: Rule) -> Rule:
        """Return `rule` as version 1 meant it: exempt from the ambiguity checks that version 2 added."""
        return rule

    def to_label(self) -> Label:
        return Label(self.title, self.description, self.position)

    @classmethod
    def matches_rule(cls, rule: Rule) -> bool:
        return type(rule) is cls.rule_type

    @classmethod
    def serialise_rule(cls, rule: Any, domains: Domains | None) -> dict[str, Any]:
        """Return the entry for `rule`, with tables keyed by state if `domains` is given, and otherwise as lists."""
        raise NotImplementedError


class DiscreteSchema(NodeSchema):
    states: list[Text]

    def get_states(self) -> Sequence[str]:
        return self.states
