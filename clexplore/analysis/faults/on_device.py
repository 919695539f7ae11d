"""Checks every group of a launch on its own device, by running an instrumented copy."""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from clexplore.analysis import instrumented
from clexplore.analysis.faults import explaining
from clexplore.analysis.faults.explaining import FAULT_CAME_FIRST, TIME_RAN_OUT, not_checked
from clexplore.analysis.faults.from_device import Log
from clexplore.analysis.faults.locating import Locator
from clexplore.analysis.faults.passes import Pass, Shadows, Written
from clexplore.analysis.instrumented import Copy, zeros
from clexplore.engine import programs
from clexplore.engine.session import DeviceSession
from clexplore.model import wording
from clexplore.model.check import Check, Coverage, Fault
from clexplore.model.device import Device
from clexplore.model.errors import Error, KernelTimeout
from clexplore.model.launch import Argument, Launch, Memory
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Program
from clexplore.model.spelling import spell
from clexplore.source.instrumenting import guards
from clexplore.source.instrumenting.guards import FEW_COPIES, Guarded, Header, Kind
from clexplore.source.instrumenting.shadows import Shadowed
from clexplore.source.instrumenting.unit import Unsupported, callee

UNSET = "unset local memory and outputs"

# A launch runs in pieces, so that a budget or a display's watchdog does not cost all of it.
_FIRST_SHARE, _GROWTH, _PIECE_S = 256, 64, {"gpu": 0.5}
_GROUPS_FOR_EACH_UNIT = {"gpu": 32}
# Once there is an answer, this much more is spent if it makes the counts exact.
_FOR_EXACT_COUNTS_S = 2.0
_FIRST_WITH_MATCH = (7, 0)
"""NVIDIA's compute capability that brought the `match` instruction."""
_TESTED_FAMILIES = ("nvidia", "pocl", "intel", "oclgrind")
_PLANTED = "__kernel void planted(__global int *x) { if (get_local_id(0) == 0) x[0] += 1; }"
_GAPS_NAMED, _GROUPS_DRAWN = 4, 4096
# Each work-item has its own table of asynchronous copies, and a CPU has a group's on one stack.
_MOST_COPIES, _COPIES_IN_A_GROUP = 256, 2**14
_DOUBTS = {
    "copies": "so many asynchronous copies at once",
    "share": "`{}`, a shared pointer that is outside its array",
}
# Without `_explicit`, a C11 atomic has the strictest order.
_ORDERS = re.compile(
    r"\b(memory_order_(acq|release|seq)\w*|atomic_work_item_fence"
    r"|atomic_(load|store|exchange|(fetch|compare_exchange|flag)_\w+)(?<!_explicit))\b"
)


class _ManyCopies(Exception):
    """The check must start again, with a longer table of asynchronous copies."""


@dataclass(frozen=True)
class Records:
    """The buffers in which a guarded kernel reports."""

    counts: Memory
    log: Memory
    ballots: Memory

    @classmethod
    def of(cls, rewriter: Guarded, groups: int) -> "Records":
        return cls(
            zeros(len(Header) + 2 * len(Kind) * len(rewriter.sites), np.uint32),
            zeros(guards.LOG_LENGTH * guards.RECORD_WORDS, np.int64),
            zeros(4 * groups if rewriter.has_ballots else 0, np.int64),
        )

    @property
    def arguments(self) -> dict[str, Argument | int]:
        return dict(vars(self))


