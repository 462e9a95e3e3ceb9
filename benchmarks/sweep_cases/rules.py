"""Building networks from rules, describing them, and the methods of graphs and networks."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np

import bayeswatch as bw
from benchmarks.sweep_cases import Workload, register_case
from benchmarks.sweep_inputs import generate_network, generate_rules

BINARY, LEVELS = ["yes", "no"], ["high", "medium", "low"]


def generate_priors(count: int, states: list[str] = BINARY) -> dict[str, bw.Rule]:
    return {f"v{index}": bw.prior(dict.fromkeys(states, 1 / len(states))) for index in range(count)}


def create_dependency(parents: list[str], ratio: float = 1.3) -> bw.Rule:
    statistics = [({parent: "yes"}, {"relative_risk": ratio}) for parent in parents]
    return bw.dependency(statistics, {"yes": 0.2, "no": 0.8}, on_conflict="closest")


RULES: dict[str, Callable[[list[str]], bw.Rule]] = {
    "any_of": lambda parents: bw.any_of(dict.fromkeys(parents, "yes"), BINARY),
    "all_of": lambda parents: bw.all_of(dict.fromkeys(parents, "yes"), BINARY),
    "if_then_else": lambda parents: bw.if_then_else(dict.fromkeys(parents, "yes"), ["yes", *parents[1:], "no"]),
    "avg": lambda parents: bw.avg(parents, BINARY),
    "noisy_or": lambda parents: bw.noisy_or(dict.fromkeys(parents, 0.3), BINARY, 0.01),
    "noisy_max": lambda parents: bw.noisy_max({parent: {"yes": [0.2, 0.8]} for parent in parents}, BINARY),
    "diagnostic_test": lambda parents: bw.diagnostic_test({parents[0]: "yes"}, 0.8, 0.9, BINARY),
    "function": lambda parents: bw.function(BINARY, parents, max),
    "dependency": create_dependency,
}


def build_ladder(kind: str, variable_count: int) -> bw.Network:
    """Return a network in which each variable has a rule of `kind` on the previous three."""
    later = {
        f"v{index}": RULES[kind]([f"v{index - offset}" for offset in (1, 2, 3)]) for index in range(3, variable_count)
    }
    return bw.build(generate_priors(3) | later)


def build_many_parents(rule: Callable[[list[str]], bw.Rule], parent_count: int) -> bw.Network:
    return bw.build(generate_priors(parent_count) | {"wide": rule(list(generate_priors(parent_count)))})


for kind in RULES:
    register_case(f"{kind}, built", "variables", 10, 100)(lambda size, kind=kind: partial(build_ladder, kind, size))
for kind, large in {"any_of": 200, "if_then_else": 10, "avg": 30, "noisy_or": 200}.items():
    register_case(f"{kind}, many parents", "parents", 3, large)(
        lambda size, kind=kind: partial(build_many_parents, RULES[kind], size)
    )
register_case("avg, three states", "parents", 3)(
    lambda size: partial(build_many_parents, partial(bw.avg, states=LEVELS), size)
)
register_case("prior, built", "variables", 10, 1000)(lambda size: lambda: bw.build(generate_priors(size)))
register_case("table, created", "variables", 10, 300)(lambda size: partial(generate_rules, size))
register_case("conditional_normal, created", "variables", 10, 300)(lambda size: partial(generate_rules, size, 0.5))
register_case("normal, created", "variables", 10, 300)(lambda size: partial(generate_rules, size, 1.0))
register_case("build, tables", "variables", 10, 1000)(lambda size: partial(bw.build, generate_rules(size)))
register_case("build, mixed", "variables", 10, 300)(lambda size: partial(bw.build, generate_rules(size, 0.5)))
register_case("build, solved before", "variables", 10, 30)(
    lambda size: partial(bw.build, bw.rules_of(build_ladder("dependency", size)))
)


def prepare_many_states(rule: Callable[[list[str]], bw.Rule], count: int) -> Workload:
    """Return a workload that builds a rule whose only parent, v0, has `count` states."""
    states = [f"s{index}" for index in range(count)]
    return lambda: bw.build(generate_priors(1, states) | {"child": rule(states)})


def create_odds_ratio_dependency(states: list[str], max_ratio: float) -> bw.Rule:
    ratios = np.linspace(1, max_ratio, len(states))
    statistics = [({"v0": state}, {"odds_ratio": ratio}) for state, ratio in zip(states[1:], ratios[1:], strict=True)]
    return bw.dependency(statistics, {"yes": 0.2, "no": 0.8})


for name, rule, sizes in (
    ("table, by label", lambda states: bw.table(BINARY, "v0", dict.fromkeys(states, (0.3, 0.7))), (10, 3000)),
    ("function, one large", lambda _: bw.function(BINARY, "v0", lambda state: "yes"), (10, 3000)),
    ("dependency, many statistics", partial(create_odds_ratio_dependency, max_ratio=3), (3, 20)),
):
    register_case(name, "states", *sizes)(partial(prepare_many_states, rule))
for name, ratio in (("dependency, many parents", 1.1), ("dependency, in conflict", 30)):
    register_case(name, "cells", 8, 1000)(
        lambda size, ratio=ratio: partial(
            build_many_parents, partial(create_dependency, ratio=ratio), size.bit_length()
        )
    )


@register_case("multivariate_normal, built", "variables", 3, 30)
def prepare_multivariate_normal(size: int) -> Workload:
    return lambda: bw.build(bw.multivariate_normal({f"v{index}": 0 for index in range(size)}, np.eye(size) + 1))


for function in (bw.describe, bw.rules_of):
    for kind, fraction in (("tables", 0.0), ("mixed", 0.5)):
        register_case(f"{function.__name__}, {kind}", "variables", 10, 300)(
            lambda size, function=function, fraction=fraction: partial(function, generate_network(size, fraction))
        )
register_case("audit", "variables", 10, 30)(lambda size: partial(bw.audit, build_ladder("dependency", size)))
register_case("example_names", "calls", 1)(lambda size: lambda: [bw.example_names() for _ in range(size)])
register_case("example", "calls", 1)(lambda size: lambda: [bw.example.__wrapped__("covid") for _ in range(size)])


@register_case("Network.with_nodes, one node", "variables", 10, 1000)
def prepare_with_nodes(size: int) -> Workload:
    return partial(generate_network(size).with_nodes, [generate_network(size).node("v0")])


@register_case("Network ==", "variables", 10, 1000)
def prepare_equality(size: int) -> Workload:
    return partial(generate_network(size).__eq__, bw.build(generate_rules(size)))


def build_chain_graph(count: int) -> bw.Graph:
    return bw.Graph(map(str, range(count)), [(str(index), str(index + 1)) for index in range(count - 1)])


def build_star_graph(count: int) -> bw.Graph:
    return bw.Graph(map(str, range(count)), [("0", str(index)) for index in range(1, count)])


def build_complete_graph(arc_count: int) -> bw.Graph:
    nodes = list(map(str, range(int((2 * arc_count) ** 0.5))))
    return bw.Graph(nodes, combinations(nodes, 2))


METHODS: dict[str, Callable[[bw.Graph], Workload]] = {
    "Graph.parse": lambda graph: lambda: bw.Graph.parse(str(graph)),
    "Graph.ancestors": lambda graph: partial(graph.ancestors, graph.nodes[-1]),
    "Graph.markov_blanket": lambda graph: lambda: list(map(graph.markov_blanket, graph.nodes[:20])),
    "Graph.d_separated": lambda graph: partial(graph.d_separated, graph.nodes[0], graph.nodes[-1], graph.nodes[1]),
    "Graph.subgraph": lambda graph: partial(graph.subgraph, graph.nodes[::2]),
    "Graph.distance": lambda graph: partial(graph.distance, graph),
    "Graph.equivalence_class": lambda graph: graph.equivalence_class,
    "EquivalenceClass.extension": lambda graph: graph.equivalence_class().extension,
}
SHAPES = {
    "sparse": lambda arcs: generate_network(arcs // 2).graph,
    "chain": build_chain_graph,
    "star": build_star_graph,
    "complete": build_complete_graph,
}
for name, method in METHODS.items():
    for kind, shape in SHAPES.items():
        register_case(f"{name}, {kind}", "arcs", 20, 500)(lambda size, method=method, shape=shape: method(shape(size)))
