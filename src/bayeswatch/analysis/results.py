"""The base classes of analysis results: a ranked sequence, and a mapping."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

from bayeswatch.formatting import format_table
from bayeswatch.inference.plain_data import PlainResult
from bayeswatch.inference.posteriors import build_key_error
from bayeswatch.model.variable import to_variable_name
from bayeswatch.progress import check_cancelled

_DEFAULT_ENTRY_COUNT = 20


class RankedResult[Entry](PlainResult, Sequence[Entry]):
    """A sequence of entries, the most important first.

    A subclass has the field `entries`, or overrides `__len__` and `_get_entry` to build each entry on access.
    """

    entries: Sequence[Entry]

    @abstractmethod
    def _format_row(self, entry: Entry) -> Sequence[object]: ...

    def _get_entry(self, rank: int) -> Entry:
        return self.entries[rank]

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, rank: int) -> Entry: ...

    @overload
    def __getitem__(self, rank: slice) -> list[Entry]: ...

    def __getitem__(self, rank: int | slice) -> Entry | list[Entry]:
        ranks = range(len(self))[rank]
        return self._get_entry(ranks) if isinstance(ranks, int) else list(self._iter_entries(ranks))

    def _iter_entries(self, ranks: range) -> Iterator[Entry]:
        for rank in ranks:
            check_cancelled()
            yield self._get_entry(rank)

    def text(self, most: int = _DEFAULT_ENTRY_COUNT) -> str:
        """Format the first entries as a table.

        Args:
            most: The maximum number of entries.

        Returns:
            The table, followed by a summary.
        """
        rows, note = self._get_preview(most)
        return f"{format_table(self._get_header(), rows)}\n{note}".rstrip() if rows else note

    def __repr__(self) -> str:
        return self.text()

    __str__ = __repr__

    def _get_rows(self) -> Iterator[Sequence[object]]:
        return map(self._format_row, self[:])

    def _get_preview(self, most: int = _DEFAULT_ENTRY_COUNT) -> tuple[Sequence[Sequence[object]], str]:
        suffix = f"… and {len(self) - most:,} more\n" if len(self) > most else ""
        return list(map(self._format_row, self[:most])), suffix + self._get_note()


class MappingResult[Key, Entry](PlainResult, Mapping[Key, Entry]):
    """A mapping over the subclass's field `entries`. The error for an unknown key suggests the closest valid key."""

    entries: Mapping[Key, Entry]

    def __getitem__(self, key: Key) -> Entry:
        if key not in self.entries and (key := to_variable_name(key)) not in self.entries:
            raise build_key_error(key, list(map(str, self)))
        return self.entries[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def sort_descending[Key](values: Mapping[Key, float]) -> dict[Key, float]:
    return dict(sorted(values.items(), key=lambda entry: -entry[1]))


def to_jsonable(value: Any) -> Any:
    """Convert named tuples to dictionaries recursively, and non-finite floats to None."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_jsonable, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
