"""The result of running one detector on a series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
lazy import pandas as pd

from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.formatting import TabularResult


@dataclass(frozen=True, eq=False, repr=False)
class Detection(TabularResult):
    """The result of `Detector.detect`, with one entry per reading in input order. It prints the flagged readings.

    Attributes:
        readings: The series.
        flags: Whether each reading is anomalous. It is False where the reading is undecided.
        decided: Whether each reading was evaluated. A reading is undecided if it is missing or has no full window.
        scores: The signed quantity that was compared with the limits, or NaN where the reading is undecided.
    """

    readings: Readings
    flags: BoolArray
    decided: BoolArray
    scores: FloatArray

    def to_frame(self) -> pd.DataFrame:
        """Return all readings with their results.

        Returns:
            A frame with the columns `time` (if the readings have times), `value`, `score`, `decided` and `flagged`.
        """
        columns = {"score": self.scores, "decided": self.decided, "flagged": self.flags}
        return pd.DataFrame(self.readings.to_columns() | columns)

    def _get_header(self) -> Sequence[str]:
        return ("position", "value", "score") if self.readings.times is None else ("position", "time", "value", "score")

    def _get_rows(self) -> Iterator[Sequence[object]]:
        for position in np.flatnonzero(self.flags).tolist():
            time = () if self.readings.times is None else (str(self.readings.time_at(position)),)
            yield position, *time, self.readings.values.item(position), self.scores.item(position)

    def _count_rows(self) -> int:
        return int(np.count_nonzero(self.flags))

    def _get_note(self) -> str:
        flagged, undecided = np.count_nonzero(self.flags), np.count_nonzero(~self.decided)
        return f"{flagged:,} of {len(self.flags):,} readings flagged, {undecided:,} undecided"
