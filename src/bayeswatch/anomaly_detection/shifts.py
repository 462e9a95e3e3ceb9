"""Detectors that compare the window before a reading with that reading, or with the window that starts at it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bayeswatch.anomaly_detection import parameter_validation as validation
from bayeswatch.anomaly_detection.base import FencedDetector
from bayeswatch.anomaly_detection.fitted_parameters import FittedParameters
from bayeswatch.anomaly_detection.parameter_validation import accept_choice, accept_integer, accept_optional
from bayeswatch.anomaly_detection.rolling import compute_rolling
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.anomaly_detection.tolerances import ROUNDING_TOLERANCE
from bayeswatch.array_types import FloatArray
from bayeswatch.caching import cached_property
from bayeswatch.formatting import format_count

_COUNT = accept_integer(1)


def _validate_window(owner: str, window: int, min_periods: int | None) -> tuple[int, int]:
    """Return `window` and the minimum number of non-missing readings in it."""
    validation.validate_order(owner, "min_periods", min_periods, "the window", window)
    return window, min_periods or window


def _build_window_validators(minimum: int) -> Mapping[str, validation.FieldValidator]:
    """Return the validators of `window` and `min_periods`, each an integer >= `minimum` or a pair of them."""
    validators = {"window": accept_integer(minimum), "min_periods": accept_optional(accept_integer(minimum))}
    return {name: validation.accept_one_or_pair(validator, "before, after") for name, validator in validators.items()}


class _WindowDetector(FencedDetector):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._count_unscored()  # Checks min_periods against the window.


@dataclass(frozen=True)
class Persist(_WindowDetector):
    """Flags a reading that is far from the median or mean of the readings before it.

    Each argument is also a read-only attribute.

    Args:
        window: The number of preceding readings.
        c: A score is flagged if its magnitude exceeds Q3 + `c` × IQR of all the magnitudes.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        min_periods: The minimum number of non-missing readings in the window. None requires a full window.
        agg: The statistic of the window: "median" or "mean".
        learnt: The frozen limits that `fit` sets, or None to estimate them from each series.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "persist"
    _validators = frozendict(window=_COUNT, min_periods=accept_optional(_COUNT), agg=accept_choice("median", "mean"))
    window: int = 1
    c: float = 3.0
    side: str = "both"
    min_periods: int | None = None
    agg: str = "median"
    learnt: FittedParameters | None = field(default=None, kw_only=True)

    def _describe_anomaly(self) -> str:
        before = "the reading" if self.window == 1 else f"the {self.agg} of the {self.window:,} readings"
        return f"a {self._select_by_side('jump', 'jump up', 'drop')} from {before} before"

    def _count_unscored(self) -> int:
        return _validate_window("Persist", self.window, self.min_periods)[1]

    def _compute_scores(self, series: TimeSeries, model: FittedParameters) -> FloatArray:
        return series.values - compute_rolling(series.values, self.agg, self.window, self._count_unscored())[0]


class _ShiftDetector(_WindowDetector):
    window: int | tuple[int, int]
    min_periods: int | tuple[int | None, int | None] | None

    def find_recent_end(self, series: TimeSeries) -> int:
        # The latest readings have no window after them, so the count starts at the last one that has both windows.
        size = len(series.values)
        (before, min_before), (after, min_after) = self._windows
        if not series.has_missing:
            return max(0, size - min_after + 1)
        points, present = np.arange(size), np.concatenate(([0], series.present.cumsum()))
        is_full = series.present & (present[:-1] - present[np.maximum(points - before, 0)] >= min_before)
        is_full &= present[np.minimum(points + after, size)] - present[:-1] >= min_after
        return size - int(is_full[::-1].argmax())

    @cached_property
    def _windows(self) -> list[tuple[int, int]]:
        """The length and `min_periods` of the window before a reading, and of the window that starts at it."""
        windows = self.window if isinstance(self.window, tuple) else (self.window,) * 2
        min_periods = self.min_periods if isinstance(self.min_periods, tuple) else (self.min_periods,) * 2
        return [_validate_window(type(self).__name__, *pair) for pair in zip(windows, min_periods, strict=True)]

    def _count_unscored(self) -> int:
        return self._windows[0][1] + self._windows[1][1] - 1

    def _compute_both_windows(self, series: TimeSeries, statistic: str) -> tuple[FloatArray, FloatArray]:
        first, second = self._windows
        before, after = compute_rolling(series.values, statistic, *first)
        return before, after if first == second else compute_rolling(series.values, statistic, *second)[1]

    def _describe_shift(self, quantity: str) -> str:
        change = self._select_by_side("shift", "rise", "fall")
        return f"a {change} in {quantity} over {format_count(self._windows[1][0], 'reading')}"


