import io
import json
import os
import subprocess
import sys

import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch import cli


@pytest.fixture
def run_command(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)

    def invoke(line, *extra_arguments):
        monkeypatch.setattr(sys, "argv", ["bayeswatch", *line.split(), *extra_arguments])
        with pytest.raises(SystemExit) as raised:
            cli.main()
        return raised.value.code, *capfd.readouterr()

    return invoke


def test_query_prints_a_table_or_json(run_command):
    bw.save(bw.example("asia"), "asia.bif")
    status, out, _ = run_command("query asia.bif lung -e smoke=yes -e xray=yes --json")
    assert (status, json.loads(out)) == (0, {"lung": pytest.approx({"yes": 0.646, "no": 0.354}, abs=1e-3)})
    assert run_command("query asia.bif lung -e smoke=YES")[1].splitlines()[1].split() == ["lung", "yes", "0.1"]


def test_every_kind_of_evidence_can_be_typed(run_command):
    out = run_command(
        "query example:covid covid --json -e age=71 -e fever=high,mild -e cough=yes:0.8,no:0.2 --do mask=always"
    )[1]
    evidence = {"age": 71, "fever": {"high", "mild"}, "cough": {"yes": 0.8, "no": 0.2}}
    assert json.loads(out) == bw.query(bw.example("covid"), "covid", evidence, do={"mask": "always"}).to_dict()


def test_names_may_contain_separators_and_control_characters_are_escaped(run_command):
    bw.save(bw.build({"a=b": bw.prior({">=7,5": 0.5, "\x1b[2J": 0.5})}), "odd.json")
    assert json.loads(run_command("query odd.json --json -e a=b=>=7,5")[1])["a=b"][">=7,5"] == 1
    assert "\x1b" not in run_command("query odd.json")[1]


def test_an_approximate_answer_is_labelled(run_command):
    assert json.loads(run_command("query example:asia lung --method sampling --seed 1 --json")[1])["approximate"]
    assert "Approximate" in run_command("query example:asia lung --method loopy")[1]


