"""Properties of every result class and every query function."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

import bayeswatch as bw
from bayeswatch.inference.plain_data import PlainResult
from bayeswatch.model.variable import Variable

COVID, WASTE, ASIA, OIL = map(bw.example, ("covid", "waste", "asia", "oil_wildcatter"))
FINDINGS = {"age": 71, "cough": "yes", "fever": {"high", "mild"}}
SERIES = {"oxygen": [97] * 20 + [85]}
READINGS = {"W": "industrial", "C": -0.9}


def sample_asia():
    return bw.sample(ASIA, 300, seed=1)


RESULTS = {
    "answer": lambda: bw.query(COVID, "covid", FINDINGS, series=SERIES),
    "mixed answer": lambda: bw.query(WASTE, None, READINGS),
    "sampled answer": lambda: bw.query(ASIA, "lung", method="sampling", samples=100, seed=1),
    "loopy answer": lambda: bw.query(ASIA, "lung", method="loopy"),
    "plan": lambda: bw.plan(ASIA),
    "infeasible plan": lambda: bw.QueryPlan(False, np.inf, np.inf, 0, 0, (), 0),
    "joint with infinite bin edges": lambda: bw.Joint((Variable("x", ("a", "b"), (-np.inf, 0, np.inf)),), np.eye(2)[0]),
    "impossible row": lambda: bw.outliers(ASIA, pd.DataFrame({"lung": ["yes"], "either": ["no"]})),
    "impossible move": lambda: bw.explain(ASIA, "dysp", {"lung": "yes", "either": "yes"}),
    "continuous counterfactual": lambda: bw.counterfactual(WASTE, None, READINGS, {"B": "unstable"}),
    "joint": lambda: bw.joint(ASIA, ["lung", "tub"]),
    "mixed joint": lambda: bw.joint(WASTE, ["B", "D"], READINGS),
    "most probable": lambda: bw.most_probable(ASIA),
    "anomalies": lambda: bw.detect_anomalies(COVID, SERIES),
    "detection": lambda: bw.detectors.Persist().detect(SERIES["oxygen"]),
    "explanation": lambda: bw.explain(COVID, "severe_covid", FINDINGS, series=SERIES),
    "explanation without causes": lambda: bw.explain(ASIA, "dysp"),
    "mixed explanation": lambda: bw.explain(WASTE, "Mout", READINGS),
    "sensitivity": lambda: bw.sensitivity(COVID, "covid", FINDINGS),
    "mixed sensitivity": lambda: bw.sensitivity(WASTE, "Mout", READINGS),
    "changes": lambda: bw.sensitivity(ASIA, "lung").reach(0.1),
    "counterfactual": lambda: bw.counterfactual(ASIA, "dysp", {"dysp": "yes"}, {"smoke": "no"}),
    "effect": lambda: bw.causal_effect(WASTE, "W", "Mout"),
    "conflict": lambda: bw.conflict(COVID, FINDINGS),
    "contrast": lambda: bw.distinguishing_states(ASIA, "lung"),
    "influence": lambda: bw.arc_influence(ASIA),
    "information": lambda: bw.value_of_information(ASIA, "lung"),
    "outliers": lambda: bw.outliers(ASIA, sample_asia(), level=0.1),
    "strategy": lambda: bw.decide(OIL),
    "audit": lambda: bw.audit(COVID),
    "test": lambda: bw.independence_test(sample_asia(), "smoke", "bronc"),
    "strengths": lambda: bw.bootstrap(sample_asia(), "hc", replicates=3, seed=1),
    "validation": lambda: bw.cross_validate(sample_asia(), ASIA.graph, folds=2, seed=1),
    "network": lambda: COVID,
}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
@pytest.mark.parametrize("name", RESULTS)
def test_every_result_can_be_pickled_and_copied(name, duplicate):
    result = RESULTS[name]()
    assert str(duplicate(result)) == str(result)


PLAIN_RESULTS = [name for name in RESULTS if name not in ("detection", "test", "strengths", "validation", "network")]


@pytest.mark.parametrize("name", PLAIN_RESULTS)
def test_a_result_round_trips_through_json_and_pickles_without_engine_state(name):
    result = RESULTS[name]()
    assert isinstance(result, PlainResult)
    assert b"bayeswatch.engine" not in pickle.dumps(result)
    adapter, verdicts = TypeAdapter(type(result)), bw.detect_anomalies(COVID, SERIES)
    assert adapter.json_schema(mode="serialization")
    serialised = adapter.dump_json(result, warnings="error")
    loaded = adapter.validate_json(serialised, context={"load_verdict": lambda name, _: verdicts[name]})
    assert (type(loaded), str(loaded), adapter.dump_json(loaded)) == (type(result), str(result), serialised)
    assert loaded.to_frame().equals(result.to_frame())


def test_pickle_includes_deferred_fields():
    net = bw.build(bw.rules_of(ASIA), quantities={"cost": {"xray": {"yes": 10}}})
    originals = bw.query(net, "lung", {"smoke": "yes"}), bw.explain(WASTE, "Mout", READINGS), bw.decide(OIL)
    answer, explanation, strategy = pickle.loads(pickle.dumps(originals))
    assert (answer.log_evidence, answer.quantities) == (pytest.approx(np.log(0.5)), originals[0].quantities)
    assert explanation.after("Mout", "C") == originals[1].after("Mout", "C")
    assert strategy.network == originals[2].network


@pytest.mark.parametrize(
    "call",
    [
        lambda: bw.sample(ASIA, -1),
        lambda: bw.learn_structure(sample_asia(), "guessing"),
        lambda: bw.query(ASIA, method="guessing"),
        lambda: bw.detectors.InterQuartileRange(c=-1),
        lambda: bw.fit(ASIA.graph, pd.DataFrame({"other": [1]})),
    ],
)
def test_an_invalid_argument_is_a_value_error(call):
    with pytest.raises(bw.BayeswatchError) as raised:
        call()
    assert isinstance(raised.value, ValueError)


NUMBERED_QUERIES = {
    "query": lambda net, a, b, c: bw.query(net, [a], {b: 1}, do={c: 0})[a],
    "one target": lambda net, a, b, c: bw.query(net, a)[a],
    "joint": lambda net, a, b, c: bw.joint(net, [a, b], {c: 1}),
    "most_probable": lambda net, a, b, c: bw.most_probable(net, {a: 1}, [b]),
    "explain": lambda net, a, b, c: bw.explain(net, c, {a: 1}, include_list=[a])[c][a],
    "explain's after": lambda net, a, b, c: bw.explain(net, {c: 1}, {a: 1}).after(c, a),
    "sensitivity": lambda net, a, b, c: bw.sensitivity(net, c, {a: 1}).derivatives(b),
    "contrast": lambda net, a, b, c: bw.distinguishing_states(net, c, {a: 1}),
    "information": lambda net, a, b, c: bw.value_of_information(net, c, {a: 1}),
    "effect": lambda net, a, b, c: bw.causal_effect(net, a, c, hold={b: 0}),
    "counterfactual": lambda net, a, b, c: bw.counterfactual(net, [c], {a: 1, c: {0: 1, 1: 3}}, {a: 0})[c],
    "conflict": lambda net, a, b, c: bw.conflict(net, {a: 1, c: 0}),
    "sample": lambda net, a, b, c: bw.sample(net, 3, {a: 1}, seed=1),
    "predict": lambda net, a, b, c: bw.predict(net, pd.DataFrame({a: [0, 1], c: [1, 1]}), [c]),
    "table": lambda net, a, b, c: (net.table(b), net.parents(b), net.states(b)),
    "describe": lambda net, a, b, c: bw.describe(net, b),
    "draw": lambda net, a, b, c: bw.draw(net, {a: 1}, do={b: 0}, focus=c).svg(),
}


@pytest.mark.parametrize("name", NUMBERED_QUERIES)
def test_a_number_names_the_variable_with_its_text(name):
    flips = np.random.default_rng(0).random((500, 3)) < [0.5, 0.2, 0.2]
    net = bw.fit(bw.Graph.parse("[0][1|0][2|1]"), pd.DataFrame(flips.cumsum(axis=1) % 2))
    run_query = NUMBERED_QUERIES[name]
    assert str(run_query(net, 0, 1, np.int64(2))) == str(run_query(net, "0", "1", "2"))