@dataclass(frozen=True)
class LevelShift(_ShiftDetector):
    """Flags a reading at which the level shifts.

    The score is the median of the window that starts at the reading, minus that of the window before it.

    Each argument is also a read-only attribute.

    Args:
        window: The number of readings in each window, or a pair (before, after).
        c: A score is flagged if its magnitude exceeds Q3 + `c` × IQR of all the magnitudes.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        min_periods: The minimum number of non-missing readings in a window, or a pair. None requires a full window.
        learnt: The frozen limits that `fit` sets, or None to estimate them from each series.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "level_shift"
    _validators = _build_window_validators(1)
    window: int | tuple[int, int] = field()
    c: float = 6.0
    side: str = "both"
    min_periods: int | tuple[int | None, int | None] | None = None
    learnt: FittedParameters | None = field(default=None, kw_only=True)

    def _describe_anomaly(self) -> str:
        return self._describe_shift("level")

    def _compute_scores(self, series: TimeSeries, model: FittedParameters) -> FloatArray:
        before, after = self._compute_both_windows(series, "median")
        return after - before


@dataclass(frozen=True)
class VolatilityShift(_ShiftDetector):
    """Flags a reading at which the dispersion shifts.

    The score is (after − before) / before, for the dispersion in the window that starts at the reading and in the
    window before it. 0 / 0 is undecided, and any other division by 0 is flagged.

    Each argument is also a read-only attribute.

    Args:
        window: The number of readings in each window, or a pair (before, after).
        c: A score is flagged if its magnitude exceeds Q3 + `c` × IQR of all the magnitudes.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        min_periods: The minimum number of non-missing readings in a window, or a pair. None requires a full window.
        agg: The measure of dispersion: "std" (sample standard deviation), "iqr" or "idr" (interdecile range).
        learnt: The frozen limits that `fit` sets, or None to estimate them from each series.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "volatility_shift"
    _validators = frozendict(_build_window_validators(2), agg=accept_choice("std", "iqr", "idr"))
    window: int | tuple[int, int] = field()
    c: float = 6.0
    side: str = "both"
    min_periods: int | tuple[int | None, int | None] | None = None
    agg: str = "std"
    learnt: FittedParameters | None = field(default=None, kw_only=True)

    def _describe_anomaly(self) -> str:
        return self._describe_shift("variability")

    def _compute_scores(self, series: TimeSeries, model: FittedParameters) -> FloatArray:
        before, after = self._compute_both_windows(series, self.agg)
        # A ratio would amplify rounding error without bound, so a dispersion or a change of that size counts as 0.
        noise = self._compute_rounding_error(series)
        before = before * (before > noise)
        change = after - before
        change *= np.abs(change) > noise
        change /= before
        return change

    def _compute_rounding_error(self, series: TimeSeries) -> FloatArray:
        """Return the rounding error at each point. Taking the smaller of two neighbours ignores an extreme outlier."""
        magnitudes = np.abs(series.values)
        magnitudes[1:] = np.fmin(magnitudes[1:], magnitudes[:-1])
        magnitudes *= ROUNDING_TOLERANCE
        return np.fmax(magnitudes, 0, out=magnitudes) if series.has_missing else magnitudes

    def _widen_fence(self, fence: float, series: TimeSeries) -> float:
        return fence + 1e-9 * (1 + fence)  # The scores are ratios, independent of the scale of the readings.

    def _get_fallback_reason(self, series: TimeSeries) -> str:
        return "the readings that it compares do not vary" + (", or are missing" if series.has_missing else "")
