"""Follows one work-item through a guarded copy of the launch, on its own device."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clexplore.analysis import instrumented
from clexplore.analysis.faults.from_device import Log
from clexplore.analysis.faults.locating import Locator
from clexplore.analysis.faults.on_device import Records
from clexplore.analysis.faults.sightings import STRAYS
from clexplore.analysis.instrumented import Copy
from clexplore.engine.session import DeviceSession
from clexplore.model import wording
from clexplore.model.check import Step, Watch
from clexplore.model.errors import Error, KernelTimeout, OptionError
from clexplore.model.launch import Argument, Launch
from clexplore.model.legality import with_local_size
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.spelling import spell
from clexplore.model.types import Array
from clexplore.source.instrumenting.guards import Header
from clexplore.source.instrumenting.unit import Unsupported
from clexplore.source.instrumenting.watching import ENTRY_WORDS, KEPT, Watching
from clexplore.source.names import Type

FIRST_STEPS, LAST_STEPS = 150, 50
_TURNS_WHEN_LATE = 500
_LONGEST_TEXT = 70


def watch(launch: Launch, work_item: Shape, budget_s: float | None = None) -> Watch:
    """The whole launch runs. Raises OptionError if there is no such work-item."""
    launch = with_local_size(launch)
    ndrange = launch.ndrange
    _check_id(ndrange, work_item)
    parts = zip(work_item, ndrange.offset, ndrange.local_size or (), strict=True)
    group, local_id = zip(*(divmod(i - start, width) for i, start, width in parts), strict=True)
    result = Watch(work_item, group, local_id)
    try:
        rewriter = Watching(*instrumented.analysed(launch), ndrange)
        with DeviceSession(launch.device) as session:
            follower = _Follower(result, Copy(launch, rewriter), rewriter, session)
            return follower.follow(budget_s or launch.timeout_s)
    except Unsupported as why:
        what = instrumented.described(launch, why.what, why.line)
        return replace(result, failure=f"{what} cannot be instrumented.")
    except Error as error:
        return replace(result, failure=f"{error.gist}.")


def _check_id(ndrange: NDRange, work_item: Shape) -> None:
    first = ndrange.offset
    last = tuple(start + size - 1 for start, size in zip(first, ndrange.global_size, strict=True))
    if len(work_item) != len(first) or not all(
        low <= index <= high for low, index, high in zip(first, work_item, last, strict=True)
    ):
        raise OptionError(
            f"{spell('watch', work_item)}: this {ndrange.dimensions}-D launch has no such "
            "work-item.",
            f"Give a global id from {wording.shape_option(first)} to {wording.shape_option(last)}.",
        )


class _Follower:
    def __init__(
        self, empty: Watch, copy: Copy, rewriter: Watching, session: DeviceSession
    ) -> None:
        self._empty, self._copy, self._rewriter, self._session = empty, copy, rewriter, session
        ndrange = copy.plain.ndrange
        self._records = Records.of(rewriter, math.prod(ndrange.num_groups or ()))
        self._diary = instrumented.zeros(2 + 2 * KEPT * ENTRY_WORDS, np.int64)
        self._group = int(np.ravel_multi_index(empty.group, ndrange.num_groups or (), order="F"))
        shape = instrumented.group_shape(ndrange, empty.group)
        self._item = int(np.ravel_multi_index(empty.local_id, shape, order="F"))

    def follow(self, seconds: float) -> Watch:
        try:
            result = self._run(self._copy.rows, 2**62, seconds)
        except KernelTimeout:
            # A stopped launch leaves nothing behind, so its start is made again.
            own = self._copy.rows[self._group // self._copy.groups_in_row :][:1]
            result = self._run(own, _TURNS_WHEN_LATE, max(seconds, self._copy.plain.timeout_s))
            return replace(
                result,
                steps=result.steps[:FIRST_STEPS],
                failure=f"the launch was still running after {seconds:g} s. These first steps are "
                "from a launch of only a few groups.",
                remedy=f"Look for a loop that never ends, or allow more with {spell('budget')}.",
            )
        if not result.cautions and self._copy.compare_outputs(self._session) == "different":
            caution = (
                "The watched copy's results differ from the kernel's own, so these steps may too. "
                f"{spell('check')} may find the cause."
            )
            return replace(result, cautions=(caution,))
        return result

    def _run(self, rows: range, most_turns: int, seconds: float) -> Watch:
        given: dict[str, Argument | int] = {
            **self._records.arguments,
            "diary": self._diary,
            "watched": self._group << self._rewriter.item_bits | self._item,
            "most_turns": most_turns,
        }
        self._session.execute(self._copy.launch(given, seconds, rows))
        diary = self._copy.download(self._session, self._diary)
        steps = list(self._steps(diary))
        if len(steps) > FIRST_STEPS + LAST_STEPS:
            steps = steps[:FIRST_STEPS] + steps[-LAST_STEPS:]
        cautions = tuple(self._cautions())
        return replace(
            self._empty, steps=tuple(steps), total_steps=int(diary[1]), cautions=cautions
        )

    def _cautions(self) -> Iterator[str]:
        counts = self._copy.download(self._session, self._records.counts)
        if not counts[Header.LOGGED]:
            return
        locator = Locator(self._copy.plain, self._rewriter.unit.program)
        log = Log(locator, self._rewriter)
        log.read(counts, self._copy.download(self._session, self._records.log))
        sightings = log.sightings()
        own = [
            s for s in sightings if s.kind in STRAYS and s.who.global_id == self._empty.work_item
        ]
        actor = (own or sightings)[0].actor
        what = f"It {'writes' if actor.writes else 'reads'} outside an array"
        yield (
            f"{what if own else 'The launch has a fault'} on {locator.place(actor.line)}, so later "
            f"values may mean nothing. {spell('check')} says more."
        )

    def _steps(self, diary: Array) -> Iterator[Step]:
        count, entries = int(diary[0]), diary[2:].reshape(-1, ENTRY_WORDS)
        last = (KEPT + number % KEPT for number in range(max(KEPT, count - KEPT), count))
        indices: dict[int, str] = {}
        for place in (*range(min(count, KEPT)), *last):
            site, number = entries[place, :2].tolist()
            entry = self._rewriter.entries[site]
            value = _value(entry.type, entries[place, 2:].tobytes())
            if entry.kind == "index":
                indices[site] = value
            elif excerpt := self._copy.plain.program.excerpt(self._rewriter.sites[site].line):
                text = "".join(
                    p if isinstance(p, str) else indices.get(p, "?") for p in entry.pieces
                )
                text = text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
                yield Step(number, excerpt, entry.kind, text, value)


def _value(kind: Type, data: bytes) -> str:
    if kind.name == "bool":
        return "true" if data[0] else "false"
    if kind.kind == "pointer":
        return "a pointer" if any(data[:4]) else "NULL"
    if not kind.number:
        return {"void": ""}.get(kind.name, "a struct" if kind.kind == "struct" else "a value")
    numbers = [str(n) for n in np.frombuffer(data, kind.number.dtype.base)[: kind.width]]
    return numbers[0] if kind.width == 1 else f"({', '.join(numbers)})"
