"""Outcomes, directions, `as_of` and stochastic interventions, through the service and the command line."""

import copy
import json
import pickle
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from service.legacy_client import build_query_message
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.cli import app
from bayeswatch.service.web_ui.view_models import render_view

OXYGEN = pd.Series([97.0] * 40 + [85] * 6, pd.date_range("2019-05-01", periods=46, freq="h", tz="UTC"))
LAST_TIME = datetime(2019, 5, 2, 21, tzinfo=UTC)


@pytest.fixture(scope="module")
def fitted_net():
    rng = np.random.default_rng(0)
    region = rng.integers(3, size=2000)
    is_ill = rng.random(2000) < np.array([0.2, 0.05, 0.4])[region]
    columns = {"region": np.array(["east", "north", "west"])[region], "cancer": np.where(is_ill, "yes", "no")}
    data = pd.DataFrame(columns | {"cost": region * 10 + rng.normal(size=2000)})
    return bw.fit(bw.Graph.parse("[region][cancer|region][cost|region]"), data)


@pytest.fixture(scope="module", params=["address", "url"], ids=["gRPC", "HTTP"])
def client(server, request):
    with bw.Client(getattr(server, request.param)) as connected:
        yield connected


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("targets", "evidence"),
    [(["cancer", "cost"], {"region": "east"}), ({"region": "west", "cancer": None}, {"cancer": "yes", "cost": 15.0})],
)
def test_the_client_explains_a_fitted_network_as_the_library_does(client, fitted_net, targets, evidence):
    actual, expected = (
        client.explain(client.store(fitted_net), targets, evidence),
        bw.explain(fitted_net, targets, evidence),
    )
    assert (str(actual), actual.moves) == (str(expected), expected.moves)
    for target in expected:
        assert actual[target] == pytest.approx(expected[target])
        for variable in expected[target]:
            assert str(actual.after(target, variable)) == str(expected.after(target, variable))


def test_the_client_raises_for_an_ambiguous_outcome(client, fitted_net):
    with pytest.raises(bw.InvalidEvidence, match="no worst-to-best order"):
        client.explain(client.store(fitted_net), "region")


def test_the_numbered_calls_never_require_an_outcome(client, legacy, fitted_net):
    discrete = bw.build({name: rule for name, rule in bw.rules_of(fitted_net).items() if name != "cost"})
    answer = legacy.ask_net(client.store(discrete), build_query_message(evidence=[(1, 1)], explainvars=[0]))
    assert not answer.error_msg
    assert [move.state_num for move in answer.explanations[0].varStates] == [1]


def test_the_client_and_the_page_show_a_new_finding_where_no_move_helps(client):
    asia = bw.example("asia")
    assert str(client.explain(client.store(asia), "dysp")) == str(bw.explain(asia, "dysp"))
    first, *_ = json.loads(render_view(asia, "causes", b'{"target": "dysp"}', {}))["causes"]
    assert (first["variable"], first["sentence"][-20:]) == ("bronc", "from 43.6% to 13.2%.")


def test_the_page_explains_the_affirmative_state(fitted_net):
    fields = json.dumps({"target": "cancer", "evidence": {"region": "west"}}).encode()
    causes = json.loads(render_view(fitted_net, "causes", fields, {}))
    assert causes["summary"].startswith("The chance that cancer is yes")
    assert "region were north instead of west" in causes["causes"][0]["sentence"]


@pytest.mark.parametrize(
    "as_of", [LAST_TIME, LAST_TIME.isoformat(), np.datetime64("2019-05-02T21:00"), LAST_TIME.timestamp()]
)
def test_the_client_judges_series_as_of_a_time(client, as_of):
    network_id, series = client.store(bw.example("covid")), {"oxygen": OXYGEN}
    assert client.query(network_id, "advice", series=series).anomalies["oxygen"].anomalous is None
    assert client.query(network_id, "advice", series=series, as_of=as_of)["advice"]["urgent_care"] == pytest.approx(1)
    assert client.explain(network_id, "covid", series=series, as_of=as_of).anomalies["oxygen"].anomalous


def test_the_client_reports_a_conflicting_finding(client):
    answer = client.query(client.store(bw.example("covid")), "advice", {"oxygen": "low"}, series={"oxygen": [97] * 40})
    assert answer["advice"].most_probable == "urgent_care"
    assert answer.anomalies["oxygen"].conflicting_finding == "oxygen=low"


def test_a_stochastic_intervention(client):
    expected = 0.35 * 0.1 + 0.65 * 0.01
    answer = client.query(client.store(bw.example("asia")), "lung", do={"smoke": {"yes": 0.35, "no": 0.65}})
    assert answer["lung"]["yes"] == pytest.approx(expected)
    printed = run_command("query", "example:asia", "lung", "--do", "smoke=yes:0.35,no:0.65", "--json")
    assert json.loads(printed)["lung"]["yes"] == pytest.approx(expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_the_results_of_the_client_can_be_pickled(client, duplicate):
    network_id, series = client.store(bw.example("covid")), {"oxygen": [97] * 40}
    answer = client.query(network_id, "covid", {"cough": "yes"}, series=series)
    assert (str(duplicate(answer)), duplicate(answer).log_evidence) == (str(answer), answer.log_evidence)
    for result in (
        client.explain(network_id, "covid", series=series),
        client.decide(client.store(bw.example("oil_wildcatter"))),
    ):
        assert str(duplicate(result)) == str(result)


def test_a_command_names_the_outcome_after_the_target(fitted_net, tmp_path):
    bw.save(fitted_net, path := tmp_path / "learnt.yaml")
    assert "The chance that region is west" in run_command("explain", path, "region=west", "-e", "cancer=yes")
    for command in "explain", "sensitivity", "distinguish":
        with pytest.raises(bw.InvalidEvidence, match=r"as in region=west$"):
            run_command(command, path, "region")


@pytest.mark.parametrize("arguments", [["query", "advice"], ["explain", "covid"], ["detect"]])
def test_a_command_judges_series_as_of_a_time(arguments, tmp_path):
    OXYGEN.rename_axis("time").rename("spo2").to_csv(path := tmp_path / "oxygen.csv")
    line = arguments[0], "example:covid", *arguments[1:], "-s", f"oxygen={path}"
    assert "oxygen is anomalous" not in run_command(*line)
    assert "oxygen is anomalous" in run_command(*line, "--as-of", LAST_TIME.isoformat())
