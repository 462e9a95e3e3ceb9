"""Structure searches, scores, independence tests and resampling."""

from functools import partial

import pandas as pd

import bayeswatch as bw
from benchmarks.sweep_cases import Workload, register_case
from benchmarks.sweep_inputs import generate_network, sample_rows

KINDS = {"discrete": 0.0, "mixed": 0.5, "continuous": 1.0}


def sample_table(fraction: float, columns: int = 12, count: int = 1000, missing_fraction: float = 0.0) -> pd.DataFrame:
    return sample_rows(generate_network(columns, fraction), count, missing_fraction)


def register_by_columns_and_rows(
    name: str, call, fraction: float, columns=(12,), counts=(10_000,), missing_fraction: float = 0.0
) -> None:
    """Register two cases of `call(data)`: by columns at 1,000 rows, and by rows at 12 columns."""
    register_case(name, "columns", *columns)(
        lambda size: partial(call, sample_table(fraction, columns=size, missing_fraction=missing_fraction))
    )
    register_case(name, "rows", *counts)(
        lambda size: partial(call, sample_table(fraction, count=size, missing_fraction=missing_fraction))
    )


for kind, fraction in KINDS.items():
    for algorithm in ("auto", "hc", "pc", "hiton"):
        search = partial(bw.learn_structure, algorithm=algorithm)
        register_by_columns_and_rows(f"learn_structure, {algorithm}, {kind}", search, fraction, (2, 20), (500, 5000))
    for local in (bw.neighbours, bw.markov_blanket):
        register_by_columns_and_rows(f"{local.__name__}, {kind}", partial(local, v="v5"), fraction, (12, 120))
    register_by_columns_and_rows(f"bootstrap, {kind}", partial(bw.bootstrap, learner="hc", replicates=10), fraction)
    validate = partial(bw.cross_validate, learner="hc", folds=3, targets="v4")
    register_by_columns_and_rows(f"cross_validate, {kind}", validate, fraction)

    @register_case(f"independence_test, {kind}", "rows", 1000, 50_000)
    def _(size: int, fraction: float = fraction) -> Workload:
        return partial(bw.independence_test, sample_table(fraction, count=size), "v4", "v6", ["v2", "v3"])

    @register_case(f"score, {kind}", "columns", 12, 120)
    def _(size: int, fraction: float = fraction) -> Workload:
        return partial(bw.score, generate_network(size, fraction).graph, sample_table(fraction, columns=size))


for name, options in {
    "tabu": {"algorithm": "tabu"},
    "mmhc": {"algorithm": "mmhc"},
    "chow-liu": {"algorithm": "chow-liu"},
    "tan": {"algorithm": "tan", "target": "v0"},
    "hc, bge": {"algorithm": "hc", "score": "bge"},
}.items():
    register_by_columns_and_rows(f"learn_structure, {name}, mixed", partial(bw.learn_structure, **options), 0.5)

for kind, fraction in KINDS.items():
    register_by_columns_and_rows(
        f"learn_structure, pc, {kind}, missing values",
        partial(bw.learn_structure, algorithm="pc"),
        fraction,
        (6,),
        (3000,),
        0.1,
    )

    @register_case(f"learn_structure, hc, held out, {kind}", "columns", 6)
    def _(size: int, fraction: float = fraction) -> Workload:
        data = sample_table(fraction, size, 2000)
        return partial(bw.learn_structure, data[:1000], "hc", score=bw.scores.HeldOut(data[1000:]), max_parents=2)


@register_case("learn_structure, hc, discrete", "states", 3)
def _(size: int) -> Workload:
    return partial(bw.learn_structure, sample_rows(generate_network(12, states=size), 20_000), "hc")


def generate_subgraphs(size: int, count: int) -> list[bw.Graph]:
    """Return `count` graphs that each lack a different tenth of a network's arcs."""
    graph = generate_network(size).graph
    return [
        bw.Graph(graph.nodes, [arc for index, arc in enumerate(graph.arcs) if index % 10 != k % 10])
        for k in range(count)
    ]


register_case("arc_strengths", "variables", 12, 120)(
    lambda size: partial(bw.arc_strengths, generate_subgraphs(size, 20))
)
register_case("arc_strengths", "graphs", 20, 200)(lambda size: partial(bw.arc_strengths, generate_subgraphs(12, size)))
register_case("ArcStrengths.average", "variables", 12, 120)(
    lambda size: bw.arc_strengths(generate_subgraphs(size, 20)).average
)


@register_case("ArcStrengths[arc], every arc", "variables", 12, 120)
def _(size: int) -> Workload:
    strengths = bw.arc_strengths(generate_subgraphs(size, 20))
    return lambda: [strengths[arc] for arc in generate_network(size).graph.arcs]
