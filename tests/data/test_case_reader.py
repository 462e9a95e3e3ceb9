import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeswatch.data.case_reader import build_categorical_frame, read_cases
from bayeswatch.data.tables import base
from bayeswatch.errors import InvalidData
from bayeswatch.model.variable import Variable

SMOKE = Variable("smoke", ("yes", "no"))
LUNG = Variable("lung", ("yes", "no"))
CHILDREN = Variable("children", ("2", "1", "0"))
FLAG = Variable("flag", ("TRUE", "FALSE"))
DOSE = Variable("dose", ("low", "high"), (0.0, 0.7, 2.0))
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]
TEXT_COLUMNS = {
    "pandas": lambda cells: pd.DataFrame({"smoke": pd.Series(cells, dtype="string")}),
    "pandas objects": lambda cells: pd.DataFrame({"smoke": pd.Series(cells, dtype=object)}),
    "pandas categories": lambda cells: pd.DataFrame({"smoke": pd.Categorical(cells, ["unused", "no", "yes"])}),
    "polars": lambda cells: pl.DataFrame({"smoke": cells}, {"smoke": pl.String}),
    "polars categories": lambda cells: pl.DataFrame({"smoke": cells}, {"smoke": pl.Categorical}),
    "polars enum": lambda cells: pl.DataFrame({"smoke": cells}, {"smoke": pl.Enum(["unused", "no", "yes"])}),
    "arrow": lambda cells: pa.table({"smoke": pa.chunked_array([cells[:3], cells[3:]], pa.string())}),
    "arrow dictionary": lambda cells: pa.table({"smoke": pa.array(cells, pa.string()).dictionary_encode()}),
}


def read_codes(data, variables, **options):
    return np.hstack([batch.codes for batch in read_cases(data, variables, **options)]).tolist()


def impute_code(data, variables, code=0):
    reader = read_cases(data, variables)
    return reader.concat_frames(reader.fill_missing(batch, np.full_like(batch.codes, code)) for batch in reader)


@pytest.mark.parametrize("build_frame", TEXT_COLUMNS.values(), ids=TEXT_COLUMNS)
@given(cells=st.lists(st.sampled_from(["yes", "no", None]), max_size=30), batch_cells=st.integers(2, 40))
def test_encoding_and_imputation_are_independent_of_column_type_and_batch_size(build_frame, cells, batch_cells):
    frame = build_frame(cells)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "BATCH_CELLS", batch_cells)
        assert all(batch.codes.size <= batch_cells for batch in read_cases(frame, [LUNG, SMOKE]))
        assert read_codes(frame, [LUNG, SMOKE]) == [[-1] * len(cells), [SMOKE.codes.get(cell, -1) for cell in cells]]
        result = impute_code(frame, [SMOKE])
    assert type(result) is type(frame)
    assert pa.table(result)["smoke"].to_pylist() == [cell or "yes" for cell in cells]
    if isinstance(frame, pa.Table):
        assert result.schema == frame.schema
    else:
        assert result["smoke"].dtype == frame["smoke"].dtype


@pytest.mark.parametrize("library", LIBRARIES)
def test_numbers_and_booleans_match_by_text_not_position(library):
    frame = library({"children": [2.0, np.nan, 0.0], "flag": [False, None, True], "dose": [0.7, np.nan, 0.0]})
    assert read_codes(frame, [CHILDREN, FLAG, DOSE]) == [[0, -1, 2], [1, -1, 0], [1, -1, 0]]


def test_a_float32_on_an_edge_stays_in_its_bin():
    assert read_codes(pd.DataFrame({"dose": np.float32([0.7, 0.1])}), [DOSE]) == [[1, 0]]


def test_a_binned_column_may_mix_numbers_and_states():
    assert read_codes(pd.DataFrame({"dose": ["0,5", "High ", 1.5, "NA", None]}), [DOSE]) == [[0, 1, 1, -1, -1]]


def test_intervals_match_the_states_that_they_print_as():
    frame = pd.DataFrame({"size": pd.cut([1.5, 0.5], [0, 1, 2])})
    assert read_codes(frame, [Variable("size", ("(0, 1]", "(1, 2]"))]) == [[1, 0]]


def test_na_spellings_are_states_if_the_variable_has_them():
    variable = Variable("odd", ("None", "NA", "no", "null"))
    frame = pd.DataFrame({"odd": variable.states, "smoke": ["None", "NA", " ", "null"]})
    assert read_codes(frame, [variable, SMOKE]) == [[0, 1, 2, 3], [-1] * 4]
    assert read_codes(frame, [variable], missing=["NA"]) == [[0, -1, 2, 3]]


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_unknown_state_is_a_located_error_or_a_missing_value(library, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 100)
    frame = library({"smoke": ["no"] * 812 + ["yess", "maybe"]})
    with pytest.raises(InvalidData, match=r"row 812, column 'smoke'.*'yess'; did you mean 'yes'"):
        read_codes(frame, [SMOKE])
    assert read_codes(frame, [SMOKE], unknown="missing") == [[1] * 812 + [-1, -1]]


