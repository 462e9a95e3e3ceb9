"""Decoding of `Timeval` series: 32-bit values, each with the seconds since the previous one."""

import numpy as np
from numpy.typing import NDArray

from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidData
from bayeswatch.formats.wire.float32 import to_shortest_decimals
from bayeswatch.formats.wire.messages import Message
from bayeswatch.jit import kernel

_INTERVAL_PRECISION = 2.0**-23
_FIELD_BYTES = 5  # A tag, then a 32-bit float.


def read_timevals(series: Message) -> Readings:
    # A Python object per reading would cost more than the detectors do. Once re-encoded, each has a known layout.
    stripped = type(series)()
    stripped.CopyFrom(series)
    stripped.ClearField("var_num")
    stripped.DiscardUnknownFields()
    fields = np.zeros((2, len(stripped.timevals), 4), np.uint8)
    _extract_fields(np.frombuffer(stripped.SerializeToString(), np.uint8), fields)
    values, intervals = to_shortest_decimals(fields.view("<f4").ravel()).reshape(2, -1)
    if not (finite := np.isfinite(intervals)).all():
        raise InvalidData(f"the interval at position {finite.argmin()} is not a finite number")
    if not intervals.all():
        last_nonzero = np.maximum.accumulate(np.where(intervals != 0, np.arange(1, len(intervals) + 1), 0))
        intervals = np.concatenate(([1.0], intervals))[last_nonzero]
    times = intervals.cumsum()
    if intervals[1:].min(initial=0) < 0:
        _align_duplicate_times(values, times, np.abs(intervals[1:]))
    return Readings(values, times)


@kernel
def _extract_fields(encoded: NDArray[np.uint8], fields: NDArray[np.uint8]) -> None:
    """Copy each reading's value and interval to `fields`. A reading is a tag, a length and its non-zero fields."""
    start = 0
    for reading in range(fields.shape[1]):
        end = start + 2 + encoded[start + 1]
        for offset in range(start + 2, end, _FIELD_BYTES):
            for byte in range(4):
                fields[(encoded[offset] >> 3) - 1, reading, byte] = encoded[offset + 1 + byte]
        start = end


def _align_duplicate_times(values: FloatArray, times: FloatArray, absolute_intervals: FloatArray) -> None:
    """Give all copies of a duplicated reading the same time, so that it counts once.

    Their times differ by the 32-bit rounding error of the intervals between them, which is the tolerance here.
    """
    order = np.lexsort((times, values))
    cumulative_intervals = np.concatenate(([0.0], absolute_intervals.cumsum()))[order]
    same_value = values[order][1:] == values[order][:-1]
    same_time = np.diff(times[order]) <= _INTERVAL_PRECISION * np.abs(np.diff(cumulative_intervals))
    is_new = np.concatenate(([True], ~(same_value & same_time)))
    earliest_sent = np.minimum.reduceat(order, np.flatnonzero(is_new))
    times[order] = times[earliest_sent][is_new.cumsum() - 1]
