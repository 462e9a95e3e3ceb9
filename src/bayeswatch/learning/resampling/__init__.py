"""Repeated learning on resampled data: bootstrap arc strengths and cross-validation."""
