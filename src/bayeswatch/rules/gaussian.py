"""Rules for conditional linear Gaussian variables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bayeswatch.errors import InvalidNetwork, format_names
from bayeswatch.formatting import join_words
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.moments import Moments
from bayeswatch.model.node import Node
from bayeswatch.model.validation import check_table_size
from bayeswatch.rules.arguments import read_float, read_mapping, read_parents
from bayeswatch.rules.base import Rule, RuleContext

_RELATIVE_TOLERANCE = 1e-12


class NamedMoments(NamedTuple):
    """The sufficient statistics of one fitted regression: one group of `moments`, with a column for each of `names`."""

    names: tuple[str, ...]
    moments: Moments

    def select_family(self, family: Sequence[str]) -> Moments | None:
        """Return the moments of the variables in `family`, or None if an edit has added one that they lack."""
        return self.moments.select_columns([*map(self.names.index, family)]) if {*family} <= {*self.names} else None


@dataclass(frozen=True, eq=False)
class NormalRule(Rule):
    """A linear Gaussian, whose `parents` are the keys of `slopes`."""

    mean: float
    sd: float
    slopes: dict[str, float]
    statistics: NamedMoments | None = None

    def build_node(self, context: RuleContext) -> Node:
        return ConditionalNormalRule((), self.parents, (), {(): self}).build_node(context)


@dataclass(frozen=True, eq=False)
class ConditionalNormalRule(Rule):
    """A linear Gaussian per configuration of `discrete_parents`, which precede the continuous ones in `parents`."""

    discrete_parents: tuple[str, ...]
    rows: dict[Any, NormalRule]

    def build_node(self, context: RuleContext) -> Node:
        count = len(self.discrete_parents)
        discrete, continuous = context.parents[:count], self.parents[count:]
        misplaced = [parent for index, parent in enumerate(context.parents) if bool(parent.states) != (index < count)]
        for parent in misplaced:
            context.add_error(
                f"{parent.name!r} is discrete, so it cannot have a slope; make it a parent of conditional_normal"
                if parent.states
                else f"{parent.name!r} is continuous, so it has no states to choose a row by; give it a slope"
            )
        if misplaced:
            return Node(context.variable, self.parents)
        shape = tuple(len(parent.states) for parent in discrete)
        check_table_size(f"the distribution of {context.name!r}", (*shape, len(continuous) + 2))
        parameters = np.full((*shape, len(continuous) + 2), np.nan)
        moments_by_row = {}
        for codes, _, row in context.iter_labelled_rows(self.rows, discrete):
            parameters[codes] = [row.mean, row.sd, *(row.slopes.get(parent, 0.0) for parent in continuous)]
            if row.statistics and (selected := row.statistics.select_family([*continuous, context.name])):
                moments_by_row[codes] = selected
        row_moments = [moments_by_row[codes] for codes in sorted(moments_by_row)]
        moments = Moments.concatenate_groups(row_moments) if len(row_moments) == prod(shape) else None
        gaussian = LinearGaussian(parameters[..., 0], parameters[..., 2:], parameters[..., 1], moments)
        return Node(context.variable, self.parents, gaussian)


def normal(mean: float, sd: float, slopes: Mapping[str, float] | None = None) -> Rule:
    """Define a linear Gaussian variable: `mean + Σ slope × parent`, plus normal noise.

    Args:
        mean: The intercept.
        sd: The standard deviation of the noise. With 0, the variable is a deterministic function of its parents.
        slopes: The coefficient of each continuous parent.

    Returns:
        A rule for `build`, or a row for `conditional_normal`.

    Raises:
        InvalidNetwork: `mean`, `sd` or a slope is not a number.
    """
    raw_slopes = read_mapping({} if slopes is None else slopes, "slopes must map continuous parents to numbers")
    slopes = {parent: read_float(slope, f"the slope on {parent!r}") for parent, slope in raw_slopes.items()}
    return NormalRule((), read_parents(list(slopes)), read_float(mean, "mean"), read_float(sd, "sd"), slopes)


def conditional_normal(parents: str | Iterable[str], rows: Mapping[Any, Rule]) -> Rule:
    """Define a conditional linear Gaussian variable, with one regression per configuration of its discrete parents.

    Args:
        parents: The discrete parents. The continuous parents are those on which any row has a slope.
        rows: `{(parent states…): normal(…)}`. With one parent, a key may be its state alone.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `rows` is not a mapping, or a row is not a `normal` rule.
    """
    discrete, parsed_rows = read_parents(parents), {}
    for key, row in read_mapping(rows, "rows must map the parents' states to normal(…)").items():
        if not isinstance(row, NormalRule):
            raise InvalidNetwork(f"the row {key!r} must be a normal(…), got {row!r}")
        parsed_rows[key] = row
    continuous = dict.fromkeys(parent for row in parsed_rows.values() for parent in row.parents)
    return ConditionalNormalRule((), (*discrete, *continuous), discrete, parsed_rows)


def multivariate_normal(means: Mapping[str, float], covariance: Any) -> dict[str, Rule]:
    """Define jointly Gaussian variables by their means and covariance matrix.

    Each variable is regressed on those before it in `means`. That order matters only to interventions.

    Args:
        means: `{variable: mean}`, or a pandas series.
        covariance: The covariance matrix, in the order of `means`. A pandas frame is aligned by its labels, so
            `multivariate_normal(frame.mean(), frame.cov())` works.

    Returns:
        A `normal` rule per variable, to merge into the mapping that `build` takes.

    Raises:
        InvalidNetwork: A mean is not a number, or `covariance` has the wrong shape or labels, or is not symmetric and
            positive semidefinite.
    """
    means = means.to_dict() if hasattr(means, "to_dict") else means
    names = read_parents(list(read_mapping(means, "means must map each variable to a number")))
    mean_vector = np.array([read_float(mean, f"the mean of {name!r}") for name, mean in means.items()])
    ordered = _align_covariance(covariance, names)
    try:
        residual = np.array(ordered, np.float64)
    except TypeError, ValueError:
        residual = np.empty(0)
    if residual.shape != (len(names), len(names)) or not np.isfinite(residual).all():
        raise InvalidNetwork(f"the covariance of {join_words(names)} must be {len(names)} rows of {len(names)} numbers")
    scales = np.sqrt(np.abs(residual.diagonal()))
    tolerance = _RELATIVE_TOLERANCE * np.outer(scales, scales)
    for row, column in np.argwhere(np.abs(residual - residual.T) > 1e3 * tolerance):
        raise InvalidNetwork(f"the covariance of {names[row]!r} and {names[column]!r} is given as two numbers")
    # An LDLᵀ decomposition: regress the later variables on each in turn, leaving their covariance in `residual`.
    slopes, rules = np.zeros_like(residual), {}
    for index, name in enumerate(names):
        variance, later = residual[index, index], slice(index + 1, None)
        is_determined = variance <= tolerance[index, index]
        is_correlated = is_determined and (np.abs(residual[later, index]) > 1e6 * tolerance[later, index]).any()
        if variance < -1e3 * tolerance[index, index] or is_correlated:
            raise InvalidNetwork(f"the covariance is not positive semidefinite at {name!r}")
        parent_slopes = {names[other]: float(slopes[index, other]) for other in np.flatnonzero(slopes[index])}
        intercept = float(mean_vector[index] - slopes[index] @ mean_vector)
        rules[name] = normal(intercept, 0.0 if is_determined else variance**0.5, parent_slopes)
        if not is_determined:
            gains = residual[later, index] / variance
            slopes[later] -= np.outer(gains, slopes[index])
            slopes[later, index] = gains
            residual[later, later] -= np.outer(gains, residual[index, later])
    return rules


def _align_covariance(covariance: Any, names: Sequence[str]) -> Any:
    """Reorder a labelled frame to `names`. An axis without string labels is ordered as the other axis."""
    if not hasattr(covariance, "columns"):
        return covariance
    axes = list(getattr(covariance, "index", ())), list(covariance.columns)
    labelled = [axis for axis in axes if any(isinstance(label, str) for label in axis)]
    for axis in labelled:
        if len(axis) != len(names) or {*axis} != {*names}:
            labels, expected = format_names(axis), format_names(names)
            raise InvalidNetwork(f"the covariance is labelled {labels}, but the means are of {expected}")
    if not labelled or covariance.shape != (len(names), len(names)):
        return covariance
    rows, columns = ([*map(axis.index, names)] for axis in (labelled[0], labelled[-1]))
    return np.asarray(covariance)[np.ix_(rows, columns)]


def build_gaussian_rule(gaussian: LinearGaussian, context: RuleContext) -> Rule:
    """Return the `normal` or `conditional_normal` rule that builds `gaussian`."""
    intercepts, slopes, sds = gaussian.arrays
    names = tuple(parent.name for parent in context.parents)
    discrete, continuous, rows = names[: sds.ndim], names[sds.ndim :], {}
    for index, labels in enumerate(product(*(parent.states for parent in context.parents[: sds.ndim]))):
        row_slopes = dict(zip(continuous, slopes.reshape(sds.size, len(continuous))[index].tolist(), strict=True))
        moments = gaussian.moments.select_groups(slice(index, index + 1)) if gaussian.moments else None
        statistics = NamedMoments((*continuous, context.name), moments) if moments else None
        rows[labels] = NormalRule((), continuous, intercepts.item(index), sds.item(index), row_slopes, statistics)
    return conditional_normal(discrete, rows) if discrete else rows[()]
