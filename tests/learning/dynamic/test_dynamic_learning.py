from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from dynamic_oracle import (
    make_discrete_hmm,
    make_gaussian_hmm,
    make_local_level,
    make_random_dbn,
    sample_with_missing,
    to_unrolled_evidence,
)
from scipy.optimize import minimize

import bayeswatch as bw
from bayeswatch.learning.dynamic import parse_dynamic_graph
from bayeswatch.temporal.forward_backward import transitions
from bayeswatch.temporal.forward_backward.driver import ForwardBackward
from bayeswatch.temporal.solver import SequenceSolver

YES_NO = ["yes", "no"]
TRANSITIONS = [[0.95, 0.05], [0.1, 0.9]]


def test_complete_sequences_are_counted_without_crossing_from_one_to_the_next():
    frames = [pd.DataFrame({"x": list("aab")}), pd.DataFrame({"x": list("bbba")})]
    dbn = bw.fit(parse_dynamic_graph("[x|x[t-1]]"), frames, prior=0)
    np.testing.assert_allclose(dbn.table("x"), [[1 / 2, 1 / 2], [1 / 3, 2 / 3]])
    assert (dbn.table("x", 0).tolist(), dbn.convergence) == ([0.5, 0.5], None)
    more = bw.update(dbn, pd.DataFrame({"x": list("aaa")}))
    np.testing.assert_allclose(more.table("x"), [[3 / 4, 1 / 4], [1 / 3, 2 / 3]])


def test_an_autoregression_is_least_squares():
    true_dbn = bw.dynamic({"x": bw.normal(100, 1)}, {"x": bw.normal(70, 2, {"x[t-1]": 0.6, "x[t-2]": -0.3})})
    x = (frame := bw.sample_sequences(true_dbn, 500, seed=0)).x.to_numpy()
    fitted = bw.fit(true_dbn.graph, frame)
    coefficients = np.linalg.lstsq(np.column_stack([x[1:-1], x[:-2], np.ones(498)]), x[2:])[0]
    gaussian, initial = fitted.node("x").gaussian, fitted.node("x", 0).gaussian
    assert [*gaussian.slopes, gaussian.intercepts] == pytest.approx(coefficients)
    assert (initial.intercepts, initial.sds) == pytest.approx((x.mean(), x.std(ddof=1)))
    misspecified = bw.dynamic({"x": bw.normal(100, 1)}, {"x": bw.normal(0, 2, {"x[t-1]": 1, "x[t-2]": 0})})
    assert bw.fit(misspecified, frame, expert_weight=1).node("x").gaussian.slopes == pytest.approx(
        coefficients[:2], abs=0.02
    )


