import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeswatch import limits
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.data.series import read_series
from bayeswatch.data.tables import base
from bayeswatch.errors import InvalidData, TooComplex

TIMES = pd.DatetimeIndex(["2024-01-02 00:05", "2024-01-13 13:00", "2024-02-01 12:30"])
VALUES = [71.5, np.nan, -3.0]


@pytest.fixture
def read_text(tmp_path):
    def read(text, *column, **options):
        (tmp_path / "series.csv").write_text(text, encoding="utf-8")
        return read_series(tmp_path / "series.csv", *column, **options)

    return read


def assert_readings_equal(readings, values, times):
    np.testing.assert_array_equal(readings.values, values)
    np.testing.assert_array_equal(readings.times, Readings(values, times).times)


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d %b %Y %H:%M",
        "%d/%m/%Y;%H:%M",
    ],
)
@pytest.mark.parametrize("header", [True, False])
def test_dates_are_read_in_any_format(read_text, time_format, header, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 2)
    rows = [
        f"{time};{value};watch" for time, value in zip(TIMES.strftime(time_format), ["71,5", "", "−3"], strict=True)
    ]
    names = "My pulse\n\n" + ("day;time" if ";" in time_format else "taken") + ";pulse;device\n"
    assert_readings_equal(read_text(names * header + "\n".join(rows)), VALUES, TIMES)


@pytest.mark.parametrize(
    ("text", "options", "values", "times"),
    [
        ('pulse\n70\n\n""\nNA\n72\n', {}, [70, np.nan, np.nan, 72], None),
        ("My pulse\n\npulse\n70\n72\n", {}, [70, 72], None),
        ('My pulse\n""\npulse\n70\n', {}, [70], None),
        ('""\n70\n', {}, [np.nan, 70], None),
        ("NA\n70\n", {}, [np.nan, 70], None),
        ("pulse\n70,5\n72,25\n", {}, [70.5, 72.25], None),
        ("70,5\n72,25\n", {"decimal": ","}, [70.5, 72.25], None),
        (",pulse\n0,70\n1,72\n", {}, [70, 72], None),
        ("-60,70\n0,72\n60,71\n", {}, [70, 72, 71], [-60, 0, 60]),
        ("70,-60,\n72,0,\n71,60,\n", {}, [70, 72, 71], [-60, 0, 60]),
        ("0,70\n60,71\n", {"column": 2}, [70, 71], [0, 60]),
        ("Time (s),pulse,steps\n0,70,1\n60,71,2\n", {"column": "Steps"}, [1, 2], [0, 60]),
        ("offset,pulse\n0,70\n60,71\n", {"time": "offset"}, [70, 71], [0, 60]),
        ("timestamp,pulse\n1700000000500,70\n", {}, [70], [1700000000.5]),
        ("time,pulse\n12:00:30 AM,70\n1:00 pm,71\n", {}, [70, 71], [30, 46800]),
        ("2024-01-01 02:00+02:00,70\n", {}, [70], pd.DatetimeIndex(["2024-01-01"])),
        ("01/02/2024,70\n", {"day_first": True}, [70], pd.DatetimeIndex(["2024-02-01"])),
        ("day,pulse\n01/02/2024,70\n", {"time": False}, [70], None),
    ],
)
def test_reading_and_time_columns_are_inferred(read_text, text, options, values, times):
    assert_readings_equal(read_text(text, **options), values, times)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,pulse\n01/01/2024,70\n01/02/2024,70\n", "line 3, column 'day': '01/02/2024' may have .* day_first="),
        ("13/01/2024,70\n01/13/2024,70\n", "line 2, .* not a date in the format of the rows above"),
        ("day,pulse\n2024-13-01,70\n", "line 2, .* not a date"),
        ("day,pulse\n2024-01-01,70\n2024-01-02,70\nTotal,140\n", "line 4, .* 'Total' is not a date"),
        ("day,pulse\n2024-01-01,70\n,71\n", "line 3, .* no time"),
        ("pulse\n70\nabout 71\n72\n", "line 3, .* 'about 71' is not a number"),
        ("pulse,steps\n70,1\n", "'pulse', 'steps' with column="),
        ("0,70\n60,71\n", "'1', '2' with column="),
        ("start,end,pulse\n2024-01-01,2024-01-02,70\n", "'start', 'end' with time="),
        ("when,pulse\n45304.41,70\n", "may be dates"),
        ("time,pulse\n23:59,70\n00:01,71\n", "pass midnight"),
        ("day,pulse\n", "no readings"),
    ],
)
def test_ambiguous_or_invalid_series_are_rejected(read_text, text, message):
    with pytest.raises(InvalidData, match=message):
        read_text(text)


def test_too_many_readings_are_rejected(read_text, monkeypatch):
    monkeypatch.setattr(limits, "MAX_READINGS", 2)
    with pytest.raises(TooComplex, match="more than 2 readings"):
        read_text("1\n2\n3\n")


def test_frames_parquet_and_sequences_are_read(tmp_path):
    frame = pd.DataFrame({"taken": TIMES, "pulse": VALUES})
    frame.set_index("taken").to_parquet(tmp_path / "pulse.parquet")
    zoned = frame.assign(taken=TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo"))
    for source in (
        frame,
        zoned,
        frame.set_index("taken"),
        pl.from_pandas(frame),
        pa.table(frame),
        tmp_path / "pulse.parquet",
    ):
        assert_readings_equal(read_series(source), VALUES, TIMES)
    assert read_series(zoned).time_at(0).hour == 9
    assert_readings_equal(read_series(VALUES), VALUES, None)


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_round_trip(cents, marks):
    texts = [f"{cent_count / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent_count in cents]
    assert read_series(pd.DataFrame({"cost": texts})).values.tolist() == [cent_count / 100 for cent_count in cents]


def test_corpus_series_match_pandas_and_numpy(corpus):
    for path in (corpus / "series").glob("*.csv"):
        assert_readings_equal(read_series(path), pd.read_csv(path)["value"], None)
    for path in (corpus / "series/raw").glob("*.txt"):
        times, values = np.loadtxt(path, delimiter=",", unpack=True)
        assert_readings_equal(read_series(path), values, times)
    oxygen = pd.read_csv(corpus / "series/raw/o2.2.csv", header=None, skipinitialspace=True)
    assert_readings_equal(read_series(corpus / "series/raw/o2.2.csv"), oxygen[0], pd.to_datetime(oxygen[1]))


def test_times_before_an_empty_column_are_not_readings(read_text):
    with pytest.raises(InvalidData, match="times and no readings; give column=1"):
        read_text("0,\n10,\n20,\n")
    assert read_text("0,\n10,\n20,\n", 1).values.tolist() == [0, 10, 20]
    assert read_text("71,\n70,\n75,\n").values.tolist() == [71, 70, 75]
