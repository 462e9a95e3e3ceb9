"""Anomaly detectors for time series. This package does not depend on networks."""

from bayeswatch.anomaly_detection import detectors

__all__ = ["detectors"]
