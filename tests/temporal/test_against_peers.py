"""Hidden Markov models against hmmlearn, and linear Gaussian ones against a textbook Kalman smoother."""

import numpy as np
import pandas as pd
import pytest
from dynamic_oracle import make_discrete_hmm, make_gaussian_hmm, make_state_names

import bayeswatch as bw


def make_hmm_pair(kind, seed=0):
    hmm, rng = pytest.importorskip("hmmlearn.hmm"), np.random.default_rng(seed)
    start, transitions = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3) * 0.3 + 0.7 * np.eye(3)
    if kind == "discrete":
        peer = hmm.CategoricalHMM(3, n_features=5, init_params="", tol=0)
        peer.emissionprob_ = rng.dirichlet(np.ones(5) / 2, 3)
        dbn = make_discrete_hmm(start, transitions, peer.emissionprob_)
    else:
        peer = hmm.GaussianHMM(3, init_params="", covars_prior=0, tol=0)
        peer.means_, peer.covars_ = np.array([[0.0], [2], [5]]), np.array([[1.0], [0.25], [4]])
        dbn = make_gaussian_hmm(start, transitions, [0, 2, 5], [1, 0.5, 2])
    peer.startprob_, peer.transmat_ = start, transitions
    return dbn, peer


def to_peer_rows(frame):
    return (frame.y.cat.codes if frame.y.dtype == "category" else frame.y).to_numpy()[:, None]


@pytest.mark.parametrize("kind", ["discrete", "normal"])
@pytest.mark.parametrize(("steps", "n"), [(100_000, 1), (30, 40)])
def test_hmm_matches_hmmlearn(kind, steps, n):
    dbn, peer = make_hmm_pair(kind)
    frame = bw.sample_sequences(dbn, steps, n, seed=1).drop(columns="x")
    log_likelihood, posteriors = peer.score_samples(to_peer_rows(frame), [steps] * n)
    actual = bw.track(dbn, frame, "x", smooth=True, sequence="sequence")
    np.testing.assert_allclose(actual.iloc[:, 2:], posteriors, atol=1e-7)
    assert bw.sequence_log_likelihood(dbn, frame, sequence="sequence").sum() == pytest.approx(log_likelihood, rel=1e-10)
    path = np.array(make_state_names(3))[peer.predict(to_peer_rows(frame), [steps] * n)]
    assert (bw.most_probable_sequence(dbn, frame, sequence="sequence").x == path).all()


@pytest.mark.parametrize("count", [2, 5, 6, 7, 8, 40])
def test_any_number_of_states_equals_hmmlearn(count):
    hmm, rng = pytest.importorskip("hmmlearn.hmm"), np.random.default_rng(count)
    peer = hmm.CategoricalHMM(count, n_features=4, init_params="")
    peer.startprob_, peer.emissionprob_ = rng.dirichlet(np.ones(count)), rng.dirichlet(np.ones(4), count)
    peer.transmat_ = 0.9 * np.eye(count) + 0.1 * rng.dirichlet(np.ones(count), count)
    dbn = make_discrete_hmm(peer.startprob_, peer.transmat_, peer.emissionprob_)
    for steps in (1, 3, 4, 9, 2_503):
        rows = to_peer_rows(frame := bw.sample_sequences(dbn, steps, seed=steps)[["y"]])
        np.testing.assert_allclose(bw.track(dbn, frame, "x", smooth=True), peer.predict_proba(rows), atol=1e-9)
        # Paths may tie, so their probabilities are compared.
        path = bw.sequence_log_likelihood(dbn, frame.join(bw.most_probable_sequence(dbn, frame)))
        assert path[0] == pytest.approx(peer.decode(rows)[0], abs=1e-8)


@pytest.mark.parametrize("kind", ["discrete", "normal"])
def test_an_iteration_of_em_equals_hmmlearn(kind):
    dbn, peer = make_hmm_pair(kind)
    frame = bw.sample_sequences(make_hmm_pair(kind, 1)[0], 50, 20, seed=2).drop(columns="x")
    peer.n_iter = 1
    peer.fit(to_peer_rows(frame), [50] * 20)
    fitted = bw.fit(dbn, frame, sequence="sequence", expert_weight=0, prior=0, start=dbn, max_iterations=1, tolerance=0)
    np.testing.assert_allclose(fitted.table("x"), peer.transmat_, atol=1e-9)
    np.testing.assert_allclose(fitted.table("x", 0), peer.startprob_, atol=1e-9)
    if kind == "discrete":
        np.testing.assert_allclose(fitted.table("y"), peer.emissionprob_, atol=1e-9)
    else:
        np.testing.assert_allclose(fitted.node("y").gaussian.intercepts, peer.means_.ravel())
        np.testing.assert_allclose(fitted.node("y").gaussian.sds ** 2, peer.covars_.ravel())


def run_kalman_smoother(observations, transition, noise, mean, covariance, reading_variance):
    """Run the Rauch-Tung-Striebel smoother, for observations of the first coordinate."""
    filtered, predicted, log_likelihood = [], [], 0.0
    for step, reading in enumerate(observations):
        if step:
            mean, covariance = transition @ mean, transition @ covariance @ transition.T + noise
        predicted.append((mean, covariance))
        if not np.isnan(reading):
            error, variance = reading - mean[0], covariance[0, 0] + reading_variance
            log_likelihood -= (error**2 / variance + np.log(2 * np.pi * variance)) / 2
            gain = covariance[0] / variance
            mean, covariance = mean + gain * error, covariance - np.outer(gain, gain) * variance
        filtered.append((mean, covariance))
    smoothed = [filtered[-1]]
    for (mean, covariance), (ahead, predicted_covariance) in zip(filtered[-2::-1], predicted[:0:-1], strict=True):
        gain, (later_mean, later_covariance) = (
            covariance @ transition.T @ np.linalg.inv(predicted_covariance),
            smoothed[-1],
        )
        smoothed.append(
            (mean + gain @ (later_mean - ahead), covariance + gain @ (later_covariance - predicted_covariance) @ gain.T)
        )
    tables = [
        [np.ravel([m, np.sqrt(c.diagonal())], "F") for m, c in estimates] for estimates in (filtered, smoothed[::-1])
    ]
    return *tables, log_likelihood


@pytest.mark.parametrize("position_sd", [0.3, 0.0])
def test_a_linear_gaussian_network_equals_a_kalman_smoother(position_sd):
    dbn = bw.dynamic(
        {"position": bw.normal(1, 5), "speed": bw.normal(0, 2)},
        {
            "position": bw.normal(0, position_sd, {"position[t-1]": 1, "speed[t-1]": 1}),
            "speed": bw.normal(0, 0.1, {"speed[t-1]": 0.9}),
            "measured": bw.normal(0, 2, {"position": 1}),
        },
    )
    measured = bw.sample_sequences(dbn, 2000, seed=0).measured.mask(np.random.default_rng(0).random(2000) < 0.3)
    model = np.array([[1, 1], [0, 0.9]]), np.diag([position_sd**2, 0.01]), np.array([1.0, 0]), np.diag([25.0, 4]), 4
    filtered, smoothed, log_likelihood = run_kalman_smoother([*measured, *[np.nan] * 5], *model)
    frame = pd.DataFrame({"measured": measured})
    np.testing.assert_allclose(bw.track(dbn, frame, ["position", "speed"], ahead=5), filtered, atol=1e-9)
    np.testing.assert_allclose(bw.track(dbn, frame, ["position", "speed"], ahead=5, smooth=True), smoothed, atol=1e-9)
    assert bw.sequence_log_likelihood(dbn, frame) == pytest.approx([log_likelihood])
