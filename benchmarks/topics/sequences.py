"""S16: filtering and smoothing 10,000 steps, against the faster of hmmlearn's two methods; and scaling with length."""

import numpy as np
from hmmlearn import hmm

import bayeswatch as bw
from benchmarks.harness import format_duration, report_speedup
from benchmarks.targets import check_target
from benchmarks.timing import measure_median_seconds

STEP_COUNT = 10_000
SYMBOL_COUNT = 10
RNG = np.random.default_rng()


def build_hmm_pair(state_count, is_normal):
    states = [f"s{state}" for state in range(state_count)]
    start, transitions = (
        RNG.dirichlet(np.ones(state_count)),
        0.7 * np.eye(state_count) + 0.3 * RNG.dirichlet(np.ones(state_count), state_count),
    )
    if is_normal:
        peer = hmm.GaussianHMM(state_count, init_params="", n_iter=20, tol=-np.inf)
        peer.means_, peer.covars_ = np.arange(state_count * 1.0)[:, None], np.ones((state_count, 1))
        emission = bw.conditional_normal("x", {state: bw.normal(mean, 1) for mean, state in enumerate(states)})
    else:
        peer = hmm.CategoricalHMM(state_count, n_features=SYMBOL_COUNT, init_params="", n_iter=20, tol=-np.inf)
        peer.emissionprob_ = RNG.dirichlet(np.ones(SYMBOL_COUNT), state_count)
        emission = bw.table(range(SYMBOL_COUNT), "x", peer.emissionprob_)
    peer.startprob_, peer.transmat_ = start, transitions
    return bw.dynamic(
        {"x": bw.table(states, [], start)}, {"x": bw.table(states, "x[t-1]", transitions), "y": emission}
    ), peer


def time_faster_implementation(peer, function):
    durations = []
    for peer.implementation in ("log", "scaling"):
        durations.append(measure_median_seconds(function))
    return min(durations), f"its default takes {format_duration(durations[0])}"


def compare_with_hmmlearn(state_count, is_normal):
    dbn, peer = build_hmm_pair(state_count, is_normal)
    frame = bw.sample_sequences(dbn, STEP_COUNT)[["y"]]
    rows, name = np.asarray(frame.y if is_normal else frame.y.cat.codes)[:, None], f"{state_count} states, "
    name += "normal" if is_normal else "discrete"
    assert np.abs(bw.track(dbn, frame, "x", smooth=True).to_numpy() - peer.predict_proba(rows)).max() < 1e-8
    assert np.abs(bw.track(dbn, frame, "x").iloc[-1] - peer.predict_proba(rows)[-1]).max() < 1e-8
    # hmmlearn returns no filtered posteriors, so filtering is compared with its forward pass, `score`.
    for label, run, run_peer in (
        ("filtering", lambda: bw.track(dbn, frame, "x"), lambda: peer.score(rows)),
        ("smoothing", lambda: bw.track(dbn, frame, "x", smooth=True), lambda: peer.predict_proba(rows)),
    ):
        seconds, note = time_faster_implementation(peer, run_peer)
        yield report_speedup(f"{name}, {label}", measure_median_seconds(run), seconds, "hmmlearn", note)


def compare_viterbi_and_em(state_count, is_normal):
    dbn, peer = build_hmm_pair(state_count, is_normal)
    frame = bw.sample_sequences(dbn, STEP_COUNT)[["y"]]
    rows, name = np.asarray(frame.y if is_normal else frame.y.cat.codes)[:, None], f"{state_count} states, "
    name += "normal" if is_normal else "discrete"
    assert (bw.most_probable_sequence(dbn, frame).x.cat.codes == peer.predict(rows)).all()
    seconds = measure_median_seconds(lambda: bw.most_probable_sequence(dbn, frame))
    report_speedup(f"{name}, Viterbi", seconds, measure_median_seconds(lambda: peer.predict(rows)), "hmmlearn")
    seconds = measure_median_seconds(
        lambda: bw.fit(dbn, frame, expert_weight=0, start=dbn, max_iterations=20, tolerance=0)
    )
    peer_seconds, note = time_faster_implementation(peer, lambda: peer.fit(rows))
    report_speedup(f"{name}, 20 × EM", seconds, peer_seconds, "hmmlearn", note)


def build_coupled_chains(chain_count):
    states, step = ["a", "b"], {}
    for index in range(chain_count):
        parents = [f"x{chain}[t-1]" for chain in (index, index - 1) if chain >= 0]
        step[f"x{index}"] = bw.table(states, parents, RNG.dirichlet([1, 1], [2] * len(parents)))
        step[f"y{index}"] = bw.table(states, f"x{index}", [[0.9, 0.1], [0.2, 0.8]])
    return bw.dynamic({f"x{index}": bw.prior({"a": 0.5, "b": 0.5}) for index in range(chain_count)}, step)


def time_scaling():
    hmm_dbn, _ = build_hmm_pair(8, False)
    initial, step = bw.rules_of(hmm_dbn)
    sensors = {f"y{index}": bw.table(["on", "off"], "x", RNG.dirichlet([1, 1], 8)) for index in range(18)}
    level = {"x": bw.normal(0, 0.5, {"x[t-1]": 1}), "y": bw.normal(0, 1, {"x": 1})}
    for name, dbn, steps in (
        ("8 states, 18 sensors", bw.dynamic(initial, {"x": step["x"], **sensors}), STEP_COUNT),
        ("a Kalman smoother", bw.dynamic({"x": bw.normal(0, 10)}, level), STEP_COUNT),
        ("10 linked chains", build_coupled_chains(10), STEP_COUNT // 10),
    ):
        frame, target = bw.sample_sequences(dbn, 10 * steps).filter(like="y"), dbn.variables[0]
        short, long = (
            measure_median_seconds(lambda part=part, dbn=dbn, target=target: bw.track(dbn, part, target, smooth=True))
            for part in (frame[:steps], frame)
        )
        online_filter, reading = bw.Filter(dbn, target), frame.iloc[0].to_dict()
        update = measure_median_seconds(
            lambda online_filter=online_filter, reading=reading: online_filter.update(reading)
        )
        print(
            f"  {name:<24} {steps:,} steps {format_duration(short)}; "
            f"10× as many {format_duration(long)} ({long / short:.1f}×); "
            f"Filter.update {format_duration(update)}"
        )


def main():
    print(f"S16: a hidden Markov model, {STEP_COUNT:,} steps")
    shapes = [(state_count, is_normal) for state_count in (2, 8, 32) for is_normal in (False, True)]
    check_target("hmm", [ratio for shape in shapes for ratio in compare_with_hmmlearn(*shape)])
    print("Viterbi and EM, which have no target")
    for is_normal in (False, True):
        compare_viterbi_and_em(8, is_normal)
    print("\nSmoothing other models")
    time_scaling()
