"""Each detector compared with a naive reference implementation of its definition."""

import numpy as np
import pytest
from scipy import stats

from bayeswatch.anomaly_detection import detectors
from bayeswatch.anomaly_detection.quantiles import compute_quantiles
from bayeswatch.anomaly_detection.rolling import compute_rolling

SEEDS = range(12)
SIDES = ("both", "positive", "negative")
STATISTICS = {
    "median": np.median,
    "mean": np.mean,
    "std": lambda window: np.std(window, ddof=1),
    "iqr": stats.iqr,
    "idr": lambda window: stats.iqr(window, rng=(10, 90)),
}


def generate_noisy(seed, size=120):
    """Return heavy-tailed readings (with missing values for odd seeds), the generator and a `side`."""
    rng = np.random.default_rng(seed)
    values = 70 + 3 * rng.standard_t(2, size)
    values[rng.random(size) < 0.03 * (seed % 2)] = np.nan
    return values, rng, SIDES[seed % 3]


def compute_window(values, statistic, start, stop, min_periods):
    window = values[max(start, 0) : stop]
    window = window[~np.isnan(window)]
    return STATISTICS[statistic](window) if len(window) >= min_periods else np.nan


def compute_both_windows(values, statistic, windows, min_periods):
    before = [compute_window(values, statistic, i - windows[0], i, min_periods[0]) for i in range(len(values))]
    after = [compute_window(values, statistic, i, i + windows[1], min_periods[1]) for i in range(len(values))]
    return np.array(before), np.array(after)


def assert_outside(detector, values, scores, low, high):
    detection = detector.detect(values)
    scores = np.where(np.isnan(values), np.nan, scores)
    too_high, too_low = (scores > high) & (detector.side != "negative"), (scores < low) & (detector.side != "positive")
    np.testing.assert_allclose(detection.scores, scores, rtol=1e-7, atol=1e-7)
    np.testing.assert_array_equal(detection.decided, ~np.isnan(scores))
    np.testing.assert_array_equal(detection.flags, too_high | too_low)


def assert_fenced(detector, values, scores):
    q1, q3 = np.nanquantile(np.abs(scores), [0.25, 0.75])
    fence = q3 + detector.c * (q3 - q1)
    assert_outside(detector, values, scores, -fence, fence)


@pytest.mark.parametrize("seed", SEEDS)
def test_range_detectors_match_the_reference(seed):
    values, rng, side = generate_noisy(seed)
    low, high = np.sort(rng.random(2))
    q1, q3 = np.nanquantile(values, [0.25, 0.75])
    assert_outside(detectors.Threshold(66, 75, side), values, values, 66, 75)
    assert_outside(detectors.Quantile(low, high, side), values, values, *np.nanquantile(values, [low, high]))
    fences = q1 - low * (q3 - q1), q3 + high * (q3 - q1)
    assert_outside(detectors.InterQuartileRange((low, high), side), values, values, *fences)
    assert_outside(detectors.InterQuartileRange((None, high), side), values, values, -np.inf, fences[1])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("agg", ["median", "mean"])
def test_persist_matches_the_reference(seed, agg):
    values, rng, side = generate_noisy(seed)
    window = int(rng.integers(1, 9))
    min_periods = int(rng.integers(1, window + 1))
    before, _ = compute_both_windows(values, agg, (window, 1), (min_periods, 1))
    assert_fenced(detectors.Persist(window, 1.0, side, min_periods, agg), values, values - before)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("agg", ["median", "std", "iqr", "idr"])
