import json

import pytest
import typer
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.cli.learning_commands import fit_network


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.csv").write_text("A,B,age\nx,u,20.5\nx,u,31\nx,v,64\ny,v,70\n")
    app = typer.Typer()
    app.command()(fit_network)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).output


def test_a_graph_is_fitted_and_then_updated_from_its_counts(run_command):
    assert run_command("[A][B|A][age|B] cases.csv -o net.yaml --prior 0 --bins 2") == "Wrote net.yaml.\n"
    assert bw.query(bw.load("net.yaml"), "B", {"age": 99})["B"]["v"] == 1
    run_command("net.yaml cases.csv -o net.yaml")
    assert bw.load("net.yaml").node("B").counts.tolist() == [6, 2]


def test_em_reports_its_convergence(run_command):
    line = "[h][A|h][B|h] cases.csv -o net.json --latent h=2 --seed 1 --restarts 2"
    report = json.loads(run_command(f"{line} --json"))["convergence"]
    assert (report["converged"], len(report["runs"])) == (True, 3)
    assert "EM converged" in run_command(line)


def test_a_gaussian_is_fitted_and_then_updated_from_its_moments(run_command):
    run_command("[A][age|A] cases.csv -o net.yaml --prior 1")
    run_command("net.yaml cases.csv --prior 1 -o net.yaml")
    gaussian = bw.load("net.yaml").node("age").gaussian
    assert (gaussian.intercepts.tolist(), gaussian.moments.weights.tolist()) == ([38.5, 70], [6, 2])
    run_command("[f][age|f] cases.csv -o net.yaml --latent f=continuous --continuous age --seed 1")
    assert bw.load("net.yaml").continuous == ("f", "age")


@pytest.mark.parametrize(
    ("options", "message"), [("-o cases.csv", "would replace"), ("-o net.yaml --latent A", "class=3")]
)
def test_error_messages(run_command, options, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        run_command(f"[A][B|A] cases.csv {options}")
