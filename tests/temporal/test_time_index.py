"""Dated rows count as consecutive steps only if they are evenly spaced."""

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw

LEVEL = bw.dynamic({"x": bw.normal(0, 10)}, {"x": bw.normal(0, 1, {"x[t-1]": 0.9}), "y": bw.normal(0, 1, {"x": 1})})
DAYS = pd.date_range("2026-03-02", periods=40)
COMPLETE = bw.sample_sequences(LEVEL, 40, seed=0)[["y"]]
PRESENT_ROWS = np.delete(np.arange(40), [3, 4, 5, 20, 38])
PADDED = COMPLETE.iloc[PRESENT_ROWS].reindex(COMPLETE.index)

DATED = {
    "index": lambda frame, days: frame.set_axis(days),
    "zoned": lambda frame, days: frame.set_axis(days.tz_localize("Europe/Paris")),
    "periods": lambda frame, days: frame.set_axis(days.to_period("D")),
    "level": lambda frame, days: frame.set_axis(pd.MultiIndex.from_product([["a"], days])),
    "column": lambda frame, days: frame.assign(born=DAYS[0], day=days),
    "text": lambda frame, days: frame.assign(note="fine", day=days.strftime("%d/%m/%Y")),
    "jittered": lambda frame, days: frame.assign(woke=days + pd.to_timedelta(np.arange(len(days)) % 3, "h")),
}


@pytest.mark.parametrize("add_dates", DATED.values(), ids=DATED)
def test_skipped_steps_raise_or_are_counted(add_dates):
    np.testing.assert_array_equal(bw.track(LEVEL, add_dates(COMPLETE, DAYS)), bw.track(LEVEL, COMPLETE))
    frame = add_dates(COMPLETE.iloc[PRESENT_ROWS], DAYS[PRESENT_ROWS])
    with pytest.raises(bw.InvalidData, match=r"row 3.*it is (4|3.9)D after the row before it.*give every='1D'"):
        bw.track(LEVEL, frame)
    expected = bw.track(LEVEL, PADDED, smooth=True, ahead=2).iloc[[*PRESENT_ROWS, 40, 41]]
    np.testing.assert_allclose(bw.track(LEVEL, frame, smooth=True, ahead=2, every="1D"), expected)
    np.testing.assert_array_equal(bw.track(LEVEL, frame, every="row"), bw.track(LEVEL, COMPLETE.iloc[PRESENT_ROWS]))


def test_skipped_steps_are_counted_per_sequence():
    herd = pd.concat(
        {"a": COMPLETE.assign(day=DAYS).iloc[PRESENT_ROWS], "b": COMPLETE.assign(day=DAYS)[::2]}, names=["cow", "row"]
    )
    herd = herd.sort_values("day", kind="stable")
    with pytest.raises(bw.InvalidData, match=r"at the same time as the row before it.*sequence="):
        bw.track(LEVEL, herd)
    actual = bw.track(LEVEL, herd, "x", sequence="cow", every="1D")
    assert actual.loc["b", "step"].tolist() == list(range(0, 40, 2))
    np.testing.assert_allclose(actual.loc["a", "x.mean"], bw.track(LEVEL, PADDED)["x.mean"][PRESENT_ROWS])
    log_likelihoods = bw.sequence_log_likelihood(LEVEL, herd, by_step=True, sequence="cow", every="1D")
    np.testing.assert_allclose(
        log_likelihoods[actual.cow == "a"], bw.sequence_log_likelihood(LEVEL, PADDED, by_step=True)[PRESENT_ROWS]
    )


def test_forecasts_are_dated_after_skipped_steps():
    frame = COMPLETE[:3].set_axis(pd.DatetimeIndex(["2026-03-25", "2026-03-26", "2026-03-28"], tz="Europe/Paris"))
    assert bw.track(LEVEL, frame, every="1D", ahead=2).index[-1] == pd.Timestamp("2026-03-30", tz="Europe/Paris")


