"""Decoding the bytes of a network file to text."""

import re
import unicodedata
from collections import Counter

from bayeswatch.file_io import decode_stream, decode_text

# A run of ASCII letters and non-ASCII characters. It contains no syntax of any format, so replacing it changes none.
_WORD = re.compile(r"[A-Za-z\x80-\U0010ffff]++")


def decode_source(content: bytes, declared_encoding: str | None = None) -> str:
    """Decode `content`, and normalise to NFC each word that occurs in several Unicode normalisations.

    The variants are then one name. Every other word is unchanged, so a name in NFD survives a round trip.
    """
    text = "".join(decode_stream([content], declared_encoding)) if declared_encoding else decode_text(content)
    if unicodedata.is_normalized("NFC", text):
        return text
    normalised = {word: unicodedata.normalize("NFC", word) for word in set(_WORD.findall(text))}
    variant_counts = Counter(normalised.values())
    replacements = {word: nfc for word, nfc in normalised.items() if variant_counts[nfc] > 1}
    return _WORD.sub(lambda match: replacements.get(match[0], match[0]), text) if replacements else text
