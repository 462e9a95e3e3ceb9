"""Detectors that compare every reading with one range, regardless of the preceding readings."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
lazy from scipy.special import stdtrit

from bayeswatch.anomaly_detection import parameter_validation as validation
from bayeswatch.anomaly_detection.base import Detector, DetectorResult
from bayeswatch.anomaly_detection.fitted_parameters import FittedParameters
from bayeswatch.anomaly_detection.parameter_validation import accept_number, accept_optional, validate_order
from bayeswatch.anomaly_detection.quantiles import compute_fences, compute_quantiles
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.anomaly_detection.tolerances import ROUNDING_TOLERANCE
from bayeswatch.array_types import FloatArray
from bayeswatch.formatting import format_number, format_percent, join_words
lazy from bayeswatch.anomaly_detection.kernels import trim_extremes

_MAX_MAGNITUDE = 1e150
"""The squares of larger numbers could overflow when summed."""
_NUMBER = accept_number()
_BOUND_VALIDATORS = frozendict(min_low=accept_optional(_NUMBER), max_high=accept_optional(_NUMBER))
_LEVEL = accept_optional(accept_number("a number from 0 to 1", lambda level: 0 <= level <= 1))
_FENCE_FACTORS = validation.accept_one_or_pair(accept_optional(validation.FENCE_FACTOR), "low, high")
_ALPHA = accept_number("a number between 0 and 1", lambda alpha: 0 < alpha < 1)


class RangeDetector(Detector):
    """A detector whose scores are the readings themselves, so that its limits are a normal range."""

    _relative_tolerance = ROUNDING_TOLERANCE
    _fitted_keys = (), ("low", "high")

    def _compute_scores(self, series: TimeSeries, model: FittedParameters) -> FloatArray:
        return series.values


@dataclass(frozen=True, kw_only=True)
class _FittedRangeDetector(RangeDetector):
    """A detector that estimates its range. A reading beyond `min_low` or `max_high` is always flagged."""

    min_low: float | None = None
    max_high: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_order(type(self).__name__, "min_low", self.min_low, "max_high", self.max_high)

    def describe(self) -> str:
        bounds = {"below": self.side != "positive" and self.min_low, "above": self.side != "negative" and self.max_high}
        phrases = [f"{word} {format_number(bound, 7)}" for word, bound in bounds.items() if isinstance(bound, float)]
        return " or ".join([super().describe(), *phrases])

    def score_without_history(self, series: TimeSeries) -> DetectorResult:
        # A reading beyond `min_low` or `max_high` is outside every range that could be estimated.
        flags = self._flag_scores(series.values, FittedParameters(self.min_low, self.max_high))
        if series.every is not None and series.aggregate in ("sum", "count"):
            flags[:1] = False  # Without history, it is unknown whether the readings cover the first period.
        return DetectorResult(np.where(flags, series.values, np.nan), flags, flags, None)

    def _fit_limits(self, series: TimeSeries, scores: FloatArray, model: FittedParameters) -> FittedParameters | None:
        fitted = super()._fit_limits(series, scores, model)
        if fitted is None or (self.min_low is None and self.max_high is None):
            return fitted
        limits = (-math.inf if fitted.low is None else fitted.low, math.inf if fitted.high is None else fitted.high)
        low, high = np.clip(limits, self.min_low, self.max_high).tolist()
        return FittedParameters(low if math.isfinite(low) else None, high if math.isfinite(high) else None)


class _BoundsDetector(RangeDetector):
    low: float | None
    high: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_order(type(self).__name__, "low", self.low, "high", self.high)

    def _describe_bounds(self, low: str, high: str) -> str:
        below = [f"below {low}"] if self.low is not None and self.side != "positive" else []
        above = [f"above {high}"] if self.high is not None and self.side != "negative" else []
        return "a reading " + (join_words(below + above, "or") or "beyond a bound (none is set)")


@dataclass(frozen=True)
class Threshold(_BoundsDetector):
    """Flags a reading below or above a fixed bound. It needs no history.

    Each argument is also a read-only attribute.

    Args:
        low: The lowest normal value, or None for no bound.
        high: The highest normal value, or None for no bound.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "threshold"
    _relative_tolerance = 0.0  # A fixed bound has no rounding error.
    _validators = frozendict(low=accept_optional(_NUMBER, -math.inf), high=accept_optional(_NUMBER, math.inf))
    low: float | None = None
    high: float | None = None
    side: str = "both"
    learnt = None

    def fit_series(self, series: TimeSeries, min_readings: int = 1) -> Self:
        return self

    def _describe_anomaly(self) -> str:
        return self._describe_bounds(format_number(self.low or 0, 7), format_number(self.high or 0, 7))

    def _get_frozen_limits(self) -> FittedParameters:
        return FittedParameters(self.low, self.high)


