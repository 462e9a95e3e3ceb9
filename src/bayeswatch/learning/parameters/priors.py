"""The prior over a network's parameters, and the posterior network that sufficient statistics give under it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from bayeswatch.array_types import FloatArray
from bayeswatch.learning.parameters.backoff import estimate_pseudocounts
from bayeswatch.learning.parameters.shrinkage import Shrinkage
from bayeswatch.model.distributions.base import CPD, Distribution
from bayeswatch.model.distributions.categorical import TabularCPD
from bayeswatch.model.distributions.discrete import DiscreteCPD
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.rules.dependency.rule import DependencyRule

type Statistics = Mapping[str, Any]
"""Sufficient statistics by variable: counts shaped as the CPT if it is discrete, and `Moments` if it is continuous."""
type Parameters = Mapping[str, FloatArray | LinearGaussian]
"""CPDs by variable, in the forms that the engine takes: a CPT or a linear Gaussian."""


@dataclass(frozen=True)
class ParameterPrior:
    net: Network
    """The network before fitting, with chance variables only."""
    statistics: Statistics
    """The pseudo-observations of each variable that is estimated. The other variables are fixed."""
    uninformative: Collection[str]
    """The variables whose pseudo-observations favour no state or value."""
    variance_precision: float
    """The precision of EM's normal prior on the log of a standard deviation that has no pseudo-observations."""
    backoff: Collection[str] = ()
    """The discrete variables whose pseudocounts are estimated. Their `statistics` are the counts observed earlier."""
    shrinkage: Mapping[str, Shrinkage] = field(default_factory=dict)
    """The settings of the continuous variables that are regularised."""

    @property
    def fitted_names(self) -> list[str]:
        """The variables that are estimated, in the network's order."""
        return [name for name in self.net.variables if name in self.statistics]

    def get_gaussian(self, name: str) -> LinearGaussian:
        return cast(LinearGaussian, self.net.node(name).distribution)

    def get_continuous_members(self, name: str) -> tuple[str, ...]:
        """Return the columns of a continuous variable's moments: its continuous parents, and then itself."""
        return *self.net.parents(name)[self.get_gaussian(name).sds.ndim :], name

    def fix_pseudocounts(self, observed: Statistics) -> ParameterPrior:
        """Return the prior with the back-off pseudocounts of `observed`, so that EM has a fixed objective."""
        statistics = dict(self.statistics)
        for name in statistics.keys() & self.backoff:
            statistics[name] = statistics[name] + estimate_pseudocounts(statistics[name] + observed[name])
        return replace(self, statistics=statistics, backoff=())

    def fit_cpd(self, name: str, observed: Any) -> Distribution:
        """Return the regularised estimate of one CPD from its `observed` statistics."""
        cpd = cast(CPD[Any], self.net.node(name).distribution)
        if name in self.backoff:
            return fit_with_backoff(name, cpd, self.statistics[name] + observed)
        return self.apply_shrinkage(name, cpd.fit(name, self.statistics[name], observed))

    def fit_table(self, name: str, counts: FloatArray) -> FloatArray:
        """Return the CPT of `fit_cpd` for a discrete variable."""
        return cast(DiscreteCPD, self.fit_cpd(name, counts)).to_table(counts.ndim - 1)

    def apply_shrinkage(self, name: str, cpd: Distribution, complete: Any = None) -> Distribution:
        """Shrink `cpd` if the variable is regularised. After EM, `complete` is the moments of the complete cases."""
        if name in self.shrinkage and isinstance(cpd, LinearGaussian):
            return self.shrinkage[name].shrink_gaussian(name, cpd, complete)
        return cpd

    def build_network(self, cpds: Mapping[str, Distribution]) -> Network:
        """Return the network with the estimated `cpds` in place of its own."""
        affected, nodes = self.net.graph.descendants(*cpds), []
        for name, node in self.net.nodes.items():
            if name in cpds:
                nodes.append(Node(node.variable, node.parents, cpds[name]))
            elif isinstance(node.rule, DependencyRule) and name in affected:
                # Loading would solve the rule again under the new ancestors, and give a different CPT.
                nodes.append(replace(node, rule=None))
        return self.net.with_nodes(nodes)

    def fit_network(self, observed: Statistics, em_families: Collection[str] = ()) -> Network:
        """Return the network fitted to `observed`. `em_families` are not fitted, and get one factor each for EM."""
        skipped = set(em_families)
        net = self.build_network({name: self.fit_cpd(name, observed[name]) for name in observed if name not in skipped})
        factorised = [name for name in em_families if len(net.node(name).distribution.factors) > 1]
        return with_cpds(net, {name: TabularCPD(net.table(name)) for name in factorised}) if factorised else net


def fit_with_backoff(name: str, cpd: CPD[Any], cell_counts: FloatArray) -> Distribution:
    """Fit a discrete CPD under back-off pseudocounts. A CPT keeps `cell_counts`, so that `update` can repeat this."""
    cpd = cpd.fit(name, estimate_pseudocounts(cell_counts), cell_counts)
    return type(cpd)(cpd.table, cpd.counts, cell_counts) if isinstance(cpd, TabularCPD) else cpd


def with_cpds(net: Network, cpds: Mapping[str, Distribution]) -> Network:
    """Return `net` with these distributions in place of its own."""
    return net.with_nodes(Node(net.node(name).variable, net.parents(name), cpd) for name, cpd in cpds.items())
