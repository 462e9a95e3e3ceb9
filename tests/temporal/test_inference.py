import copy
import gc
import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from dynamic_oracle import (
    compute_posterior_row,
    make_discrete_hmm,
    make_gaussian_hmm,
    make_local_level,
    make_random_dbn,
    make_state_names,
    make_switching_level,
    to_unrolled_evidence,
)

import bayeswatch as bw
from bayeswatch import limits
from bayeswatch.temporal.forward_backward import driver
from bayeswatch.temporal.forward_backward.driver import ForwardBackward
from bayeswatch.temporal.forward_backward.program_pass import ProgramPass
from bayeswatch.temporal.solver import SequenceSolver, get_solver

YES_NO = ["yes", "no"]
WEATHER = bw.dynamic(
    {"rain": bw.prior({"yes": 0.5, "no": 0.5})},
    {
        "rain": bw.table(YES_NO, "rain[t-1]", [[0.7, 0.3], [0.3, 0.7]]),
        "umbrella": bw.table(YES_NO, "rain", [[0.9, 0.1], [0.2, 0.8]]),
    },
)
TWO_DAYS = pd.DataFrame({"umbrella": ["yes", "yes"]})


def assert_matches_unrolled(dbn, frame, steps):
    net, actual = bw.unroll(dbn, len(frame)), bw.track(dbn, frame, smooth=True)
    for step in steps:
        expected = compute_posterior_row(dbn, net, to_unrolled_evidence(dbn, frame), step)
        assert actual.iloc[step].to_dict() == pytest.approx(expected, abs=1e-9)


def make_coupled_chains(count):
    rng, step = np.random.default_rng(0), {}
    for index in range(count):
        parents = [f"x{chain}[t-1]" for chain in (index, index - 1) if chain >= 0]
        step[f"x{index}"] = bw.table(YES_NO, parents, rng.dirichlet([1, 1], [2] * len(parents)))
        step[f"y{index}"] = bw.table(YES_NO, f"x{index}", [[0.9, 0.1], [0.2, 0.8]])
    return bw.dynamic({f"x{index}": bw.prior({"yes": 0.4, "no": 0.6}) for index in range(count)}, step)


def test_the_umbrella_world():
    assert bw.track(WEATHER, TWO_DAYS, "rain", ahead=1)["rain=yes"].round(3).tolist() == [0.818, 0.883, 0.653]
    assert bw.track(WEATHER, TWO_DAYS, ["rain"], smooth=True)["rain=yes"].round(3).tolist() == [0.883, 0.883]
    assert bw.track(WEATHER, TWO_DAYS[:0], "umbrella", ahead=2)["umbrella=yes"].tolist() == pytest.approx([0.55] * 2)
    assert bw.track(WEATHER, TWO_DAYS[:0]).shape == (0, 4)


def test_one_chain_of_eight_states_with_eighteen_sensors():
    rng = np.random.default_rng(0)
    sensors = {f"s{index}": bw.table(YES_NO, "x", rng.dirichlet([1, 1], 8)) for index in range(18)}
    transitions = bw.table(make_state_names(8), "x[t-1]", rng.dirichlet(np.ones(8), 8))
    dbn = bw.dynamic({"x": bw.table(make_state_names(8), [], np.full(8, 1 / 8))}, {"x": transitions, **sensors})
    frame = bw.sample_sequences(dbn, 100_000, seed=0).drop(columns="x")
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    assert_matches_unrolled(dbn, frame[:40], [0, 17, 39])
    full_result = bw.track(dbn, frame, "x", smooth=True)
    # The chain mixes quickly, so the middle of a long sequence matches that of a short one.
    np.testing.assert_allclose(full_result[50_040:50_060], bw.track(dbn, frame[50_000:50_100], "x", smooth=True)[40:60])


def test_coupled_chains_do_not_cost_the_square_of_their_joint_states():
    dbn = make_coupled_chains(12)
    frame = bw.sample_sequences(dbn, 4, seed=0).filter(like="y")
    assert_matches_unrolled(dbn, frame, [0, 3])
    (component,) = get_solver(dbn).find_components(frozenset(range(1, 24, 2)), frozenset(range(0, 24, 2)), ())
    assert get_solver(dbn).get_forward_backward(component, False).work < 4096**2 / 20


