"""The conditional linear Gaussian CPD."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import FloatArray, copy_read_only
from bayeswatch.formatting import format_number, join_words
from bayeswatch.model.distributions.base import CPD, Columns, NodeKind
from bayeswatch.model.distributions.descriptions import describe_rows
from bayeswatch.model.distributions.least_squares import Regressions, fit_least_squares
from bayeswatch.model.moments import Moments
from bayeswatch.model.validation import ValidationErrors, format_row_label
from bayeswatch.model.variable import Variable


@dataclass(frozen=True, eq=False)
class LinearGaussian(CPD[Moments]):
    """For each configuration of the discrete parents, `intercept + slopes · continuous parents` plus normal noise.

    The node's discrete parents come before its continuous ones.
    """

    family, kind = "normal", NodeKind.CONTINUOUS
    intercepts: FloatArray
    """Shaped `(*discrete parent states,)`."""
    slopes: FloatArray
    """Shaped `(*discrete parent states, continuous parents)`."""
    sds: FloatArray
    """The standard deviations, shaped as the intercepts. Zero makes the variable a function of its parents."""
    moments: Moments | None = None
    """If fitted, the sufficient statistics: a group per configuration, over the continuous parents and the variable."""

    @property
    def arrays(self) -> tuple[FloatArray, ...]:
        return self.intercepts, self.slopes, self.sds

    @property
    def is_estimable(self) -> bool:
        """An exact formula is a definition, unless it was itself fitted."""
        return bool(self.sds.any()) or self.moments is not None

    def validate(self, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors) -> Self:
        name, discrete = variable.name, [parent for parent in parents if parent.states]
        shape, slope_count = tuple(len(parent.states) for parent in discrete), len(parents) - len(discrete)
        intercepts, slopes, sds = map(copy_read_only, self.arrays)
        if list(parents[: len(discrete)]) != discrete:
            errors.add(f"the discrete parents of {name!r} must come before its continuous ones")
        elif (intercepts.shape, slopes.shape, sds.shape) != (shape, (*shape, slope_count), shape):
            errors.add(f"{name!r} needs a mean, an sd and slopes for each configuration of its discrete parents")
        else:
            is_finite = np.isfinite(intercepts) & np.isfinite(sds) & np.isfinite(slopes).all(axis=-1)
            for is_invalid, problem in (
                (~is_finite, "is missing, or has a number that is not finite"),
                (sds < 0, "has sd below 0"),
                (is_finite & (sds > 1e75), "has sd above 1e75, which overflows in inference; rescale the variable"),
                ((sds > 0) & (sds < 1e-150), "has sd below 1e-150, whose square underflows; rescale it or give 0"),
            ):
                for row in np.flatnonzero(is_invalid)[:1].tolist():
                    location = f" for {format_row_label(discrete, row)}" if discrete else ""
                    errors.add(f"the distribution of {name!r}{location} {problem}")
        if (moments := self.moments) is not None:
            moments = Moments(*map(copy_read_only, (moments.weights, moments.means, moments.scatter)))
            if not _are_valid_moments(moments, math.prod(shape), slope_count + 1):
                errors.add(f"no cases can have the counts of {name!r}; remove them, or fit it again")
        return type(self)(intercepts, slopes, sds, moments)

    def describe(self, variable: Variable, parents: Sequence[Variable]) -> str:
        names, discrete_count = [parent.name for parent in parents], self.sds.ndim
        rows = (self._describe_row(index, names[discrete_count:]) for index in np.ndindex(self.sds.shape))
        if not discrete_count:
            return f"{variable.name} is {next(rows)}."
        return describe_rows(f"{variable.name} depends on {join_words(names)}:", parents[:discrete_count], rows)

    def compute_mean_and_sd(self, parent_values: Columns) -> tuple[FloatArray, FloatArray]:
        """Return each case's conditional mean and standard deviation, as scalars where no parent affects them."""
        intercepts, slopes, sds = (array[tuple(parent_values[: self.sds.ndim])] for array in self.arrays)
        terms = (slopes[..., index] * values for index, values in enumerate(parent_values[self.sds.ndim :]))
        return intercepts + sum(terms), sds

    def compute_log_density(self, parent_values: Columns, values: NDArray[Any]) -> FloatArray:
        """Return the normal log densities. A zero variance is a point mass, with the log probability 0 at its mean."""
        means, sds = self.compute_mean_and_sd(parent_values)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_densities = -0.5 * ((values - means) / sds) ** 2 - np.log(math.sqrt(math.tau) * sds)
            return np.asarray(np.where(sds > 0, log_densities, np.log(1.0 * (values == means))))

    def sample(self, parent_values: Columns, case_count: int, generator: np.random.Generator) -> FloatArray:
        return np.asarray(generator.normal(*self.compute_mean_and_sd(parent_values), case_count))

    def fit(self, name: str, prior: Moments, observed: Moments) -> Self:
        """Return the least-squares regression of each configuration, with the variance RSS ÷ degrees of freedom."""
        moments = prior + observed
        if not moments.weights.any():
            return replace(self, moments=moments)
        return self.with_regressions(fit_least_squares(name, self.to_regressions(), prior, observed), moments)

    def to_regressions(self) -> Regressions:
        """Return the parameters with the configurations along one axis."""
        slopes = self.slopes.reshape(self.sds.size, self.slopes.shape[-1])
        return Regressions(self.intercepts.ravel(), slopes, self.sds.ravel() ** 2)

    def with_regressions(self, regressions: Sequence[FloatArray], moments: Moments | None = None) -> Self:
        """Return a distribution of the same shape from intercepts, slopes and variances, inverting `to_regressions`."""
        (intercepts, slopes, variances), shape = regressions, self.sds.shape
        sds = np.sqrt(variances).reshape(shape)
        return type(self)(intercepts.reshape(shape), slopes.reshape(self.slopes.shape), sds, moments)

    def _describe_row(self, index: tuple[int, ...], continuous_parents: Sequence[str]) -> str:
        intercept, slopes, sd = (array[index].tolist() for array in self.arrays)
        mean = format_number(intercept) if intercept or not any(slopes) else ""
        for parent, slope in zip(continuous_parents, slopes, strict=True):
            term = f"{format_number(abs(slope))} × {parent}".removeprefix("1 × ")
            if slope and mean:
                mean += f" {'−' if slope < 0 else '+'} {term}"
            elif slope:
                mean = f"-{term}" if slope < 0 else term
        if not sd:
            return f"exactly {mean}"
        return f"normally distributed with mean {mean} and standard deviation {format_number(sd)}"


def _are_valid_moments(moments: Moments, group_count: int, column_count: int) -> bool:
    arrays = weights, _, scatter = moments.weights, moments.means, moments.scatter
    shape = group_count, column_count, column_count
    if [array.shape for array in arrays] != [shape[:1], shape[:2], shape]:
        return False
    is_finite = all(np.isfinite(array).all() for array in arrays)
    return bool(is_finite and weights.min(initial=0) >= 0 and scatter.diagonal(axis1=1, axis2=2).min(initial=0) >= 0)
