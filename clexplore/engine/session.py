"""Runs schedules on a device, keeping their arrays there between them."""

import contextlib
import itertools
import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

from clexplore.engine import protocol, runtimes
from clexplore.engine.building import code_of
from clexplore.engine.failures import ask, overrun_error
from clexplore.engine.output import KEPT_BYTES, Printed
from clexplore.engine.shared import SharedBytes
from clexplore.engine.supervisor import Worker
from clexplore.model.device import Device
from clexplore.model.errors import Error, KernelFault
from clexplore.model.interrupts import uninterrupted
from clexplore.model.launch import Launch, Memory, Value
from clexplore.model.schedule import Fill, Schedule, Step, uses_of
from clexplore.model.spelling import spell
from clexplore.model.timing import Event
from clexplore.model.types import Array

_WORTH_A_THREAD_BYTES = 2**23

_keys = itertools.count()


@dataclass(frozen=True, eq=False)
class Execution:
    script: protocol.Script
    uploads: tuple[Event, ...]
    stamps: Array
    """Queued, submitted, start and end, for each step."""
    wall_ns: int
    stdout: Printed
    stderr: Printed

    @property
    def events(self) -> tuple[Event, ...]:
        """Any uploads, then the steps."""
        events = list(self.uploads)
        for command, stamps in zip(self.script.commands, self.stamps.tolist(), strict=True):
            if command.call:
                events.append(Event("kernel", command.call.kernel, *stamps))
            else:
                memory = self.script.memories[(*command.reads, *command.writes)[-1]]
                events.append(
                    replace(Event(command.kind, memory.name, *stamps), nbytes=memory.nbytes)
                )
        return tuple(events)

    @property
    def kernel_ns(self) -> int:
        """From the first launch's start to the last one's end."""
        return protocol.span_ns(self.stamps[[bool(each.call) for each in self.script.commands]])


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
        request = protocol.Execute(self._script(schedule), fresh, resend)
        try:
            return self._execute(schedule, request, keep_bytes)
        except KernelFault:
            if len(schedule.steps) == 1 or not fresh:
                raise
        # Many steps were under way at once. Taken one at a time, the faulty one shows.
        self._execute(schedule, replace(request, stepwise=True), keep_bytes)
        raise KernelFault(
            "a kernel crashed or wrote outside a buffer, but not when the steps ran one at a time.",
            f"That points to a race or a stray index: look for it with {spell('check')}.",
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
        return Execution(
            request.script, done.uploads, done.stamps, done.wall_ns, reply.stdout, reply.stderr
        )

    def collect(self, work: Schedule | Launch, resend: bool = False) -> Collected:
        """Download what the schedule just executed changed.

        An array that equals the one last collected is that same object, and is not transferred.
        """
        schedule, changed, events = Schedule.of(work), {}, []
        for memory, use in schedule.uses.items():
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
        schedule = Schedule.of(work)
        script = self._script(schedule)
        restore = frozenset(
            slot.key
            for memory, use in schedule.uses.items()
            if ((slot := self._slots[memory]).was_changed or not slot.is_examined) and use.may_read
        )
        return list(self._ask(protocol.Sample(script, count, seconds, restore, cold), schedule))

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
        freed = [self._slots.pop(memory) for memory in list(self._slots) if memory not in memories]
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
        commands = {step: self._command(step, places) for step in dict.fromkeys(schedule.steps)}
        in_order = tuple(map(commands.__getitem__, schedule.steps))
        return protocol.Script(self.device.position, tuple(references), in_order)

    def _command(self, step: Step, places: dict[Memory, int]) -> protocol.Command:
        action, uses = step.action, uses_of(step.action)
        reads = tuple(places[memory] for memory, use in uses.items() if use.may_read)
        writes = tuple(places[memory] for memory, use in uses.items() if use.may_write)
        if isinstance(action, Fill):
            return protocol.Command("fill", step.queue, reads, writes, pattern=action.pattern)
        if not isinstance(action, Launch):
            return protocol.Command("copy" if writes else "download", step.queue, reads, writes)
        arguments = tuple(
            places[a] if isinstance(a, Memory) else a.data.tobytes() if isinstance(a, Value) else a
            for a in action.arguments
        )
        code, name = code_of(self.device, action.program), action.signature.name
        call = protocol.Call(code, name, action.ndrange, arguments, action.timeout_s)
        return protocol.Command("kernel", step.queue, reads, writes, call)
