"""A run of unusual readings must not widen the limits that a monitor estimates."""

import numpy as np
import pytest

import bayeswatch as bw
from bayeswatch.anomaly_detection.detectors import (
    Autoregression,
    GeneralizedESD,
    InterQuartileRange,
    LevelShift,
    Persist,
    Quantile,
    Seasonal,
    VolatilityShift,
)

RANGE_DETECTORS = [InterQuartileRange(), Quantile(0.01, 0.99), GeneralizedESD()]


def generate_pulse(size, seed=0, amplitude=0):
    return 70 + amplitude * np.sin(np.arange(size) * np.pi / 12) + np.random.default_rng(seed).normal(0, 2, size)


def test_thirty_high_pulses_after_seventy_are_anomalous():
    history = generate_pulse(70)
    verdict = bw.Monitor([InterQuartileRange()]).check([*history, *[140] * 30])
    first, third = np.quantile(history, [0.25, 0.75])
    assert verdict.anomalous is True
    assert (verdict.low, verdict.high) == pytest.approx((first - 3 * (third - first), third + 3 * (third - first)))
    assert np.flatnonzero(verdict.flags).tolist() == list(range(70, 100))
    assert not InterQuartileRange().detect([*history, *[140] * 30]).flags.any()


@pytest.mark.parametrize("detector", [*RANGE_DETECTORS, Seasonal(24), Seasonal(), Autoregression(1, 120)], ids=repr)
@pytest.mark.parametrize("shift", [-50, 70])
@pytest.mark.parametrize("run_length", [1, 2, 3, 24, 60, 120])
def test_an_episode_stays_anomalous(detector, shift, run_length):
    values = generate_pulse(240 + run_length, amplitude=5)
    values[240:] += shift
    assert bw.Monitor([detector]).check(values).anomalous is True


@pytest.mark.parametrize("detector", [*RANGE_DETECTORS, Seasonal(4)], ids=repr)
@pytest.mark.parametrize("seed", range(20))
def test_limits_are_those_of_the_history_up_to_a_run_as_long_as_it(detector, seed):
    random = np.random.default_rng(seed)
    history_size = int(random.integers(30, 200))
    run_length = history_size if seed % 2 else int(random.integers(3, history_size))
    values = generate_pulse(history_size + run_length, seed)
    values[history_size - 3 : history_size] = 70
    values[history_size:] += 70
    verdict, fitted = bw.Monitor([detector]).check(values), detector.fit(values[:history_size])
    assert verdict.anomalous is True
    np.testing.assert_array_equal(verdict.flags, fitted.detect(values).flags)


@pytest.mark.parametrize("detector", [Persist(), LevelShift(3), Autoregression(2), VolatilityShift(3)], ids=repr)
def test_an_erratic_episode_does_not_widen_the_limits_on_change(detector):
    values = generate_pulse(200)
    values[120:] += np.random.default_rng(1).normal(0, 60, 80)
    verdict = bw.Monitor([detector], recent=10).check(values)
    expected = detector.fit(values[:117]).detect(values).flags[-12:].any()
    assert verdict.anomalous == expected


def test_the_normal_range_of_a_shift_detector_excludes_the_episode():
    verdict = bw.Monitor([LevelShift(5, c=3)], recent=30).check([*generate_pulse(70), *[140] * 30])
    assert verdict.anomalous is True
    assert 55 < verdict.low < verdict.high < 85


def test_an_episode_survives_missing_values_a_gradual_onset_and_single_normal_readings():
    values = generate_pulse(160)
    values[90:] += np.minimum(np.arange(70) * 5, 60)
    values[[110, 130, 155]] = 70
    values[5::9] = np.nan
    verdict = bw.Monitor([InterQuartileRange()]).check(values)
    assert verdict.anomalous is True
    assert verdict.high < 85


def test_an_episode_that_ended_within_recent_still_fires():
    values = [*generate_pulse(70), *[140] * 35, *generate_pulse(5)]
    assert bw.Monitor([InterQuartileRange()], recent=6).check(values).anomalous is True
    assert bw.Monitor([InterQuartileRange()], recent=5).check(values).anomalous is False