def test_shifts_match_the_reference(seed, agg):
    values, rng, side = generate_noisy(seed, 60)
    windows = rng.integers(3, 9, 2).tolist()
    min_periods = (2, 3) if seed > 7 else None
    before, after = compute_both_windows(values, agg, windows, min_periods or windows)
    if agg == "median":
        assert_fenced(detectors.LevelShift(windows, 0.7, side, min_periods), values, after - before)
    else:
        assert_fenced(
            detectors.VolatilityShift(windows, 0.7, side, min_periods, agg), values, (after - before) / before
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_autoregression_matches_the_reference(seed):
    values, rng, side = generate_noisy(seed, 5000 if seed < 2 else 120)
    steps, stride = rng.integers(1, 6, 2).tolist()
    rows = np.arange(steps * stride, len(values))
    design = np.column_stack([np.ones(len(rows)), *(values[rows - lag * stride] for lag in range(1, steps + 1))])
    is_complete = ~np.isnan(design.sum(axis=1) + values[rows])
    scores = np.full(len(values), np.nan)
    scores[rows] = values[rows] - design @ np.linalg.lstsq(design[is_complete], values[rows][is_complete])[0]
    assert_fenced(detectors.Autoregression(steps, stride, 1.0, side), values, scores)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("trend", [False, True])
def test_seasonal_matches_the_reference(seed, trend):
    values, rng, side = generate_noisy(seed)
    period = int(rng.integers(2, 10))
    detrended = values
    if trend:
        weights = np.ones(period) if period % 2 else np.array([0.5, *np.ones(period - 1), 0.5])
        average = np.convolve(values, weights / period, "valid")
        detrended = values - np.pad(average, period // 2, constant_values=np.nan)
    pattern = np.array([np.nanmean(detrended[phase::period]) for phase in range(period)])
    pattern -= pattern.mean() * trend
    assert_fenced(detectors.Seasonal(period, side, 1.0, trend), values, detrended - np.resize(pattern, len(values)))


@pytest.mark.parametrize("seed", SEEDS)
def test_generalized_esd_matches_the_reference(seed):
    values, rng, _ = generate_noisy(seed)
    alpha = rng.uniform(0.01, 0.5)

    def is_rejected(sample, value):
        count = len(sample)
        t = stats.t.ppf(1 - alpha / (2 * count), count - 2)
        return abs(value - sample.mean()) / sample.std(ddof=1) > (count - 1) * t / np.sqrt((count - 2 + t * t) * count)

    normal = values[~np.isnan(values)]
    while is_rejected(normal, normal[extreme := np.abs(normal - normal.mean()).argmax()]):
        normal = np.delete(normal, extreme)
    expected = [is_rejected(np.append(normal, value), value) for value in values]
    assert any(expected)
    assert detectors.GeneralizedESD(alpha).detect(values).flags.tolist() == expected


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize(("window", "min_periods"), [(2, 2), (128, 100), (129, 100), (250, 2), (10**9, 5)])
def test_rolling_statistics_with_ties_and_missing_values(statistic, window, min_periods):
    values = generate_noisy(1, 260)[0].round()
    expected = compute_both_windows(values, statistic, (window, window), (min_periods, min_periods))
    np.testing.assert_allclose(compute_rolling(values, statistic, window, min_periods), expected, atol=1e-9)


@pytest.mark.parametrize("shape", ["noise", "ties", "mostly zero", "rising", "mostly missing", "nearly empty"])
def test_quantiles_of_long_series_are_exact(shape):
    rng = np.random.default_rng(0)
    noise, uniforms = rng.normal(size=70_001), rng.random(70_001)
    values = {
        "noise": noise,
        "ties": noise.round(),
        "mostly zero": np.where(uniforms < 0.75, 0, np.abs(noise)),
        "rising": np.sort(noise),
        "mostly missing": np.where(uniforms < 0.9, np.nan, noise),
        "nearly empty": np.where(uniforms < 0.9999, np.nan, noise),
    }[shape]
    levels = [0, 1e-5, 0.01, 0.25, 0.5, 0.75, 0.999, 1, *rng.random(5)]
    np.testing.assert_allclose(compute_quantiles(values, levels), np.nanquantile(values, levels), rtol=1e-9, atol=1e-12)


def test_quantiles_are_exact_with_an_unrepresentative_sample(monkeypatch):
    monkeypatch.setattr("bayeswatch.anomaly_detection.quantiles._SAMPLING_STRIDE", 1)
    assert compute_quantiles(np.arange(40_001.0), [0.25, 0.75]) == [10_000, 30_000]