@pytest.mark.parametrize("mode", ["matrices", "a matrix per step", "programs", "switching Kalman"])
@pytest.mark.parametrize("seed", range(3))
def test_expected_counts_are_those_of_the_unrolled_network(seed, mode, monkeypatch):
    if mode == "a matrix per step":
        monkeypatch.setattr(transitions, "_MAX_PATTERNS", 0)
    if mode == "programs":
        monkeypatch.setattr(ForwardBackward, "supports_matrices", False)
    if mode == "switching Kalman":
        monkeypatch.setattr(SequenceSolver, "_supports_forward_backward", lambda *_: False)
    dbn = make_random_dbn(seed, discrete=3, static=False)
    frame = bw.sample_sequences(dbn, 6, seed=seed).drop(columns="d0")
    fitted = bw.fit(dbn, frame, expert_weight=0, prior=0, start=dbn, max_iterations=1, tolerance=0)
    net = bw.unroll(dbn, 6)
    for name in ("d1", "d2"):
        steps = [f"{name}[{step}]" for step in range(6) if dbn.get_template_name(name, step) == name]
        joints = (bw.joint(net, [*net.parents(item), item], to_unrolled_evidence(dbn, frame)) for item in steps)
        counts = sum(joint.table for joint in joints)
        np.testing.assert_allclose(fitted.node(name).counts[..., None] * fitted.table(name), counts, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_em_never_lowers_its_objective(seed):
    dbn = make_random_dbn(seed, discrete=2, continuous=2, lag=1)
    frame = sample_with_missing(dbn, 4, seed, n=30)
    fitted = bw.fit(dbn, frame, sequence="sequence", expert_weight=2, max_iterations=8, tolerance=0)
    assert (np.diff(fitted.convergence.objectives) > -1e-9).all()
    before, after = (bw.sequence_log_likelihood(item, frame, sequence="sequence").sum() for item in (dbn, fitted))
    assert after > before


@pytest.mark.parametrize(
    "true_dbn",
    [
        make_discrete_hmm([0.5, 0.5], TRANSITIONS, [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]),
        make_gaussian_hmm([0.5, 0.5], TRANSITIONS, [1000, 1003], [1, 2]),
    ],
)
def test_a_hidden_markov_chain_is_recovered_up_to_its_labels(true_dbn):
    frame = bw.sample_sequences(true_dbn, 3000, seed=0)[["y"]]
    fitted = bw.fit(true_dbn.graph, frame, latent={"x": 2}, seed=0, restarts=2)
    assert sorted(fitted.table("x").diagonal()) == pytest.approx([0.9, 0.95], abs=0.03)
    assert bw.sequence_log_likelihood(fitted, frame) > bw.sequence_log_likelihood(true_dbn, frame)


def test_kalman_filter_noises_reach_the_maximum_likelihood():
    frame = bw.sample_sequences(make_local_level(), 400, seed=0)[["y"]]
    frame.loc[100:120] = np.nan

    def build_model(parameters):
        step = {"level": bw.normal(parameters[0], np.exp(parameters[1]), {"level[t-1]": parameters[2]})}
        return bw.dynamic({"level": bw.normal(0, 10)}, step | {"y": bw.normal(0, 1, {"level": 1})})

    best = minimize(lambda parameters: -bw.sequence_log_likelihood(build_model(parameters), frame)[0], [0, 0, 0.9])
    fitted = bw.fit(
        build_model([0, 0, 0.5]), frame, expert_weight=0, prior=0, fixed=["y", "level[0]"], restarts=0, seed=0
    )
    assert bw.sequence_log_likelihood(fitted, frame) == pytest.approx([-best.fun], abs=1e-3)


def test_rescaling_a_hidden_level_loses_no_likelihood():
    step = {"x": bw.normal(0, 0.5, {"x[t-1]": 0.9}), "y": bw.normal(3, 1, {"x": 2})}
    dbn = bw.dynamic({"x": bw.normal(0, 2)}, step)
    frame = bw.sample_sequences(dbn, 15, n=20, seed=1).drop(columns="x")
    options = {"prior": 0, "restarts": 0, "tolerance": 0, "max_iterations": 60, "seed": 0}
    fitted = bw.fit(dbn.graph, frame, sequence="sequence", latent={"x": "continuous"}, **options)
    assert np.diff(fitted.convergence.objectives).min() > -1e-9


def test_a_hidden_level_is_learnt_from_a_graph():
    true_dbn = bw.dynamic(
        {"x": bw.normal(0, 2)}, {"x": bw.normal(0, 1, {"x[t-1]": 0.9}), "y": bw.normal(50, 1, {"x": 1})}
    )
    frame = bw.sample_sequences(true_dbn, 1000, seed=0)[["y"]]
    fitted = bw.fit(true_dbn.graph, frame, latent={"x": "continuous"}, seed=0, restarts=1)
    assert fitted.node("x").gaussian.slopes == pytest.approx([0.9], abs=0.05)
    assert bw.sequence_log_likelihood(fitted, frame) > bw.sequence_log_likelihood(true_dbn, frame)


def build_farm():
    return bw.dynamic(
        {"breed": bw.prior({"a": 0.5, "b": 0.5}), "ill": bw.prior({"yes": 0.3, "no": 0.7}), "milk": bw.normal(20, 3)},
        {
            "ill": bw.table(YES_NO, ["ill[t-1]", "breed"], [[[0.9, 0.1], [0.6, 0.4]], [[0.3, 0.7], [0.05, 0.95]]]),
            "fever": bw.table(YES_NO, "ill", [[0.8, 0.2], [0.1, 0.9]]),
            "milk": bw.conditional_normal(
                "ill", {"yes": bw.normal(7, 1, {"milk[t-2]": 0.5}), "no": bw.normal(10, 1, {"milk[t-2]": 0.5})}
            ),
        },
    )


@pytest.mark.parametrize("algorithm", ["auto", "tabu", "pc", "mmhc"])
def test_arcs_are_found_within_and_across_steps(algorithm):
    frame = bw.sample_sequences(build_farm(), 30, 150, seed=0)
    options = {"alpha": 0.001} if algorithm in ("pc", "mmhc") else {}
    graph = bw.learn_structure(frame, algorithm, lags=2, sequence="sequence", **options)
    assert set(graph.arcs) == set(build_farm().graph.arcs)


def test_learn_accepts_sequences_with_missing_values():
    frame = bw.sample_sequences(build_farm(), 20, 100, seed=1)
    frame["fever"] = frame.fever.mask(np.random.default_rng(0).random(len(frame)) < 0.1)
    frame["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.step, "D")
    dbn = bw.learn(frame, lags=2, sequence="sequence")
    assert (set(dbn.graph.arcs), dbn.static) == (set(build_farm().graph.arcs), ("breed",))
    assert dbn.node("breed").counts == pytest.approx(101)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: bw.learn_structure(frame, lags=50), "more than 50 steps"),
        (lambda frame: bw.learn_structure(frame, lags=0), "lags must be"),
        (lambda frame: bw.fit(build_farm().graph, frame[:2]), "looks 2 steps back"),
        (lambda frame: bw.fit(build_farm(), frame), "expert_weight"),
        (lambda frame: bw.fit(build_farm().graph, frame, weights=np.ones(10)), "cannot have weights"),
        (lambda frame: bw.fit(build_farm().graph, frame, static=["ill"]), "cannot be static"),
        (lambda frame: bw.fit(bw.Graph(["ill", "ill[t-1]"], [("ill", "ill[t-1]")]), frame), "takes no parents"),
    ],
)
def test_invalid_requests_raise_errors(call, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        call(bw.sample_sequences(build_farm(), 10, seed=0))


def test_a_step_that_is_impossible_under_a_fixed_cpt_is_named():
    dbn = make_discrete_hmm([0.5, 0.5], np.eye(2), np.eye(2))
    for frame in (pd.DataFrame({"y": [0, 1]}), pd.DataFrame({"x": ["s0", "s1"], "y": [0, 1]})):
        with pytest.raises(bw.ImpossibleEvidence, match="row 1"):
            bw.fit(dbn, frame, expert_weight=1, fixed=["x", "y"][: 3 - frame.shape[1]])


def test_an_executor_is_rejected():
    herd = bw.example("herd_monitoring")
    with ThreadPoolExecutor() as pool, pytest.raises(bw.InvalidEvidence, match="take no executor"):
        bw.fit(herd, bw.sample_sequences(herd, 5, seed=0), expert_weight=1, executor=pool)


def sample_incomplete_autoregression(steps, seed=0):
    step = {
        "a": bw.normal(0, 1, {"a[t-1]": 0.5, "b[t-2]": 0.3}),
        "b": bw.normal(1, 1, {"b[t-1]": 0.6}),
        "c": bw.normal(0, 1, {"a": 1, "b[t-1]": -1}),
    }
    dbn = bw.dynamic(dict.fromkeys(step, bw.normal(0, 1)), step)
    frame = bw.sample_sequences(dbn, steps, seed=seed)
    return dbn, frame.mask(np.random.default_rng(seed + 1).random(frame.shape) < 0.15)


def test_missing_values_add_no_arcs_from_proxy_variables():
    cases = [sample_incomplete_autoregression(3000, seed) for seed in range(8)]
    errors = [set(bw.learn_structure(frame, lags=2).arcs) ^ set(dbn.graph.arcs) for dbn, frame in cases]
    # About one search in five finds a false arc, in complete data too.
    assert sum(map(len, errors)) <= 3


def test_one_sequence_with_an_early_missing_value_gets_a_stationary_initial_cpd():
    dbn, frame = sample_incomplete_autoregression(20_000)
    frame.loc[:1, "a"] = [0.5, np.nan]
    fitted = bw.fit(dbn.graph, frame)
    assert fitted.node("a", 0).gaussian.sds == pytest.approx(frame.a.std(), rel=0.01)
    assert fitted.node("a").gaussian.slopes == pytest.approx([0.5, 0.3], abs=0.02)


def test_directory_columns_that_are_named_like_lags_stay_static(tmp_path):
    frame = pd.DataFrame({"rain": YES_NO * 20, "rain[t-1]": YES_NO * 20})
    for index in range(2):
        frame.to_parquet(tmp_path / f"{index}.parquet")
    assert bw.learn(tmp_path) == bw.learn(pd.concat([frame, frame]))
