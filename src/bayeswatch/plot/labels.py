"""Wrapping, truncating and formatting the labels of a drawing to fit a given width."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

# XML forbids most of these, and the others would break a line or reverse the direction of the text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff\ufffe\uffff]")
_WORD = re.compile(r".+?(?:[ _/-]+|(?<=[a-z])(?=[A-Z])|\Z)")
_MAX_CHARACTERS = 400
_CERTAINTY_TOLERANCE = 1e-12


def replace_unprintable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def estimate_width(text: str, font_size: float) -> float:
    """Return the approximate width in a wide typeface, since the browser's font is unknown at layout time."""
    return font_size * sum(map(_get_em_width, text))


def truncate_text(text: str, font_size: float, max_width: float) -> str:
    text = replace_unprintable(text[:_MAX_CHARACTERS])
    if estimate_width(text, font_size) <= max_width:
        return text
    return _take_prefix(text, font_size, max_width - font_size) + "…"


def abbreviate_states(states: Sequence[str], font_size: float, max_width: float) -> list[str]:
    """Shorten state names to `max_width`, first by dropping common leading words and then by eliding the middle."""

    def is_short(label: str) -> bool:
        return estimate_width(label, font_size) <= max_width

    labels = [replace_unprintable(state[:_MAX_CHARACTERS]) for state in states]
    word_lists = [_WORD.findall(label) for label in labels]
    for count in range(1, min(map(len, word_lists), default=0)):
        if all(map(is_short, labels)) or len({words[count - 1] for words in word_lists}) > 1:
            break
        labels = ["…" + "".join(words[count:]) for words in word_lists]
    return [label if is_short(label) else _elide_middle(label, font_size, max_width) for label in labels]


def wrap_text(text: str, font_size: float, max_width: float, max_lines: int = 3) -> tuple[str, ...]:
    """Break `text` at word boundaries, and inside a word only if that word is wider than `max_width`."""
    lines = [""]
    for word in _WORD.findall(replace_unprintable(text[:_MAX_CHARACTERS])):
        if lines[-1] and estimate_width(lines[-1] + word.rstrip(), font_size) > max_width:
            lines.append("")
        lines[-1] += word
        while estimate_width(lines[-1].rstrip(), font_size) > max_width:
            prefix = _take_prefix(lines[-1], font_size, max_width)
            lines[-1:] = prefix, lines[-1][len(prefix) :]
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = [truncate_text("".join(lines[max_lines - 1 :]), font_size, max_width)]
    return tuple(line.strip() for line in lines)


def format_short_percent(probability: float) -> str:
    """Format in at most six characters, never rounding a probability between 0 and 1 to 0% or 100%."""
    if probability <= 0 or probability >= 1 - _CERTAINTY_TOLERANCE:
        return f"{probability + 0.0:.0%}"
    if probability < 1e-4:
        return "<0.01%"
    return ">99.9%" if probability > 0.999 else f"{probability:.{2 if probability < 0.00995 else 1}%}"


def _elide_middle(text: str, font_size: float, max_width: float) -> str:
    half = (max_width - font_size) / 2
    return _take_prefix(text, font_size, half) + "…" + _take_prefix(text[::-1], font_size, half)[::-1]


def _take_prefix(text: str, font_size: float, max_width: float) -> str:
    for count, character in enumerate(text):
        if (max_width := max_width - estimate_width(character, font_size)) < 0:
            return text[: max(count, 1)]
    return text


@lru_cache(maxsize=4096)
def _get_em_width(character: str) -> float:
    if character in "mwMW%@" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.36 if character in " .,:;'|!()[]fijlrtI" else 0.72 if character.isupper() else 0.62
