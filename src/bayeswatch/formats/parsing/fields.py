"""The blocks of `name = value;` statements in Hugin and Netica files."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import FormatError
from bayeswatch.formats.parsing.floats import parse_floats
from bayeswatch.formats.parsing.tokenizer import Lexicon, Tokenizer, describe_nesting_limit

_DELIMITERS_TO_SPACES = str.maketrans("(),", "   ")


class FieldSyntax:
    """The lexical rules in which Hugin and Netica differ.

    Args:
        comment: The pattern of a comment.
        word: The pattern of an unquoted name.
        value_text: The pattern of a span of a value that contains no comment, string or terminator.
        unescape: Resolves the backslash escapes in a string.
        strict_brackets: Whether the brackets of a list must be balanced.
    """

    def __init__(
        self, *, comment: str, word: str, value_text: str, unescape: Callable[[str], str], strict_brackets: bool
    ) -> None:
        quoted = r'"(?:[^"\\]++|\\.)*+"'
        self.lexicon = Lexicon(ignored=rf"\s++|{comment}", word=word, quoted=quoted)
        self.value = re.compile(rf"{self.lexicon.separator}=((?:{value_text}|{comment}|{quoted})*+)", re.DOTALL)
        self.comment = re.compile(comment, re.DOTALL)
        self.item = re.compile(rf'{comment}|({quoted})|((?:(?!{comment})[^\s,()"])++)', re.DOTALL)
        self.item_or_comma = re.compile(f"{self.item.pattern}|(,)", re.DOTALL)
        self.comment_or_string = re.compile(f"{comment}|{quoted}", re.DOTALL)
        self.unescape = unescape
        self.strict_brackets = strict_brackets


class RawField(NamedTuple):
    text: str
    location: int
    is_duplicate: bool = False


class BlockFields:
    """The fields of one block. Each value is stored as text, and parsed on request."""

    def __init__(self, tokens: Tokenizer, syntax: FieldSyntax, block_name: str) -> None:
        tokens.count_block()
        self.block_name = block_name
        self.location = tokens.start
        self.by_name: dict[str, RawField] = {}
        self._tokens = tokens
        self._syntax = syntax

    def try_read_field(self, name: str) -> bool:
        """Consume `= value` and store it as the field `name`. Return False if no assignment follows."""
        location = self._tokens.start
        if not (match := self._tokens.match_pattern(self._syntax.value)):
            return False
        self.by_name[name] = RawField(value := match[1], location, name in self.by_name)
        if "=" in value:
            before, separator, _ = self._syntax.comment_or_string.sub("", value).partition("=")
            if separator and before.count("(") == before.count(")"):
                raise self.build_error("it lacks the ';' at its end", name)
        return True

    def get_text(self, name: str) -> str:
        return "".join(self._split_items(self.by_name[name].text)) if name in self.by_name else ""

    def get_items(self, name: str) -> list[str]:
        """Return the words and strings of a list, flattened."""
        if (field := self._get_field(name)) is None:
            return []
        self._check_brackets(name, self._syntax.comment_or_string.sub("", field.text))
        return self._split_items(field.text)

    def get_entries(self, name: str) -> list[str]:
        """Return the entries of a flat, comma-separated list by position, with "" for an omitted entry."""
        entries, after_comma = list[str](), False
        for item in self._syntax.item_or_comma.finditer(field.text if (field := self._get_field(name)) else ""):
            quoted, word, comma = item.groups()
            if comma:
                entries += [""] * (after_comma or not entries)
                after_comma = True
            elif quoted or word:
                entries.append(word or self._syntax.unescape(quoted[1:-1]))
                after_comma = False
        return entries + [""] * after_comma

    def get_words(self, name: str) -> list[str]:
        """Return the same as `get_items`, much faster, for a list without strings."""
        text = self.get_uncommented_text(name)
        self._check_brackets(name, text)
        return text.translate(_DELIMITERS_TO_SPACES).split()

    def get_uncommented_text(self, name: str) -> str:
        field = self._get_field(name)
        return self._syntax.comment.sub(" ", field.text) if field else ""

    def get_floats(self, name: str, words: list[str] | None = None) -> FloatArray:
        """Return the numbers of the field `name`, parsed from `words` if the caller has preprocessed them."""
        try:
            return parse_floats(self.get_words(name) if words is None else words)
        except ValueError as error:
            raise self.build_error(str(error), name) from None

    def get_position(self, name: str) -> tuple[float, float] | None:
        coordinates = self.get_floats(name).tolist() if name in self.by_name else []
        return (coordinates[0], coordinates[1]) if len(coordinates) == 2 else None

    def check_typos(self, *expected_names: str) -> None:
        """Reject a field that resembles an absent one. Unknown fields are allowed, so a typo would pass silently."""
        for name in expected_names:
            if name not in self.by_name and (typos := get_close_matches(name, self.by_name, 1, 0.7)):
                raise self.build_error(f"there is no such field; did you mean {name!r}?", typos[0])

    def build_error(self, message: str, name: str | None = None) -> FormatError:
        """Return an error at the line of the field `name`, or else at that of the block."""
        location = self.by_name[name].location if name in self.by_name else self.location
        prefix = f"in the {name} of {self.block_name!r}, " if name else ""
        return FormatError(f"line {self._tokens.lines.get_line(location)}: {prefix}{message}")

    def _get_field(self, name: str) -> RawField | None:
        field = self.by_name.get(name)
        if field and field.is_duplicate:
            raise self.build_error("the field is given more than once", name)
        return field

    def _split_items(self, text: str) -> list[str]:
        matches = self._syntax.item.findall(text)
        return [word or self._syntax.unescape(quoted[1:-1]) for quoted, word in matches if quoted or word]

    def _check_brackets(self, name: str, text: str) -> None:
        open_count = text.count("(")
        if self._syntax.strict_brackets and open_count != text.count(")"):
            raise self.build_error("the brackets do not match", name)
        if open_count > limits.MAX_NESTING:
            codes = np.frombuffer(text.encode("ascii", "ignore"), np.uint8)
            brackets = codes[(codes == ord("(")) | (codes == ord(")"))]
            if np.where(brackets == ord("("), 1, -1).cumsum().max() > limits.MAX_NESTING:
                raise self.build_error(describe_nesting_limit(), name)
