"""The format of a table neither drops nor adds steps."""

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw

LEVEL = bw.dynamic({"x": bw.normal(0, 10)}, {"x": bw.normal(0, 1, {"x[t-1]": 0.9}), "y": bw.normal(0, 1, {"x": 1})})
GRAPH = bw.Graph(["y", "y[t-1]"], [("y[t-1]", "y")])
COMPLETE = bw.sample_sequences(LEVEL, 30, seed=0)[["x", "y"]].round(3)
PRESENT_ROWS = np.delete(np.arange(30), [3, 4, 5, 20])
INCOMPLETE = COMPLETE.iloc[PRESENT_ROWS]
PADDED = INCOMPLETE.reindex(COMPLETE.index)
HOURS = pd.date_range("2026-03-30 20:00", periods=30, freq="h")
DAYS = pd.date_range("2026-03-01", periods=30)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "steps.csv"


@pytest.mark.parametrize("columns", [["x", "y"], ["y"]])
def test_blank_rows_are_steps(path, columns):
    frame = PADDED[columns]
    path.write_text(frame.to_csv(index=False).replace('""', ""))
    np.testing.assert_allclose(bw.track(LEVEL, path), bw.track(LEVEL, frame))
    assert bw.fit(GRAPH, path) == bw.fit(GRAPH, frame)
    assert bw.learn(path, lags=1) == bw.learn(frame, lags=1)


def test_blank_rows_among_dated_rows_add_no_step(path):
    lines = COMPLETE.assign(day=DAYS).to_csv(index=False).splitlines()
    path.write_text("\n".join([*lines[:4], ",,", *lines[4:]]))
    np.testing.assert_allclose(bw.track(LEVEL, path), bw.track(LEVEL, COMPLETE))


@pytest.mark.parametrize("days", [DAYS, np.arange(30)])
@pytest.mark.parametrize("seed", range(20))
def test_blank_rows_between_times_lose_no_step(path, days, seed):
    generator = np.random.default_rng(seed)
    rows = np.cumsum(generator.integers(1 + seed % 2, 4, size=generator.integers(2, 8)))
    frame = COMPLETE.assign(day=days).iloc[rows].reindex(range(rows[0], rows[-1] + 1))
    frame.to_csv(path, index=False)
    try:
        result = bw.track(LEVEL, path)
    except bw.InvalidData:
        result = bw.track(LEVEL, path, every="1D" if days is DAYS else 1)
        np.testing.assert_allclose(result, bw.track(LEVEL, frame).loc[rows])
    else:
        np.testing.assert_allclose(result, bw.track(LEVEL, frame))


def test_blank_rows_are_allowed_only_between_sequences(path):
    path.write_text("cow,y\na,1.5\na,2.5\n,\nb,3.5\n")
    assert bw.track(LEVEL, path, sequence="cow")["step"].tolist() == [0, 1, 0]
    path.write_text("cow,y\na,1.5\n,\na,2.5\nb,3.5\n")
    with pytest.raises(bw.InvalidData, match=r"line 3, .*must name its sequence"):
        bw.track(LEVEL, path, sequence="cow")


def test_a_missing_date_hides_no_skipped_step():
    days = pd.Series(DAYS[PRESENT_ROWS], PRESENT_ROWS).mask(PRESENT_ROWS == 6)
    with pytest.raises(bw.InvalidData, match=r"row 3.*has no time here"):
        bw.track(LEVEL, INCOMPLETE.assign(day=days)[:10])
    dated = PADDED.assign(day=DAYS.where(PADDED["y"].notna()))
    np.testing.assert_array_equal(bw.track(LEVEL, dated), bw.track(LEVEL, PADDED))


TIMED = {
    "date and clock": lambda frame, times: frame.assign(clock=times.strftime("%H:%M"), date=times.strftime("%d.%m.%Y")),
    "clock alone": lambda frame, times: frame.assign(clock=times.strftime("%I:%M %p")),
    "weekday": lambda frame, times: frame.assign(taken=times.strftime("%a %d/%m/%Y %H:%M")),
    "text index": lambda frame, times: frame.set_axis(times.astype(str)),
    "duration index": lambda frame, times: frame.set_axis(times - times[0]),
}


