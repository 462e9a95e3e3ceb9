"""An operation, and the parameters that it derives from its library function."""

import re
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from inspect import Parameter, Signature, getdoc, signature
from pkgutil import resolve_name
from types import NoneType
from typing import Any, Literal, NamedTuple, TypeAliasType, Union, get_args, get_origin

from bayeswatch.caching import cached_property


class ParameterKind(Enum):
    """Selects a parameter's JSON type, its command-line syntax, and its conversion in the client."""

    SCALAR = auto()
    """A `bool`, `int`, `float`, `str` or `Literal`."""
    NAMES = auto()
    """One or more variable names."""
    TARGETS = auto()
    """Variable names, or a mapping from each name to a state."""
    VALUE = auto()
    """A state or a number of the variable that the operation's first parameter names."""
    VALUES = auto()
    """One or more such values."""
    EVIDENCE = auto()
    INTERVENTIONS = auto()
    SERIES = auto()
    TIME = auto()
    TABLE = auto()


_KINDS_BY_NAME = frozendict(
    evidence=ParameterKind.EVIDENCE,
    do=ParameterKind.INTERVENTIONS,
    hold=ParameterKind.INTERVENTIONS,
    series=ParameterKind.SERIES,
    as_of=ParameterKind.TIME,
    data=ParameterKind.TABLE,
    against=ParameterKind.VALUES,
)
"""The parameters whose annotations do not determine their kind."""
_IN_PROCESS_PARAMETERS = ("executor",)
_UNKNOWN_OPTION = Parameter("unknown", Parameter.KEYWORD_ONLY, default="raise", annotation=Literal["raise", "missing"])
"""The one key of `**reading` that applies to a table which is not a file."""
_UNKNOWN_DESCRIPTION = {"unknown": 'How to treat a value that is no state: "raise" an error, or count it as "missing".'}
_ARGS_SECTION = re.compile(r"^Args:\n((?: .*\n?)+)", re.MULTILINE)
_ARGS_ENTRY = re.compile(r"^ {4}(\w+): (.*(?:\n {5}.*)*)", re.MULTILINE)


class OperationParameter(NamedTuple):
    name: str
    kind: ParameterKind
    scalar_type: Any
    """The type of a `SCALAR`, without `None`."""
    default: Any
    is_required: bool
    is_nullable: bool
    is_keyword_only: bool
    description: str


@dataclass(frozen=True, eq=False)
class Operation:
    """One entry of the table. Its function is imported on first use, so that a command loads only its own."""

    name: str
    """The name of the function in `bayeswatch`, of the HTTP route, of the gRPC `ask` and of the client's method."""
    summary: str
    """One sentence, for `--help` and OpenAPI."""
    examples: Mapping[str, dict[str, Any]]
    """A JSON request per example network. The warm-up runs them, and the tests compare them on every interface."""
    command: str = ""
    """The name of the command, if it is not `name` with hyphens."""

    @property
    def command_name(self) -> str:
        return self.command or self.name.replace("_", "-")

    @cached_property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = resolve_name(f"bayeswatch:{self.name}")
        return function

    @cached_property
    def signature(self) -> Signature:
        return signature(self.function, annotation_format=Format.FORWARDREF)

    @cached_property
    def parameters(self) -> dict[str, OperationParameter]:
        """The function's parameters after the network, without `**options` and those that cannot be serialised."""
        section = _ARGS_SECTION.search(getdoc(self.function) or "")
        descriptions = _UNKNOWN_DESCRIPTION | dict(_ARGS_ENTRY.findall(section[1] if section else ""))
        declared = list(self.signature.parameters.values())[1:]
        if "data" in self.signature.parameters and declared[-1].kind is Parameter.VAR_KEYWORD:
            declared += [_UNKNOWN_OPTION] * (_UNKNOWN_OPTION.name not in self.signature.parameters)
        return {
            parameter.name: _derive_parameter(parameter, " ".join(descriptions.get(parameter.name, "").split()))
            for parameter in declared
            if parameter.kind is not parameter.VAR_KEYWORD and parameter.name not in _IN_PROCESS_PARAMETERS
        }

    @cached_property
    def network_types(self) -> tuple[type, ...]:
        """The classes of network that the function accepts."""
        return tuple(_iter_union_members(next(iter(self.signature.parameters.values())).annotation))


def _derive_parameter(parameter: Parameter, description: str) -> OperationParameter:
    members = list(_iter_union_members(parameter.annotation))
    origins = [get_origin(member) for member in members]
    scalar_type = next(filter(_is_scalar_type, members), None)
    if parameter.name in _KINDS_BY_NAME:
        kind = _KINDS_BY_NAME[parameter.name]
    elif Iterable[str] in members:
        kind = ParameterKind.TARGETS if Mapping in origins else ParameterKind.NAMES
    elif Iterable in origins:
        kind = ParameterKind.VALUES
    elif object in members or Any in members:
        kind = ParameterKind.VALUE
    elif scalar_type:
        kind = ParameterKind.SCALAR
    else:
        raise TypeError(f"the parameter {parameter} has no ParameterKind")
    has_default = parameter.default is not parameter.empty
    is_nullable = parameter.default is None or NoneType in members
    default, is_required = parameter.default if has_default else None, not (has_default or is_nullable)
    name, is_keyword_only = parameter.name, parameter.kind is parameter.KEYWORD_ONLY
    return OperationParameter(name, kind, scalar_type, default, is_required, is_nullable, is_keyword_only, description)


def _is_scalar_type(annotation: object) -> bool:
    return annotation in (bool, int, float, str) or get_origin(annotation) is Literal


def _iter_union_members(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, TypeAliasType):
        yield from _iter_union_members(annotation.__value__)
    elif get_origin(annotation) is Union:
        for member in get_args(annotation):
            yield from _iter_union_members(member)
    else:
        yield annotation
