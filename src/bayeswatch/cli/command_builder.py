"""Derivation of a command from an operation.

The command has an argument or option for each parameter of the operation. A presenter runs it and prints the result.
It takes an `Invocation` and any further options; an option with the name of a parameter replaces the derived one.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from bayeswatch.caching import cached_property
from bayeswatch.cli import options
from bayeswatch.cli.evidence_parsing import parse_evidence, parse_target, parse_value, use_target_state_syntax
from bayeswatch.cli.options import Json, MaxCount, TextFormatOptions
from bayeswatch.cli.output import print_result
from bayeswatch.cli.series_options import SeriesOptions
from bayeswatch.operations.operation import Operation, OperationParameter, ParameterKind

type Presenter = Callable[..., None]

_SHARED_OPTIONS: frozendict[str, Any] = frozendict(
    evidence=options.EvidenceOption,
    do=options.InterventionOption,
    hold=options.HoldOption,
    as_of=options.AsOf,
    unknown=options.Unknown,
    seed=options.Seed,
)


@dataclass
class Invocation:
    """One run of an operation's command."""

    operation: Operation
    raw_values: dict[str, Any]
    """The value of each derived argument and option, as Typer parsed it."""

    @cached_property
    def net(self) -> Any:
        return options.load_network(self.raw_values["network"], self.raw_values["repair"])

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of the library function."""
        arguments: dict[str, Any] = {}
        for name, parameter in self.operation.parameters.items():
            if name in self.raw_values:
                arguments |= self._parse_argument(parameter, arguments)
        return arguments

    def call_function(self, **overrides: Any) -> Any:
        return self.operation.function(self.net, **(self.arguments | overrides))

    def _parse_argument(self, parameter: OperationParameter, parsed: dict[str, Any]) -> dict[str, Any]:
        name, value = parameter.name, self.raw_values[parameter.name]
        match parameter.kind:
            case ParameterKind.EVIDENCE | ParameterKind.INTERVENTIONS:
                value = parse_evidence(self.net, value)
            case ParameterKind.SERIES:
                value = SeriesOptions(*map(self.raw_values.get, SeriesOptions._fields)).read_files(self.net)
            case ParameterKind.TABLE:
                return {key: self.raw_values[key] for key in (name, "missing", "ignore", *TextFormatOptions._fields)}
            case _ if value is None:
                value = parameter.default
            case ParameterKind.TARGETS:
                value = dict(parse_target(self.net, text) for text in value)
            case ParameterKind.VALUE:
                value = parse_value(self.net, next(iter(parsed.values())), value)
            case ParameterKind.VALUES:
                value = [parse_value(self.net, next(iter(parsed.values())), text) for text in value]
            case _ if name == "target" and _has_target_state(self.operation):
                return dict(zip(("target", "state"), parse_target(self.net, value), strict=True))
        return {name: value}


def build_callback(operation: Operation, presenter: Presenter | None) -> Callable[..., None]:
    """Return a function whose signature declares the operation's command to Typer."""
    if presenter is None:
        is_ranked = hasattr(operation.signature.return_annotation, "text")
        presenter = _present_ranking if is_ranked else _present_result
    _, *presenter_options = inspect.signature(presenter).parameters.values()

    def run_command(**raw_values: Any) -> None:
        presenter_values = {option.name: raw_values.pop(option.name) for option in presenter_options}
        with use_target_state_syntax():
            presenter(Invocation(operation, raw_values), **presenter_values)

    declarations = [_declare_parameter("network", options.NetworkFile), *_iter_declarations(operation)]
    declarations += [_declare_parameter("repair", options.Repair, False), *presenter_options]
    return options.set_signature(run_command, declarations)


def _present_result(invocation: Invocation, json: Json = False) -> None:
    print_result(invocation.call_function(), json)


def _present_ranking(invocation: Invocation, max_count: MaxCount = None, json: Json = False) -> None:
    print_result(invocation.call_function(), json, max_count)


def _has_target_state(operation: Operation) -> bool:
    """Return whether the command takes the parameters `target` and `state` as one argument, TARGET[=STATE]."""
    return operation.parameters.keys() >= {"target", "state"}


def _iter_declarations(operation: Operation) -> Iterator[inspect.Parameter]:
    follows_table = False
    for name, parameter in operation.parameters.items():
        default = inspect.Parameter.empty if parameter.is_required else parameter.default
        if name in ("target", "state") and _has_target_state(operation):
            yield _declare_parameter("target", options.TargetArgument)
        elif parameter.kind is ParameterKind.SERIES:
            yield from inspect.signature(SeriesOptions).parameters.values()
        elif parameter.kind is ParameterKind.TABLE:
            follows_table = True
            yield _declare_parameter(name, options.DataArgument)
            yield _declare_parameter("missing", options.Missing, None)
            yield _declare_parameter("ignore", options.Ignore, None)
            yield from inspect.signature(TextFormatOptions).parameters.values()
        elif name in _SHARED_OPTIONS:
            yield _declare_parameter(name, _SHARED_OPTIONS[name], parameter.default)
        else:
            annotation = _build_annotation(parameter, is_option=parameter.is_keyword_only or follows_table)
            yield _declare_parameter(name, annotation, None if default == () else default)


def _build_annotation(parameter: OperationParameter, is_option: bool) -> Any:
    help_text = parameter.description.replace("`", "")
    is_repeated = parameter.kind in (ParameterKind.NAMES, ParameterKind.TARGETS, ParameterKind.VALUES)
    scalar_type = parameter.scalar_type if parameter.scalar_type in (bool, int, float) else str
    value_type = list[str] if is_repeated else scalar_type
    if not is_option:
        metavar = "TARGET[=STATE]..." if parameter.kind is ParameterKind.TARGETS else None
        return Annotated[value_type | None, Argument(metavar=metavar, help=help_text)]
    # A repeated option gives one item at a time, so its name is singular.
    flag = "--" + parameter.name.replace("_", "-").removesuffix("s" if is_repeated else "")
    flags = [flag, "-t"] if flag == "--target" else [f"{flag}/--no-{flag[2:]}" if parameter.default is True else flag]
    metavar = {ParameterKind.SCALAR: None, ParameterKind.NAMES: "VARIABLE"}.get(parameter.kind, "VALUE")
    return Annotated[value_type | None, Option(*flags, metavar=metavar, help=help_text)]


def _declare_parameter(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