def test_independent_chains_are_solved_separately():
    step = {f"x{index}": bw.table(YES_NO, f"x{index}[t-1]", [[0.7, 0.3], [0.3, 0.7]]) for index in range(40)}
    step |= {f"y{index}": bw.table(YES_NO, f"x{index}", [[0.9, 0.1], [0.2, 0.8]]) for index in range(40)}
    dbn = bw.dynamic({f"x{index}": bw.prior({"yes": 0.5, "no": 0.5}) for index in range(40)}, step)
    actual = bw.track(dbn, pd.DataFrame({f"y{index}": ["yes", "yes"] for index in range(40)}), ahead=1)
    assert actual["x39=yes"].round(3).tolist() == [0.818, 0.883, 0.653]


def test_many_coupled_variables_with_few_missing_values():
    dbn = make_coupled_chains(30)
    frame = bw.sample_sequences(dbn, 12, seed=0)
    assert_matches_unrolled(dbn, frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1), [0, 6, 11])
    assert bw.track(dbn, frame, "y29", ahead=3).shape == (15, 2)
    with pytest.raises(bw.TooComplex, match="method='sampling'"):
        bw.track(dbn, frame, ahead=2)
    sampled = bw.track(dbn, frame, ahead=2, method="sampling", seed=0)
    np.testing.assert_allclose(sampled[["y29=yes"]], bw.track(dbn, frame, "y29", ahead=2)[["y29=yes"]], atol=0.06)


@pytest.mark.parametrize("uses_matrices", [True, False])
def test_state_recovers_from_underflow_after_long_evidence(uses_matrices, monkeypatch):
    monkeypatch.setattr(ForwardBackward, "supports_matrices", uses_matrices)
    rows = [[0.99, 0.01], [0.01, 0.99]]
    dbn = bw.dynamic({"coin": bw.prior({"a": 0.3, "b": 0.7})}, {"toss": bw.table(["h", "t"], "coin", rows)})
    frame = pd.DataFrame({"toss": ["h"] * 20_000 + ["t"] * 40_000 + ["h"] * 20_000})
    assert bw.track(dbn, frame, "coin")["coin=a"].iloc[[39_999, -1]].tolist() == pytest.approx([0.3, 0.3])
    np.testing.assert_allclose(bw.track(dbn, frame, "coin", smooth=True)["coin=a"], 0.3, rtol=1e-6)
    assert bw.sequence_log_likelihood(dbn, frame) == pytest.approx([40_000 * np.log(0.99 * 0.01)])


@pytest.mark.parametrize("targets", ["x", "z", "w"])
def test_state_recovers_from_underflow_at_a_block_boundary(targets, monkeypatch):
    monkeypatch.setattr(driver, "_BLOCK_CELLS", 4)
    initial, step = bw.rules_of(make_gaussian_hmm([0.5, 0.5], np.eye(2), [0, 50], [1, 1]))
    rows = [[0.9, 0.1], [0.2, 0.8]]
    dbn = bw.dynamic(initial, step | {"z": bw.table(YES_NO, "x", rows), "w": bw.table(YES_NO, "z", rows)})
    actual = bw.track(dbn, pd.DataFrame({"y": [None, 0.0, 50, 50]}), targets, smooth=True)
    np.testing.assert_allclose(actual, [{"x": [0, 1], "z": [0.2, 0.8], "w": [0.34, 0.66]}[targets]] * 4, atol=1e-12)


@pytest.mark.parametrize("missing", [0, 0.3])
def test_leaf_targets_are_computed_from_the_messages(missing, monkeypatch):
    rng, (initial, step) = np.random.default_rng(0), bw.rules_of(WEATHER)
    step |= {
        "weekday": bw.prior({"yes": 0.7, "no": 0.3}),
        "late": bw.table(YES_NO, ["weekday[t-1]", "rain", "weekday"], rng.dirichlet([1, 1], (2, 2, 2))),
        "warmth": bw.conditional_normal("rain", {"yes": bw.normal(10, 2), "no": bw.normal(15, 4)}),
    }
    dbn = bw.dynamic(initial[0] | {"late": bw.prior({"yes": 0.1, "no": 0.9})}, step)
    frame = bw.sample_sequences(dbn, 8, seed=0).drop(columns=["rain", "umbrella"])
    for name in ("late", "warmth"):
        frame[name] = frame[name].mask(rng.random(8) < missing)
    monkeypatch.delattr(ProgramPass, "_run_stage")
    assert_matches_unrolled(dbn, frame, range(8))


