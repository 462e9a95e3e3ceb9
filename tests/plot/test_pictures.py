import subprocess
import sys
from base64 import b64decode
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.cli import app

ASIA = bw.example("asia")
MONITOR = bw.Monitor([bw.detectors.InterQuartileRange(c=3)])
READINGS = [60.0 + index % 5 for index in range(40)] + [140.0]
RAIN = bw.dynamic(
    {"rain": bw.prior({"yes": 0.5, "no": 0.5})},
    {"rain": bw.table(["yes", "no"], ["rain[t-1]"], [[0.7, 0.3], [0.3, 0.7]])},
)


def get_texts(picture):
    svg = ElementTree.fromstring(picture if isinstance(picture, str) else picture.svg())
    assert not svg.findall(".//{*}script")
    return [element.text for element in svg.findall(".//{*}text")]


def get_card_texts(picture, title, length):
    actual = get_texts(picture)
    return actual[actual.index(title) + 1 :][:length]


def test_a_network_shows_its_posteriors_in_numbers_and_bars():
    picture = bw.draw(ASIA, {"smoke": "yes", "xray": "yes"}, focus="lung")
    assert get_texts(picture)[1:] == ["smoke", "yes", "100%", "no", "0%", "lung", "yes", "64.6%", "no", "35.4%"]
    assert get_texts(picture)[0] == "There is also evidence on xray."
    track, bar = (path.get_extents().width for path in picture.figure.axes[0].collections[0].get_paths()[-2:])
    assert bar / track == pytest.approx(0.354, abs=1e-3)


def test_a_frame_row_is_evidence_except_for_its_missing_values():
    row = pd.Series({"smoke": "yes", "xray": np.nan, "asia": pd.NA})
    assert bw.draw(ASIA, row, do={"lung": np.nan}).svg() == bw.draw(ASIA, {"smoke": "yes"}).svg()
    with pytest.raises(bw.InvalidEvidence, match="must map variables"):
        bw.draw(ASIA, ["smoke"], beliefs=False)


def test_an_intervention_leaves_the_parents_as_they_were():
    picture = bw.draw(ASIA, do={"lung": "yes"})
    assert get_card_texts(picture, "smoke", 2) == ["yes", "50.0%"]
    assert get_card_texts(picture, "either", 2) == ["yes", "100%"]


def test_continuous_decision_and_dynamic_networks():
    gaussian = bw.build({"x": bw.normal(1, 4), "y": bw.normal(-5, 4, {"x": 0.5})})
    assert get_texts(bw.draw(gaussian)) == ["x", "1 ± 4", "-13", "15", "y", "-4.5 ± 4.5", "-20", "11"]
    assert get_texts(bw.draw(bw.query(gaussian, None, {"x": 20}))) == ["x", "20", "y", "5 ± 4", "-8.6", "19"]
    assert "an expected utility of 22.5" in " ".join(get_texts(bw.draw(bw.example("oil_wildcatter"))))
    assert get_card_texts(bw.draw(RAIN, {"rain[0]": "yes"}), "rain[2]", 2) == ["yes", "58.0%"]


def test_a_decision_with_unobserved_information_is_captioned_as_a_policy():
    rules = {"rain": bw.prior({"yes": 0.3, "no": 0.7}), "coat": bw.decision(["take", "leave"], sees=["rain"])}
    net = bw.build({**rules, "comfort": bw.utility(["rain", "coat"], [[70, 0], [60, 100]])})
    expected = "coat depends on rain, with an expected utility of 91: take if rain=yes; leave if rain=no."
    assert expected in " ".join(get_texts(bw.draw(net)))


def test_the_least_probable_of_many_states_are_merged():
    net = bw.build({"n": bw.prior({f"s{index}": index / 4950 for index in range(100)})})
    assert get_texts(bw.draw(net))[-4:] == ["s99", "2.0%", "89 others", f"{sum(range(89)) / 4950:.1%}"]


def test_an_explanation_ranks_its_causes():
    explanation = bw.explain(ASIA, ["dysp", "asia"], {"smoke": "yes"})
    actual, causes = get_texts(bw.draw(explanation)), explanation.causes("dysp")
    assert [item for item in actual if item in ASIA.variables] == [cause.variable for cause in causes]
    assert {explanation.format_sentences("dysp")[0], "No single move would lower it.", "yes → no"} <= set(actual)


def test_an_explanation_without_causes_says_so():
    assert get_texts(bw.draw(bw.explain(ASIA, "asia")))[1] == "No single move would lower it."


