"""With --every, the learning commands treat a day without a row as a day without readings."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.cli import app


@pytest.mark.parametrize("command", ["fit [level|level[t-1]]", "learn --lags 1"])
def test_skipped_days_are_steps(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    days = pd.DataFrame({"day": pd.date_range("2026-01-01", periods=300).astype(str)})
    days["level"] = np.where((rng.random(300) < 0.9).cumsum() % 2, "high", "low")
    has_row = np.arange(300) % 5 != 2
    days[has_row].to_csv("skipped.csv", index=False)
    days.assign(level=days.level.where(has_row)).to_csv("blank.csv", index=False)

    def learn_transition_probability(options):
        CliRunner().invoke(app, f"{command} {options} -o net.json".split(), catch_exceptions=False)
        return bw.query(bw.unroll(bw.load("net.json"), 2), "level[1]", {"level[0]": "high"})["level[1]"]["high"]

    assert learn_transition_probability("skipped.csv --every 1D") == pytest.approx(
        learn_transition_probability("blank.csv")
    )
    assert learn_transition_probability("skipped.csv --every row") > learn_transition_probability("blank.csv") + 0.1
    with pytest.raises(bw.InvalidData, match="every"):
        learn_transition_probability("skipped.csv")
