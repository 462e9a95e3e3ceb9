"""Hugin's .oobn format: the NET language, with the network in a class."""

from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.hugin import writer
from bayeswatch.formats.hugin.reader import read_network

__all__ = ["read_network", "write_network"]


def write_network(net: AnyNetwork) -> bytes:
    return writer.write_network(net, as_class=True)