def test_a_recovery_that_outlasts_the_episode_is_normal():
    assert bw.Monitor([InterQuartileRange()]).check([*[140] * 30, *generate_pulse(70)]).anomalous is False


def test_an_episode_after_too_little_history_is_undecided():
    verdict = bw.Monitor([InterQuartileRange()]).check([*generate_pulse(7), *[140] * 7])
    assert verdict.anomalous is None
    assert "needs 10 readings from before the current unusual ones and has 7" in verdict.sentence


@pytest.mark.parametrize("detector", [InterQuartileRange(), GeneralizedESD(), Seasonal(12), Persist()], ids=repr)
@pytest.mark.parametrize("size", [26, 100])
def test_healthy_series_raise_about_as_many_alarms_as_the_detector_alone(detector, size):
    monitor, series = bw.Monitor([detector], recent=3), [generate_pulse(size, seed) for seed in range(200)]
    expected = sum(detector.detect(values).flags[-3:].any() for values in series)
    assert sum(monitor.check(values).anomalous is True for values in series) <= expected + 6


@pytest.mark.parametrize("run_length", [1, 6, 40, 400])
def test_low_oxygen_means_urgent_care(run_length):
    answer = bw.query(bw.example("covid"), "advice", series={"oxygen": [97] * 40 + [85] * run_length})
    assert answer.anomalies["oxygen"].anomalous is True
    assert answer["advice"]["urgent_care"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([85] * 20, True), ([97] * 40 + [92] * 30, True), ([92, 93] * 20, False), ([99] * 40 + [96] * 6, False)],
)
def test_oxygen_is_personal_only_from_90_to_94(values, expected):
    assert bw.example("covid").monitors["oxygen"].check(values).anomalous is expected


@pytest.mark.parametrize("kind", [InterQuartileRange, GeneralizedESD, Quantile])
def test_bounds_cap_an_estimated_range(kind):
    detector = kind(min_low=69, max_high=71)
    values = generate_pulse(100)
    for candidate in (detector, detector.fit(values), bw.detectors.from_dict(detector.to_dict())):
        np.testing.assert_array_equal(candidate.detect(values).flags, (values < 69) | (values > 71))
    with pytest.raises(bw.InvalidNetwork, match=r"min_low is 2.* max_high, 1"):
        kind(min_low=2, max_high=1)


@pytest.mark.parametrize("detector", RANGE_DETECTORS, ids=repr)
@pytest.mark.parametrize("history_size", range(5, 10))
def test_an_episode_after_a_short_history_is_never_normal(detector, history_size):
    for run_length in range(2, history_size + 1):
        values = [*generate_pulse(history_size), *np.linspace(150, 140, run_length)]
        assert bw.Monitor([detector]).check(values).anomalous is not False


@pytest.mark.parametrize("values", [[85], [85] * 5, [97] * 5 + [85] * 4])
def test_oxygen_below_90_is_low_without_history(values):
    assert bw.example("covid").monitors["oxygen"].check(values).anomalous is True


def test_a_bound_decides_only_the_readings_beyond_it():
    monitor = bw.Monitor([InterQuartileRange(min_low=50)])
    assert [monitor.check(values).anomalous for values in ([70, 40], [40, 70])] == [True, None]


def test_the_first_evening_of_a_step_record_is_not_few_steps():
    steps = {"2025-03-01T21:00": 40, "2025-03-01T22:00": 30, "2025-03-02T07:00": 500}
    assert bw.example("covid").monitors["steps"].check(steps, as_of="2025-03-02T08:00").anomalous is None


def test_an_episode_may_have_more_readings_than_a_longer_history():
    values = generate_pulse(190)
    values[:100:2] = np.nan
    values[100:] += 70
    assert bw.Monitor([InterQuartileRange()]).check(values).anomalous is True


def test_a_past_date_is_complete_although_its_readings_stop_early():
    steps = {
        f"2025-03-{day:02}T{hour:02}:00": 20 if day == 20 else 2000 + day
        for day in range(1, 25)
        for hour in ((8, 10) if day == 20 else (8, 14, 22))
    }
    monitor = bw.example("covid").monitors["steps"]
    assert [monitor.check(steps, as_of=f"2025-03-{day}").anomalous for day in (19, 20, 21)] == [False, True, False]
