"""The native format as JSON, which is faster than YAML, for large networks and for programs."""

import json
import re
from functools import cache
from itertools import count
from typing import Any

from bayeswatch.errors import FormatError
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.native.document import to_document, to_network
from bayeswatch.formats.native.parse_tree import KeyPath, ParseTree, build_mapping
from bayeswatch.formats.parsing.source import decode_source
from bayeswatch.formats.parsing.tokenizer import LineIndex, describe_nesting_limit
from bayeswatch.model.validation import ValidationErrors

_DECODER = json.JSONDecoder(object_pairs_hook=build_mapping, parse_float=str, parse_int=str, parse_constant=str)
_encode_compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_VALUE_OR_CLOSE = re.compile(r"[^\s,:]")


def read_network(content: bytes, errors: ValidationErrors) -> AnyNetwork:
    text = decode_source(content)
    try:
        root = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise FormatError(f"line {error.lineno}, column {error.colno}: it is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise FormatError(describe_nesting_limit()) from None
    return to_network(ParseTree(root, _JsonLocator(text).get_line), errors)


def write_network(net: AnyNetwork) -> bytes:
    return (_format_json(to_document(net, by_state=False), "") + "\n").encode()


def _format_json(value: Any, indent: str) -> str:
    """Format `value` with one line per variable and monitor, so that a change to one is one line of a diff."""
    if not isinstance(value, dict) or len(indent) > 2:
        return _encode_compact(value)
    lines = [f"{indent}  {_encode_compact(key)}: {_format_json(child, indent + '  ')}" for key, child in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


class _JsonLocator:
    """Finds the line of a key path in valid JSON. The decoder records no positions, so errors need this scan."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = LineIndex(text)
        self._get_members = cache(self._scan_members)

    def get_line(self, path: KeyPath) -> int:
        start = value_offset = self._find_next_token(0)
        for key in path:
            if key not in self._get_members(value_offset):
                break
            start, value_offset = self._get_members(value_offset)[key]
        return self._lines.get_line(start)

    def _scan_members(self, offset: int) -> dict[str | int, tuple[int, int]]:
        """Return the offset of each member, and of its value, in the object or array that starts at `offset`."""
        members: dict[str | int, tuple[int, int]] = {}
        text, end = self._text, offset + 1
        for index in count() if text[offset] in "[{" else ():
            start = self._find_next_token(end)
            if text[start] in "]}":
                break
            key, end = _DECODER.raw_decode(text, start) if text[offset] == "{" else (index, start)
            members[key] = start, self._find_next_token(end)
            end = _DECODER.raw_decode(text, members[key][1])[1]
        return members

    def _find_next_token(self, start: int) -> int:
        return next(_VALUE_OR_CLOSE.finditer(self._text, start)).start()
