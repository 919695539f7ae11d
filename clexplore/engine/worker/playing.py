"""Plays a script's commands on the device's queues, and keeps their event times."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import pyopencl as cl

from clexplore.engine.protocol import BUILD_LIMIT_S, TRANSFERRING, Call, Command, Deadline, Script
from clexplore.engine.worker import quirks
from clexplore.engine.worker.devices import Connection
from clexplore.engine.worker.memory import DeviceMemory
from clexplore.model.launch import LocalMemory, Sampler
from clexplore.model.types import Array

# Events are read in batches, since reading one between two launches would widen their gap.
_MOST_PENDING = 4096
_TICK_S = 0.025


class Memories(Protocol):
    """A script's memories by their places. One that is not on the device is put there."""

    def __getitem__(self, place: int) -> DeviceMemory: ...

    def free(self, place: int) -> None: ...


class Player:
    """A script with its kernels and memories. A thread tells the parent what it is waiting for."""

    def __init__(
        self,
        connection: Connection,
        script: Script,
        kernels: dict[Call, cl.Kernel],
        memories: Memories,
        send: Callable[[Deadline], None],
    ) -> None:
        self.connection, self._memories, self._send = connection, memories, send
        self._commands, self._frees, self._kernels = script.commands, script.frees, kernels
        self._queues = {n: connection.queue(n) for n in {c.queue for c in script.commands}}
        self._timer = connection.timer
        self._values: dict[Call, list[Any]] = {}
        self._is_set_for: dict[cl.Kernel, Call] = {}
        self._pending: deque[tuple[int, cl.Event]] = deque()

    @contextlib.contextmanager
    def reporting(self, first: int) -> Iterator[None]:
        """Play only within this, from the command `first`."""
        self._send(self._deadline(first, has_started=False))
        is_over = threading.Event()
        reporter = threading.Thread(target=self._report, args=(is_over,), daemon=True)
        reporter.start()
        try:
            yield
        finally:
            is_over.set()
            reporter.join()

    def play(self, start: int = 0, stop: int | None = None) -> tuple[Array, int]:
        """Each command's four profiling stamps, and the wall time from first enqueue to end."""
        commands = self._commands[start:stop]
        stamps: list[tuple[int, ...]] = []
        order = _Order() if len(self._queues) > 1 else None
        self.connection.queue().finish()
        if start not in self._frees:
            self._set_arguments(commands[0].call)
        started = time.perf_counter_ns()
        for index, command in enumerate(commands, start):
            if index in self._frees:
                self._free(self._frees[index])
            enqueued_ns = 0 if self._timer.tick_ns else time.perf_counter_ns()
            event = self._enqueue(command, order.before(command) if order else None)
            self._pending.append((index, event))
            if order:
                order.add(command, event)
                self._queues[command.queue].flush()  # Or another queue could wait for ever.
            if command.kind == "download":
                event.wait()
            if not self._timer.tick_ns:
                self._retire(1, stamps, enqueued_ns)
            if len(self._pending) > _MOST_PENDING:
                self._retire(_MOST_PENDING // 2, stamps)
        for queue in self._queues.values():
            queue.finish()
        wall_ns = time.perf_counter_ns() - started
        self._retire(len(self._pending), stamps)
        return np.array(stamps, np.int64), wall_ns

    def _free(self, places: tuple[int, ...]) -> None:
        # Otherwise the buffers of steps far ahead would be made before these are gone.
        for queue in self._queues.values():
            queue.finish()
        self._values, self._is_set_for = {}, {}
        for place in places:
            self._memories.free(place)

    def _retire(self, count: int, stamps: list[tuple[int, ...]], enqueued_ns: int = 0) -> None:
        for _ in range(count):
            stamps.append(self._timer.stamps(self._pending[0][1], enqueued_ns))
            self._pending.popleft()

    def _value(self, argument: int | bytes | LocalMemory | Sampler | None) -> Any:
        if isinstance(argument, LocalMemory):
            return cl.LocalMemory(argument.nbytes)
        if isinstance(argument, Sampler):
            addressing = getattr(cl.addressing_mode, argument.addressing)
            filtering = getattr(cl.filter_mode, argument.filter)
            return cl.Sampler(self.connection.context, argument.normalized, addressing, filtering)
        return self._memories[argument].handle if isinstance(argument, int) else argument

    def _set_arguments(self, call: Call | None) -> None:
        if call and self._is_set_for.get(kernel := self._kernels[call]) is not call:
            if call not in self._values:
                self._values[call] = [*map(self._value, call.arguments)]
            for index, value in enumerate(self._values[call]):
                quirks.set_argument(kernel, index, value)
            self._is_set_for[kernel] = call

    def _enqueue(self, command: Command, after: list[cl.Event] | None) -> cl.Event:
        queue, call = self._queues[command.queue], command.call
        if call:
            self._set_arguments(call)
            size = call.ndrange
            offset = size.offset if any(size.offset) else None
            return cl.enqueue_nd_range_kernel(
                queue, self._kernels[call], size.global_size, size.local_size, offset, after
            )
        first, *others = (self._memories[index] for index in (*command.reads, *command.writes))
        if command.kind == "fill":
            pattern = np.frombuffer(command.pattern, np.uint8)
            return cl.enqueue_fill_buffer(queue, first.handle, pattern, 0, first.nbytes, after)
        if command.data:
            return first.copy(queue, first.handle, first.staged(command.data), after)
        if not others:
            return first.copy(queue, first.landing, first.handle, after)
        return cl.enqueue_copy(queue, others[0].handle, first.handle, wait_for=after)

    def _deadline(self, index: int, has_started: bool) -> Deadline:
        call = self._commands[index].call
        if call is None:
            return TRANSFERRING
        # A crash may come before the start is seen, so the wait for the compiler is the kernel's.
        may_compile = not has_started and quirks.compiles_at_first_launch(self.connection.device)
        limit_s = BUILD_LIMIT_S if may_compile else call.timeout_s + 3 * _TICK_S
        return Deadline("launching", limit_s, index)

    def _report(self, is_over: threading.Event) -> None:
        """Renews the deadline whenever another command has become the one that is waited for."""
        status, told = cl.command_execution_status, None
        while not is_over.wait(_TICK_S):
            waited, deadline = None, TRANSFERRING
            for pair in self._pending.copy():
                if (state := pair[1].command_execution_status) > status.COMPLETE:
                    waited, deadline = pair, self._deadline(pair[0], state <= status.RUNNING)
                    break
            if told is None or told[0] is not waited or told[1] != deadline:
                self._send(deadline)
                told = waited, deadline


class _Order:
    """What a command must wait for on other queues: the last write, and the reads since."""

    def __init__(self) -> None:
        self._written: dict[int, cl.Event] = {}
        self._read: dict[int, dict[int, cl.Event]] = {}

    def before(self, command: Command) -> list[cl.Event]:
        used = (*command.reads, *command.writes)
        events = [self._written[index] for index in used if index in self._written]
        return events + [e for index in command.writes for e in self._read.get(index, {}).values()]

    def add(self, command: Command, event: cl.Event) -> None:
        for index in command.reads:
            self._read.setdefault(index, {})[command.queue] = event
        for index in command.writes:
            self._written[index], self._read[index] = event, {}
