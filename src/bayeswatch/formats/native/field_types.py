"""The field types of the schema. A field's type, never a value's appearance, decides between a name and a number."""

import json
import re
import reprlib
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainValidator

from bayeswatch.formats.native.parse_tree import KeyPath
from bayeswatch.formats.parsing.floats import parse_floats

_DECIMAL = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)"
_NUMBER = re.compile(rf"{_DECIMAL}(?:e[-+]?[0-9]++)?|[-+]?\.?inf(?:inity)?", re.IGNORECASE)
_PERCENTAGE = re.compile(rf"({_DECIMAL})\s*%")
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None, "~": None, "": None}


class SchemaError(ValueError):
    """Schema violations, each with its key path relative to the value that was being parsed."""

    def __init__(self, *violations: tuple[KeyPath, str]) -> None:
        self.violations = violations


def describe_mismatch(expected: str, raw_value: object) -> str:
    if isinstance(raw_value, dict | list):
        return f"must be {expected}, got {'a mapping' if isinstance(raw_value, dict) else 'a list'}"
    return f"must be {expected}, got {'an empty value' if raw_value in ('', None) else reprlib.repr(raw_value)}"


def parse_text(raw_value: object) -> str:
    if isinstance(raw_value, dict | list):
        raise ValueError(describe_mismatch("text", raw_value) + "; put it in quotes if it has any of , : [ ] { }")
    # Encoding rejects a lone surrogate, which an escape sequence can produce.
    return raw_value.encode().decode() if isinstance(raw_value, str) else json.dumps(raw_value)


def parse_number(raw_value: object) -> float:
    if isinstance(raw_value, str) and _NUMBER.fullmatch(raw_value):
        return float(raw_value.lower().replace(".inf", "inf"))
    hint = "; write decimals with a point" if isinstance(raw_value, str) and "," in raw_value else ""
    raise ValueError(describe_mismatch("a number", raw_value) + hint)


def parse_probability(raw_value: object) -> float:
    if isinstance(raw_value, str) and (match := _PERCENTAGE.fullmatch(raw_value)):
        # Dividing by 100 would round twice, and 0.7% would not be 0.007.
        return float(match[1] + "e-2")
    return parse_number(raw_value)


def _parse_percentage(raw_value: object) -> float:
    return parse_number(raw_value.removesuffix("%").rstrip() if isinstance(raw_value, str) else raw_value)


def _parse_flag(raw_value: object) -> bool:
    word = str(raw_value).lower()
    if word not in ("true", "yes", "false", "no"):
        raise ValueError(describe_mismatch("true or false", raw_value))
    return word in ("true", "yes")


def _parse_nested(raw_value: Any, parse_leaf: Callable[[object], float]) -> Any:
    """Parse the numbers in mappings and lists of any depth. Rectangular nested lists become one array."""
    if not isinstance(raw_value, dict | list):
        return parse_leaf(raw_value)
    if isinstance(raw_value, list):
        with suppress(TypeError, ValueError):
            if raw_value and isinstance(raw_value[0], str):
                return parse_floats(raw_value)
            block = np.array(raw_value, dtype=object)
            return parse_floats(block.ravel().tolist()).reshape(block.shape)
    parsed, violations = {}, list[tuple[KeyPath, str]]()
    for key, child in raw_value.items() if isinstance(raw_value, dict) else enumerate(raw_value):
        try:
            parsed[key] = _parse_nested(child, parse_leaf)
        except SchemaError as error:
            violations += [((key, *path), message) for path, message in error.violations]
        except ValueError as error:
            violations.append(((key,), str(error)))
    if violations:
        raise SchemaError(*violations)
    return parsed if isinstance(raw_value, dict) else list(parsed.values())


def infer_types(raw_value: Any) -> Any:
    """Convert text to the number, boolean or null that it looks like. For parts of a file that contain no names."""
    if isinstance(raw_value, dict):
        return {key: infer_types(child) for key, child in raw_value.items()}
    if isinstance(raw_value, list):
        return list(map(infer_types, raw_value))
    if not isinstance(raw_value, str):
        return raw_value
    if not _NUMBER.fullmatch(raw_value):
        return _CONSTANTS.get(raw_value.lower(), raw_value)
    return int(raw_value) if raw_value.isdigit() and len(raw_value) < 16 else parse_number(raw_value)


def _to_list(raw_value: object) -> object:
    return raw_value if isinstance(raw_value, list) else [] if raw_value == "" else [raw_value]


Text = Annotated[str, PlainValidator(parse_text)]
NameList = Annotated[list[Text], BeforeValidator(_to_list)]
Number = Annotated[float, PlainValidator(parse_number)]
Probability = Annotated[float, PlainValidator(parse_probability)]
Percentage = Annotated[float, PlainValidator(_parse_percentage)]
Flag = Annotated[bool, PlainValidator(_parse_flag)]
NestedFloats = Annotated[Any, PlainValidator(lambda raw_value: _parse_nested(raw_value, parse_number))]
NestedProbabilities = Annotated[Any, PlainValidator(lambda raw_value: _parse_nested(raw_value, parse_probability))]
Conditions = dict[Text, NameList]
