"""Early rejection of networks and requests that would take too much time or memory."""

import gzip
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from pydantic_core import to_json

from bayeswatch import limits
from bayeswatch.errors import TooComplex, format_names
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.storage import GZIP_MAGIC
from bayeswatch.model.network import Network
from bayeswatch.progress import check_cancelled
from bayeswatch.service.errors import TooLarge

# The cost of sampling one variable, in multiplications.
_WORK_PER_SAMPLED_VALUE = 20
# Lists, objects and fields. Each takes a few bytes to send, and a hundred times that as a Python object.
_MAX_JSON_ELEMENTS = 100_000
_BYTES_PER_NUMBER = 24


def measure_uncompressed_size(content: bytes, limit: int) -> int:
    """Return the decompressed size of `content`, in constant memory. Counting stops soon after `limit`."""
    if not content.startswith(GZIP_MAGIC):
        return len(content)
    size = 0
    # The parser reports a corrupt stream later.
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.GzipFile(fileobj=BytesIO(content)) as stream:
        while size <= limit and (chunk := stream.read1(2**16)):
            check_cancelled()
            size += len(chunk)
    return size


def check_request_size(content: bytes) -> None:
    if len(content) > limits.MAX_QUESTION_BYTES:
        raise TooLarge(f"the request has {len(content):,} bytes, and the limit is {limits.MAX_QUESTION_BYTES:,}")
    if len(content) > _MAX_JSON_ELEMENTS and sum(map(content.count, b"[{:")) > _MAX_JSON_ELEMENTS:
        # Delimiters inside strings, such as the colons of times, do not count.
        characters = np.frombuffer(content.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
        is_quoted = np.logical_xor.accumulate(characters == ord('"'))
        if sum(np.count_nonzero((characters == delimiter) & ~is_quoted) for delimiter in b"[{:") > _MAX_JSON_ELEMENTS:
            raise TooLarge(f"the request has more than the limit of {_MAX_JSON_ELEMENTS:,} lists, objects and fields")


def check_entry_count(count: int, field: str) -> None:
    if count > _MAX_JSON_ELEMENTS:
        raise TooLarge(f"the query has {count:,} entries in {field}, and the limit is {_MAX_JSON_ELEMENTS:,}")


def count_output_columns(net: AnyNetwork, targets: Iterable[str]) -> int:
    """Return the number of probabilities, means, standard deviations and quantities that `targets` have per row."""
    return sum(1 if name in net.quantities else len(net.states(name)) or 2 for name in dict.fromkeys(targets))


def count_row_values(net: Network, names: Iterable[str]) -> int:
    """Return the size of a row of states or values of `names`. A long state counts as several numbers."""
    state_bytes = (max((len(to_json(state)) for state in net.states(name)), default=0) for name in names)
    return sum(1 + byte_count // _BYTES_PER_NUMBER for byte_count in state_bytes)


def check_response_size(value_count: int, hint: str) -> None:
    if value_count > limits.MAX_REPLY_CELLS:
        raise TooComplex(f"the response would exceed the limit of {limits.MAX_REPLY_CELLS:,} numbers; {hint}")


def check_explanation_size(net: Network, targets: Iterable[str], include_list: Collection[str]) -> None:
    value_count = count_output_columns(net, targets) * len(include_list or net.variables)
    check_response_size(value_count, "explain fewer targets, or give an include_list")


def check_sampling_work(value_count: int) -> None:
    if value_count * _WORK_PER_SAMPLED_VALUE > limits.MAX_WORK:
        limit = limits.MAX_WORK / _WORK_PER_SAMPLED_VALUE
        raise TooComplex(f"that takes more than the limit of {limit:.1e} sampled values; request fewer samples")


@dataclass(frozen=True)
class ComplexityLimits:
    """Optional limits on a new network, in addition to those on size and work, which always apply."""

    max_nodes: int | None = None
    max_states: int | None = None
    max_parents: int | None = None

    def check_network(self, net: Network) -> None:
        violations = []
        if self.max_nodes is not None and len(net.variables) > self.max_nodes:
            violations.append(f"it has {len(net.variables):,} variables, and --max-nodes is {self.max_nodes:,}")
        checks = ("states", self.max_states, net.states), ("parents", self.max_parents, net.parents)
        for noun, limit, get_items in checks:
            if limit is not None and (names := [name for name in net.variables if len(get_items(name)) > limit]):
                violations.append(f"--max-{noun} is {limit:,}, and there are more {noun} for {format_names(names)}")
        if violations:
            raise TooComplex(f"the network is too complex for this server: {'; '.join(violations)}")
