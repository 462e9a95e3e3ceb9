"""The native format as YAML 1.2, for files that people read and edit.

Only libyaml's parser and emitter are used. No tag is resolved or constructed, so `no` and `01` remain strings.
"""

import re
from collections.abc import Iterator
from itertools import chain, takewhile
from typing import Any

from yaml import CSafeDumper, CSafeLoader, MarkedYAMLError, emit, events, parse
from yaml.reader import ReaderError

from bayeswatch import limits
from bayeswatch.errors import FormatError
from bayeswatch.formats.capabilities import AnyNetwork, get_template
from bayeswatch.formats.native.document import to_document, to_network
from bayeswatch.formats.native.parse_tree import KeyPath, ParseTree, build_mapping
from bayeswatch.formats.parsing.source import decode_source
from bayeswatch.formats.parsing.tokenizer import LineIndex, describe_nesting_limit
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.progress import check_cancelled

_QUOTING_HINT = "put a name in quotes if it has any of , : [ ] { } # or starts with a sign such as > * ! % @"
_BYTES_PER_VALUE = 8
_MIN_BYTES_PER_NUMBER = 3
_MAX_FLOW_WIDTH = 100
_NO_BREAK_SPACE_AS_SYNTAX = re.compile(r"(?:^ *+-?|:)\xa0", re.MULTILINE)
# The scalars that every YAML 1.2 parser reads as strings, in flow collections too.
_UNQUOTED_SCALAR = re.compile(r"(?!(?i:true|false|null)\Z)[^\W\d][\w./+()%-]*(?: [\w./+()%-]+)*")


def read_network(content: bytes, errors: ValidationErrors) -> AnyNetwork:
    _check_yaml_size(len(content))
    text = decode_source(content)
    try:
        tree = _YamlComposer(text).compose_tree()
    except MarkedYAMLError as error:
        raise _build_syntax_error(error, text) from None
    except ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise FormatError(f"line {line}: YAML forbids the character {chr(error.character)!r}") from None
    except UnicodeError as error:
        raise FormatError(f"it is not valid YAML: {error}") from None
    return to_network(tree, errors)


def write_network(net: AnyNetwork) -> bytes:
    distributions = (node.distribution for node in get_template(net).nodes.values() if node.rule is None)
    _check_yaml_size(_MIN_BYTES_PER_NUMBER * sum(array.size for cpd in distributions for array in cpd.arrays))
    start_events = [events.StreamStartEvent(), events.DocumentStartEvent()]
    end_events = [events.DocumentEndEvent(), events.StreamEndEvent()]
    all_events = chain(start_events, _iter_events(to_document(net, by_state=True)), end_events)
    content: bytes = emit(all_events, Dumper=CSafeDumper, width=-1, allow_unicode=True).encode()
    _check_yaml_size(len(content))
    return content


def _check_yaml_size(byte_count: int) -> None:
    if byte_count > limits.MAX_YAML_BYTES:
        raise FormatError(f"it is larger than {_describe_size_limit()}; keep a network this large as .json")


def _describe_size_limit() -> str:
    return f"{limits.MAX_YAML_BYTES:,} bytes (limits.MAX_YAML_BYTES)"


def _build_syntax_error(error: Any, text: str) -> FormatError:
    mark = error.problem_mark or error.context_mark
    if "nesting depth" in error.problem:  # The scanner reads ahead, and may reach libyaml's limit before MAX_NESTING.
        return FormatError(f"line {mark.line + 1}: {describe_nesting_limit()}")
    context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    is_tab = text.startswith("\t", mark.index) or "tab character" in error.problem
    hint = "use spaces, not tabs" if is_tab else f"check brackets and indentation, and {_QUOTING_HINT}"
    if text.startswith("```", mark.index):
        hint = "remove the Markdown code fence"
    elif space := _NO_BREAK_SPACE_AS_SYNTAX.search(text, 0, mark.index + 2):
        line = LineIndex(text).get_line(space.end() - 1)
        hint = f"line {line} has a no-break space (U+00A0); replace it with a space"
    return FormatError(f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}{context}; {hint}")


