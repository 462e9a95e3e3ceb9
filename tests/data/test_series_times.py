"""The times of a series are read exactly, or the error names the argument that resolves the ambiguity."""

import ast
import re
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayeswatch as bw
from bayeswatch.data.tables import base


@pytest.fixture
def read_lines(tmp_path):
    def read(*lines, **options):
        (tmp_path / "series.csv").write_text("\n".join(lines) + "\n", encoding=options.get("encoding", "utf-8"))
        return bw.read_series(tmp_path / "series.csv", **options)

    return read


def list_times(readings):
    return [str(readings.time_at(index)) for index in range(len(readings))]


def parse_hints(error, name):
    """Return the value of each `name=…` that an error message recommends."""
    return [ast.literal_eval(text) for text in re.findall(rf"\b{name}=('[^']*'|\[.*?\]|{{.*?}})", str(error.value))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2025-05-19 13:05:00 -0800", "2025-05-19 13:05:00-08:00"),
        ("2025-05-19 13:05:00 GMT+1", "2025-05-19 13:05:00+01:00"),
        ("2025-05-19 13:05 UTC-3:30", "2025-05-19 13:05:00-03:30"),
        ("2025-05-19 13:05:00 CEST", "2025-05-19 13:05:00+02:00"),
        ("2025-05-19 13:05:00 Asia/Tokyo", "2025-05-19 13:05:00+09:00"),
        ("20250519T130500Z", "2025-05-19 13:05:00+00:00"),
        ("Mon May 19 2025 13:05:00 GMT+0200 (Central European Summer Time)", "2025-05-19 13:05:00+02:00"),
        ("Mon May 19 13:05:00 PDT 2025", "2025-05-19 13:05:00-07:00"),
        ("Mon 19/05/2025", "2025-05-19 00:00:00"),
        ("May 19th, 2025 at 1:05\u202fPM", "2025-05-19 13:05:00"),
        ("13:05 19.05.25", "2025-05-19 13:05:00"),
        ("20250519", "2025-05-19 00:00:00"),
        ("20250519130500", "2025-05-19 13:05:00"),
        ("13:05:00 GMT+1", str(12 * 3600 + 5 * 60.0)),
    ],
)
def test_timestamp_formats_preserve_local_time_and_offset(read_lines, text, expected):
    assert list_times(read_lines("taken;pulse", f"{text};70")) == [expected]


def test_fractional_seconds_in_one_row_do_not_move_it(read_lines):
    readings = read_lines("taken,pulse", "2025-05-19 13:05:00 UTC+01:00,70", "2025-05-19 13:06:00.5 UTC+01:00,71")
    assert readings.times.tolist() == [
        datetime(2025, 5, 19, 12, 5, tzinfo=UTC).timestamp() + delay for delay in (0, 60.5)
    ]


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d.%m.%y", "%m/%d/%Y", "%a %d/%m/%Y", "%d-%b-%y", "%B %d %Y"])
@pytest.mark.parametrize("clock_format", [" %H:%M:%S", ";%H:%M:%S", " %I:%M:%S %p", ";%I:%M:%S;%p"])
@pytest.mark.parametrize("offset_format", ["%z", " GMT%:z"])
def test_random_timestamps_round_trip(read_lines, monkeypatch, date_format, clock_format, offset_format):
    monkeypatch.setattr(base, "BATCH_CELLS", 64)
    generator = np.random.default_rng(0)
    zones = [timezone(timedelta(minutes=int(minutes))) for minutes in generator.integers(-22, 26, 40) * 30]
    expected = list(map(datetime.fromtimestamp, generator.integers(10**9, 2 * 10**9, 40).tolist(), zones, strict=True))
    if clock_format.endswith(";%p"):
        expected = [moment.replace(tzinfo=None) for moment in expected]
        offset_format = ""
    names = ["date", "time", "half"][: clock_format.count(";") + 1]
    rows = [f"{moment:{date_format}{clock_format}{offset_format}};70" for moment in expected]
    assert list_times(read_lines(";".join([*names, "pulse"]), *rows)) == list(map(str, expected))


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("Uhrzeit;Datum;Puls", "13:05;19.05.2025;70", {}),
        ("date;pulse;reading time", "2025-05-19;70;13:05", {}),
        ("date;time;half;pulse", "2025-05-19;1:05;PM;70", {}),
        ("date;time;duration;pulse", "2025-05-19 00:00:00;13:05;0:45;70", {}),
        ("date;taken;pulse", "2025-05-19;2025-05-19 13:05;70", {}),
        ("date;time;pulse", "2025-05-19;13:05;70", {"time": "date"}),
        ("date;time;pulse", "2025-05-19;13:05;70", {"time": ["time", "date"]}),
        ("date;time;pulse", "19.05.2025;13h05;70", {"time_format": "%d.%m.%Y %Hh%M"}),
        ("date;hour;pulse", "2025-05-19;1305;70", {"time": ["date", "hour"], "time_format": "%Y-%m-%d %H%M"}),
        ("taken;pulse", "25/05/19 1:05 PM;70", {"time_format": "%y/%m/%d"}),
        ("date;time;pulse", "45796;13:05;70", {"time_format": "excel"}),
        ("logged;time;pulse", "19~05~2025;13:05;70", {"time": "logged", "time_format": "%d~%m~%Y"}),
        ("year;month;day;time;pulse", "2025;5;19;13:05;70", {"time": [1, 2, 3, 4], "time_format": "%Y %m %d"}),
        ("when;pulse", "45796,545138889;70", {"time_format": "excel"}),
    ],
)
def test_dates_and_times_of_day_are_combined(read_lines, header, row, options):
    assert list_times(read_lines(header, row, **options)) == ["2025-05-19 13:05:00"]