@dataclass(frozen=True)
class Quantile(_FittedRangeDetector, _BoundsDetector):
    """Flags a reading below or above a quantile of the series. Quantiles interpolate linearly.

    Each argument is also a read-only attribute.

    Args:
        low: The level of the lower quantile, from 0 to 1, or None for no bound.
        high: The level of the upper quantile, from 0 to 1, or None for no bound.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        min_low: A lower bound on the fitted range. A reading below it is always flagged.
        max_high: An upper bound on the fitted range. A reading above it is always flagged.
        learnt: The frozen limits that `fit` sets, or None to estimate them from each series.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "quantile"
    _validators = frozendict(_BOUND_VALIDATORS, low=_LEVEL, high=_LEVEL)
    low: float | None = None
    high: float | None = None
    side: str = "both"
    learnt: FittedParameters | None = field(default=None, kw_only=True)

    def _describe_anomaly(self) -> str:
        low, high = (f"the {format_percent(level or 0)} quantile" for level in (self.low, self.high))
        return self._describe_bounds(low, high)

    def _compute_limits(self, series: TimeSeries, scores: FloatArray) -> tuple[float, float]:
        bounds = compute_quantiles(scores, [level for level in (self.low, self.high) if level is not None])
        return -math.inf if self.low is None else bounds[0], math.inf if self.high is None else bounds[-1]


@dataclass(frozen=True)
class InterQuartileRange(_FittedRangeDetector):
    """Flags a reading outside Tukey's fences, Q1 − `c` × IQR and Q3 + `c` × IQR.

    Each argument is also a read-only attribute.

    Args:
        c: The fence factor, or a pair (low, high) of factors. None gives no bound.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        min_low: A lower bound on the fitted range. A reading below it is always flagged.
        max_high: An upper bound on the fitted range. A reading above it is always flagged.
        learnt: The frozen limits that `fit` sets, or None to estimate them from each series.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "inter_quartile_range"
    _validators = frozendict(_BOUND_VALIDATORS, c=_FENCE_FACTORS)
    c: float | tuple[float | None, float | None] | None = 3.0
    side: str = "both"
    learnt: FittedParameters | None = field(default=None, kw_only=True)

    def _describe_anomaly(self) -> str:
        return f"a reading {self._select_by_side('outside', 'above', 'below')} the usual range"

    def _compute_limits(self, series: TimeSeries, scores: FloatArray) -> tuple[float, float]:
        c_low, c_high = self.c if isinstance(self.c, tuple) else (self.c, self.c)
        return compute_fences(series.get_quartiles(), c_low, c_high)


@dataclass(frozen=True)
class GeneralizedESD(_FittedRangeDetector):
    """Flags a reading that fails the two-sided generalised extreme studentised deviate (ESD) test.

    Extremes are removed until one passes the test. Each reading is then tested as if it were added to the remainder.

    Each argument is also a read-only attribute.

    Args:
        alpha: The significance level, between 0 and 1.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        min_low: A lower bound on the fitted range. A reading below it is always flagged.
        max_high: An upper bound on the fitted range. A reading above it is always flagged.
        learnt: The frozen limits that `fit` sets, or None to estimate them from each series.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "generalized_esd"
    _validators = frozendict(_BOUND_VALIDATORS, alpha=_ALPHA)
    alpha: float = 0.05
    side: str = "both"
    learnt: FittedParameters | None = field(default=None, kw_only=True)

    def _describe_anomaly(self) -> str:
        return f"a reading too {self._select_by_side('extreme', 'high', 'low')} to be chance"

    def _count_required_scores(self) -> int:
        return 3

    def _compute_limits(self, series: TimeSeries, scores: FloatArray) -> tuple[float, float]:
        if series.count < self._count_required_scores():
            return math.nan, math.nan
        ordered = np.sort(scores)[: series.count]
        middle = len(ordered) // 2
        centre = ordered.item(middle)
        ordered -= centre
        if max(-ordered[0], ordered[-1]) > _MAX_MAGNITUDE:
            ordered.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=ordered)
        sums, squares = _accumulate_outwards(middle, ordered), _accumulate_outwards(middle, ordered * ordered)
        start, stop, count = 0, len(ordered), 0
        # The critical value falls with the count, so an extreme that fails an earlier one fails its own.
        while count != stop - start:
            count = stop - start
            t_critical = self._compute_t_critical(count)
            critical = (count - 1) / math.sqrt(count) / math.hypot(1, math.sqrt(count - 2) / t_critical)
            start, stop = trim_extremes(ordered, sums, squares, start, stop, critical)
        if max(-ordered[start], ordered[stop - 1]) == _MAX_MAGNITUDE:
            return math.nan, math.nan
        mean = float(sums[stop] - sums[start]) / count
        variance = max(0.0, float(squares[stop] - squares[start]) - count * mean * mean) / (count - 1)
        # The limits at which one additional reading would fail the test.
        half_width = self._compute_t_critical(count + 1) * math.sqrt(variance * (1 + 1 / count)) if variance else 0.0
        return centre + mean - half_width, centre + mean + half_width

    def _compute_t_critical(self, count: int) -> float:
        return abs(float(stdtrit(count - 2, self.alpha / (2 * count))))


def _accumulate_outwards(middle: int, terms: FloatArray) -> FloatArray:
    """Return cumulative sums from `middle` outwards, so that outliers add no rounding error to an inner slice."""
    sums = np.zeros(len(terms) + 1)
    terms[middle:].cumsum(out=sums[middle + 1 :])
    (-terms[middle - 1 :: -1]).cumsum(out=sums[middle - 1 :: -1])
    return sums
