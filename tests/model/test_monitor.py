"""How a monitor turns flags into a verdict."""

import json
import pickle
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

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
from bayeswatch.errors import InvalidData, InvalidNetwork, TooComplex
from bayeswatch.model.monitor import Monitor

FIRES, QUIET, UNDECIDED = Threshold(high=0), Threshold(high=1000), LevelShift(1000)
HOUR = 3600


def generate_pulse(size):
    return np.random.default_rng(0).normal(70, 2, size)


@pytest.mark.parametrize(
    ("detectors", "expected_for_any", "expected_for_all"),
    [
        ([FIRES, FIRES], True, True),
        ([FIRES, QUIET], True, False),
        ([FIRES, UNDECIDED], True, None),
        ([FIRES, QUIET, UNDECIDED], True, False),
        ([QUIET, QUIET], False, False),
        ([QUIET, UNDECIDED], False, False),
        ([UNDECIDED, UNDECIDED], None, None),
    ],
)
def test_require_combines_the_detectors(detectors, expected_for_any, expected_for_all):
    assert Monitor(detectors).check(generate_pulse(20)).anomalous is expected_for_any
    verdict = Monitor(detectors, require="all").check(generate_pulse(20))
    assert verdict.anomalous is expected_for_all
    assert verdict.flags.tolist() == [bool(expected_for_all)] * 20
    assert verdict.fired == (FIRES,) * detectors.count(FIRES)
    assert verdict.quiet == (QUIET,) * detectors.count(QUIET)
    assert len(verdict.undecided) == detectors.count(UNDECIDED)


def test_all_need_not_fire_on_one_reading():
    detectors, values = [Threshold(high=100), Threshold(low=50)], [120, 40, 70]
    verdict = Monitor(detectors, recent=3, require="all").check(values)
    assert (verdict.anomalous, verdict.flags.any(), verdict.latest) == (True, False, (1, 40, None))
    assert [detection.flags.tolist() for detection in verdict.detections] == [
        [True, False, False],
        [False, True, False],
    ]
    assert Monitor(detectors).check(values).flags.tolist() == [True, True, False]


@pytest.mark.parametrize(("recent", "anomalous"), [(1, None), (2, False), (3, True), (2**31 - 1, True)])
def test_only_recent_readings_count(recent, anomalous):
    verdict = Monitor([Threshold(high=100)], recent).check([70, 140, 70, None])
    assert verdict.anomalous is anomalous
    assert verdict.latest == (1, 140, None)


@pytest.mark.parametrize("detector", [LevelShift(5), LevelShift((9, 5)), VolatilityShift(5)])
@pytest.mark.parametrize("tail", [[], [np.nan], [np.nan, 70, 70]])
def test_a_shift_counts_back_from_its_last_full_window(detector, tail):
    values = generate_pulse(200)
    assert Monitor([detector]).check([*values, *tail]).anomalous is False
    values[-5:] += [50, 150, 50, 150, 50]
    verdict = Monitor([detector]).check([*values, *tail])
    assert (verdict.anomalous, verdict.latest.position) == (True, 195)


@pytest.mark.parametrize(
    ("detector", "required_count"),
    [
        (Threshold(high=100), 1),
        (Quantile(high=1), 10),
        (InterQuartileRange(), 10),
        (GeneralizedESD(), 10),
        (Persist(3), 13),
        (LevelShift(5), 19),
        (VolatilityShift((4, 6)), 19),
        (Autoregression(2), 12),
        (Autoregression(14, 24), 366),
        (Seasonal(24), 48),
        (InterQuartileRange().fit(generate_pulse(50)), 1),
        (LevelShift(5).fit(generate_pulse(50)), 10),
        (Autoregression(3, 2).fit(generate_pulse(50)), 7),
    ],
)
def test_too_little_history_does_not_read_as_normal(detector, required_count):
    assert Monitor([detector]).check(generate_pulse(required_count)).anomalous is not None
    verdict = Monitor([detector]).check(generate_pulse(required_count - 1))
    assert verdict.anomalous is None
    assert verdict.undecided[0][:2] == (detector, required_count)
    assert f"needs {required_count} reading" in verdict.sentence


def test_min_readings_counts_scores_and_withholds_flags():
    values = [70, 71, None, None, 70, 71, 70, 200]
    assert Monitor([InterQuartileRange()], min_readings=6).check(values).anomalous is True
    verdict = Monitor([InterQuartileRange()], min_readings=7).check(values)
    assert (verdict.anomalous, verdict.flags.any(), verdict.low, verdict.high) == (None, False, None, None)


