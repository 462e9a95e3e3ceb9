"""Construction, validation, fitting, serialisation and display of detectors."""

import json
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from bayeswatch.anomaly_detection import detectors
from bayeswatch.anomaly_detection.detectors import (
    Autoregression,
    GeneralizedESD,
    InterQuartileRange,
    LevelShift,
    Persist,
    Quantile,
    Seasonal,
    Threshold,
    VolatilityShift,
)
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.errors import InvalidData, InvalidNetwork

EXAMPLES = [
    Threshold(high=2, side="positive"),
    Quantile(high=0.9),
    InterQuartileRange([None, 1]),
    LevelShift([3, 5], min_periods=[2, None]),
    VolatilityShift(4, agg="idr"),
    Autoregression(3, 2),
    Persist(3, agg="mean"),
    Seasonal(6, trend=True),
    GeneralizedESD(0.2),
]
HISTORY = Readings(np.random.default_rng(0).standard_t(2, 200), 1.7e9 + 60 * np.arange(200))


@pytest.mark.parametrize("unfitted", EXAMPLES, ids=repr)
def test_fitted_and_unfitted_detectors_round_trip(unfitted):
    expected = unfitted.detect(HISTORY).flags
    assert expected.any()
    for detector in (unfitted, unfitted.fit(HISTORY)):
        saved = json.dumps(detector.to_dict(), allow_nan=False)
        for copy in (detectors.from_dict(json.loads(saved)), pickle.loads(pickle.dumps(detector))):
            assert copy == detector
            assert hash(copy) == hash(detector)
            np.testing.assert_array_equal(copy.detect(HISTORY).flags, expected)
    with pytest.raises(FrozenInstanceError):
        unfitted.side = "negative"


def test_to_dict_omits_defaults():
    assert LevelShift(np.int64(5), c=6).to_dict() == {"kind": "level_shift", "window": 5}
    assert Threshold(-np.inf, 100).to_dict() == {"kind": "threshold", "high": 100}
    assert {example.kind for example in EXAMPLES} == set(detectors.KINDS)


def test_an_infinite_fence_and_an_unseen_phase_can_be_saved():
    for fitted in (VolatilityShift(2).fit([0, 0, 0, 1] * 10), Seasonal(3).fit([1, 2, None] * 10)):
        assert detectors.from_dict(json.loads(json.dumps(fitted.to_dict(), allow_nan=False))) == fitted
    assert fitted.detect([1, 9, 3]).decided.tolist() == [True, True, False]


def test_fitting_freezes_the_limits_and_fitting_again_replaces_them():
    fitted = InterQuartileRange(c=1).fit([1, 2, 3, 4, 5])
    assert (fitted.learnt.low, fitted.learnt.high) == (0, 6)
    assert fitted.detect([6, 7, 7, 7, 0, -1]).flags.tolist() == [False, True, True, True, False, True]
    assert fitted.fit([11, 12, 13, 14, 15]).learnt.high == 16


def test_a_threshold_is_strict_and_exact():
    values = [100, np.nextafter(100, 101), 50, np.nextafter(50, 0)]
    assert Threshold(50, 100).detect(values).flags.tolist() == [False, True, False, True]
    assert not Threshold().detect(values).flags.any()


def test_short_history_error_gives_the_required_length():
    with pytest.raises(InvalidData, match="needs 366 readings and has 200"):
        Autoregression(14, 24).fit(HISTORY)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": "level_shift", "window": 0}, "window is 0, but must be an integer >= 1"),
        ({"kind": "level_shift", "window": "24h"}, "window is '24h'"),
        ({"kind": "level_shift", "window": [1, 2, 3]}, r"a pair \(before, after\)"),
        ({"kind": "level_shift", "window": 3, "min_periods": 4}, "min_periods is 4, but must not be above"),
        ({"kind": "level_shift"}, "LevelShift needs 'window'"),
        ({"kind": "level_shift", "windw": 3}, "did you mean 'window'"),
        ({"kind": "LevelShiftAD"}, "did you mean 'level_shift'"),
        ({"kind": ["persist"]}, "no detector of kind"),
        ({"window": 3}, "with a 'kind'"),
        ("persist", "must be a mapping"),
        ({"kind": "volatility_shift", "window": 1}, ">= 2"),
        ({"kind": "persist", "window": 2.5}, "window is 2.5"),
        ({"kind": "persist", "window": True}, "window is True"),
        ({"kind": "persist", "window": 10**400}, "window is 1000"),
        ({"kind": "persist", "agg": "mode"}, "'median' or 'mean'"),
        ({"kind": "persist", "c": -1, "side": "up"}, r"(?s)2 faults.*c is -1.*'both', 'positive' or 'negative'"),
        ({"kind": "persist", "c": float("nan")}, "c is nan"),
        ({"kind": "autoregression", "n_steps": 2**31 - 1}, "from 1 to 1,000"),
        ({"kind": "threshold", "low": 5, "high": 1}, "low is 5.0, but must not be above high"),
        ({"kind": "threshold", "learnt": {}}, "has no 'learnt'"),
        ({"kind": "quantile", "high": 95}, "high is 95, but must be a number from 0 to 1"),
        ({"kind": "generalized_esd", "alpha": 1}, "between 0 and 1"),
        ({"kind": "seasonal", "trend": "no"}, "true or false"),
        ({"kind": "persist", "learnt": {"low": -1, "hihg": 1}}, "did you mean 'high'"),
        ({"kind": "persist", "learnt": {"low": 2, "high": 1}}, "must not be above high"),
        ({"kind": "seasonal", "freq": 3, "learnt": {"low": 0, "high": 0, "pattern": [1]}}, "1 phases, but freq is 3"),
        ({"kind": "seasonal", "learnt": {"low": 0, "high": 0, "pattern": []}}, "needs a pattern"),
        (
            {"kind": "autoregression", "learnt": {"low": 0, "high": 0, "centre": 0, "intercept": 0, "weights": [1, 2]}},
            "2 weights, but n_steps is 1",
        ),
    ],
)
def test_invalid_parameters_are_rejected_by_name(fields, message):
    with pytest.raises(InvalidNetwork, match=message):
        detectors.from_dict(fields)


def test_descriptions_follow_the_parameters():
    assert Threshold(50, 100).describe() == "a reading below 50 or above 100"
    assert Threshold(50, 100, "negative").describe() == "a reading below 50"
    assert Quantile(high=0.95).describe() == "a reading above the 95% quantile"
    assert LevelShift(24, side="positive").describe() == "a rise in level over 24 readings"
    assert "fitted" in Persist().fit(HISTORY).describe()
    assert len({example.describe() for example in EXAMPLES}) == len(EXAMPLES)


def test_detection_prints_flagged_readings_and_to_frame_has_all():
    detection = Threshold(high=100).detect({"2025-03-14T09:00": 70, "2025-03-14T10:00": 140, "2025-03-14T11:00": None})
    assert str(detection).splitlines()[1:] == [
        "1         2025-03-14 10:00:00  140    140",
        "1 of 3 readings flagged, 1 undecided",
    ]
    frame = detection.to_frame()
    assert list(frame) == ["time", "value", "score", "decided", "flagged"]
    assert frame["time"].dt.hour.tolist() == [9, 10, 11]
    assert frame["flagged"].tolist() == [False, True, False]
