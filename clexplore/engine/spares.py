"""Large blocks of memory, kept a few seconds after their use in case the same is needed again.

Fresh pages cost several times as much as filling them, and a pipeline that is called in a loop
would pay for them at every call.
"""

import contextlib
import os
import queue
import threading
import time
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

KEPT_S = 10.0
WORTH_KEEPING_BYTES = 2**21
_MOST_BYTES, _MOST_BLOCKS = 2**29, 16

Block = TypeVar("Block")


@dataclass(eq=False)
class _Spare(Generic[Block]):
    key: Hashable
    block: Block
    nbytes: int
    expires: float


class Spares(Generic[Block]):
    """It takes no lock, since the garbage collector may hand a block back at any moment."""

    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self._most_bytes = min(most_bytes, _MOST_BYTES)
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew, after_in_parent=self._forget_loans)

    def _renew(self) -> None:
        self._kept: list[_Spare[Block]] = []
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._sweeper: threading.Thread | None = None
        self._forget_loans()

    def _forget_loans(self) -> None:
        # After a fork the other process may still be reading them.
        self._generation = object()

    def take(self, key: Hashable, nbytes: int) -> Block | None:
        """If there is none, others make room for the new one, so that the peak does not grow."""
        if nbytes < WORTH_KEEPING_BYTES:
            return None
        for spare in self._kept[::-1]:
            if spare.key == key and self._remove(spare):
                return spare.block
        self._trim(sum(spare.nbytes for spare in self._kept) - nbytes)
        return None

    def lend(self, key: Hashable, block: Block, nbytes: int, borrower: object) -> bool:
        """Keep the block once the borrower is gone. False if it is too small or large to keep."""
        if not WORTH_KEEPING_BYTES <= nbytes <= self._most_bytes:
            return False
        if self._sweeper is None:
            self._sweeper = threading.Thread(target=self._sweep, daemon=True)
            self._sweeper.start()
        weakref.finalize(borrower, self._keep, key, block, nbytes, self._generation).atexit = False
        return True

    def _keep(self, key: Hashable, block: Block, nbytes: int, generation: object) -> None:
        if generation is self._generation:
            self._kept.append(_Spare(key, block, nbytes, time.monotonic() + KEPT_S))
            self._trim(self._most_bytes)
            self._news.put(None)

    def _remove(self, spare: _Spare[Block]) -> bool:
        with contextlib.suppress(ValueError):  # Another thread was first.
            self._kept.remove(spare)
            return True
        return False

    def _trim(self, most_bytes: int) -> None:
        while (kept := self._kept[:]) and (
            len(kept) > _MOST_BLOCKS or sum(spare.nbytes for spare in kept) > most_bytes
        ):
            self._remove(kept[0])

    def _sweep(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                self._news.get(timeout=self._drop_expired())

    def _drop_expired(self) -> float | None:
        """The seconds until the next expires."""
        for spare in self._kept[:]:
            if (left_s := spare.expires - time.monotonic()) > 0:
                return left_s
            self._remove(spare)
        return None
