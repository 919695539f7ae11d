"""Runs schedules on a device, keeping their arrays there between them."""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from clexplore.engine import protocol, runtimes
from clexplore.engine.building import code_of
from clexplore.engine.failures import ask, overrun_error
from clexplore.engine.output import KEPT_BYTES, Printed
from clexplore.engine.shared import SharedBytes, SharedLog
from clexplore.engine.supervisor import Worker
from clexplore.model.device import Device
from clexplore.model.errors import Error, KernelFault, LaunchError
from clexplore.model.interrupts import uninterrupted
from clexplore.model.launch import Launch, Memory, Value
from clexplore.model.schedule import KINDS, Fill, Schedule, Step, Write, uses_of
from clexplore.model.spelling import spell
from clexplore.model.timing import Event
from clexplore.model.trace import Trace
from clexplore.model.types import Array

_WORTH_A_THREAD_BYTES = 2**23
_SHARE_FROM_BYTES = 2**16
_MOST_LOGGED_BYTES = 2**27

_keys = itertools.count()


@dataclass(frozen=True)
class Execution:
    events: tuple[Event, ...]
    """Any uploads before the first step; then, for a single launch, its own."""
    kernel_ns: int
    """From the first launch's start to the last one's end."""
    wall_ns: int
    stdout: Printed
    stderr: Printed

    def __add__(self, later: "Execution") -> "Execution":
        """The uploads of both, and their times without the pause between."""
        return Execution(
            tuple(event for event in (*self.events, *later.events) if event.kind == "upload"),
            self.kernel_ns + later.kernel_ns,
            self.wall_ns + later.wall_ns,
            self.stdout + later.stdout,
            self.stderr + later.stderr,
        )


@dataclass(frozen=True, eq=False)
class Collected:
    """The memories that a schedule changed, as they now are."""

    changed: dict[Memory, Array]
    events: tuple[Event, ...]


@dataclass
class _Slot:
    key: int
    contents: SharedBytes | None
    is_examined: bool = False
    was_changed: bool = False
    is_uploaded_to: bool = False
    latest: tuple[SharedBytes, Array] | None = None
    snapshot: Memory | None = None


