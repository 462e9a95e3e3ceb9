import json
import subprocess
import sys

import pytest

import bayeswatch as bw


def run_convert(*arguments):
    command = [sys.executable, "-m", "bayeswatch", "convert", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_repair_and_the_list_of_omitted_features(tmp_path):
    source, target = tmp_path / "a.net", tmp_path / "a.uai"
    source.write_text(
        'node a { label = "Age"; states = ("x" "y"); }\npotential (a) { data = (-0.5 1); experience = 4; }'
    )
    failed = run_convert(source, target)
    assert failed.returncode == 1
    assert "--repair fixes this" in failed.stderr
    assert not target.exists()
    completed = run_convert(source, target, "--repair")
    assert completed.stdout == f"Wrote 1 variable to {target}. Left out: titles and counts of cases.\n"
    assert "the prior of 'a'" in completed.stderr
    assert bw.load(target).table("a").tolist() == [0, 1]


def test_monitors_are_omitted_only_on_request(tmp_path):
    assert "has a monitor" in run_convert("example:covid", tmp_path / "a.xdsl").stderr
    completed = run_convert("example:covid", tmp_path / "a.xdsl", "--plain", "--json")
    assert "monitors" in json.loads(completed.stdout)["left_out"]
    original, converted = bw.query(bw.example("covid")), bw.query(bw.load(tmp_path / "a.xdsl"))
    for name in bw.example("covid").variables:
        assert dict(converted[name]) == pytest.approx(dict(original[name]))
