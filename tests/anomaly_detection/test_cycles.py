"""Period estimation by `Seasonal` on series with absent readings, several cycles or a drift."""

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.anomaly_detection.detectors import Seasonal


def generate_sine(ticks, period, amplitude=10):
    return amplitude * np.sin(ticks * 2 * np.pi / period)


def add_noise_and_spike(signal, seed):
    values = signal + np.random.default_rng(seed).uniform(-1.7, 1.7, len(signal))
    values[len(values) // 2] += 12
    return values


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("absent_fraction", "jitter"), [(0.05, 0), (0.3, 400)])
def test_absent_rows_do_not_shorten_the_period(seed, absent_fraction, jitter):
    rng = np.random.default_rng(seed + 100)
    hours = np.flatnonzero(rng.random(720) > absent_fraction)
    values = add_noise_and_spike(generate_sine(hours, 24), seed)
    readings = bw.Readings(values, 3600 * hours + rng.uniform(0, jitter, len(hours)))
    assert len(Seasonal().fit(readings).learnt.pattern) == 24
    assert np.flatnonzero(Seasonal().detect(readings).flags).tolist() == [len(values) // 2]


HOURS = pd.date_range("2024-01-01", periods=24 * 7 * 40, freq="h", tz="Europe/Paris")
CALENDARS = {
    "weekdays": (HOURS[(HOURS.day_of_week < 5) & (HOURS.hour == 0)], "day_of_week", 5),
    "three days a week": (HOURS[HOURS.day_of_week.isin([0, 2, 4]) & (HOURS.hour == 9)], "day_of_week", 3),
    "office hours": (HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour < 16)], "hour", 7),
    "meals": (HOURS[HOURS.hour.isin([8, 13, 20])], "hour", 3),
    "months": (pd.date_range("2005-01-01", periods=240, freq="MS"), "month", 12),
}


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("has_freq", [False, True])
def test_regular_schedule_keeps_its_phases(calendar, has_freq):
    times, field, freq = CALENDARS[calendar]
    times = times[np.random.default_rng(0).random(len(times)) > 0.05]
    values = add_noise_and_spike(np.random.default_rng(1).uniform(0, 60, 24)[getattr(times, field)], 2)
    detector, series = Seasonal(freq if has_freq else None), pd.Series(values, times)
    expected = series - series.groupby(getattr(times, field)).transform("mean")
    for candidate in (detector, bw.detectors.from_dict(detector.fit(series).to_dict())):
        detection = candidate.detect(series)
        np.testing.assert_allclose(detection.scores, expected, atol=1e-9)
        assert np.flatnonzero(detection.flags).tolist() == [len(values) // 2]


TICKS = np.arange(20_000)


@pytest.mark.parametrize(
    "extra",
    [np.exp(TICKS / 2000) / 300, 40 * (TICKS / 20_000) ** 6, TICKS / 1000, generate_sine(TICKS, 37.3183, 6)],
    ids=["exponential", "polynomial", "linear", "incommensurate"],
)
def test_a_drift_or_a_second_cycle_leaves_it_undecided(extra):
    values = add_noise_and_spike(generate_sine(TICKS, 24) + generate_sine(TICKS, 168, 4) + extra, 0)
    assert not Seasonal().detect(values).decided.any()
    assert "drift or have several cycles" in bw.Monitor([Seasonal()]).check(values[::-1]).sentence


@pytest.mark.parametrize(
    ("extra", "trend", "period"),
    [(generate_sine(TICKS, 168, 2), False, 168), (30 * (TICKS % 720 < 12), False, 720), (TICKS / 10, True, 24)],
    ids=["weekly", "monthly", "trend"],
)
def test_nested_cycles_flag_only_the_outlier(extra, trend, period):
    values = add_noise_and_spike(generate_sine(TICKS, 24) + extra, 0)
    assert len(Seasonal(trend=trend).fit(values).learnt.pattern) == period
    assert np.flatnonzero(Seasonal(trend=trend).detect(values).flags).tolist() == [10_000]


def test_long_smooth_cycle_is_detected():
    assert len(Seasonal().fit(add_noise_and_spike(generate_sine(TICKS, 1440), 0)).learnt.pattern) == 1440


@pytest.mark.parametrize(("size", "second_period"), [(336, 168), (672, 168), (672, 61)])
def test_a_drift_over_few_cycles_does_not_hide_a_spike(size, second_period):
    ticks = np.arange(size)
    values = add_noise_and_spike(
        generate_sine(ticks, 24) + generate_sine(ticks, second_period, 8) + 13 * ticks / size, 0
    )
    detection = Seasonal().detect(values)
    assert detection.flags[size // 2] or not detection.decided.any()
