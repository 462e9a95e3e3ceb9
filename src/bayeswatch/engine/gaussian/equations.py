"""The continuous variables of a network, each as a linear equation with Gaussian noise."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayeswatch.array_types import IntArray
from bayeswatch.engine.parameters import CPDHeader, get_gaussian_shape, pack_cpds, pack_gaussians
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian


class GaussianEquations:
    """`families` maps each continuous variable, in topological order, to its parents and its CPD."""

    def __init__(self, cardinalities: IntArray, families: Mapping[int, tuple[Sequence[int], LinearGaussian]]) -> None:
        self.order, self.ranks = list(families), {variable: rank for rank, variable in enumerate(families)}
        self.cardinalities: list[int] = cardinalities.tolist()
        self.discrete_parents, self.continuous_parents = dict[int, tuple[int, ...]](), dict[int, tuple[int, ...]]()
        scopes, gaussians = [], [cpd for _, cpd in families.values()]
        for variable, (parents, cpd) in families.items():
            self.discrete_parents[variable] = discrete = tuple(parents[: cpd.sds.ndim])
            self.continuous_parents[variable] = continuous = tuple(parents[cpd.sds.ndim :])
            scopes.append((*discrete, variable, *continuous))
        cardinalities = cardinalities.copy()
        cardinalities[self.order] = 0
        packed = pack_cpds(scopes, list(map(get_gaussian_shape, gaussians)), cardinalities, pack_gaussians(gaussians))
        packed.layout["rank"] = np.arange(len(families))
        self.cpds = packed._replace(layout=np.zeros(len(cardinalities), CPDHeader))
        """Its layout is indexed by variable, and is empty for the discrete ones."""
        self.cpds.layout[self.order] = packed.layout
        self.is_involved = np.bincount(packed.scopes, minlength=len(cardinalities)) > 0
        """Per variable, whether it occurs in any equation."""
        self.has_deterministic = bool(families) and _has_zero_variance(gaussians)
        """Whether any equation has ever had zero variance. If not, no continuous evidence is impossible."""

    def replace_cpd(self, variable: int, gaussian: LinearGaussian) -> None:
        """Overwrite the CPD of `variable` by one of the same shape. No plan depends on these values."""
        header = self.cpds.layout[variable]
        self.cpds.values[header["value_start"] : header["value_end"]] = pack_gaussians([gaussian])
        self.has_deterministic |= _has_zero_variance([gaussian])


def _has_zero_variance(cpds: Sequence[LinearGaussian]) -> bool:
    return not (np.concatenate([cpd.sds for cpd in cpds], axis=None) ** 2).all()
