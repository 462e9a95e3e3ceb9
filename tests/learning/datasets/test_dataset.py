from unittest import mock

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.data import dataset_reader
from bayeswatch.data.tables import csv_reader


@pytest.fixture
def fitted():
    asia = bw.example("asia")
    return bw.fit(asia.graph, bw.sample(asia, 100, seed=1), fixed=None, ignore=None)


def test_a_series_of_weights_follows_the_index():
    frame = pd.DataFrame({"a": ["x", "y"], "w": [9.0, 1.0]})
    graph, shuffled = bw.Graph.parse("[a]"), frame[["a"]][::-1]
    assert bw.fit(graph, shuffled, weights=frame["w"], prior=0).table("a") == pytest.approx([0.9, 0.1])
    with pytest.raises(bw.InvalidData, match="index of the weights"):
        bw.fit(graph, shuffled, weights=pd.Series([1, 2], index=[5, 6]))


def test_a_dataset_with_a_misspelt_name_is_rejected(fitted):
    cases = bw.sample(fitted, 20, seed=2).rename(columns={"xray": "Xray"})
    with pytest.raises(bw.InvalidData, match="'Xray' where the network has 'xray'"):
        bw.update(fitted, bw.Dataset.read(cases))


def test_a_value_that_is_no_state_is_missing_on_request(fitted):
    expected, case = bw.update(fitted, {"xray": "no"}), {"smoke": "?", "xray": "no"}
    assert bw.update(fitted, case, missing=["?"]) == bw.update(fitted, case, unknown="missing") == expected
    assert bw.update(fitted, pd.DataFrame([case]), unknown="missing") == expected
    with pytest.raises(bw.InvalidData, match="no state"):
        bw.update(fitted, case)


def test_every_function_takes_bins():
    age, other = np.random.default_rng(0).uniform(20, 80, (2, 500))
    people, bins = pd.DataFrame({"age": age, "bmi": other, "ill": age > 50}), {"age": [0, 50, 100], "bmi": 3}
    graph = bw.Graph.parse("[age][ill|age]")
    with pytest.raises(bw.InvalidData, match="'bmi', which is not used here"):
        bw.fit(graph, people, bins=bins)
    net = bw.fit(graph, people, bins=4)
    assert bw.score(graph, people, bins=4) == pytest.approx(bw.score(net, people))
    assert bw.independence_test(people, "age", "ill", None, bins=4).p < 1e-9
    for find_neighbours in (bw.markov_blanket, bw.neighbours):
        assert find_neighbours(people, "ill", bins=bins, alpha=1e-4) == ("age",)
    assert graph.distance(net) == graph.distance(graph.equivalence_class()) == 0


@pytest.mark.parametrize("marker", [1e30, -9.99e-9, np.inf])
def test_any_number_may_mark_a_missing_value(marker):
    cases = bw.Dataset.read(pd.DataFrame({"x": [0.5, marker, 1.5]}), missing=[marker])
    np.testing.assert_array_equal(cases.numbers, [[0.5, np.nan, 1.5]])


@pytest.mark.parametrize(("budget_bytes", "passes"), [(2**20, 1), (2000, 2)])
def test_a_text_file_is_parsed_once_if_it_fits_the_cache(budget_bytes, passes, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_reader, "_CACHE_BUDGET_BYTES", budget_bytes)
    monkeypatch.setattr(csv_reader, "_CHUNK_LINES", 10)
    data = pd.DataFrame({"a": ["x", "y"] * 48, "b": np.arange(96) / 2})
    data.to_csv(path := tmp_path / "cases.csv", index=False)
    with mock.patch.object(csv_reader.pacsv, "read_csv", wraps=csv_reader.pacsv.read_csv) as parse:
        actual = bw.Dataset.read(path)
    assert parse.call_count == 10 * passes
    assert actual.to_frame().to_dict("list") == data.to_dict("list")
