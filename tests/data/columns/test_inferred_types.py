"""Identifiers, currencies, units and accents in the columns of training data."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bayeswatch as bw

ROW_COUNT = 24
MEASUREMENTS = 1000.25 + 37 * np.arange(ROW_COUNT)


@pytest.fixture(params=["frame", "file"])
def make_data(request, tmp_path):
    def make(columns):
        frame = pd.DataFrame({"sick": ["yes", "no"] * (ROW_COUNT // 2), **columns})
        frame.to_csv(tmp_path / "cases.csv", index=False)
        return frame if request.param == "frame" else tmp_path / "cases.csv"

    return make


@pytest.mark.parametrize(
    "name", ["rownames", "id", "SEQN", "PassengerId", "patient_id", "Unnamed: 0", "Case No.", "PATID", "S.No"]
)
@pytest.mark.parametrize("values", [list(range(7, 7 + ROW_COUNT)), [f"P{index}" for index in range(ROW_COUNT)]])
def test_identifier_is_not_a_variable(make_data, name, values):
    data = make_data({name: values})
    assert list(bw.learn(data).variables) == ["sick"]
    assert name in bw.Dataset.read(data, discrete=[name]).names


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("site_id", [1, 2, 3] * 8),
        ("index", MEASUREMENTS),
        ("case", [0, 1] * 12),
        ("year", range(ROW_COUNT)),
        ("lipid", range(ROW_COUNT)),
    ],
)
def test_measurement_is_not_an_identifier(make_data, name, values):
    assert name in bw.Dataset.read(make_data({name: values})).names


@pytest.mark.parametrize("name", ["clinic_id", "subject"])
def test_many_repeated_integer_identifiers_are_ambiguous(make_data, name):
    with pytest.raises(bw.InvalidData, match=rf"ignore=\['{name}'\].*discrete=\['{name}'\]"):
        bw.learn(make_data({name: [*range(12)] * 2}))


@pytest.mark.parametrize("name", ["NO", "index", "obs"])
def test_scattered_unique_integers_may_be_measurements(make_data, name):
    data = make_data({name: np.arange(ROW_COUNT) * 37 % 101})
    with pytest.raises(bw.InvalidData, match=rf"ignore=\['{name}'\].*continuous=\['{name}'\]"):
        bw.learn(data)
    assert bw.learn(data, continuous=[name]).continuous == (name,)
    assert name not in bw.Dataset.read(make_data({name: np.arange(ROW_COUNT) * 7 % ROW_COUNT})).names


def test_pandas_index_in_an_arrow_table_is_not_a_variable():
    frame = pd.DataFrame({"sick": ["yes", "no", "no", "yes"]}).iloc[[0, 1, 3]]
    assert list(bw.learn(pa.Table.from_pandas(frame)).variables) == ["sick"]


@pytest.mark.parametrize("template", ["${:.2f}", "${:,.2f}", "£ {:.2f}", "{:.2f} €", "-${:.2f}", "R${:.2f}"])
def test_currency_amounts_are_numbers(make_data, template):
    data = make_data({"cost": list(map(template.format, MEASUREMENTS))})
    expected = -MEASUREMENTS if template.startswith("-") else MEASUREMENTS
    assert bw.Dataset.read(data).numbers.tolist() == [expected.tolist()]
    net = bw.fit(bw.Graph.parse("[sick][cost|sick]"), data)
    actual = bw.log_likelihood(net, data)
    assert actual.tolist() == bw.log_likelihood(net, make_data({"cost": expected})).tolist()


def test_mixed_currencies_are_an_error(make_data):
    with pytest.raises(bw.InvalidData, match="'€5' is not a number, but most values are"):
        bw.learn(make_data({"cost": [*map("${}".format, MEASUREMENTS[1:]), "€5"]}))


@pytest.mark.parametrize("template", ["{} kg", "{}%", "{}°C", "{} mg/dL", "USD {}", "{} kg/m2"])
def test_numbers_with_units_are_an_error(make_data, template):
    data = make_data({"size": list(map(template.format, MEASUREMENTS))})
    with pytest.raises(bw.InvalidData, match=r"'size'.*with a unit.*discrete=\['size'\]"):
        bw.fit(bw.Graph(["size"]), data)
    assert len(bw.fit(bw.Graph(["size"]), data, discrete="size").table("size")) == ROW_COUNT


def test_fractions_stored_as_text_are_an_error():
    frame = pd.DataFrame({"size": [*map(str, MEASUREMENTS), "?"]})
    with pytest.raises(bw.InvalidData, match=r"continuous=\['size'\]"):
        bw.fit(bw.Graph(["size"]), frame)
    np.testing.assert_array_equal(bw.Dataset.read(frame, continuous="size").numbers[0], [*MEASUREMENTS, np.nan])


@pytest.mark.parametrize(
    "states",
    [
        ["5 mg", "10 mg", "2.5 mg"],
        ["$5", "$10", "$20"],
        ["$0-$10", "$10-$20", "$20+"],
        [f"{grade}th" for grade in range(4, 16)],
        [f"{row}B" for row in range(12)],
    ],
)
def test_labels_with_digits_are_states(make_data, states):
    data = make_data({"label": states * (ROW_COUNT // len(states))})
    net = bw.fit(bw.Graph(["label"]), data, prior=0)
    assert sorted(net.node("label").variable.states) == sorted(states)
    assert np.exp(bw.log_likelihood(net, data)) == pytest.approx(1 / len(states))


@pytest.mark.parametrize("dtype", [str, "category"])
def test_unicode_forms_are_one_state(make_data, dtype):
    cells = pd.Series(["élevé", unicodedata.normalize("NFD", "élevé"), "bas"] * 8, dtype=dtype)
    net = bw.fit(bw.Graph(["level"]), make_data({"level": cells}), prior=0)
    assert dict(bw.query(net)["level"]) == pytest.approx({"élevé": 2 / 3, "bas": 1 / 3})


def test_fitting_a_network_rejects_a_totals_row(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("name,size\nAnn,1.5\nBob,2.5\nTotal,4\n")
    net = bw.fit(bw.Graph(["size"]), pd.DataFrame({"size": MEASUREMENTS}))
    with pytest.raises(bw.InvalidData, match=r"line 4.*row of totals"):
        bw.fit(net, path)
