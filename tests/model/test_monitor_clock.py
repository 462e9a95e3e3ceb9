"""Monitors on the local clock: time zones, aggregates, unfinished periods and the age of a series."""

import copy
import json
import pickle
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayeswatch as bw
from bayeswatch.anomaly_detection.detectors import (
    Autoregression,
    InterQuartileRange,
    LevelShift,
    Persist,
    Seasonal,
    Threshold,
    VolatilityShift,
)

ZONES = ["America/Los_Angeles", "Europe/London", "Australia/Adelaide", "America/Havana", "Asia/Kolkata"]
ANY_VALUE = Threshold(high=1e9)


def generate_rhythm(start, end, zone):
    times = pd.date_range(start, end, freq="h", tz=zone, inclusive="left")
    is_awake = (times.hour >= 7) & (times.hour < 22)
    return pd.Series(60 + 30 * is_awake + np.random.default_rng(0).uniform(-1, 1, len(times)), times)


def generate_steps(day_count):
    times = pd.date_range("2025-05-01", periods=24 * day_count, freq="h")
    times = times[times.hour >= 8]
    return pd.Series(np.random.default_rng(0).integers(400, 800, len(times)), times)


FORMS = {
    "pandas": lambda series: series,
    "polars": lambda series: bw.Readings(series.to_numpy(), pl.from_pandas(series.index.to_series())),
    "datetimes": lambda series: list(zip(series.index.to_pydatetime(), series, strict=True)),
    "text": lambda series: [(time.isoformat(), value) for time, value in series.items()],
}


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("every", [None, "1h"])
@pytest.mark.parametrize(("fitted_month", "later"), [("2025-02", "2025-04-20"), ("2025-09", "2025-11-20")])
def test_a_fitted_cycle_follows_both_clock_changes(zone, form, every, fitted_month, later):
    series = generate_rhythm(f"{fitted_month}-01", later, zone)
    monitor = bw.Monitor([Seasonal(24)], every=every).fit(FORMS[form](series[fitted_month:fitted_month]))
    monitor = bw.Monitor.from_dict(json.loads(json.dumps(monitor.to_dict())))
    for part in (series, series[-72:]):
        verdict = monitor.check(FORMS[form](part))
        assert verdict.detections[0].decided.all()
        assert not verdict.flags.any()
    series.iloc[-1] += 10
    assert monitor.check(FORMS[form](series)).anomalous is True


@pytest.mark.parametrize("detector", [Seasonal(24), Seasonal(), Seasonal(168), Autoregression(3, 24)], ids=repr)
@pytest.mark.parametrize(("start", "end"), [("2025-02-01", "2025-03-14"), ("2025-10-01", "2025-11-07")])
def test_a_detector_that_is_not_fitted_follows_a_clock_change(detector, start, end):
    detection = detector.detect(generate_rhythm(start, end, "America/Los_Angeles"))
    assert detection.decided[72:].all()
    assert not detection.flags.any()


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Europe/Paris"])
def test_a_cycle_keeps_its_phase_between_utc_and_a_local_clock(zone):
    series = generate_rhythm("2025-02-01", "2025-04-20", zone)
    utc = series.tz_convert("UTC")
    assert not Seasonal(24).fit(series[:600]).detect(utc).flags.any()
    assert not Seasonal(24).fit(utc[:600]).detect(series[600:800]).flags.any()
    for form in (utc, utc.tz_localize(None), bw.Readings(utc.to_numpy(), utc.index.as_unit("s").asi8)):
        assert not bw.Monitor([Seasonal(24)], timezone=zone).check(form).flags.any()


@pytest.mark.parametrize("zone", ZONES)
def test_days_are_cut_at_local_midnight(zone):
    times = pd.date_range("2025-03-01", "2025-11-10", freq="h", tz=zone, inclusive="left")
    series = pd.Series(np.random.default_rng(0).random(len(times)), times)
    expected = series.groupby(times.date).transform("mean")
    for form in FORMS.values():
        np.testing.assert_allclose(
            bw.Monitor([ANY_VALUE], every="1d").check(form(series)).detections[0].scores, expected
        )