def test_suggested_time_columns_include_the_time_of_day(read_lines):
    lines = ["Start_Date,Start_Time,End_Date,End_Time,Steps", "2025-05-19,23:58:00,2025-05-20,00:03:00,40"]
    with pytest.raises(bw.InvalidData) as error:
        read_lines(*lines)
    expected = [["2025-05-19 23:58:00"], ["2025-05-20 00:03:00"]]
    assert [list_times(read_lines(*lines, time=time)) for time in parse_hints(error, "time")] == expected
    assert [list_times(read_lines(*lines, time=time)) for time in ("Start_Date", "End_Time")] == expected


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (["25/03/30", "25/03/31"], ["2030-03-25", "2025-03-30"]),
        (["Tue 04/03/2025 8:00", "Wed 05/03/2025 8:00"], ["2025-03-04", "2025-04-03"]),
    ],
)
def test_ambiguous_dates_suggest_each_format(read_lines, dates, expected):
    lines = ["taken,pulse", *(f"{date},70" for date in dates)]
    with pytest.raises(bw.InvalidData, match=f"line 2, column 'taken': '{dates[0]}'") as error:
        read_lines(*lines)
    suggested_formats = parse_hints(error, "time_format")
    assert [
        list_times(read_lines(*lines, time_format=suggested))[0][:10] for suggested in suggested_formats
    ] == expected


def test_two_digit_years_are_last_if_dates_would_skip_decades(read_lines):
    assert list_times(read_lines("day,pulse", "31/03/25,70", "01/04/25,71"))[1] == "2025-04-01 00:00:00"
    with pytest.raises(bw.InvalidData, match="year first or last"):
        read_lines("day,pulse", "25/03/31,70", "25/04/01,71")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Tag;Puls", "2. Okt. 2025;70"], "line 2, column 'Tag': '2. Okt. 2025' is not a date"),
        (["jour;pouls", "2 août 2025;70"], "line 2, .* is not a date"),
        (["day;pulse", "2025-W05;70"], "line 2, .* is not a date"),
        (["day;pulse", "Dec 31 09:00;70", "Jan 01 09:00;71"], "line 2, .* has no year.*time=False"),
        (["day;pulse", "31.12.;70", "01.01.;71"], "line 2, .* has no year"),
        (["day;pulse", "2025-05-19 09:00Z;70", "2025-05-19 10:00;71"], "line 3, .* has no UTC offset"),
        (["day;pulse", "2025-05-19;70", "20 May 2025;71"], "line 3, .* format of the rows above"),
        (["day;pulse", "2025-05-19 09:00 IST;70"], "line 2, .* is not a date"),
        (["time;pulse", "09:00;70", "17:00;71", "08:30;72"], "line 4, .* may pass midnight"),
        (["time;pulse", "17:00;70", "09:00;71"], "line 3, .* may pass midnight"),
        (["date;hour;pulse", "2025-05-19;17;70"], r"give time=\['date', 'hour'\]"),
        (["year;month;day;pulse", "2025;5;19;70"], "with time_format='%Y %m %d'"),
        (["date;time;pulse", "45796;09:00;70", "45795;10:00;71"], r"may hold the dates; give time=\['date', 'time'\]"),
        (["logged;pulse", "1747660000;70", "1747650000;71"], "may be times; give time='logged'"),
        (["day;pulse", "3;70", "2;71", "1;72"], "may be times"),
    ],
)
def test_times_are_never_dropped_or_guessed(read_lines, lines, message):
    with pytest.raises(bw.InvalidData, match=message):
        read_lines(*lines, column=lines[0].split(";")[-1])


