import json

import numpy as np
import pytest
import typer
from networks import build_grid

import bayeswatch as bw
from bayeswatch.cli.learning_commands import learn_network

DATA = bw.sample(build_grid(2), 3000, seed=1)


@pytest.fixture
def run_command(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    DATA.assign(age=np.linspace(1, 80, 3000)).to_csv("cases.csv", index=False)
    app = typer.Typer()
    app.command()(learn_network)

    def invoke(line, *extra_arguments):
        app([*line.split(), *extra_arguments], standalone_mode=False)
        return capfd.readouterr().out

    return invoke


def test_it_writes_the_network_and_prints_the_arcs(run_command):
    lines = run_command("cases.csv -o net.json --bins age=0,40,90 --forbid g0_0:g0_1 --require age:g1_1").splitlines()
    net = bw.load("net.json")
    options = {"bins": {"age": [0, 40, 90]}, "forbid": [("g0_0", "g0_1")], "require": [("age", "g1_1")]}
    assert net.graph == bw.learn_structure("cases.csv", **options)
    assert {tuple(line.split()[:2]) for line in lines[1:-1]} == set(net.graph.arcs)
    assert bw.query(net, "age", {"age": 20})["age"]["[0, 40)"] == 1


def test_measurements_need_no_bins(run_command):
    actual = json.loads(run_command("cases.csv --json -o net.json --require g0_0:age --score bge"))
    net = bw.load("net.json")
    assert (actual["variables"]["age"], net.continuous, net.parents("age")) == ([], ("age",), ("g0_0",))
    assert bw.query(net, "age")["age"].mean == pytest.approx(40.5, abs=0.1)


def test_json_has_the_strengths(run_command):
    actual = json.loads(
        run_command("cases.csv --json --bins 3 -a hc --bootstrap 5 --seed 2 --tier g1_1 --tier g0_1,g1_0")
    )
    expected = bw.bootstrap("cases.csv", "hc", bins=3, replicates=5, seed=2, tiers=["g1_1", ["g0_1", "g1_0"]])
    strengths = {(arc["parent"], arc["child"]): arc["strength"] for arc in actual["arcs"]}
    assert strengths == {arc: expected[arc].strength for arc in expected.average().arcs} != {}
    assert (actual["cases"], len(actual["variables"]["age"])) == (3000, 3)


def test_na_can_be_missing_or_a_state(run_command, tmp_path):
    (tmp_path / "na.csv").write_text("a,b\nx,u\nNA,v\ny,u\n")
    assert json.loads(run_command("na.csv --json --missing NA"))["variables"]["a"] == ["x", "y"]
    assert json.loads(run_command("na.csv --json --missing", ""))["variables"]["a"] == ["NA", "x", "y"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cases.csv --require age:g0_0", "bin 'age'"),
        ("cases.csv --bins age=few", "must have the form"),
        ("cases.csv --bins 3 --bins age=2", "once for all"),
        ("cases.csv --ignore age --require g0_0", "a parent, then a colon"),
        ("cases.csv --ignore age --require g0_0:G0_1", "did you mean 'g0_1'"),
        ("cases.csv -o cases.csv", "cases.csv"),
    ],
)
def test_error_messages(run_command, line, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        run_command(line)
