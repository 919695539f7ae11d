"""Runs a launch with counters in every work-item. Traffic, lines and the roofline all read them."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from clexplore.analysis import instrumented
from clexplore.analysis.inspection.launches import Subject, Unavailable
from clexplore.analysis.instrumented import Copy, zeros
from clexplore.engine.session import DeviceSession
from clexplore.model.inspection import WARP
from clexplore.model.launch import Argument, Launch, Memory
from clexplore.model.legality import with_local_size
from clexplore.model.types import Array
from clexplore.source.instrumenting.counting import TALLY_WORDS, Counting
from clexplore.source.instrumenting.unit import Unsupported

_MOST_TALLIES = 2**21
_WORTH_A_PROBE_ITEMS = 2**16
_PATIENCE = 10
"""Times the plain launch's limit."""
_PIECES_FOR_A_SLICE = 4


@dataclass(frozen=True, eq=False)
class Counts:
    """Each array has an element for each of the rewriter's counters."""

    unavailable: str = ""
    rewriter: Counting | None = None
    totals: Array = field(default_factory=lambda: np.zeros(0))
    fewest_requests: Array = field(default_factory=lambda: np.zeros(0))
    """The sum over the warps of their busiest work-item's count."""
    busiest_warp: Array = field(default_factory=lambda: np.zeros(0))
    most: Array = field(default_factory=lambda: np.zeros(0))
    """The busiest work-item's count."""
    workers: Array = field(default_factory=lambda: np.zeros(0))
    """The work-items whose count is not 0."""
    uncounted: tuple[str, ...] = ()
    pieces: int = 1


def measure(subject: Subject) -> Counts:
    plan, timing = subject.run.plan, subject.run.timing
    slice_ms = plan.slice_ms if plan and plan.has("slice_ms") else None
    if slice_ms is None or timing is None:
        return count(subject.launch)
    slice_ms = slice_ms if isinstance(slice_ms, int | float) else 10
    return count(subject.launch, _PIECES_FOR_A_SLICE * math.ceil(timing.median_ns / 1e6 / slice_ms))


def count(launch: Launch, pieces: int = 1) -> Counts:
    """Exact, for every work-item. Several `pieces` keep a display alive. Raises Unavailable."""
    launch = with_local_size(launch)
    copy = copy_of(launch, Counting)
    assert isinstance(copy.rewriter, Counting)
    with DeviceSession(launch.device) as session:
        counts = Tally(copy, copy.rewriter.counters, pieces, session).whole()
        # A plain launch cannot be made in pieces.
        outputs = copy.compare_outputs(session) if pieces == 1 else ""
    gaps = zip(copy.rewriter.gaps, copy.rewriter.gap_counters, strict=True)
    met = (gap for gap, counter in gaps if counts.totals[counter])
    uncounted = [instrumented.described(launch, gap.text, gap.line) for gap in met]
    if outputs == "different":
        uncounted.append("whatever makes the counted copy's results differ from the kernel's")
    return replace(counts, rewriter=copy.rewriter, uncounted=tuple(dict.fromkeys(uncounted)))


def warps_in_group(launch: Launch) -> int:
    return -(-math.prod(launch.ndrange.local_size or ()) // WARP)


def copy_of(launch: Launch, kind: type[Counting]) -> Copy:
    try:
        unit, flow = instrumented.analysed(launch)
        is_wide = launch.device.kind != "gpu"
        return Copy(launch, kind(unit, flow, warps_in_group(launch), is_wide))
    except Unsupported as why:
        what = instrumented.described(launch, why.what, why.line)
        raise Unavailable(f"Counters cannot be put into {what}.") from None


def execute(
    session: DeviceSession, copy: Copy, given: dict[str, Argument | int], pieces: int
) -> None:
    step = -(-len(copy.rows) // pieces)
    for first in copy.rows[::step]:
        launch = copy.launch(
            given, _PATIENCE * copy.plain.timeout_s, copy.rows[first : first + step]
        )
        session.keep_only(launch.memories())
        session.execute(launch, fresh=not first)


class Tally:
    def __init__(self, copy: Copy, counters: int, pieces: int, session: DeviceSession) -> None:
        self._copy, self._counters, self._pieces, self._session = copy, counters, pieces, session
        self._ndrange, self._each = copy.plain.ndrange, warps_in_group(copy.plain)
        self._warps = range(math.prod(self._ndrange.num_groups or ()) * self._each)

    def arguments(self, warps: range, expected: Array) -> dict[str, Argument | int]:
        return {
            "tallies": zeros(len(warps) * self._counters * TALLY_WORDS, np.uint32),
            "expected": Memory(np.append(expected, 0).astype(np.int64)),
            "first_warp": warps.start,
            "warps": len(warps),
        }

    def expected(self) -> Array:
        """The counts of a typical work-item, going by a warp in the middle."""
        nothing = np.zeros(self._counters, np.int64)
        if self._ndrange.work_items < _WORTH_A_PROBE_ITEMS:
            return nothing
        shape = self._ndrange.num_groups or ()
        group = int(np.ravel_multi_index([size // 2 for size in shape], shape, order="F"))
        middle = self._warps[group * self._each + (self._each - 1) // 2 :][:1]
        sums, *_ = self._run(middle, nothing)
        return np.array(np.rint(sums[0] / max(self._members(middle)[0], 1)), np.int64)

    def whole(self) -> Counts:
        expected, step = self.expected(), max(_MOST_TALLIES // max(self._counters, 1), 1)
        totals, requests, busiest, best, most, workers = np.zeros((6, self._counters), np.int64)
        for start in self._warps[::step]:
            sums, peaks, active = self._run(self._warps[start : start + step], expected)
            totals += sums.sum(axis=0)
            requests += peaks.sum(axis=0)
            busiest = np.where(sums.max(axis=0) > best, start + sums.argmax(axis=0), busiest)
            best = np.maximum(best, sums.max(axis=0))
            most = np.maximum(most, peaks.max(axis=0))
            workers += active.sum(axis=0)
        return Counts("", None, totals, requests, busiest, most, workers, pieces=self._pieces)

    def _members(self, warps: range) -> Array:
        ndrange = self._ndrange
        group, place = np.divmod(np.arange(warps.start, warps.stop), self._each)
        size = np.ones_like(group)
        for end, width in zip(ndrange.global_size, ndrange.local_size or (), strict=True):
            group, index = np.divmod(group, -(-end // width))
            size *= np.minimum(width, end - index * width)
        return np.asarray(np.clip(size - place * WARP, 0, WARP))

    def _run(self, warps: range, expected: Array) -> tuple[Array, Array, Array]:
        """For each of these warps and each counter: the sum, the most, and how many are not 0."""
        given = self.arguments(warps, expected)
        execute(self._session, self._copy, given, self._pieces)
        assert isinstance(given["tallies"], Memory)
        shape = (len(warps), self._counters, TALLY_WORDS)
        words = self._copy.download(self._session, given["tallies"])[: math.prod(shape)]
        heads, low, high, most = words.reshape(shape).transpose(2, 0, 1)
        others, idle = heads & 0xFFFF, heads >> 16
        usual = self._members(warps)[:, None] - others
        sums = usual * expected + low + (high.astype(np.int64) << 32)
        active = usual * (expected > 0) + others - idle
        return sums, np.maximum(most, np.where(usual > 0, expected, 0)), active
