"""The steps that all detectors share: score each reading, fit limits to the scores, and flag scores outside them."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayeswatch.anomaly_detection import parameter_validation as validation
from bayeswatch.anomaly_detection.fitted_parameters import FittedParameters, build_fitted_validator
from bayeswatch.anomaly_detection.parameter_validation import FieldValidator, ValidatedDataclass, to_jsonable
from bayeswatch.anomaly_detection.quantiles import compute_fences, compute_quantiles
from bayeswatch.anomaly_detection.readings import to_readings
from bayeswatch.anomaly_detection.result import Detection
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.anomaly_detection.tolerances import ROUNDING_TOLERANCE
from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.errors import InvalidData
from bayeswatch.formatting import format_count

_NO_MODEL = FittedParameters()
type _ScoresAndLimits = tuple[FloatArray | None, FittedParameters | None]


class DetectorResult(NamedTuple):
    """One entry per point of a `TimeSeries`, and the limits that were used, or None if none could be fitted."""

    scores: FloatArray
    decided: BoolArray
    flags: BoolArray
    fitted: FittedParameters | None
    episode_start: int | None = None
    """The first point of an episode that was excluded from the history for `fitted`."""

    def to_detection(self, series: TimeSeries) -> Detection:
        flags, decided = series.to_input_order(self.flags, False), series.to_input_order(self.decided, False)
        return Detection(series.readings, flags, decided, series.to_input_order(self.scores, math.nan))


class Detector(ValidatedDataclass, ABC):
    """The base class of detectors, which flag anomalous readings in a series.

    An unfitted detector estimates its limits from the series that it evaluates. Use `detect`, `fit`, `describe` and
    `to_dict`; the methods that take a `TimeSeries` serve `Monitor`.

    Attributes:
        kind: The detector's name in files.
        min_episode_length: The shortest run of anomalous readings that a monitor treats as an episode, if the run would
            otherwise mask itself by widening the limits.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        learnt: The frozen limits and model that `fit` sets, or None.
    """

    kind: ClassVar[str]
    min_episode_length: ClassVar[int] = 2
    _relative_tolerance: ClassVar[float] = 0.0
    """The fraction of a limit by which a score may exceed it without being flagged."""
    _validators: ClassVar[Mapping[str, FieldValidator]] = frozendict()
    """The validators of the subclass's fields, other than `side`, `learnt` and a single fence factor `c`."""
    _fitted_keys: ClassVar[tuple[tuple[str, ...], tuple[str, ...]]] = ("low", "high"), ()
    """The required and the optional keys of `learnt`."""
    side: str
    learnt: FittedParameters | None

    def detect(self, values: object) -> Detection:
        """Score and flag every reading of a series.

        Args:
            values: Numbers, (time, value) pairs, a {time: value} mapping, a pandas or Polars series, or `Readings`.

        Returns:
            The flag and the score of each reading, in input order.

        Raises:
            InvalidData: A value or a time is invalid.
            TooComplex: The series is above `limits.MAX_READINGS`, or the work above `limits.MAX_WORK`.
        """
        series = TimeSeries(to_readings(values))
        return self.score_series(series).to_detection(series)

    def fit(self, history: object) -> Self:
        """Estimate the limits from a history, and freeze them.

        Args:
            history: A series, in any form that `detect` takes.

        Returns:
            A fitted copy, which flags a reading in the same way whatever other readings come with it.

        Raises:
            InvalidData: `history` is invalid, or does not suffice to estimate the limits.
            TooComplex: The series is above `limits.MAX_READINGS`, or the work above `limits.MAX_WORK`.
        """
        return self.fit_series(TimeSeries(to_readings(history)))

    def describe(self) -> str:
        """Describe what the detector flags.

        Returns:
            A short English phrase, such as "a reading above 100".
        """
        return self._describe_anomaly() + ("" if self.learnt is None else " (limits from a fitted history)")

    def to_dict(self) -> dict[str, Any]:
        """Serialise the detector for `detectors.from_dict`.

        Returns:
            A JSON-compatible dict of "kind" and the parameters that differ from their defaults.
        """
        parameters = self._get_non_defaults()
        if self.learnt is not None:
            parameters["learnt"] = self.learnt.to_dict()
        return {"kind": self.kind} | {name: to_jsonable(value) for name, value in parameters.items()}

    # The interface for monitors.

    @np.errstate(all="ignore")
    def score_series(self, series: TimeSeries, min_readings: int = 0) -> DetectorResult:
        """Score and flag every point.

        Args:
            series: The sorted points.
            min_readings: The minimum number of scores from which limits may be estimated, or 0 for no minimum.

        Returns:
            The scores, the flags and the limits. No point is decided on limits from too few scores.
        """
        if (fitted := self._get_frozen_limits()) is None:
            return self._build_result(series, self._fit_and_score(series, min_readings))
        return self._build_result(series, (self._compute_scores(series, fitted), fitted))

    @np.errstate(all="ignore")
    def score_from_history(self, series: TimeSeries, history_size: int, overall: DetectorResult) -> DetectorResult:
        """Score and flag every point against limits that are estimated from the start of the series.

        Args:
            series: The sorted points.
            history_size: The number of leading points from which the limits are estimated.
            overall: The result of `score_series`, whose scores are reused if they depend on no fitted model.

        Returns:
            The scores, the flags and the limits.
        """
        history = series.with_values(series.values[:history_size])
        if overall.fitted is not None and overall.fitted[2:] == _NO_MODEL[2:]:  # The scores depend on no model.
            fitted = self._fit_limits(history, overall.scores[:history_size], _NO_MODEL)
            if fitted is not None:
                flags = self._flag_scores(overall.scores, fitted)
                return DetectorResult(overall.scores, overall.decided, flags, fitted, history_size)
        fitted = self._fit_and_score(history, 1)[1]
        scores = None if fitted is None else self._compute_scores(series, fitted)
        return self._build_result(series, (scores, fitted))._replace(episode_start=history_size)

    def score_without_history(self, series: TimeSeries) -> DetectorResult:
        """Flag what needs no estimated limits. That is nothing, unless `min_low` or `max_high` is set.

        Args:
            series: The sorted points.

        Returns:
            A result without limits, in which only the flagged points are decided.
        """
        size = len(series.values)
        return DetectorResult(np.full(size, np.nan), np.zeros(size, np.bool_), np.zeros(size, np.bool_), None)

    @np.errstate(all="ignore")
    def score_partial_period(self, series: TimeSeries, result: DetectorResult) -> DetectorResult:
        """Also flag an unfinished last period, if it is past a limit and further readings cannot bring it back.

        Args:
            series: The periods of a grid.
            result: The result for the finished periods.

        Returns:
            `result`, or a copy with the last period flagged.
        """
        partial, fitted = series.partial, result.fitted
        if partial is None or fitted is None or not partial.direction:
            return result
        score = self._compute_scores(series.with_values(np.append(series.values[:-1], partial.value)), fitted)[-1:]
        one_sided = fitted._replace(low=None) if partial.direction > 0 else fitted._replace(high=None)
        if not self._flag_scores(score, one_sided).item():
            return result
        scores, decided, flags = (column[:-1] for column in result[:3])
        return DetectorResult(np.append(scores, score), np.append(decided, True), np.append(flags, True), *result[3:])

    @property
    def is_frozen(self) -> bool:
        """Whether the limits are fixed or fitted, and so are not estimated from the series that is evaluated."""
        return self._get_frozen_limits() is not None

    @np.errstate(all="ignore")
    def fit_series(self, series: TimeSeries, min_readings: int = 1) -> Self:
        """Estimate the limits from sorted points, and freeze them.

        Args:
            series: The history.
            min_readings: The minimum number of scores from which limits may be estimated.

        Returns:
            A fitted copy.

        Raises:
            InvalidData: `series` does not suffice to estimate the limits.
        """
        unfitted = replace(self, learnt=None)
        fitted = unfitted._fit_and_score(series, min_readings)[1]
        if fitted is None:
            reason = unfitted.get_undecided_reason(series, min_readings)
            raise InvalidData(f"{type(self).__name__} cannot be fitted: {reason}")
        return replace(self, learnt=fitted)

    def count_required_readings(self, min_readings: int = 1) -> int:
        """Count the readings that the detector needs in a monitor.

        Args:
            min_readings: The monitor's minimum number of scores.

        Returns:
            The length of the shortest series without missing values on which it can decide.
        """
        return self._count_unscored() + (1 if self.is_frozen else max(min_readings, self._count_required_scores()))

    def find_recent_end(self, series: TimeSeries) -> int:
        """Find the point from which a monitor counts back its `recent` readings.

        Args:
            series: The sorted points.

        Returns:
            The exclusive end index. It precedes an unfinished period, and the points of a shift detector that lack a
            full window.
        """
        return len(series.values) - (series.partial is not None)

    def get_undecided_reason(self, series: TimeSeries, min_readings: int) -> str:
        """Explain why the detector decided no point, or no recent one.

        Args:
            series: The sorted points.
            min_readings: The monitor's minimum number of scores.

        Returns:
            An English clause, such as "it needs 10 readings and has 3".
        """
        required_count = self.count_required_readings(min_readings)
        if series.count < required_count:
            return f"it needs {format_count(required_count, 'reading')} and has {series.count:,}"
        return self._get_fallback_reason(series)

    # The hooks of subclasses.

    def _get_validators(self) -> Mapping[str, FieldValidator]:
        fitted = build_fitted_validator(type(self).__name__, *self._fitted_keys)
        return {"side": validation.SIDE, "c": validation.FENCE_FACTOR, "learnt": fitted, **self._validators}

    @abstractmethod
    def _describe_anomaly(self) -> str:
        """Return the phrase for `describe`."""

    def _fit_model(self, series: TimeSeries) -> FittedParameters | None:
        """Estimate the model that `_compute_scores` needs, or return None if that is impossible."""
        return _NO_MODEL

    @abstractmethod
    def _compute_scores(self, series: TimeSeries, model: FittedParameters) -> FloatArray:
        """Return a signed score per point, or NaN where there is none."""

    def _compute_limits(self, series: TimeSeries, scores: FloatArray) -> tuple[float, float]:
        """Return the lowest and the highest normal score, or NaN if they cannot be estimated."""
        return math.nan, math.nan

    def _count_unscored(self) -> int:
        """Return the number of readings at the ends of a series that get no score."""
        return 0

    def _count_required_scores(self) -> int:
        """Return the minimum number of scores from which limits can be estimated."""
        return 1

    def _get_fallback_reason(self, series: TimeSeries) -> str:
        """Return the reason why nothing was decided although there are enough readings."""
        if series.has_missing:
            return "too many of the readings that it uses are missing"
        return "the readings are too large to calculate with"

    def _get_frozen_limits(self) -> FittedParameters | None:
        """Return the limits, or None if they are estimated from the series that is evaluated."""
        return self.learnt

    def _fit_and_score(self, series: TimeSeries, min_readings: int) -> _ScoresAndLimits:
        """Return the scores, and the model with its limits. Both are None if `series` does not suffice."""
        required_count = max(min_readings, self._count_required_scores()) if min_readings else 1
        has_enough = series.count and len(series.values) >= self._count_unscored() + required_count
        if not has_enough or (model := self._fit_model(series)) is None:
            return None, None
        scores = self._compute_scores(series, model)
        if np.count_nonzero(series.present if scores is series.values else scores == scores) < required_count:
            return None, None
        fitted = self._fit_limits(series, scores, model)
        return (None, None) if fitted is None else (scores, fitted)

    def _fit_limits(self, series: TimeSeries, scores: FloatArray, model: FittedParameters) -> FittedParameters | None:
        low, high = self._compute_limits(series, scores)
        if math.isnan(low) or math.isnan(high):
            return None
        return FittedParameters(low if math.isfinite(low) else None, high if math.isfinite(high) else None, *model[2:])

    def _build_result(self, series: TimeSeries, scores_and_limits: _ScoresAndLimits) -> DetectorResult:
        scores, fitted = scores_and_limits
        if scores is None or fitted is None:
            return self.score_without_history(series)
        if scores is series.values:
            return DetectorResult(scores, series.present, self._flag_scores(scores, fitted), fitted)
        if series.has_missing:
            scores[~series.present] = np.nan
        return DetectorResult(scores, scores == scores, self._flag_scores(scores, fitted), fitted)

    def _flag_scores(self, scores: FloatArray, fitted: FittedParameters) -> BoolArray:
        low = None if self.side == "positive" else fitted.low
        high = None if self.side == "negative" else fitted.high
        tolerance = self._relative_tolerance
        flags = np.zeros(len(scores), np.bool_) if high is None else scores > high + tolerance * abs(high)
        if low is not None:
            flags |= scores < low - tolerance * abs(low)
        return flags

    def _select_by_side(self, both: str, positive: str, negative: str) -> str:
        return {"both": both, "positive": positive, "negative": negative}[self.side]


class FencedDetector(Detector):
    """Flags a score whose magnitude exceeds Tukey's upper fence, Q3 + `c` × IQR, of all the magnitudes."""

    c: float

    def _compute_limits(self, series: TimeSeries, scores: FloatArray) -> tuple[float, float]:
        quartiles = compute_quantiles(np.abs(scores), (0.25, 0.75))
        fence = math.inf if math.isinf(quartiles[1]) else compute_fences(quartiles, None, self.c)[1]
        # The fence stays finite, so that an infinite score is always outside it.
        fence = min(self._widen_fence(fence, series), sys.float_info.max)
        return -fence, fence

    def _widen_fence(self, fence: float, series: TimeSeries) -> float:
        """Widen `fence` so that rounding error alone cannot exceed it, as it would if all exact scores were equal."""
        values = series.values
        scale = float(max(np.fmax.reduce(values), -np.fmin.reduce(values)))
        if ROUNDING_TOLERANCE * scale > 1e-9 * fence and scale > 0:
            # The margin is significant here, so a single extreme outlier must not determine it.
            magnitudes = np.abs(values)
            scale = min(scale, 1000 * compute_quantiles(magnitudes[magnitudes > 0], (0.5,))[0])
        return fence + ROUNDING_TOLERANCE * scale
