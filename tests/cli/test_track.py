import io
import json

import numpy as np
import pandas as pd
import pytest
from dynamic_oracle import make_switching_level
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.cli import app

HERD = "example:herd_monitoring"


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weeks.csv").write_text("farm,positive_tests\na,9\nb,5\na,\nb,6\n")
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def test_track_matches_the_library(run_command):
    actual = pd.read_csv(
        io.StringIO(run_command(f"track {HERD} weeks.csv --sequence farm --smooth --ahead 1 -t expected_rate"))
    )
    expected = bw.track(
        bw.example("herd_monitoring"), "weeks.csv", "expected_rate", sequence="farm", smooth=True, ahead=1
    )
    assert actual.farm.tolist() == list("ababab")
    np.testing.assert_allclose(actual.expected_rate, expected.expected_rate)
    assert json.loads(run_command(f"track {HERD} weeks.csv --most-probable --json"))["herd_rate"] == ["0.70"] * 4
    assert json.loads(run_command(f"track {HERD} weeks.csv --likelihood --json"))["log_likelihood"][2] == pytest.approx(
        0
    )


def test_a_switching_model_is_sampled_on_request(run_command):
    bw.save(make_switching_level(), "level.yaml")
    bw.sample_sequences(make_switching_level(), 30, seed=0)[["y"]].to_csv("y.csv", index=False)
    with pytest.raises(bw.TooComplex):
        run_command("track level.yaml y.csv")
    run_command("track level.yaml y.csv --method sampling --samples 50 --seed 0 -o output.parquet")
    assert pd.read_parquet("output.parquet").shape == (30, 6)


def test_invalid_options(run_command):
    with pytest.raises(bw.InvalidData, match="would replace the cases"):
        run_command(f"track {HERD} weeks.csv -o weeks.csv")
    with pytest.raises(bw.InvalidEvidence, match="stand alone"):
        run_command(f"track {HERD} weeks.csv --most-probable --ahead 2")
    with pytest.raises(bw.InvalidNetwork, match="track"):
        run_command(f"query {HERD} herd_rate -e method=good")


@pytest.mark.parametrize("option", ["--ahead=-1", "--samples=0"])
def test_a_count_below_its_minimum_is_a_usage_error(option):
    assert CliRunner().invoke(app, ["track", HERD, "weeks.csv", option]).exit_code == 2


def test_checking_and_describing(run_command):
    assert run_command(f"check {HERD}") == f"{HERD} is valid: 3 variables, 3 arcs, 1 lag.\n"
    assert "herd_rate depends on herd_rate[t-1]" in run_command(f"describe {HERD} herd_rate")


def test_learn_and_fit_accept_sequences(run_command):
    bw.sample_sequences(make_switching_level(), 40, 20, seed=0).to_csv("steps.csv", index=False)
    run_command("learn steps.csv --lags 1 --sequence sequence -o learnt.yaml")
    assert {("mode[t-1]", "mode"), ("level[t-1]", "level")} <= set(bw.load("learnt.yaml").graph.arcs)
    run_command("fit [mode|mode[t-1]] steps.csv --sequence sequence -o fitted.json")
    run_command("fit fitted.json steps.csv --sequence sequence -o fitted.json")
    assert bw.load("fitted.json").node("mode").cell_counts.sum() == pytest.approx(2 * 20 * 39)
