"""Drawing each kind of subject in each format, and rendering large results as text, HTML and frames."""

from functools import partial

import numpy as np
import pandas as pd

import bayeswatch as bw
from bayeswatch.plot import graph_layout
from benchmarks.sweep_cases import register_case
from benchmarks.sweep_inputs import create_temporary_path, generate_evidence, generate_network


def prepare_drawing(subject, format="svg", **options):
    def draw():
        graph_layout._run_graphviz.cache_clear()
        bw.draw(subject, **options).save(create_temporary_path(format))

    return draw


def compute_answer(variable_count):
    return bw.query(generate_network(variable_count), None, generate_evidence(generate_network(variable_count)))


def compute_explanation(variable_count):
    return bw.explain(
        generate_network(variable_count), ["v0", "v2"], generate_evidence(generate_network(variable_count))
    )


def generate_readings(count):
    return bw.Readings(np.random.default_rng(0).standard_t(3, count), np.arange(count) * 60.0)


def compute_verdict(count):
    return bw.Monitor([bw.detectors.InterQuartileRange()], every="5min").check(generate_readings(count))


def generate_timeline(steps):
    probabilities = np.random.default_rng(0).random(steps)
    return pd.DataFrame(
        {"x=a": probabilities, "x=b": 1 - probabilities, "y.mean": probabilities.cumsum(), "y.sd": probabilities}
    )


for format in ("svg", "png", "pdf"):

    @register_case(f"draw, network as {format}", "variables", 20)
    def _(size, format=format):
        return prepare_drawing(generate_network(size), format, evidence=generate_evidence(generate_network(size)))

    register_case(f"draw, verdict as {format}", "readings", 100_000)(
        lambda size, format=format: prepare_drawing(compute_verdict(size), format)
    )

register_case("draw, continuous network", "variables", 10)(lambda size: prepare_drawing(generate_network(size, 1.0)))
register_case("draw, focus", "variables", 200)(
    lambda size: prepare_drawing(generate_network(size), focus=f"v{size - 1}", depth=2)
)
register_case("draw, graph", "variables", 50)(lambda size: prepare_drawing(generate_network(size).graph))
register_case("draw, answer", "variables", 10)(lambda size: prepare_drawing(compute_answer(size)))
register_case("draw, explanation", "variables", 100)(lambda size: prepare_drawing(compute_explanation(size)))
register_case("draw, readings", "readings", 100, 100_000)(lambda size: prepare_drawing(generate_readings(size)))
register_case("draw, timeline", "steps", 100, 100_000)(lambda size: prepare_drawing(generate_timeline(size)))


@register_case("draw, two graphs", "variables", 20)
def _(size):
    return prepare_drawing(generate_network(size), against=generate_network(size + 1))


@register_case("draw, arc strengths", "variables", 20)
def _(size):
    graph = generate_network(size).graph
    return prepare_drawing(bw.arc_strengths([bw.Graph(graph.nodes, graph.arcs[index:]) for index in range(5)]))


def compute_detection(count):
    return bw.detectors.InterQuartileRange().detect(generate_readings(count))


for compute, dimension, size in (
    (compute_answer, "variables", 300),
    (compute_explanation, "variables", 300),
    (compute_detection, "readings", 10_000),
):
    for method in ("__str__", "__repr__", "_repr_html_", "to_frame"):
        prepare = partial(lambda compute, method, size: getattr(compute(size), method), compute, method)
        register_case(f"TabularResult.{method}, {compute.__name__.removeprefix('compute_')}", dimension, size)(prepare)