def test_two_graphs_are_compared():
    actual = get_texts(bw.draw(bw.Graph.parse("[A][B|A][C|B][D|C]"), against=bw.Graph.parse("[A][B|A:C][C][D][E|A:B]")))
    assert [item.split(";")[0] for item in actual[:4]] == [
        "1 in both", "1 only in the first", "2 only in the second", "1 directed differently",
    ]  # fmt: skip
    assert "1 in both" in get_texts(
        bw.draw(bw.Graph.parse("[A][B|A]").equivalence_class(), against=bw.EquivalenceClass("AB", edges=["BA"]))
    )


def test_stronger_arcs_are_thicker():
    strengths = bw.arc_strengths(["[A][B][C|A:B]"] * 3 + ["[A][B][C|A]"], equivalent=False)
    widths = bw.draw(strengths).figure.axes[0].collections[0].get_linewidths()
    assert sorted(widths[5:9:2]) == pytest.approx([0.6 + 3 * 0.75, 0.6 + 3])


def test_a_long_series_keeps_its_spikes_its_range_and_its_flags():
    values = np.random.default_rng(1).uniform(60, 70, 200_000)
    values[[777, 150_001]] = 150, 5
    verdict = MONITOR.check(values)
    picture = bw.draw(verdict)
    line, flagged, low, high = picture.figure.axes[0].lines
    assert len(line.get_ydata()) <= 2000
    assert {150, 5} <= set(line.get_ydata())
    assert flagged.get_xydata().tolist() == [[778, 150], [150_002, 5]]
    assert (low.get_ydata()[0], high.get_ydata()[0]) == (verdict.low, verdict.high)


def test_readings_are_sorted_by_time_and_the_line_breaks_at_long_intervals():
    (line,) = bw.draw(bw.Readings([4, 1, 2, 3], [10_000, 0, 1, 2])).figure.axes[0].lines
    np.testing.assert_array_equal(line.get_ydata(), [1, 2, 3, np.nan, 4])


@pytest.mark.parametrize(
    "series",
    [
        [],
        [None, float("inf")],
        [5.0] * 30,
        pd.Series(READINGS, pd.date_range("2026-03-28", periods=41, freq="h", tz="Europe/Paris")),
        pd.Series([1.0], pd.to_datetime(["2026-01-01"])),
        bw.Readings(np.arange(5000.0), np.zeros(5000)),
    ],
)
def test_degenerate_series_are_drawn(series):
    assert "the series" in get_texts(bw.draw(MONITOR.check(series)))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tracked_posteriors_are_drawn_from_any_frame_type(frame):
    columns = {"id": ["a", "a"], "r=_y": [0.2, 0.9], "r=>=5": [0.8, 0.1], "x.mean": [1.0, 3.0], "x.sd": [1.0, 0.5]}
    picture = bw.draw(frame(columns))
    states, level = picture.figure.axes
    assert [band.get_data().values.tolist() for band in states.patches] == [[0.2, 0.9], [1, 1]]
    assert level.lines[0].get_xydata().tolist() == [[0, 1], [1, 3]]
    assert {"r", "_y", ">=5", "x"} <= set(get_texts(picture))


def test_a_slice_of_a_tracked_frame_keeps_its_quantities_and_its_steps_or_dates():
    frame = pd.DataFrame({"cost": np.arange(104.0) / 2})[100:]
    assert bw.draw(frame).figure.axes[0].lines[0].get_xydata()[[0, -1]].tolist() == [[100, 50], [103, 51.5]]
    dated = frame.set_axis(pd.date_range("2026-03-02", periods=4, tz="Europe/Paris"))
    assert get_texts(bw.draw(dated))[:4] == [f"2026-03-0{day}" for day in range(2, 6)]


def test_many_tracked_states_are_drawn_as_a_heatmap():
    (image,) = bw.draw(pd.DataFrame(np.eye(6)[:3], columns=[f"n={index}" for index in range(6)])).figure.axes[0].images
    assert image.get_array().tolist() == np.eye(6)[:, :3].tolist()


def test_a_monitors_aggregates_are_drawn_over_the_readings():
    verdict = bw.Monitor([bw.detectors.Threshold(high=5)], every=60).check(bw.Readings([1, 7, 2, 4], [0, 30, 60, 90]))
    assert bw.draw(verdict).figure.axes[0].lines[1].get_xydata().tolist() == [[30, 4], [90, 3]]


@pytest.mark.parametrize("name", ["<script>", r"$\no{$", 'a" -> b; }', "睡眠 é"])
def test_names_stay_text_in_every_picture(name):
    other = "bell\x07"
    rules = {name: bw.prior({name: 0.6, other: 0.4}), other: bw.table(["a", "b"], [name], [[0.9, 0.1], [0.2, 0.8]])}
    net = bw.build(rules, monitors={name: MONITOR})
    subjects = [net, net.graph, bw.query(net), bw.explain(net, other, {name: name}), bw.arc_strengths([net])]
    subjects += [bw.detect_anomalies(net, {name: READINGS}), pd.DataFrame({f"{name}={other}": [1.0]})]
    with mpl.rc_context({"text.usetex": True}):
        assert all(name in get_texts(bw.draw(subject)) for subject in subjects)
        assert mpl.rcParams["text.parse_math"]


