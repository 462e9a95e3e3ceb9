"""The options that name files of readings and say how to parse them."""

from typing import Annotated, Any, NamedTuple

from typer import Option

import bayeswatch as bw
from bayeswatch.cli.evidence_parsing import parse_assignments
from bayeswatch.cli.options import Decimal, Encoding, Header, Repeated, Separator, TimeFormat
from bayeswatch.errors import InvalidEvidence

_TIME_HELP = "The column of times, or none. Repeat it for a date and a time of day."
_SERIES_HELP = "Readings for a variable's monitor."


class SeriesOptions(NamedTuple):
    """The values of `--series` and of the options that parse its files."""

    series: Annotated[Repeated, Option("--series", "-s", metavar="VARIABLE=FILE", help=_SERIES_HELP)] = None
    column: Annotated[str | None, Option(help="The column of a series file that holds the readings.")] = None
    time: Annotated[Repeated, Option(metavar="COLUMN", help=_TIME_HELP)] = None
    time_format: TimeFormat = None
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="The order in 01/02/2026.")] = None
    where: Annotated[Repeated, Option(metavar="COLUMN=VALUE", help="Read only these rows of a series file.")] = None
    ignore: Annotated[Repeated, Option(metavar="COLUMN", help="A column of a series file to ignore.")] = None
    encoding: Encoding = None
    separator: Separator = None
    header: Header = None
    decimal: Decimal = None

    def read_files(self, net: bw.Network) -> dict[str, Any]:
        """Read each file of `--series`, by the name of its variable."""
        options = {name: value for name, value in self._asdict().items() if name != "series"}
        options["time"] = False if self.time == ["none"] else self.time or None
        options["where"] = dict(map(_parse_condition, self.where or ()))
        return {name: bw.read_series(path, **options) for name, path in parse_assignments(net, self.series).items()}


def _parse_condition(text: str) -> tuple[str, str]:
    column, separator, value = text.partition("=")
    if not separator:
        raise InvalidEvidence(f"--where must have the form COLUMN=VALUE, got {text!r}")
    return column.strip(), value.strip()