@pytest.mark.parametrize("aggregate", ["mean", "sum", "min", "max", "median", "count", 0.1])
@pytest.mark.parametrize("every", ["30min", "1h", "1d"])
def test_aggregates_are_those_of_pandas(aggregate, every):
    times = pd.date_range("2025-10-29", "2025-11-05", freq="2min", tz="America/Los_Angeles", inclusive="left")
    random = np.random.default_rng(0)
    series = pd.Series(random.random(len(times)), times).mask(random.random(len(times)) < 0.2)
    groups = series.groupby(times.date if every == "1d" else times.tz_convert("UTC").floor(every))
    expected = groups.transform(aggregate) if isinstance(aggregate, str) else groups.transform("quantile", aggregate)
    monitor = bw.Monitor([ANY_VALUE], every=every, aggregate=aggregate, timezone="America/Los_Angeles")
    scores = monitor.check(series.tz_convert("UTC")).detections[0].scores
    np.testing.assert_allclose(scores, expected.where(series.notna()))


def test_iso_text_keeps_each_offset():
    series = generate_rhythm("2025-11-01", "2025-11-04", "America/Los_Angeles")
    texts = [time.isoformat() for time in series.index]
    offsets = [time.utcoffset().total_seconds() for time in series.index]
    for readings in (
        bw.Readings(series, series.index),
        bw.Readings(series, texts),
        bw.Readings(series, series.index.tz_convert(None), utc_offsets=offsets),
    ):
        assert readings.calendar.to_iso(readings.times) == texts
        assert [readings.time_at(index).isoformat() for index in range(len(texts))] == texts
    with pytest.raises(bw.InvalidData, match="utc_offsets must be 73 numbers"):
        bw.Readings(series, texts, utc_offsets=[0])


def test_two_days_of_few_steps_are_anomalous():
    monitor, steps = bw.example("covid").monitors["steps"], generate_steps(30)
    assert monitor.check(steps, as_of=steps.index[-1]).anomalous is False
    steps = pd.concat([steps, pd.Series(60, pd.to_datetime(["2025-05-31 12:00", "2025-06-01 12:00"]))])
    assert monitor.check(steps, as_of=steps.index[-1]).anomalous is True


def test_counts_are_summed_although_their_mean_is_usual():
    steps = generate_steps(30)
    steps = steps[(steps.index < "2025-05-29") | (steps.index.hour == 23)]
    assert bw.example("covid").monitors["steps"].check(steps, as_of="2025-05-31").anomalous is True


@pytest.mark.parametrize("detector", [InterQuartileRange(), Threshold(low=5000), Persist(c=6), LevelShift(2)], ids=repr)
@pytest.mark.parametrize("as_of", [None, "2025-05-30T09:00", "2025-05-30T11:00", "2025-05-30"])
def test_an_unfinished_day_is_not_compared_with_complete_ones(detector, as_of):
    steps = generate_steps(30)["2025-05-01 21:00":"2025-05-30 09:00"]
    verdict = bw.Monitor([detector], every="1d", aggregate="sum").check(steps, as_of=as_of)
    assert (verdict.anomalous, verdict.flags.any()) == (False, False)
    assert "29 May 2025" in verdict.sentence


def test_a_day_is_finished_once_as_of_has_passed_it():
    steps, monitor = generate_steps(30), bw.Monitor([Threshold(low=5000)], every="1d", aggregate="sum")
    assert monitor.check(steps[:"2025-05-30 09:00"], as_of="2025-05-31T06:00").anomalous is True
    totals = pd.Series([9000, 9000, 60], pd.date_range("2025-05-01", periods=3))
    assert monitor.check(totals).anomalous is True
    assert monitor.check(totals, as_of="2025-05-03T10:00").anomalous is False


