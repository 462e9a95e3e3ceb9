import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from networks import build_chain, build_grid
from oracle import get_probabilities

import bayeswatch as bw
from bayeswatch.inference import batching

CASES = {"smoke": ["yes", None, "no"], "xray": ["yes", "no", None], "lung": ["not even a state", None, None]}


@pytest.fixture
def asia():
    return bw.example("asia")


def predict_lung(asia):
    rows = [{"smoke": "yes", "xray": "yes"}, {"xray": "no"}, {"smoke": "no"}]
    return [bw.query(asia, "lung", row)["lung"]["yes"] for row in rows]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_result_frame_uses_the_input_library(asia, make):
    frame = make(CASES)
    result = bw.predict(asia, frame, "lung")
    assert type(result) is type(frame)
    assert np.asarray(result["lung=yes"]) == pytest.approx(predict_lung(asia))


def test_index_is_preserved(asia):
    result = bw.predict(asia, pd.DataFrame(CASES, index=[7, 3, 5]), ["tub", "lung"])
    assert (list(result.index), list(result)) == ([7, 3, 5], ["tub=yes", "tub=no", "lung=yes", "lung=no"])


def test_csv_exported_by_a_spreadsheet(asia, tmp_path):
    (path := tmp_path / "cases.csv").write_bytes(
        "Clinique Noël\r\n\r\nSmoke; XRAY\r\nYes ;yes\r\n;NO\r\nno;\r\n".encode("cp1252")
    )
    assert bw.predict(asia, path, "lung")["lung=yes"].tolist() == pytest.approx(predict_lung(asia))


def test_unknown_state_reports_its_location_or_is_missing_on_request(asia):
    frame = pd.DataFrame({"smoke": ["yes"] * 812 + ["often"]})
    with pytest.raises(bw.InvalidData, match=r"row 812.*'smoke'.*'often'"):
        bw.predict(asia, frame, "lung")
    assert bw.predict(asia, frame, "lung", unknown="missing")["lung=yes"].iloc[812] == pytest.approx(0.055)


def test_an_impossible_row(asia):
    frame = pd.DataFrame({"lung": ["yes", "yes"], "either": ["yes", "no"], "smoke": [None, None]})
    with pytest.raises(bw.ImpossibleEvidence, match=r"row 1.*lung=yes and either=no"):
        bw.predict(asia, frame, "asia")
    assert bw.predict(asia, frame, "asia", impossible="empty")["asia=yes"].isna().tolist() == [False, True]
    assert bw.impute(asia, frame, impossible="empty")["smoke"].fillna("").tolist() == ["yes", ""]
    assert bw.log_likelihood(asia, frame).tolist() == pytest.approx([math.log(0.055), -math.inf])


def test_columns_can_be_ignored_and_an_unknown_option_is_named(asia):
    frame = pd.DataFrame(CASES)
    assert bw.predict(asia, frame, "lung", ignore="xray")["lung=yes"].tolist() == pytest.approx([0.1, 0.055, 0.01])
    with pytest.raises(bw.InvalidData, match="no option 'sep'"):
        bw.predict(asia, frame, "lung", sep=";")


def test_no_rows(asia):
    frame = pd.DataFrame(CASES)[["smoke"]][:0]
    assert (
        len(bw.predict(asia, frame, "lung")) == len(bw.impute(asia, frame)) == len(bw.log_likelihood(asia, frame)) == 0
    )
    assert bw.sample(asia, 0, {"xray": "yes"}).shape == (0, 8)


def test_rows_planned_one_by_one_agree_with_one_plan_for_all(monkeypatch):
    net = build_grid(6)
    frame = bw.sample(net, 60, seed=1)
    frame = pd.concat([frame.mask(np.random.default_rng(1).random(frame.shape) < 0.4)] * 5)
    combined = bw.predict(net, frame, "g3_3"), bw.log_likelihood(net, frame), bw.impute(net, frame)
    monkeypatch.setattr(batching, "_ROW_COST", 0)
    monkeypatch.setattr(batching, "_ROW_COST_PER_VARIABLE", 0)
    assert bw.predict(net, frame, "g3_3").to_numpy() == pytest.approx(combined[0].to_numpy())
    assert bw.log_likelihood(net, frame) == pytest.approx(combined[1])
    assert bw.impute(net, frame).equals(combined[2])


def test_long_rows_do_not_underflow():
    net = build_chain(1500, [[0.5, 0.5], [0.4, 0.6]])
    frame = bw.sample(net, 20, seed=0)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.3)
    row = frame.iloc[4].drop("x700").dropna().to_dict()
    assert bw.predict(net, frame, "x700").iloc[4].tolist() == pytest.approx(
        get_probabilities(bw.query(net, "x700", row)["x700"])
    )
    assert -1100 < bw.log_likelihood(net, frame).max() < -500


def test_a_million_rows_come_in_batches(asia, tmp_path):
    frame = bw.sample(asia, 1_000_000, seed=0)
    frame.to_parquet(path := tmp_path / "cases.parquet")
    batches = list(bw.predict_batches(asia, path, "lung"))
    assert len(batches) > 1
    predicted = pd.concat(batches)["lung=yes"]
    assert len(predicted) == 1_000_000
    assert predicted.mean() == pytest.approx(0.055, abs=0.001)


@pytest.mark.parametrize(
    ("name", "terms"),
    [("asia", {"lung": {"yes": 9000}, "tub": {"yes": 2000}}), ("waste", {"F": {"defect": 50}, "Mout": 3})],
)
def test_a_quantity_is_a_target_in_frames_of_several_batches(name, terms, monkeypatch):
    monkeypatch.setattr("bayeswatch.data.tables.base.BATCH_CELLS", 64)
    net = bw.build(bw.rules_of(bw.example(name)), quantities={"cost": terms})
    data = bw.sample(net, 30, seed=1).set_axis(range(130, 100, -1))
    data = data.mask(np.random.default_rng(1).random(data.shape) < 0.6)
    actual = bw.predict(net, data, "cost")
    expected = [bw.query(net, evidence=row.dropna().to_dict()).quantities["cost"] for _, row in data.iterrows()]
    assert actual["cost"].tolist() == pytest.approx(expected)
    assert actual.index.equals(data.index)
    assert actual.equals(pd.concat(bw.predict_batches(net, data, "cost")))


def test_batch_functions_validate_arguments_eagerly():
    net, cases = bw.build({"a": bw.prior({"x": 0.5, "y": 0.5})}), pd.DataFrame({"a": ["x"]})
    with pytest.raises(bw.InvalidEvidence, match="impossible must be"):
        bw.predict_batches(net, cases, "a", impossible="skip")
    with pytest.raises(bw.InvalidEvidence, match="impossible must be"):
        bw.impute_batches(net, cases, impossible="skip")
    with pytest.raises(bw.InvalidEvidence, match="no variable 'b'"):
        bw.sample_batches(net, 10, {"b": "x"})
