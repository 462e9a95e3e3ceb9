"""Validation of the parameters of detectors and monitors, and their conversion to and from JSON-compatible data."""

import math
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, fields
from datetime import UTC
from numbers import Real
from typing import Any, ClassVar, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from bayeswatch.errors import InvalidNetwork, suggest_name
from bayeswatch.formatting import join_words

type _Predicate = Callable[[float], bool]


@dataclass(frozen=True)
class FieldValidator:
    """`allowed` describes the valid values. `convert` returns a value's hashable normal form, or raises ValueError."""

    allowed: str
    convert: Callable[[Any], Any]


def _accept_if(allowed: str, is_valid: Callable[[Any], bool], convert: Callable[[Any], object]) -> FieldValidator:
    def convert_value(value: object) -> object:
        if not is_valid(value):
            raise ValueError
        return convert(value)

    return FieldValidator(allowed, convert_value)


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def accept_number(allowed: str = "a finite number", predicate: _Predicate = math.isfinite) -> FieldValidator:
    return _accept_if(allowed, lambda value: _is_finite(value) and predicate(float(value)), float)


def accept_integer(minimum: int, maximum: int | None = None) -> FieldValidator:
    allowed = f"an integer from {minimum} to {maximum:,}" if maximum else f"an integer >= {minimum}"
    validator = accept_number(allowed, lambda number: number.is_integer() and minimum <= number <= (maximum or 2**53))
    return FieldValidator(allowed, lambda value: int(validator.convert(value)))


def accept_choice(*choices: str) -> FieldValidator:
    return FieldValidator(join_words([*map(repr, choices)], "or"), lambda value: choices[choices.index(value)])


def accept_optional(validator: FieldValidator, none_value: float | None = None) -> FieldValidator:
    """Return a validator that also accepts None, and converts `none_value` to None."""

    def convert_value(value: object) -> object:
        return None if value is None or value == none_value else validator.convert(value)

    return FieldValidator(f"{validator.allowed}, or None", convert_value)


def accept_list(validator: FieldValidator) -> FieldValidator:
    allowed, convert = f"a list, each entry {validator.allowed}", validator.convert
    return _accept_if(allowed, lambda value: isinstance(value, list | tuple), lambda items: tuple(map(convert, items)))


def accept_one_or_pair(validator: FieldValidator, pair_names: str) -> FieldValidator:
    def convert_value(value: object) -> object:
        if not isinstance(value, list | tuple):
            return validator.convert(value)
        first, second = value
        return validator.convert(first), validator.convert(second)

    return FieldValidator(f"{validator.allowed}, or a pair ({pair_names})", convert_value)


def _validate_zone_name(value: object) -> str:
    name = value.key if isinstance(value, ZoneInfo) else "UTC" if value is UTC else value
    with suppress(ZoneInfoNotFoundError, OSError):
        if isinstance(name, str):
            return ZoneInfo(name).key
    raise ValueError


TIME_ZONE = FieldValidator("an IANA time zone name such as 'Europe/Paris'", _validate_zone_name)
BOOLEAN = _accept_if("true or false", lambda value: isinstance(value, bool | np.bool_), bool)
FENCE_FACTOR = accept_number("a number >= 0", lambda c: c >= 0)
SIDE = accept_choice("both", "positive", "negative")


def validate_fields(
    owner: str, raw_values: Mapping[str, object], validators: Mapping[str, FieldValidator]
) -> dict[str, Any]:
    """Return the normal form of each of `raw_values`, or raise InvalidNetwork with every invalid one."""
    values, errors = {}, list[str]()
    for name, value in raw_values.items():
        try:
            values[name] = validators[name].convert(value)
        except InvalidNetwork as error:
            errors.extend(error.faults)
        except ValueError, TypeError, OverflowError:
            errors.append(f"{owner}: {name} is {reprlib.repr(value)}, but must be {validators[name].allowed}")
    if errors:
        raise InvalidNetwork(*errors)
    return values


def validate_keys(owner: str, raw_values: object, valid: list[str], required: list[str]) -> Mapping[str, Any]:
    """Return `raw_values` if it is a mapping with all `required` keys and only `valid` ones."""
    if not isinstance(raw_values, Mapping):
        raise InvalidNetwork(f"{owner} must be a mapping of {join_words(valid)}, got {reprlib.repr(raw_values)}")
    unknown = [key for key in raw_values if key not in valid]
    errors = [f"{owner} has no {reprlib.repr(key)}; {suggest_name(key, valid)}" for key in unknown]
    errors += [f"{owner} needs {key!r}" for key in required if key not in raw_values]
    if errors:
        raise InvalidNetwork(*errors)
    return raw_values


def validate_order(owner: str, low_name: str, low: float | None, high_name: str, high: float | None) -> None:
    """Raise InvalidNetwork if both bounds are set and `low` exceeds `high`."""
    if low is not None and high is not None and low > high:
        raise InvalidNetwork(f"{owner}: {low_name} is {low}, but must not be above {high_name}, {high}")


def to_jsonable(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


class ValidatedDataclass:
    """The base of a frozen dataclass whose fields are validated and normalised on construction."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def _get_validators(self) -> Mapping[str, FieldValidator]:
        """Return the validator of each field."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        raw_values = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, value in validate_fields(type(self).__name__, raw_values, self._get_validators()).items():
            object.__setattr__(self, name, value)

    def _get_non_defaults(self) -> dict[str, Any]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}

    @classmethod
    def from_fields(cls, raw_values: object) -> Self:
        """Create an instance from a mapping of its fields, as a file holds them.

        Args:
            raw_values: The value of each field, by name. Fields with a default may be omitted.

        Returns:
            The instance.

        Raises:
            InvalidNetwork: A field is absent, unknown or invalid.
        """
        valid = [field.name for field in fields(cls)]
        required = [field.name for field in fields(cls) if field.default is MISSING]
        return cls(**validate_keys(cls.__name__, raw_values, valid, required))
