"""The marginal posterior of a continuous variable."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.engine.gaussian import mixtures
from bayeswatch.engine.gaussian.mixtures import CENTRE, COMPONENT_SD, HIGH, LOADING, LOW, TILT, WEIGHT
from bayeswatch.errors import InvalidEvidence
from bayeswatch.formatting import TabularResult

_SUMMARY_QUANTILES = (0.025, 0.25, 0.5, 0.75, 0.975)


class ContinuousPosterior(TabularResult):
    """The posterior of a continuous variable: a Gaussian mixture, skewed or truncated by interval evidence.

    Args:
        components: One row per component with its weight, mean and standard deviation, or the seven columns that
            `to_dict(components=True)` gives under interval evidence.
        moments: The mean and standard deviation of the mixture, if they are known.

    Attributes:
        mean: The posterior mean.
        sd: The posterior standard deviation.
    """

    __slots__ = ("_index", "_source", "mean", "sd")
    _columns = ("mean", "sd", *(f"{100 * level:g}%" for level in _SUMMARY_QUANTILES))

    mean: float
    sd: float
    _index: int

    def __init__(self, components: Any, moments: Sequence[float] | None = None) -> None:
        self._source: FloatArray | Callable[[int], FloatArray] = _build_component_table(components)
        if moments is None:
            weights, means, variances = compute_component_moments(self._table)
            mean = float(compute_weighted_mean(weights, means))
            moments = mean, math.sqrt(weights @ (variances + (means - mean) ** 2) / weights.sum())
        self.mean, self.sd = moments

    @staticmethod
    def from_moments(
        slots: Iterable[tuple[str, int]], means: list[float], sds: list[float], source: Callable[[int], FloatArray]
    ) -> dict[str, ContinuousPosterior]:
        """Build several posteriors whose components are computed on first use.

        Args:
            slots: Each posterior's name and index.
            means: The means, by index.
            sds: The standard deviations, by index.
            source: Maps an index to that posterior's components.

        Returns:
            The posteriors by name.
        """
        posteriors, new = {}, object.__new__
        for name, index in slots:
            posteriors[name] = posterior = new(ContinuousPosterior)
            posterior.mean, posterior.sd = means[index], sds[index]
            posterior._source, posterior._index = source, index
        return posteriors

    @property
    def variance(self) -> float:
        """The posterior variance."""
        return self.sd**2

    @property
    def components(self) -> list[tuple[float, float, float]]:
        """The weight, mean and standard deviation of each mixture component."""
        weights, means, variances = compute_component_moments(self._table)
        return list(zip(weights.tolist(), means.tolist(), np.sqrt(variances).tolist(), strict=True))

    def cdf(self, x: Any) -> Any:
        """Evaluate the cumulative distribution function, P(value <= x).

        Args:
            x: A number or an array.

        Returns:
            A probability, or an array with the shape of `x`.

        Raises:
            InvalidEvidence: If `x` is not numeric.
        """
        return self._evaluate_mixture(x, "cdf", mixtures.CDF)

    def sf(self, x: Any) -> Any:
        """Evaluate the survival function, P(value > x). In the tail it is more precise than `1 - cdf(x)`.

        Args:
            x: A number or an array.

        Returns:
            A probability, or an array with the shape of `x`.

        Raises:
            InvalidEvidence: If `x` is not numeric.
        """
        return self._evaluate_mixture(x, "sf", mixtures.SURVIVAL)

    def pdf(self, x: Any) -> Any:
        """Evaluate the density. Point masses are excluded.

        Args:
            x: A number or an array.

        Returns:
            A density, or an array with the shape of `x`.

        Raises:
            InvalidEvidence: If `x` is not numeric.
        """
        return self._evaluate_mixture(x, "pdf", mixtures.DENSITY)

    def quantile(self, p: Any) -> Any:
        """Compute the smallest value at which `cdf` reaches `p`.

        Args:
            p: A probability or an array.

        Returns:
            A value, or an array with the shape of `p`.

        Raises:
            InvalidEvidence: If `p` is not between 0 and 1.
        """
        return _apply_elementwise(p, "quantile", self._compute_quantiles)

    def to_dict(self, components: bool = False) -> dict[str, Any]:
        """Summarise the posterior for JSON.

        Args:
            components: Whether to include the key `components`, which `from_dict` needs.

        Returns:
            `mean`, `sd`, and the 2.5%, 25%, 50%, 75% and 97.5% `quantiles`.
        """
        quantiles = dict(zip(map(str, _SUMMARY_QUANTILES), self.quantile(_SUMMARY_QUANTILES).tolist(), strict=True))
        summary = {"mean": self.mean, "sd": self.sd, "quantiles": quantiles}
        if components:
            summary["components"] = self._table[:, : None if self._table[:, LOADING].any() else LOADING].tolist()
        return summary

    @classmethod
    def from_dict(cls, written: Mapping[str, Any]) -> ContinuousPosterior:
        """Rebuild a serialised posterior.

        Args:
            written: The result of `to_dict(components=True)`.

        Returns:
            An equal posterior.
        """
        return cls(written["components"], (written["mean"], written["sd"]))

    @classmethod
    def from_mixture(cls, parts: Iterable[tuple[float, ContinuousPosterior]]) -> ContinuousPosterior:
        """Mix several posteriors.

        Args:
            parts: Pairs of a weight and a posterior.

        Returns:
            The mixture.
        """
        tables = [(weight, posterior._table.copy()) for weight, posterior in parts]
        for weight, table in tables:
            table[:, WEIGHT] *= weight / table[:, WEIGHT].sum()
        return cls(np.vstack([table for _, table in tables]))

    def __getitem__(self, state: object) -> float:
        hint = "read .mean, .sd, .cdf(x) or .quantile(p)"
        raise InvalidEvidence(f"a continuous posterior has no state {state!r}; {hint}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ContinuousPosterior) and np.array_equal(self._table, other._table)

    def __reduce__(self) -> tuple[Any, ...]:
        return ContinuousPosterior, (self._table, (self.mean, self.sd))

    def _get_rows(self) -> Sequence[Sequence[object]]:
        return [(self.mean, self.sd, *self.quantile(_SUMMARY_QUANTILES).tolist())]

    @property
    def _table(self) -> FloatArray:
        source = self._source
        if callable(source):
            self._source = source = _build_component_table(source(self._index))
        return source

    def _evaluate_mixture(self, x: Any, method_name: str, function: Any) -> Any:
        evaluate = mixtures.evaluate_mixture
        return _apply_elementwise(x, method_name, lambda points: evaluate(self._table, points, function))

    def _compute_quantiles(self, levels: FloatArray) -> FloatArray:
        is_interior, table = (levels > 0) & (levels < 1), self._table
        for level in levels[~(is_interior | (levels == 0) | (levels == 1))][:1]:
            raise InvalidEvidence(f"quantile takes a probability from 0 to 1, got {level}")
        quantiles = np.empty(len(levels))
        if len(table) == 1 and not table[0, LOADING]:
            scores = np.array([*map(NormalDist().inv_cdf, levels[is_interior])])
            quantiles[is_interior] = table[0, CENTRE] + table[0, COMPONENT_SD] * scores
        else:
            quantiles[is_interior] = mixtures.compute_quantiles(table, levels[is_interior])
        if not is_interior.all():
            quantiles[levels == 0], quantiles[levels == 1] = _compute_support(table)
        return quantiles


def compute_component_moments(table: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the weight, mean and variance of each row of a component table."""
    means, variances = table[:, CENTRE], table[:, COMPONENT_SD] ** 2
    if len(truncated := np.flatnonzero(table[:, LOADING])):
        _, shifts, unit_variances = mixtures.compute_truncated_moments(np.ascontiguousarray(table[truncated, TILT:])).T
        means = means.copy()
        means[truncated] += table[truncated, LOADING] * shifts
        variances[truncated] += table[truncated, LOADING] ** 2 * unit_variances
    return table[:, WEIGHT], means, variances


