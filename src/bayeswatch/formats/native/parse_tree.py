"""The parse tree of a YAML or JSON file: mappings and lists whose names and numbers are still unconverted text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from bayeswatch import limits
from bayeswatch.errors import FormatError
from bayeswatch.formats.parsing.tokenizer import describe_nesting_limit
from bayeswatch.model.validation import find_duplicates

KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead from the root to a value."""


class ParseTree(NamedTuple):
    root: Any
    get_line: Callable[[KeyPath], int]
    """Returns the line of a key path, or of its longest prefix that exists."""


class _DictWithDuplicates(dict[str, Any]):
    duplicate_keys: list[str]


def build_mapping(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Return a mapping with the last value of each key, marked for `find_duplicate_keys` if it had duplicates."""
    mapping = dict(pairs)
    if len(mapping) == len(pairs):
        return mapping
    marked = _DictWithDuplicates(mapping)
    marked.duplicate_keys = find_duplicates(key for key, _ in pairs)
    return marked


def find_duplicate_keys(root: object) -> list[KeyPath]:
    """Return the path of each duplicate key. As the first traversal of a tree, it also enforces the nesting limit."""
    # Breadth-first and without paths, which is far faster for a large table.
    level, has_duplicates = [root], False
    for _ in range(limits.MAX_NESTING + 1):
        types = set(map(type, level))
        if types.isdisjoint((list, dict, _DictWithDuplicates)):
            return list(_iter_duplicate_paths(root, ())) if has_duplicates else []
        has_duplicates |= _DictWithDuplicates in types
        level = list(chain.from_iterable(map(_get_children, level)))
    raise FormatError(describe_nesting_limit())


def _get_children(value: object) -> Iterable[object]:
    return value if isinstance(value, list) else value.values() if isinstance(value, dict) else ()


def _iter_duplicate_paths(value: object, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, _DictWithDuplicates):
        yield from ((*path, key) for key in value.duplicate_keys)
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_duplicate_paths(child, (*path, key))
