"""Preventing formula injection when a spreadsheet opens a CSV file that was written here."""

from typing import Any

lazy import pyarrow.compute as pc

_FORMULA = r"'*[=+\-@\t\r]"


def escape_formulas(texts: Any) -> Any:
    """Prefix an apostrophe to each text that starts like a formula and is not a number."""
    is_number = pc.match_substring_regex(texts, r"^[+-][.,]?\d[\d.,]*([eE][+-]?\d+)?$")
    return pc.if_else(is_number, texts, pc.replace_substring_regex(texts, f"^({_FORMULA})", r"'\1", max_replacements=1))


def unescape_formulas(texts: Any) -> Any:
    """Undo `escape_formulas`."""
    return pc.replace_substring_regex(texts, f"^'({_FORMULA})", r"\1", max_replacements=1)
