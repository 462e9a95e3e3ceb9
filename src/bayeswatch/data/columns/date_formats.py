"""Selecting the one strptime format that fits all the dates of a column."""

import re
from collections.abc import Callable, Iterable, Sequence
from string.templatelib import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from bayeswatch.errors import Argument, InvalidData, Message, Parameter

type Dates = NDArray[np.datetime64]
type ErrorBuilder = Callable[[int, str | Template], InvalidData]
"""Builds the error for the cell at an index. The message is a predicate, such as "is not a date"."""
type TieBreaker = Callable[[Sequence[Dates]], Dates | None]
"""Selects among the results of several formats that all fit, or returns None."""

ISO_FORMAT = "ISO8601"
MONTH_NAME = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?)"
)
WEEKDAY_NAME = "(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?)"

_DAY_FIRST_FORMATS = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST_FORMATS = ("%m %d %Y", "%m %d %y")
_SHORT_YEAR_FIRST_FORMAT = "%y %m %d"
_OTHER_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%Y %m", "%m %Y")
_FIELD = re.compile(r"\d+|[^\W\d_]+")
_FILLER = re.compile(rf"(?i){WEEKDAY_NAME}|st|nd|rd|th|of|at")
_NO_YEAR = re.compile(rf"(?i)\d\d? \d\d?|{MONTH_NAME} \d\d?|\d\d? {MONTH_NAME}")
_MAX_PLAUSIBLE_INTERVAL = np.timedelta64(20 * 365, "D")
_BATCH_SIZE = 2**16


def parse_dates(texts: Any, time_format: str) -> Dates:
    """Parse Arrow strings, with NaT for one that is null or does not match `time_format`."""
    # pandas reads these two words as the current time under any format.
    texts = pc.if_else(pc.is_in(texts, pa.array(["now", "today"], texts.type)), None, texts)
    dates = np.empty(len(texts), "datetime64[us]")
    for start in range(0, len(texts), _BATCH_SIZE):
        strings = np.asarray(texts[start : start + _BATCH_SIZE])
        try:
            parsed = pd.to_datetime(strings, format=time_format, errors="coerce", utc=True, cache=False)
        except (ValueError, re.error) as error:
            raise InvalidData(t"{Parameter('time_format')} is not a valid strptime format: {error}") from None
        dates[start : start + _BATCH_SIZE] = parsed.tz_localize(None).to_numpy()
    return dates


def infer_dates(
    texts: Sequence[str], day_first: bool | None, build_error: ErrorBuilder, break_tie: TieBreaker | None
) -> Dates:
    """Parse the distinct dates of a column, given in order of first occurrence, with the one format that fits all.

    Raises:
        InvalidData: No format fits, or several fit and disagree.
    """
    normalised = pa.array(list(map(_normalise_date, texts)), pa.large_string())
    results = {
        date_format: parse_dates(normalised, date_format)
        for date_format in _list_formats(texts[0], day_first)
        if not np.isnat(parse_dates(normalised[:1], date_format)[0])
    }
    complete = {date_format: dates for date_format, dates in results.items() if not np.isnat(dates).any()}
    if not complete:
        index = max((int(np.isnat(dates).argmax()) for dates in results.values()), default=0)
        raise build_error(index, _describe_mismatch(texts, index, day_first))
    if _SHORT_YEAR_FIRST_FORMAT in complete and _is_implausible(complete[_SHORT_YEAR_FIRST_FORMAT], complete.values()):
        del complete[_SHORT_YEAR_FIRST_FORMAT]
    first, *others = complete.values()
    differs = np.any([dates != first for dates in others], axis=0)
    if not differs.any():
        return first
    if break_tie and (selected := break_tie([first, *others])) is not None:
        return selected
    index = int(differs.argmax())
    choices = join_alternatives(
        t"{Argument('time_format', _restore_punctuation(date_format, texts[index]))} for {dates[index].astype('M8[D]')}"
        for date_format, dates in complete.items()
    )
    if _SHORT_YEAR_FIRST_FORMAT in complete:
        raise build_error(index, t"may have the year first or last; give {choices}")
    # A caller that has a tie-breaker takes no `day_first` argument.
    shorthand = "" if break_tie else t", which are {Argument('day_first', True)} and {Argument('day_first', False)}"
    raise build_error(index, t"may have the day or the month first; give {choices}{shorthand}")


def join_alternatives(hints: Iterable[object]) -> Message:
    """Join `hints` with "or", preserving their references to parameters."""
    first, *others = hints
    return Message(first, *(t" or {hint}" for hint in others))


def _normalise_date(text: str) -> str:
    """Reduce a date to its fields, separated by spaces: "Tue, March 3rd 2026" becomes "Mar 3 2026"."""
    fields = (field for field in _FIELD.findall(text) if not _FILLER.fullmatch(field))
    return " ".join(field[:3] if re.fullmatch(MONTH_NAME, field, re.IGNORECASE) else field for field in fields)


def _list_formats(first_text: str, day_first: bool | None) -> list[str]:
    if day_first is not None:
        return [*(_DAY_FIRST_FORMATS if day_first else _MONTH_FIRST_FORMATS), *_OTHER_FORMATS]
    # A two-digit year is written first only with zero-padded fields, and by convention never with full stops.
    is_year_first_possible = re.search(r"\b\d\d[-/]\d\d[-/]\d\d\b", first_text)
    year_first_formats = [_SHORT_YEAR_FIRST_FORMAT] if is_year_first_possible else []
    return [*_DAY_FIRST_FORMATS, *_MONTH_FIRST_FORMATS, *year_first_formats, *_OTHER_FORMATS]


def _is_implausible(year_first: Dates, alternatives: Iterable[Dates]) -> bool:
    """Return whether the year-first dates are unsorted or skip decades, while one of `alternatives` does neither."""

    def is_sorted(dates: Dates) -> bool:
        return bool((dates[1:] >= dates[:-1]).all() or (dates[1:] <= dates[:-1]).all())

    def is_dense(dates: Dates) -> bool:
        return bool((abs(np.diff(dates)) < _MAX_PLAUSIBLE_INTERVAL).all())

    return any(
        is_dense(dates) and (not is_dense(year_first) or (is_sorted(dates) and not is_sorted(year_first)))
        for dates in alternatives
    )


def _restore_punctuation(date_format: str, text: str) -> str:
    """Return `date_format` with the separators and weekday of `text`, as the user would pass it."""
    directives = iter(date_format.split())
    text = re.sub(rf"(?i)\b{WEEKDAY_NAME}\b", lambda name: "%a" if len(name[0]) == 3 else "%A", text)
    return re.sub(r"\d+", lambda _: next(directives), text)


def _describe_mismatch(texts: Sequence[str], index: int, day_first: bool | None) -> str | Template:
    if _NO_YEAR.fullmatch(_normalise_date(texts[index])):
        return "has no year (or no day); write it as 2024-01-31"
    order = "" if day_first is None else f" with the {'day' if day_first else 'month'} first"
    if index:
        return f"is not a date{order} in the format of the rows above it, such as {texts[index - 1]!r}; correct it"
    hint = t"write it as 2024-01-31 13:05:00, or give {Argument('time_format')} (in which month names are English)"
    return t"is not a date{order or ' in a known format'}; {hint}"
