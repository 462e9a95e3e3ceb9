"""Anomaly detectors for time series. Their parameters have the names and defaults of those in adtk."""

import reprlib
from collections.abc import Mapping

from bayeswatch.anomaly_detection.autoregression import Autoregression
from bayeswatch.anomaly_detection.base import Detector
from bayeswatch.anomaly_detection.ranges import GeneralizedESD, InterQuartileRange, Quantile, Threshold
from bayeswatch.anomaly_detection.result import Detection
from bayeswatch.anomaly_detection.seasonal import Seasonal
from bayeswatch.anomaly_detection.shifts import LevelShift, Persist, VolatilityShift
from bayeswatch.errors import InvalidNetwork, suggest_name

__all__ = [
    "KINDS",
    "Autoregression",
    "Detection",
    "Detector",
    "GeneralizedESD",
    "InterQuartileRange",
    "LevelShift",
    "Persist",
    "Quantile",
    "Seasonal",
    "Threshold",
    "VolatilityShift",
    "from_dict",
]

_RANGE_CLASSES = Threshold, Quantile, InterQuartileRange
_FENCED_CLASSES = LevelShift, VolatilityShift, Autoregression, Persist, Seasonal
KINDS: Mapping[str, type[Detector]] = {cls.kind: cls for cls in (*_RANGE_CLASSES, *_FENCED_CLASSES, GeneralizedESD)}
"""The detector classes, by their `kind` in files."""


def from_dict(mapping: object) -> Detector:
    """Create a detector from its serialised form.

    Args:
        mapping: The result of `Detector.to_dict`, or any mapping of "kind" and that detector's parameters, such as
            `{"kind": "level_shift", "window": 5}`.

    Returns:
        The detector.

    Raises:
        InvalidNetwork: The kind is absent or unknown, or a parameter is absent, unknown or invalid.
    """
    if not isinstance(mapping, Mapping) or "kind" not in mapping:
        expected = "a mapping with a 'kind', such as {kind: threshold, high: 100}"
        raise InvalidNetwork(f"a detector must be {expected}, got {reprlib.repr(mapping)}")
    kind = mapping["kind"]
    if not isinstance(kind, str) or kind not in KINDS:
        hint = suggest_name(kind if isinstance(kind, str) else reprlib.repr(kind), KINDS)
        raise InvalidNetwork(f"there is no detector of kind {reprlib.repr(kind)}; {hint}")
    return KINDS[kind].from_fields({key: value for key, value in mapping.items() if key != "kind"})
