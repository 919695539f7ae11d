"""Keeps Interrupt out of short steps that must not be left half done."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


def interrupt_handler() -> Any:
    """None where it cannot be replaced: off the main thread, or if Python did not set it."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None


@contextlib.contextmanager
def uninterrupted(*, deliver_after: bool) -> Iterator[threading.Event]:
    """An Interrupt that comes meanwhile sets the event, and is delivered at the end or dropped."""
    arrived = threading.Event()
    if (previous := interrupt_handler()) is None:
        yield arrived
        return
    signal.signal(signal.SIGINT, lambda *_: arrived.set())
    try:
        yield arrived
    finally:
        signal.signal(signal.SIGINT, previous)
        if arrived.is_set() and deliver_after:
            signal.raise_signal(signal.SIGINT)
