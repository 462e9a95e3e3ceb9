"""Random conditional Gaussian networks, and reference results from one dense Gaussian per joint discrete state."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
from oracle import enumerate_joint, generate_evidence, generate_network
from scipy.special import logsumexp

import bayeswatch as bw
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.node import Node
from bayeswatch.model.variable import Variable


def generate_mixed_network(seed, discrete=4, continuous=6, deterministic_fraction=0.0):
    """With `deterministic_fraction`, the parameters are small integers, so point masses often coincide."""
    rng, base = np.random.default_rng([seed, 2]), generate_network(seed, discrete, 3, 2) if discrete else None
    nodes = list(base.nodes.values()) if discrete else []
    for index in range(continuous):
        switches = [base.variables[parent] for parent in rng.permutation(discrete)[: rng.integers(3)]]
        inputs = [f"x{parent}" for parent in rng.permutation(index)[: rng.integers(4)]]
        shape = tuple(len(base.states(name)) for name in switches)
        parameters = rng.normal(size=shape), rng.normal(size=(*shape, len(inputs))), rng.uniform(0.3, 2, shape)
        if deterministic_fraction:
            parameters = (
                parameters[0].round(),
                parameters[1].round(),
                np.ceil(parameters[2]) * (rng.random(shape) > deterministic_fraction),
            )
        nodes.append(
            Node(Variable(f"x{index}", (), is_ordered=True), (*switches, *inputs), LinearGaussian(*parameters))
        )
    return bw.Network([nodes[index] for index in rng.permutation(len(nodes))])


def extract_discrete_network(net):
    return bw.Network(
        [node for node in net.nodes.values() if node.kind == "discrete"]
        or bw.build({"_": bw.prior({0: 1})}).nodes.values()
    )


def generate_mixed_evidence(net, seed, fraction=0.35, soft=True):
    rng = np.random.default_rng([seed, 3])
    values = {name: float(rng.normal(0, 2)) for name in net.continuous if rng.random() < fraction}
    discrete = generate_evidence(extract_discrete_network(net), seed, 0.25, soft)
    return {name: value for name, value in discrete.items() if name in net.variables} | values


class Enumeration:
    """For each joint state of all discrete variables, its weight and the moments of all continuous ones.

    With `exact`, the Gaussians are conditioned in fractions. An observation without variance is then a point mass.
    """

    def __init__(self, net, evidence=(), do=(), exact=False):
        evidence, do, discrete = dict(evidence), dict(do), extract_discrete_network(net)
        self.net, self.names = net, [name for name in net.graph.order if name in net.continuous]
        discrete_findings = [
            {name: value for name, value in entry.items() if name not in self.names} for entry in (evidence, do)
        ]
        table, components = enumerate_joint(discrete, *discrete_findings), []
        for codes in product(*map(range, table.shape)):
            if table[codes] > 0:
                states = dict(zip(discrete.variables, codes, strict=True))
                points, log_density, mean, covariance = self._condition_gaussian(
                    states, evidence, do, Fraction if exact else float
                )
                if log_density > -math.inf:
                    components.append(
                        (points, Fraction(math.log(table[codes])) + log_density, states, mean, covariance)
                    )
        max_points = max((entry[0] for entry in components), default=0)
        components = [entry for entry in components if entry[0] == max_points]
        self.possible = bool(components)
        if components:
            _, log_weights, self.states, means, covariances = zip(*components, strict=True)
            relative = np.array([float(log_density - max(log_weights)) for log_density in log_weights])
            self.log_evidence, self.weights = (
                max(log_weights) + logsumexp(relative),
                np.exp(relative - logsumexp(relative)),
            )
            self.means, self.covariances = np.array(means, float), np.array(covariances, float)

    def _condition_gaussian(self, states, evidence, do, kind):
        count = len(self.names)
        mean, covariance = np.full(count, kind(0)), np.full((count, count), kind(0))
        for index, name in enumerate(self.names):
            if name in do:
                mean[index] = kind(do[name])
                continue
            node, slopes = self.net.node(name), np.full(count, kind(0))
            row = tuple(states[parent] for parent in node.parents if parent in states)
            for parent, slope in zip(node.parents[len(row) :], node.gaussian.slopes[row], strict=True):
                slopes[self.names.index(parent)] = kind(slope)
            mean[index] = kind(node.gaussian.intercepts[row]) + slopes @ mean
            covariance[index] = covariance[:, index] = covariance @ slopes
            covariance[index, index] = slopes @ covariance[index] + kind(node.gaussian.sds[row]) ** 2
        points, log_density = 0, kind(0)
        for index, name in enumerate(self.names):
            if name in evidence and name not in do:
                residual, variance = kind(evidence[name]) - mean[index], covariance[index, index]
                if variance == 0:
                    points, log_density = points + 1, -math.inf if residual else log_density
                    continue
                log_density -= (residual * residual / variance + kind(math.log(2 * math.pi * variance))) / 2
                gains = covariance[index] / variance
                mean, covariance = mean + gains * residual, covariance - np.outer(gains, covariance[index])
        return points, log_density, mean, covariance

    def compute_probabilities(self, *names):
        table = np.zeros([len(self.net.states(name)) for name in names])
        for states, weight in zip(self.states, self.weights, strict=True):
            table[tuple(states[name] for name in names)] += weight
        return table

    def compute_moments(self, *names):
        indices = [self.names.index(name) for name in names]
        means = self.means[:, indices] - self.means[self.weights.argmax(), indices]
        deltas = means - self.weights @ means
        within = np.tensordot(self.weights, self.covariances[:, indices][:, :, indices], 1)
        return self.weights @ self.means[:, indices], within + (deltas.T * self.weights) @ deltas
