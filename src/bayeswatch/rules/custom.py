"""The rule for any family of distribution that has no rule of its own."""

from dataclasses import dataclass

from bayeswatch.model.distributions.base import Distribution
from bayeswatch.model.node import Node
from bayeswatch.rules.base import Rule, RuleContext


@dataclass(frozen=True, eq=False)
class DistributionRule(Rule):
    """Gives a variable `distribution` as it is. The network validates it against the states and the parents."""

    distribution: Distribution

    def build_node(self, context: RuleContext) -> Node:
        return Node(context.variable, self.parents, self.distribution)
