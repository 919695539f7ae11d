"""Answers the parent's requests."""

import contextlib
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from clexplore.engine import protocol
from clexplore.engine.protocol import span_ns
from clexplore.engine.worker import compiling, quirks
from clexplore.engine.worker.devices import Connection, list_devices
from clexplore.engine.worker.memory import DeviceMemory, GuardedBuffer, Image
from clexplore.engine.worker.playing import Player
from clexplore.model.timing import Event

_PROGRAMS_IN_A_SWEEP, _PROGRAMS_AT_REST = 1024, 24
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
            case protocol.Execute(script, fresh):
                if not fresh and any(each.key not in self._memories for each in script.memories):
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
                return Event("download", memory.reference.name, *quirks.stamps(event), into.nbytes)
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
            self._send(protocol.TRANSFERRING)
        self._programs.move_to_end(code)
        return self._programs[code]

    def _prepare(
        self, script: protocol.Script, fresh: bool, resend: bool = False
    ) -> tuple[Player, list[Event]]:
        """Build the script's programs, and put its memories on the device."""
        connection, uploads = self._connect(script.position), []
        calls = {command.call for command in script.commands if command.call}
        kernels = {call: self._program(call.code).kernels[call.kernel] for call in calls}
        for wanted in script.memories:
            memory = self._memories.get(wanted.key)
            if memory is None or resend:
                memory = memory or (Image if wanted.image else GuardedBuffer)(connection, wanted)
                if event := memory.upload():
                    stamps = quirks.stamps(event)
                    uploads.append(Event("upload", wanted.name, *stamps, wanted.nbytes))
            elif fresh and memory.is_dirty:
                memory.restore()
            else:
                continue
            memory.is_dirty, self._memories[wanted.key] = False, memory
        memories = [self._memories[wanted.key] for wanted in script.memories]
        return Player(connection, script, kernels, memories, self._send), uploads

    def _execute(self, request: protocol.Execute) -> protocol.Executed:
        script = request.script
        player, uploads = self._prepare(script, request.fresh, request.resend)
        for reference, memory in zip(script.memories, player.memories, strict=True):
            memory.is_dirty |= reference.writable
        stride = 1 if request.stepwise else len(script.commands)
        played, overruns = [], []
        for start in range(0, len(script.commands), stride):
            with player.reporting(start):
                played.append(player.play(start, start + stride))
            self._send(protocol.TRANSFERRING)
            if overruns := [found for memory in player.memories for found in memory.overruns()]:
                break
        stamps, walls = zip(*played, strict=True)
        return protocol.Executed(tuple(uploads), np.vstack(stamps), sum(walls), tuple(overruns))

    def _sample(self, request: protocol.Sample) -> list[tuple[int, int]]:
        script = request.script
        player, uploads = self._prepare(script, fresh=False)
        written = [self._memories[each.key] for each in script.memories if each.writable]
        launches = np.flatnonzero([command.kind == "kernel" for command in script.commands])
        flush = self._cache_flusher(player.connection) if request.cold else None
        stop_at = time.monotonic() + request.seconds
        samples: list[tuple[int, int]] = []
        with self._silenced(), player.reporting(0):
            # After a restart the driver has first-launch work to do again, which is not timed.
            for index in range(-bool(uploads), request.count):
                for memory in written:
                    if memory.is_dirty and memory.reference.key in request.restore:
                        memory.restore()
                    memory.is_dirty = True
                if flush:
                    flush()
                stamps, wall_ns = player.play()
                if index >= 0:
                    samples.append((span_ns(stamps[launches]), wall_ns))
                    if time.monotonic() > stop_at:
                        break
        return samples

    def _cache_flusher(self, connection: Connection) -> Callable[[], object]:
        """What runs over a buffer larger than the caches, with every compute unit."""
        size = quirks.flush_bytes(connection.device)
        program = self._program(protocol.Code(connection.device.position, _FLUSH, ()))
        if connection not in self._flush_buffers:
            flags = cl.mem_flags.READ_WRITE
            self._flush_buffers[connection] = cl.Buffer(connection.context, flags, size)
        kernel, queue = program.kernels["flush"], connection.queue()
        kernel.set_arg(0, self._flush_buffers[connection])
        return lambda: cl.enqueue_nd_range_kernel(queue, kernel, (size // 16,), None).wait()
