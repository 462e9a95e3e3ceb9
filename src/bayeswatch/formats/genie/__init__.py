"""GeNIe's XDSL format."""

from bayeswatch.formats.genie.reader import read_network
from bayeswatch.formats.genie.writer import write_network

__all__ = ["read_network", "write_network"]
