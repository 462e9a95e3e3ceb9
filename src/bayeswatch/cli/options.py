"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Context, Option

import bayeswatch as bw
from bayeswatch.errors import InvalidEvidence, ServiceError

Repeated = list[str] | None
"""The values of an option that may be given several times."""

_EVIDENCE_HELP = "A state or number; 1..2 for an interval; a,b for one of several states; a:0.8,b:0.2 for likelihoods."
_INTERVENTION_HELP = "Set by intervention; a:0.35,b:0.65 sets it at random."
_HEADER_HELP = "Whether the first row names the columns. If not, they are 1, 2, and so on."
_BINS_HELP = "N for every continuous column; COLUMN=N; or COLUMN=EDGE,EDGE,… with decimal points."
_PRIOR_HELP = "Pseudocounts in each new CPT (BDeu); 0 for maximum likelihood. Default: hierarchical back-off."
_EVERY_HELP = "A step's length (1D, 15min, 1) where rows skip steps; or row, for a step each."
_SCHEDULER_HELP = "A Dask scheduler, whose workers must see the data at the same path."
_OUTPUT_HELP = "A CSV, TSV or Parquet file. Without it, CSV on standard output."

NetworkFile = Annotated[str, Argument(metavar="NETWORK", help="A network file, or example:NAME.")]
Repair = Annotated[bool, Option("--repair", help="Repair invalid CPTs, and report each change.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
EvidenceOption = Annotated[Repeated, Option("--evidence", "-e", metavar="VARIABLE=STATE", help=_EVIDENCE_HELP)]
InterventionOption = Annotated[Repeated, Option("--do", metavar="VARIABLE=STATE", help=_INTERVENTION_HELP)]
Decimal = Annotated[str | None, Option("--decimal", help="The file's decimal mark, where it is ambiguous.")]
Encoding = Annotated[str | None, Option("--encoding", help="The file's encoding, such as cp1251 or shift_jis.")]
Separator = Annotated[str | None, Option("--separator", help="The character between cells, or tab or space.")]
Header = Annotated[bool | None, Option("--header/--no-header", help=_HEADER_HELP)]
Missing = Annotated[Repeated, Option("--missing", help="A further marker of a missing value.")]
Unknown = Annotated[str, Option("--unknown", help="For a value that is no state: raise, or missing.")]
Seed = Annotated[int | None, Option("--seed", help="Makes the result repeatable.")]
HoldOption = Annotated[Repeated, Option(metavar="VARIABLE=STATE", help="Hold a mediator constant.")]
TargetArgument = Annotated[str, Argument(metavar="TARGET[=STATE]", help="Without a state, its outcome or its mean.")]
MaxCount = Annotated[int | None, Option("--most", min=1, help="The number of entries. Default: 20; all with --json.")]
AsOf = Annotated[str | None, Option(metavar="TIME", help="The ISO 8601 time at which to run monitors. Default: now.")]
TimeFormat = Annotated[str | None, Option(metavar="FORMAT", help="The times' strptime format, as '%y/%m/%d %H:%M'.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help=_SCHEDULER_HELP)]
DataArgument = Annotated[Path, Argument(help="A CSV, TSV or Parquet file with a row per case, or a directory of them.")]
TableOutput = Annotated[Path | None, Option("--output", "-o", help=_OUTPUT_HELP)]
Prior = Annotated[float | None, Option(min=0, help=_PRIOR_HELP)]
Ignore = Annotated[Repeated, Option(metavar="COLUMN", help="A column to ignore.")]
Every = Annotated[str | None, Option(metavar="LENGTH", help=_EVERY_HELP)]


class TextFormatOptions(NamedTuple):
    """The options that state how a delimited text file is written. `_asdict()` gives the library's keywords."""

    encoding: Encoding = None
    separator: Separator = None
    header: Header = None
    decimal: Decimal = None


class DatasetOptions(NamedTuple):
    """The options with which `fit` and `learn` read their cases."""

    bins: Annotated[Repeated, Option(metavar="[COLUMN=]N", help=_BINS_HELP)] = None
    weights: Annotated[str | None, Option(metavar="COLUMN", help="The number of cases in each row.")] = None
    discrete: Annotated[Repeated, Option(metavar="COLUMN", help="Each of its values is a state.")] = None
    continuous: Annotated[Repeated, Option(metavar="COLUMN", help="Continuous, however few its values.")] = None
    ignore: Ignore = None
    missing: Missing = None
    sequence: Annotated[str | None, Option(metavar="COLUMN", help="Identifies each row's sequence.")] = None
    every: Every = None
    time_format: TimeFormat = None

    def to_arguments(self) -> dict[str, Any]:
        """Return the library's keyword arguments for the options that are given."""
        arguments = self._asdict() | {"bins": _parse_bins(self.bins)}
        arguments |= {"every": self.every or None, "time_format": self.time_format or None}
        return {name: value for name, value in arguments.items() if value is not None}


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each keyword-only parameter of `command` whose type is a named tuple by one option per field."""
    groups, parameters = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if hasattr(parameter.annotation, "_fields"):
            groups[name] = parameter.annotation
        parameters += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        command(**{name: group(*map(arguments.pop, group._fields)) for name, group in groups.items()}, **arguments)

    return set_signature(run_command, parameters)


def set_signature(command: Callable[..., None], parameters: Iterable[inspect.Parameter]) -> Callable[..., None]:
    """Declare `parameters` to Typer as those of `command`. A later one replaces an earlier one of the same name."""
    by_name = {parameter.name: parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters}
    vars(command)["__signature__"] = inspect.Signature(list(by_name.values()))
    return command


def load_network(name: str, repair: bool = False) -> bw.Network:
    return bw.example(name.removeprefix("example:")) if name.startswith("example:") else bw.load(name, repair=repair)


def connect_to_scheduler(context: Context, address: str | None) -> Any:
    """Return a Dask client that is closed when the command ends, or None if there is no `address`."""
    if address is None:
        return None
    if not address.strip():
        raise ServiceError("--scheduler needs an address, such as tcp://127.0.0.1:8786")
    try:
        from distributed import Client
    except ImportError:
        raise ServiceError('--scheduler needs Dask; in the project directory, run pip install ".[cluster]"') from None
    try:
        return context.with_resource(Client(address, set_as_default=False))  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise ServiceError(f"cannot reach the scheduler at {address}: {error}") from error


def _parse_bins(raw_values: list[str] | None) -> Any:
    bins: dict[str, Any] = {}
    for text in raw_values or ():
        name, _, value = text.rpartition("=")
        try:
            bins[name.strip()] = [float(edge) for edge in value.split(",")] if "," in value else int(value)
        except ValueError:
            raise InvalidEvidence(f"--bins {text} must have the form 5, age=5 or age=0,40,65,120") from None
    if "" in bins and len(bins) > 1:
        raise InvalidEvidence("give --bins once for all columns, or once for each with its name")
    return bins.get("", bins or None)