def test_outlier_under_the_only_reachable_state():
    dbn = make_gaussian_hmm([1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]], [0, 100, 200], [1, 1, 1])
    frame = pd.DataFrame({"y": [200, 200, 0, 0, 0, 0, 0, 0, 0, 0, 100.0]})
    assert_matches_unrolled(dbn, frame, range(len(frame)))


@pytest.mark.parametrize("uses_messages", [True, False])
def test_extreme_outlier_preserves_the_odds_of_states_with_equal_density(uses_messages, monkeypatch):
    monkeypatch.setattr(SequenceSolver, "_supports_forward_backward", lambda *_: uses_messages)
    dbn = make_gaussian_hmm([0.3, 0.2, 0.5], np.eye(3), [0, 0, 5], [3, 3, 1])
    np.testing.assert_allclose(bw.track(dbn, pd.DataFrame({"y": [1e12, 1]}), "x"), [[0.6, 0.4, 0]] * 2)
    assert list(bw.Filter(dbn).update({"y": 1e12})["x"].values()) == pytest.approx([0.6, 0.4, 0])
    # Here the state with the highest density is unreachable.
    dbn = make_gaussian_hmm([0.5, 0.5, 0], np.eye(3), [0, 0, 5], [1, 1, 3])
    np.testing.assert_allclose(bw.track(dbn, pd.DataFrame({"y": [1e12, 1]}), "x"), [[0.5, 0.5, 0]] * 2)


def test_next_step_determines_a_state_that_400_sensors_contradict():
    sensors = {f"s{index}": bw.table(YES_NO, "x", [[0.01, 0.99], [0.99, 0.01]]) for index in range(400)}
    step = {"x": bw.table(YES_NO, "x[t-1]", np.eye(2)), "sure": bw.table(YES_NO, "x", np.eye(2)), **sensors}
    dbn = bw.dynamic({"x": bw.prior({"yes": 0.5, "no": 0.5})}, step)
    frame = pd.DataFrame([dict.fromkeys(sensors, "yes"), {"sure": "yes"}])
    assert bw.track(dbn, frame, "x", smooth=True)["x=yes"].tolist() == pytest.approx([1, 1])


def test_long_linear_gaussian_sequence_reaches_the_steady_state_variance():
    actual = bw.track(
        make_local_level(), bw.sample_sequences(make_local_level(), 100_000, seed=0)[["y"]], "level", smooth=True
    )
    assert actual["level.sd"][50_000] ** 2 == pytest.approx(0.25 / np.sqrt(0.25**2 + 4 * 0.25))


def test_diffuse_prior_with_precise_observations():
    actual = bw.track(
        make_local_level(0, 1e-3, 1e7), pd.DataFrame({"y": [5e6 + 0.001, 5e6 + 0.003]}), "level", smooth=True
    )
    assert actual["level.mean"].tolist() == pytest.approx([5e6 + 0.002] * 2, abs=1e-7)
    assert actual["level.sd"].tolist() == pytest.approx([1e-3 / np.sqrt(2)] * 2, rel=1e-5)


def test_noiseless_observations():
    dbn = make_local_level(0, 0)
    assert bw.track(dbn, pd.DataFrame({"y": [None, 3.0, 3.0]}), "level", smooth=True).values.tolist() == [[3, 0]] * 3
    assert bw.sequence_log_likelihood(dbn, pd.DataFrame({"y": [0.0, 0.0]})) == pytest.approx(-np.log(200 * np.pi) / 2)
    with pytest.raises(bw.ImpossibleEvidence, match=r"row 1: the readings y=4.0 cannot happen after"):
        bw.track(dbn, pd.DataFrame({"y": [3.0, 4.0]}))
    emissions = {"s0": bw.normal(0, 0), "s1": bw.normal(0, 1)}
    transitions = bw.table(make_state_names(2), "x[t-1]", [[0.9, 0.1], [0.2, 0.8]])
    dbn = bw.dynamic(
        {"x": bw.prior({"s0": 0.5, "s1": 0.5})}, {"x": transitions, "y": bw.conditional_normal("x", emissions)}
    )
    frame = pd.DataFrame({"y": [0, 0.5, None, 0]})
    assert_matches_unrolled(dbn, frame, range(4))
    expected = bw.query(bw.unroll(dbn, 4), "x[0]", to_unrolled_evidence(dbn, frame)).log_evidence
    assert bw.sequence_log_likelihood(dbn, frame) == pytest.approx([expected])


