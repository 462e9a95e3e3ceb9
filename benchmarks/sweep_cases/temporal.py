"""Dynamic Bayesian networks and influence diagrams."""

from functools import partial

import numpy as np
import pandas as pd

import bayeswatch as bw
from benchmarks.sweep_cases import register_case
from benchmarks.sweep_inputs import generate_rules


def generate_chain_rules(state_count=3, chain_count=1):
    """Return rules for independent hidden chains `x0`, `x1`, …, each with a discrete `y` and a Gaussian `z`."""
    rng, names, initial, step = np.random.default_rng(0), [f"s{index}" for index in range(state_count)], {}, {}
    for index in range(chain_count):
        transitions = 0.8 * np.eye(state_count) + 0.2 * rng.dirichlet(np.ones(state_count), state_count)
        initial[f"x{index}"] = bw.table(names, [], rng.dirichlet(np.ones(state_count)))
        step[f"x{index}"] = bw.table(names, f"x{index}[t-1]", transitions)
        step[f"y{index}"] = bw.table(["a", "b", "c"], f"x{index}", rng.dirichlet(np.ones(3), state_count))
        step[f"z{index}"] = bw.conditional_normal(
            f"x{index}", {name: bw.normal(mean, 1) for mean, name in enumerate(names)}
        )
    return initial, step


def build_chains(state_count=3, chain_count=1):
    return bw.dynamic(*generate_chain_rules(state_count, chain_count))


def build_state_space_model(count=2):
    """Return a linear Gaussian model with `count` hidden variables, each coupled to the previous one and measured."""
    step = {}
    for index in range(count):
        step[f"x{index}"] = bw.normal(0, 0.5, {f"x{other}[t-1]": 0.45 for other in (index, index - 1) if other >= 0})
        step[f"y{index}"] = bw.normal(0, 1, {f"x{index}": 1})
    return bw.dynamic({f"x{index}": bw.normal(0, 2) for index in range(count)}, step)


def build_switching_model():
    initial, step = generate_chain_rules(2)
    level = {"s0": bw.normal(0, 0.1, {"x1[t-1]": 0.9}), "s1": bw.normal(0, 2, {"x1[t-1]": 0.9})}
    step = {"x0": step["x0"], "x1": bw.conditional_normal("x0", level), "y1": bw.normal(0, 1, {"x1": 1})}
    return bw.dynamic(initial | {"x1": bw.normal(0, 2)}, step)


def build_layered_dbn(variable_count):
    """Return a discrete DBN in which one variable in ten also depends on its own previous value."""
    rng, step = np.random.default_rng(0), generate_rules(variable_count)
    initial = {name: step[name] for name in list(step)[::10]}
    for name, rule in initial.items():
        table = rng.dirichlet(np.ones(3), [3] * (1 + len(rule.parents)))
        step[name] = bw.table(rule.states, [*rule.parents, f"{name}[t-1]"], table)
    return bw.dynamic(initial, step)


def sample_observations(dbn, steps, n=None, missing_fraction=0.1):
    """Sample sequences without the hidden variables `x…`, and with `missing_fraction` of the values missing."""
    frame = bw.sample_sequences(dbn, steps, n, seed=1).filter(regex="^[^x]")
    is_missing = np.random.default_rng(2).random(frame.shape) < missing_fraction
    return frame.mask(is_missing & frame.columns.isin(dbn.variables))


def prepare_inference(function, dbn, steps, **options):
    return partial(function, dbn, sample_observations(dbn, steps), **options)


def prepare_smoothing(dbn, steps, **options):
    return prepare_inference(bw.track, dbn, steps, smooth=True, **options)


def prepare_em(dbn, frame, **options):
    return partial(bw.fit, dbn, frame, expert_weight=1, start=dbn, max_iterations=5, tolerance=0, **options)


register_case("dynamic", "chains", 3, 30)(lambda size: partial(bw.dynamic, *generate_chain_rules(3, size)))
register_case("rules_of, dynamic", "chains", 3, 30)(lambda size: partial(bw.rules_of, build_chains(3, size)))
register_case("unroll", "steps", 10, 300)(lambda size: partial(bw.unroll, build_chains(3, 2), size))
register_case("sample_sequences", "steps", 100, 30_000)(
    lambda size: partial(bw.sample_sequences, build_chains(3, 2), size)
)
register_case("sample_sequences, wide", "chains", 3, 30)(
    lambda size: partial(bw.sample_sequences, build_chains(3, size), 100, 3)
)
register_case("track", "steps", 50, 30_000)(lambda size: prepare_inference(bw.track, build_chains(), size))
register_case("track, smoothing", "steps", 50, 30_000)(lambda size: prepare_smoothing(build_chains(), size))
register_case("track, many states", "states", 3, 30)(
    lambda size: prepare_smoothing(build_chains(size), 500, targets="x0")
)
register_case("track, many chains", "chains", 2, 20)(lambda size: prepare_smoothing(build_chains(3, size), 200))
register_case("track, many missing values", "variables", 5)(
    lambda size: prepare_smoothing(build_layered_dbn(size), 300)
)
register_case("track, Kalman", "steps", 50, 10_000)(lambda size: prepare_smoothing(build_state_space_model(), size))
register_case("track, Kalman, wide", "levels", 4)(lambda size: prepare_smoothing(build_state_space_model(size), 200))
register_case("track, ahead", "steps", 10, 10_000)(
    lambda size: prepare_inference(bw.track, build_state_space_model(), 20, ahead=size)
)
register_case("track, sampling", "steps", 30, 100)(
    lambda size: prepare_smoothing(build_switching_model(), size, method="sampling", samples=100)
)
register_case("track, sampling, more", "samples", 100)(
    lambda size: prepare_smoothing(build_switching_model(), 100, method="sampling", samples=size)
)
register_case("sequence_log_likelihood", "steps", 50, 30_000)(
    lambda size: prepare_inference(bw.sequence_log_likelihood, build_chains(), size)
)
register_case("most_probable_sequence", "steps", 50, 30_000)(
    lambda size: prepare_inference(bw.most_probable_sequence, build_chains(), size)
)
register_case("most_probable_sequence, Kalman", "steps", 5_000)(
    lambda size: prepare_inference(bw.most_probable_sequence, build_state_space_model(), size)
)
register_case("fit, hidden chain", "steps", 100, 10_000)(
    lambda size: prepare_em(build_chains(), sample_observations(build_chains(), size))
)
register_case("fit, hidden chains", "chains", 2)(
    lambda size: prepare_em(build_chains(3, size), sample_observations(build_chains(3, size), 200))
)
register_case("fit, Kalman", "steps", 100, 3_000)(
    lambda size: prepare_em(build_state_space_model(), sample_observations(build_state_space_model(), size))
)


