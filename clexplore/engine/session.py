"""Runs launches on a device, keeping their arrays there between them."""

import contextlib
import itertools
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
from clexplore.model.errors import Error
from clexplore.model.interrupts import uninterrupted
from clexplore.model.launch import Launch, Memory, Value
from clexplore.model.timing import Event
from clexplore.model.types import Array

_WORTH_A_THREAD_BYTES = 2**23

_keys = itertools.count()


@dataclass(frozen=True)
class Execution:
    events: tuple[Event, ...]
    """Any uploads, then the kernel."""
    wall_ns: int
    stdout: Printed
    stderr: Printed

    @property
    def kernel_ns(self) -> int:
        return self.events[-1].duration_ns


@dataclass(frozen=True, eq=False)
class Collected:
    """The memories that a launch changed, as they now are."""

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
        self.resends = False
        """Transfer the data at every launch, even if the other side has it, so that it is timed."""
        self._slots: dict[Memory, _Slot] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.keep_only(())

    def execute(
        self, launch: Launch, *, fresh: bool = True, keep_bytes: int = KEPT_BYTES
    ) -> Execution:
        """Launch once, on the original inputs unless `fresh` is off, and check the guard zones."""
        request = protocol.Execute(self._call(launch), fresh, self.resends)
        reply = ask(self.worker, request, self.device, launch, keep_bytes)
        executed: protocol.Executed = reply.value
        if executed.overruns:
            # The write may have gone further, into the driver's own memory.
            self.worker.stop()
            memories = {slot.key: memory for memory, slot in self._slots.items()}
            error = overrun_error(launch, [(memories[o.key], o) for o in executed.overruns])
            error.printed = str(reply.stdout)
            raise error
        return Execution(executed.events, executed.wall_ns, reply.stdout, reply.stderr)

    def collect(self, launch: Launch) -> Collected:
        """Download what the launch just executed changed.

        An array that equals the one last collected is that same object, and is not transferred.
        """
        changed, events = {}, []
        for memory, parameters in launch.memories().items():
            slot = self._slots[memory]
            # Even a const buffer is looked at once, since a cast can take the const away.
            is_const = all(parameter.read_only for parameter in parameters)
            if is_const and slot.is_examined and not slot.was_changed:
                continue
            slot.is_examined = True
            if self._holds(launch, slot, slot.contents):
                continue
            slot.was_changed = True
            if slot.latest is None or not self._holds(launch, slot, slot.latest[0]):
                if slot.latest:
                    slot.latest[0].close()
                slot.latest, into = None, SharedBytes(memory.data.nbytes)
                try:
                    events.append(self._ask(protocol.Download(slot.key, into.segment), launch))
                    slot.latest = into, into.array_like(memory.data)
                except BaseException:
                    into.close()
                    raise
            elif self.resends:
                events.append(
                    self._ask(protocol.Download(slot.key, slot.latest[0].segment), launch)
                )
            changed[memory] = slot.latest[1]
        return Collected(changed, tuple(events))

    def sample(
        self, launch: Launch, count: int, seconds: float = float("inf"), cold: bool = False
    ) -> list[tuple[int, int]]:
        """Time launches that each see the original inputs: (event, wall clock) in nanoseconds."""
        call = self._call(launch)
        restore = frozenset(
            slot.key
            for memory, parameters in launch.memories().items()
            if ((slot := self._slots[memory]).was_changed or not slot.is_examined)
            and not all(parameter.write_only for parameter in parameters)
        )
        return list(self._ask(protocol.Sample(call, count, seconds, restore, cold), launch))

    def with_own_inputs(self, launch: Launch) -> Launch:
        """The launch with copies of its inputs, safe from later changes to the user's arrays."""
        arguments = (self._snapshot(a) if isinstance(a, Memory) else a for a in launch.arguments)
        return replace(launch, arguments=tuple(arguments))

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

    def _ask(self, request: protocol.Request, launch: Launch | None) -> Any:
        return ask(self.worker, request, self.device, launch).value

    def _holds(self, launch: Launch, slot: _Slot, contents: SharedBytes | None) -> bool:
        segment = contents.segment if contents else None
        return bool(self._ask(protocol.Holds(slot.key, segment), launch))

    def _share_large_at_once(self, memories: Collection[Memory]) -> None:
        unshared = (m for m in memories if m not in self._slots and not m.is_zero)
        large = [memory for memory in unshared if memory.data.nbytes >= _WORTH_A_THREAD_BYTES]
        if len(large) > 1:
            with ThreadPoolExecutor() as pool:
                list(pool.map(self._slot, large))

    def _call(self, launch: Launch) -> protocol.Call:
        memories, references = launch.memories(), {}
        self._share_large_at_once(memories)
        for memory, parameters in memories.items():
            slot = self._slot(memory)
            references[memory] = protocol.MemoryRef(
                slot.key,
                parameters[0].name,
                memory.data.nbytes,
                slot.contents.segment if slot.contents else None,
                slot.was_changed or not all(parameter.read_only for parameter in parameters),
                memory.image,
            )
        arguments = tuple(
            references[argument]
            if isinstance(argument, Memory)
            else argument.data.tobytes()
            if isinstance(argument, Value)
            else argument
            for argument in launch.arguments
        )
        code = code_of(self.device, launch.program)
        return protocol.Call(
            code, launch.signature.name, launch.ndrange, arguments, launch.timeout_s
        )
