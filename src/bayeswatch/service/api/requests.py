"""The request model of each operation. Docstrings of models and fields become the OpenAPI description."""

from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import batched
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, Strict, StrictFloat, ValidationError, WrapValidator, create_model
from pydantic.json_schema import SkipJsonSchema

from bayeswatch.array_types import FloatArray
from bayeswatch.operations.operation import Operation, OperationParameter, ParameterKind

CHUNK_SIZE = 2**14
"""The number of list items that are converted per call of a function that holds the GIL."""


def _validate_in_chunks(items: Any, validate: Callable[[Any], list[Any]]) -> list[Any]:
    """Validate a long list in chunks, since Pydantic holds the GIL and other calls can only run between them."""
    if type(items) is not list or len(items) <= CHUNK_SIZE:
        return validate(items)
    validated: list[Any] = []
    try:
        for start in range(0, len(items), CHUNK_SIZE):
            validated += validate(items[start : start + CHUNK_SIZE])
    except ValidationError as error:
        errors: list[Any] = [{**entry, "loc": (len(validated) + int(entry["loc"][0]),)} for entry in error.errors()]
        raise ValidationError.from_exception_data(error.title, errors) from None
    return validated


def _validate_numbers(items: Any, validate: Callable[[Any], list[Any]]) -> FloatArray:
    """Return a list of numbers and nulls as an array. A short list without nulls bypasses Pydantic, which is slower."""
    if type(items) is list and len(items) <= CHUNK_SIZE and set(map(type, items)) <= {float, int}:
        with suppress(OverflowError):
            return np.frombuffer(array("d", items))
    chunks = batched(_validate_in_chunks(items, validate), CHUNK_SIZE, strict=False)
    return np.concatenate([np.empty(0), *(np.fromiter(chunk, np.float64, len(chunk)) for chunk in chunks)])


# Not `type` statements: Pydantic would name such aliases in the locations of errors.
_Item = TypeVar("_Item")
_List = Annotated[list[_Item], Field(fail_fast=True)]  # A million invalid items must not make a million errors.
_LongList = Annotated[_List[_Item], WrapValidator(_validate_in_chunks)]
_NumberArray = Annotated[_List[_Item], WrapValidator(_validate_numbers)]
_ByName = Annotated[dict[str, _Item], Field(fail_fast=True)]
_Count = Annotated[int, Field(ge=0)]

JsonScalar = str | bool | int | float
"""A state, or the value of a continuous or binned variable."""


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Likelihoods(RequestModel):
    """Soft evidence: pairs of a state and its likelihood."""

    likelihoods: _List[Annotated[tuple[JsonScalar, StrictFloat], Strict(False)]]


class Range(RequestModel):
    between: Annotated[tuple[StrictFloat | None, StrictFloat | None], Strict(False)]
    """The lower and upper bounds. null is no bound."""


class JsonSeries(RequestModel):
    values: _NumberArray[float | None]
    times: _NumberArray[float] | _LongList[str] | None = Field(None, union_mode="left_to_right")
    """Seconds, or ISO 8601 dates and times."""


class QueryOptions(RequestModel):
    log_evidence: bool = False
    """Whether to return the natural logarithm of the probability of the evidence."""
    quantities: bool = True
    """Whether to return the network's quantities."""
    components: bool = False
    """Whether to return the mixture components of each continuous target."""


class ExplainOptions(RequestModel):
    reverse_explain_list: _List[str] | Literal["all"] = []
    """The targets whose effects change sign. "all" here and in `reverse_evidence` gives `explain_why_good`."""
    reverse_evidence: _List[str] | Literal["all"] = []
    """The variables that move towards their first state."""
    causes: _Count = 0
    """The number of causes to return per target, each with its sentence."""
    moves: bool = False
    """Whether to return every move, with the targets' probabilities or means after it."""
    components: bool = False
    """Whether to return the mixture components of each continuous target after each of those moves."""
    fallback_moves: bool = False
    """Whether to return the new findings that are shown for a target without causes."""


class JointOptions(RequestModel):
    summary: bool = False
    """With a continuous variable, whether to return the mean and covariance in place of the mixture components."""


class SensitivityOptions(RequestModel):
    reach: float | None = None
    """If given, the response has the single-parameter changes that bring the posterior to this value."""
    most: _Count | None = None
    """If given, the response is the summary that `bayeswatch sensitivity --json` prints, with this many entries."""


class OutlineRequest(RequestModel):
    ask: Literal["outline"] = "outline"
    rules: bool = False


class DetailRequest(RequestModel):
    ask: Literal["detail"] = "detail"
    name: str
    start: _Count = 0
    rows: _Count = 200


_OPTION_MODELS: dict[str, Any] = {
    "query": QueryOptions,
    "explain": ExplainOptions,
    "joint": JointOptions,
    "sensitivity": SensitivityOptions,
}
"""The fields that a request has in addition to, or in place of, the parameters of the library function."""
_JSON_TYPES: dict[ParameterKind, Any] = {
    ParameterKind.NAMES: _List[str],
    ParameterKind.TARGETS: _List[str] | _ByName[JsonScalar | None],
    ParameterKind.VALUE: JsonScalar,
    ParameterKind.VALUES: _List[JsonScalar],
    ParameterKind.EVIDENCE: _ByName[JsonScalar | _LongList[JsonScalar] | Likelihoods | Range | None],
    ParameterKind.INTERVENTIONS: _ByName[JsonScalar | _ByName[float] | None],
    ParameterKind.SERIES: _ByName[JsonSeries | None],
    ParameterKind.TIME: str | float,
    ParameterKind.TABLE: _ByName[_LongList[JsonScalar | None]],
}
_DESCRIPTIONS = {
    ParameterKind.EVIDENCE: "Per variable: a state, a number, a list of possible states, likelihoods, a range or null.",
    ParameterKind.INTERVENTIONS: "The variables that are set by intervention: a value, or a probability per state.",
    ParameterKind.SERIES: "The readings for each variable that has a monitor.",
    ParameterKind.TIME: "The time at which the monitors are run, in ISO 8601 or seconds. By default, now.",
    ParameterKind.TABLE: "A column per variable, all of the same length. null is a missing value.",
}
"""For the kinds whose JSON differs from the Python values that a docstring describes."""


@cache
def build_request_model(operation: Operation) -> type[RequestModel]:
    """Return the model that has a field for each parameter of `operation`, and `ask`, which names it over gRPC."""
    base: type[RequestModel] = _OPTION_MODELS.get(operation.name, RequestModel)
    parameters = [parameter for name, parameter in operation.parameters.items() if name not in base.model_fields]
    fields: dict[str, Any] = {parameter.name: _build_field(parameter) for parameter in parameters}
    fields["ask"] = Annotated[Literal[operation.name], SkipJsonSchema()], operation.name  # type: ignore[type-arg]
    return create_model(f"{operation.name.title().replace('_', '')}Request", __base__=base, **fields)


def _build_field(parameter: OperationParameter) -> tuple[Any, Any]:
    # The library validates `method`, because its error suggests the nearest valid name.
    json_type = str if parameter.name == "method" else _JSON_TYPES.get(parameter.kind, parameter.scalar_type)
    description = _DESCRIPTIONS.get(parameter.kind, parameter.description)
    field = Field(... if parameter.is_required else parameter.default, description=description)
    return json_type | None if parameter.is_nullable else json_type, field
