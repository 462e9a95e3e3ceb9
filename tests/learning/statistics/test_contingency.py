import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.learning.independence.registry import resolve_test
from bayeswatch.learning.statistics.discrete import contingency
from bayeswatch.model.variable import Variable

SHAPES = {"few": [2, 3, 2, 1], "many": [2, 3, 4, 5] * 25, "wide": [3, 2, 70, 4, 200, 2, 3] + [2] * 9}
WEIGHTS = {
    "none": lambda rng, rows: None,
    "bootstrap": lambda rng, rows: np.bincount(rng.integers(rows, size=rows), minlength=rows),
    "sixteenths": lambda rng, rows: rng.choice([1 / 16, 1 / 16, 1 / 16, 1 / 8, 1], rows),
    "mixed": lambda rng, rows: np.append(rng.choice([0, 1, 1, 0.3, 500], rows - 1), 1),
}


def generate_dataset(rng, sizes, rows, weights, missing_rate):
    codes = np.array([np.minimum(rng.geometric(2 / (size + 1), rows), size) - 1 for size in sizes])
    codes[rng.random(codes.shape) < missing_rate] = -1
    variables = [Variable(f"v{index}", tuple(map(str, range(size)))) for index, size in enumerate(sizes)]
    return bw.Dataset(variables, codes, WEIGHTS[weights](rng, rows))


def count_naively(data, columns):
    is_observed = (data.codes[columns] >= 0).all(axis=0)
    table = np.zeros(data.cardinalities[columns])
    np.add.at(
        table, tuple(data.codes[columns][:, is_observed]), 1 if data.weights is None else data.weights[is_observed]
    )
    return table


@pytest.mark.parametrize("missing_rate", [0, 0.2])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("rows", [1, 249, 9001])
@pytest.mark.parametrize("shape", SHAPES)
def test_counts_equal_naive_counting(shape, rows, weights, missing_rate, monkeypatch):
    monkeypatch.setattr(contingency, "_ROWS_PER_SHARD", 4000)
    rng = np.random.default_rng(rows)
    data = generate_dataset(rng, SHAPES[shape], rows, weights, missing_rate)
    counter, others = contingency.create_counter(data), np.arange(len(data.cardinalities))
    for members, batch in [(1, 1), (2, 3), (3, 1)]:
        families = np.array(
            [rng.choice(others[data.cardinalities < 100], members, replace=False) for _ in range(batch)]
        )
        table, bounds, starts = counter.count_families(families, others)
        for family, cells in zip(families.tolist(), np.split(table, bounds[1:-1]), strict=True):
            np.testing.assert_allclose(cells[:, 0], count_naively(data, family).ravel())
            for other in np.setdiff1d(others, family):
                other_counts = cells[:, starts[other] :][:, : data.cardinalities[other]]
                np.testing.assert_allclose(other_counts.ravel(), count_naively(data, [*family, other]).ravel())
    np.testing.assert_allclose(
        counter.select_columns(np.array([2, 0])).count_family([1, 0]), count_naively(data, [0, 2])
    )


def test_batched_counting_equals_unbatched(monkeypatch):
    data = generate_dataset(np.random.default_rng(0), SHAPES["wide"], 2000, "none", 0)
    others, sets = np.arange(1, 16), np.array([[1, 3], [3, 5], [5, 6]])

    def compute_results():
        tester = resolve_test("mi")(data)
        return tester.outcomes(0, others, sets).statistic, bw.scores.BDeu().on(data).toggled(0, (1, 3), others)

    unbatched = compute_results()
    monkeypatch.setattr(contingency, "_MAX_BATCH_CELLS", 50)
    for actual, expected in zip(compute_results(), unbatched, strict=True):
        np.testing.assert_allclose(actual, expected)


def test_a_dataset_keeps_every_row_and_both_kinds_of_column():
    frame = pd.DataFrame({"x": [0.5, 1.5, None], "a": [1, None, 2], "n": [2, 1, 0.5]})
    data = bw.Dataset.read(frame, weights="n")
    assert (data.names, data.incomplete_names, len(data), data.total_weight) == (("a", "x"), ("a", "x"), 3, 3.5)
    assert data.codes.tolist() == [[0, -1, 1]]
    fold = data.weighted([True, False, True])
    assert fold.weights.tolist() == [2, 0, 0.5]
    assert fold.codes is data.codes
    assert bw.Dataset.read(data, ignore="a").names == ("x",)


@pytest.mark.parametrize(
    ("codes", "weights", "message"),
    [
        ([[0, 2]], None, "codes of 'a' must be from -1 to 1"),
        ([[0, 256]], None, "codes of 'a'"),
        ([[0.5, 1]], None, "must be integers"),
        ([[0, 1]], [1], "each of the 2 rows"),
        ([[0, 1]], [1, -1], "row 1"),
        ([[0, 1]], [np.nan, 1], "row 0"),
        ([[0, 1]], [0, 0], "every row"),
    ],
)
def test_invalid_arrays_are_rejected(codes, weights, message):
    with pytest.raises(bw.InvalidData, match=message):
        bw.Dataset([Variable("a", ("no", "yes"))], codes, weights)
