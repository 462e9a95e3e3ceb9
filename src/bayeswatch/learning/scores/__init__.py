"""Scores with parameters, and the base classes of a custom score."""

from bayeswatch.learning.scores.base import Score, Scorer
from bayeswatch.learning.scores.registry import K2, BDeu, BGe, HeldOut, Penalised

__all__ = ["K2", "BDeu", "BGe", "HeldOut", "Penalised", "Score", "Scorer"]