class _YamlComposer:
    """Builds a `ParseTree` from parser events. An alias shares its value, but counts against the limit as a copy."""

    def __init__(self, text: str) -> None:
        self._events = parse(text, CSafeLoader)
        self._lines: dict[KeyPath, int] = {(): 1}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._expanded_bytes = self._aliased_bytes = 0

    def compose_tree(self) -> ParseTree:
        documents = (event for event in self._events if isinstance(event, events.DocumentStartEvent))
        root = self._compose_value(next(self._events), ()) if next(documents, None) else None
        for start in documents:
            if self._compose_value(next(self._events), ()):
                raise _build_error(start, "a second document starts here, but a file contains one network")
        return ParseTree(root, self._get_line)

    def _get_line(self, path: KeyPath) -> int:
        return self._lines.get(path) or self._get_line(path[:-1])

    def _compose_value(self, event: Any, path: KeyPath) -> Any:
        check_cancelled()
        if isinstance(event, events.AliasEvent):
            return self._resolve_alias(event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _build_error(event, f"tags such as {event.tag!r} are not part of the format; {_QUOTING_HINT}")
        start_bytes = self._expanded_bytes
        if isinstance(event, events.ScalarEvent):
            # YAML trims only ASCII spaces, and pasted text may have no-break spaces.
            value: Any = event.value if event.style else event.value.strip()
            self._expanded_bytes += len(value)
        elif len(path) >= limits.MAX_NESTING:
            raise _build_error(event, describe_nesting_limit())
        elif isinstance(event, events.MappingStartEvent):
            value = build_mapping([self._compose_pair(key, path) for key in self._iter_child_events()])
        else:
            value = self._compose_sequence(path)
        self._expanded_bytes += _BYTES_PER_VALUE
        if event.anchor:
            self._anchors[event.anchor] = value, self._expanded_bytes - start_bytes
        return value

    def _iter_child_events(self) -> Iterator[Any]:
        return takewhile(lambda event: not isinstance(event, events.CollectionEndEvent), self._events)

    def _compose_pair(self, event: Any, path: KeyPath) -> tuple[str, Any]:
        key = self._compose_value(event, (*path, "?"))
        if not isinstance(key, str):
            raise _build_error(event, f"a key must be text; {_QUOTING_HINT}")
        self._lines[*path, key] = event.start_mark.line + 1
        return key, self._compose_value(next(self._events), (*path, key))

    def _compose_sequence(self, path: KeyPath) -> list[Any]:
        items, sequence_line = [], self._get_line(path)
        for index, event in enumerate(self._iter_child_events()):
            if (line := event.start_mark.line + 1) != sequence_line:
                self._lines[*path, index] = line
            items.append(self._compose_value(event, (*path, index)))
        return items

    def _resolve_alias(self, event: Any) -> Any:
        if (anchor := event.anchor) not in self._anchors:
            raise _build_error(event, f"*{anchor} refers to no finished &{anchor} above it; {_QUOTING_HINT}")
        value, byte_count = self._anchors[anchor]
        self._expanded_bytes += byte_count
        self._aliased_bytes += byte_count
        if self._aliased_bytes > limits.MAX_YAML_BYTES:
            raise _build_error(event, f"its aliases expand to more than {_describe_size_limit()}")
        return value


def _build_error(event: Any, message: str) -> FormatError:
    return FormatError(f"line {event.start_mark.line + 1}: {message}")


def _iter_events(value: Any, depth: int = 0, in_list: bool = False) -> Iterator[events.Event]:
    """Yield the emitter events of `value`. Rows, statistics, detectors and short mappings use the flow style."""
    if isinstance(value, dict):
        is_flat = not any(isinstance(child, dict | list | tuple) for child in value.values())
        is_inline = (in_list and depth > 2) or (is_flat and len(str(value)) < _MAX_FLOW_WIDTH)
        yield events.MappingStartEvent(None, None, True, flow_style=is_inline)
        for key, child in value.items():
            yield _build_scalar_event(key)
            yield from _iter_events(child, depth + 1)
        yield events.MappingEndEvent()
    elif isinstance(value, list | tuple):
        yield events.SequenceStartEvent(None, None, True, flow_style=not (value and isinstance(value[0], dict)))
        for child in value:
            yield from _iter_events(child, depth + 1, in_list=True)
        yield events.SequenceEndEvent()
    else:
        yield _build_scalar_event(value)


def _build_scalar_event(value: object) -> events.Event:
    if not isinstance(value, str):
        text, style = "null" if value is None else str(value).lower().removesuffix(".0"), None
    elif _UNQUOTED_SCALAR.fullmatch(value):
        text, style = value, None
    else:
        is_multiline = "\n" in value and value[0].isalnum() and value.replace("\n", "").isprintable()
        text, style = value, "|" if is_multiline else '"'
    return events.ScalarEvent(None, None, (True, True), text, style=style)