@pytest.mark.parametrize("time_format", ["%d/%m", "%Y-%M-%d", "%Y-%m-%d %I:%M", "dd/mm/yyyy", "%Y-%m-%d %Q", 7])
def test_invalid_time_formats_are_rejected(read_lines, time_format):
    with pytest.raises(bw.InvalidData, match=r"^time_format"):
        read_lines("day,pulse", "2025-05-19,70", time_format=time_format)


@pytest.mark.parametrize(
    ("name", "keys", "minutes"),
    [
        ("subject", ["Eve", "Max"], [0, 1]),
        ("Id", [17, 17, 23, 23], [0, 1, 2, 3]),
        ("metric", ["pulse", "oxygen", "pulse"], [0, 1, 2]),
        ("Messung", ["Puls", "Gewicht", "Puls", "Gewicht"], [0, 0, 1, 1]),
        ("Tier", ["Bella", "Bella", "Lotte", "Lotte"], [0, 2, 1, 3]),
    ],
)
def test_several_series_are_rejected_until_one_is_selected(read_lines, name, keys, minutes):
    rows = [f"{key},2025-05-19 09:0{minute},{row}" for row, (key, minute) in enumerate(zip(keys, minutes, strict=True))]
    lines = [f"{name},taken,value", *rows]
    with pytest.raises(bw.InvalidData, match=f"column '{name}': the table may hold several series") as error:
        read_lines(*lines, column="value")
    selected = read_lines(*lines, where=parse_hints(error, "where")[0])
    assert selected.values.tolist() == [row for row, key in enumerate(keys) if key == keys[0]]
    assert len(read_lines(*lines, ignore=name)) == len(keys)


def test_annotations_and_row_identifiers_are_not_series(read_lines):
    rows = [f"r{row},Eve,2025-05-19 09:0{row},{activity},70" for row, activity in enumerate(["rest", "walk"] * 3)]
    assert list_times(read_lines("id,patient,taken,activity,pulse", *rows[::-1], time=["taken"]))[0].endswith("05:00")


def test_selected_rows_keep_their_line_numbers(read_lines, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 6)
    lines = [
        "type,day,value",
        "sleep,2025-05-19,deep",
        "sleep,2025-05-20,light",
        "pulse,2025-05-20,70",
        "pulse,soon,71",
    ]
    assert read_lines(*lines[:-1], where={"type": "pulse"}).values.tolist() == [70]
    with pytest.raises(bw.InvalidData, match=r"line 5, .*'soon'"):
        read_lines(*lines, where={"type": "pulse"})
    with pytest.raises(bw.InvalidData, match="did you mean 'pulse'"):
        read_lines(*lines, where={"type": "puls"})


def test_every_kind_of_index_and_column_keeps_the_local_clock():
    times = pd.date_range("2025-03-08 23:00", periods=3, freq="12h", tz="America/Denver")
    frame = pd.DataFrame({"taken": times, "pulse": [70.0, 71.0, 72.0]})
    text_indexed = frame.astype({"taken": str}).set_index("taken")
    for source in (
        pl.from_pandas(frame),
        frame.astype({"taken": object}),
        frame.assign(ward="A").set_index(["ward", "taken"]),
        text_indexed,
        text_indexed["pulse"],
    ):
        assert list_times(bw.read_series(source)) == list(map(str, times))


def test_text_options_are_applied(read_lines):
    readings = read_lines("день~пульс", "2025-05-19~70", column="пульс", encoding="cp1251", separator="~")
    assert (readings.values.tolist(), list_times(readings)) == ([70], ["2025-05-19 00:00:00"])


def test_corpus_exports_match_pandas(corpus):
    path = corpus / "wearables/apple_watch_steps.csv.gz"
    frame = pd.read_csv(path)
    expected = bw.Readings(frame["Steps"], pd.to_datetime(frame["Start_Date"] + " " + frame["Start_Time"]))
    for time in ("Start_Date", ["Start_Date", "Start_Time"]):
        np.testing.assert_array_equal(bw.read_series(path, time=time).times, expected.times)


