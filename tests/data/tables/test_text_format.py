"""Encodings, separators, headers and blank rows, through the public functions."""

import csv
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayeswatch as bw
from bayeswatch.data.tables import file_streams

ASIA = bw.example("asia")


@pytest.fixture
def write_file(tmp_path):
    def write(content, encoding="utf-8"):
        path = tmp_path / "cases.csv"
        path.write_bytes(content.encode(encoding))
        return path

    return write


def read_columns(path, **options):
    return bw.Dataset.read(path, **options).to_frame().astype(object).to_dict("list")


@pytest.mark.parametrize("states", [("да", "нет"), ("是", "否"), ("😀", "😷")])
@pytest.mark.parametrize("header", ["a,b", "ab,c", "abc,d"])
def test_large_non_latin_utf8_file(write_file, states, header):
    first, second = states
    dataset = bw.Dataset.read(write_file(f"{header}\n" + f"{first},{second}\n{second},{second}\n" * 80_000))
    assert [set(variable.states) for variable in dataset.variables] == [set(states), {second}]
    assert np.bincount(dataset.codes[0]).tolist() == [80_000, 80_000]


@pytest.mark.parametrize("comment", ["# encoding: cp1252", '# <meta charset="windows-1252">'])
def test_encoding_declaration_does_not_override_utf8(write_file, comment):
    assert read_columns(write_file(f"{comment}\ntempérature,b\nélevée,x\n")) == {"température": ["élevée"], "b": ["x"]}


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-16-le", "utf-8"])
def test_encoding_argument_overrides_detection(write_file, encoding):
    path = write_file("ответ,b\nда,x\n", encoding)
    assert read_columns(path, encoding=encoding) == {"ответ": ["да"], "b": ["x"]}


def test_encoding_argument_strips_byte_order_mark(write_file):
    assert read_columns(write_file('"a",b\nx,y\n', "utf-8-sig"), encoding="utf-8") == {"a": ["x"], "b": ["y"]}


def test_decoding_error_names_line_and_argument(write_file):
    with pytest.raises(bw.InvalidData, match=r"line 3: it is not text in utf-8.*encoding="):
        read_columns(write_file("a,b\nx,y\né,z\n", "cp1252"), encoding="utf-8")


def test_decoding_memory_is_bounded(write_file, monkeypatch):
    monkeypatch.setattr(file_streams, "_BLOCK_BYTES", 2**12)
    path = write_file("да,нет\n" * 400_000)
    next(file_streams.iter_line_blocks(path, None))
    tracemalloc.start()
    line_count = sum(map(len, file_streams.iter_line_blocks(path, None)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert line_count == 400_001
    assert peak_bytes < path.stat().st_size / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "klingon"}, "encoding must"),
        ({"encoding": "hex"}, "encoding must"),
        ({"separator": "::"}, "separator must"),
        ({"header": 0}, "header must"),
        ({"header": ["a"]}, "line 1: the row has 2 cells, but header= names 1"),
    ],
)
def test_invalid_text_options(write_file, options, message):
    with pytest.raises(bw.InvalidData, match=message):
        read_columns(write_file("a,b\nx,y\n"), **options)


@pytest.mark.parametrize(
    "content",
    [
        "a b\n1.5 x\n2.5 y\n",
        '"a" "b"\n1.5 "x"\n2.5 "y"\n',
        "  a     b\n  1.5   x \n  2.5   y\n",
        "a b\n1,5 x\n2,5 y\n",
        "# exported today\na b\n1.5 x\n2.5 y\n",
        '"a" "b"\n"1" 1.5 "x"\n"2" 2.5 "y"\n',
        '"a"\t"b"\n"r1"\t1.5\t"x"\n"r2"\t2.5\t"y"\n',
    ],
)
def test_space_separated_and_r_tables(write_file, content):
    assert read_columns(write_file(content)) == {"a": [1.5, 2.5], "b": ["x", "y"]}
    assert bw.fit(bw.Graph.parse("[a][b]"), write_file(content), prior=0).table("b").tolist() == [0.5, 0.5]


def test_commas_inside_quotes_do_not_separate(write_file):
    path = write_file('"a" "b"\n"(1,2]" "(0,5]"\n"(2,3]" "(0,5]"\n')
    assert read_columns(path) == {"a": ["(1,2]", "(2,3]"], "b": ["(0,5]", "(0,5]"]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("level\nvery high\nvery low\n", {"level": ["very high", "very low"]}),
        ("My cases\n\na,b c\nvery high,x\nvery low,y\n", {"a": ["very high", "very low"], "b c": ["x", "y"]}),
    ],
)
def test_spaces_inside_cells_do_not_separate(write_file, content, expected):
    assert read_columns(write_file(content)) == expected


@pytest.mark.parametrize(("character", "separator"), [(":", ":"), ("\t", "tab"), (" ", "space")])
def test_separator_argument(write_file, character, separator):
    path = write_file("a,1:b\nx,y:z\n".replace(":", character))
    assert read_columns(path, separator=separator) == {"a,1": ["x,y"], "b": ["z"]}


@pytest.mark.parametrize(
    "content",
    [
        "6,148.5,1\n1,85.5,0\n8,183.5,1\n",
        "39.5,clerk,low\n50.5,farmer,high\n38.5,nurse,medium\n",
        "yes,no,no\nno,no,yes\nyes,yes,no\n",
    ],
)
def test_missing_header_is_an_error_without_the_header_argument(write_file, content):
    path = write_file(content)
    with pytest.raises(bw.InvalidData, match=r"line 1 seems to hold data.*header=False.*header=True"):
        bw.learn(path)
    numbered = read_columns(path, header=False)
    assert {name: len(cells) for name, cells in numbered.items()} == {"1": 3, "2": 3, "3": 3}
    assert read_columns(path, header=["a", "b", "c"]) == {"abc"[int(name) - 1]: numbered[name] for name in numbered}


