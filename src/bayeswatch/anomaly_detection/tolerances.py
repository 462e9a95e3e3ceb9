"""The tolerance for floating-point rounding error."""

ROUNDING_TOLERANCE = 2.0**-50
"""Four units in the last place. Numbers whose relative difference is smaller differ only by rounding error."""