def test_factorised_cpd_is_not_expanded():
    causes = {f"c{index}": bw.table(YES_NO, "x", [[0.1, 0.9], [0.01, 0.99]]) for index in range(40)}
    step = {"x": bw.table(YES_NO, "x[t-1]", [[0.7, 0.3], [0.3, 0.7]]), **causes}
    step["alarm"] = bw.any_of(dict.fromkeys([*causes, "x[t-1]"], "yes"), YES_NO)
    dbn = bw.dynamic({"x": bw.prior({"yes": 0.5, "no": 0.5}), "alarm": bw.prior({"yes": 0.5, "no": 0.5})}, step)
    assert_matches_unrolled(dbn, pd.DataFrame({"alarm": ["yes", "no", "yes"]}), range(3))


def test_a_switching_model_is_exact_while_small_and_then_sampled():
    dbn = make_switching_level()
    frame = bw.sample_sequences(dbn, 200, seed=3)[["y"]]
    assert_matches_unrolled(dbn, frame[:7], [0, 3, 6])
    assert bw.track(dbn, frame[:7], ahead=100).shape == (107, 6)
    with pytest.raises(bw.TooComplex, match=r"at step 17 .* method='sampling'"):
        bw.track(dbn, frame)
    for smooth in (False, True):
        sampled = bw.track(dbn, frame[:14], smooth=smooth, method="sampling", samples=200, seed=0)
        np.testing.assert_allclose(sampled, bw.track(dbn, frame[:14], smooth=smooth), atol=0.02)
    first, second = (bw.track(dbn, frame, method="sampling", samples=50, seed=1) for _ in range(2))
    assert first.equals(second)


def test_sampling_a_long_switching_model_equals_a_fine_grid():
    dbn, grid = make_switching_level(), np.linspace(-40, 40, 801)
    frame = bw.sample_sequences(dbn, 300, seed=3)[["y"]]
    kernels = [np.exp(-(np.subtract.outer(grid, grid) ** 2) / (2 * sd**2)) for sd in (0.1, 2)]
    kernels, transitions = (
        np.array([kernel / kernel.sum(axis=1, keepdims=True) for kernel in kernels]),
        dbn.table("mode"),
    )
    densities = np.exp(-(np.subtract.outer(frame.y.to_numpy(), grid) ** 2) / 2) / np.sqrt(2 * np.pi)
    belief, forward, log_likelihood = np.outer([0.8, 0.2], np.exp(-(grid**2) / 18)), [], 0.0
    belief /= belief.sum()
    for step, density in enumerate(densities):
        belief = (((transitions.T @ belief)[:, None] @ kernels)[:, 0] if step else belief) * density
        log_likelihood += np.log(belief.sum())
        forward.append(belief := belief / belief.sum())
    later, smoothed = np.ones_like(belief), []
    for belief, density in zip(forward[::-1], densities[::-1], strict=True):
        smoothed.insert(0, belief * later / (belief * later).sum())
        later = transitions @ (kernels @ (later * density)[..., None])[..., 0]
        later /= later.max()
    for smooth, beliefs in ((False, np.array(forward)), (True, np.array(smoothed))):
        actual = bw.track(dbn, frame, smooth=smooth, method="sampling", seed=0)
        assert np.abs(actual["mode=calm"] - beliefs[:, 0].sum(axis=1)).mean() < 0.02
        assert np.abs(actual["level.mean"] - beliefs.sum(axis=1) @ grid).mean() < 0.02
    assert bw.sequence_log_likelihood(dbn, frame, method="sampling", seed=0) == pytest.approx([log_likelihood], abs=0.3)
    path = bw.most_probable_sequence(dbn, frame, method="sampling", seed=0)
    assert ((path["mode"] == "calm") == (actual["mode=calm"] > 0.5)).mean() > 0.85


def test_observed_or_static_switch_is_exact_at_any_length():
    dbn = make_switching_level()
    assert_matches_unrolled(dbn, bw.sample_sequences(dbn, 200, seed=0)[["mode", "y"]], [0, 199])
    transitions = {mode: bw.normal(0, sd, {"level[t-1]": 1}) for mode, sd in (("calm", 0.5), ("wild", 0.6))}
    dbn = bw.dynamic(
        {"mode": bw.prior({"calm": 0.5, "wild": 0.5}), "level": bw.normal(0, 3)},
        {"level": bw.conditional_normal("mode", transitions), "y": bw.normal(0, 1, {"level": 1})},
    )
    assert_matches_unrolled(dbn, bw.sample_sequences(dbn, 200, seed=0)[["y"]], [0, 199])