def test_corpus_defects_end_with_the_newest_reading_or_raise(corpus):
    newest_values = {}
    for path in (corpus / "defects").glob("series_*.csv"):
        try:
            readings = bw.read_series(path)
        except bw.InvalidData:
            continue
        newest_values[path.stem] = readings.values[readings.times.argmax()]
    assert set(newest_values.values()) == {150}
    assert "series_two_people" not in newest_values


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("bedtime", ["22:30", "00:15", "23:10"]),
        ("active_time", ["1:30", "0:45", ""]),
        ("time_in_bed", ["8:30", "7:45", "25:00"]),
        ("time", ["31", "45", "28"]),
        ("note", ["took 2 at 8:30", "", ""]),
        ("observation", ["tired", "", "dizzy"]),
        ("unit", ["bpm", "BPM", "bpm"]),
    ],
)
def test_extra_column_does_not_change_daily_readings(read_lines, name, cells):
    rows = [f"2026-03-0{index + 1},{70 + index},{cell}" for index, cell in enumerate(cells)]
    readings = read_lines(f"date,pulse,{name}", *rows, column="pulse")
    assert list_times(readings) == [f"2026-03-0{day} 00:00:00" for day in (1, 2, 3)]


def test_distant_clock_column_orders_repeated_dates(read_lines):
    readings = read_lines("date,pulse,woke", "2026-03-01,150,14:00", "2026-03-01,70,06:00")
    assert list_times(readings) == ["2026-03-01 14:00:00", "2026-03-01 06:00:00"]


@pytest.mark.parametrize(
    ("name", "cells"), [("Hora", ["20.30", "08.00"]), ("clock", ["2030", "800"]), ("slot", ["PM", "AM"])]
)
def test_unrecognised_times_of_repeated_dates_are_an_error(read_lines, name, cells):
    with pytest.raises(bw.InvalidData, match=f"column '{name}': this column may hold the time of day"):
        read_lines(f"date,{name},pulse", *(f"2026-03-01,{cell},70" for cell in cells), column="pulse")


def test_unrecognised_dates_under_a_date_name_are_an_error(read_lines):
    with pytest.raises(bw.InvalidData, match="'3 ene' may be times"):
        read_lines("fecha,pulso", "3 ene,150", "2 ene,70")


@pytest.mark.parametrize(("name", "values"), [("day", [1, 2, 5]), ("steps", [30_000, 31_000, 35_000])])
def test_ascending_integers_that_are_not_seconds_are_not_times(read_lines, name, values):
    assert read_lines(f"{name},pulse", *(f"{number},70" for number in values), column="pulse").times is None


def test_descending_day_indices_are_an_error(read_lines):
    with pytest.raises(bw.InvalidData, match="sort the rows oldest first"):
        read_lines("day,pulse", "5,150", "2,71", "1,70", column="pulse")


@pytest.mark.parametrize("name", ["Pat", "patient_initials", "Patient Ref", "study_id", "volunteer"])
def test_alternating_subjects_are_an_error(read_lines, name):
    rows = [f"2026-03-0{index + 1},{'AB'[index % 2]},{70 + index}" for index in range(4)]
    with pytest.raises(bw.InvalidData, match="several series") as error:
        read_lines(f"date,{name},pulse", *rows)
    (where,) = parse_hints(error, "where")
    assert read_lines(f"date,{name},pulse", *rows, where=where).values.tolist() == [70, 72]


def test_subject_named_once_per_block_is_an_error(read_lines):
    with pytest.raises(bw.InvalidData, match="fill in its missing values and select one"):
        read_lines("patient,date,pulse", "Ann,2026-03-01,70", ",2026-03-02,150", "Bob,2026-03-01,60")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["day,pulse", "01/02/2024,70"], ("time_format", "day_first", "time")),
        (["start,end,pulse", "2024-01-01,2024-01-02,70"], ("time",)),
        (["patient,date,pulse", "Ann,2026-03-01,70", "Bob,2026-03-01,60"], ("where", "ignore")),
        (["date,pulse", '2026-03-01,"1,200"'], ("decimal",)),
    ],
)
def test_an_error_carries_the_parameters_that_it_recommends(read_lines, lines, expected):
    with pytest.raises(bw.InvalidData) as error:
        read_lines(*lines)
    assert error.value.parameters == expected
