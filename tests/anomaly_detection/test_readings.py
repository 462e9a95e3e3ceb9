"""The input types of a series."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayeswatch import limits
from bayeswatch.anomaly_detection.readings import Readings, to_readings
from bayeswatch.anomaly_detection.time_conversion import parse_duration
from bayeswatch.errors import InvalidData, TooComplex

DAY = 86_400
DAYS = ["1970-01-03", "1970-01-02"]


@pytest.mark.parametrize(
    "series",
    [
        [1, None, 3],
        (1.0, float("nan"), Decimal(3)),
        np.array([1, np.nan, 3], dtype=np.float32),
        np.array([1, 0, np.nan, 0, 3])[::2],
        np.ma.array([1, 2, 3], mask=[False, True, False]),
        pd.Series([1, None, 3], index=[7, 5, 6]),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        pl.Series([1, None, 3]),
        {"a": 1, "b": None, "c": 3}.values(),
    ],
)
def test_untimed_values_become_floats(series):
    readings = to_readings(series)
    np.testing.assert_array_equal(readings.values, np.array([1, np.nan, 3]), strict=True)
    assert readings.times is None


@pytest.mark.parametrize(
    "times",
    [
        [2 * DAY, DAY],
        DAYS,
        np.array(DAYS),
        ["1970-01-03T01:00+01:00", " 1970-01-02T00:00:00Z"],
        [date(1970, 1, 3), datetime(1970, 1, 2)],
        [timedelta(days=2), timedelta(days=1)],
        [np.datetime64(DAYS[0]), DAYS[1]],
        np.array(DAYS, dtype="datetime64[D]"),
        np.array(DAYS, dtype="datetime64[ns]"),
        pd.to_datetime(DAYS),
        pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo"),
        pd.Series(pd.to_datetime(DAYS, utc=True)),
        pl.Series(DAYS).str.to_datetime(),
    ],
)
def test_times_become_seconds_in_input_order(times):
    for series in (Readings([5, 6], times), zip(times, [5, 6], strict=True), dict(zip(times, [5, 6], strict=True))):
        readings = to_readings(series)
        assert (readings.times.tolist(), readings.values.tolist()) == ([2 * DAY, DAY], [5, 6])


@pytest.mark.parametrize("index", [pd.to_datetime(DAYS), pd.PeriodIndex(DAYS, freq="D"), pd.to_timedelta([2, 1], "D")])
def test_a_pandas_index_of_times_gives_the_times(index):
    assert to_readings(pd.Series([5, 6], index)).times.tolist() == [2 * DAY, DAY]


def test_times_keep_their_time_zone():
    instant = datetime(2025, 3, 14, tzinfo=UTC)
    for times in (
        ["2025-03-14T09:00+09:00"],
        pd.DatetimeIndex([instant]).tz_convert("Asia/Tokyo"),
        pl.Series([instant]).dt.convert_time_zone("Asia/Tokyo"),
    ):
        readings = Readings([1], times)
        assert readings.time_at(0).isoformat() == "2025-03-14T09:00:00+09:00"
        assert readings.to_columns()["time"][0].hour == 9


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ([1, 2, "high"], "position 2 is 'high'"),
        (pd.Series(["7", "8"]), "position 0 is '7'"),
        ([1, [2]], r"position 1 is \[2\]"),
        ([1, 2j], "position 1 is 2j"),
        ([1, 10**400], "position 1 is 1000"),
        (pd.Series(pd.to_datetime(DAYS)), "position 0 is '1970-01-03"),
        ([(1, 2), (1, 2, 3)], r"position 1 is \(1, 2, 3\), not a \(time, value\) pair"),
        ([(1, 2), ("noon", 3)], "time at position 1 is 'noon'"),
        ([(1, 2), (None, 3)], "time at position 1 is None"),
        ([(1, 2), (np.inf, 3)], "time at position 1 is 'inf'"),
        (pd.Series([1, 2], pd.to_datetime([DAYS[0], None])), "time at position 1 is 'NaT'"),
        ({1: 2, DAYS[0]: 3}, "but the first is seconds"),
        ({DAYS[0]: 2, "1970-01-01T00:00Z": 3}, "with a time zone, but the first is a date without"),
        (np.zeros((2, 3)), r"one dimension, got the shape \(2, 3\)"),
        (pd.DataFrame({"a": [1]}), "give one column"),
        ("pulse.csv", "got 'pulse.csv'"),
        ({1, 2}, "must be a list"),
        (72, "got 72"),
        (None, "got None"),
    ],
)
def test_invalid_input_is_rejected_with_its_position(series, message):
    with pytest.raises(InvalidData, match=message):
        to_readings(series)


def test_values_and_times_must_have_equal_lengths():
    with pytest.raises(InvalidData, match="3 values but 2 times"):
        Readings([1, 2, 3], [1, 2])


def test_infinite_iterator_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_READINGS", 100)
    with pytest.raises(TooComplex, match="limit is 100"):
        to_readings(count())


@pytest.mark.parametrize("duration", ["1.5h", "90min", "90 minutes", "5400s", "1.5H", 5400, timedelta(minutes=90)])
def test_duration_forms_are_parsed(duration):
    assert parse_duration(duration) == 5400
