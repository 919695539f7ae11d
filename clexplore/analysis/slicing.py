"""Runs a launch as short pieces with gaps between them, so that a display stays alive."""

import contextlib
import math
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from clexplore.engine.output import Printed
from clexplore.engine.session import DeviceSession, Execution
from clexplore.engine.supervisor import cancellable, is_cancelled
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import Cancelled
from clexplore.model.interrupts import interrupt_handler, uninterrupted
from clexplore.model.launch import Launch
from clexplore.model.ndrange import NDRange
from clexplore.model.progress import Progress, no_progress
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.model.spelling import spell
from clexplore.model.timing import Event
from clexplore.source.rewriting import ids

WATCHDOG_S = 2.0
"""About when Windows, X11 and macOS reset a GPU that drives a display."""

_GROWTH = 4
# Cheap groups say little of the next ones (think of a Mandelbrot set), so a first pass is wary.
_FEWEST_PIECES = 32
_GAP_SHARE, _LONGEST_GAP_S = 0.2, 0.02


@dataclass(frozen=True)
class Piece:
    first: int
    """Groups are numbered with dimension 0 counting fastest."""
    count: int
    duration_ns: int


def box(whole: NDRange, first: int, most: int) -> tuple[NDRange, int]:
    """The largest box of at most `most` groups that starts at this one, and its groups."""
    groups, local = whole.num_groups or (), whole.local_size or ()
    strides = [math.prod(groups[:d]) for d in range(len(groups))]
    corner = [first // stride % size for stride, size in zip(strides, groups, strict=True)]
    top = max(d for d, stride in enumerate(strides) if first % stride == 0 and stride <= most)
    along = min(most // strides[top], groups[top] - corner[top])
    extent = [*groups[:top], along, *[1] * (len(groups) - top - 1)]
    starts = [index * width for index, width in zip(corner, local, strict=True)]
    # The last groups of a non-uniform launch are short.
    parts = zip(extent, local, whole.global_size, starts, strict=True)
    size = tuple(min(count * width, total - start) for count, width, total, start in parts)
    offset = tuple(map(sum, zip(starts, whole.offset, strict=True)))
    return NDRange.of(size, local, offset), along * strides[top]


class SlicedSession(DeviceSession):
    """A session whose every launch, timed ones too, runs in pieces. It serves one launch."""

    def __init__(self, device: Device, slice_ms: float, progress: Progress | None = None) -> None:
        super().__init__(device)
        self._target_ns = slice_ms * 1e6
        self._progress = progress or no_progress
        self._timed = 0
        self.pieces: list[Piece] = []
        """Of the latest launch."""

    def execute(
        self,
        work: Schedule | Launch,
        *,
        fresh: bool = True,
        **_: object,
    ) -> Execution:
        """The kernel's event lasts as long as the pieces together, without the gaps."""
        (launch,) = Schedule.of(work).launches
        return self._in_pieces(launch, fresh, cold=False)

    def sample(
        self, work: Schedule | Launch, count: int, seconds: float = math.inf, cold: bool = False
    ) -> list[tuple[int, int]]:
        (launch,) = Schedule.of(work).launches
        samples: list[tuple[int, int]] = []
        due = time.monotonic() + seconds
        while len(samples) < count and (not samples or time.monotonic() < due):
            self._timed += 1
            execution = self._in_pieces(launch, True, cold)
            samples.append((execution.kernel_ns, execution.wall_ns))
        return samples

    def notes(self) -> list[str]:
        if not self.pieces:
            return []
        longest = max(piece.duration_ns for piece in self.pieces)
        notes = [
            f"Ran as {wording.count(len(self.pieces), 'piece')}, the longest "
            f"{wording.duration(longest)}. The kernel time is their sum, without the gaps."
        ]
        smallest = [p for p in self.pieces if p.count <= self.device.compute_units]
        if any(piece.duration_ns > 2 * self._target_ns for piece in smallest):
            notes.append(
                "Pieces cannot be shorter than one group takes. For shorter ones, give each "
                "work-item less to do, or use smaller groups."
            )
        return notes

    def _in_pieces(self, launch: Launch, fresh: bool, cold: bool) -> Execution:
        whole = launch.ndrange
        part = replace(launch, program=ids.for_pieces(launch.program, whole))
        total, done = math.prod(whole.num_groups or ()), 0
        activity = f"Timed launch {self._timed}" if self._timed else "Running in pieces"
        pieces: list[Piece] = []
        whole_run = Execution((), 0, 0, Printed(), Printed())
        while done < total:
            ndrange, count = box(whole, done, self._next_count(pieces, done, total))
            part = replace(part, ndrange=ndrange)
            with _finishing_the_piece():
                if cold and not done:
                    execution = self._cold_piece(part)
                else:
                    execution = super().execute(part, fresh=fresh and not done)
            whole_run = execution if not done else _joined(whole_run, execution)
            pieces.append(Piece(done, count, execution.kernel_ns))
            done += count
            self._progress(done, total, activity)
            time.sleep(min(_GAP_SHARE * execution.kernel_ns / 1e9, _LONGEST_GAP_S))
        self.pieces = pieces
        return whole_run

    def _cold_piece(self, part: Launch) -> Execution:
        """Only a timed launch can flush the caches. It puts the inputs back first."""
        ((kernel_ns, wall_ns),) = super().sample(part, 1, cold=True)
        event = Event("kernel", part.signature.name, 0, 0, 0, kernel_ns)
        return Execution((event,), kernel_ns, wall_ns, Printed(), Printed())

    def _next_count(self, pieces: list[Piece], done: int, total: int) -> int:
        # Fewer groups than compute units would take just as long.
        fewest = self.device.compute_units
        if self.pieces:
            return max(self._from_last_launch(done), fewest)
        if not pieces:
            return fewest
        latest = max(pieces[-2:], key=lambda piece: piece.count)  # The end of a row may be short.
        latest = pieces[-1] if pieces[-1].duration_ns > self._target_ns else latest
        scale = min(self._target_ns / max(latest.duration_ns, 1), _GROWTH)
        return max(min(int(latest.count * scale), total // _FEWEST_PIECES), fewest)

    def _from_last_launch(self, start: int) -> int:
        """How many groups from here took the target time."""
        count, left_ns = 0.0, self._target_ns
        for piece in self.pieces:
            ahead = min(piece.first + piece.count - start, piece.count)
            if ahead > 0:
                each_ns = max(piece.duration_ns, 1) / piece.count
                count += min(ahead, left_ns / each_ns)
                if (left_ns := left_ns - ahead * each_ns) <= 0:
                    break
        return int(count)


def _joined(earlier: Execution, piece: Execution) -> Execution:
    *uploads, kernel = earlier.events
    longer = replace(kernel, end_ns=kernel.end_ns + piece.kernel_ns)
    return replace(earlier + piece, events=(*uploads, longer))


@contextlib.contextmanager
def _finishing_the_piece() -> Iterator[None]:
    """Interrupt waits a moment for the piece to end, which spares the worker and the GPU."""
    if is_cancelled():
        raise Cancelled
    if interrupt_handler() is not signal.default_int_handler:
        yield
        return
    with uninterrupted(deliver_after=False) as interrupted, cancellable(interrupted):
        yield
    if interrupted.is_set():
        raise Cancelled


def watchdog_notes(run: Run) -> list[str]:
    """For a launch that ran in one piece."""
    if run.device.kind != "gpu" or not run.timing:
        return []
    longest_ns = max(run.timing.samples_ns)
    if longest_ns < WATCHDOG_S / 2 * 1e9:
        return []
    return [
        f"This launch holds the GPU for {wording.duration(longest_ns)}. If the GPU drives a "
        f"display, that freezes, and at about {WATCHDOG_S:g} s the system resets the driver. "
        f"Add {spell('slice_ms', 50)} to run it in pieces of 50 ms."
    ]
