"""The base classes of a custom conditional independence test."""

from bayeswatch.learning.independence.base import Outcomes, Test, Tester

__all__ = ["Outcomes", "Test", "Tester"]
