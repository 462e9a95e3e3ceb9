import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeswatch import limits
from bayeswatch.data.case_reader import build_categorical_frame, read_cases
from bayeswatch.data.tables import base, file_streams
from bayeswatch.data.tables.writer import write_frames
from bayeswatch.errors import InvalidData
from bayeswatch.model.variable import Variable

VARIABLES = [
    Variable("smoke", ("yes", "no")),
    Variable("fever", ("38°C", "none, really")),
    Variable("dose", ("low", "high"), (0.0, 2.0, 5000.0)),
]
CLEAN = 'smoke,fever,dose\nyes,38°C,1.5\nno,"none, really",\n,38°C,2.5\n'
CODES = [[0, 1, -1], [0, 1, 0], [0, -1, 1]]
SEMICOLONS = "smoke;fever;dose\nyes;38°C;1,5\nno;none, really;\n;38°C;2,5\n"
FILE_VARIANTS = {
    "clean": CLEAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": SEMICOLONS.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "semicolons": SEMICOLONS,
    "stated separator": f"sep=;\n{SEMICOLONS}",
    "title": f"Patients, by smoke,\nExported,today\n,,\n{CLEAN}",
    "blank rows": CLEAN.replace("\n", "\n\n  \n") + ",,\n,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "some trailing separators": CLEAN.replace("5\n", "5,, \n"),
    "case and spaces": 'Smoke , FEVER, dose\n YES, 38°c, 1.5\nNo , "none, really", NA\n , 38°C, 2.5\n',
    "notes": 'note,smoke,fever,dose\n"a\n\nb",yes,38°C,1.5\n5" x;y,no,"none, really",\n"""",,38°C,2.5\n',
    "thousands": CLEAN.replace("2.5", '"1,200"'),
    "thousands points": SEMICOLONS.replace("2,5", "1.200"),
}


