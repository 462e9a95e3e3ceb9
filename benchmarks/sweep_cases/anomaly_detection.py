"""Anomaly detectors, and the input types of readings."""

from functools import partial

import numpy as np
import pandas as pd

import bayeswatch as bw
from bayeswatch import detectors
from benchmarks.sweep_cases import register_case
from benchmarks.sweep_inputs import create_temporary_path

DETECTORS = {
    "Threshold": detectors.Threshold(60, 80),
    "Quantile": detectors.Quantile(0.01, 0.99),
    "InterQuartileRange": detectors.InterQuartileRange(),
    "GeneralizedESD": detectors.GeneralizedESD(),
    "Persist": detectors.Persist(12),
    "LevelShift": detectors.LevelShift(24),
    "VolatilityShift": detectors.VolatilityShift(24, agg="iqr"),
    "Autoregression": detectors.Autoregression(6),
    "Seasonal": detectors.Seasonal(trend=True),
}


def generate_pulse(size):
    """Return a daily cycle with heavy-tailed noise, and 1% of the values missing."""
    rng = np.random.default_rng(size)
    values = 70 + 8 * np.sin(np.arange(size) * np.pi / 12) + rng.standard_t(3, size)
    return np.where(rng.random(size) < 0.01, np.nan, values)


def generate_hourly_times(size):
    return pd.date_range("2025-01-01", periods=size, freq="h")


for name, detector in DETECTORS.items():
    register_case(f"{name}.detect, with missing values", "readings", 200, 100_000)(
        lambda size, detector=detector: partial(detector.detect, generate_pulse(size))
    )

FORMS = {
    "a list": lambda values, times: [None if value != value else value for value in values.tolist()],
    "a pandas series": lambda values, times: pd.Series(values, times.tz_localize("UTC")),
    "shuffled": lambda values, times: pd.Series(values, times).sample(frac=1, random_state=0),
    "pairs of text and value": lambda values, times: list(zip(times.astype(str), values.tolist(), strict=True)),
    "a mapping of datetimes": lambda values, times: dict(zip(times.to_pydatetime(), values.tolist(), strict=True)),
    "a mapping of seconds": lambda values, times: dict(enumerate(values.tolist())),
}
for name, form in FORMS.items():
    register_case(f"Readings, {name}", "readings", 200, 20_000)(
        lambda size, form=form: partial(
            DETECTORS["Threshold"].detect, form(generate_pulse(size), generate_hourly_times(size))
        )
    )


@register_case("read_series", "readings", 200, 20_000)
def _(size):
    pd.DataFrame({"time": generate_hourly_times(size), "pulse": generate_pulse(size).round(1)}).to_csv(
        path := create_temporary_path("csv"), index=False
    )
    return partial(bw.read_series, path)


@register_case("LevelShift.detect, a wide window", "readings", 10, 1_000)
def _(size):
    return partial(detectors.LevelShift(size).detect, generate_pulse(100_000))


@register_case("Autoregression.detect, many lags", "lags", 3, 30)
def _(size):
    return partial(detectors.Autoregression(size).detect, np.nan_to_num(generate_pulse(100_000), nan=70))


@register_case("Seasonal.fit, to plain data and back", "readings", 200, 100_000)
def _(size):
    readings = bw.Readings(generate_pulse(size), generate_hourly_times(size))
    return lambda: detectors.from_dict(detectors.Seasonal(24).fit(readings).to_dict())


@register_case("Detection, printed and as a frame", "readings", 200, 100_000)
def _(size):
    detection = DETECTORS["Quantile"].detect(bw.Readings(generate_pulse(size), generate_hourly_times(size)))
    return lambda: (repr(detection), detection.to_frame())