def test_header_true_takes_the_first_row(write_file):
    assert read_columns(write_file("7,3\n0.5,1.5\n"), header=True) == {"7": [0.5], "3": [1.5]}


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,2021", "size,2019,2030", "2019,2021,2024", "400,410,b"])
def test_numeric_column_names_are_a_header(write_file, header):
    assert list(read_columns(write_file(f"{header}\n0.5,1.5,2.5\n3.5,4.5,5.5\n"))) == header.split(",")


def test_numbered_variables_do_not_match_a_data_row(write_file):
    path = write_file("0,0,0\n1,2,0\n2,1,1\n0,0,2\n")
    net = bw.fit(bw.Graph.parse("[1][2|1][3]"), path, header=False)
    with pytest.raises(bw.InvalidData, match="header=False"):
        bw.predict(net, path, "1")
    assert len(bw.predict(net, path, "1", header=False)) == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda data, **options: bw.predict(ASIA, data, "lung", **options).to_numpy().tolist(),
        lambda data, **options: bw.impute(ASIA, data, **options).to_numpy().tolist(),
        lambda data, **options: bw.log_likelihood(ASIA, data, **options).tolist(),
        lambda data, **options: bw.fit(ASIA, data, expert_weight=5, seed=0, **options).table("smoke").tolist(),
        lambda data, **options: bw.update(ASIA, data, expert_weight=5, **options).table("smoke").tolist(),
        lambda data, **options: bw.learn(data, **options).table("smoke").tolist(),
        lambda data, **options: bw.learn_structure(data, **options).arcs,
        lambda data, **options: bw.score(bw.Graph.parse("[smoke][xray|smoke]"), data, **options),
        lambda data, **options: bw.bootstrap(data, replicates=3, seed=0, **options).average().arcs,
        lambda data, **options: str(bw.cross_validate(data, seed=0, **options)),
        lambda data, **options: bw.outliers(ASIA, data, seed=0, **options).log_likelihood.tolist(),
    ],
)
def test_every_reader_takes_the_text_options(write_file, function):
    rows = "yes:yes\nno:no\nno:no\nyes:no\n" * 5
    expected = function(write_file(f"smoke,xray\n{rows.replace(':', ',')}"))
    assert (
        function(write_file(rows, "utf-16-be"), encoding="utf-16-be", separator=":", header=["smoke", "xray"])
        == expected
    )


@given(
    rows=st.lists(st.tuples(*[st.sampled_from(["yes", "no", None])] * 2), max_size=12),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.booleans(),
)
def test_output_rows_keep_their_positions(tmp_path_factory, rows, separator, quoting, header):
    frame = pd.DataFrame([*rows, ("no", None)], columns=["smoke", "xray"])
    path = tmp_path_factory.mktemp("rows") / "cases.csv"
    frame.to_csv(path, index=False, sep=separator, quoting=quoting, header=header)
    options = {} if header else {"header": ["smoke", "xray"]}
    pd.testing.assert_frame_equal(bw.predict(ASIA, path, "lung", **options), bw.predict(ASIA, frame, "lung"))


@pytest.mark.parametrize(
    ("content", "states"),
    [
        ("smoke,xray\nyes,\n,\nno,\n,\n,\n", ["yes", None, "no"]),
        ("smoke,xray\nyes,\n\nno,\n", ["yes", "no"]),
        ('smoke,note\nyes,"a\n,\nb"\n,\nno,\n', ["yes", None, "no"]),
        ("smoke\nyes\n\nno\n\n", ["yes", None, "no"]),
        ("smoke\r\r\nyes\r\r\nno\r\r\n", ["yes", "no"]),
    ],
)
def test_blank_rows(write_file, content, states):
    expected = [bw.query(ASIA, "lung", {"smoke": state})["lung"]["yes"] for state in states]
    assert bw.predict(ASIA, write_file(content), "lung")["lung=yes"].tolist() == pytest.approx(expected)


def test_learning_skips_blank_rows(write_file):
    assert read_columns(write_file("a,b\nx,y\n,\nz,y\n")) == {"a": ["x", "z"], "b": ["y", "y"]}


@pytest.mark.parametrize("subdirectory", ["", "data", "data/year=2020"])
def test_iceberg_table_is_rejected(tmp_path, subdirectory):
    (tmp_path / "data/year=2020").mkdir(parents=True)
    pd.DataFrame({"smoke": ["yes"]}).to_parquet(tmp_path / "data/year=2020/0.parquet")
    (tmp_path / "metadata").mkdir()
    assert len(bw.predict(ASIA, tmp_path / subdirectory, "lung")) == 1
    (tmp_path / "metadata/v1.metadata.json").write_text("{}")
    with pytest.raises(bw.InvalidData, match="Iceberg"):
        bw.predict(ASIA, tmp_path / subdirectory, "lung")


@pytest.mark.parametrize(("name", "shape"), [("discretised", (853, 11)), ("interventional", (5400, 12))])
def test_sachs_files_match_pandas(corpus, name, shape):
    path = corpus / f"cohorts/sachs.{name}.txt.gz"
    expected = pd.read_csv(path, sep=" ", dtype=str)
    assert expected.shape == shape
    assert read_columns(path) == expected.to_dict("list")
