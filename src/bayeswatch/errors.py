"""The exceptions that bayeswatch raises, and the messages that they carry."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from string.templatelib import Template, convert
from typing import Self
lazy from difflib import get_close_matches


@dataclass(frozen=True)
class Parameter:
    """A parameter that a message names. It prints as in Python, and each other interface renders its own spelling."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Argument(Parameter):
    """A keyword argument that a message recommends: `every='1D'`, or `every=` if there is no `value`."""

    value: object = ...

    def __str__(self) -> str:
        return f"{self.name}={'' if self.value is ... else repr(self.value)}"


@dataclass(frozen=True)
class Call:
    """A library call that a message recommends, such as "track()"."""

    expression: str

    def __str__(self) -> str:
        return self.expression


type Reference = Parameter | Call


class Message(str):
    """Text that keeps its references to the API, so that an interface can render them in its own syntax.

    Build it from t-strings, as in `Message(t"give {Argument('every', '1D')}")`. An interpolated message, template or
    error keeps its references, which an f-string would flatten.
    """

    parts: tuple[str | Reference, ...]

    def __new__(cls, *items: object) -> Self:
        parts = tuple(_flatten_items(items))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def render(self, render_reference: Callable[[Reference], str]) -> str:
        """Return the text with each reference replaced by `render_reference(reference)`."""
        return "".join(part if isinstance(part, str) else render_reference(part) for part in self.parts)


def _flatten_items(items: Iterable[object]) -> Iterator[str | Reference]:
    for item in items:
        match item:
            case Template():
                for part in item:
                    if isinstance(part, str):
                        yield part
                    elif part.conversion or part.format_spec:
                        yield format(convert(part.value, part.conversion), part.format_spec)
                    else:
                        yield from _flatten_items([part.value])
            case BayeswatchError():
                yield from item.message.parts
            case Message():
                yield from item.parts
            case _:
                yield item if isinstance(item, Parameter | Call) else str(item)


class BayeswatchError(Exception):
    """The base of every error that bayeswatch raises on purpose."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(Message(arg) if isinstance(arg, Template) else arg for arg in args))

    @property
    def message(self) -> Message:
        """The text of the error, with its references to parameters."""
        return Message(*self.args)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the message refers to."""
        return tuple(dict.fromkeys(part.name for part in self.message.parts if isinstance(part, Parameter)))

    def __str__(self) -> str:
        return str(self.message)


class InvalidNetwork(BayeswatchError, ValueError):
    """A network, rule or monitor is invalid."""

    @property
    def faults(self) -> tuple[str, ...]:
        """One message for each error that was found."""
        return self.args

    @property
    def message(self) -> Message:
        if len(self.args) == 1:
            return Message(*self.args)
        return Message(f"the network has {len(self.args)} faults:", *(t"\n- {error}" for error in self.args))


class InvalidEvidence(BayeswatchError, ValueError):
    """A query names a variable, state or option that does not exist, or has an invalid value."""


class AmbiguousOutcome(InvalidEvidence):
    """A query names no state of a target that has no default outcome. `example` shows the caller how to name one."""

    def __init__(self, reason: str, variable: str, state: str, example: str) -> None:
        super().__init__(reason, variable, state, example)
        self.reason, self.variable, self.state, self.example = reason, variable, state, example

    @property
    def message(self) -> Message:
        return Message(t"{self.reason}, so name the state that you mean, as in {self.example}")


class ImpossibleEvidence(BayeswatchError):
    """The evidence has probability zero.

    Attributes:
        conflict: A minimal subset of the evidence that is impossible by itself.
    """

    def __init__(self, message: str | Template, conflict: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.conflict = tuple(conflict)


class InvalidData(BayeswatchError, ValueError):
    """A table of cases or a time series cannot be used."""


class FormatError(BayeswatchError):
    """A network file cannot be read or written."""


class TooComplex(BayeswatchError):
    """The work or memory that a request needs is above a limit in `bayeswatch.limits`."""


class ServiceError(BayeswatchError):
    """The service cannot start or be reached, rejects a call, or has no network with the requested id."""


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Quote the first `max_count` names, separated by commas."""
    quoted = [repr(name) for name in islice(names, max_count + 1)]
    return ", ".join([*quoted[:max_count], "…"] if len(quoted) > max_count else quoted)


def suggest_name(name: object, valid_names: Iterable[str]) -> str:
    """Return the hint for an unknown `name`: the nearest of `valid_names`, or else a list of them."""
    names_by_key = {choice.casefold(): choice for choice in valid_names}
    # Matching costs the product of the lengths, and no typo is longer than this.
    nearest = get_close_matches(str(name).strip().casefold()[:100], names_by_key, n=1)
    if nearest:
        return f"did you mean {names_by_key[nearest[0]]!r}?"
    return f"choose from {format_names(names_by_key.values())}"
