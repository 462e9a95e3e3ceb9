from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeswatch.file_io import decode_stream, decode_text, write_atomically


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "38°C,", "é", "a;b\nfièvre;né\n", "µg – “x”", "°;°;°;;", "1,2\n" * 9999 + "½"])
def test_text_is_decoded_as_it_was_written(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@given(
    prefix=st.sampled_from(["", "PAR1,", "BM", "# coding: cp1252\n", '<?xml encoding="windows-1252"?>', "+/v8"]),
    text=st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")),
    block_size=st.integers(4, 9),
)
def test_valid_utf8_is_always_decoded_as_utf8(prefix, text, block_size):
    content = (prefix + text).encode()
    assert decode_text(content) == prefix + text
    assert "".join(decode_stream(map(bytes, batched(content, block_size, strict=False)))) == prefix + text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "existing.txt"
    path.write_text("old")

    def write_and_fail():
        with write_atomically(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("existing.txt", "old")]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "private.txt"
    path.touch(mode=0o600)
    with write_atomically(path) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
