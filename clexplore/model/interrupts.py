"""Keeps Interrupt out of short steps that must not be left half done."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def uninterrupted(*, deliver_after: bool) -> Iterator[None]:
    """An Interrupt that comes meanwhile is delivered at the end, or else dropped."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or previous is None:
        yield
        return
    arrived: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if arrived and deliver_after:
            signal.raise_signal(signal.SIGINT)
