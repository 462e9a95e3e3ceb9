"""The parameters that a detector estimates from a history, as serialisable data."""

from collections.abc import Sequence
from typing import NamedTuple

from bayeswatch.anomaly_detection import parameter_validation as validation
from bayeswatch.anomaly_detection.parameter_validation import FieldValidator, accept_list, accept_number


class FittedParameters(NamedTuple):
    """The `low` and `high` limits on a detector's scores (None for no limit), and the model behind the scores."""

    low: float | None = None
    high: float | None = None
    centre: float | None = None
    """Autoregression: subtracted from every value first, which preserves the precision of large values."""
    intercept: float | None = None
    weights: tuple[float, ...] = ()
    """Autoregression: the coefficient of each lag, shortest lag first."""
    pattern: tuple[float | None, ...] = ()
    """Seasonal: the mean of each phase, or None for a phase that the history lacks."""
    origin: float | None = None
    """Seasonal: a time of the first phase, in seconds."""
    step: float | None = None
    """Seasonal: the seconds from one phase to the next."""
    utc_offset: float | None = None
    """Seasonal: the UTC offset in seconds at `origin`, if the phases follow the local clock."""
    timezone: str | None = None
    """Seasonal: the name of the history's time zone, for later readings that are in UTC."""

    def to_dict(self) -> dict[str, object]:
        fields = self._asdict().items()
        return {name: validation.to_jsonable(value) for name, value in fields if value not in (None, ())}


_FIELD_VALIDATORS = {
    **dict.fromkeys(("low", "high", "centre", "intercept", "origin", "utc_offset"), accept_number()),
    "timezone": validation.TIME_ZONE,
    "weights": accept_list(accept_number()),
    "pattern": accept_list(validation.accept_optional(accept_number())),
    "step": accept_number("a number of seconds > 0", lambda step: step > 0),
}


def build_fitted_validator(detector_name: str, required: Sequence[str], optional: Sequence[str]) -> FieldValidator:
    """Return the validator of a detector's `learnt`, which a file holds as a mapping with these keys."""
    owner = f"{detector_name}'s learnt"

    def convert_value(value: object) -> FittedParameters:
        raw_values = value.to_dict() if isinstance(value, FittedParameters) else value
        fields = validation.validate_keys(owner, raw_values, [*required, *optional], list(required))
        fitted = FittedParameters(**validation.validate_fields(owner, fields, _FIELD_VALIDATORS))
        validation.validate_order(owner, "low", fitted.low, "high", fitted.high)
        return fitted

    return validation.accept_optional(FieldValidator("the result of fit", convert_value))
