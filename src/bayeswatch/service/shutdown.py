"""Waiting for the signal that stops a server."""

import signal
import time
from collections.abc import Callable

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def wait_for_stop_signal(
    on_ready: Callable[[], object], on_poll: Callable[[], object] = lambda: None, ignore_repeats: bool = False
) -> None:
    """Block until SIGINT or SIGTERM. A second signal then terminates the process, unless `ignore_repeats`.

    `on_ready` is called once the signal handlers are installed, and `on_poll` ten times a second.
    """
    received_signals = []
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: received_signals.append(True))
    on_ready()
    # Poll, since a signal that is delivered to another thread would not wake this one.
    while not received_signals:
        on_poll()
        time.sleep(0.1)
    for signal_number in () if ignore_repeats else _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