@pytest.mark.parametrize(
    ("detector", "values", "reason"),
    [
        (VolatilityShift(3), [70] * 50, "do not vary"),
        (Seasonal(), generate_pulse(200), "no cycle"),
        (Seasonal(6, trend=True), generate_pulse(200), "last half cycle"),
        (Persist(), [*generate_pulse(50), None, 70], "missing"),
    ],
)
def test_an_undecided_detector_gives_its_reason(detector, values, reason):
    assert reason in Monitor([detector]).check(values).undecided[0].reason


def test_the_latest_reading_is_the_latest_in_time_and_duplicates_count_once():
    verdict = Monitor([Threshold(high=100)]).check([(9, 140), (1, 70), (9, 140), (5, 70)])
    assert (verdict.anomalous, verdict.flags.tolist(), verdict.latest) == (
        True,
        [True, False, True, False],
        (0, 140, 9),
    )
    assert Monitor([InterQuartileRange()]).check(list(enumerate(generate_pulse(4))) * 3).anomalous is None


def test_a_triplicated_recording_gives_the_same_verdict(corpus):
    times, values = np.loadtxt(corpus / "series/raw/1066528_heartrate.txt", delimiter=",").T
    unique_readings = np.unique(np.column_stack([times, values]), axis=0)
    assert len(unique_readings) < len(times) / 2
    for every in (None, "10min"):
        monitor = Monitor([InterQuartileRange(1.5), LevelShift(5), Autoregression(3)], recent=24, every=every)
        verdict, expected = monitor.check(Readings(values, times)), monitor.check(unique_readings)
        assert expected.flags.any()
        assert verdict.fitted == expected.fitted
        np.testing.assert_array_equal(verdict.flags, expected.flags[unique_readings[:, 0].searchsorted(times)])


def test_every_averages_onto_a_grid_as_pandas_does():
    rng = np.random.default_rng(0)
    series = pd.Series(
        generate_pulse(300), pd.to_datetime(rng.choice(200 * HOUR, 300, replace=False) + 10**9, unit="s")
    )
    hourly = series.resample("1h").mean()
    expected = pd.Series(Persist().detect(hourly.to_numpy()).scores, hourly.index)
    scores = Monitor([Persist()], every="1h").check(series).detections[0].scores
    np.testing.assert_allclose(scores, expected[series.index.floor("1h")], atol=1e-12)


def test_on_a_grid_recent_counts_periods_and_a_missing_reading_is_never_flagged():
    series = [(0, 150), (60, None), (120, 70), (3 * HOUR, 70)]
    assert Monitor([Threshold(high=100)], recent=3, every="1h").check(series).anomalous is False
    verdict = Monitor([Threshold(high=100)], recent=4, every="1h").check(series)
    assert (verdict.anomalous, verdict.flags.tolist()) == (True, [True, False, True, False])
    assert verdict.latest == (2, 110, 120)


def test_averaging_a_constant_keeps_it_exact():
    readings = Readings(np.full(5000, 0.1), np.random.default_rng(0).uniform(0, 99 * HOUR, 5000))
    assert not Monitor([Threshold(0.1, 0.1)], every="1h").check(readings).flags.any()


@pytest.mark.parametrize(("every", "last"), [("1s", 4e7), (1e-300, 1.0), (5e-324, 1e9), ("1h", 1.7e308)])
def test_an_oversized_grid_is_rejected(every, last):
    with pytest.raises(TooComplex, match="make `every` longer"):
        Monitor([QUIET], every=every).check([(0, 70), (last, 70)])


@pytest.mark.parametrize("series", [[], Readings([], []), [None] * 30, [(1, None), (1, None)]])
def test_no_readings_leave_the_variable_unobserved(series):
    detectors = [QUIET, Quantile(0.1), LevelShift(2), VolatilityShift(2), Autoregression(), Seasonal()]
    verdict = Monitor(detectors, every="1h").check(series)
    assert (verdict.anomalous, len(verdict.flags), verdict.fitted, verdict.latest) == (None, len(series), {}, None)


