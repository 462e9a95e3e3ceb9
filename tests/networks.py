"""Networks with a known structure."""

import numpy as np

import bayeswatch as bw

YES_NO = ["yes", "no"]


def build_ab_and_c():
    return bw.build(
        {
            "A": bw.prior({0: 0.3, 1: 0.7}),
            "B": bw.table([0, 1], ["A"], [[0.9, 0.1], [0.2, 0.8]]),
            "C": bw.prior({0: 0.5, 1: 0.5}),
        }
    )


def build_sprinkler():
    return bw.build(
        {
            "C": bw.prior({0: 0.5, 1: 0.5}),
            "S": bw.table([0, 1], ["C"], [[0.5, 0.5], [0.9, 0.1]]),
            "R": bw.table([0, 1], ["C"], [[0.8, 0.2], [0.2, 0.8]]),
            "W": bw.table([0, 1], ["S", "R"], [[[1, 0], [0.1, 0.9]], [[0.1, 0.9], [0.01, 0.99]]]),
        }
    )


def build_chain(length, step=((0.9, 0.1), (0.3, 0.7))):
    links = {f"x{index}": bw.table(YES_NO, [f"x{index - 1}"], step) for index in range(1, length)}
    return bw.build({"x0": bw.prior({"yes": 0.2, "no": 0.8}), **links})


def build_grid(side, states=2, seed=0):
    rng, nodes = np.random.default_rng(seed), {}
    for row, column in np.ndindex(side, side):
        parents = [f"g{r}_{c}" for r, c in ((row - 1, column), (row, column - 1)) if min(r, c) >= 0]
        rows = rng.dirichlet(np.full(states, 2.0), (states,) * len(parents))
        nodes[f"g{row}_{column}"] = bw.table(range(states), parents, rows)
    return bw.build(nodes)


def parse_corpus_rules(rules, on_conflict="raise"):
    """Return the rules by variable name for one of the corpus's `*.rules.json` files."""
    nodes = {name: bw.prior(probabilities) for name, probabilities in rules["priors"].items()}
    for rule in rules["rules"]:
        options = {"avg": {"spread": True}, "dependency": {"on_conflict": on_conflict}}.get(rule["kind"], {})
        nodes[rule["name"]] = getattr(bw, rule["kind"])(rule["inputs"], rule["outputs"], **options)
    return nodes