def test_missing_leaf_does_not_bias_the_viterbi_path():
    dbn = make_discrete_hmm([0.6, 0.4], np.eye(2), [[0.5, 0.5], [0.99, 0.01]])
    assert bw.most_probable_sequence(dbn, pd.DataFrame({"y": [None] * 3})).to_dict("list") == {"x": ["s0"] * 3}


def test_impossible_evidence_error_names_its_row(tmp_path):
    dbn = make_discrete_hmm([0.5, 0.5], np.eye(2), np.eye(2))
    (path := tmp_path / "readings.csv").write_text("cow,y\na,0\nb,1\na,0\nb,0\n")
    with pytest.raises(bw.ImpossibleEvidence, match=r"line 5: the readings y=0 cannot happen after"):
        bw.track(dbn, path, smooth=True, sequence="cow", ahead=2)
    assert bw.sequence_log_likelihood(dbn, path, sequence="cow").tolist() == pytest.approx([np.log(0.5), -np.inf])
    by_step = bw.sequence_log_likelihood(dbn, path, sequence="cow", by_step=True)
    assert np.exp(by_step).tolist() == pytest.approx([0.5, 0.5, 1, 0])


def test_sequence_keys_that_differ_only_in_case_raise(tmp_path):
    (path := tmp_path / "readings.csv").write_text("town,umbrella\nYork,yes\n York ,yes\nYORK,no\n")
    with pytest.raises(bw.InvalidData, match=r"line 4.*'YORK' may be the sequence 'York'"):
        bw.track(WEATHER, path, sequence="town")


