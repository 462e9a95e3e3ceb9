"""Console and file output. Results go to a file or to standard output, and everything else to standard error."""

import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

lazy from pydantic import TypeAdapter

from bayeswatch.errors import InvalidData
lazy from bayeswatch.data.tables.writer import write_frames
lazy from bayeswatch.formats.storage import infer_format

# Names come from files, and must not be able to send escape sequences to a terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_REWRITABLE_FORMATS = ("yaml", "yml", "json", "bif", "uai", "pb")


def print_stdout(result: object) -> None:
    _write_escaped(str(result), sys.stdout)


def print_json(data: object) -> None:
    _write_escaped(json.dumps(data, allow_nan=False), sys.stdout)


def print_result(result: Any, as_json: bool, max_count: int | None = None) -> None:
    """Print a result as text or JSON. `max_count` limits the entries of a ranked one."""
    limit = [max_count] if max_count else []
    if not as_json:
        print_stdout(result.text(*limit) if limit else result)
        return
    data = result.to_dict(*limit) if hasattr(result, "to_dict") else TypeAdapter(type(result)).dump_python(result)
    print_json(json.loads(json.dumps(data), parse_constant=lambda _: None))  # JSON has no infinity or NaN.


def print_stderr(message: object) -> None:
    _write_escaped(str(message), sys.stderr)


def is_same_file(output: str | Path | None, source: str | Path) -> bool:
    """Return whether writing `output` would overwrite `source`, under any spelling of the path or through a link."""
    with suppress(OSError, ValueError):
        return output is not None and os.path.samefile(os.path.expanduser(output), os.path.expanduser(source))  # noqa: PTH111, PTH121
    return False


def check_not_input(output: str | Path | None, source: str | Path, loss: str = "its content") -> None:
    """Raise if `output` is the input file `source`. `loss` says what overwriting it would lose."""
    if is_same_file(output, source):
        raise InvalidData(f"the output would overwrite the input {source} and lose {loss}; choose another output file")


def check_rewritable(output: str | Path, network: str) -> None:
    """Raise if `output` is the input `network`, and another tool's file may hold more than is read from it."""
    if infer_format(Path(output)) not in _REWRITABLE_FORMATS:
        check_not_input(output, network, "the attributes that only other tools read")


def check_output(output: Path | None, data: Path) -> None:
    """Raise if `output` is the input `data`, or is inside that directory and would later be read as data."""
    if is_same_file(output, data):
        raise InvalidData(f"the results would replace the cases in {data}; choose another output file")
    if output and data.is_dir() and output.resolve().is_relative_to(data.resolve()):
        raise InvalidData(f"the results would be written among the cases in {data}; choose a file outside it")


def check_network_output(output: Path, data: Path) -> None:
    """Validate the path and the extension of `output` before the learning starts."""
    if not data.is_dir():
        check_output(output, data)
    infer_format(output)


def write_table(frames: Iterable[Any], output: Path | None) -> None:
    write_frames(frames, output or sys.stdout.buffer)


def _write_escaped(text: str, stream: TextIO) -> None:
    escaped = _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(escaped.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
