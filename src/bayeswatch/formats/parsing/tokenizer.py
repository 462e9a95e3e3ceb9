"""Tokenizers for the text formats. Their errors give the line number."""

import re
import reprlib
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.caching import cached_property
from bayeswatch.errors import FormatError
from bayeswatch.formats.parsing.floats import find_invalid_float, parse_floats
from bayeswatch.progress import check_cancelled

_LINE_END = re.compile(r"\r\n?|\n")


def describe_nesting_limit() -> str:
    return f"the nesting is deeper than {limits.MAX_NESTING} levels (limits.MAX_NESTING)"


def describe_element_limit() -> str:
    return f"the file has more than {limits.MAX_FILE_ELEMENTS:,} elements (limits.MAX_FILE_ELEMENTS)"


def describe_equation(name: str, hint: str) -> str:
    return f"{name!r} is given only by an equation, and equations are not evaluated; {hint}"


class LineIndex:
    """Maps character offsets to line numbers. Only errors need them, so the index is built on first use."""

    def __init__(self, text: str) -> None:
        self._text = text

    def get_line(self, offset: int) -> int:
        return bisect_right(self._line_offsets, offset) + 1

    @cached_property
    def _line_offsets(self) -> list[int]:
        return [end.end() for end in _LINE_END.finditer(self._text)]


class Lexicon:
    """The token patterns of a format: `ignored` text between tokens, an unquoted `word`, and a `quoted` string.

    Any other character is a token by itself.
    """

    def __init__(self, ignored: str, word: str, quoted: str = r'"[^"\r\n]*+"') -> None:
        self.separator = f"(?:{ignored})*+"
        self.token = re.compile(rf"{self.separator}((?P<word>{word})|(?P<quoted>{quoted})|.|\Z)", re.DOTALL)


class Tokenizer:
    """A cursor in a text. Parsers consume long regular spans with `match_pattern`, and all else token by token."""

    def __init__(self, text: str, lexicon: Lexicon) -> None:
        self.text = text
        self.lines = LineIndex(text)
        self.start = self.end = 0
        """The span of the last token or match."""
        self._token = lexicon.token
        self._block_count = 0

    def count_block(self) -> None:
        """Count one more block against `limits.MAX_FILE_ELEMENTS`."""
        self._block_count += 1
        if self._block_count > limits.MAX_FILE_ELEMENTS:
            raise self.build_error(describe_element_limit())

    def read_token(self) -> str:
        """Consume and return the next token verbatim, or "" at the end of the text."""
        return self._match_token()[1]

    def accept_token(self, token: str) -> bool:
        """Consume the next token if it equals `token`, and return whether it did."""
        previous_span = self.start, self.end
        if self.read_token() == token:
            return True
        self.start, self.end = previous_span
        return False

    def expect_token(self, token: str) -> None:
        if self.read_token() != token:
            raise self.build_unexpected_error(repr(token))

    def read_name(self, description: str) -> str:
        """Consume a word or a quoted string, and return it unquoted. `description` is for the error message."""
        match = self._match_token()
        if not (match["word"] or match["quoted"]):
            raise self.build_unexpected_error(description)
        return match["word"] or match["quoted"][1:-1]

    def read_names(self, description: str, closing: str) -> list[str]:
        """Consume names up to and including the token `closing`."""
        names = []
        while not self.accept_token(closing):
            names.append(self.read_name(f"{description} or {closing!r}"))
        return names

    def read_floats(self, closing: str) -> list[float]:
        """Consume numbers up to and including the token `closing`."""
        values = []
        while (token := self.read_token()) != closing:
            try:
                values.append(float(token.replace("_", "?")))  # float() would accept 1_0 as 10.
            except ValueError:
                raise self.build_unexpected_error(f"a number or {closing!r}") from None
        return values

    def match_pattern(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Consume `pattern` if it matches at the cursor."""
        if match := pattern.match(self.text, self.end):
            self.start, self.end = match.span()
        return match

    def build_unexpected_error(self, expected: str) -> FormatError:
        """Return the error for a last token that is not the `expected` one."""
        return self.build_error(_describe_unexpected(expected, self.text[self.start : self.end]))

    def build_error(self, message: str) -> FormatError:
        return FormatError(f"line {self.lines.get_line(min(self.start, len(self.text.rstrip())))}: {message}")

    def _match_token(self) -> re.Match[str]:
        check_cancelled()
        match = self._token.match(self.text, self.end)
        assert match  # The pattern matches any character, and the end of the text.
        self.start, self.end = match.span(1)
        return match


class WordReader:
    """A cursor in a text of whitespace-separated words. A location is the index of a word."""

    def __init__(self, text: str) -> None:
        self.index = -1
        self._text = text
        self._words = text.split()

    @property
    def remaining_count(self) -> int:
        return len(self._words) - self.index - 1

    def read_word(self) -> str:
        """Consume and return the next word, or "" at the end of the text."""
        self.index += 1
        return self._current_word

    def read_integer(self, description: str, minimum: int, maximum: int) -> int:
        word = self.read_word()
        if not (word.isascii() and word.isdigit() and len(word) < 19):
            raise self.build_unexpected_error(description)
        if not minimum <= int(word) <= maximum:
            raise self.build_error(f"{description} is {word}, but this file allows only {minimum} to {maximum:,}")
        return int(word)

    def read_floats(self, count: int) -> FloatArray:
        words = self._words[self.index + 1 : self.index + 1 + count]
        with suppress(ValueError):
            if len(values := parse_floats(words)) == count:
                self.index += count
                return values
        self.index += 1 + find_invalid_float(words)
        raise self.build_unexpected_error("a number")

    def get_line(self, word_index: int) -> int:
        return bisect_right(self._cumulative_word_counts, min(word_index, len(self._words) - 1)) + 1

    def build_unexpected_error(self, expected: str) -> FormatError:
        return self.build_error(_describe_unexpected(expected, self._current_word))

    def build_error(self, message: str) -> FormatError:
        return FormatError(f"line {self.get_line(self.index)}: {message}")

    @property
    def _current_word(self) -> str:
        return self._words[self.index] if self.index < len(self._words) else ""

    @cached_property
    def _cumulative_word_counts(self) -> list[int]:
        return list(accumulate(len(line.split()) for line in _LINE_END.split(self._text)))


def _describe_unexpected(expected: str, token: str) -> str:
    actual = {"": "the file ends", '"': "found a quote that is never closed"}.get(token)
    return f"expected {expected}, but {actual or f'found {reprlib.repr(token)}'}"
