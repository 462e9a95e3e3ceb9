"""The cell values that mean a missing value."""

from collections.abc import Iterable
from contextlib import suppress

from bayeswatch.model.variable import Variable, to_state_name

NA_WORDS = frozenset({"None", "null"})
"""Spellings of a missing value that are also common names of states."""
NA_SPELLINGS = NA_WORDS | {"NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "?"}


def is_empty(value: object) -> bool:
    """Return whether `value` is None, NaN or blank text."""
    return not value.strip() if isinstance(value, str) else value is None or value != value


class MissingMarkers:
    """The values that the `missing` argument declares to be missing, such as "NA" or -999."""

    def __init__(self, values: Iterable[object] | None) -> None:
        markers = [values] if isinstance(values, str | int | float) else values or ()
        self.texts = tuple(dict.fromkeys(map(to_state_name, markers)))
        self._matcher = Variable("missing", self.texts)
        self.numeric_values: list[float] = []
        for text in self.texts:
            with suppress(ValueError):
                self.numeric_values.append(float(text))

    def __contains__(self, value: object) -> bool:
        return self._matcher.find_code(value.strip() if isinstance(value, str) else value) is not None
