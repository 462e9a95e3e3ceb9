"""Reading tables, fitting and updating networks, and learning with missing values."""

from functools import partial

import numpy as np
import pandas as pd

import bayeswatch as bw
from benchmarks.sweep_cases import register_case
from benchmarks.sweep_inputs import create_temporary_path, generate_network, sample_rows

KINDS = {"discrete": 0.0, "mixed": 0.5}
SHORT_EM = {"max_iterations": 3, "tolerance": 0}


def save_frame(frame, extension):
    path = create_temporary_path(extension)
    frame.to_parquet(path) if extension == "parquet" else frame.to_csv(path, index=False)
    return path


def write_partitions(frame, file_count):
    (path := create_temporary_path("d")).mkdir()
    for index, row_indices in enumerate(np.array_split(np.arange(len(frame)), file_count)):
        frame.iloc[row_indices].to_parquet(path / f"{index}.parquet")
    return path


def prepare_fit(net, row_count, missing_fraction=0.0, **options):
    return partial(bw.fit, net.graph, sample_rows(net, row_count, missing_fraction), **options)


for kind, fraction in KINDS.items():
    register_case(f"fit, {kind}", "rows", 100, 30_000)(
        lambda size, fraction=fraction: prepare_fit(generate_network(20, fraction), size)
    )
    register_case(f"fit, {kind}", "variables", 10, 200)(
        lambda size, fraction=fraction: prepare_fit(generate_network(size, fraction), 1000)
    )
    register_case(f"fit, {kind} with missing values, 3 iterations", "rows", 100, 5000)(
        lambda size, fraction=fraction: prepare_fit(generate_network(20, fraction), size, 0.1, **SHORT_EM)
    )
    register_case(f"fit, {kind} with missing values, 3 iterations", "variables", 12)(
        lambda size, fraction=fraction: prepare_fit(generate_network(size, fraction), 500, 0.1, **SHORT_EM)
    )
    register_case(f"learn, {kind} with missing values", "rows", 500)(
        lambda size, fraction=fraction: partial(bw.learn, sample_rows(generate_network(12, fraction), size, 0.1))
    )
    register_case(f"learn, {kind} with missing values", "variables", 6)(
        lambda size, fraction=fraction: partial(bw.learn, sample_rows(generate_network(size, fraction), 500, 0.1))
    )


@register_case("fit, discrete", "states", 3)
def _(size):
    return prepare_fit(generate_network(20, states=size), 5000)


@register_case("fit, an expert's mixed network", "variables", 8)
def _(size):
    net = generate_network(size, 0.5)
    return partial(bw.fit, net, sample_rows(net, 1000), expert_weight=10)


@register_case("fit, a latent class, 3 iterations", "rows", 200, 10_000)
def _(size):
    data = sample_rows(generate_network(8, 0.5), size)
    graph = bw.Graph(["kind", *data], [("kind", name) for name in data])
    return partial(bw.fit, graph, data, latent={"kind": 3}, seed=0, restarts=2, **SHORT_EM)


@register_case("fit, a directory", "files", 2, 20)
def _(size):
    net = generate_network(20, 0.5)
    return partial(bw.fit, net.graph, write_partitions(sample_rows(net, 500 * size), size))


@register_case("update, one case", "variables", 10, 100)
def _(size):
    data = sample_rows(net := generate_network(size, 0.5), 500)
    return partial(bw.update, bw.fit(net.graph, data), data.iloc[0].to_dict())


@register_case("update, one case with missing values", "variables", 10, 100)
def _(size):
    data = sample_rows(net := generate_network(size), 500)
    return partial(bw.update, bw.fit(net.graph, data), data.iloc[0, ::2].to_dict())


@register_case("update, mixed", "rows", 100, 30_000)
def _(size):
    data = sample_rows(net := generate_network(20, 0.5), size)
    return partial(bw.update, bw.fit(net.graph, data), data)


@register_case("discretise", "rows", 100, 30_000)
def _(size):
    return partial(bw.discretise, sample_rows(generate_network(10, 1.0), size), 5)


@register_case("discretise", "variables", 10, 200)
def _(size):
    return partial(bw.discretise, sample_rows(generate_network(size, 1.0), 500), 5)


SOURCES = {
    "a frame": lambda frame: frame,
    "a frame of text": lambda frame: frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str")),
    "CSV": partial(save_frame, extension="csv"),
    "Parquet": partial(save_frame, extension="parquet"),
}
for kind, source in SOURCES.items():
    register_case(f"Dataset.read, {kind}", "rows", 100, 10_000)(
        lambda size, source=source: partial(bw.Dataset.read, source(sample_rows(generate_network(20, 0.5), size, 0.1)))
    )
    register_case(f"Dataset.read, {kind}", "columns", 10, 200)(
        lambda size, source=source: partial(bw.Dataset.read, source(sample_rows(generate_network(size, 0.5), 200, 0.1)))
    )


@register_case("Dataset.select, weighted, take and to_frame", "rows", 100, 30_000)
def _(size):
    data = bw.Dataset.read(sample_rows(generate_network(20, 0.5), size))
    return lambda: data.select(data.names[::2]).weighted(np.ones(size)).take(np.arange(size)[::-1]).to_frame()


@register_case("detect_anomalies, a CSV file with dates", "readings", 200, 20_000)
def _(size):
    monitors = {"pulse": bw.Monitor([bw.detectors.Threshold(high=3)])}
    net = bw.build({"pulse": bw.prior({"odd": 0.1, "usual": 0.9})}, monitors)
    times = pd.date_range("2024-01-13", periods=size, freq="min").strftime("%d/%m/%Y %H:%M")
    path = save_frame(pd.DataFrame({"time": times, "pulse": np.random.default_rng(0).normal(size=size)}), "csv")
    return partial(bw.detect_anomalies, net, {"pulse": path})
