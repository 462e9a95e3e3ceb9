"""Opening files by their extensions, with transparent compression, and reading their lines."""

import io
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

lazy import pyarrow as pa

from bayeswatch import limits
from bayeswatch.errors import Argument, InvalidData
from bayeswatch.file_io import decode_stream

PARQUET_EXTENSIONS = (".parquet", ".pq")
_BLOCK_BYTES = 2**20
_OPENERS: dict[str, Callable[..., Any]] = {
    # Writing at gzip's default level takes twenty times as long as generating the rows.
    ".gz": partial(gzip.open, compresslevel=1),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}


def get_format_extension(path: Path) -> str:
    """Return the lower-case extension that names the format, such as ".csv" for "a.csv.gz"."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def open_binary(path: Path, mode: str) -> Any:
    return _OPENERS.get(path.suffix.lower(), open)(path, mode)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise any I/O, decompression or decoding error of the block as `InvalidData`."""
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zstd.ZstdError, pa.ArrowException) as error:
        raise InvalidData(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def iter_line_blocks(path: Path, encoding: str | None) -> Iterator[list[str]]:
    """Yield the lines of a text file, without their line ends, as one list per block of bytes."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    partial_line, line_count = "", 0
    with translate_read_errors(path), open_binary(path, "rb") as stream:
        try:
            for text in decode_stream(iter(partial(stream.read, _BLOCK_BYTES), b""), encoding):
                *lines, partial_line = (partial_line + newlines.decode(text)).split("\n")
                if len(partial_line) > limits.MAX_LINE_BYTES:
                    raise InvalidData(f"{path} has a line of more than {limits.MAX_LINE_BYTES:,} characters")
                line_count += len(lines)
                yield lines
        except UnicodeDecodeError as error:
            line_number = line_count + error.object.count(b"\n", 0, error.start) + 1
            expected = encoding or "UTF-8, UTF-16 or Windows-1252"
            hint = t"name the file's encoding with {Argument('encoding')}"
            raise InvalidData(t"{path}, line {line_number}: it is not text in {expected}; {hint}") from error
    yield [partial_line]