@pytest.mark.parametrize("add_times", TIMED.values(), ids=TIMED)
def test_skipped_hours_are_detected_in_any_format(add_times):
    np.testing.assert_array_equal(bw.track(LEVEL, add_times(COMPLETE, HOURS)), bw.track(LEVEL, COMPLETE))
    frame = add_times(INCOMPLETE, HOURS[PRESENT_ROWS])
    with pytest.raises(bw.InvalidData, match=r"row 3.*it is 4h after the row before it.*give every='1h'"):
        bw.track(LEVEL, frame)
    np.testing.assert_allclose(bw.track(LEVEL, frame, every="1h"), bw.track(LEVEL, PADDED).iloc[PRESENT_ROWS])
    assert bw.fit(GRAPH, frame, every="1h") == bw.fit(GRAPH, PADDED)
    assert set(bw.learn(frame, lags=1, every="1h").variables) == {"x", "y"}


def test_daily_steps_ignore_the_time_of_day():
    frame = INCOMPLETE.assign(day=DAYS[PRESENT_ROWS], time=np.where(PRESENT_ROWS % 2, "06:00", "23:00"))
    np.testing.assert_allclose(bw.track(LEVEL, frame, every="1D"), bw.track(LEVEL, PADDED).iloc[PRESENT_ROWS])


@pytest.mark.parametrize("time_format", ["%y/%m/%d", "%d~%m~%Y"])
def test_time_format_disambiguates_dates(time_format):
    frame = INCOMPLETE.assign(day=DAYS[PRESENT_ROWS].strftime(time_format))
    options = {"every": "1D", "time_format": time_format}
    np.testing.assert_allclose(bw.track(LEVEL, frame, **options), bw.track(LEVEL, PADDED).iloc[PRESENT_ROWS])
    assert bw.fit(GRAPH, frame, **options) == bw.fit(GRAPH, PADDED)
    assert bw.learn(frame, lags=1, **options) == bw.learn(PADDED, lags=1)


def test_spreadsheet_serial_dates_hide_no_skipped_step():
    frame = INCOMPLETE.assign(row=range(len(INCOMPLETE)), date=46_000 + PRESENT_ROWS)
    with pytest.raises(bw.InvalidData, match="give every=1 "):
        bw.track(LEVEL, frame)
    actual = bw.track(LEVEL, frame, every="1D", time_format="excel")
    np.testing.assert_allclose(actual, bw.track(LEVEL, PADDED).iloc[PRESENT_ROWS])


@pytest.mark.parametrize("days", [["3. Okt. 2026", "2. Okt. 2026"], ["Oct 3", "Oct 2"], ["2026-10-03", "2026-10-32"]])
def test_unreadable_dates_are_reported(days):
    frame = COMPLETE[:2].assign(day=days)
    with pytest.raises(bw.InvalidData, match=r"column 'day'.*every='row'"):
        bw.track(LEVEL, frame)
    np.testing.assert_array_equal(bw.track(LEVEL, frame, every="row"), bw.track(LEVEL, COMPLETE[:2]))


@pytest.mark.parametrize(("error", "is_possible"), [(0, True), (1e-10, True), (1e-7, False)])
def test_track_and_query_use_one_tolerance_for_a_noiseless_equation(error, is_possible):
    rules, evidence = {"x": bw.normal(0, 1), "y": bw.normal(0, 0, {"x": 2})}, {"x": 1.5, "y": 3 + error}
    rules["z"] = bw.normal(0, 1, {"y": 1})
    calls = (
        lambda: bw.track(bw.dynamic({}, rules), pd.DataFrame([evidence]), "z")["z.mean"][0],
        lambda: bw.query(bw.build(rules), ["z"], evidence)["z"].mean,
    )
    for compute_mean in calls:
        if is_possible:
            assert compute_mean() == pytest.approx(3)
        else:
            with pytest.raises(bw.ImpossibleEvidence):
                compute_mean()