def test_a_plan_is_shown_without_running(run_command):
    assert json.loads(run_command("query example:asia --plan --json")[1])["feasible"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("query missing.bif", "missing.bif"),
        ("query example:asai", "did you mean 'asia'"),
        ("query example:asia lungs", "did you mean 'lung'"),
        ("query example:asia -e smoke", "then ="),
        ("query example:asia -e smoke=yes -e smoke=no", "given twice"),
        ("query example:asia -e smoke=yes:much", "a:0.8,b:0.2"),
        ("query example:asia -e either=no -e lung=yes", "cannot hold together"),
        ("query example:covid -e fever=38,5", "decimal point"),
        ("detect example:covid", "--series"),
        ("detect example:covid -s oxygen=missing.csv", "missing.csv"),
        ("predict example:asia missing.csv -t lung", "missing.csv"),
        ("sample example:asia -o missing/cases.csv", "cases.csv"),
    ],
)
def test_an_error_is_one_line_and_a_status(run_command, line, message):
    status, out, err = run_command(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_check_lists_every_error_or_repairs(run_command, tmp_path):
    (tmp_path / "net.yaml").write_text(
        "bayeswatch: 1\nvariables:\n  a: {prior: {x: 0.5, y: 0.4}}\n  b: {prior: {x: 2, y: 2}}\n"
    )
    status, _, err = run_command("check net.yaml")
    assert (status, err.count("sums to")) == (1, 2)
    assert len(json.loads(run_command("check net.yaml --repair --json")[1])["repairs"]) == 2
    assert "relative risk" in run_command("check example:covid")[1]


def test_describe(run_command):
    assert run_command("describe example:asia smoke")[1] == "smoke is yes in 50% and no in 50% of cases.\n"


def test_explain_and_detect_read_a_series(run_command, tmp_path):
    (tmp_path / "spo2.csv").write_text("\n".join(["97", "98"] * 10 + ["88"]))
    assert json.loads(run_command("detect example:covid -s oxygen=spo2.csv --json")[1])["oxygen"]["anomalous"]
    lines = run_command("explain example:covid severe_covid -s oxygen=spo2.csv --include oxygen")[1].splitlines()
    assert lines[1].startswith("  If the finding on oxygen were usual instead of low, the chance that severe_covid")
    assert set(pd.read_csv(io.StringIO(run_command("sample example:covid -n 20 -s oxygen=spo2.csv")[1]))["oxygen"]) == {
        "low"
    }
    assert "would rise" in run_command("explain example:asia lung -e smoke=no --why-good")[1]


def test_sampled_cases_can_be_predicted(run_command, tmp_path):
    assert run_command("sample example:asia -n 50 -e smoke=yes --seed 1 -o cases.csv.gz")[0] == 0
    header, *rows = run_command("predict example:asia cases.csv.gz --target lung")[1].splitlines()
    expected = bw.predict(bw.example("asia"), bw.sample(bw.example("asia"), 50, {"smoke": "yes"}, seed=1), "lung")
    assert header.replace('"', "") == "lung=yes,lung=no"
    assert [float(row.split(",")[0]) for row in rows] == pytest.approx(expected["lung=yes"].tolist())
    assert "would replace" in run_command("predict example:asia cases.csv.gz --target lung -o cases.csv.gz")[2]


def test_the_demo_prints_its_results_and_only_the_first_run_compiles(tmp_path):
    (directory := tmp_path / "empty").mkdir()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (
        subprocess.run(
            [sys.executable, "-m", "bayeswatch", "demo"],
            cwd=directory,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        for _ in range(2)
    )
    for sentence in (
        "illustrative",
        "heart_rate is anomalous",
        "The chance that covid is infected",
        "If the finding on sick_contact were no",
    ):
        assert sentence in first.stdout
    assert ("Compiling" in first.stderr, second.stderr) == (True, "")
    assert not list(directory.iterdir())


WASTE_FINDINGS = "-e W=industrial -e C=-0.9 -e L=1.1"


def test_numbers_and_intervals_as_evidence(run_command):
    answer = json.loads(run_command(f"query example:waste B D {WASTE_FINDINGS} --json")[1])
    assert (answer["B"]["stable"], answer["D"]["sd"]) == pytest.approx((0.012253, 0.3259), abs=5e-5)
    assert run_command(f"query example:waste D {WASTE_FINDINGS}")[1].split() == [
        "variable",
        "mean",
        "sd",
        "D",
        "3.608",
        "0.3259",
    ]
    for text, between in (("-1..0.5", bw.Between(-1, 0.5)), ("..1", bw.Between(high=1)), ("2..", bw.Between(2))):
        expected = bw.query(bw.example("waste"), "D", {"L": between}).to_dict()
        assert json.loads(run_command(f"query example:waste D -e L={text} --json")[1]) == expected
    for text in ("1,5", "nan", "high", "1...2"):
        status, _, error = run_command(f"query example:waste D -e L={text}")
        assert status
        assert f"L={text} must be a number" in error


def test_sample_predict_and_explain(run_command):
    run_command("sample example:waste -n 5 --do E=-3 -e L=1..2 -o cases.csv --seed 1")
    assert pd.read_csv("cases.csv")["L"].between(1, 2).all()
    predicted = pd.read_csv(io.StringIO(run_command("predict example:waste cases.csv -t Mout")[1]))
    assert predicted["Mout.sd"].tolist() == pytest.approx([0.002**0.5] * 5)
    assert (
        "If the finding on W were household instead of industrial"
        in run_command(f"explain example:waste Mout {WASTE_FINDINGS} --reverse Mout")[1]
    )


def test_quantities_are_printed(run_command):
    bw.save(bw.build({"x": bw.normal(3, 1)}, quantities={"double": {"x": 2}}), "net.yaml")
    assert run_command("query net.yaml")[1].split()[-4:] == ["quantity", "value", "double", "6"]
    assert json.loads(run_command("query net.yaml --json")[1])["quantities"] == {"double": 6}
    bw.save(bw.build({"quantities": bw.normal(3, 1)}, quantities={"double": {"quantities": 2}}), "net.yaml")
    assert json.loads(run_command("query net.yaml --json")[1])["posteriors"]["quantities"]["mean"] == 3


def test_impute_fills_the_missing_values_of_a_file(run_command, tmp_path):
    (tmp_path / "cases.csv").write_text("id,lung,either\n1,yes,\n")
    assert run_command("impute example:asia cases.csv")[1].splitlines() == ["id,lung,either", "1,yes,yes"]


def test_an_error_names_the_command_that_helps(run_command):
    assert "`convert --steps`" in run_command("query example:herd_monitoring")[2]
    for line in ("detect {}", "sensitivity {} method", "distinguish {} method"):
        assert "dynamic network" in run_command(line.format("example:herd_monitoring"))[2]
    assert run_command("convert example:herd_monitoring three.yaml --steps 3")[0] == 0
    assert bw.load("three.yaml") == bw.unroll(bw.example("herd_monitoring"), 3)
    assert "`decide --output`" in run_command("influence example:oil_wildcatter")[2]
    assert (
        run_command("decide example:oil_wildcatter -o decided.yaml")[0] == run_command("influence decided.yaml")[0] == 0
    )
    run_command("sample example:asia -o cases.csv")
    assert "give --expert-weight" in run_command("fit example:asia cases.csv -o fitted.yaml")[2]
