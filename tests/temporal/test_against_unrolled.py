"""Every algorithm for dynamic networks matches inference on the unrolled network."""

import numpy as np
import pandas as pd
import pytest
from dynamic_oracle import (
    compute_posterior_row,
    enumerate_components,
    get_unrolled_name,
    make_random_dbn,
    sample_with_missing,
    to_unrolled_evidence,
)

import bayeswatch as bw
from bayeswatch.temporal import solver
from bayeswatch.temporal.forward_backward import driver as forward_backward
from bayeswatch.temporal.forward_backward import transitions
from bayeswatch.temporal.forward_backward.driver import ForwardBackward
from bayeswatch.temporal.forward_backward.matrix_pass import MatrixPass
from bayeswatch.temporal.forward_backward.program_pass import ProgramPass
from bayeswatch.temporal.solver import SequenceSolver
from bayeswatch.temporal.switching_kalman import driver as kalman_driver

KINDS = {
    "discrete": {"discrete": 4, "zeros": 0.3},
    "linear": {"discrete": 0, "continuous": 4},
    "independent": {"discrete": 2, "continuous": 2, "switching": False},
    "mixed": {"discrete": 2, "continuous": 2},
}


@pytest.fixture(params=["default", "programs", "log space", "programs in log space", "hypotheses", "short blocks"])
def algorithm(request, monkeypatch):
    if "programs" in request.param:
        monkeypatch.setattr(ForwardBackward, "supports_matrices", False)
    if "log space" in request.param:
        for pass_class in (ProgramPass, MatrixPass):
            monkeypatch.setattr(
                pass_class,
                "_filter_block",
                lambda self, min_log, original=pass_class._filter_block: self._log_space and original(self, min_log),
            )
    if request.param == "hypotheses":
        monkeypatch.setattr(SequenceSolver, "_supports_forward_backward", lambda *_: False)
    else:
        monkeypatch.setattr(SequenceSolver, "_has_few_hypotheses", lambda *_: False)
    if request.param == "short blocks":
        monkeypatch.setattr(forward_backward, "_BLOCK_CELLS", 1)
        monkeypatch.setattr(forward_backward, "_MAX_CACHED_CELLS", 1)
        monkeypatch.setattr(transitions, "_MAX_PATTERNS", 0)
        monkeypatch.setattr(kalman_driver, "_SEGMENT_STEPS", 2)


def assert_matches_unrolled(dbn, frame, ahead=2):
    net, steps = bw.unroll(dbn, len(frame) + ahead), range(len(frame) + ahead)
    for smooth in (False, True):
        rows = [
            compute_posterior_row(dbn, net, to_unrolled_evidence(dbn, frame, None if smooth else step), step)
            for step in steps
        ]
        expected = pd.DataFrame(rows)
        for targets, forecast_count in ((None, ahead), (dbn.variables[0], 0), (dbn.variables[-2], 0)):
            actual = bw.track(dbn, frame, targets, smooth=smooth, ahead=forecast_count)
            np.testing.assert_allclose(actual, expected[actual.columns][: len(frame) + forecast_count], atol=1e-9)
    log_evidence = bw.query(net, net.variables[0], to_unrolled_evidence(dbn, frame)).log_evidence
    assert bw.sequence_log_likelihood(dbn, frame) == pytest.approx([log_evidence], abs=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_discrete_networks(algorithm, seed):
    dbn = make_random_dbn(seed, **KINDS["discrete"])
    assert_matches_unrolled(dbn, sample_with_missing(dbn, 5, seed))


@pytest.mark.parametrize("kind", ["linear", "independent", "mixed"])
@pytest.mark.parametrize("seed", range(8))
def test_continuous_networks(kind, seed, monkeypatch):
    monkeypatch.setattr(kalman_driver, "_SEGMENT_STEPS", 2 + seed)
    dbn = make_random_dbn(seed, **KINDS[kind])
    assert_matches_unrolled(dbn, sample_with_missing(dbn, 3 if kind == "mixed" else 6, seed))


@pytest.mark.parametrize("seed", range(4))
def test_gaussian_emissions_of_a_discrete_chain(algorithm, seed):
    dbn = make_random_dbn(seed, discrete=2, continuous=2, lag=1)
    frame = bw.sample_sequences(dbn, 4, seed=seed)
    assert_matches_unrolled(dbn, frame[["c0", "c1"]], ahead=1)


@pytest.mark.parametrize("kind", ["discrete", "mixed"])
@pytest.mark.parametrize("seed", range(3))
def test_interleaved_sequences_are_independent(algorithm, kind, seed):
    dbn = make_random_dbn(seed, **KINDS[kind])
    frame = sample_with_missing(dbn, 4, seed, n=3).drop(index=[3, 5, 6, 7]).sort_values("step", kind="stable")
    combined = bw.track(dbn, frame, smooth=True, ahead=1, sequence="sequence")
    assert combined[["sequence", "step"]][: len(frame)].values.tolist() == frame[["sequence", "step"]].values.tolist()
    log_likelihoods = bw.sequence_log_likelihood(dbn, frame, sequence="sequence")
    for key, rows in frame.groupby("sequence"):
        separate = bw.track(dbn, rows, smooth=True, ahead=1)
        np.testing.assert_allclose(combined[combined.sequence == key][separate.columns], separate, atol=1e-9)
        assert log_likelihoods[key] == pytest.approx(bw.sequence_log_likelihood(dbn, rows)[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("threshold", [0, 10_000])
def test_online_filter_matches_track(kind, seed, threshold, monkeypatch):
    monkeypatch.setattr(solver, "SMALL_HYPOTHESIS_COUNT", threshold)
    dbn = make_random_dbn(seed, **KINDS[kind])
    frame = sample_with_missing(dbn, 4, seed)
    online_filter, net, evidence = bw.Filter(dbn), bw.unroll(dbn, 4), {}
    for step, row in enumerate(frame.to_dict("records")):
        evidence |= {get_unrolled_name(dbn, name, step): value for name, value in row.items() if not pd.isna(value)}
        expected = list(compute_posterior_row(dbn, net, evidence, step).values())
        assert online_filter.update(row).to_frame()["value"].tolist() == pytest.approx(expected, abs=1e-9)
    assert online_filter.log_likelihood == pytest.approx(bw.sequence_log_likelihood(dbn, frame)[0])
    np.testing.assert_allclose(online_filter.forecast(3), bw.track(dbn, frame, ahead=3)[4:], atol=1e-9)


@pytest.mark.parametrize("kind", ["discrete", "mixed"])
@pytest.mark.parametrize("seed", range(3))
def test_viterbi_path_matches_enumeration(algorithm, kind, seed):
    dbn = make_random_dbn(seed, **KINDS[kind] | {"discrete": 2})
    frame = sample_with_missing(dbn, 3, seed)
    net, actual = bw.unroll(dbn, 3), bw.most_probable_sequence(dbn, frame, dbn.variables)
    code, _, mean, _ = max(
        enumerate_components(net, to_unrolled_evidence(dbn, frame)), key=lambda component: component[1]
    )
    best = {name: net.states(name)[state] for name, state in code.items()} | dict(
        zip(net.continuous, mean, strict=True)
    )
    assert to_unrolled_evidence(dbn, actual) == pytest.approx(best)