def test_index_is_preserved_and_extended():
    days = pd.date_range("2026-01-01", periods=2, name="day")
    assert bw.track(WEATHER, TWO_DAYS.set_index(days), ahead=1).index[-1] == pd.Timestamp("2026-01-03")
    assert bw.track(WEATHER, TWO_DAYS.set_axis([10, 12]), ahead=2).index.tolist() == [10, 12, 14, 16]
    assert bw.track(WEATHER, TWO_DAYS.set_axis(["a", "b"])).index.tolist() == ["a", "b"]
    with pytest.raises(bw.InvalidData, match="earlier than the row before it"):
        bw.track(WEATHER, TWO_DAYS.set_index(days[::-1]))


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_results_use_the_input_frame_library(library):
    module = pytest.importorskip(library)
    frame = (module.DataFrame if library == "polars" else module.table)({"id": ["a", "b"], "umbrella": ["yes", None]})
    for actual in (
        bw.track(WEATHER, frame, ahead=1, sequence="id"),
        bw.most_probable_sequence(WEATHER, [frame, frame]),
    ):
        assert type(actual) is type(frame)
        assert len(actual) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": "rian"}, "did you mean 'rain'"),
        ({"targets": []}, "at least one target"),
        ({"ahead": -1}, "ahead must be an integer"),
        ({"ahead": 10**9}, "MAX_STEPS"),
        ({"sequence": "cow"}, "no column 'cow'"),
        ({"method": "sample"}, "did you mean 'sampling'"),
        ({"samples": 10}, "takes no samples"),
        ({"smoth": True}, "no option 'smoth'"),
        ({"data": pd.DataFrame({"umbrella": ["yes", "maybe"]})}, "row 1.*no state 'maybe'"),
        ({"data": TWO_DAYS.assign(id=["a", None]), "sequence": "id"}, "row 1.*must name its sequence"),
        ({"data": TWO_DAYS.assign(day=["31/01/2026", "30/01/2026"])}, "'day', it is earlier than the row before"),
        ({"ignore": 5}, "no column .5. to ignore"),
        ({"every": "daily"}, "every must be the length of a step"),
        ({"data": TWO_DAYS.assign(sequence=[0, 1])}, "give sequence='sequence'"),
        ({"dbn": bw.example("asia")}, "use query or predict"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        bw.track(**{"dbn": WEATHER, "data": TWO_DAYS} | options)


def test_static_variable_is_observed_in_any_row_and_must_be_constant():
    dbn, frame = bw.example("herd_monitoring"), pd.DataFrame({"positive_tests": [8, 9], "method": [None, "good"]})
    assert bw.track(dbn, frame, "method", ahead=1)["method=good"].tolist() == [1, 1, 1]
    with pytest.raises(bw.InvalidData, match="row 1 has 'good' for 'method', which is static and was 'bad'"):
        bw.track(dbn, frame.assign(method=["bad", "good"]))


def test_herd_example_detects_a_drop_in_the_rate():
    dbn, frame = bw.example("herd_monitoring"), pd.DataFrame({"positive_tests": [9, 10, 9, 9, 10, 9, 6, 7, 5, 6]})
    rate = bw.track(dbn, frame, "expected_rate").expected_rate
    assert rate[5] > 0.92 > 0.76 > rate[9]
    answer = bw.query(bw.unroll(dbn, 10), evidence=to_unrolled_evidence(dbn, frame))
    assert rate[9] == pytest.approx(answer.quantities["expected_rate[9]"])


@pytest.mark.parametrize(("dbn", "uses_messages"), [(WEATHER, True), (WEATHER, False), (make_local_level(), False)])
def test_filter_uses_constant_memory(dbn, uses_messages, monkeypatch):
    monkeypatch.setattr(SequenceSolver, "_prefers_forward_backward", lambda *_: uses_messages)
    online_filter, observation = bw.Filter(dbn), {"umbrella": "yes"} if dbn is WEATHER else {"y": 1.0}
    for _ in range(300):
        online_filter.update(observation)
    size = len(pickle.dumps(online_filter))
    tracemalloc.start()
    for _ in range(1000):
        online_filter.update(observation)
    gc.collect()
    # Python's cache of attribute names keeps some that Numba makes for each call.
    sys._clear_internal_caches()
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(pickle.dumps(online_filter)) == size
    assert retained_bytes < 8_000
    assert copy.deepcopy(online_filter).update(observation) == online_filter.update(observation)


@pytest.mark.parametrize("uses_messages", [True, False])
def test_a_filter_takes_soft_evidence(uses_messages, monkeypatch):
    monkeypatch.setattr(SequenceSolver, "_prefers_forward_backward", lambda *_: uses_messages)
    online_filter = bw.Filter(WEATHER, "rain")
    online_filter.update({"umbrella": {"yes": 4, "no": 1}})
    belief = online_filter.update({"umbrella": "no", "rain": {"yes": 0.5, "no": 0.2}})
    evidence = {"umbrella[0]": {"yes": 4, "no": 1}, "umbrella[1]": "no", "rain[1]": {"yes": 0.5, "no": 0.2}}
    answer = bw.query(bw.unroll(WEATHER, 2), "rain[1]", evidence)
    assert (belief["rain"]["yes"], online_filter.log_likelihood) == pytest.approx(
        (answer["rain[1]"]["yes"], answer.log_evidence)
    )


@pytest.mark.parametrize("uses_messages", [True, False])
def test_soft_evidence_applies_to_its_component(uses_messages, monkeypatch):
    monkeypatch.setattr(SequenceSolver, "_prefers_forward_backward", lambda *_: uses_messages)
    initial, step = bw.rules_of(WEATHER)
    others = {"noise": bw.normal(0, 1), "die": bw.prior({"a": 0.2, "b": 0.3, "c": 0.5})}
    belief = bw.Filter(bw.dynamic(initial, others | step)).update(
        {"die": {"a": 1, "b": 2, "c": 0.4}, "umbrella": {"yes": 1, "no": 0.5}}
    )
    assert list(belief["die"].values()) == pytest.approx([0.2, 0.6, 0.2])
    assert belief["rain"]["yes"] == pytest.approx(0.95 / (0.95 + 0.6))


def test_sample_overflow_error_names_the_variable():
    dbn = bw.dynamic({"x": bw.normal(0, 1)}, {"x": bw.normal(0, 1, {"x[t-1]": 2})})
    with pytest.raises(bw.TooComplex, match="'x' is beyond the range"):
        bw.sample_sequences(dbn, 1100, seed=0)


@pytest.mark.filterwarnings("error")
def test_many_variables_are_sampled_without_a_warning():
    dbn = bw.dynamic({}, {f"v{index}": bw.prior({"a": 0.5, "b": 0.5}) for index in range(120)})
    assert list(bw.sample_sequences(dbn, 2, n=2).columns) == ["sequence", "step", *dbn.variables]


def test_a_filter_takes_soft_evidence_on_many_sensors():
    initial, step = bw.rules_of(WEATHER)
    sensors = {f"s{index}": step["umbrella"] for index in range(30)}
    belief = bw.Filter(bw.dynamic(initial, step | sensors)).update({name: {"yes": 1, "no": 0.9} for name in sensors})
    assert belief["rain"]["yes"] == pytest.approx(1 / (1 + (0.92 / 0.99) ** 30))


@pytest.mark.parametrize("uses_messages", [True, False])
def test_filter_is_unchanged_by_impossible_evidence(uses_messages, monkeypatch):
    monkeypatch.setattr(SequenceSolver, "_prefers_forward_backward", lambda *_: uses_messages)
    online_filter = bw.Filter(make_discrete_hmm([0.5, 0.5], np.eye(2), np.eye(2)))
    online_filter.update({"y": 0})
    with pytest.raises(bw.ImpossibleEvidence, match="step 1"):
        online_filter.update({"y": 1})
    assert (online_filter.update()["x"]["s0"], online_filter.steps) == (1, 2)


def test_sampled_sequences_match_the_marginals():
    dbn = make_random_dbn(3, discrete=3, continuous=2)
    sampled = bw.sample_sequences(dbn, 4, 20_000, seed=0)
    last, expected = sampled[sampled.step == 3], compute_posterior_row(dbn, bw.unroll(dbn, 4), {}, 3)
    for name in dbn.variables:
        for state in dbn.states(name):
            assert (last[name] == state).mean() == pytest.approx(expected[f"{name}={state}"], abs=0.015)
    for name in dbn.continuous:
        moments = expected[f"{name}.mean"], expected[f"{name}.sd"]
        assert (last[name].mean(), last[name].std()) == pytest.approx(moments, abs=0.06)
    assert (sampled.groupby("sequence")[list(dbn.static)].nunique() == 1).all(axis=None)


def test_smoothing_respects_the_memory_budget(monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_BUDGET", 10_000_000)
    with pytest.raises(bw.TooComplex, match="filter without smoothing"):
        bw.track(make_local_level(), pd.DataFrame({"y": np.zeros(300_000)}), smooth=True)


def test_long_lag_with_missing_values_matches_the_joint_gaussian(monkeypatch):
    dbn = bw.dynamic({"y": bw.normal(0, 1)}, {"y": bw.normal(0, 1, {"y[t-1]": 0.5, "y[t-168]": 0.3})})
    frame = bw.sample_sequences(dbn, 600, seed=0)
    frame.loc[[5, 170, 171, 300, 339, 590]] = np.nan
    # If all lagged values were treated as unobserved, smoothing would need 70 MB.
    monkeypatch.setattr(bw.limits, "MEMORY_BUDGET", 2**25)
    actual = bw.track(dbn, frame, smooth=True, ahead=10)
    whitening = np.eye(610) - (np.arange(610) >= 168)[:, None] * (0.5 * np.eye(610, k=-1) + 0.3 * np.eye(610, k=-168))
    values, precision = frame.y.reindex(range(610)).to_numpy(), whitening.T @ whitening
    missing = np.isnan(values)
    covariance = np.linalg.inv(precision[missing][:, missing])
    np.testing.assert_allclose(
        actual["y.mean"][missing], -covariance @ precision[missing][:, ~missing] @ values[~missing]
    )
    np.testing.assert_allclose(actual["y.sd"][missing], np.sqrt(covariance.diagonal()))


def test_a_quantity_has_no_most_probable_sequence():
    with pytest.raises(bw.InvalidEvidence, match="'expected_rate' is a quantity"):
        bw.most_probable_sequence(bw.example("herd_monitoring"), pd.DataFrame({"positive_tests": [9]}), "expected_rate")


def test_variance_overflow_error_names_the_variable():
    dbn = bw.dynamic({"x": bw.normal(1, 1)}, {"x": bw.normal(0, 1, {"x[t-1]": 2})})
    net = bw.unroll(dbn, 700)
    assert bw.query(net, "x[1]")["x[1]"].variance == pytest.approx(5)
    for run_query in (
        lambda: bw.track(dbn, pd.DataFrame({"x": [1.0]}), ahead=700),
        lambda: bw.query(net, "x[699]"),
        lambda: bw.predict(net, pd.DataFrame({"x[0]": [1.0]}), "x[699]"),
    ):
        with pytest.raises(bw.TooComplex, match=r"'x.*beyond the range"):
            run_query()
