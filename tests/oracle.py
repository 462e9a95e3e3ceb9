"""Random discrete networks, and reference results by enumerating the joint distribution."""

import numpy as np

import bayeswatch as bw


def generate_network(seed, size=8, max_states=4, max_parents=3):
    """Generate a network with some deterministic rows, some zeros and some disconnected components."""
    rng = np.random.default_rng(seed)
    names = [f"v{index}" for index in range(size)]
    cardinalities = rng.choice(
        np.arange(1, max_states + 1), size, p=[0.04, *[0.96 / (max_states - 1)] * (max_states - 1)]
    )
    nodes = {}
    for index, name in enumerate(names):
        parents = rng.permutation(index)[: rng.integers(0, max_parents + 1)]
        rows = rng.dirichlet(np.ones(cardinalities[index]), tuple(cardinalities[parents]))
        kind = rng.integers(4)
        if kind == 0:
            rows = (rows == rows.max(axis=-1, keepdims=True)) * 1.0
        elif kind == 1:
            rows = rows * ((rng.random(rows.shape) < 0.6) | (rows == rows.max(axis=-1, keepdims=True)))
        states = [f"s{state}" for state in range(cardinalities[index])]
        nodes[name] = bw.table(states, [names[p] for p in parents], rows / rows.sum(axis=-1, keepdims=True))
    return bw.build({name: nodes[name] for name in rng.permutation(names).tolist()})


def generate_evidence(net, seed, fraction=0.3, soft=True):
    """Generate hard, set-valued and soft evidence, which may be impossible."""
    rng, evidence = np.random.default_rng([seed, 1]), {}
    for name in net.variables:
        states = net.states(name)
        if rng.random() < fraction:
            kind = rng.integers(4) if soft and len(states) > 1 else 0
            if kind == 3:
                evidence[name] = {state: 3 * rng.random() for state in states}
            elif kind == 2:
                evidence[name] = set(rng.permutation(states)[:2].tolist())
            else:
                evidence[name] = states[rng.integers(len(states))]
    return evidence


def enumerate_joint(net, evidence=(), do=()):
    """Return P(all variables, evidence), with one axis per variable."""
    axes = {name: axis for axis, name in enumerate(net.variables)}
    operands = []
    for name in net.variables:
        if name not in do:
            operands += [net.table(name), [axes[member] for member in (*net.parents(name), name)]]
    for name, finding in {**dict(evidence), **dict(do)}.items():
        if not isinstance(finding, dict):
            finding = dict.fromkeys([finding] if isinstance(finding, str) else finding, 1.0)
        operands += [np.array([finding.get(state, 0.0) for state in net.states(name)]), [axes[name]]]
    total = np.ones([len(net.states(name)) for name in net.variables])
    for table, table_axes in zip(operands[::2], operands[1::2], strict=True):
        total = np.einsum(total, list(axes.values()), table, table_axes, list(axes.values()))
    return total


def compute_marginal(net, total, *names):
    """Return the normalised joint distribution of `names`."""
    return np.einsum(total, list(range(total.ndim)), [net.variables.index(name) for name in names]) / total.sum()


def get_probabilities(posterior):
    return list(posterior.values())
