"""Explanations and the other analyses. Each run observes different variables, so that the time includes planning."""

import itertools
from functools import partial

import bayeswatch as bw
from benchmarks.sweep_cases import register_case
from benchmarks.sweep_inputs import generate_evidence, generate_network, sample_rows

KINDS = {"discrete": 0.0, "mixed": 0.3, "Gaussian": 1.0}


def choose_middle_target(net):
    """Return an unobserved variable from the second half of `net`, a discrete one if possible."""
    evidence = generate_evidence(net)
    unobserved = [name for name in net.variables[len(net.variables) // 2 :] if name not in evidence]
    return next(filter(net.states, unobserved), unobserved[0])


def choose_mixture_target(net):
    """Return a continuous variable with a hidden discrete parent."""
    evidence = generate_evidence(net)
    return next(
        name
        for name in reversed(net.continuous)
        if any(net.states(parent) and parent not in evidence for parent in net.parents(name))
    )


def prepare_analysis(analyse, continuous, size, choose=choose_middle_target):
    net = generate_network(size, continuous)
    target, evidence = choose(net), generate_evidence(net)
    evidence.pop(target, None)
    others = [name for name in evidence if net.states(name) or continuous == 1]
    cases = itertools.cycle([{name: evidence[name] for name in evidence if name != other} for other in others[:9]])
    return lambda: analyse(net, target, next(cases))


def run_counterfactual(net, target, evidence, **options):
    return bw.counterfactual(net, target, evidence, {"v0": (net.states("v0") or [1.0])[0]}, **options)


def run_causal_effect(net, target, evidence):
    descendants = net.graph.descendants("v0")
    return bw.causal_effect(net, "v0", target, {name: evidence[name] for name in evidence.keys() - descendants})


def prepare_outliers(continuous, missing_fraction, size):
    net = generate_network(20, continuous)
    return partial(bw.outliers, net, sample_rows(net, size, missing_fraction), seed=0)


def prepare_uncached(analyse, net):
    return lambda: analyse(net.with_nodes([]))


ANALYSES = {
    "explain": lambda *arguments: bw.explain(*arguments).to_dict(),
    "sensitivity": bw.sensitivity,
    "value_of_information": bw.value_of_information,
    "counterfactual": run_counterfactual,
    "causal_effect": run_causal_effect,
    "conflict": lambda net, _, evidence: bw.conflict(net, evidence),
    "distinguishing_states": bw.distinguishing_states,
}
for name, analyse in ANALYSES.items():
    for kind, fraction in KINDS.items():
        if fraction < 1 or name != "distinguishing_states":
            register_case(f"{name}, {kind}", "variables", 10, 100)(partial(prepare_analysis, analyse, fraction))
    if name in ("explain", "sensitivity", "value_of_information"):
        register_case(f"{name}, of a mean", "variables", 10, 100)(
            partial(prepare_analysis, analyse, 0.3, choose=choose_mixture_target)
        )

register_case("counterfactual, by sampling", "variables", 10)(
    partial(prepare_analysis, partial(run_counterfactual, method="sampling"), 0.3)
)

for kind, fraction in KINDS.items():
    register_case(f"arc_influence, {kind}", "variables", 10, 100)(
        lambda size, fraction=fraction: prepare_uncached(bw.arc_influence, generate_network(size, fraction))
    )
    register_case(f"outliers, {kind}", "rows", 100, 10_000)(partial(prepare_outliers, fraction, 0.0))
    register_case(f"outliers, {kind} with missing values", "rows", 100, 1_000)(partial(prepare_outliers, fraction, 0.2))


@register_case("outliers, wide with missing values", "variables", 20)
def _(size):
    net = generate_network(size)
    return partial(bw.outliers, net, sample_rows(net, 1_000, 0.1), seed=0)


@register_case("explain_why_bad, many targets", "targets", 2, 20)
def _(size):
    net = generate_network(500)
    targets, evidence = net.variables[-size:], generate_evidence(net)
    return lambda: dict(bw.explain_why_bad(net, targets, evidence))


@register_case("explain_why_good, as a frame", "states", 2)
def _(size):
    net = generate_network(20, states=size)
    targets, evidence = net.variables[-3:], generate_evidence(net)
    return lambda: bw.explain_why_good(net, targets, evidence).to_frame()


@register_case("sensitivity, reach", "variables", 10, 100)
def _(size):
    result = prepare_analysis(bw.sensitivity, 0.3, size)()
    return lambda: result.reach(result.posterior * 0.9).to_dict()


def build_noisy_or(cause_count):
    rules = {f"cause{index}": bw.prior({"yes": 0.2, "no": 0.8}) for index in range(cause_count)}
    probabilities = {name: 0.1 + 0.2 * index / cause_count for index, name in enumerate(rules)}
    return bw.build(rules | {"effect": bw.noisy_or(probabilities, ["yes", "no"], leak=0.01)})


@register_case("counterfactual, a noisy rule", "causes", 4, 40)
def _(size):
    return partial(bw.counterfactual, build_noisy_or(size), "effect", {"effect": "yes"}, {"cause0": "no"})


@register_case("arc_influence, a noisy rule", "causes", 4, 40)
def _(size):
    return prepare_uncached(bw.arc_influence, build_noisy_or(size))


@register_case("value_of_information, by utility", "variables", 10, 100)
def _(size):
    net = generate_network(size)
    utility = bw.utility(["choice", net.variables[size // 2]], [[1, 0, -1], [-1, 0.5, 1]])
    rules = {**bw.rules_of(net), "choice": bw.decision(["act", "wait"]), "utility": utility}
    return prepare_uncached(bw.value_of_information, bw.build(rules))