@register_case("track, a new network", "chains", 1, 10)
def prepare_uncached_track(size):
    initial, step = generate_chain_rules(3, size)
    frame = sample_observations(build_chains(3, size), 50)
    return lambda: bw.track(bw.dynamic(initial, step), frame, smooth=True)


@register_case("track, interleaved and dated", "sequences", 10, 2_000)
def prepare_interleaved(size):
    frame = sample_observations(dbn := build_chains(), 10, size).sort_values("step", kind="stable")
    frame["step"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.step + frame.step // 4, "D")
    return partial(bw.track, dbn, frame, "x0", sequence="sequence", every="1D", ahead=1)


@register_case("track, a list of frames", "sequences", 10, 100)
def prepare_frame_list(size):
    return partial(bw.track, build_chains(), [sample_observations(build_chains(), 10)] * size, "x0")


def prepare_filter_update(dbn):
    online_filter, reading = bw.Filter(dbn), sample_observations(dbn, 1, missing_fraction=0).iloc[0].to_dict()
    return partial(online_filter.update, reading)


register_case("Filter.update", "chains", 1, 10)(lambda size: prepare_filter_update(build_chains(3, size)))
register_case("Filter.update, Kalman", "levels", 1, 4)(
    lambda size: prepare_filter_update(build_state_space_model(size))
)
register_case("Filter.forecast", "steps", 10, 3_000)(lambda size: partial(bw.Filter(build_chains()).forecast, size))


@register_case("update, sequences", "sequences", 10, 1_000)
def prepare_update(size):
    frame = bw.sample_sequences(dbn := build_chains(3, 2), 20, size, seed=1)
    return partial(bw.update, dbn, frame, expert_weight=10, sequence="sequence")


@register_case("learn, with lags", "steps", 300, 10_000)
def prepare_learn(size):
    return partial(bw.learn, bw.sample_sequences(build_chains(3, 2), size, seed=1), lags=2, seed=0)


@register_case("learn_structure, with lags", "variables", 4)
def prepare_learn_structure(size):
    return partial(bw.learn_structure, bw.sample_sequences(build_layered_dbn(size), 1000, seed=1), "hc", lags=2)


def generate_decision_rules(variable_count, decision_count=1, observed_count=2):
    """Return rules in which each decision observes the last variables, and a utility depends on the previous one."""
    rng, rules = np.random.default_rng(0), generate_rules(variable_count)
    for index in range(decision_count):
        rules[f"choice{index}"] = bw.decision(
            ["a", "b", "c"], sees=[f"v{variable_count - 1 - other}" for other in range(observed_count)]
        )
        values = dict(np.ndenumerate(rng.normal(size=(3, 3))))
        labelled = {("abc"[option], f"s{state}"): value for (option, state), value in values.items()}
        rules[f"utility{index}"] = bw.utility([f"choice{index}", f"v{variable_count - 1 - observed_count}"], labelled)
    return rules


register_case("decision", "options", 3, 1_000)(lambda size: partial(bw.decision, range(size)))
register_case("utility", "values", 10, 3_000)(lambda size: partial(bw.utility, "x", dict.fromkeys(range(size), 1.0)))
register_case("decide", "variables", 5, 100)(
    lambda size: partial(bw.decide, bw.build(generate_decision_rules(size)), {"v0": "s0"})
)
register_case("decide, in a row", "decisions", 2, 20)(
    lambda size: partial(bw.decide, bw.build(generate_decision_rules(8, size)))
)


@register_case("decide, a new network", "decisions", 2, 20)
def prepare_uncached_decide(size):
    net = bw.build(generate_decision_rules(8, size))
    return lambda: bw.decide(net.with_nodes([]))


@register_case("decide, and all of the strategy", "policy rows", 30, 3_000)
def prepare_strategy(size):
    states = range(size)
    chance, values = bw.prior(dict.fromkeys(states, 1 / size)), np.random.default_rng(0).normal(size=(size, 2))
    net = bw.build({"x": chance, "act": bw.decision(["a", "b"], "x"), "utility": bw.utility(["x", "act"], values)})
    return lambda: (str(result := bw.decide(net)), result.to_dict(), result.to_frame(), result.network)
