"""The options that state how a delimited text file is written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from bayeswatch.errors import InvalidData, Parameter
from bayeswatch.model.variable import to_state_name

_SEPARATOR_ALIASES = {"tab": "\t", r"\t": "\t", "space": " ", r"\s+": " "}


class TextOptions(TypedDict, total=False):
    """The fields of `TextFormat`, as keyword arguments."""

    encoding: str | None
    separator: str | None
    header: bool | Sequence[str] | None
    decimal: str | None


TEXT_OPTIONS = tuple(TextOptions.__annotations__)


@dataclass(frozen=True)
class TextFormat:
    """A field that is None is inferred from the file. Frames and Parquet files use only `decimal`."""

    encoding: str | None = None
    separator: str | None = None
    """One character. A space stands for any run of spaces."""
    header: bool | tuple[str, ...] | None = None
    """True if the first row holds the column names; False, or the names themselves, if no row does."""
    decimal: str | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Validate the `TEXT_OPTIONS` among a caller's keyword arguments. Other keys are ignored."""
        encoding, separator, header, decimal = map(options.get, TEXT_OPTIONS)
        if decimal not in (None, ".", ","):
            raise InvalidData(t"{Parameter('decimal')} must be '.' or ',', got {decimal!r}")
        return cls(_validate_encoding(encoding), _validate_separator(separator), _validate_header(header), decimal)


INFERRED_FORMAT = TextFormat()


def _validate_encoding(encoding: Any) -> str | None:
    if encoding is None:
        return None
    try:
        "a".encode(encoding)
    except LookupError, TypeError, ValueError:
        requirement = t"{Parameter('encoding')} must name a text encoding, such as 'cp1251'"
        raise InvalidData(t"{requirement}, got {encoding!r}") from None
    return str(encoding)


def _validate_separator(separator: Any) -> str | None:
    if separator is None:
        return None
    if isinstance(separator, str):
        character = _SEPARATOR_ALIASES.get(separator, separator)
        if len(character) == 1 and character.isascii() and character not in '"\r\n\0':
            return character
    requirement = t"{Parameter('separator')} must be one ASCII character other than a quote or a line end"
    raise InvalidData(t"{requirement}, got {separator!r}")


def _validate_header(header: Any) -> bool | tuple[str, ...] | None:
    if header is None or isinstance(header, bool):
        return header
    if isinstance(header, Iterable) and not isinstance(header, str) and (names := tuple(map(to_state_name, header))):
        return names
    raise InvalidData(t"{Parameter('header')} must be True, False or a list of column names, got {header!r}")