def compute_weighted_mean(weights: FloatArray, values: FloatArray) -> FloatArray:
    """Return the weighted mean, centred on the heaviest value so that a large offset loses no precision."""
    origin = values[weights.argmax()]
    mean: FloatArray = origin + weights @ (values - origin) / weights.sum()
    return mean


def _build_component_table(components: Any) -> FloatArray:
    """Pad `components` to seven columns, drop rows with zero weight, and merge equal rows."""
    raw_table = np.asarray(components, np.float64)
    table = np.zeros((len(raw_table), HIGH + 1))
    table[:, : raw_table.shape[1]] = raw_table
    table = table[table[:, WEIGHT] > 0]
    table[table[:, LOADING] == 0, TILT:] = 0
    if len(table) == 1:
        return table
    table = table[np.lexsort(table.T[:WEIGHT:-1])]
    group_starts = np.flatnonzero(np.append(True, (table[1:, CENTRE:] != table[:-1, CENTRE:]).any(axis=1)))
    return np.column_stack([np.add.reduceat(table[:, WEIGHT], group_starts), table[group_starts, CENTRE:]])


def _compute_support(table: FloatArray) -> tuple[float, float]:
    if table[:, COMPONENT_SD].any():
        return -math.inf, math.inf
    bounds = table[:, LOW:]
    is_open = bounds * (table[:, [TILT]] + 0.5 * bounds) > 0.999 * mixtures.MAX_LOG_DENSITY_DROP
    values = table[:, [CENTRE]] + table[:, [LOADING]] * np.where(is_open, np.copysign(np.inf, bounds), bounds)
    return float(values.min()), float(values.max())


def _apply_elementwise(raw_points: Any, method_name: str, function: Callable[[FloatArray], FloatArray]) -> Any:
    try:
        points = np.array(raw_points, np.float64)
    except TypeError, ValueError:
        raise InvalidEvidence(f"{method_name} takes a number or an array of numbers, got {raw_points!r}") from None
    values = function(points.ravel())
    return values.reshape(points.shape) if points.ndim else float(values[0])
