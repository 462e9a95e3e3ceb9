"""The order and outcome of states in `.pb` files."""

import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.formats import storage
from bayeswatch.formats.wire.messages import BayesianNetwork


def test_a_learnt_network_keeps_its_outcome():
    data = pd.DataFrame({"smoker": ["no"] * 4 + ["yes"] * 4, "cancer": ["no"] * 5 + ["yes"] * 3})
    net = bw.fit(bw.Graph(["smoker", "cancer"], [("smoker", "cancer")]), data)
    explanation = bw.explain(storage.parse(storage.serialise(net, "pb"), "pb"), "cancer", {"smoker": "yes"})
    assert explanation.outcome("cancer") == "yes"
    assert [cause.variable for cause in explanation.causes("cancer")] == ["smoker"]


def test_an_authored_network_needs_no_state_orders():
    assert not BayesianNetwork.FromString(storage.serialise(bw.example("asia"), "pb")).state_orders


def encode_traffic_light(**state_order):
    states = [{"name": "green", "probability": 0.5}, {"name": "red", "probability": 0.5}]
    message = BayesianNetwork(
        discreteDistributions=[{"name": "light", "variables": states}], state_orders=[state_order]
    )
    return message.SerializeToString()


@pytest.mark.parametrize("unordered", [False, True])
def test_a_declared_outcome_survives_a_round_trip(unordered):
    content = encode_traffic_light(name="light", unordered=unordered, outcome="red")
    variable = (net := storage.parse(content, "pb")).node("light").variable
    assert (variable.is_ordered, variable.outcome) == (not unordered, "red")
    assert storage.serialise(net, "pb") == content


@pytest.mark.parametrize(("name", "outcome", "expected"), [("lihgt", "red", "'lihgt'"), ("light", "blue", "'blue'")])
def test_an_unknown_name_in_state_orders_is_rejected(name, outcome, expected):
    with pytest.raises(bw.InvalidNetwork, match=expected):
        storage.parse(encode_traffic_light(name=name, outcome=outcome), "pb")


def test_an_unordered_variable_gains_no_outcome():
    net = storage.parse(encode_traffic_light(name="light", unordered=True), "pb")
    with pytest.raises(bw.InvalidEvidence, match="name the state"):
        bw.explain(net, "light")
