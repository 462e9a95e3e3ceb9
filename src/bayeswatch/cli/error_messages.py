"""Rendering of the parameters and calls that a message refers to as options and commands."""

import shlex
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from bayeswatch.errors import Argument, Call, Message, Reference

_COMMANDS_BY_CALL = {
    "bw.decide(net).network": "the network that `decide --output` writes",
    "decide(net).network": "the network that `decide --output` writes",
    "bw.unroll(net, steps)": "`convert --steps`",
    "unroll()": "`convert --steps`",
    "track()": "`track`",
    "sample_sequences()": "`sample --steps`",
    "fit()": "`fit`",
    "impute()": "`impute`",
}
_NEGATED_OPTIONS = frozendict(time="--time none", header="--no-header", day_first="--month-first")


def render_message(message: object, options: Iterable[str]) -> str:
    """Return the text of an error or warning, with `every='1D'` as `--every 1D` if that is among `options`."""
    items = message.args if isinstance(message, Warning) else [message]
    return Message(*items).render(partial(_render_reference, frozenset(options)))


def _render_reference(options: frozenset[str], reference: Reference) -> str:
    if isinstance(reference, Call):
        return _COMMANDS_BY_CALL.get(reference.expression, reference.expression)
    option = "--" + reference.name.replace("_", "-")
    value: Any = reference.value if isinstance(reference, Argument) else ...
    if option not in options:
        return str(reference)
    if value is False:
        return _NEGATED_OPTIONS.get(reference.name, str(reference))
    if value is ... or value is True:
        return option
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{option} {shlex.quote(str(item))}" for item in items)
