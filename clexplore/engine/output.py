"""Collects what a worker prints, without letting a flood fill memory or block the worker."""

import os
import queue
import re
import threading
from dataclasses import dataclass
from typing import IO

from clexplore.engine.protocol import END_OF_OUTPUT
from clexplore.model import wording

KEPT_BYTES = 10**6


@dataclass(frozen=True)
class Printed:
    text: str = ""
    lines_left_out: int = 0

    @classmethod
    def of(cls, whole: str) -> "Printed":
        """The reverse of `str`, since results and saved files hold only that."""
        last = re.search(r"… ([\d,]+) more lines? left out\n\Z", whole)
        return cls(whole[: last.start()], int(last[1].replace(",", ""))) if last else cls(whole)

    def __add__(self, later: "Printed") -> "Printed":
        """Whole lines of both, up to the limit."""
        room = 0 if self.lines_left_out else max(KEPT_BYTES - 64 - len(self.text), 0)
        text = later.text
        kept = text if len(text) <= room else text[: text.rfind("\n", 0, room) + 1]
        left_out = self.lines_left_out + later.lines_left_out + len(text[len(kept) :].splitlines())
        return Printed(self.text + kept, left_out)

    def __str__(self) -> str:
        if not self.lines_left_out:
            return self.text
        return f"{self.text}… {wording.count(self.lines_left_out, 'more line')} left out\n"


class OutputReader:
    """Drains one pipe on a thread, and hands over its text a request at a time."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.limit = KEPT_BYTES
        self._kept = bytearray()
        self._lines_dropped = 0
        self._cut_mid_line = False
        self._finished: queue.SimpleQueue[Printed] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._drain, args=(pipe,), daemon=True)
        self._thread.start()

    def take(self) -> Printed:
        """All that was printed up to the worker's reply, or its death."""
        try:
            return self._finished.get(timeout=5)
        except queue.Empty:
            return Printed()

    def join(self) -> None:
        self._thread.join(timeout=1)

    def _drain(self, pipe: IO[bytes]) -> None:
        pending = b""
        with pipe:
            while chunk := os.read(pipe.fileno(), 2**16):
                *complete, pending = (pending + chunk).split(END_OF_OUTPUT)
                for piece in complete:
                    self._keep(piece)
                    self._finish()
                # The marker may be split between two reads.
                self._keep(pending[: -len(END_OF_OUTPUT)])
                pending = pending[-len(END_OF_OUTPUT) :]
        self._keep(pending)
        self._finish()

    def _keep(self, data: bytes) -> None:
        # Room is left for the line that says how much was dropped.
        room = max(0, self.limit - 64 - len(self._kept))
        self._kept += data[:room]
        if dropped := data[room:]:
            self._lines_dropped += dropped.count(b"\n")
            self._cut_mid_line = not dropped.endswith(b"\n")

    def _finish(self) -> None:
        kept, dropped = self._kept, self._lines_dropped + self._cut_mid_line
        if dropped:
            kept = kept[: kept.rfind(b"\n") + 1] or kept + b"\n"
        self._finished.put(
            Printed(kept.decode(errors="replace").replace(os.linesep, "\n"), dropped)
        )
        self._kept, self._lines_dropped, self._cut_mid_line = bytearray(), 0, False