def test_a_fitted_monitor_scores_one_reading_by_its_time_of_day():
    times = np.random.default_rng(0).uniform(0, 30 * 24 * HOUR, 3000)
    history = Readings(generate_pulse(3000) + 30 * (times // HOUR % 24 >= 12), times)
    monitor = Monitor([Seasonal(24)], every="1h").fit(history)
    verdicts = [monitor.check({f"2025-03-14T{time}": 100}).anomalous for time in ("11:59", "12:01")]
    assert verdicts == [True, False]
    with pytest.raises(InvalidData, match="needs 10 readings and has 9"):
        Monitor([InterQuartileRange()]).fit(generate_pulse(9))


@pytest.mark.parametrize(
    ("detectors", "normal", "fitted"),
    [
        ([InterQuartileRange(1)], (-25, 125), {"low": -25, "high": 125}),
        ([Autoregression(c=2), InterQuartileRange(1)], (-25, 125), {"low": -25, "high": 125}),
        ([Threshold(5), LevelShift(5, c=2)], (-75, 175), {"low": -75, "high": 175}),
        ([Quantile(0.1, 0.9)], (10, 90), {"low_percent": 10, "high_percent": 90}),
        ([Quantile(high=0.9)], (None, 90), {"high_percent": 90}),
        ([Threshold(low=5)], (5, None), {}),
        ([VolatilityShift(5), Persist()], (None, None), {"std": np.arange(101).std(ddof=1)}),
    ],
)
def test_the_normal_range_and_the_fitted_statistics(detectors, normal, fitted):
    verdict = Monitor(detectors).check(np.arange(101))
    assert (verdict.low, verdict.high) == normal
    assert verdict.fitted == pytest.approx(fitted)


def test_a_verdict_converts_to_a_sentence_json_and_a_frame():
    series = {datetime(2025, 3, 14, hour): 70 + hour % 3 for hour in range(12)} | {datetime(2025, 3, 14, 12, 30): 140}
    verdict = Monitor([InterQuartileRange(), Persist(24)], recent=3, every="1h").check(series, "pulse")
    assert str(verdict) == (
        "pulse is anomalous: in the readings from 14 March 2025 at 10:00 to 14 March 2025 at 12:30 there is a reading "
        "outside the usual range. "
        "The latest flagged reading is 140, on 14 March 2025 at 12:30. The normal range is 64 to 78. "
        "The check for a jump from the median of the 24 readings before is undecided: it needs 34 readings and has 13."
    )
    data = json.loads(json.dumps(verdict.to_dict(), allow_nan=False))
    assert (data["anomalous"], data["flagged"], data["fired"]) == (True, [12], ["inter_quartile_range"])
    assert data["latest"] == {"position": 12, "value": 140, "time": "2025-03-14T12:30:00"}
    assert data["undecided"][0]["needs"] == 34
    frame = pickle.loads(pickle.dumps(verdict)).to_frame()
    assert list(frame) == ["time", "value", "flagged", "inter_quartile_range", "persist"]
    assert (frame["flagged"].sum(), frame["persist"].isna().all()) == (1, True)


def test_sentences_of_verdicts_that_are_not_anomalous():
    assert str(Monitor([Threshold(93)]).check([97])) == (
        "The series is normal: nothing unusual in the last reading. Normal is 93 or more."
    )
    assert "a reading above 0, but every check must agree" in str(Monitor([FIRES, QUIET], require="all").check([70]))


def test_a_monitor_is_a_value_that_can_be_saved():
    monitor = Monitor([LevelShift(5), Threshold(high=100)], 6, "all", timedelta(minutes=10))
    assert monitor.describe() == (
        "anomalous when in the last hour, averaged over periods of 10 minutes, there is a shift in level over "
        "5 readings and a reading above 100"
    )
    for original in (monitor, monitor.fit(generate_pulse(50))):
        saved = json.dumps(original.to_dict())
        assert {Monitor.from_dict(json.loads(saved)), pickle.loads(pickle.dumps(original))} == {original}
    assert Monitor(QUIET).to_dict() == {"detectors": [{"kind": "threshold", "high": 1000}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detectors": []}, "a list of 1 to 32 detectors"),
        ({"detectors": [QUIET] * 1000}, "a list of 1 to 32 detectors"),
        ({"detectors": [Persist]}, "Persist is a class"),
        ({"detectors": [{"kind": "persit"}], "recent": 0}, r"(?s)2 faults.*'persist'.*recent is 0"),
        ({"require": "both"}, "'any' or 'all'"),
        ({"min_readings": -1}, "min_readings is -1"),
        ({"recnt": 3}, "did you mean 'recent'"),
        *(({"every": every}, "a duration such as") for every in ("0h", "5m", "1MS", "soon", "", -1, True, np.inf)),
    ],
)
def test_an_invalid_monitor_argument_is_named(changes, message):
    with pytest.raises(InvalidNetwork, match=message):
        Monitor.from_dict({"detectors": [QUIET]} | changes)


def test_importing_monitors_loads_no_heavy_library():
    code = "import sys, bayeswatch.model.monitor; print({'numba', 'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
