"""Parsing a protobuf message or a network file into a network that can be queried by name or by number."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from bayeswatch.caching import cached_property
from bayeswatch.errors import FormatError, InvalidEvidence
from bayeswatch.formats import storage
from bayeswatch.formats.capabilities import AnyNetwork, get_template
from bayeswatch.formats.wire.messages import BayesianNetwork, decode_message
from bayeswatch.formats.wire.network import decode_network
from bayeswatch.inference.compiled_network import compile_network
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.network import Network
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.service.store.base import PROTOBUF_FORMAT, StoredNetwork

_logger = logging.getLogger(__package__)
_BYTES_PER_CELL = 16  # The engine keeps a copy of each table.
_BYTES_PER_VARIABLE = 3000
_MAX_INLINE_LAGS = 32
_REPAIR_ARGUMENT = "`bayeswatch serve --repair`"


@dataclass(frozen=True, eq=False)
class LoadedNetwork:
    net: AnyNetwork
    state_codes: Sequence[Sequence[int]]
    """For each variable, the index in `net` of each state number of the wire protocol."""
    size_bytes: int
    """The estimated memory use, excluding query plans."""
    is_small: bool
    """Whether the network has a precompiled full-network plan, which gives every posterior under any evidence."""

    @classmethod
    def from_network(cls, net: AnyNetwork, state_codes: Sequence[Sequence[int]] | None = None) -> Self:
        nodes = get_template(net).nodes.values()
        cell_count = sum(array.size for node in nodes for array in node.distribution.arrays)
        codes = state_codes or [range(len(node.variable.states)) for node in nodes]
        is_discrete = isinstance(net, Network) and not (net.continuous or net.utilities or net.decisions)
        is_small = is_discrete and compile_network(get_template(net)).full_network_plan is not None
        return cls(net, codes, _BYTES_PER_CELL * cell_count + _BYTES_PER_VARIABLE * len(nodes), is_small)

    @property
    def static_network(self) -> Network:
        if isinstance(self.net, DynamicNetwork):
            raise InvalidEvidence("this is a dynamic network; query it with track")
        return self.net

    @cached_property
    def inexpensive_monitors(self) -> frozenset[str]:
        """The variables whose monitor is cheap on a short series: it does not resample, and has few lags."""
        return frozenset(
            name
            for name, monitor in get_template(self.net).monitors.items()
            if monitor.every is None
            and all(getattr(detector, "n_steps", 0) <= _MAX_INLINE_LAGS for detector in monitor.detectors)
        )


def load_network(stored: StoredNetwork, size_bytes: int) -> LoadedNetwork:
    """Parse `stored`, whose content has `size_bytes` when uncompressed."""
    loaded = _parse_network(*stored)
    return replace(loaded, size_bytes=max(loaded.size_bytes, size_bytes))  # Names and descriptions may be long.


def _parse_network(content: bytes, format: str, repair: bool) -> LoadedNetwork:
    errors = ValidationErrors(repair, _REPAIR_ARGUMENT)
    if format != PROTOBUF_FORMAT:
        return LoadedNetwork.from_network(storage.parse_with_errors(content, format, errors))
    message = decode_message(BayesianNetwork, content)
    if message.document:
        if len(message.ListFields()) > 1:
            raise FormatError("a network is either a document, or distributions, tables and anomalies, not both")
        if message.document.startswith(storage.GZIP_MAGIC):
            raise FormatError("a document must be plain JSON; gRPC can compress the whole call")
        return LoadedNetwork.from_network(storage.parse_with_errors(message.document, "json", errors))
    loaded = LoadedNetwork.from_network(*decode_network(message, errors))
    for repair_description in loaded.net.repairs:
        _logger.warning("repaired: %s", repair_description.replace("\n", " "))
    return loaded
