"""The families of distribution that a node can have, one class each.

A family reaches the engine in one of two forms: a discrete CPD as `factors`, and a continuous one as `gaussian`. Code
outside this package dispatches on `kind` and reads those forms, so a new family is one module and one entry in
`FAMILIES`.
"""

from bayeswatch.model.distributions.base import Distribution
from bayeswatch.model.distributions.categorical import FactorisedCPD, TabularCPD
from bayeswatch.model.distributions.influence_diagram import DecisionChoice, UtilityTable
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian

FAMILIES: list[type[Distribution]] = [TabularCPD, FactorisedCPD, LinearGaussian, DecisionChoice, UtilityTable]
