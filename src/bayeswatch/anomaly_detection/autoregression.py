"""The detector that predicts each reading from earlier readings by linear autoregression."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bayeswatch import limits
from bayeswatch.anomaly_detection.base import FencedDetector
from bayeswatch.anomaly_detection.calendars import DAY, HOUR
from bayeswatch.anomaly_detection.cycles import find_even_clock
from bayeswatch.anomaly_detection.fitted_parameters import FittedParameters
from bayeswatch.anomaly_detection.parameter_validation import FieldValidator, accept_integer
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.errors import InvalidNetwork, TooComplex
lazy from bayeswatch.anomaly_detection.kernels import subtract_lags

_BLOCK_ROWS = 2048
_RIDGE = 1e-14
"""The ridge penalty that keeps the normal equations solvable when the lags of a noiseless series are collinear."""
_RESOLUTION = 1e-7
"""The normal equations keep half the digits, so a residual under this fraction of the range may be rounding error."""


@dataclass(frozen=True)
class Autoregression(FencedDetector):
    """Flags a reading whose residual is large in a least-squares regression on earlier readings.

    Each argument is also a read-only attribute.

    Args:
        n_steps: The number of lags, at most `limits.MAX_LAGS`.
        step_size: The number of readings between lags, which are `step_size`, …, `n_steps` × `step_size`.
        c: A score is flagged if its magnitude exceeds Q3 + `c` × IQR of all the magnitudes.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        learnt: The frozen limits that `fit` sets, or None to estimate them from each series.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "autoregression"
    min_episode_length = 3
    _fitted_keys = ("low", "high", "centre", "intercept", "weights"), ()
    n_steps: int = 1
    step_size: int = 1
    c: float = 3.0
    side: str = "both"
    learnt: FittedParameters | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learnt is not None and (count := len(self.learnt.weights)) != self.n_steps:
            raise InvalidNetwork(f"Autoregression: learnt has {count} weights, but n_steps is {self.n_steps}")

    def _get_validators(self) -> Mapping[str, FieldValidator]:
        n_steps = accept_integer(1, limits.MAX_LAGS)
        return {**super()._get_validators(), "n_steps": n_steps, "step_size": accept_integer(1)}

    def _describe_anomaly(self) -> str:
        return f"a reading {self._select_by_side('far from', 'well above', 'well below')} what earlier ones predict"

    def _count_unscored(self) -> int:
        return self.n_steps * self.step_size

    def _count_required_scores(self) -> int:
        return 2 * (self.n_steps + 1)

    def _fit_model(self, series: TimeSeries) -> FittedParameters | None:
        # A robust centre makes a constant series exactly zero, with or without a spike in it.
        q1, q3 = series.get_quartiles()
        centre = q1 + (q3 - q1) / 2
        products = self._compute_cross_products(self._align_to_local_clock(series)[0] - centre, series.has_missing)
        if products[-1, -1] == 0 or not np.isfinite(products).all():
            return None
        diagonal = products.reshape(-1)[:: len(products) + 1]
        diagonal += _RIDGE * diagonal + (diagonal == 0)
        try:
            *weights, intercept = np.linalg.solve(products[1:, 1:], products[1:, 0]).tolist()
        except np.linalg.LinAlgError:
            return None
        return FittedParameters(centre=centre, intercept=intercept, weights=tuple(weights))

    def _align_to_local_clock(self, series: TimeSeries) -> tuple[FloatArray, IntArray | None]:
        """Return the values with a skipped hour filled and a repeated one dropped, and each point's index in them.

        Lags of a day or more then keep their time of day across a clock change. Without a change, the indices are None.
        """
        offsets = series.offsets
        if offsets is None or series.times is None or not len(offsets) or offsets.min() == offsets.max():
            return series.values, None
        clock = find_even_clock(series.times)
        if clock is None or not clock[1] <= HOUR or self._count_unscored() * clock[1] < DAY:
            return series.values, None
        indices = np.arange(len(offsets)) + np.rint((offsets - offsets[0]) / clock[1]).astype(np.int64)
        if indices.min() < 0 or not self._count_unscored() < indices.max() < 2 * len(indices):
            return series.values, None
        return series.values[np.maximum.accumulate(indices).searchsorted(np.arange(indices.max() + 1))], indices

    def _compute_cross_products(self, centred: FloatArray, has_missing: bool) -> FloatArray:
        """Return XᵀX over the complete rows, where the columns of X are the reading, each lag, and ones."""
        row_count, width = len(centred) - self._count_unscored(), self.n_steps + 2
        if row_count * width**2 > limits.MAX_WORK:
            subject = f"an autoregression of {self.n_steps:,} steps on {len(centred):,} readings"
            raise TooComplex(f"{subject} is above the limit on work; use fewer steps or a shorter history")
        strides = (self.step_size * centred.itemsize, centred.itemsize)
        lagged = np.ndarray((width - 1, row_count), np.float64, centred, strides=strides)[::-1]
        products = np.zeros((width, width))
        buffer = np.ones((width, min(row_count, _BLOCK_ROWS)))
        for start in range(0, row_count, _BLOCK_ROWS):
            block = buffer[:, : row_count - start]
            block[:-1] = lagged[:, start : start + _BLOCK_ROWS]
            if has_missing:
                block = block.compress(~np.isnan(block.sum(axis=0)), axis=1)
            products += block @ block.T
        return products

    def _compute_scores(self, series: TimeSeries, model: FittedParameters) -> FloatArray:
        max_lag = self._count_unscored()
        values, indices = self._align_to_local_clock(series)
        centred = values - (model.centre or 0.0)
        residuals = centred - (model.intercept or 0.0)
        residuals[:max_lag] = np.nan
        subtract_lags(centred, np.array(model.weights), self.step_size, residuals[max_lag:])
        return residuals if indices is None else residuals[indices] + (series.values - values[indices])

    def _widen_fence(self, fence: float, series: TimeSeries) -> float:
        value_range = float(np.fmax.reduce(series.values) - np.fmin.reduce(series.values))
        return super()._widen_fence(max(fence * (1 + _RESOLUTION), _RESOLUTION * value_range), series)
