"""Text decoding and atomic file writes, for every layer that accesses the disk."""

import codecs
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

lazy import chardet

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_ASCII_BYTES = bytes(range(128))


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, raising `UnicodeError` for anything else."""
    try:
        return "".join(decode_stream([content]))
    except UnicodeError as error:
        raise UnicodeError("it is not text in UTF-8, UTF-16 or Windows-1252") from error


def decode_stream(blocks: Iterable[bytes], encoding: str | None = None) -> Iterator[str]:
    """Decode the consecutive blocks of one file. Without `encoding`, its first non-ASCII block determines it."""
    blocks = iter(blocks)
    for block in blocks:
        if encoding is None and block.isascii():
            yield block.decode()
        else:
            head = block + next(blocks, b"")  # The first non-ASCII character may span two blocks.
            yield from codecs.iterdecode(chain([head], blocks), encoding or _detect_encoding(head))


def _detect_encoding(content: bytes) -> str:
    # An ASCII prefix is no evidence, and a header such as "PAR1,PAR2" would match a binary format's signature.
    sample = content.lstrip(_ASCII_BYTES)
    return chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)["encoding"] or "utf-8"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path = path.resolve()
    temporary = path.with_name(f".{secrets.token_hex(6)}.{path.name}")
    with _remove_on_exit(temporary):
        if path.exists():
            temporary.touch(mode=0o600)
            shutil.copymode(path, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)


@contextmanager
def _remove_on_exit(path: Path) -> Iterator[None]:
    """Remove `path` when the block exits, or before an unhandled SIGTERM or SIGHUP terminates the process."""

    def remove_and_terminate(signal_number: int, _frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main_thread and hasattr(signal, name)]
    unhandled_signals = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled_signals:
        signal.signal(number, remove_and_terminate)
    try:
        yield
    finally:
        for number in unhandled_signals:
            signal.signal(number, signal.SIG_DFL)
        path.unlink(missing_ok=True)
