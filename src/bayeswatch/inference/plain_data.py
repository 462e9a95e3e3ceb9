"""The base class of results, their deferred fields, and annotations for field types that JSON lacks.

A result is a dataclass that Pydantic can serialise and validate. The annotations implement Pydantic's schema hook with
dictionaries, so importing a result does not import Pydantic.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NoReturn, TypedDict, get_args, get_type_hints

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.errors import BayeswatchError
from bayeswatch.formatting import TabularResult
from bayeswatch.model.variable import Variable


class DeferredField[Value]:
    """A dataclass field that accepts a value, or a function that computes the value on first access."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Value:
        value: Any = None if instance is None else vars(instance)[self._name]
        if callable(value):
            value = vars(instance)[self._name] = value()
        return value  # type: ignore[no-any-return]

    def __set__(self, instance: object, value: Value | Callable[[], Value] | None) -> None:
        # A new dictionary, because CPython does not specialise attribute reads from an exposed key-sharing one.
        instance.__dict__ = {**vars(instance), self._name: value}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return handler.generate_schema(get_args(source)[0] | None)


class PlainResult(TabularResult):
    """The base class of result dataclasses."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"ser_json_inf_nan": "strings"}

    def __getstate__(self) -> dict[str, Any]:
        """Evaluate the deferred fields. If one raises an error, the copy raises it when that field is read."""
        state = dict(vars(self))
        for name in [name for name, value in state.items() if callable(value)]:
            try:
                state[name] = getattr(self, name)
            except BayeswatchError as error:
                state[name] = partial(_raise_error, error)
        return state


def _raise_error(error: BayeswatchError) -> NoReturn:
    raise error


@dataclass(frozen=True)
class Converter:
    """`Annotated` metadata that makes Pydantic serialise a value as another type.

    Attributes:
        get_json_type: Maps the annotated type to the serialised type.
        dump: Converts a value to the serialised type.
        load: Converts it back, given the serialised value, the annotated type and Pydantic's validation context.
    """

    get_json_type: Callable[[Any], Any]
    dump: Callable[[Any], Any]
    load: Callable[[Any, Any, Any], Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> dict[str, Any]:
        schema = handler.generate_schema(self.get_json_type(source))
        return {
            "type": "function-after",
            "schema": schema,
            "function": {"type": "with-info", "function": lambda data, info: self.load(data, source, info.context)},
            "serialization": {"type": "function-plain", "function": self.dump, "return_schema": schema},
        }


def _build_typed_dict(source: type) -> Any:
    return TypedDict(source.__name__, get_type_hints(source, include_extras=True))  # type: ignore[operator]


AS_OBJECT = Converter(_build_typed_dict, lambda value: value._asdict(), lambda data, source, _: source(**data))
"""Serialises a named tuple as a JSON object."""
AS_PAIRS = Converter(
    lambda source: list[tuple[*get_args(source)]],  # type: ignore[misc]
    lambda value: list(value.items()),
    lambda data, *_: dict(data),
)
"""Serialises a dictionary whose keys are not strings as a list of key-value pairs."""
AS_NULL = Converter(lambda _: None, lambda _: None, lambda *_: None)
"""Marks an optional field that is pickled but not serialised, such as a network or a function."""


def _build_array_converter(json_type: Any, dtype: type) -> Converter:
    return Converter(lambda _: json_type, np.ndarray.tolist, lambda data, *_: np.array(data, dtype))


AS_FLOAT_LIST = _build_array_converter(list[float], float)
FloatVector = Annotated[FloatArray, AS_FLOAT_LIST]
IntVector = Annotated[IntArray, _build_array_converter(list[int], int)]
BoolVector = Annotated[BoolArray, _build_array_converter(list[bool], bool)]
FloatTensor = Annotated[FloatArray, _build_array_converter(list[Any], float)]
"""An array with one or more dimensions, serialised as nested lists."""

_INFINITIES = {np.inf: "Infinity", -np.inf: "-Infinity"}
_JSON_FLOAT = Literal["Infinity", "-Infinity"] | float
_AS_JSON_FLOAT = Converter(lambda _: _JSON_FLOAT, lambda x: _INFINITIES.get(x, float(x)), lambda x, *_: float(x))
ExtendedFloat = Annotated[float, _AS_JSON_FLOAT]
"""A float that may be infinite in a nested record, to which Pydantic does not apply `__pydantic_config__`."""


class VariableData(TypedDict):
    """A serialised variable."""

    name: str
    states: tuple[str, ...]
    edges: tuple[ExtendedFloat, ...] | None
    is_ordered: bool
    outcome: str | None


VariableField = Annotated[Variable, Converter(lambda _: VariableData, asdict, AS_OBJECT.load)]
