"""Hugin's NET language."""

from bayeswatch.formats.hugin.reader import read_network
from bayeswatch.formats.hugin.writer import write_network

__all__ = ["read_network", "write_network"]
