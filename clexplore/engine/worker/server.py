"""Answers the parent's requests."""

import contextlib
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Literal

import pyopencl as cl

from clexplore.engine import protocol
from clexplore.engine.worker import compiling, quirks
from clexplore.engine.worker.devices import Connection, list_devices
from clexplore.engine.worker.memory import DeviceMemory, GuardedBuffer, Image
from clexplore.model.launch import LocalMemory, Sampler
from clexplore.model.timing import Event

_PROGRAMS_IN_A_SWEEP, _PROGRAMS_AT_REST = 1024, 24
_HEARTBEAT_S = 0.05
_STATUS_NAMES = {getattr(cl.status_code, n): n for n in dir(cl.status_code) if n.isupper()}
_FLUSH = "__kernel void flush(__global uint4 *x) { x[get_global_id(0)] += 1; }"


class Server:
    def __init__(
        self, send: Callable[[object], None], silenced: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._send = send
        self._silenced = silenced
        self._connect = cache(Connection)
        self._programs: OrderedDict[protocol.Code, compiling.LoadedProgram] = OrderedDict()
        self._memories: dict[int, DeviceMemory] = {}
        self._flush_buffers: dict[Connection, cl.Buffer] = {}

    def answer(self, request: protocol.Request) -> object:
        try:
            return self._dispatch(request)
        except cl.Error as error:
            with contextlib.suppress(AttributeError):  # pyopencl's own checks carry no status.
                record: Any = error
                status = _STATUS_NAMES.get(record.code, f"error {record.code}")
                return protocol.Refusal(status, record.routine, str(error).partition(" - ")[2])
            return protocol.Refusal("an error", "pyopencl", str(error))
        except (OSError, MemoryError, TypeError) as error:
            return protocol.Refusal(type(error).__name__, "the worker", str(error))

    def _dispatch(self, request: protocol.Request) -> object:
        match request:
            case protocol.ListDevices():
                return list_devices()
            case protocol.Compile(code, binary):
                if not self._memories:
                    self._trim_programs(_PROGRAMS_AT_REST)
                return self._program(code, binary).report
            case protocol.GetBinary(code):
                return self._program(code).handle.get_info(cl.program_info.BINARIES)[0]
            case protocol.Execute(call, fresh):
                held = (
                    a.key in self._memories
                    for a in call.arguments
                    if isinstance(a, protocol.MemoryRef)
                )
                if not fresh and not all(held):
                    return protocol.DATA_LOST
                return self._execute(request)
            case protocol.Sample():
                return self._sample(request)
            case protocol.Holds(key, _) | protocol.Download(key, _) if key not in self._memories:
                return protocol.DATA_LOST
            case protocol.Holds(key, contents):
                memory = self._memories[key]
                if contents == memory.reference.contents:
                    unchanged = memory.holds(memory.contents)
                    memory.is_dirty = not unchanged
                    return unchanged
                return memory.holds(memory.mapped(contents) if contents else None)
            case protocol.Download(key, into):
                memory = self._memories[key]
                event = memory.download(memory.mapped(into))
                return _stamps("download", memory.reference.name, event, into.nbytes)
            case protocol.Release(keys):
                for key in keys:
                    self._memories.pop(key, None)
                if not self._memories:
                    self._flush_buffers.clear()
                    self._trim_programs(_PROGRAMS_AT_REST)
        return None

    def _trim_programs(self, most: int) -> None:
        while len(self._programs) > most:
            self._programs.popitem(last=False)

    def _program(self, code: protocol.Code, binary: bytes | None = None) -> compiling.LoadedProgram:
        if code not in self._programs:
            self._send(protocol.Deadline("building", protocol.BUILD_LIMIT_S))
            self._programs[code] = compiling.load(self._connect(code.position), code, binary)
            self._trim_programs(_PROGRAMS_IN_A_SWEEP)
            self._send(protocol.Deadline("transferring", protocol.TRANSFER_LIMIT_S))
        self._programs.move_to_end(code)
        return self._programs[code]

    def _prepare(
        self, call: protocol.Call, fresh: bool, resend: bool = False
    ) -> tuple["_Prepared", list[Event]]:
        """Put the call's memories on the device and set the kernel's arguments."""
        connection = self._connect(call.code.position)
        kernel = self._program(call.code).kernels[call.kernel]
        prepared, uploads = _Prepared(connection, kernel, call), []
        for index, argument in enumerate(call.arguments):
            value: Any = argument
            if isinstance(argument, protocol.MemoryRef):
                memory = self._memories.get(argument.key)
                if memory is None or (resend and argument not in prepared.memories):
                    kind = Image if argument.image else GuardedBuffer
                    memory = memory or kind(connection, argument)
                    if event := memory.upload():
                        uploads.append(_stamps("upload", argument.name, event, argument.nbytes))
                    memory.is_dirty = False
                prepared.memories[argument] = self._memories[argument.key] = memory
                if fresh and memory.is_dirty:
                    memory.restore()
                    memory.is_dirty = False
                value = memory.handle
            elif isinstance(argument, LocalMemory):
                value = cl.LocalMemory(argument.nbytes)
            elif isinstance(argument, Sampler):
                addressing = getattr(cl.addressing_mode, argument.addressing)
                filtering = getattr(cl.filter_mode, argument.filter)
                value = cl.Sampler(connection.context, argument.normalized, addressing, filtering)
                prepared.samplers.append(value)
            quirks.set_argument(kernel, index, value)
        return prepared, uploads

    def _launch(self, prepared: "_Prepared", first: bool) -> tuple[cl.Event, int]:
        """One launch and its wall time. The first may have to wait for the driver's compiler."""
        call, connection = prepared.call, prepared.connection
        deadline = protocol.Deadline("launching", call.timeout_s + _HEARTBEAT_S)
        compiles = first and quirks.compiles_at_first_launch(connection.device)
        connection.queue.finish()
        if compiles:
            # A crash may come before the start is seen, so it counts as the kernel's.
            self._send(protocol.Deadline("launching", protocol.BUILD_LIMIT_S))
        elif first or time.monotonic() > prepared.next_heartbeat:
            self._send(deadline)
            prepared.next_heartbeat = time.monotonic() + _HEARTBEAT_S
        size = call.ndrange
        offset = size.offset if any(size.offset) else None
        started = time.perf_counter_ns()
        event = cl.enqueue_nd_range_kernel(
            connection.queue, prepared.kernel, size.global_size, size.local_size, offset
        )
        if compiles:
            connection.queue.flush()
            while event.command_execution_status > cl.command_execution_status.RUNNING:
                time.sleep(0.0002)
            self._send(deadline)
        event.wait()
        return event, time.perf_counter_ns() - started

    def _execute(self, request: protocol.Execute) -> protocol.Executed:
        prepared, uploads = self._prepare(request.call, request.fresh, request.resend)
        for reference, memory in prepared.memories.items():
            memory.is_dirty |= reference.writable
        event, wall_ns = self._launch(prepared, first=True)
        prepared.connection.queue.finish()  # Some drivers print only now.
        self._send(protocol.Deadline("transferring", protocol.TRANSFER_LIMIT_S))
        overruns = [found for memory in prepared.memories.values() for found in memory.overruns()]
        events = (*uploads, _stamps("kernel", request.call.kernel, event))
        return protocol.Executed(events, wall_ns, tuple(overruns))

    def _sample(self, request: protocol.Sample) -> list[tuple[int, int]]:
        prepared, uploads = self._prepare(request.call, fresh=False)
        written = {ref.key: memory for ref, memory in prepared.memories.items() if ref.writable}
        stop_at = time.monotonic() + request.seconds
        samples: list[tuple[int, int]] = []
        with self._silenced():
            # After a restart the driver has first-launch work to do again, which is not timed.
            for index in range(-bool(uploads), request.count):
                for key, memory in written.items():
                    if memory.is_dirty and key in request.restore:
                        memory.restore()
                    memory.is_dirty = True
                if request.cold:
                    self._flush_caches(prepared.connection)
                    prepared.next_heartbeat = 0.0
                event, wall_ns = self._launch(prepared, first=index < 0)
                if index >= 0:
                    quirks.await_profile(event)
                    samples.append((event.profile.end - event.profile.start, wall_ns))
                    if time.monotonic() > stop_at:
                        break
            prepared.connection.queue.finish()
        return samples

    def _flush_caches(self, connection: Connection) -> None:
        """Run over a buffer larger than the caches, with every compute unit."""
        size = quirks.flush_bytes(connection.device)
        kernel = self._program(protocol.Code(connection.device.position, _FLUSH, ())).kernels[
            "flush"
        ]
        if connection not in self._flush_buffers:
            flags = cl.mem_flags.READ_WRITE
            self._flush_buffers[connection] = cl.Buffer(connection.context, flags, size)
        kernel.set_arg(0, self._flush_buffers[connection])
        self._send(protocol.Deadline("transferring", protocol.TRANSFER_LIMIT_S))
        cl.enqueue_nd_range_kernel(connection.queue, kernel, (size // 16,), None).wait()


class _Prepared:
    """A kernel with its arguments set, and the objects that must live until it has run."""

    def __init__(self, connection: Connection, kernel: cl.Kernel, call: protocol.Call) -> None:
        self.connection = connection
        self.kernel = kernel
        self.call = call
        self.memories: dict[protocol.MemoryRef, DeviceMemory] = {}
        self.samplers: list[cl.Sampler] = []
        self.next_heartbeat = 0.0


def _stamps(
    kind: Literal["upload", "kernel", "download"], name: str, event: cl.Event, nbytes: int = 0
) -> Event:
    quirks.await_profile(event)
    profile = event.profile
    return Event(kind, name, profile.queued, profile.submit, profile.start, profile.end, nbytes)
