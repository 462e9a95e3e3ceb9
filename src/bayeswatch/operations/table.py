"""The table of operations. An entry puts a public function on every interface."""

from typing import Any

from bayeswatch.operations.operation import Operation

_ASIA: dict[str, Any] = {"evidence": {"smoke": "yes", "xray": "yes"}}
_WASTE: dict[str, Any] = {"evidence": {"W": "industrial", "L": 1.1}}
_ASIA_DATA: dict[str, Any] = {
    "data": {"smoke": ["yes", None, "no"], "lung": ["yes", "no", None], "xray": ["no", "no", "yes"]}
}
_WASTE_DATA: dict[str, Any] = {"data": {"W": ["household", None, None], "L": [1.1, 0.5, None], "C": [None, 4.5, -1.9]}}
_MARGINALS = {"asia": _ASIA | {"targets": ["lung"]}, "waste": _WASTE | {"targets": ["Mout", "B"]}}
_ONE_TARGET = {"asia": _ASIA | {"target": "lung"}, "waste": _WASTE | {"target": "F"}}
_EVIDENCE = {"asia": _ASIA, "waste": _WASTE}
_DATA = {"asia": _ASIA_DATA, "waste": _WASTE_DATA}
_JOINTS = {"asia": _ASIA | {"variables": ["lung", "tub"]}, "waste": _WASTE | {"variables": ["Mout", "D", "B"]}}
_PREDICTIONS = {"asia": _ASIA_DATA | {"targets": ["dysp"]}, "waste": _WASTE_DATA | {"targets": ["Mout", "B"]}}
_SAMPLES = {name: request | {"n": 5, "seed": 0} for name, request in _EVIDENCE.items()}
_SERIES = {"covid": {"series": {"oxygen": {"values": [97, 98, 88]}}}}
_TIME_STEPS = {"herd_monitoring": {"data": {"positive_tests": [9, 8, 4]}, "smooth": True}}
_INTERVENTIONS = {"asia": _MARGINALS["asia"] | {"do": {"smoke": "no"}}, "waste": _WASTE | {"do": {"W": "household"}}}
_CAUSES = {"asia": {"cause": "smoke", "target": "dysp"}, "waste": {"cause": "E", "target": "Mout"}}

_ENTRIES = [
    Operation("query", "Give the posterior marginal of each target.", _MARGINALS),
    Operation("explain", "Rank the findings and hidden states by their effect on each target.", _MARGINALS),
    Operation("describe", "Describe a network's priors, rules and monitors in English.", {"asia": {}}),
    Operation("audit", "Compare each stated statistic with the one that the network achieves.", {"covid": {}}),
    Operation("plan", "Give the cost of an exact query without running it.", {"waste": _MARGINALS["waste"]}),
    Operation("joint", "Give the joint posterior of several variables.", _JOINTS),
    Operation("most_probable", "Give the most probable joint state (MPE or marginal MAP).", _EVIDENCE),
    Operation("detect_anomalies", "Run a network's monitors on time series.", _SERIES, command="detect"),
    Operation("decide", "Give the optimal policy of an influence diagram.", {"oil_wildcatter": {}}),
    Operation(
        "value_of_information",
        "Rank the variables by the value of observing them next.",
        _ONE_TARGET | {"oil_wildcatter": {}},
        command="information",
    ),
    Operation("predict", "Give the posteriors of the targets for each row of a table.", _PREDICTIONS),
    Operation("impute", "Replace the missing values of each row by their most probable values.", _DATA),
    Operation("log_likelihood", "Give the log-likelihood of each row of a table.", _DATA),
    Operation("sample", "Generate exact samples from the posterior.", _SAMPLES),
    Operation("track", "Filter, smooth or forecast a dynamic network, with a row for each step.", _TIME_STEPS),
    Operation("counterfactual", "Give the targets' posteriors had an intervention been made.", _INTERVENTIONS),
    Operation("causal_effect", "Give the total or the controlled direct effect of a cause.", _CAUSES, command="effect"),
    Operation("sensitivity", "Rank the network's parameters by the derivative of a posterior.", _ONE_TARGET),
    Operation("conflict", "Measure the conflict among findings, and rank them by it.", _EVIDENCE),
    Operation("outliers", "Find the least likely rows of a table, and the cells responsible.", _DATA),
    Operation(
        "arc_influence",
        "Rank the arcs by how strongly each parent acts on its child.",
        {"asia": {}, "waste": {}},
        command="influence",
    ),
    Operation(
        "distinguishing_states",
        "Rank the states that distinguish one state of a target from its others.",
        _ONE_TARGET,
        command="distinguish",
    ),
]
OPERATIONS = {operation.name: operation for operation in _ENTRIES}
