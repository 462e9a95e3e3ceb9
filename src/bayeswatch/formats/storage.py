"""Loading and saving networks, as files or as bytes, in the format that an extension selects."""

import os
from collections.abc import Callable
from io import BytesIO, Reader
from pathlib import Path
from typing import Any, Protocol, overload
lazy import logging
lazy from compression import gzip, zlib

from bayeswatch import limits
from bayeswatch.errors import Argument, FormatError
from bayeswatch.file_io import write_atomically
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formatting import join_words
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.network import Network
from bayeswatch.model.validation import ValidationErrors
lazy from bayeswatch.formats import bif, genie, hugin, netica, uai, xmlbif
lazy from bayeswatch.formats.hugin import oobn
lazy from bayeswatch.formats.native import json, yaml
lazy from bayeswatch.formats.wire import network as wire_network


class FormatModule(Protocol):
    """The two functions that the module of a format defines."""

    def read_network(self, content: bytes, errors: ValidationErrors) -> AnyNetwork:
        """Parse decompressed, non-empty `content`. Raise `FormatError` for bad syntax; add other errors to `errors`."""

    def write_network(self, net: AnyNetwork) -> bytes:
        """Return the content of the file, or raise `FormatError` if the format cannot represent `net`."""


FORMATS: dict[str, Callable[[], FormatModule]] = {
    "yaml": lambda: yaml,
    "yml": lambda: yaml,
    "json": lambda: json,
    "pb": lambda: wire_network,
    "net": lambda: hugin,
    "oobn": lambda: oobn,
    "xdsl": lambda: genie,
    "dne": lambda: netica,
    "dnet": lambda: netica,
    "bif": lambda: bif,
    "xml": lambda: xmlbif,
    "xmlbif": lambda: xmlbif,
    "bifxml": lambda: xmlbif,
    "uai": lambda: uai,
}
"""The module of each extension. The lambda leaves its lazy import unresolved until the format is used."""

GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 2**20
_REPAIR_ARGUMENT = Argument("repair", True)
_NETWORK_TYPES = {Network: "a static network", DynamicNetwork: "a dynamic network"}


# Nearly every file has a static network. `Network | Any` type-checks as one, and still allows an `isinstance` test.
@overload
def load(path: str | os.PathLike[str], repair: bool = False) -> Network | Any: ...
@overload
def load[T: (Network, DynamicNetwork)](path: str | os.PathLike[str], repair: bool = False, *, expect: type[T]) -> T: ...
def load(path: str | os.PathLike[str], repair: bool = False, *, expect: type | None = None) -> Any:
    """Read a network from a file, in the format that its extension selects.

    The native formats are .yaml, .json and .pb. Those of other tools are .net and .oobn (Hugin), .xdsl (GeNIe),
    .dne (Netica), .bif, .xml (XMLBIF) and .uai.

    Args:
        path: The file, which may be compressed with gzip and have .gz after its extension.
        repair: Whether to clip negative CPT entries, renormalise rows and keep the last of a duplicate state. Each
            change is logged as a warning and listed in `net.repairs`.
        expect: `Network` or `DynamicNetwork`, to reject a file of the other type.

    Returns:
        A `Network`, or a `DynamicNetwork` if the file defines a dynamic Bayesian network.

    Raises:
        FormatError: The file cannot be opened, is malformed, exceeds a size limit or is not of the type `expect`.
        InvalidNetwork: The network is invalid, as when a CPT row does not sum to 1 or the graph has a cycle.
        TooComplex: A table or the network has more cells than `bayeswatch.limits` allows.
    """
    file, errors = _validate_path(path), ValidationErrors(repair, _REPAIR_ARGUMENT)
    try:
        with file.open("rb") as stream:
            return parse_with_errors(_read_within_limit(stream), infer_format(file), errors, expect)
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from error
    except FormatError as error:
        raise FormatError(t"cannot read {file}: {error}") from None


def save(net: Network | DynamicNetwork, path: str | os.PathLike[str]) -> None:
    """Write a network to a file, in the format that its extension selects. The file is replaced atomically.

    Args:
        net: The network.
        path: The file, with any extension that `load` reads except Netica's. Add .gz to compress it.

    Raises:
        FormatError: The file cannot be written, would be too large to load, or has a format that cannot represent
            `net`. The message names each variable that the format cannot represent.
    """
    file = _validate_path(path)
    try:
        content = serialise(net, infer_format(file))
        if file.name.lower().endswith(".gz"):
            content = gzip.compress(content, compresslevel=6, mtime=0)
        with write_atomically(file) as temporary:
            temporary.write_bytes(content)
    except OSError as error:
        raise FormatError(f"cannot write {file}: {error.strerror}") from error
    except FormatError as error:
        raise FormatError(t"cannot write {file}: {error}") from None


