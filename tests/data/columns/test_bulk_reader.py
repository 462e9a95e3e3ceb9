"""Reading a wide table in bulk must give the same result as reading it column by column."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bayeswatch as bw
from bayeswatch.data import dataset_reader


@pytest.fixture(scope="module")
def frame():
    generator, row_count = np.random.default_rng(0), 40
    is_missing = generator.random(row_count) < 0.2
    special_columns = {
        "word": generator.choice(["no", "yes"], row_count),
        "flag": is_missing,
        "ten": np.arange(row_count) % 10 - 3,
        "eleven": np.arange(row_count) % 11,
        "late": np.append(np.ones(row_count - 1), 0.5),
        "holes": np.where(is_missing, np.nan, np.arange(row_count) % 3),
        "marked": np.where(is_missing, -999, generator.normal(size=row_count)),
        "nullable": pd.Series(np.arange(row_count) % 2, dtype="Int64").mask(is_missing),
        "single": generator.normal(size=row_count).astype(np.float32),
        "dose": np.where(is_missing, "None", "2"),
        "times": generator.integers(1, 4, row_count),
    }
    genes = pd.DataFrame(generator.integers(3, size=(row_count, 200))).add_prefix("g")
    return pd.concat([genes.iloc[:, :100], pd.DataFrame(special_columns), genes.iloc[:, 100:]], axis=1)


@pytest.fixture(scope="module", params=["pandas", "polars", "arrow", "parquet", "csv", "semicolons"])
def source(request, frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / f"wide.{'parquet' if request.param == 'parquet' else 'csv'}"
    if request.param in ("pandas", "arrow"):
        return frame if request.param == "pandas" else pa.table(frame)
    if request.param == "polars":
        return pytest.importorskip("polars").from_pandas(frame)
    if request.param == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, **({"sep": ";", "decimal": ",", "na_rep": "NA"} if request.param == "semicolons" else {}))
    return path


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "missing": [-999],
            "continuous": ["g1", "HOLES"],
            "discrete": ["eleven", "g2"],
            "ignore": "g3",
            "weights": "times",
        },
    ],
)
def test_bulk_reading_matches_column_by_column_reading(source, options, monkeypatch):
    actual = bw.Dataset.read(source, **options)
    monkeypatch.setattr(dataset_reader, "read_bulk_columns", lambda *_: None)
    expected = bw.Dataset.read(source, **options)
    assert (actual.variables, actual.continuous) == (expected.variables, expected.continuous)
    for attribute in ("codes", "numbers", "weights"):
        np.testing.assert_array_equal(getattr(actual, attribute), getattr(expected, attribute))


def test_errors_in_a_wide_file_are_located(frame, tmp_path):
    path, genes = tmp_path / "wide.csv", frame.filter(regex=r"^g\d")
    genes.assign(size=[*np.arange(39) / 2, "big"]).to_csv(path)
    with pytest.raises(bw.InvalidData, match="line 41, column 'size'"):
        bw.Dataset.read(path)
    genes.rename(index={39: "Total"}).to_csv(path)
    with pytest.raises(bw.InvalidData, match="row of totals"):
        bw.Dataset.read(path)
    with pytest.raises(bw.InvalidData, match="no values in 'blank'"):
        bw.Dataset.read(genes.assign(blank=np.nan))
