"""Conversion of the library's arguments to the JSON fields of a request."""

import math
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.errors import InvalidEvidence
from bayeswatch.inference.anomalies import parse_series
from bayeswatch.inference.evidence import Between, is_missing_value
from bayeswatch.model.variable import to_state_name, to_variable_name
from bayeswatch.operations.operation import OperationParameter, ParameterKind


def read_series_argument(series: object) -> dict[str, Readings | None]:
    """Return the `series` argument as readings. Files are read here, so the server receives only values and times."""
    items = _list_items(series, "series", "their readings")
    return {name: None if readings is None else parse_series(name, readings) for name, readings in items}


def encode_argument(parameter: OperationParameter, value: Any) -> Any:
    """Return the JSON value of an argument. The service validates it."""
    if value is None and parameter.is_nullable:
        return None
    match parameter.kind:
        case ParameterKind.EVIDENCE:
            return {name: _encode_finding(name, finding) for name, finding in _list_items(value, parameter.name)}
        case ParameterKind.INTERVENTIONS:
            return {name: _encode_intervention(name, setting) for name, setting in _list_items(value, parameter.name)}
        case ParameterKind.SERIES:
            return {name: None if series is None else _encode_readings(series) for name, series in value.items()}
        case ParameterKind.TARGETS if isinstance(value, Mapping):
            items = _list_items(value, parameter.name)
            return {name: None if state is None else _encode_value(state) for name, state in items}
        case ParameterKind.NAMES | ParameterKind.TARGETS:
            return list(map(_encode_name, _to_iterable(value)))
        case ParameterKind.VALUE:
            return _encode_value(value)
        case ParameterKind.VALUES:
            return list(map(_encode_value, _to_iterable(value)))
        case ParameterKind.TIME:
            return _encode_time(value)
    return _encode_scalar(parameter, value)


def _encode_scalar(parameter: OperationParameter, value: Any) -> Any:
    if parameter.scalar_type is bool:
        return bool(value)
    if parameter.scalar_type not in (int, float):
        return str(to_variable_name(value))
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InvalidEvidence(f"{parameter.name} must be a number, got {value!r}")
    return math.floor(value) if isinstance(value, Integral) or float(value).is_integer() else float(value)


def _encode_intervention(name: str, value: object) -> object:
    if isinstance(value, Mapping):
        return {to_state_name(state): _validate_likelihood(name, state, weight) for state, weight in value.items()}
    return None if is_missing_value(value) else _encode_value(value)


def _encode_time(time: object) -> str | float:
    if isinstance(time, date):
        return time.isoformat()
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, timezone="UTC"))
    return float(time) if isinstance(time, Real) and not isinstance(time, bool) and math.isfinite(time) else str(time)


def _encode_readings(readings: Readings) -> dict[str, Any]:
    times = None
    if readings.times is not None and len(readings):
        times = readings.times.tolist() if readings.calendar is None else readings.calendar.to_iso(readings.times)
    return {"values": readings.values.tolist(), "times": times}


def _list_items(mapping: Any, parameter_name: str, noun: str = "states") -> list[tuple[str, Any]]:
    if mapping is None:
        return []
    if not hasattr(mapping, "items"):
        raise InvalidEvidence(f"{parameter_name} must map variables to {noun}, got a {type(mapping).__name__}")
    return [(_encode_name(name), value) for name, value in mapping.items()]


def _to_iterable(value: object) -> Iterable[object]:
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _encode_name(name: object) -> str:
    if not isinstance(name := to_variable_name(name), str):
        raise InvalidEvidence(f"there is no variable {name!r}; a variable's name is a string")
    return name


def _encode_finding(name: str, value: object) -> object:
    if isinstance(value, str):
        return value
    if is_missing_value(value):
        return None
    if isinstance(value, Mapping):
        pairs = [(_encode_value(state), _validate_likelihood(name, state, weight)) for state, weight in value.items()]
        return {"likelihoods": pairs}
    if isinstance(value, Between):
        return {"between": (float(value.low), float(value.high))}  # An infinite bound is serialised as null.
    if isinstance(value, Collection) and not isinstance(value, bytes) and getattr(value, "ndim", 1) > 0:
        return [_encode_value(state) for state in value]
    return _encode_value(value)


def _encode_value(value: object) -> object:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    # States match by their text, and that of a 32-bit 0.1 is "0.1".
    text = to_state_name(value)
    return float(text) if isinstance(value, float | np.floating) and math.isfinite(value) else text


def _validate_likelihood(name: str, state: object, likelihood: object) -> float:
    if not isinstance(likelihood, Real) or not math.isfinite(likelihood):
        raise InvalidEvidence(f"the likelihood of {name}={state} must be a finite number >= 0, got {likelihood!r}")
    return float(likelihood)
