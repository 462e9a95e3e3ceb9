"""Conversion between monitors and the `Anomaly` message, whose detectors share one set of parameters."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from bayeswatch.anomaly_detection.base import Detector
from bayeswatch.anomaly_detection.detectors import KINDS, GeneralizedESD, Quantile, Threshold
from bayeswatch.errors import InvalidNetwork, suggest_name
from bayeswatch.formats.wire.float32 import to_shortest_decimals
from bayeswatch.formats.wire.messages import Message
from bayeswatch.formatting import join_words
from bayeswatch.model.monitor import Monitor
from bayeswatch.model.validation import ValidationErrors

_WIRE_NAMES = {kind: f"{kind.__name__}AD" for kind in KINDS.values()} | {GeneralizedESD: "GeneralizedESDTestAD"}
_DETECTOR_CLASSES = {name: kind for kind, name in _WIRE_NAMES.items()}
_SHARED_PARAMETERS = ("n_steps", "step_size", "c", "window", "side", "low", "high")


def _get_wire_fields(detector_class: type[Detector]) -> dict[str, str]:
    """Return the name of the `Anomaly` field for each parameter of `detector_class` that has one."""
    wire_fields = {field.name: field.name for field in fields(detector_class) if field.name in _SHARED_PARAMETERS}
    return wire_fields | ({"low": "low_percent", "high": "high_percent"} if detector_class is Quantile else {})


def decode_monitors(anomalies: Iterable[Message], errors: ValidationErrors) -> dict[str, Monitor]:
    monitors, visited = {}, set()
    for anomaly in anomalies:
        name = anomaly.varName
        if name in visited:
            errors.add(f"{name!r} has more than one monitor")
        visited.add(name)
        try:
            monitors[name] = _decode_monitor(anomaly)
        except InvalidNetwork as error:
            for message in error.faults:
                errors.add(t"the monitor of {name!r}: {message}")
    return monitors


def _decode_monitor(anomaly: Message) -> Monitor:
    values = {
        field.name: to_shortest_decimals([value]).item() if isinstance(value, float) else value
        for field, value in anomaly.ListFields()
    }
    names = dict.fromkeys(detector.name for detector in anomaly.detectors)
    options = {"recent": anomaly.n or 1, "require": "all" if anomaly.is_all else "any"}
    return Monitor.from_dict({"detectors": [_decode_detector(name, values) for name in names], **options})


def _decode_detector(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    if name not in _DETECTOR_CLASSES:
        raise InvalidNetwork(f"there is no detector {name!r}; {suggest_name(name, _DETECTOR_CLASSES)}")
    detector_class = _DETECTOR_CLASSES[name]
    parameters = {key: values[field] for key, field in _get_wire_fields(detector_class).items() if field in values}
    parameters = _restore_zero_bounds(parameters) if detector_class is Threshold else parameters
    return {"kind": detector_class.kind, **parameters}


def _restore_zero_bounds(parameters: dict[str, Any]) -> dict[str, Any]:
    """Set the bounds of a threshold's `side` to 0 if it has none of them, because clients omit a field that is 0."""
    bound_keys = {"positive": ["high"], "negative": ["low"]}.get(parameters.get("side", "both"), ["low", "high"])
    if any(parameters.get(key) is not None for key in bound_keys):
        return parameters
    # A bound on the other side is dropped: it has no effect, and may lie beyond 0.
    return parameters | {"low": None, "high": None} | dict.fromkeys(bound_keys, 0.0)


def encode_monitor(name: str, monitor: Monitor) -> tuple[dict[str, Any], list[str]]:
    """Return the fields of the monitor's `Anomaly`, and an error if the message cannot represent all of `monitor`."""
    unsupported = [f"`{key}`" for key in monitor.to_dict() if key not in ("detectors", "recent", "require")]
    shared: dict[str, Any] = {"n": monitor.recent}
    for detector in monitor.detectors:
        class_name, wire_fields = type(detector).__name__, _get_wire_fields(type(detector))
        for key in (key for key in detector.to_dict() if key not in ("kind", *wire_fields)):
            unsupported.append(f"the fitted limits of {class_name}" if key == "learnt" else f"{class_name}'s `{key}`")
        if type(detector) is Threshold and _restore_zero_bounds(parameters := detector.to_dict()) != parameters:
            unsupported.append("a Threshold without a bound on the side that it watches")
        for key, field in wire_fields.items():
            value = getattr(detector, key)
            if shared.setdefault(field, value) != value:
                unsupported.append(f"detectors that differ in `{key}`")
    unsupported += [f"`{field}` = {value}" for field, value in shared.items() if not _is_encodable(field, value)]
    if shared["side"] == "both":
        del shared["side"]
    wire_names = dict.fromkeys(_WIRE_NAMES[type(detector)] for detector in monitor.detectors)
    detectors = [{"name": wire_name} for wire_name in wire_names]
    errors = [f"the monitor of {name!r} has {join_words(list(dict.fromkeys(unsupported)))}"] if unsupported else []
    return {"varName": name, "is_all": monitor.require == "all", "detectors": detectors, **shared}, errors


def _is_encodable(field: str, value: object) -> bool:
    if isinstance(value, int):
        return value < 2**31
    if isinstance(value, float):
        return abs(value) <= float(np.finfo(np.float32).max)
    # An absent bound is decoded as None, but an absent `c` as its default.
    return isinstance(value, str) or (value is None and field != "c")
