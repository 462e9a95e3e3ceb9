import json
import math

import numpy as np
import pandas as pd
import pytest
from networks import YES_NO, build_chain, build_grid
from oracle import compute_marginal, enumerate_joint, generate_network

import bayeswatch as bw
from bayeswatch.data.tables import base


def mask_values(frame, fraction, seed=0):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < fraction)


@pytest.mark.parametrize("fraction", [0, 0.3])
def test_flag_rate_equals_the_level_for_any_missing_fraction(fraction):
    net = build_grid(4, states=3)
    data = mask_values(bw.sample(net, 20_000, seed=1), fraction)
    result = bw.outliers(net, data)
    assert len(result) / len(data) == pytest.approx(0.01, rel=0.25)
    for level in (0.05, 0.5):
        assert (result.tail_probability <= level).mean() == pytest.approx(level, rel=0.12)
    missing_fraction = data.isna().sum(axis=1).to_numpy()
    for subset in (missing_fraction <= np.median(missing_fraction), missing_fraction >= np.median(missing_fraction)):
        assert (result.tail_probability[subset] <= 0.05).mean() == pytest.approx(0.05, rel=0.2)


@pytest.mark.parametrize("copies", [1, 500])
@pytest.mark.parametrize("seed", range(3))
def test_tail_probabilities_match_enumeration(seed, copies):
    net = generate_network(seed, size=7)
    total, data = enumerate_joint(net), mask_values(bw.sample(net, 12, seed=seed), 0.3, seed)
    result = bw.outliers(net, data.iloc[np.tile(np.arange(12), copies)], samples=50_000)
    for index, (_, row) in enumerate(data.iterrows()):
        probabilities = compute_marginal(net, total, *row.dropna().index)
        selected = probabilities[tuple(net.states(name).index(state) for name, state in row.dropna().items())]
        assert result.log_likelihood[index] == pytest.approx(math.log(selected), abs=1e-9)
        exact = probabilities[probabilities <= selected * (1 + 1e-9)].sum()
        assert result.tail_probability[index] == pytest.approx(exact, rel=0.3 if copies == 1 else 0.05, abs=1e-3)


@pytest.mark.parametrize("fraction", [0, 0.2])
def test_outlier_is_attributed_to_the_corrupted_cell(fraction):
    sensors = {f"s{index}": bw.table(range(3), ["cause"], 0.001 + 0.997 * np.eye(3)) for index in range(10)}
    net = bw.build({"cause": bw.prior({0: 0.3, 1: 0.3, 2: 0.4}), **sensors})
    expected = bw.sample(net, 200, seed=2).astype(int).drop(columns="cause")
    data, corrupted = mask_values(expected, fraction), [f"s{row % 10}" for row in range(200)]
    for row, name in enumerate(corrupted):
        data.loc[row, name] = (expected.loc[row, name] + 1) % 3
    result = bw.outliers(net, data, level=0.03)
    correct = [item for item in result if item.blame[0].variable == corrupted[item.row]]
    assert len(correct) >= 195
    assert sum(item.blame[0].expected == str(expected.loc[item.row, corrupted[item.row]]) for item in correct) >= 195
    assert np.median([item.blame[0].log_gain for item in correct]) == pytest.approx(math.log(998), rel=0.01)


def test_two_corrupted_cells_are_attributed_without_their_neighbours():
    net = build_chain(12, ((0.99, 0.01), (0.01, 0.99)))
    row = {**dict.fromkeys(net.variables, "no"), "x1": "yes", "x8": "yes"}
    (actual,) = bw.outliers(net, pd.DataFrame([row]))
    assert [item[:3] for item in actual.blame] == [("x1", "yes", "no"), ("x8", "yes", "no")]


def test_calibration_and_attribution_on_alarm(corpus):
    net = bw.load(corpus / "networks/alarm.bif.gz")
    data = mask_values(bw.sample(net, 10_000, seed=3), 0.2)
    assert len(bw.outliers(net, data)) == pytest.approx(100, rel=0.3)
    typical = data[(data["HR"] == "HIGH")].head(500).copy()
    typical["HR"] = "LOW"
    result = bw.outliers(net, typical)
    assert len(result) > 250
    assert np.mean([item.blame[0][:3] == ("HR", "LOW", "HIGH") for item in result]) > 0.9


def test_impossible_rows_rank_first_with_their_conflicting_cells():
    gates = {name: bw.any_of({"x": "yes"}, YES_NO) for name in "abcd"}
    net = bw.build({"x": bw.prior({"yes": 0.002, "no": 0.998}), **gates})
    rows = [["no"] * 4, ["yes"] * 4, ["no", "no", "yes", "no"], ["yes", "yes", "no", "no"], [None] * 4]
    result = bw.outliers(net, pd.DataFrame(rows, columns=list("abcd")))
    assert [item.row for item in result] == [2, 3, 1]
    assert result.tail_probability[[0, 2, 3, 4]].tolist() == [1, 0, 0, 1]
    assert result[0].blame == (("c", "yes", "no", math.inf),)
    assert sorted(item.value for item in result[1].blame) == ["no", "yes"]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["outliers"][0]["log_likelihood"] is None


def test_frames_keep_their_library_and_index_and_files_agree(tmp_path, monkeypatch):
    net = build_chain(8)
    data = mask_values(bw.sample(net, 300, seed=4), 0.1).set_axis([f"id{row}" for row in range(300)])
    monkeypatch.setattr(base, "BATCH_CELLS", 1000)
    result = bw.outliers(net, data, level=0.05, samples=1000)
    frame = result.to_frame()
    assert frame.index.equals(data.index)
    assert sorted(item.row for item in result) == np.flatnonzero(frame["outlier"]).tolist()
    assert frame["blame"].iloc[result[0].row].startswith(result[0].blame[0].variable)
    assert f"(index id{result[0].row})" in str(result)
    data.to_csv(tmp_path / "cases.csv", index=False)
    from_file = bw.outliers(net, tmp_path / "cases.csv", level=0.05, samples=1000)
    assert from_file.log_likelihood == pytest.approx(result.log_likelihood)
    assert f"line {from_file[0].row + 2}" in from_file[0].place
    polars = pytest.importorskip("polars")
    other = bw.outliers(net, polars.read_csv(tmp_path / "cases.csv"), level=0.05, samples=1000).to_frame()
    assert other["blame"].to_list() == frame["blame"].tolist()
    assert other.schema["blame"] == polars.String


def test_empty_data_and_invalid_options():
    net = build_chain(3)
    data = bw.sample(net, 5, seed=0)
    assert "0 of 0 rows" in str(bw.outliers(net, data.head(0)))
    with pytest.raises(bw.InvalidEvidence, match=r"such as 0\.01"):
        bw.outliers(net, data, level=5)
    with pytest.raises(bw.InvalidEvidence, match="take 1,000 or more"):
        bw.outliers(net, data, level=0.001, samples=100)
    with pytest.raises(bw.TooComplex, match="level"):
        bw.outliers(net, data, level=1e-12)
