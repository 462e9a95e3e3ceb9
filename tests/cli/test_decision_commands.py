import json

import pytest
from typer.testing import CliRunner

from bayeswatch.cli import app


def run_command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_decide_gives_the_options_now():
    result = json.loads(
        run_command("decide", "example:oil_wildcatter", "-e", "test=yes", "-e", "seismic=closed", "--json")
    )
    assert (result["best"], result["options"]) == ("yes", pytest.approx({"yes": 77.5, "no": -10}))
    assert "test=yes, seismic=diffuse  no" in run_command("decide", "example:oil_wildcatter")


def test_information_is_valued_by_utility_or_in_bits():
    assert json.loads(run_command("information", "example:oil_wildcatter", "--json")) == {"oil": pytest.approx(32.5)}
    lines = run_command(
        "information", "example:asia", "lung", "--candidate", "smoke", "--candidate", "xray"
    ).splitlines()
    assert [line.split()[0] for line in lines] == ["variable", "xray", "smoke"]
