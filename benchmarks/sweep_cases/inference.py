"""Queries on one case, and on tables of cases."""

import numpy as np

import bayeswatch as bw
from benchmarks.sweep_cases import register_case
from benchmarks.sweep_inputs import generate_evidence, generate_network, generate_rules, sample_rows

KINDS = {"discrete": 0.0, "mixed": 0.3, "Gaussian": 1.0}
RNG = np.random.default_rng(0)


def create_evidence_generator(net):
    """Return a function that gives evidence on different variables at each call, so that a plan is seldom reused."""
    full = generate_evidence(net)
    optional = np.array([name for name in full if net.states(name) or len(net.continuous) == len(net.variables)])

    def next_evidence():
        omitted = set(RNG.choice(optional, 3).tolist())
        return {name: value for name, value in full.items() if name not in omitted}

    return next_evidence


def get_first_and_last(net):
    return [net.variables[0], net.variables[-1]]


def register_single_case(name, run, *sizes, kinds=KINDS):
    for kind in kinds:

        @register_case(f"{name}, {kind}", "variables", *sizes)
        def _(size, fraction=KINDS[kind]):
            net = generate_network(size, fraction)
            next_evidence = create_evidence_generator(net)
            return lambda: run(net, next_evidence())


def register_table_case(name, run, kinds=KINDS):
    for kind in kinds:
        for dimension, missing_fraction, sizes in (
            ("rows", 0, [10_000]),
            ("rows", 0.2, [100, 5_000]),
            ("variables", 0.2, [30]),
        ):

            @register_case(f"{name}, {kind}, {missing_fraction:.0%} missing", dimension, *sizes)
            def _(size, fraction=KINDS[kind], dimension=dimension, missing_fraction=missing_fraction):
                net = generate_network(size if dimension == "variables" else 30, fraction)
                frame = sample_rows(net, size if dimension == "rows" else 200, missing_fraction)
                return lambda: run(net, frame)


register_single_case(
    "query, every variable", lambda net, evidence: list(bw.query(net, evidence=evidence).values()), 30, 500
)
register_single_case(
    "query, two targets", lambda net, evidence: bw.query(net, get_first_and_last(net), evidence).log_evidence, 30, 500
)
register_single_case(
    "query, do",
    lambda net, evidence: bw.query(net, net.variables[-1], evidence, do={"v0": get_intervention_value(net)}),
    30,
    500,
)
register_single_case(
    "query, printed", lambda net, evidence: (str(a := bw.query(net, evidence=evidence)), a.to_dict(), a.to_frame()), 200
)
register_single_case(
    "query, sampling", lambda net, evidence: bw.query(net, None, evidence, method="sampling", samples=2000), 30, 300
)
register_single_case(
    "query, loopy", lambda net, evidence: bw.query(net, None, evidence, method="loopy"), 30, 500, kinds=["discrete"]
)
register_single_case("plan", lambda net, evidence: bw.plan(net, None, evidence), 30, 500)
register_single_case(
    "joint", lambda net, evidence: bw.joint(net, get_first_and_last(net), evidence).to_frame(), 30, 500
)
register_single_case("most_probable", bw.most_probable, 30, 500)
register_single_case(
    "most_probable, of two", lambda net, evidence: bw.most_probable(net, evidence, get_first_and_last(net)), 500
)
register_single_case("sample, with evidence", lambda net, evidence: bw.sample(net, 1000, evidence), 30, 300)
register_table_case("predict", lambda net, frame: bw.predict(net, frame, get_first_and_last(net)))
register_table_case("log_likelihood", bw.log_likelihood)
register_table_case("impute", bw.impute)
register_table_case(
    "predict_batches", lambda net, frame: list(bw.predict_batches(net, frame, get_first_and_last(net))), ["discrete"]
)
register_table_case("impute_batches", lambda net, frame: list(bw.impute_batches(net, frame)), ["discrete"])


def get_intervention_value(net):
    return next(iter(net.states("v0")), 1.0)