def test_a_number_outside_the_bins_is_located_by_its_index():
    with pytest.raises(InvalidData, match=r"row 1 \(index b\), column 'dose': 9.0 is outside the bins"):
        read_codes(pd.DataFrame({"dose": [1.0, 9.0]}, index=["a", "b"]), [DOSE])


@pytest.mark.parametrize("library", LIBRARIES)
def test_cells_that_are_lists_are_unknown_states(library):
    with pytest.raises(InvalidData, match="has no state"):
        read_codes(library({"smoke": [[1], [2]]}), [SMOKE])


def test_ignored_variables_and_other_columns_are_not_read():
    frame = pd.DataFrame({"id": [[1]], " Smoke": ["NO "], "lung": ["who knows"]})
    reader = read_cases(frame, [LUNG, SMOKE], ignore=["lung"])
    assert (reader.row_count, reader.matched_variables) == (1, (1,))
    assert [batch.codes.tolist() for batch in reader] == [[[-1], [1]]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"height": [1]}), r"no column .* 'height'.* 'smoke'"),
        (pd.DataFrame({"smoke": ["no"], "SMOKE": ["no"]}), "two columns for 'smoke'"),
        (pl.LazyFrame({"smoke": ["no"]}), "collect"),
        ({"smoke": ["no"]}, "got dict"),
    ],
)
def test_invalid_tables_are_rejected(data, message):
    with pytest.raises(InvalidData, match=message):
        read_cases(data, [SMOKE])


@pytest.mark.parametrize("library", LIBRARIES)
def test_numeric_columns_are_read_as_floats(library):
    frame = library({"smoke": ["no", "no", "yes"], "weight": [2, None, -999], "size": ["1,5", "NA", "?!"]})
    (batch,) = read_cases(frame, [SMOKE], numeric_names=["weight", "size"], missing=[-999, "?!"])
    np.testing.assert_array_equal(batch.numeric_values, [[2, np.nan, np.nan], [1.5, np.nan, np.nan]])
    with pytest.raises(InvalidData, match=r"row 2, column 'size': '\?!' is not a number"):
        list(read_cases(frame, [SMOKE], numeric_names=["size"]))


@pytest.mark.parametrize("library", LIBRARIES)
def test_results_preserve_the_frame_library_and_row_order(library, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 2)
    frame = library({"smoke": ["no", "yes", None, "no", "no"]})
    reader = read_cases(frame, [SMOKE])
    result = reader.concat_frames(reader.build_frame({"half": batch.codes[0] / 2}, batch=batch) for batch in reader)
    assert type(result) is type(frame)
    assert np.asarray(result["half"]).tolist() == [0.5, 0, -0.5, 0.5, 0.5]


@pytest.mark.parametrize("batch_cells", [1, 1000])
def test_imputation_preserves_the_index_the_dtypes_and_the_input(batch_cells, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", batch_cells)

    def build_frame(children, flag, smoke, dose):
        columns = {
            "note": ["a", None],
            "children": pd.array([1, children], "Int8"),
            "count": np.array([0, children], float),
            "level": pd.Categorical([1, children], [0, 1, 2]),
            "flag": pd.array([False, flag], "boolean"),
            "smoke": pd.Categorical(["no", smoke], ["no", "yes"] if smoke else ["no"]),
            "dose": pd.array(["1.5", dose], "string") if dose else [1.5, np.nan],
        }
        return pd.DataFrame(columns, index=["x", "x"])

    variables = [CHILDREN, Variable("count", CHILDREN.states), Variable("level", CHILDREN.states), FLAG, SMOKE, DOSE]
    original = build_frame(None, None, None, None)
    result = impute_code(original, variables)
    pd.testing.assert_frame_equal(result.astype({"dose": "string"}), build_frame(2, True, "yes", "low"))
    pd.testing.assert_frame_equal(original, build_frame(None, None, None, None))


def test_object_columns_are_imputed_with_values_of_their_type():
    frame = pd.DataFrame({"flag": [False, None], "children": [1, None]}, dtype=object)
    assert impute_code(frame, [FLAG, CHILDREN]).to_dict("list") == {"flag": [False, True], "children": [1, 2]}


def test_a_code_of_minus_one_leaves_the_cell_missing():
    assert impute_code(pl.DataFrame({"smoke": ["no", None]}), [SMOKE], code=-1)["smoke"].to_list() == ["no", None]


def test_a_categorical_frame_does_not_copy_its_codes():
    codes = np.array([[1, 0, 1], [0, 2, 2]], np.int8)
    frame = build_categorical_frame([SMOKE, CHILDREN], codes)
    assert frame.to_dict("list") == {"smoke": ["no", "yes", "no"], "children": ["2", "0", "0"]}
    assert np.shares_memory(frame["smoke"].array.codes, codes)


def test_importing_loads_no_frame_library():
    modules = ", ".join(
        f"bayeswatch.data.{name}" for name in ("case_reader", "dataset_reader", "series", "tables.writer")
    )
    script = f"import sys, {modules}; print(*{{'pandas', 'pyarrow', 'polars'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
