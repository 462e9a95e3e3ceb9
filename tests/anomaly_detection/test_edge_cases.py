"""Edge cases: series and parameters that crash other libraries or cause false alarms in them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeswatch import limits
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
from bayeswatch.errors import InvalidData, TooComplex

ADAPTIVE_DETECTORS = [
    InterQuartileRange(),
    LevelShift(4),
    VolatilityShift(6),
    VolatilityShift(6, agg="iqr"),
    Autoregression(),
    Autoregression(5, 3),
    Persist(),
    Persist(7, agg="mean"),
    Seasonal(12),
    Seasonal(12, trend=True),
    Seasonal(),
    GeneralizedESD(),
]
ALL_DETECTORS = [Threshold(-1e20, 1e20), Quantile(0.05, 0.95), *ADAPTIVE_DETECTORS]
HOUR = 3600.0
parametrize_detectors = pytest.mark.parametrize("detector", ALL_DETECTORS, ids=repr)


def generate_daily_cycle(days, seed=0):
    hours = np.arange(24 * days)
    return 70 + 20 * np.sin(hours * 2 * np.pi / 24) + np.random.default_rng(seed).normal(size=len(hours))


def find_flagged(detector, series):
    return np.flatnonzero(detector.detect(series).flags).tolist()


@parametrize_detectors
@pytest.mark.parametrize("level", [0.0, 0.1, 36.6, -1 / 3, 1e-300, 1e15 + 0.5])
@pytest.mark.parametrize("perturbation", [None, np.nan, np.inf, -np.inf, "rounding"])
def test_a_constant_series_raises_no_alarm(detector, level, perturbation):
    values = np.full(1000, level)
    if perturbation is not None:
        values[[3, 500, 501, 999]] = level * (1 + 2**-52) if perturbation == "rounding" else perturbation
    detection = detector.detect(values)
    assert not detection.flags.any()
    assert not detection.decided[~np.isfinite(values)].any()


@pytest.mark.parametrize("offset", [0.0, -17.3, 1e9])
@pytest.mark.parametrize("size", [100, 20_000])
def test_a_series_without_noise_raises_no_alarm(offset, size):
    ramp = offset + 0.1 * np.arange(size)
    cycle = offset + np.resize(np.random.default_rng(0).random(12), size)
    pulses = offset + np.resize([0.1, *[0] * 11], size)
    wave = offset + np.sin(np.arange(size) % 12 * np.pi / 6)
    cyclic_detectors = [
        Seasonal(12),
        Seasonal(12, trend=True),
        Autoregression(12),
        Autoregression(3, 12),
        VolatilityShift(12),
    ]
    for values, detectors in [
        (ramp, [Persist(), Persist(5, agg="mean"), LevelShift(4), VolatilityShift(5), Autoregression(4)]),
        (ramp + cycle, [Seasonal(12, trend=True), Autoregression(2, 12)]),
        *((values, cyclic_detectors) for values in (cycle, pulses, wave)),
    ]:
        for detector in detectors:
            detection = detector.detect(values)
            assert detection.decided.any()
            assert not detection.flags.any(), detector


@pytest.mark.parametrize(
    "detector", [InterQuartileRange(), GeneralizedESD(), Persist(3), Autoregression(2), Seasonal(12)], ids=repr
)
def test_a_small_spike_in_a_constant_series_is_flagged(detector):
    values = np.full(240, 36.6)
    values[-1] = 36.6001
    assert detector.detect(values).flags[-1]


def test_volatility_ratio_over_zero_is_flagged_and_zero_over_zero_is_undecided():
    values = np.full(40, 0.1)
    values[20] = 5
    detection = VolatilityShift(3, side="positive").detect(values)
    assert np.flatnonzero(detection.flags).tolist() == [18, 19, 20]
    assert np.flatnonzero(detection.decided).tolist() == [18, 19, 20, 21, 22, 23]


@pytest.mark.parametrize("detector", ALL_DETECTORS[1:], ids=repr)
def test_an_offset_or_a_unit_changes_no_flag(detector):
    values = np.round(generate_daily_cycle(20) * 1024) / 1024
    values[[100, 300]] += 300
    expected = find_flagged(detector, values)
    assert find_flagged(detector, values + 2.0**36) == expected
    assert find_flagged(detector, values * 2.0**-70) == expected


@pytest.mark.parametrize(
    "detector", [InterQuartileRange(), GeneralizedESD(), Persist(3), Persist(3, agg="mean"), VolatilityShift(8)]
)
@pytest.mark.parametrize("outlier", [3.4e38, -1e300])
def test_extreme_outlier_masks_no_later_spike(detector, outlier):
    values = np.random.default_rng(0).normal(70, 1, 400)
    values[50], values[300] = outlier, 170
    assert detector.detect(values).flags[300]


@parametrize_detectors
@given(values=st.lists(st.floats() | st.sampled_from([0.0, 1.0, None]), max_size=50), timed=st.booleans())
def test_any_numbers_give_a_result_per_reading(detector, values, timed):
    times = np.nan_to_num(np.array(values[::-1], dtype=float)) if timed else None
    detection = detector.detect(Readings(values, times))
    assert len(detection.flags) == len(detection.decided) == len(detection.scores) == len(values)
    assert not (detection.flags & ~detection.decided).any()
    np.testing.assert_array_equal(detection.decided, ~np.isnan(detection.scores))


@parametrize_detectors
@pytest.mark.parametrize("values", [[], [70], [None], [np.nan] * 50, [70, 71]])
def test_empty_and_tiny_series_raise_no_alarm(detector, values):
    detection = detector.detect(Readings(values, range(len(values))))
    assert len(detection.flags) == len(values)
    assert not detection.flags.any() or isinstance(detector, Quantile)


@parametrize_detectors
def test_duplicate_and_unsorted_times_give_the_same_flags_in_input_order(detector):
    values = generate_daily_cycle(10)
    values[100], values[30] = 400, np.nan
    expected = detector.detect(values)
    input_order = np.random.default_rng(0).permutation(np.tile(np.arange(len(values)), 3))
    detection = detector.detect(Readings(values[input_order], input_order * HOUR))
    np.testing.assert_array_equal(detection.flags, expected.flags[input_order])
    np.testing.assert_array_equal(detection.scores, expected.scores[input_order])


def test_different_values_at_one_time_all_count_in_input_order():
    detection = Persist().detect([(5, 9), (1, 3), (5, 2), (1, 1), (5, 9)])
    np.testing.assert_array_equal(detection.scores, [8, np.nan, -7, -2, 8])


@pytest.mark.parametrize("detector", [Seasonal(12), Seasonal(), Seasonal(12, trend=True), Autoregression(2, 12)])
def test_a_spike_in_fourteen_years_of_months_is_flagged(detector):
    months = pd.date_range("2005-01-01", periods=168, freq="MS")
    values = 50 + 20 * np.cos(months.month.to_numpy() * np.pi / 6) + np.random.default_rng(0).normal(size=168)
    values[100] += 25
    detection = detector.detect(pd.Series(values, months))
    assert detection.flags[100]
    assert np.nanargmax(detection.scores) == 100


def test_a_fitted_monthly_pattern_keeps_its_phase_years_later():
    months = pd.date_range("2005-01-01", periods=400, freq="MS")
    series = pd.Series(10.0 * months.month.to_numpy(), months)
    detection = Seasonal(12).fit(series[:168]).detect(series[389:])
    np.testing.assert_array_equal(detection.scores, 0)


@parametrize_detectors
@pytest.mark.parametrize("start", [240, 247, 623])
def test_fitted_detector_flags_an_excerpt_as_in_the_full_series(detector, start):
    fitted = detector.fit(Readings(generate_daily_cycle(30, seed=1), np.arange(-720, 0) * HOUR))
    values, times, days = generate_daily_cycle(30), np.arange(720) * HOUR, slice(start, start + 96)
    values[start + 50] += 200
    month, excerpt = fitted.detect(Readings(values, times)), fitted.detect(Readings(values[days], times[days]))
    both = excerpt.decided & month.decided[days]
    assert both.sum() >= 72
    np.testing.assert_array_equal(excerpt.flags[both], month.flags[days][both])
    np.testing.assert_allclose(excerpt.scores[both], month.scores[days][both], atol=1e-9)


@pytest.mark.parametrize("trend", [False, True])
def test_seasonal_keeps_its_phase_over_absent_and_slightly_late_readings(trend):
    values, times = generate_daily_cycle(20), np.arange(480) * HOUR + np.random.default_rng(0).uniform(0, 120, 480)
    values[400] += 15
    retained = np.delete(np.arange(480), np.s_[100:107])
    assert retained[
        find_flagged(Seasonal(24, c=5, trend=trend), Readings(values[retained], times[retained]))
    ].tolist() == [400]


def test_seasonal_fit_rejects_unevenly_spaced_times():
    times = np.random.default_rng(0).exponential(HOUR, 240).cumsum()
    assert Seasonal(24).detect(Readings(generate_daily_cycle(10), times)).decided.all()
    with pytest.raises(InvalidData, match=r"unevenly timed.*every"):
        Seasonal(24).fit(Readings(generate_daily_cycle(10), times))


def test_seasonal_finds_its_cycle_or_stays_undecided():
    assert len(Seasonal().fit(generate_daily_cycle(10)).learnt.pattern) == 24
    noise = np.random.default_rng(0).normal(size=500)
    assert not Seasonal().detect(noise).decided.any()
    with pytest.raises(InvalidData, match="no cycle"):
        Seasonal().fit(noise)


HUGE = 2**31 - 1


@pytest.mark.parametrize(
    "detector",
    [
        LevelShift(HUGE),
        LevelShift((2, HUGE)),
        VolatilityShift(HUGE),
        Persist(HUGE),
        Autoregression(1000, HUGE),
        Seasonal(HUGE),
        Seasonal(HUGE, trend=True),
    ],
    ids=repr,
)
def test_huge_parameters_leave_readings_undecided_and_take_no_memory(detector):
    values = generate_daily_cycle(10)
    tracemalloc.start()
    detection = detector.detect(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not detection.decided.any()
    assert peak < 1_000_000


def test_wide_windows_on_a_long_series_find_a_shift():
    values = np.random.default_rng(0).normal(size=400_000)
    values[200_000:] = 10 * values[200_000:] + 50
    assert LevelShift(20_000).detect(values).flags[200_000]
    assert VolatilityShift(20_000).detect(values).flags[200_000]
    assert Persist(HUGE, min_periods=1).detect(values[:200_010]).flags[200_000:].all()


def test_autoregression_above_the_work_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORK", 1e5)
    with pytest.raises(TooComplex, match="50 steps on 240 readings"):
        Autoregression(50).detect(generate_daily_cycle(10))
