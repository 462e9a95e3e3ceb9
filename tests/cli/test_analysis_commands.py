import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.cli import app


def run_command(line, *extra_arguments):
    command, *options = line.split()
    arguments = [command, "example:asia", *options, *map(str, extra_arguments)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_counterfactual():
    line = "counterfactual lung -e smoke=yes -e lung=yes --do smoke=no"
    assert json.loads(run_command(line, "--json"))["counterfactual"]["lung"]["yes"] == pytest.approx(0.1)
    assert "one uniform noise" in run_command(line)


def test_effect():
    assert json.loads(run_command("effect smoke lung --json"))["effects"][0]["ratio"] == pytest.approx(10)
    assert "against smoke=yes, with bronc=no held" in run_command("effect smoke dysp --baseline YES --hold bronc=no")
    assert json.loads(run_command("effect smoke dysp --direct --json"))["effects"][0]["difference"] == pytest.approx(0)


def test_sensitivity():
    result = json.loads(run_command("sensitivity lung=no -e smoke=yes --json"))
    assert [(entry["name"], entry["derivative"]) for entry in result["parameters"]] == [
        ("P(lung=yes | smoke=yes)", pytest.approx(-1))
    ]
    changes = json.loads(run_command("sensitivity lung --reach 0.06 --most 1 --json"))["changes"]
    assert [(entry["name"], entry["value"]) for entry in changes] == [("P(lung=yes | smoke=yes)", pytest.approx(0.11))]
    assert "… and 2 more" in run_command("sensitivity lung --most 1")


def test_conflict():
    line = "conflict -e lung=yes -e smoke=yes -e xray=no"
    assert json.loads(run_command(line, "--json"))["findings"][0]["finding"] == "xray=no"
    assert "rarer together" in run_command(line)


def test_outliers(tmp_path):
    cases, scores = tmp_path / "cases.csv", tmp_path / "scores.csv"
    cases.write_text("smoke,lung,either,xray\nno,no,no,no\nyes,yes,no,no\nno,,no,\n")
    (outlier,) = json.loads(run_command("outliers --json", cases, "-o", scores))["outliers"]
    assert (outlier["row"], outlier["blame"][0]["variable"], outlier["tail_probability"]) == (1, "lung", 0)
    assert pd.read_csv(scores)["outlier"].tolist() == [False, True, False]
    assert "lung=yes (expected no)" in run_command("outliers", cases)
    with pytest.raises(bw.InvalidData, match="would replace the cases"):
        run_command("outliers", cases, "-o", cases)


def test_influence_and_distinguish():
    assert json.loads(run_command("influence --json"))["arcs"][0]["parent"] == "lung"
    assert json.loads(run_command("distinguish lung=no --against yes --json"))["states"][0]["variable"] == "either"
    assert "Inside: lung is yes" in run_command("distinguish lung")


@pytest.mark.parametrize(
    "line",
    [
        "counterfactual ill --do treat=no -e treat=yes",
        "counterfactual health --do treat=no -e treat=yes --method sampling --samples 100 --seed 1",
        "effect treat health",
        "sensitivity ill",
        "conflict -e cough=yes",
        "distinguish cough",
        "decide",
        "information ill",
        "information",
    ],
)
def test_a_series_counts_as_its_monitors_verdict(line, tmp_path):
    sign = bw.diagnostic_test({"ill": "yes"}, 0.8, 0.9, ["yes", "no"])
    rules = {
        "ill": bw.prior({"yes": 0.1, "no": 0.9}),
        "fever": sign,
        "cough": sign,
        "treat": bw.decision(["yes", "no"]),
    }
    rules["health"] = bw.utility(["ill", "treat"], [[80, 0], [90, 100]])
    bw.save(bw.build(rules, {"fever": bw.Monitor([bw.detectors.Threshold(high=38)])}), tmp_path / "net.json")
    (tmp_path / "readings.csv").write_text("degrees\n37\n39.5\n")
    command, *options = line.split()

    def run_json(*extra_arguments):
        arguments = [command, str(tmp_path / "net.json"), *options, *extra_arguments, "--json"]
        return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    assert run_json("--series", f"fever={tmp_path / 'readings.csv'}") == run_json("-e", "fever=yes") != run_json()