for kind, fraction in KINDS.items():

    @register_case(f"query, the first of a network, {kind}", "variables", 30, 300)
    def _(size, fraction=fraction):
        evidence, rules = generate_evidence(generate_network(size, fraction)), generate_rules(size, fraction)
        fresh = [bw.build(rules) for _ in range(6)]
        return lambda: bw.query(fresh.pop(), evidence=evidence)

    @register_case(f"sample, {kind}", "rows", 100, 30_000)
    def _(size, fraction=fraction):
        net = generate_network(30, fraction)
        return lambda: bw.sample(net, size)


@register_case("sample_batches", "rows", 100, 100_000)
def _(size):
    net = generate_network(30, 0.3)
    return lambda: sum(map(len, bw.sample_batches(net, size, generate_evidence(net))))


@register_case("query, soft evidence", "variables", 30, 500)
def _(size):
    net = generate_network(size)
    next_evidence = create_evidence_generator(net)
    return lambda: bw.query(net, evidence={name: {"s0": 0.7, "s1": 0.2, "s2": 0.1} for name in next_evidence()})


@register_case("query, an interval", "variables", 30, 300)
def _(size):
    net = generate_network(size, 1.0)
    next_evidence = create_evidence_generator(net)
    return lambda: bw.query(net, evidence=next_evidence() | {"v0": bw.Between(0, 1)}).to_dict()


@register_case("query, impossible evidence", "variables", 30, 300)
def _(size):
    net = bw.build(generate_rules(size) | {"both": bw.all_of({"v0": "s0", f"v{size - 1}": "s0"}, ["yes", "no"])})
    next_evidence = create_evidence_generator(net)

    def find_conflict():
        try:
            bw.query(net, "v2", next_evidence() | {"both": "yes", "v0": "s1"})
        except bw.ImpossibleEvidence as error:
            return error.conflict

    return find_conflict


@register_case("predict, a class with many children", "variables", 200)
def _(size):
    tables = np.random.default_rng(size).dirichlet([3, 3], (size, 3))
    children = {f"v{index}": bw.table(["yes", "no"], ["class"], table) for index, table in enumerate(tables)}
    net = bw.build({"class": bw.prior(dict.fromkeys("abc", 1 / 3))} | children)
    frame = sample_rows(net, 1000, 0.2)
    return lambda: bw.predict(net, frame, "class")


def build_chain(state_count):
    names, rng = [f"s{index}" for index in range(state_count)], np.random.default_rng(state_count)
    links = {
        f"v{index}": bw.table(names, [f"v{index - 1}"], rng.dirichlet([1] * state_count, state_count))
        for index in range(1, 10)
    }
    return bw.build({"v0": bw.prior(dict.fromkeys(names, 1 / state_count))} | links)


for name, run in {
    "query": lambda net, frame: bw.query(net, evidence={"v9": "s1"}).to_dict(),
    "most_probable": lambda net, frame: bw.most_probable(net, {"v9": "s1"}),
    "sample": lambda net, frame: bw.sample(net, 10_000, {"v9": "s1"}),
    "predict": lambda net, frame: bw.predict(net, frame, "v0"),
    "impute": bw.impute,
}.items():

    @register_case(f"{name}, a chain", "states", 30)
    def _(size, run=run):
        net = build_chain(size)
        frame = sample_rows(net, 1000, 0.2)
        return lambda: run(net, frame)


@register_case("query, a noisy rule", "causes", 10, 300)
def _(size):
    causes = {f"v{index}": bw.prior({"yes": 0.1, "no": 0.9}) for index in range(size)}
    net = bw.build(causes | {"effect": bw.noisy_or({name: {"yes": 0.5} for name in causes}, ["yes", "no"], leak=0.01)})
    return lambda: bw.query(net, evidence={"effect": "yes"})


for name, run in {
    "detect_anomalies": bw.detect_anomalies,
    "query": lambda net, series: bw.query(net, series=series),
}.items():

    @register_case(f"{name}, series", "readings", 300, 100_000)
    def _(size, run=run):
        monitors = {f"v{index}": bw.Monitor([bw.detectors.InterQuartileRange(c=3)], recent=24) for index in range(3)}
        net = bw.build(generate_rules(30, states=2), monitors)
        series = dict(zip(monitors, np.random.default_rng(size).normal(size=(3, size)), strict=True))
        return lambda: run(net, series)
