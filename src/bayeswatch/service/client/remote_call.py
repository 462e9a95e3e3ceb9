"""One call of an operation on the service."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter
lazy import pandas as pd

from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.errors import ServiceError
from bayeswatch.inference.anomalies import Anomalies
from bayeswatch.model.variable import Variable
from bayeswatch.model.verdict import FlaggedReading, Verdict
from bayeswatch.operations.operation import Operation, ParameterKind
from bayeswatch.service.api.responses import NetworkOutline, VerdictResponse, build_response_adapter
from bayeswatch.service.client.request_builder import encode_argument, read_series_argument


class RemoteVerdict(Verdict):
    """A `Verdict` from the service. It names detectors by their kinds, and has no `detections`."""

    _response: VerdictResponse
    _readings: Readings

    def __init__(self, variable: str, response: VerdictResponse, readings: Readings) -> None:
        flags, latest = np.zeros(response.readings, np.bool_), response.latest
        flags[response.flagged] = True
        fields = vars(self)  # The dataclass is frozen.
        fields |= vars(response) | {name: tuple(getattr(response, name)) for name in ("fired", "quiet", "undecided")}
        fields |= {"variable": variable, "flags": flags, "_response": response, "_readings": readings}
        fields["latest"] = latest and FlaggedReading(latest.position, latest.value, readings.time_at(latest.position))

    @property
    def readings(self) -> Readings:
        return self._readings

    @property
    def timeline(self) -> TimeSeries:
        """The readings without resampling, since the monitor's grid stays on the service."""
        return TimeSeries(self._readings)

    def to_dict(self) -> dict[str, Any]:
        return self._response.model_dump()

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._readings.to_columns() | {"flagged": self.flags})


@dataclass(eq=False)
class RemoteCall:
    """The request of one call. A result keeps it to fetch its deferred parts."""

    operation: Operation
    send_request: Callable[..., Any]
    """Takes the name of the operation, the fields, the response's adapter and the validation context."""
    fetch_outline: Callable[[], NetworkOutline]
    fields: dict[str, Any] = field(default_factory=dict)
    """The arguments in their JSON form."""
    local_arguments: dict[str, Any] = field(default_factory=dict)
    """`data`, and the options for reading it."""
    series: dict[str, Any] = field(default_factory=dict)

    def add_arguments(self, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            parameter = self.operation.parameters.get(name)
            if parameter is None or parameter.kind is ParameterKind.TABLE:
                self.local_arguments[name] = value
                continue
            if parameter.kind is ParameterKind.SERIES:
                value = self.series = read_series_argument(value)
            self.fields[name] = encode_argument(parameter, value)

    def fetch_response(self, adapter: TypeAdapter[Any] | None = None, **overrides: Any) -> Any:
        """Send the request with `overrides` in place of its fields, and return the parsed response."""
        adapter, context = adapter or build_response_adapter(self.operation), {"load_verdict": self._load_verdict}
        return self.send_request(self.operation.name, self.fields | overrides, adapter, context)

    def fetch_variables(self) -> list[Variable]:
        return [variable.to_variable() for variable in self.fetch_outline().variables]

    def load_anomalies(self, verdicts: Mapping[str, VerdictResponse]) -> Anomalies:
        return Anomalies({name: self._load_verdict(name, verdict) for name, verdict in verdicts.items()})

    def _load_verdict(self, name: str, verdict: object) -> Verdict:
        return RemoteVerdict(name, VerdictResponse.model_validate(verdict), self.series[name])

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled result has no connection."""
        return _DetachedCall, ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _DetachedCall:
    def fetch_response(self, **_: object) -> None:
        raise ServiceError("this part of the result stayed on the service when the result was pickled; repeat the call")
