"""Keeps spare workers for a short while, since each takes most of a second to start."""

import os
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Spare = TypeVar("Spare")

IDLE_S = 60.0


class IdlePool(Generic[Spare]):
    def __init__(self, close: Callable[[Spare], None], most: int) -> None:
        self._close, self._most = close, most
        self._idle: dict[Spare, threading.Timer] = {}
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._idle.clear)

    def __iter__(self) -> Iterator[Spare]:
        with self._lock:
            return iter(list(self._idle))

    def take(self, fits: Callable[[Spare], bool]) -> Spare | None:
        with self._lock:
            found = next(filter(fits, self._idle), None)
            if found is not None:
                self._idle.pop(found).cancel()
        return found

    def put(self, spare: Spare) -> None:
        timer = threading.Timer(IDLE_S, self._retire, [spare])
        timer.daemon = True
        with self._lock:
            self._idle[spare] = timer
            surplus = list(self._idle)[: -self._most]
        timer.start()
        for oldest in surplus:
            self._retire(oldest)

    def clear(self) -> None:
        for spare in self:
            self._retire(spare)

    def _retire(self, spare: Spare) -> None:
        with self._lock:
            timer = self._idle.pop(spare, None)
        if timer:
            timer.cancel()
            self._close(spare)
