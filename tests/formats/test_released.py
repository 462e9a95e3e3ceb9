"""Version 1 files that release 0.1.0 saved, with the posteriors that it gave on them."""

import json
from pathlib import Path

import pytest

import bayeswatch as bw

DIRECTORY = Path(__file__).with_name("released")
EXPECTED = json.loads((DIRECTORY / "posteriors.json").read_text())


def load_and_save_again(name, tmp_path):
    net = bw.load(DIRECTORY / name)
    bw.save(net, tmp_path / "again.yaml")
    assert (tmp_path / "again.yaml").read_text().startswith("bayeswatch: 2\n")
    return net, bw.load(tmp_path / "again.yaml"), bw.build(bw.rules_of(net))


@pytest.mark.parametrize("name", EXPECTED)
def test_the_posteriors_are_the_same(name, tmp_path):
    for net in load_and_save_again(name, tmp_path):
        answer = bw.query(net, None, EXPECTED[name]["evidence"])
        assert list(answer) == list(EXPECTED[name]["posteriors"])
        for variable, posterior in answer.items():
            actual = list(posterior.values()) if isinstance(posterior, dict) else [posterior.mean, posterior.sd]
            assert actual == pytest.approx(EXPECTED[name]["posteriors"][variable], rel=1e-12, abs=1e-15)


def test_a_variable_with_counts_was_learnt(tmp_path):
    for net in load_and_save_again("learnt.yaml", tmp_path):
        (cause,) = bw.explain(net, "cancer", {"smoker": "yes"}).causes("cancer")
        assert (cause.variable, cause.to_state, cause.target_state) == ("smoker", "no", "1")
        assert bw.explain(net, "region", {"smoker": "yes"}).outcome("region") == "north"


def test_a_continuous_variable_with_counts_was_learnt():
    net = bw.load(DIRECTORY / "learnt.yaml")
    assert not any(net.node(name).variable.is_ordered for name in ("age", "marker"))


def test_the_first_state_counts_unless_its_name_says_normal(tmp_path):
    for net in load_and_save_again("authored.yaml", tmp_path):
        assert bw.explain(net, "stroke").outcome("stroke") == "no"
        answer = bw.query(net, ["see_doctor", "alarm"], series={"pulse": [190], "alarm": [0]})
        assert (answer["see_doctor"]["yes"], answer["alarm"]["no"]) == (1, 1)