@pytest.mark.parametrize("spacing", ["MS", "ME", "B", "W", "YS", "15min"])
def test_calendar_frequencies_count_as_evenly_spaced(spacing):
    dates = pd.date_range("2020-01-01", periods=40, freq=spacing)
    for column in (dates, dates.strftime("%m/%d/%Y %H:%M"), dates.strftime("%d.%m.%Y %H:%M")):
        np.testing.assert_array_equal(bw.track(LEVEL, COMPLETE.assign(taken=column)), bw.track(LEVEL, COMPLETE))


def test_misordered_row_late_in_a_file_is_located(tmp_path):
    days = pd.date_range("2020-01-01", periods=500)[[*range(400), 401, 400, *range(402, 500)]]
    pd.DataFrame({"day": days, "y": 1.5}).to_csv(tmp_path / "days.csv", index=False)
    with pytest.raises(bw.InvalidData, match=r"line 403: by the column 'day', it is earlier"):
        bw.track(LEVEL, tmp_path / "days.csv")


def test_every_requires_dates_and_one_row_per_step():
    with pytest.raises(bw.InvalidData, match="needs the rows' dates"):
        bw.track(LEVEL, COMPLETE, every="1D")
    with pytest.raises(bw.InvalidData, match="it is 1D after the row before it, but a step is 7D"):
        bw.track(LEVEL, COMPLETE.set_axis(DAYS), every="7D")
    with pytest.raises(bw.TooComplex, match="MAX_STEPS"):
        bw.track(LEVEL, COMPLETE.set_axis(DAYS), every="1ms")


def test_learning_counts_skipped_steps():
    frame = COMPLETE.assign(day=DAYS.strftime("%Y-%m-%d")).iloc[PRESENT_ROWS]
    graph = bw.Graph(["y", "y[t-1]"], [("y[t-1]", "y")])
    with pytest.raises(bw.InvalidData, match="give every='1D'"):
        bw.fit(graph, frame)
    assert bw.fit(graph, frame, every="1D") == bw.fit(graph, PADDED)
    assert bw.learn(frame, lags=1, every="1D") == bw.learn(PADDED, lags=1)


def test_numbered_rows(tmp_path):
    frame = COMPLETE.assign(Week=np.arange(40) + 1).iloc[PRESENT_ROWS]
    frame.to_csv(tmp_path / "weeks.csv", index=False)
    for data in (frame, frame.set_index("Week"), tmp_path / "weeks.csv"):
        with pytest.raises(bw.InvalidData, match="it is 4 after the row before it, but a step is 1; give every=1 "):
            bw.track(LEVEL, data)
        np.testing.assert_allclose(bw.track(LEVEL, data, every=1), bw.track(LEVEL, PADDED).iloc[PRESENT_ROWS])
    with pytest.raises(bw.InvalidData, match="earlier than the row before it"):
        bw.track(LEVEL, frame[::-1])
    cycling = COMPLETE.assign(day=np.arange(40) % 7, time="noon")
    np.testing.assert_array_equal(bw.track(LEVEL, cycling), bw.track(LEVEL, COMPLETE))
    assert bw.learn(frame, lags=1, every=1) == bw.learn(PADDED, lags=1)


def test_ambiguous_dates_count_no_steps():
    with pytest.raises(bw.InvalidData, match="the day or the month first"):
        bw.track(LEVEL, COMPLETE[:3].assign(on=["01/03/2026", "02/03/2026", "04/03/2026"]), every="1D")


def test_numeric_every_does_not_set_the_frequency_of_a_datetime_index():
    dbn = bw.dynamic({}, {"x": bw.normal(0, 1)})
    frame = pd.DataFrame({"week": [1, 2, 3], "x": [0.5, 0.1, 0.2]}, pd.date_range("2026-01-05", periods=3, freq="7D"))
    assert bw.track(dbn, frame, every=1, ahead=1).index[-1] == pd.Timestamp("2026-01-26")