@pytest.mark.parametrize(("aggregate", "value"), [("sum", 50_000), ("max", 50_000), ("min", -50_000)])
def test_an_unfinished_day_fires_once_it_cannot_return_to_normal(aggregate, value):
    steps = generate_steps(30)[:"2025-05-30 08:00"]
    steps.iloc[-1] = value
    verdict = bw.Monitor([InterQuartileRange()], every="1d", aggregate=aggregate).check(steps)
    assert (verdict.anomalous, verdict.latest.value) == (True, value)
    assert "30 May 2025" in verdict.sentence


def test_old_readings_are_dated_and_leave_the_covid_example_undecided():
    series = generate_rhythm("2019-06-01", "2019-06-22", None)
    assert str(bw.Monitor([InterQuartileRange()], 24, every="1h").check(series)).startswith(
        "The series is normal: nothing unusual in the readings from 21 June 2019 at 00:00 to 21 June 2019 at 23:00."
    )
    net = bw.example("covid")
    by_date = series.groupby(series.index.date).sum()
    for readings in (series, by_date, bw.Readings(series.to_numpy(), series.index.as_unit("s").asi8)):
        verdicts = bw.detect_anomalies(net, dict.fromkeys(net.monitors, readings))
        assert [verdict.anomalous for verdict in verdicts.values()] == [None] * 3
        assert all("21 June 2019" in verdict.sentence for verdict in verdicts.values())
    assert bw.detect_anomalies(net, {"heart_rate": series}, as_of="2019-06-22")["heart_rate"].anomalous is False


@pytest.mark.parametrize(
    ("as_of", "expected"),
    [
        (datetime(2025, 3, 14, 11), True),
        (datetime(2025, 3, 14, 11, 1), None),
        (datetime(2025, 3, 14, 2, tzinfo=UTC), True),
        (np.datetime64("2025-03-14T02:00"), True),
        (pd.Timestamp("2025-03-14T09:30+09:00"), False),
        (date(2025, 3, 14), True),
        ("2025-03-14", True),
        ("2025-03-13", None),
        ("2025-03-15", None),
        (datetime(2025, 3, 14, 1, tzinfo=UTC).timestamp(), True),
        (None, None),
    ],
)
def test_max_age_counts_back_from_as_of_and_later_readings_are_ignored(as_of, expected):
    series = {"2025-03-14T09:00+09:00": 70, "2025-03-14T10:00+09:00": 150}
    verdict = bw.Monitor([Threshold(high=120)], max_age="1h").check(series, as_of=as_of)
    assert (verdict.anomalous, len(verdict.flags)) == (expected, 2)


def test_a_series_without_dates_has_an_age_only_in_its_own_seconds():
    monitor = bw.Monitor([Threshold(high=120)], max_age=60)
    for as_of in (None, "2025-03-14", 1.7e9):
        assert monitor.check([150], as_of=as_of).anomalous is True
        assert monitor.check({5: 150}, as_of=as_of).anomalous is True
    assert [monitor.check({5: 150}, as_of=as_of).anomalous for as_of in (4, 65, 66)] == [None, True, None]


@pytest.mark.parametrize("as_of", ["yesterday", "", np.nan, True, [1], np.datetime64("NaT", "s"), pd.NaT, object()])
def test_an_invalid_as_of_is_rejected(as_of):
    with pytest.raises(bw.InvalidEvidence, match="as_of must be"):
        bw.detect_anomalies(bw.example("covid"), {}, as_of=as_of)


def test_an_aggregate_is_not_called_a_reading():
    verdict = bw.Monitor([Threshold(high=100)], every="1h").check({0: 70, 3600: 150, 3700: 70})
    assert "in the last hour of the series" in verdict.sentence
    assert "value is 110, the mean of the hour that ends with reading number 3 of 3." in verdict.sentence
    verdict = bw.Monitor([Threshold(high=100)], every="1d", aggregate=0.5).check(
        {"2025-03-14T23:00-07:00": 150, "2025-03-14T01:00-07:00": 70}
    )
    assert "value is 110, the 50% quantile of the day of 14 March 2025." in verdict.sentence


