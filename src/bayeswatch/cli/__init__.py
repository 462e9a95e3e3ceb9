"""The command line: parse arguments, call the library, print.

`command_builder` derives a command from each entry of the table of operations. `query_commands` and `table_commands`
customise the output of some of those, and the other modules define the commands that are not operations.
"""

import atexit
import gc
import logging
import os
import sys
import warnings
from typing import Any

from typer import Typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command, get_group

from bayeswatch.cli import query_commands, table_commands
from bayeswatch.cli.command_builder import build_callback
from bayeswatch.cli.demo_command import run_demo
from bayeswatch.cli.error_messages import render_message
from bayeswatch.cli.learning_commands import fit_network, learn_network
from bayeswatch.cli.network_commands import check_network, convert_network
from bayeswatch.cli.output import print_stderr
from bayeswatch.cli.plot_commands import draw_network, view_network
from bayeswatch.cli.serve_command import run_service
from bayeswatch.errors import BayeswatchError
from bayeswatch.operations.table import OPERATIONS

_PRESENTERS = query_commands.PRESENTERS | table_commands.PRESENTERS
_SETTINGS: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}


class _CommandGroup(TyperGroup):
    """Lists every operation, but builds only the command that is run, since that imports the operation's function."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._operations = {operation.command_name: operation for operation in OPERATIONS.values()}
        for name, operation in self._operations.items():
            self.add_command(TyperCommand(name, help=operation.summary))

    def build_command(self, name: str) -> Any:
        if (operation := self._operations.get(name)) is None:
            return self.commands[name]
        command_app = Typer(**_SETTINGS)
        command_app.command(name, help=operation.summary)(build_callback(operation, _PRESENTERS.get(operation.name)))
        return get_command(command_app)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, remaining_args = super().resolve_command(ctx, args)
        return name, name and self.build_command(name), remaining_args


app = Typer(
    cls=_CommandGroup,
    help="Exact Bayesian networks from rules and readings. NETWORK is a file, or example:NAME such as example:covid.",
    no_args_is_help=True,
    **_SETTINGS,
)
app.command("demo")(run_demo)
app.command("check")(check_network)
app.command("fit")(fit_network)
app.command("learn")(learn_network)
app.command("convert")(convert_network)
app.command("draw")(draw_network)
app.command("view")(view_network)
app.command("serve")(run_service)


def _format_message(message: object) -> str:
    group: Any = get_group(app)
    command_name = "".join(sys.argv[1:2])
    parameters = group.build_command(command_name).params if command_name in group.commands else ()
    return render_message(message, [name for parameter in parameters for name in parameter.opts])


def main() -> None:
    # Imports allocate many objects and no garbage. Collecting them, repeatedly and at exit, takes a fifth of a run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Idle BLAS threads would spin and compete with the engine's. OpenBLAS reads this when NumPy is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bayeswatch.jit").setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: print_stderr(f"warning: {_format_message(message)}")
    try:
        app(prog_name="bayeswatch")
    except BayeswatchError as error:
        print_stderr(f"error: {_format_message(error)}")
        sys.exit(1)
