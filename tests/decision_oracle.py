"""Random influence diagrams, and their maximum expected utility by enumerating policies or a decision tree."""

import math
from itertools import product

import numpy as np
from oracle import enumerate_joint

import bayeswatch as bw


def list_information_sets(net):
    """Map each decision to all that it observes or remembers. The decisions must be listed in order."""
    observed, information_sets = [], {}
    for name in net.decisions:
        observed = information_sets[name] = list(dict.fromkeys([*observed, *net.parents(name)]))
        observed = [*observed, name]
    return information_sets


def generate_influence_diagram(seed):
    """Generate binary variables, some with zeros, up to three decisions, and evidence that precedes them."""
    rng = np.random.default_rng(seed)
    while True:
        rules, kinds = {}, rng.permutation(["chance"] * 5 + ["decision"] * rng.integers(1, 4))
        for index, kind in enumerate(kinds):
            parents = rng.permutation(list(rules))[: rng.integers(3)].tolist()
            rows = rng.dirichlet([1, 1], [2] * len(parents))
            rows = np.where(rng.random((*rows.shape[:-1], 1)) < 0.2, rows.round(), rows)
            rules[f"v{index}"] = (
                bw.table(["a", "b"], parents, rows) if kind == "chance" else bw.decision(["a", "b"], parents)
            )
        names = list(rules)
        for index in range(rng.integers(1, 4)):
            parents = rng.permutation(names)[: rng.integers(4)].tolist()
            rules[f"u{index}"] = bw.utility(parents, rng.integers(-9, 10, [2] * len(parents)))
        net = bw.build(rules)
        if math.prod(2 ** (2 ** len(observed)) for observed in list_information_sets(net).values()) <= 2**10:
            break
    evidence, later = {}, net.graph.descendants(*net.decisions)
    for name in (name for name in names if name not in later and name not in net.decisions):
        if (uniform := rng.random()) < 0.15:
            evidence[name] = {"a": 0.3, "b": 2.0}
        elif uniform < 0.3:
            evidence[name] = bw.query(_build_chance_network(net), name, evidence)[name].most_probable
    return net, evidence


def _build_chance_network(net):
    rules = {name: rule for name, rule in bw.rules_of(net).items() if name not in net.utilities}
    return bw.build(rules | dict.fromkeys(net.decisions, bw.prior({"a": 0.5, "b": 0.5})))


def _broadcast_table(table, names, all_names):
    others = [name for name in all_names if name not in names]
    order = [[*names, *others].index(name) for name in all_names]
    return np.reshape(table, [2] * len(names) + [1] * len(others)).transpose(order)


def _enumerate_outcomes(net, evidence):
    chance_network = _build_chance_network(net)
    total = enumerate_joint(chance_network, evidence)
    utilities = sum(
        _broadcast_table(net.node(name).distribution.values, net.parents(name), chance_network.variables)
        for name in net.utilities
    )
    return total / total.sum(), utilities, chance_network.variables


def compute_expected_utility(net, evidence):
    """Return the expected utility of a network without decisions."""
    probabilities, utilities, _ = _enumerate_outcomes(net, evidence)
    return (probabilities * utilities).sum()


def compute_max_expected_utility(net, evidence):
    probabilities, utilities, names = _enumerate_outcomes(net, evidence)
    policies = [
        [
            2 * _broadcast_table(np.eye(2)[list(choices)], [*observed, name], names)
            for choices in product(range(2), repeat=2 ** len(observed))
        ]
        for name, observed in list_information_sets(net).items()
        if name not in evidence
    ]
    return max(math.prod(chosen, start=probabilities * utilities).sum() for chosen in product(*policies))


def generate_large_influence_diagram(seed):
    """Generate variables with two or three states, up to five decisions (some already made), and soft evidence."""
    rng, rules, counts = np.random.default_rng(seed), {}, {}
    for index, is_decision in enumerate(rng.permutation(10) < rng.integers(2, 6)):
        parents, name = rng.permutation(list(rules))[: rng.integers(4)].tolist(), f"v{index}"
        counts[name] = int(rng.integers(2, 4))
        rows = rng.dirichlet([0.5] * counts[name], [counts[parent] for parent in parents])
        states = list("abc")[: counts[name]]
        rules[name] = bw.decision(states, parents) if is_decision else bw.table(states, parents, rows)
    for index in range(4):
        parents = rng.permutation(list(counts))[: rng.integers(4)].tolist()
        rules[f"u{index}"] = bw.utility(parents, rng.normal(0, 10, [counts[parent] for parent in parents]))
    net = bw.build(rules)
    evidence = {name: "a" for name in net.decisions if rng.random() < 0.2}
    later = net.graph.descendants(*(set(net.decisions) - set(evidence)))
    for name in counts:
        if name not in later and name not in net.decisions and (uniform := rng.random()) < 0.4:
            evidence[name] = "b" if uniform < 0.2 else {"a": 0.3, "b": 2.0}
    return net, evidence


def solve_decision_tree(net, evidence):
    """Sum out the unobserved variables, and then maximise and sum alternately from the last decision to the first."""
    names = [name for name in net.variables if name not in net.utilities]
    codes = dict(zip(names, np.indices([len(net.states(name)) for name in names], sparse=True), strict=True))
    probabilities = np.ones([len(net.states(name)) for name in names])
    for name in names:
        if name not in net.decisions:
            probabilities = (
                probabilities * net.table(name)[tuple(codes[member] for member in (*net.parents(name), name))]
            )
        if finding := evidence.get(name):
            finding = finding if isinstance(finding, dict) else {finding: 1}
            probabilities = probabilities * np.array([finding.get(state, 0) for state in net.states(name)])[codes[name]]
    utilities = sum(
        net.node(name).distribution.values[tuple(map(codes.get, net.parents(name)))] for name in net.utilities
    )
    totals = []
    for table in (probabilities * utilities, probabilities):
        for name, observed in reversed(list_information_sets(net).items()):
            hidden_axes = tuple(index for index, other in enumerate(names) if other not in (*observed, name))
            reduce = np.sum if name in evidence else np.max
            table = reduce(table.sum(hidden_axes, keepdims=True), names.index(name), keepdims=True)
        totals.append(table.sum())
    return totals[0] / totals[1]