def check(
    launch: Launch,
    budget_s: float,
    first_piece_s: float,
    written: Written | None = None,
    compares: bool = True,
) -> Check:
    """The budget is for the kernel's own time; building comes on top. Raises only Cancelled."""
    started = time.monotonic()
    try:
        with DeviceSession(launch.device) as session:
            search = partial(_Check, launch, session, budget_s, first_piece_s, written)
            try:
                found = search().run(compares)
            except _ManyCopies:
                size = math.prod(launch.ndrange.local_size or ())
                most = min(max(_COPIES_IN_A_GROUP // size, 2 * FEW_COPIES), _MOST_COPIES)
                found = search(most).run(compares)
        if not found.found_fault and not _finds_a_planted_race(launch.device):
            missed = "this driver's build of the checker misses a race that was planted as a test"
            bounds, *rest = found.coverage
            doubted = (Coverage(each.subject, 0, missed) for each in rest)
            found = replace(found, coverage=(bounds, *doubted))
    except Unsupported as why:
        what = instrumented.described(launch, why.what, why.line)
        found = _nothing(launch, f"the checker cannot instrument {what}.")
        line = excerpt.line if (excerpt := launch.program.excerpt(why.line)) else None
        finding = replace(found.findings[0], line=line, excerpts=tuple(filter(None, [excerpt])))
        found = replace(found, faults=(Fault(finding),))
    except Error as error:
        found = _nothing(launch, f"the checker's copy of the kernel failed: {error.gist}.")
    except OSError as error:
        found = _nothing(launch, f"{error}.")
    return replace(found, seconds=time.monotonic() - started, checkers=("device",))


@cache
def _finds_a_planted_race(device: Device) -> bool:
    """Rusticl 22.3 miscompiles the copy where whole vectors of work-items skip a branch."""
    if device.family in _TESTED_FAMILIES:
        return True
    program = Program(_PLANTED)
    (signature,) = programs.build(device, program).signatures
    width = min(signature.max_group_size, 64)
    launch = Launch(
        device, program, signature, NDRange.of((4 * width,), (width,)), (zeros(1, np.int32),)
    )
    with DeviceSession(device) as session:
        return _Check(launch, session, 10, 10, None).run(compares=False).found_fault


def _nothing(launch: Launch, reason: str) -> Check:
    fault = not_checked(f"Nothing was checked: {reason}", "This says nothing of the kernel itself.")
    subjects = (explaining.BOUNDS, explaining.RACES, UNSET)
    return Check(launch.ndrange, (fault,), tuple(Coverage(s, 0, "it failed") for s in subjects))


def shadowed_copy(launch: Launch, copies: int = FEW_COPIES) -> tuple[Copy, str]:
    """With shadows if the device can keep them, and otherwise with the reason why not."""
    unit, flow = instrumented.analysed(launch)
    buffers = {m: [p.name for p in bound] for m, bound in launch.memories().items()}
    unset = [name for memory, names in buffers.items() if memory.is_unset for name in names]
    if launch.ndrange.work_items > 2**32:
        guarded = Guarded(unit, flow, launch.ndrange, copies)
        return Copy(launch, guarded), "the launch has too many work-items"
    has_warps = (launch.device.compute_capability or (0, 0)) >= _FIRST_WITH_MATCH
    locks = "cl_khr_int64_base_atomics" not in launch.device.extensions
    rewriter = Shadowed(
        unit, flow, launch.ndrange, list(buffers.values()), unset, has_warps, locks, copies
    )
    return Copy(launch, rewriter), ""


class _Check:
    def __init__(
        self,
        launch: Launch,
        session: DeviceSession,
        budget_s: float,
        first_piece_s: float,
        written: Written | None,
        copies: int = FEW_COPIES,
    ) -> None:
        self._launch, self._session, self._copies = launch, session, copies
        self._budget_s = self._left_s = budget_s
        self._first_piece_s = first_piece_s
        self._total = math.prod(launch.ndrange.num_groups or ())
        self._copy, limit = shadowed_copy(launch, copies)
        rewriter = self._copy.rewriter
        assert isinstance(rewriter, Guarded)
        self._rewriter = rewriter
        self._locator = Locator(launch, rewriter.unit.program)
        self._log, self._records = Log(self._locator, rewriter), Records.of(rewriter, self._total)
        self._shadows = Shadows(launch, rewriter, written, limit)
        self._counts, self._gave_up = self._records.counts.data, False

    def run(self, compares: bool) -> Check:
        done: list[list[range]] = []
        while (current := self._shadows.next_pass()) is not None:
            done.append(self._run_pass(current))
            if self._counts[Header.LOGGED] or _size(done[-1]) < self._total:
                break
            self._shadows.finish(current, self._counts, self._copy, self._session)
        self._locator.is_exact = _size(done[-1]) == self._total
        faults = self._faults(current)
        is_clean = not faults and current is None
        faults += self._gaps()
        if not _size(done[0]) and not faults:
            faults.append(self._too_slow())
        outputs = ""
        if is_clean and compares:
            outputs, differences = self._compared()
            faults += differences
        coverage = tuple(self._coverage(done, is_over=current is None))
        return Check(
            self._launch.ndrange, tuple(faults), coverage, self._drawn(done[0]), outputs=outputs
        )

    def _execute(self, current: Pass, rows: range, fresh: bool, seconds: float) -> float:
        given = self._records.arguments | current.arguments
        launch = self._copy.launch(given, max(seconds, 0.05), rows)
        if fresh:
            self._session.keep_only(launch.memories())
        spent_s = self._session.execute(launch, fresh=fresh).wall_ns / 1e9
        self._counts = self._copy.download(self._session, self._records.counts)
        self._gave_up |= bool(self._counts[Header.GAVE_UP])
        self._log.read_doubts(self._counts)
        if self._copies == FEW_COPIES and any(site.kind == "copies" for site in self._log.doubts):
            raise _ManyCopies
        if self._counts[Header.LOGGED]:
            self._log.read(self._counts, self._copy.download(self._session, self._records.log))
        return spent_s

    def _run_pass(self, current: Pass) -> list[range]:
        """Returns the groups that ran."""
        device, rest, done = self._launch.device, self._copy.rows, list[range]()
        each = self._copy.groups_in_row
        least = -(-device.compute_units * _GROUPS_FOR_EACH_UNIT.get(device.kind, 4) // each)
        piece = rest[: max(least, len(rest) // _FIRST_SHARE)]
        seconds = min(self._left_s, self._first_piece_s)
        while piece and seconds > 0:
            try:
                spent_s = self._execute(current, piece, not done, seconds)
            except KernelTimeout:
                break
            done.append(range(piece.start * each, piece.stop * each))
            rest = rest[len(piece) :] if piece.start == rest.start else rest[: -len(piece)]
            seconds = self._left_s = self._left_s - spent_s
            each_s = max(spent_s, 1e-6) / len(piece)
            if self._counts[Header.LOGGED] and each_s * len(rest) > _FOR_EXACT_COUNTS_S:
                break
            affordable = min(0.5 * seconds, _PIECE_S.get(device.kind, math.inf)) / each_s
            size = min(max(int(affordable), least), _GROWTH * len(piece))
            # If time may run out, the last groups come next, since faults live there.
            is_tight = len(done) == 1 and each_s * len(rest) > seconds
            piece = rest[-least:] if is_tight else rest[:size]
        return done

    def _faults(self, last: Pass | None) -> list[Fault]:
        sightings = self._log.sightings()
        if self._log.is_cut and last:  # The picture of the first group must be whole.
            ndrange = self._launch.ndrange
            first = min((s.who.group for s in sightings), key=lambda group: group[::-1])
            number = int(np.ravel_multi_index(first, ndrange.num_groups or (), order="F"))
            row = number // self._copy.groups_in_row
            self._execute(last, range(row, row + 1), True, self._budget_s)
            sightings = self._log.sightings()
        if self._gave_up:
            self._shadows.limit = "too many work-items use one element for 32-bit atomics"
            # The access that was left out may have been the one that set it.
            sightings = [s for s in sightings if s.kind != "unset"]
        if self._counts[Header.MANY_BARRIERS]:
            self._shadows.limit = "a work-item passes more barriers than the checker can count"
            sightings = [s for s in sightings if s.kind != "race" or s.is_between_groups]
        self._locator.is_cut = self._log.is_cut
        faults = list(explaining.explained(self._locator, sightings, self._log.arrivals))
        if _may_hand_over(self._rewriter):
            faults = [_in_doubt(f) if f.finding.kind == "data-race" else f for f in faults]
        return faults[: explaining.FAULTS_KEPT]

    def _gaps(self) -> Iterator[Fault]:
        usual = "the pointer of `{}` back to its array"
        doubts = [
            replace(site, text=_DOUBTS.get(site.kind, usual).format(site.text))
            for site in self._log.doubts
        ]
        if gaps := self._copy.gaps + doubts:
            names = [instrumented.described(self._launch, g.text, g.line) for g in gaps]
            more = [f"{len(names) - _GAPS_NAMED} more"] if len(names) > _GAPS_NAMED else []
            yield self._locator.fault(
                "not-checked",
                f"The checker cannot follow {wording.listing(names[:_GAPS_NAMED] + more)}.",
                "It checked the rest of the kernel.",
                [(gap.line, gap.column) for gap in gaps],
                {},
            )

    def _too_slow(self) -> Fault:
        seconds = min(self._budget_s, self._first_piece_s)
        return not_checked(
            f"Nothing was checked: the first groups did not finish within {seconds:g} s.",
            "Look for a loop that never ends. If it is only slow, check a smaller problem, "
            f"or allow more: {spell('budget', round(max(seconds * 6, 5)))}",
        )

    def _compared(self) -> tuple[str, list[Fault]]:
        remedy = (
            "So the check may not speak for the kernel. Look for a variable that is used before it "
            "is set, which the copy takes to be 0; or try another device."
        )
        try:
            outputs = self._copy.compare_outputs(self._session)
        except Error as error:
            message = f"The checker's copy ran without a fault, but {error.gist}."
            return "different", [not_checked(message, remedy)]
        message = "The checker's copy found no fault, but its results differ from the kernel's."
        return outputs, [not_checked(message, remedy)] if outputs == "different" else []

    def _coverage(self, done: list[list[range]], is_over: bool) -> Iterator[Coverage]:
        usual = FAULT_CAME_FIRST if self._log.sightings() else TIME_RAN_OUT
        groups = _size(done[0])
        yield Coverage(explaining.BOUNDS, groups, "" if groups == self._total else usual)
        limit = self._shadows.limit
        if not limit and not is_over and self._shadows.has_more_passes:
            limit = f"{usual} in pass {len(done)} of several over the arrays"
        for subject in (explaining.RACES, UNSET):
            if limit:
                yield Coverage(subject, 0, limit)
            else:
                yield Coverage(subject, groups, "" if groups == self._total else usual)

    def _drawn(self, pieces: list[range]) -> tuple[Shape, ...]:
        """Enough of the groups that ran to draw them; none if all did."""
        if _size(pieces) in (0, self._total):
            return ()
        numbers = [n for piece in pieces for n in piece[:: 1 + _size(pieces) // _GROUPS_DRAWN]]
        return tuple(instrumented.ids_of(self._launch.ndrange, n, 0)[0] for n in numbers)


def _size(pieces: list[range]) -> int:
    return sum(map(len, pieces))


def _may_hand_over(rewriter: Guarded) -> bool:
    """Whether atomics may order other accesses. For that, something must use what one reads."""
    nodes = (node for function in rewriter.unit.functions for node in function.nodes)
    atomics = (node for node in nodes if callee(node).startswith("atomic_"))
    return bool(_ORDERS.search(rewriter.unit.text)) and not all(map(rewriter.is_dropped, atomics))


def _in_doubt(race: Fault) -> Fault:
    remedy = (
        "The checker does not follow the order that atomics and fences give, so this may be sound."
    )
    return replace(race, finding=replace(race.finding, kind="not-checked", remedy=remedy))
