"""The options for reading tables, and the protection of input files."""

import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.cli import app

TIMEOUT_SECONDS = 120


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).stdout


def test_text_options(run_command):
    Path("cases.txt").write_text("да:да\nнет:нет\nнет:нет\nнет:\n", "cp1251")
    options = "cases.txt --encoding cp1251 --separator : --no-header"
    run_command(f"learn {options} -o learnt.yaml")
    assert bw.load("learnt.yaml").node("1").variable.states == ("да", "нет")
    run_command(f"fit [1][2|1] {options} --prior 0 -o net.yaml")
    assert bw.load("net.yaml").table("1").tolist() == [0.25, 0.75]
    assert run_command(f"predict net.yaml {options} -t 2 --ignore 1").splitlines()[1] == "0.25,0.75"
    assert run_command(f"impute net.yaml {options}").splitlines()[-1] == "нет,нет"


@pytest.mark.parametrize(
    ("example", "line"),
    [
        ("oil_wildcatter", "decide net.yaml -o net.yaml"),
        ("oil_wildcatter", "decide net.yaml -o link.yaml"),
        ("smart_watch", "convert net.yaml ./net.yaml --plain"),
        ("heat_detection", "convert net.yaml net.yaml --steps 2"),
        ("pregnancy_test", "fit net.yaml cases.csv --expert-weight 5 -o net.yaml"),
    ],
)
def test_lossy_output_does_not_overwrite_the_input(run_command, example, line):
    bw.save(bw.example(example), "net.yaml")
    Path("link.yaml").symlink_to("net.yaml")
    if line.startswith("fit"):
        run_command("sample net.yaml -n 20 --seed 0 -o cases.csv")
    content = Path("net.yaml").read_bytes()
    with pytest.raises(bw.InvalidData, match="would overwrite the input"):
        run_command(line)
    assert Path("net.yaml").read_bytes() == content


def test_only_lossless_formats_are_converted_in_place(run_command):
    for name in ("net.yaml", "net.xdsl"):
        bw.save(bw.example("asia"), name)
    assert run_command("convert net.yaml net.yaml").startswith("Wrote 8 variables")
    with pytest.raises(bw.InvalidData, match="would overwrite the input"):
        run_command("convert net.xdsl net.xdsl")


def test_sample_does_not_overwrite_a_series(run_command):
    Path("oxygen.csv").write_text("97\n98\n")
    with pytest.raises(bw.InvalidData, match="would overwrite the input"):
        run_command("sample example:covid -s oxygen=oxygen.csv -o oxygen.csv")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows terminates a process without a signal")
def test_sigterm_removes_the_partial_file(tmp_path):
    arguments = ["sample", "example:asia", "-n", "1000000000", "-o", tmp_path / "cases.csv.gz"]
    with subprocess.Popen([sys.executable, "-m", "bayeswatch", *arguments]) as process:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not any(tmp_path.iterdir()) and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        had_partial_file = any(tmp_path.iterdir())
        process.terminate()
    assert had_partial_file
    assert (process.returncode, list(tmp_path.iterdir())) == (-signal.SIGTERM, [])
