"""Running a network's monitors on time series."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from bayeswatch.anomaly_detection.as_of import parse_as_of
from bayeswatch.anomaly_detection.readings import Readings, to_readings
from bayeswatch.errors import InvalidData, InvalidEvidence, format_names
from bayeswatch.inference.plain_data import Converter, PlainResult
from bayeswatch.model.network import Network, validate_network
from bayeswatch.model.verdict import Verdict
lazy from bayeswatch.data.series import read_series

_VERDICT_CONVERTER = Converter(
    lambda _: dict[str, dict[str, Any]],
    lambda verdicts: {name: verdict.to_dict() for name, verdict in verdicts.items()},
    # A serialised verdict omits the readings, so the caller that has them supplies `load_verdict`.
    lambda data, _, context: {name: context["load_verdict"](name, verdict) for name, verdict in data.items()},
)


@dataclass(frozen=True, eq=False, repr=False)
class Anomalies(PlainResult, Mapping[str, Verdict]):
    """A mapping from variable name to the `Verdict` of its monitor, for each variable that was given a series.

    Attributes:
        verdicts: The verdicts by variable name.
    """

    verdicts: Annotated[Mapping[str, Verdict], _VERDICT_CONVERTER]

    _columns = ("variable", "anomalous", "low", "high")

    def __getitem__(self, name: str) -> Verdict:
        return self.verdicts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.verdicts)

    def __len__(self) -> int:
        return len(self.verdicts)

    def _get_rows(self) -> Sequence[Sequence[object]]:
        return [(name, verdict.anomalous, verdict.low, verdict.high) for name, verdict in self.items()]

    def _get_note(self) -> str:
        return "\n".join(verdict.sentence for verdict in self.values())


NO_ANOMALIES = Anomalies({})


def detect_anomalies(net: Network, series: Mapping[str, Any], *, as_of: object = None) -> Anomalies:
    """Run each variable's monitor on its time series.

    Args:
        net: The network.
        series: Time series by variable name. Each is a sequence of values, `Readings`, a frame, or the path of a file.
        as_of: The time from which a monitor's `max_age` counts back, by default now. If it is given, later readings are
            ignored.

    Returns:
        The verdict for each series.

    Raises:
        InvalidEvidence: If a variable does not exist or has no monitor.
        InvalidData: If a series cannot be read.
    """
    if as_of is not None:
        parse_as_of(as_of)
    if not isinstance(series, Mapping):
        raise InvalidEvidence(f"series must map variables to their readings, got a {type(series).__name__}")
    verdicts = {}
    for name, readings in series.items():
        validate_network(net).node(name)
        if name not in net.monitors:
            hint = f"monitors watch {format_names(net.monitors)}" if net.monitors else "the network has none"
            raise InvalidEvidence(f"{name!r} has no monitor to read its series; {hint}")
        if readings is not None:
            verdicts[name] = net.monitors[name].check(parse_series(name, readings), name, as_of=as_of)
    return Anomalies(verdicts)


def parse_series(name: str, series: object) -> Readings:
    """Convert the series of variable `name` to `Readings`. A string is treated as a path."""
    try:
        has_labelled_rows = getattr(getattr(getattr(series, "index", None), "dtype", None), "kind", None) == "O"
        if isinstance(series, str | os.PathLike) or hasattr(series, "columns") or has_labelled_rows:
            return read_series(series)
        return to_readings(series)
    except InvalidData as error:
        raise InvalidData(t"the series of {name!r}: {error}") from None
