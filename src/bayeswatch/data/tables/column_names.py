"""Normalising the names of columns for comparison."""

import re
import unicodedata
from functools import lru_cache

_WORD_SEPARATOR = re.compile(r"(?<=[^\W_])[\s_.\-–]+(?=[^\W_])")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"\d+|[^\W\d_]+")


@lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """Remove letter case, character width and word separators: "Sick contact" and "sick_contact" give one key.

    A trailing sign ("CD4-") and a separator between digits ("1_2", "1.2") distinguish names, and are retained.
    """
    text = unicodedata.normalize("NFKC", name).strip().casefold()
    return _WORD_SEPARATOR.sub(
        lambda match: "_" if text[match.start() - 1].isdigit() and text[match.end()].isdigit() else "", text
    )


def split_words(name: str) -> list[str]:
    """Return the lower-case words and numbers of a name, without accents: "PassengerId2" gives passenger, id and 2."""
    text = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", text).casefold())