def test_monitors_and_verdicts_survive_copying():
    monitor = bw.Monitor(
        [ANY_VALUE], every="1d", aggregate=0.1, timezone="Asia/Tokyo", max_age=timedelta(2), anomalous_state=2
    )
    assert bw.Monitor.from_dict(json.loads(json.dumps(monitor.to_dict()))) == monitor
    series = FORMS["text"](generate_rhythm("2025-03-01", "2025-03-12", "America/Los_Angeles"))
    verdict = replace(monitor.check(series, as_of="2025-03-13"), conflicting_finding="oxygen=low")
    for duplicate in (pickle.loads(pickle.dumps(verdict)), copy.deepcopy(verdict)):
        assert duplicate.to_dict() == verdict.to_dict()
        assert "the finding oxygen=low" in duplicate.sentence


@pytest.mark.parametrize(
    "arguments",
    [
        *({"aggregate": value} for value in ("total", 1.5, None, True)),
        *({"timezone": value} for value in ("Paris", "Europe", "", 1)),
        {"max_age": "soon"},
        {"anomalous_state": ["low"]},
    ],
)
def test_an_invalid_argument_is_named(arguments):
    with pytest.raises(bw.InvalidNetwork, match=f"{next(iter(arguments))} is"):
        bw.Monitor([ANY_VALUE], **arguments)


@given(
    pairs=st.lists(st.tuples(st.integers(0, 200), st.floats() | st.sampled_from([0.0, 1.0, 50.0])), max_size=80),
    every=st.sampled_from([None, "1h", "5h", "1d"]),
    aggregate=st.sampled_from(["mean", "sum", "min", "max", "count", 0.3]),
    as_of_hour=st.none() | st.integers(-5, 250),
)
def test_any_series_gets_a_verdict(pairs, every, aggregate, as_of_hour):
    start = datetime(2025, 10, 22, tzinfo=UTC).timestamp()
    detectors = [Threshold(0, 9), InterQuartileRange(), Seasonal(), Seasonal(3, trend=True), Autoregression(1, 24)]
    detectors += [LevelShift((2, 1)), VolatilityShift(2), Seasonal(trend=True)]
    monitor = bw.Monitor(detectors, 2, "any", every, 2, aggregate, "Europe/Paris", "1d")
    readings = bw.Readings([value for _, value in pairs], [start + 3600 * hour for hour, _ in pairs])
    verdict = monitor.check(readings, as_of=None if as_of_hour is None else start + 3600 * as_of_hour)
    assert (
        json.loads(json.dumps(verdict.to_dict(), allow_nan=False))["readings"] == len(verdict.to_frame()) == len(pairs)
    )
    assert len(verdict.fired) + len(verdict.quiet) + len(verdict.undecided) == len(detectors)


def test_real_step_records_alarm_on_two_idle_days_and_seldom_otherwise(corpus):
    table = pd.read_csv(corpus / "wearables/fitbit_steps.csv.gz", parse_dates=["datetime"])
    steps, monitor = table.set_index("datetime")["steps"], bw.example("covid").monitors["steps"]
    mornings = pd.date_range("2025-03-01 10:00", "2025-08-28 10:00")
    assert sum(monitor.check(steps, as_of=morning).anomalous is True for morning in mornings) < 0.05 * len(mornings)
    steps = pd.concat([steps, pd.Series(20, pd.date_range("2025-08-29 04:00", periods=6, freq="8h"))])
    assert monitor.check(steps, as_of=steps.index[-1]).anomalous is True


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_the_newest_of_readings_with_one_date_is_the_latest(step):
    readings = [("2025-03-01", 70), ("2025-03-02", 71), ("2025-03-02", 72), ("2025-03-02", 150)][::step]
    assert bw.Monitor([bw.detectors.Threshold(high=120)]).check(readings).anomalous
