import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayeswatch.data.case_reader import read_cases
from bayeswatch.data.columns.schema_inference import infer_variables
from bayeswatch.data.tables import base
from bayeswatch.errors import InvalidData

COLUMNS = {
    "word": ["b", "a", None, "None"] * 3,
    "count": [10.0, 2.0, None, -1.0] * 3,
    "flag": [True, False, True, None] * 3,
    "size": [1.0, 2.0, 2.5, None] * 3,
    "age": list(range(12)),
}


def infer_states(data, **options):
    return {variable.name: variable.states for variable in infer_variables(data, **options).discrete_variables}


@pytest.fixture
def write_csv(tmp_path):
    def write(text):
        (tmp_path / "cases.csv").write_text(text, encoding="utf-8")
        return tmp_path / "cases.csv"

    return write


@pytest.mark.parametrize("batch_cells", [5, 1000])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, "file"])
def test_types_and_states_are_inferred_from_the_cells(library, batch_cells, write_csv, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", batch_cells)
    data = write_csv(pd.DataFrame(COLUMNS).to_csv()) if library == "file" else library(COLUMNS)
    assert infer_states(data) == {"word": ("None", "a", "b"), "count": ("-1", "2", "10"), "flag": ("False", "True")}
    assert infer_variables(data).continuous_names == ("size", "age")
    overridden = infer_states(data, discrete=["size"], continuous=["count"], ignore=["word", "flag"])
    assert overridden == {"size": ("1", "2", "2.5")}
    assert list(infer_states(data, columns=["FLAG"])) == ["FLAG"]


def test_a_cell_beyond_the_initial_sample_affects_the_type():
    frame = pd.DataFrame({"count": [1] * 2000 + [2], "size": [1] * 2000 + [2.5]})
    assert (infer_states(frame), infer_variables(frame).continuous_names) == ({"count": ("1", "2")}, ("size",))


def test_categories_keep_their_order_where_they_have_one():
    order, cells = ("low", "mid", "high"), ["low", "high"]
    frame = pd.DataFrame({"x": pd.Categorical(cells, order)})
    for ordered in (frame, pa.table(frame), pl.DataFrame({"x": cells}, {"x": pl.Enum(order)})):
        assert infer_states(ordered) == {"x": order}
    assert infer_states(pl.DataFrame({"x": cells}, {"x": pl.Categorical})) == {"x": ("high", "low")}


def test_na_in_a_text_column_of_a_file_is_ambiguous(write_csv):
    path = write_csv("region,count\nEU,NA\nNA,1\n")
    with pytest.raises(InvalidData, match=r"line 3, column 'region': 'NA' may be a state .* missing="):
        infer_variables(path)
    assert infer_states(path, missing=["NA"]) == {"region": ("EU",), "count": ("1",)}
    assert infer_states(path, missing=[]) == {"region": ("EU", "NA"), "count": ("1",)}


def test_states_that_differ_only_in_case_are_ambiguous(write_csv):
    path = write_csv("gene\nAa\naa\n Aa\n")
    with pytest.raises(InvalidData, match=r"line 3, column 'gene': 'aa' and 'Aa' differ only in case"):
        infer_variables(path)
    assert infer_states(path, discrete=["gene"]) == {"gene": ("Aa", "aa")}


@pytest.mark.parametrize(
    "text",
    [
        "Survey\n\na;b;c\nx;1,5;01\ny;2,5;2,0\n",
        "# Source: us\nExported,today\n\na,b,c,\n x,1.5,1,\ny ,2.5,2,\n,,,\n",
        'Survey,,\n"a","b","c"\nx,"1,5",1\ny,2.5,2\n',
    ],
)
def test_the_dialect_is_detected_without_expected_column_names(write_csv, text):
    variables, continuous = infer_variables(write_csv(text))
    assert [(variable.name, variable.states) for variable in variables] == [("a", ("x", "y")), ("c", ("1", "2"))]
    (batch,) = read_cases(write_csv(text), variables, numeric_names=continuous)
    assert (batch.codes.tolist(), batch.numeric_values.tolist()) == ([[0, 1], [0, 1]], [[1.5, 2.5]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b,c\nx,,NA\n", {}, "no values in 'b', 'c'"),
        ("a,b\n", {}, "no rows"),
        ("a,a\nx,y\n", {}, "2 columns called 'a'"),
        ("a,,b\nx,y,z\n", {}, "column 2 .* has no name"),
        ("a,b\n1,x,y\n2,x,y\n", {}, "line 2: the row has 3 cells"),
        ("a\n1.5\n#DIV/0!\n2.5\n", {}, "line 3, column 'a': '#DIV/0!' is not a number, but most values are"),
        ("size\n1\n", {"discrete": ["sise"]}, "did you mean 'size'"),
        ("a\n1\n", {"discrete": ["a"], "continuous": ["a"]}, "both"),
    ],
)
def test_invalid_training_tables_are_rejected(write_csv, text, options, message):
    with pytest.raises(InvalidData, match=message):
        infer_variables(write_csv(text), **options)


def test_corpus_tables_match_pandas(corpus):
    for name, expected in json.loads((corpus / "tables/expected.json").read_text()).items():
        path = corpus / f"tables/{name}.csv.gz"
        frame = pd.read_csv(path, dtype=str, keep_default_na=False)
        variables, continuous = infer_variables(path)
        assert [variable.name for variable in variables] == list(expected["discrete"])
        batches = list(read_cases(path, variables, numeric_names=continuous))
        for variable, codes in zip(variables, np.hstack([batch.codes for batch in batches]), strict=True):
            assert np.array(variable.states)[codes].tolist() == frame[variable.name].tolist()
        values = np.hstack([batch.numeric_values for batch in batches])
        np.testing.assert_array_equal(values.T, frame[list(continuous)].astype(float))


@pytest.mark.parametrize("variant", ["yes.", "Yes .", "\uff59\uff45\uff53"])
def test_a_spelling_variant_is_not_a_new_state(write_csv, variant):
    path = write_csv(f"a,b\nyes,1\nno,2\n{variant},1\n")
    with pytest.raises(InvalidData, match=f"line 4, column 'a': '{variant}' and 'yes' differ only"):
        infer_variables(path)
    assert len(infer_states(path, discrete=["a"])["a"]) == 3


def test_a_row_of_totals_is_not_a_case(write_csv):
    with pytest.raises(InvalidData, match="line 4, column 'a': 'Total' seems to start a row of totals"):
        infer_variables(write_csv("a,b\nyes,1\nno,2\nTotal,3\n"))
    assert infer_states(write_csv("a,b\ntotal,1\npartial,2\ntotal,3\n"))["a"] == ("partial", "total")
