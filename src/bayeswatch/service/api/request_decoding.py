"""Conversion of a request's bytes to its model, and of the model to the library's arguments."""

import math
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
lazy import pandas as pd

from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.errors import InvalidData, InvalidEvidence, suggest_name
from bayeswatch.inference.evidence import Between
from bayeswatch.operations.operation import Operation, ParameterKind
from bayeswatch.operations.table import OPERATIONS
from bayeswatch.progress import acquire_compute_slot
from bayeswatch.service.api import requests
from bayeswatch.service.errors import NotJson
from bayeswatch.service.request_limits import check_request_size

_UNION_MEMBER_NAME = re.compile(r"str|Likelihoods|Range|(list|function-wrap)\[.*\]")
"""The names of a union's members, which Pydantic inserts in the location of an error."""
_METADATA_MODELS: dict[str, type[BaseModel]] = {"outline": requests.OutlineRequest, "detail": requests.DetailRequest}


def parse_request[Model: BaseModel](model: type[Model], content: bytes) -> Model:
    """Parse and validate the JSON of a request."""
    return _validate_fields(model, _parse_json(content))


def parse_tagged_request(content: bytes) -> BaseModel:
    """Parse and validate a gRPC request, whose field `ask` selects the model."""
    fields = _parse_json(content)
    name = fields.get("ask") if isinstance(fields, dict) else None
    if name not in (names := [*OPERATIONS, *_METADATA_MODELS]):
        hint = suggest_name(name if isinstance(name, str) else "", names)
        raise InvalidEvidence(f"the request must be an object whose field 'ask' names an operation; {hint}")
    return _validate_fields(_METADATA_MODELS.get(name) or requests.build_request_model(OPERATIONS[name]), fields)


def decode_arguments(operation: Operation, request: BaseModel) -> dict[str, Any]:
    """Return the keyword arguments of the operation's function."""
    fields, arguments = vars(request), {}
    for name, parameter in operation.parameters.items():
        value = fields[name]
        decode = None if value is None else _DECODERS.get(parameter.kind)
        arguments[name] = decode(value) if decode else value
    return arguments


def _parse_json(content: bytes) -> Any:
    acquire_compute_slot()  # The parser cannot be interrupted, and its output is several times the size of `content`.
    check_request_size(content)
    try:
        # `model_validate_json` would copy an invalid value into the error of each member of its union.
        return from_json(content.removeprefix(BOM_UTF8))
    except ValueError as error:
        raise NotJson(f"the request is not valid JSON: {error}") from None


def _validate_fields[Model: BaseModel](model: type[Model], fields: object) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        # Of a union's errors, the deepest is that of the intended member.
        deepest = max(error.errors(include_url=False, include_input=False), key=lambda entry: len(entry["loc"]))
        location = ".".join(key for key in map(str, deepest["loc"]) if not _UNION_MEMBER_NAME.fullmatch(key))
        raise InvalidEvidence(f"the request is not valid{location and ' at '}{location}: {deepest['msg']}") from None


def _decode_evidence(evidence: dict[str, Any]) -> dict[str, Any]:
    return {name: value if type(value) is str else _decode_finding(name, value) for name, value in evidence.items()}


def _decode_finding(name: str, finding: object) -> object:
    if isinstance(finding, requests.Likelihoods):
        if len(likelihoods := dict(finding.likelihoods)) < len(finding.likelihoods):
            raise InvalidEvidence(f"the likelihoods of {name!r} give a state twice")
        return likelihoods
    if isinstance(finding, requests.Range):
        low, high = finding.between
        return Between(-math.inf if low is None else low, math.inf if high is None else high)
    return finding


def _decode_series(series: dict[str, Any]) -> dict[str, Readings | None]:
    """Return only `Readings` and None, because the library would open a string as a path."""
    return {name: readings and _decode_readings(name, readings) for name, readings in series.items()}


def _decode_readings(name: str, series: requests.JsonSeries) -> Readings:
    try:
        return Readings(series.values, series.times)
    except InvalidData as error:
        raise InvalidData(t"the series of {name!r}: {error}") from None


def _decode_table(columns: dict[str, list[Any]]) -> pd.DataFrame:
    if len(lengths := {len(cells) for cells in columns.values()}) > 1:
        raise InvalidData(f"the columns must have one length, but have from {min(lengths):,} to {max(lengths):,} cells")
    return pd.DataFrame(columns, dtype=object)


_DECODERS: dict[ParameterKind, Callable[[Any], Any]] = {
    ParameterKind.EVIDENCE: _decode_evidence,
    ParameterKind.SERIES: _decode_series,
    ParameterKind.TABLE: _decode_table,
}