def test_files_are_deterministic_and_written_atomically(tmp_path):
    for extension, start in {"svg": b"<?xml", "PNG": b"\x89PNG", "pdf": b"%PDF"}.items():
        paths = [tmp_path / f"{name}.{extension}" for name in "ab"]
        for path in paths:
            bw.draw(ASIA.graph).save(path)
        assert paths[0].read_bytes() == paths[1].read_bytes()
        assert paths[0].read_bytes().startswith(start)
    for path, message in {"a.gif": r"\.svg, \.png or \.pdf", "no/a.svg": "No such file"}.items():
        with pytest.raises(bw.FormatError, match=message):
            bw.draw(ASIA.graph).save(tmp_path / path)
    assert len(list(tmp_path.iterdir())) == 6


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("asia.bif", {}, "a str cannot be drawn"),
        (ASIA, {"focs": "lung"}, "did you mean 'focus'"),
        (ASIA, {"focus": "lugn"}, "did you mean 'lung'"),
        (ASIA, {"depth": 1}, "depth needs a focus"),
        (ASIA, {"evidence": {"lung": "yes", "either": "no"}}, "impossible"),
        (ASIA, {"evidence": ["lung"]}, "evidence"),
        (ASIA, {"evidence": {"lung": "yes"}, "beliefs": False}, "only in beliefs"),
        (ASIA.graph, {"evidence": {"lung": "yes"}}, "no option 'evidence'"),
        (ASIA, {"against": "asia"}, "against must be a graph"),
        (RAIN, {"steps": 10**9}, "steps must be"),
        (pd.DataFrame({"step": [0, 1, 0], "a=b": 1.0}), {}, "one sequence at a time"),
        (pd.DataFrame({"a": [1]}), {}, "columns that track gives"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(subject, options, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        bw.draw(subject, **options)


def test_results_draw_themselves_in_a_notebook():
    for subject, text in [(ASIA, "43.6%"), (ASIA.graph, "lung"), (RAIN, "rain[2]"), (MONITOR.check(READINGS), "140")]:
        assert text in get_texts(subject._repr_mimebundle_(include=None, exclude=None)["image/svg+xml"])
    answer = bw.query(ASIA, "dysp")
    html = answer._repr_mimebundle_()["text/html"]
    assert "43.6%" in get_texts(b64decode(html.split("base64,")[1].split('"')[0]).decode())
    assert answer._repr_html_() in html


def test_a_notebook_gets_no_picture_of_large_or_undrawable_results():
    large = bw.build({f"v{index}": bw.prior({"a": 1}) for index in range(200)})
    for subject in (large, large.graph, bw.query(large), bw.joint(ASIA, ["lung"]), bw.detect_anomalies(ASIA, {})):
        assert subject._repr_mimebundle_() == {}


def test_importing_draw_does_not_load_matplotlib():
    code = "import sys, bayeswatch.cli, bayeswatch as bw; bw.Network, bw.draw; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("example:asia -e smoke=yes -e xray=yes --focus lung", "64.6%"),
        ("example:asia -e smoke=yes --explain lung", "The chance that lung is yes is 10%."),
        ("example:asia --against example:asia", "8 in both"),
        ("example:asia --with example:asia", "in all 2 graphs; thinner in fewer"),
        ("example:covid -s heart_rate=pulse.csv --anomalies", "normal range"),
        ("rain.json --steps 4 -e rain[2]=yes", "rain[3]"),
        ("rain.json --track days.csv", "step"),
    ],
)
def test_the_command_draws_each_kind(arguments, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bw.save(RAIN, "rain.json")
    (tmp_path / "pulse.csv").write_text("\n".join(map(str, READINGS * 5)))
    (tmp_path / "days.csv").write_text("day,rain\n1,yes\n2,\n")
    CliRunner().invoke(app, ["draw", *arguments.split(), "-o", "out.svg"], catch_exceptions=False)
    assert text in get_texts((tmp_path / "out.svg").read_text(encoding="utf-8"))


def test_the_command_rejects_an_option_that_it_would_ignore(tmp_path):
    arguments = ["draw", "example:asia", "--explain", "lung", "--do", "smoke=no", "-o", str(tmp_path / "out.svg")]
    assert "--do has no effect" in str(CliRunner().invoke(app, arguments).exception)