@overload
def parse(content: bytes, format: str, repair: bool = False) -> Network | Any: ...
@overload
def parse[T: (Network, DynamicNetwork)](content: bytes, format: str, repair: bool = False, *, expect: type[T]) -> T: ...
def parse(content: bytes, format: str, repair: bool = False, *, expect: type | None = None) -> Any:
    """Read a network from bytes, as `load` does from a file.

    Args:
        content: The content of a network file, which may be compressed with gzip.
        format: An extension, such as "yaml".
        repair: Whether to repair the errors that `load` can repair.
        expect: `Network` or `DynamicNetwork`, to reject content of the other type.

    Returns:
        A `Network`, or a `DynamicNetwork` if `content` defines a dynamic Bayesian network.

    Raises:
        FormatError: `format` is unknown, or `content` is malformed, too large or not of the type `expect`.
        InvalidNetwork: The network is invalid.
        TooComplex: A table or the network has more cells than `bayeswatch.limits` allows.
    """
    return parse_with_errors(content, format, ValidationErrors(repair, _REPAIR_ARGUMENT), expect)


def parse_with_errors(content: bytes, format: str, errors: ValidationErrors, expect: type | None = None) -> AnyNetwork:
    """Parse as `parse` does. `errors` has the `repair` flag, and the name that the caller's interface gives it."""
    module = _get_format_module(format)
    if expect not in (None, *_NETWORK_TYPES):
        raise FormatError(f"expect must be Network or DynamicNetwork, got {expect!r}")
    if content.startswith(GZIP_MAGIC):
        content = _decompress_gzip(content)
    _check_file_size(len(content))
    if not content:
        raise FormatError("it is empty, so it is not a bayeswatch network or another tool's model")
    try:
        net = module.read_network(content, errors)
    except UnicodeError as error:
        raise FormatError(str(error)) from None
    if expect is not None and not isinstance(net, expect):
        raise FormatError(f"it contains {_NETWORK_TYPES[type(net)]}, but {_NETWORK_TYPES[expect]} is required here")
    for change in net.repairs:
        logging.getLogger("bayeswatch").warning("repaired: %s", change)
    return net


def serialise(net: Network | DynamicNetwork, format: str) -> bytes:
    """Return the bytes that `save` would write, uncompressed.

    Args:
        net: The network.
        format: An extension, such as "yaml".

    Returns:
        The content of the file.

    Raises:
        FormatError: `format` is unknown or cannot represent `net`, or the content would be too large to load.
    """
    if not isinstance(net, Network | DynamicNetwork):
        raise FormatError(f"only a Network can be saved, got {type(net).__name__}")
    try:
        content = _get_format_module(format).write_network(net)
    except UnicodeEncodeError as error:
        raise FormatError(f"the network contains {error.object[error.start]!r}, which is not a character") from None
    _check_file_size(len(content))
    return content


def infer_format(path: Path) -> str:
    """Return the extension of `path` in lower case, without the dot and without a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix.removeprefix(".")


def _validate_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FormatError(f"expected the path of a network file, got {path!r}")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on a name like "~draft.yaml")


def _get_format_module(format: str) -> FormatModule:
    if import_module := FORMATS.get(format.lower().removeprefix(".")):
        return import_module()
    message = f"there is no format {format!r}" if format else "no extension names the format"
    raise FormatError(f"{message}; use {join_words([f'.{extension}' for extension in FORMATS], 'or')}")


def _decompress_gzip(content: bytes) -> bytes:
    try:
        return _read_within_limit(gzip.open(BytesIO(content)))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"its gzip compression is corrupt or truncated ({error})") from None


def _read_within_limit(stream: Reader[bytes]) -> bytes:
    content = BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        content.write(chunk)
        _check_file_size(content.tell())
    return content.getvalue()


def _check_file_size(byte_count: int) -> None:
    if byte_count > limits.MAX_FILE_BYTES:
        raise FormatError(f"it is larger than {limits.MAX_FILE_BYTES:,} bytes uncompressed (limits.MAX_FILE_BYTES)")
