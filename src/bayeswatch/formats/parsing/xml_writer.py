"""Writing XML."""

import re
from collections.abc import Iterable, Iterator

from bayeswatch import limits
from bayeswatch.errors import FormatError
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.parsing.tokenizer import describe_element_limit

_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})


def encode_xml(lines: Iterable[str]) -> bytes:
    text = "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *lines, ""])
    if text.count("</") + text.count("/>") > limits.MAX_FILE_ELEMENTS:
        raise FormatError(describe_element_limit())
    return text.encode()


def format_element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{text.translate(_ESCAPES)}</{tag}>"


def find_character_errors(net: AnyNetwork) -> Iterator[str]:
    """Yield an error for each label or description of `net` with a character that XML forbids."""
    texts = {f"the label of {name!r}": label.title + label.description for name, label in net.labels.items()}
    for subject, text in {"the description": net.description, **texts}.items():
        if match := _FORBIDDEN.search(text):
            yield f"{subject} has the character {match[0]!r}, which XML forbids; remove it"


def is_valid_xml_text(text: str) -> bool:
    return not _FORBIDDEN.search(text)
