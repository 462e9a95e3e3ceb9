"""Sampled cases of a conditional Gaussian network, and directories of files that hold them."""

import numpy as np

import bayeswatch as bw

MIXED_NETWORK = bw.build(
    {
        "g": bw.prior({"a": 0.3, "b": 0.7}),
        "h": bw.table(["no", "yes"], "g", [[0.8, 0.2], [0.3, 0.7]]),
        "k": bw.table(["u", "v", "w"], "h", [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]),
        "x": bw.conditional_normal("g", {"a": bw.normal(0, 1), "b": bw.normal(2, 2)}),
        "y": bw.normal(1, 1, {"x": 0.8}),
        "z": bw.conditional_normal(
            "k", {state: bw.normal(2 * index, 1, {"y": 1}) for index, state in enumerate("uvw")}
        ),
    }
)


def sample_cases(row_count=1200, missing_fraction=0.0):
    data = bw.sample(MIXED_NETWORK, row_count, seed=0)
    return data.mask(np.random.default_rng(0).random(data.shape) < missing_fraction)


def write_directory(directory, data, file_format="parquet", file_count=4):
    directory.mkdir(exist_ok=True)
    for index, rows in enumerate(np.array_split(np.arange(len(data)), file_count)):
        getattr(data.iloc[rows], f"to_{file_format}")(directory / f"{index:02}.{file_format}", index=False)
    return directory


def assert_networks_close(actual, expected, tolerance=1e-9):
    assert actual.graph == expected.graph
    for name in actual.variables:
        assert actual.node(name).variable == expected.node(name).variable
        for actual_array, expected_array in zip(
            actual.node(name).distribution.arrays, expected.node(name).distribution.arrays, strict=True
        ):
            np.testing.assert_allclose(actual_array, expected_array, rtol=tolerance, atol=tolerance)
