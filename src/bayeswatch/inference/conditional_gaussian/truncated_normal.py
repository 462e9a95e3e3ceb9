"""Truncated normal distributions, for interval evidence on a continuous variable."""

from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.engine.gaussian.mixtures import MAX_LOG_DENSITY_DROP, compute_truncated_moments
from bayeswatch.engine.gaussian.posterior_moments import MEAN, POSTERIOR_SD
from bayeswatch.inference.evidence import Between


class TruncatedNormal(NamedTuple):
    """Normals truncated to one interval, each written `anchor + sd × t` as in `engine.gaussian.mixtures`."""

    anchors: FloatArray
    sds: FloatArray
    shapes: FloatArray
    """The tilt, lower bound and upper bound of each t."""
    point_log_probabilities: FloatArray
    """The log probability of the interval for each distribution whose sd is zero."""

    @classmethod
    def from_interval(cls, interval: Between, moments: FloatArray) -> TruncatedNormal:
        """Truncate the normal distributions whose `moments` have the columns `MEAN` and `POSTERIOR_SD`."""
        means, sds = moments[:, MEAN], moments[:, POSTERIOR_SD]
        anchors = np.clip(means, interval.low, interval.high)
        scales = np.where(sds > 0, sds, 1)
        tilts = (anchors - means) / scales
        cutoff = 2 * MAX_LOG_DENSITY_DROP / (np.hypot(tilts, np.sqrt(2 * MAX_LOG_DENSITY_DROP)) + np.abs(tilts))
        lows, highs = (interval.low - anchors) / scales, (interval.high - anchors) / scales
        shapes = np.column_stack([tilts, np.maximum(lows, -cutoff), np.minimum(highs, cutoff)])
        shapes[sds == 0] = 0, -1, 1
        return cls(anchors, sds, shapes, np.where(is_in_interval(interval, means), 0.0, -np.inf))

    def compute_log_probabilities(self) -> FloatArray:
        return np.where(self.sds > 0, compute_truncated_moments(self.shapes)[:, 0], self.point_log_probabilities)

    def sample_values(self, interval: Between, rng: np.random.Generator) -> FloatArray:
        """Sample each by rejection from a uniform. The acceptance rate is at least 1 / `MAX_LOG_DENSITY_DROP`."""
        samples, pending = np.empty(len(self.sds)), np.arange(len(self.sds))
        while len(pending):
            tilts, lows, highs = self.shapes[pending].T
            samples[pending] = t = rng.uniform(lows, highs)
            pending = pending[rng.standard_exponential(len(t)) < t * (tilts + 0.5 * t)]
        return np.clip(self.anchors + self.sds * samples, interval.low, np.nextafter(interval.high, -np.inf))


def is_in_interval(interval: Between, values: FloatArray) -> BoolArray:
    return (values >= interval.low) & (values < interval.high)
