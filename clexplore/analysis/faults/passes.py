"""Lays out shadow memory. What does not fit at once is checked in several passes of the launch."""

import math
from collections.abc import MutableMapping
from dataclasses import dataclass

import numpy as np

from clexplore.analysis.instrumented import Copy, zeros
from clexplore.engine.session import DeviceSession
from clexplore.model.launch import Argument, Launch, LocalMemory, Memory
from clexplore.model.types import Array
from clexplore.source.instrumenting.guards import Guarded, Header
from clexplore.source.instrumenting.shadows import CELL_BYTES, SET, Shadowed

Written = MutableMapping[Memory, Array]
"""For memories that start unset: which elements have been written, in the shape of their data."""

TIMES_THE_ARRAYS, ALWAYS_ALLOWED_BYTES = 4, 2**26
_SPARE_LOCAL_BYTES = 512


@dataclass(frozen=True)
class Pass:
    arguments: dict[str, Argument | int]
    cells: range = range(0)
    """Of all buffers, laid end to end."""


class Shadows:
    def __init__(
        self,
        launch: Launch,
        rewriter: Guarded,
        written: Written | None,
        limit: str,
    ) -> None:
        self.limit = limit
        """Why races cannot all be looked for, as a clause."""
        self._launch, self._written, self._is_over = launch, written, False
        self._rewriter = rewriter if isinstance(rewriter, Shadowed) else None
        self._places: dict[Memory, tuple[range, int]] = {}
        """Each shadowed buffer's cells, and their grain."""
        self._total = 0
        for memory, bound in launch.memories().items() if self._rewriter else ():
            assert self._rewriter
            if grain := self._rewriter.grain([p.name for p in bound]):
                if memory.image:
                    grain = memory.data.nbytes // math.prod(memory.image.size)
                cells = range(self._total, self._total + -(-memory.data.nbytes // grain))
                self._places[memory], self._total = (cells, grain), cells.stop
        self._is_set = {m: self._set_at_first(m) for m in self._places if m.is_unset}
        self._is_set_now = {memory: cells.copy() for memory, cells in self._is_set.items()}
        device = launch.device
        allowed = max(TIMES_THE_ARRAYS * launch.global_mem_bytes, ALWAYS_ALLOWED_BYTES)
        free = (device.global_mem_bytes - launch.global_mem_bytes) // 2
        self._room = max(min(allowed, device.max_alloc_bytes // 2, free) // CELL_BYTES, 1)
        spare = device.local_mem_bytes - launch.local_mem_bytes - _SPARE_LOCAL_BYTES
        self._local_room = max(spare // CELL_BYTES, 0)
        self._start = self._local_start = self._slice = 0
        self._is_within = False
        """This pass looks for races within sub-groups."""
        # A guess; the kernel says how many cells it lacked.
        self._local_cells = min(max(launch.local_mem_bytes // 4, 1024), self._local_room)
        if self._rewriter and self._rewriter.has_local and not self._local_room:
            self.limit = "the kernel leaves no local memory for the checker's shadow of it"

    @property
    def has_more_passes(self) -> bool:
        """As far as is known before the present one ends."""
        is_first = not (self._start or self._local_start or self._slice)
        if self._rewriter and self._rewriter.has_sub_groups:
            return True
        return not is_first or self._total > self._room or self._local_cells == self._local_room

    def next_pass(self) -> Pass | None:
        if self._is_over or not self._rewriter:
            return None if self._is_over else Pass({})
        cells = range(self._total)[self._start : self._start + self._room]
        firsts = {
            f"cell_{parameter.name}": self._first_cell(argument) - self._start
            for parameter, argument in self._launch.pairs()
        }
        own: dict[str, Argument | int] = {
            "shadow": self._shadow(cells),
            "cells": len(cells),
            "slice": self._slice,
            "is_within": int(self._is_within),
            "local_shadow": LocalMemory(max(self._local_cells, 1) * CELL_BYTES),
            "local_cells": self._local_cells,
            "local_start": self._local_start,
        }
        return Pass({**firsts, **own}, cells)

    def finish(self, done: Pass, counts: Array, copy: Copy, session: DeviceSession) -> None:
        """Moves on, after a whole pass that found nothing."""
        slices = self._rewriter.layout.slices if self._rewriter else range(0)
        if counts[Header.EXCUSED] and self._slice + slices.step in slices:
            self._slice += slices.step
            return
        if self._rewriter and self._rewriter.has_sub_groups:
            self._slice, self._is_within = 0, not self._is_within
            if self._is_within:
                return
        shadow = done.arguments.get("shadow")
        if self._written is not None and self._is_set and isinstance(shadow, Memory):
            self._note_written(done.cells, copy.download(session, shadow))
        lacking = min(int(counts[Header.LOCAL_LEFT]), self._local_room)
        self._local_start += self._local_cells
        self._start, self._slice, self._local_cells = self._start + self._room, 0, lacking
        self._is_over = self._start >= self._total and not lacking

    def _first_cell(self, argument: Argument) -> int:
        return self._places[argument][0].start if argument in self._places else 0

    def _set_at_first(self, memory: Memory) -> Array:
        cells, grain = self._places[memory]
        if self._written is None or memory not in self._written:
            return np.zeros(len(cells), bool)
        each_byte = np.repeat(self._written[memory].reshape(-1), memory.data.itemsize)
        return np.logical_or.reduceat(each_byte, np.arange(0, len(each_byte), grain))

    def _shared(self, memory: Memory, window: range) -> tuple[slice, slice]:
        """The cells that a buffer has in the window: among its own, and among the window's."""
        own = self._places[memory][0]
        start = max(own.start, window.start)
        stop = max(min(own.stop, window.stop), start)
        return slice(start - own.start, stop - own.start), slice(
            start - window.start, stop - window.start
        )

    def _shadow(self, window: range) -> Memory:
        if not any(cells.any() for cells in self._is_set.values()):
            return zeros(len(window), np.int64)
        words = np.zeros(max(len(window), 1), np.int64)
        for memory, cells in self._is_set.items():
            own, within = self._shared(memory, window)
            words[within][cells[own]] = SET
        return Memory(words)

    def _note_written(self, window: range, words: Array) -> None:
        assert self._written is not None
        for memory, cells in self._is_set_now.items():
            own, within = self._shared(memory, window)
            cells[own] = words[within] & SET
            each_byte = np.repeat(cells, self._places[memory][1])[: memory.data.nbytes]
            self._written[memory] = np.asarray(each_byte.reshape(*memory.data.shape, -1).any(-1))
