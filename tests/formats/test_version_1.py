"""Version 1 files of the native format with continuous variables, decisions and time slices."""

from pathlib import Path

import pandas as pd
import pytest

import bayeswatch as bw

DIRECTORY = Path(__file__).parent
CASES = pd.DataFrame(
    {
        "sex": list("ffffmmmmfm"),
        "age": [31.5, 44, 58, 67, 29, 40, 52, 71, 36, 63],
        "pulse": [78.5, 74, 75, 69, 72, 66, 68, 61, 80, 60],
    }
)


def build_clinic(cases):
    fitted = bw.fit(bw.Graph.parse("[sex][age][pulse|sex:age]"), cases, prior=1)
    rules = {
        "ill": bw.dependency([({"sex": "m"}, {"relative_risk": 2, "interval": (1.5, 2.4)})], {"yes": 0.1, "no": 0.9}),
        "dose": bw.normal(5, 0, {"age": 0.1}),
        "treat": bw.decision(["yes", "no"], sees="ill"),
        "health": bw.utility(["ill", "treat"], [[50, 0], [95, 100]]),
    }
    return bw.build(
        bw.rules_of(fitted) | rules,
        quantities={"score": {"ill": {"yes": 10}, "pulse": 0.5}},
        labels={"age": bw.Label("Age", "In years", (10.0, 20.5))},
    )


def build_weather():
    states = ["yes", "no"]
    return bw.dynamic(
        [
            {"climate": bw.prior({"damp": 0.4, "dry": 0.6}), "rain": bw.prior({"yes": 0.5, "no": 0.5})},
            {"rain": bw.table(states, "rain[t-1]", [[0.6, 0.4], [0.2, 0.8]])},
        ],
        {
            "rain": bw.table(states, ["climate", "rain[t-2]"], [[[0.8, 0.2], [0.4, 0.6]], [[0.5, 0.5], [0.1, 0.9]]]),
            "gauge": bw.conditional_normal("rain", {"yes": bw.normal(6, 2), "no": bw.normal(0, 0.5)}),
        },
    )


@pytest.mark.parametrize("format", ["yaml", "json"])
def test_a_fitted_influence_diagram_keeps_its_parameters_and_statistics(format):
    net, expected = bw.load(DIRECTORY / f"version_1_mixed.{format}"), build_clinic(CASES[:8])
    assert (bw.describe(net), net.labels) == (bw.describe(expected), expected.labels)
    assert bw.decide(net, {"pulse": 70}).options == pytest.approx(bw.decide(expected, {"pulse": 70}).options)
    updated = bw.update(net, CASES[8:], fixed=["ill"])
    for actual_array, expected_array in zip(
        updated.node("pulse").gaussian.arrays, build_clinic(CASES).node("pulse").gaussian.arrays, strict=True
    ):
        assert actual_array == pytest.approx(expected_array)


@pytest.mark.parametrize("format", ["yaml", "json"])
def test_a_dynamic_network_keeps_its_parameters(format):
    assert bw.unroll(bw.load(DIRECTORY / f"version_1_time.{format}"), 5) == bw.unroll(build_weather(), 5)