def write_file(directory, content, name="cases.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_codes(data, variables=VARIABLES, **options):
    return np.hstack([batch.codes for batch in read_cases(data, variables, **options)]).tolist()


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_every_file_variant_gives_the_same_codes(tmp_path, content):
    assert read_codes(write_file(tmp_path, content)) == CODES


@pytest.mark.parametrize("variant", ["windows", "unicode text", "byte order mark", "notes", "blank rows"])
@pytest.mark.parametrize("block_bytes", [6, 10, 14, 26])
def test_block_and_batch_boundaries_do_not_change_the_result(tmp_path, monkeypatch, variant, block_bytes):
    monkeypatch.setattr(file_streams, "_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(base, "BATCH_CELLS", 1)
    assert read_codes(write_file(tmp_path, FILE_VARIANTS[variant])) == CODES


def test_the_first_non_ascii_byte_may_be_in_a_later_block(tmp_path):
    content = "smoke,fever\n" + "yes,\n" * 300_000 + "no,38°C\n"
    assert read_codes(write_file(tmp_path, content.encode("cp1252")))[1][-2:] == [-1, 0]


@pytest.mark.parametrize("name", ["a [1]*?.csv", 'it\'s "é".CSV', "cases.txt", "cases"])
def test_a_path_is_not_interpreted_as_a_pattern(tmp_path, name):
    assert read_codes(str(write_file(tmp_path, CLEAN, name))) == CODES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("smoke,dose\n" + "yes,1\n" * 1000 + "no,1,5", "line 1002: the row has 3 cells, but the header on line 1"),
        ("smoke,dose,\nyes,1,\nno,1,5\n", "line 3: the row has 3 cells"),
        ("smoke,dose\nyes,1,5\nno,1,5\n", "line 2: the row has 3 cells"),
        ("smoke,dose\nyes,1\nno\n", "line 3: the row has only 1 of the 2 cells"),
        ('smoke,note\nyes,"open\nno,b\nno,c\n', "line 2: a quote is not closed"),
        ('smoke,note\nyes,a\nno,"open', "line 3: a quote is not closed"),
        ('smoke,note\nyes,"open\nno,"again\nno,c\n', "line 2: a quote is not closed"),
        ('Title\n\nsmoke,note\nyes,"a\nb"\n\nyess,c\n', "line 7, column 'smoke'.*did you mean 'yes'"),
        ("smoke,dose\n\nyes,1\n,\nno,lots\n", "line 5, column 'dose'"),
        ('smoke,dose\nyes,1\nno,"1,200"\n', "line 3, column 'dose': the mark in 1,200 may stand for"),
        ("smoke,smoke\nyes,no\n", "two columns"),
        ("yes,no\nno,no\n", "no column"),
        ("\n \n", "is empty"),
        (b"", "is empty"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (b"smoke\n\x81\x8d\xff", "not text in UTF-8"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause_and_location(tmp_path, content, message):
    with pytest.raises(InvalidData, match=message):
        read_codes(write_file(tmp_path, content))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "cannot read"),
        *[
            (f"a.{extension}", CLEAN, "cannot read")
            for extension in ("csv.gz", "csv.xz", "csv.bz2", "csv.zst", "parquet")
        ],
        ("a.xlsx", CLEAN, "save the sheet as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("a.") else "",
)
def test_content_that_does_not_match_the_extension_is_rejected(tmp_path, name, content, message):
    with pytest.raises(InvalidData, match=message):
        read_codes(write_file(tmp_path, content, name))


def test_missing_files_and_overlong_lines_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 10)
    for path, message in [(tmp_path / "a", "no such file"), (write_file(tmp_path, "x" * 11), "line")]:
        with pytest.raises(InvalidData, match=message):
            read_codes(path)


def test_the_decimal_argument_resolves_an_ambiguous_number(tmp_path):
    path = write_file(tmp_path, 'smoke,dose\nno,"1,200"\n')
    assert [read_codes(path, decimal=mark)[2] for mark in ",."] == [[0], [1]]


def test_one_column_files(tmp_path):
    assert read_codes(write_file(tmp_path, 'smoke\nyes\n\n""\nNA\nno\n\n'))[0] == [0, -1, -1, -1, 1]
    assert read_codes(write_file(tmp_path, "dose\n1,5\n3\n2,5\n"))[2] == [0, 1, 1]
    assert read_codes(write_file(tmp_path, "smoke\n")) == [[], [], []]


@pytest.mark.parametrize("extension", ["csv", "TSV", "csv.gz", "tsv.bz2", "csv.xz", "csv.zst", "parquet"])
def test_written_files_round_trip(tmp_path, extension):
    frame = build_categorical_frame(VARIABLES, np.array(CODES))
    write_frames([frame, frame[:0], frame], tmp_path / f"out.{extension}")
    assert read_codes(tmp_path / f"out.{extension}") == [row * 2 for row in CODES]


SPECIAL_TEXTS = st.text("aB1.,;\t|\"'=+-@ \né#", min_size=1, max_size=4)


@given(data=st.data(), extension=st.sampled_from(["csv", "tsv"]))
def test_any_names_and_states_round_trip(tmp_path_factory, data, extension):
    names = data.draw(
        st.lists(SPECIAL_TEXTS.filter(lambda name: name == name.strip()), min_size=1, max_size=3, unique=True)
    )
    variables = [
        Variable(name, tuple(data.draw(st.lists(SPECIAL_TEXTS, min_size=2, max_size=2, unique=True)))) for name in names
    ]
    expected = [data.draw(st.lists(st.integers(-1, 1), min_size=4, max_size=4)) for _ in names]
    path = tmp_path_factory.mktemp("round") / f"out.{extension}"
    write_frames([build_categorical_frame(variables, np.array(expected))], path)
    assert read_codes(path, variables) == expected


def test_text_is_not_written_as_a_formula():
    stream = io.BytesIO()
    frame = pd.DataFrame({"=a": ["=1+1", "@x", "-5", "+"], "p": [-0.25, np.nan, 1, 1e-9], "mixed": ["-x", 1, None, 2]})
    write_frames([frame], stream)
    assert stream.getvalue() == b"'=a,p,mixed\n'=1+1,-0.25,'-x\n'@x,,1\n-5,1,\n'+,1e-9,2\n"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def generate_frames():
        yield pd.DataFrame({"a": [1]})
        raise InvalidData("an invalid row")

    path = write_file(tmp_path, "old")
    for target, message in [(path, "invalid row"), (tmp_path / "a.xlsx", "format"), (tmp_path / "no/a.csv", "write")]:
        with pytest.raises(InvalidData, match=message):
            write_frames(generate_frames(), target)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_imputing_a_file_in_batches_preserves_its_other_cells(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(base, "BATCH_CELLS", 1)
    source, target = tmp_path / f"in.{extension}", tmp_path / f"out.{extension}"
    others = {"id": ["007", None], "big": pd.array([None, 2**60 + 1])}
    write_frames([pd.DataFrame({**others, "smoke": [None, "no"]})], source)
    reader = read_cases(source, VARIABLES)
    frames = [reader.fill_missing(batch, np.zeros_like(batch.codes)) for batch in reader]
    assert reader.concat_frames(frames).index.tolist() == [0, 1]
    write_frames(frames, target)
    write_frames([pd.DataFrame({**others, "smoke": ["yes", "no"]})], source)
    read = pd.read_parquet if extension == "parquet" else lambda path: pd.read_csv(path, dtype=str)
    pd.testing.assert_frame_equal(read(target), read(source))
