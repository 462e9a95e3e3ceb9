"""Random dynamic networks, and their posteriors by brute force on the unrolled network."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal

import bayeswatch as bw


def make_state_names(count):
    return [f"s{index}" for index in range(count)]


def make_random_dbn(seed, discrete=3, continuous=0, lag=2, static=True, zeros=0.0, switching=True):
    rng = np.random.default_rng(seed)
    cardinalities = {f"d{index}": int(rng.integers(2, 4)) for index in range(discrete)} | {
        f"c{index}": 0 for index in range(continuous)
    }
    static_names = {
        name
        for name in ("d0", "c0")
        if static and name in cardinalities and len(cardinalities) > 2 and rng.random() < 0.4
    }

    def make_rule(name, max_lag):
        earlier = list(cardinalities)[: list(cardinalities).index(name)]
        choices = [parent for parent in earlier if parent in static_names or name not in static_names]
        choices += [
            f"{parent}[t-{parent_lag}]"
            for parent in cardinalities
            for parent_lag in range(1, max_lag + 1)
            if parent not in static_names
        ]
        parent_cardinalities = {parent: cardinalities[parent.split("[")[0]] for parent in choices}
        choices = [
            parent
            for parent in choices
            if bool(parent_cardinalities[parent]) == bool(cardinalities[name])
            or (parent_cardinalities[parent] and switching)
        ]
        parents = [str(parent) for parent in rng.permutation(choices)[: rng.integers(1, 4)]]
        discrete_parents = [parent for parent in parents if parent_cardinalities[parent]]
        if cardinalities[name]:
            rows = rng.dirichlet(
                np.ones(cardinalities[name]), [parent_cardinalities[parent] for parent in discrete_parents]
            )
            rows *= (rng.random(rows.shape) >= zeros) | (rows == rows.max(axis=-1, keepdims=True))
            return bw.table(
                make_state_names(cardinalities[name]), discrete_parents, rows / rows.sum(axis=-1, keepdims=True)
            )
        normals = {
            key: bw.normal(
                rng.normal(), rng.uniform(0.5, 2), {p: rng.normal() / 2 for p in parents if not parent_cardinalities[p]}
            )
            for key in product(*(make_state_names(parent_cardinalities[parent]) for parent in discrete_parents))
        }
        return bw.conditional_normal(discrete_parents, normals) if discrete_parents else normals[()]

    step = {name: make_rule(name, lag) for name in cardinalities if name not in static_names}
    second = {name: make_rule(name, 1) for name in step if rng.random() < 0.3}
    return bw.dynamic([{name: make_rule(name, 0) for name in cardinalities}, second], step)


def sample_with_missing(dbn, steps, seed, n=None):
    """Sample sequences in which each column is complete, partly missing or absent."""
    rng, frame = np.random.default_rng(seed), bw.sample_sequences(dbn, steps, n, seed=seed)
    for name in dbn.variables:
        missing_fraction = rng.choice([0, 0.4, 1]) if name != dbn.variables[-1] else rng.choice([0, 0.3])
        frame[name] = frame[name].mask(rng.random(len(frame)) < missing_fraction)
    return frame.drop(columns=[name for name in dbn.variables[:-1] if frame[name].isna().all()])


def get_unrolled_name(dbn, name, step):
    return name if name in dbn.static else f"{name}[{step}]"


def to_unrolled_evidence(dbn, frame, until=None):
    """Return the evidence up to the step `until`. A static variable is observed from the first step."""
    return {
        get_unrolled_name(dbn, name, step): value
        for name in dbn.variables
        for step, value in enumerate(frame.get(name, ()))
        if not pd.isna(value) and (until is None or step <= until or name in dbn.static)
    }


def enumerate_components(net, evidence):
    """Return each joint state of the discrete variables, with its weight and its Gaussian's mean and covariance."""
    discrete = [name for name in net.variables if net.states(name)]
    options = [[net.states(v).index(evidence[v])] if v in evidence else range(len(net.states(v))) for v in discrete]
    names, components = list(net.continuous), []
    observed = [index for index, name in enumerate(names) if name in evidence]
    for joint in product(*options):
        code = dict(zip(discrete, joint, strict=True))
        weight = np.prod([net.table(v)[tuple(code[member] for member in (*net.parents(v), v))] for v in discrete])
        system, shifts, sds = np.eye(len(names)), np.zeros(len(names)), np.zeros(len(names))
        for index, name in enumerate(names):
            row, gaussian = tuple(code[p] for p in net.parents(name) if p in code), net.node(name).gaussian
            system[index, [names.index(p) for p in net.parents(name) if p not in code]] = -gaussian.slopes[row]
            shifts[index], sds[index] = gaussian.intercepts[row], gaussian.sds[row]
        mean, root = np.linalg.solve(system, shifts), np.linalg.solve(system, np.diag(sds))
        covariance = root @ root.T
        if observed:
            values, observed_covariance = (
                np.array([evidence[names[index]] for index in observed]),
                covariance[np.ix_(observed, observed)],
            )
            weight *= multivariate_normal.pdf(values, mean[observed], observed_covariance)
            gain = np.linalg.solve(observed_covariance, covariance[observed]).T
            mean, covariance = mean + gain @ (values - mean[observed]), covariance - gain @ covariance[observed]
        components.append((code, weight, mean, covariance))
    return components


def compute_posterior_row(dbn, net, evidence, step):
    """Return the expected row of `track` for `step`, by querying the unrolled network."""
    answer, row = bw.query(net, [get_unrolled_name(dbn, name, step) for name in dbn.variables], evidence), {}
    for name, posterior in zip(dbn.variables, answer.values(), strict=True):
        if dbn.states(name):
            row |= {f"{name}={state}": posterior[state] for state in dbn.states(name)}
        else:
            row |= {f"{name}.mean": posterior.mean, f"{name}.sd": posterior.sd}
    return row


def make_discrete_hmm(start, transitions, emissions):
    hidden, rows = make_state_names(len(start)), np.asarray(emissions)
    return bw.dynamic(
        {"x": bw.table(hidden, [], start)},
        {"x": bw.table(hidden, "x[t-1]", transitions), "y": bw.table(range(rows.shape[1]), "x", rows)},
    )


def make_gaussian_hmm(start, transitions, means, sds):
    hidden = make_state_names(len(start))
    normals = {state: bw.normal(mean, sd) for state, mean, sd in zip(hidden, means, sds, strict=True)}
    return bw.dynamic(
        {"x": bw.table(hidden, [], start)},
        {"x": bw.table(hidden, "x[t-1]", transitions), "y": bw.conditional_normal("x", normals)},
    )


def make_local_level(drift=0.5, noise=1.0, initial_sd=10.0):
    return bw.dynamic(
        {"level": bw.normal(0, initial_sd)},
        {"level": bw.normal(0, drift, {"level[t-1]": 1}), "y": bw.normal(0, noise, {"level": 1})},
    )


def make_switching_level():
    """Return a random walk whose variance switches between a frequent low and a rare high value."""
    moves = {mode: bw.normal(0, sd, {"level[t-1]": 1}) for mode, sd in (("calm", 0.1), ("wild", 2))}
    return bw.dynamic(
        {"mode": bw.prior({"calm": 0.8, "wild": 0.2}), "level": bw.normal(0, 3)},
        {
            "mode": bw.table(["calm", "wild"], "mode[t-1]", [[0.95, 0.05], [0.2, 0.8]]),
            "level": bw.conditional_normal("mode", moves),
            "y": bw.normal(0, 1, {"level": 1}),
        },
    )