class DeviceSession:
    """Use as a context manager: leaving it frees the device's memory and the shared bytes.

    Pass a `worker` to run somewhere other than the shared worker of the device's runtime.
    """

    def __init__(self, device: Device, worker: Worker | None = None) -> None:
        self.device = device
        self.worker = worker or runtimes.shared_worker(device.runtime)
        self._slots: dict[Memory, _Slot] = {}
        self._stamps: WeakKeyDictionary[Schedule, dict[int, Array]] = WeakKeyDictionary()
        self._commands: WeakKeyDictionary[Schedule, tuple[protocol.Command, ...]] = (
            WeakKeyDictionary()
        )
        self._log: SharedLog | None = None
        self._logged: WeakKeyDictionary[Write, protocol.Segment] = WeakKeyDictionary()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.keep_only(())

    def execute(
        self,
        work: Schedule | Launch,
        *,
        fresh: bool = True,
        resend: bool = False,
        keep_bytes: int = KEPT_BYTES,
    ) -> Execution:
        """Run once, on the original inputs unless `fresh` is off, and check the guard zones.

        `resend` transfers the data even if the other side has it, so that it is timed.
        """
        schedule = Schedule.of(work)
        kept = () if fresh else schedule.uses
        return self._located(schedule, kept, lambda: schedule, 0, resend, keep_bytes)

    def go_on(
        self, batch: Schedule, kept: Collection[Memory], whole: Callable[[], Schedule], start: int
    ) -> Execution:
        """Run the steps of a longer schedule from `start`. `kept` are those of earlier steps."""
        return self._located(batch, kept, whole, start, False, KEPT_BYTES)

    def _located(
        self,
        batch: Schedule,
        kept: Collection[Memory],
        whole: Callable[[], Schedule],
        start: int,
        resend: bool,
        keep_bytes: int,
    ) -> Execution:
        script = self._script(batch)
        keys = frozenset(self._slots[memory].key for memory in batch.uses if memory in kept)
        try:
            return self._execute(batch, protocol.Execute(script, keys, resend), keep_bytes)
        except (KernelFault, LaunchError) as error:
            if len(batch.steps) == 1:
                raise
            first_error = error.extend()
        # Many steps were under way at once. Taken one at a time, the faulty one shows.
        self.worker.stop()
        again = replace(schedule := whole(), steps=schedule.steps[: start + len(batch.steps)])
        self._execute(again, protocol.Execute(self._script(again), stepwise_from=start), keep_bytes)
        last = batch.first_launch + len(batch.launches) - 1
        raise type(first_error)(
            f"one of the steps from {batch.first_launch:,} to {last:,} failed, but none did when "
            "they ran again one at a time. No variable changed.",
            f"That points to a race or a stray index: look for it with {spell('check')}.",
            log=first_error.log,
            printed=first_error.printed,
        )

    def _execute(self, schedule: Schedule, request: protocol.Execute, keep_bytes: int) -> Execution:
        reply = ask(self.worker, request, self.device, schedule, keep_bytes)
        done: protocol.Executed = reply.value
        if done.overruns:
            # The write may have gone further, into the driver's own memory.
            self.worker.stop()
            memories = {slot.key: memory for memory, slot in self._slots.items()}
            overruns = [(memories[each.key], each) for each in done.overruns]
            raise overrun_error(schedule, len(done.stamps) - 1, overruns, str(reply.stdout))
        calls, events = [command.call for command in request.script.commands], done.uploads
        if len(calls) == 1 and calls[0]:
            events += (Event("kernel", calls[0].kernel, *done.stamps[0].tolist()),)
        kernel_ns = protocol.span_ns(done.stamps[[call is not None for call in calls]])
        return Execution(events, kernel_ns, done.wall_ns, reply.stdout, reply.stderr)

    def read(self, memory: Memory) -> Array:
        """What a memory now holds on the device."""
        key, like = self._slots[memory].key, memory.data
        if like.nbytes < _SHARE_FROM_BYTES:
            data = bytearray(self._ask(protocol.Download(key, None), None))
            return np.frombuffer(data, like.dtype).reshape(like.shape)
        with contextlib.closing(SharedBytes(like.nbytes)) as into:
            self._ask(protocol.Download(key, into.segment), None)
            return into.array_like(like)

    def collect(
        self, work: Schedule | Launch, only: Collection[Memory] | None = None, resend: bool = False
    ) -> Collected:
        """Download what the schedule just executed changed, or `only` some of that.

        An array that equals the one last collected is that same object, and is not transferred.
        """
        schedule, changed, events = Schedule.of(work), {}, []
        freed = {memory for memories in schedule.frees.values() for memory in memories}
        for memory, use in schedule.uses.items():
            if memory in freed or (only is not None and memory not in only):
                continue
            slot = self._slots[memory]
            # Even a const buffer is looked at once, since a cast can take the const away.
            if not use.may_write and slot.is_examined and not slot.was_changed:
                continue
            slot.is_examined = True
            if self._holds(schedule, slot, slot.contents):
                continue
            slot.was_changed = True
            if slot.latest is None or not self._holds(schedule, slot, slot.latest[0]):
                if slot.latest:
                    slot.latest[0].close()
                slot.latest, into = None, SharedBytes(memory.data.nbytes)
                try:
                    events.append(self._ask(protocol.Download(slot.key, into.segment), schedule))
                    slot.latest = into, into.array_like(memory.data)
                except BaseException:
                    into.close()
                    raise
            elif resend:
                events.append(
                    self._ask(protocol.Download(slot.key, slot.latest[0].segment), schedule)
                )
            changed[memory] = slot.latest[1]
        return Collected(changed, tuple(events))

    def sample(
        self, work: Schedule | Launch, count: int, seconds: float = math.inf, cold: bool = False
    ) -> list[tuple[int, int]]:
        """Time replays that each see the original inputs: (event, wall clock) in nanoseconds."""
        schedule = Schedule.of(work).timed
        script = self._script(schedule)
        restore = frozenset(
            slot.key
            for memory, use in schedule.uses.items()
            if ((slot := self._slots[memory]).was_changed or not slot.is_examined) and use.may_read
        )
        request = protocol.Sample(script, count, seconds, restore, cold)
        samples, stamps = self._ask(request, schedule)
        self._stamps.setdefault(schedule, {}).update(stamps)
        return list(samples)

    def trace(self, schedule: Schedule, median_ns: float | None = None) -> Trace | None:
        """Of the median replay among those sampled since the last call, or one just quicker."""
        schedule = schedule.timed
        if not (spans := sorted(stamps := self._stamps.pop(schedule, {}))):
            return None
        most = spans[(len(spans) - 1) // 2] if median_ns is None else median_ns
        return schedule.trace(stamps[max((s for s in spans if s <= most), default=spans[0])])

    def with_own_inputs(self, schedule: Schedule) -> Schedule:
        """The schedule with copies of its inputs, safe from later changes to the user's arrays."""
        return schedule.on({memory: self._snapshot(memory) for memory in schedule.uses})

    def _snapshot(self, memory: Memory) -> Memory:
        slot = self._slot(memory)
        if slot.contents and slot.snapshot is None:
            slot.snapshot = replace(memory, data=slot.contents.array_like(memory.data))
        return slot.snapshot or memory

    def _slot(self, memory: Memory) -> _Slot:
        if memory not in self._slots:
            shared = None if memory.is_zero else SharedBytes(memory.data.nbytes, memory.data)
            self._slots[memory] = _Slot(next(_keys), shared)
        return self._slots[memory]

    def keep_only(self, memories: Collection[Memory]) -> None:
        """Free every other memory."""
        # What steps have uploaded is kept with its target, and would pile up over a sweep.
        is_laden = self._log is not None and self._log.nbytes > _MOST_LOGGED_BYTES
        self.release(
            [
                memory
                for memory, slot in self._slots.items()
                if memory not in memories or (is_laden and slot.is_uploaded_to)
            ]
        )
        if self._log and not any(slot.is_uploaded_to for slot in self._slots.values()):
            self._log.close()
            self._log, self._logged, self._commands = None, WeakKeyDictionary(), WeakKeyDictionary()

    def release(self, memories: Collection[Memory]) -> None:
        freed = [self._slots.pop(memory) for memory in memories if memory in self._slots]
        try:
            if freed and self.worker.pid:
                with contextlib.suppress(Error):
                    self._ask(protocol.Release(tuple(slot.key for slot in freed)), None)
        finally:
            with uninterrupted(deliver_after=True):
                for slot in freed:
                    for shared in filter(None, [slot.contents, slot.latest and slot.latest[0]]):
                        shared.close()

    def _ask(self, request: protocol.Request, schedule: Schedule | None) -> Any:
        return ask(self.worker, request, self.device, schedule).value

    def _holds(self, schedule: Schedule, slot: _Slot, contents: SharedBytes | None) -> bool:
        segment = contents.segment if contents else None
        return bool(self._ask(protocol.Holds(slot.key, segment), schedule))

    def _share_large_at_once(self, memories: Collection[Memory]) -> None:
        unshared = (m for m in memories if m not in self._slots and not m.is_zero)
        large = [memory for memory in unshared if memory.data.nbytes >= _WORTH_A_THREAD_BYTES]
        if len(large) > 1:
            with ThreadPoolExecutor() as pool:
                list(pool.map(self._slot, large))

    def _script(self, schedule: Schedule) -> protocol.Script:
        self._share_large_at_once(schedule.uses)
        references = []
        for memory, use in schedule.uses.items():
            slot = self._slot(memory)
            contents = slot.contents.segment if slot.contents else None
            writable = slot.was_changed or use.may_write
            references.append(
                protocol.MemoryRef(
                    slot.key, use.name, memory.data.nbytes, contents, writable, memory.image
                )
            )
        places = {memory: place for place, memory in enumerate(schedule.uses)}
        if schedule not in self._commands:
            commands = {step: self._command(step, places) for step in schedule.distinct}
            self._commands[schedule] = tuple(map(commands.__getitem__, schedule.steps))
        frees = {
            index: tuple(places[memory] for memory in memories if memory in places)
            for index, memories in schedule.frees.items()
        }
        in_order = self._commands[schedule]
        return protocol.Script(self.device.position, tuple(references), in_order, frees)

    def _command(self, step: Step, places: dict[Memory, int]) -> protocol.Command:
        action, uses = step.action, uses_of(step.action)
        reads = tuple(places[memory] for memory, use in uses.items() if use.may_read)
        writes = tuple(places[memory] for memory, use in uses.items() if use.may_write)
        if not isinstance(action, Launch):
            pattern = action.pattern if isinstance(action, Fill) else b""
            data = self._shared(action) if isinstance(action, Write) else None
            kind = KINDS[type(action)]
            return protocol.Command(kind, step.queue, reads, writes, None, pattern, data)
        arguments = tuple(
            places[a] if isinstance(a, Memory) else a.data.tobytes() if isinstance(a, Value) else a
            for a in action.arguments
        )
        code, name = code_of(self.device, action.program), action.signature.name
        call = protocol.Call(code, name, action.ndrange, arguments, action.timeout_s)
        return protocol.Command("kernel", step.queue, reads, writes, call)

    def _shared(self, write: Write) -> protocol.Segment:
        self._slots[write.target].is_uploaded_to = True
        if write not in self._logged:
            self._log = self._log or SharedLog()
            self._logged[write] = self._log.append(write.data)
        return self._logged[write]
