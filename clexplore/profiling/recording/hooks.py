"""The functions that stand in for pyopencl's.

Each calls the original before it looks at the arguments, so that a wrong call fails as it always
did. There is one for each original, which reports to whichever recording is under way: the program
may hold on to it from one recording to the next.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from multiprocessing.process import BaseProcess
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

import pyopencl as cl
from pyopencl import Buffer, CommandQueue, Kernel, _cl

from clexplore.profiling.recording.commands import COMMANDS, IGNORED, ORDERING, Command
from clexplore.profiling.recording.keeper import frozen, packed
from clexplore.profiling.recording.patches import Patches
from clexplore.profiling.recording.queues import with_profiling
from clexplore.profiling.recording.snapshots import ASKED_BYTES

if TYPE_CHECKING:
    from clexplore.profiling.recording.recorder import Recorder

Function = Callable[..., Any]
LAUNCH = "enqueue_nd_range_kernel"
_STARTS_PROCESS = "starts another process, which is not recorded"
active: "Recorder | None" = None


def _pairs(flat: tuple[Any, ...]) -> dict[int, Any]:
    return {int(index): frozen(value) for index, value in zip(flat[::2], flat[1::2], strict=True)}


def _triples(flat: tuple[Any, ...]) -> dict[int, Any]:
    return {int(flat[at]): packed(flat[at + 1], flat[at + 2]) for at in range(0, len(flat), 3)}


# Each of a kernel's setters, with the arguments that a call of it sets.
_SETTERS: dict[str, Function] = {
    "set_arg": lambda arg_index, arg: _pairs((arg_index, arg)),
    "_set_arg_null": lambda index: _pairs((index, None)),
    "_set_arg_buf": lambda *pair: _pairs(pair),
    "_set_arg_svm": lambda *pair: _pairs(pair),
    "_set_arg_multi": _pairs,
    "_set_arg_buf_multi": _pairs,
    "_set_arg_buf_pack_multi": _triples,
}


def install(patches: Patches, follows_arguments: bool) -> str:
    """Returns a way to set arguments that has no hook, if this pyopencl has one."""
    patches.function(_cl, LAUNCH, "launches", _hook(_launch))
    for name, command in COMMANDS.items():
        if hasattr(_cl, name) or not command.is_optional:
            sees = f"{command.kind}s ({command.name})".replace("copys", "copies")
            patches.function(_cl, name, sees, _hook(_command, command))
    for name in dir(_cl):
        if name in ORDERING:
            patches.function(_cl, name, "", _hook(_ordering))
        elif name.lstrip("_").startswith("enqueue_") and name not in {LAUNCH, *COMMANDS, *IGNORED}:
            what = f"calls {name.lstrip('_')}, which is not recorded"
            patches.function(_cl, name, "", _hook(_unseen, what))
    patches.function(_cl, "wait_for_events", "waits for lists of events", _hook(_wait, "events"))
    patches.method(cl.Event, "wait", "waits for events", _hook(_wait, "event"))
    patches.method(CommandQueue, "finish", "waits for queues", _hook(_wait, "finish"))
    patches.method(CommandQueue, "int_ptr", "uses of queues' handles", _hook(_handle))
    patches.method(cl.MemoryMap, "release", "unmaps", _hook(_then, _unmapped))
    patches.method(cl.Program, "build", "builds", _hook(_build, "program"))
    patches.method(cl.Program, "compile", "separate compiling", _hook(_build, "compile"))
    patches.function(cl, "link_program", "links", _hook(_build, "link"))
    patches.method(cl.Image, "_custom_init", "uploads into new images", _hook(_then, _new_image))
    patches.constructor(Buffer, "uploads into new buffers", _hook(_then, _new_buffer))
    patches.constructor(CommandQueue, "new queues", _hook(_new_queue))
    patches.method(BaseProcess, "start", "new processes", _hook(_unseen, _STARTS_PROCESS))
    patches.method(subprocess.Popen, "__init__", "new processes", _hook(_then, _new_process))
    if hasattr(os, "fork"):
        patches.function(os, "fork", "", _hook(_fork))
    for name in ("allocate", "__call__") if follows_arguments else ():
        patches.method(_cl.MemoryPool, name, "the sizes of pooled buffers", _hook(_pooled))
    setters = [name for name in vars(Kernel) if name.startswith("_set_arg")] + ["set_arg"]
    for name in setters if follows_arguments else ():
        if name not in _SETTERS:
            return name
        patches.method(Kernel, name, "arguments", _hook(_setter, _SETTERS[name]))
    return ""


@cache
def _hook(make: Function, *details: Any) -> Function:
    return cache(partial(make, *details))


def _launch(original: Function) -> Function:
    def enqueue_nd_range_kernel(
        queue: Any,
        kernel: Any,
        global_work_size: Any,
        local_work_size: Any,
        global_work_offset: Any = None,
        wait_for: Any = None,
        g_times_l: bool = False,
        allow_empty_ndrange: bool = False,
    ) -> Any:
        call = (
            kernel,
            global_work_size,
            local_work_size,
            global_work_offset,
            wait_for,
            g_times_l,
            allow_empty_ndrange,
        )
        if (recorder := active) and isinstance(kernel, Kernel) and isinstance(queue, CommandQueue):
            return recorder.launch(original, queue, call)
        return original(queue, *call)

    return enqueue_nd_range_kernel


def _setter(read: Function, original: Function) -> Function:
    def set_arguments(kernel: Any, *args: Any, **keywords: Any) -> None:
        state = None
        if recorder := active:
            try:  # It runs for every launch, and `with` would cost more than all the rest.
                state = recorder.keeper.state(kernel)
            except Exception as error:
                recorder.guard.note(error)
        if not (recorder and state and state.code.is_wanted):
            original(kernel, *args, **keywords)
            return
        # A call that fails halfway leaves some arguments set, and nobody knows which.
        known, state.values = state.values, {}
        original(kernel, *args, **keywords)
        with recorder.guard:
            state.values = known | read(*args, **keywords)

    return set_arguments


def _pooled(original: Function) -> Function:
    def allocate(pool: Any, size: int) -> Any:
        block = original(pool, size)
        if recorder := active:
            with recorder.guard:
                setattr(block, ASKED_BYTES, int(size))
        return block

    return allocate


def _command(command: Command, original: Function) -> Function:
    def enqueue(queue: Any, *args: Any, **keywords: Any) -> Any:
        if (recorder := active) and isinstance(queue, CommandQueue):
            return recorder.command(command, original, queue, args, keywords)
        return original(queue, *args, **keywords)

    return enqueue


def _ordering(original: Function) -> Function:
    def enqueue(queue: Any, wait_for: Any = None) -> Any:
        event = original(queue, wait_for)
        if (recorder := active) and isinstance(wait_for, list | tuple):
            recorder.log.waits_for(wait_for)
        return event

    return enqueue


def _unseen(what: str, original: Function) -> Function:
    def call(*args: Any, **keywords: Any) -> Any:
        if recorder := active:
            recorder.unseen(what)
        return original(*args, **keywords)

    return call


def _fork(original: Function) -> Function:
    def fork() -> Any:
        global active
        if not (child := _unseen(_STARTS_PROCESS, original)()):
            active = None
        return child

    return fork


def _handle(original: property) -> property:
    def int_ptr(queue: Any) -> Any:
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        if (recorder := active) and not caller.startswith("pyopencl"):
            recorder.unseen(
                "takes a queue's `int_ptr`. What native code enqueues through it is not recorded"
            )
        return original.__get__(queue)

    return property(int_ptr)


def _wait(name: str, original: Function) -> Function:
    def wait(*args: Any, **keywords: Any) -> None:
        start = perf_counter_ns()
        try:
            original(*args, **keywords)
        finally:
            if recorder := active:
                recorder.log.on_host("wait", name, recorder.origins.here(), start)

    return wait


def _build(name: str, original: Function) -> Function:
    @wraps(original)
    def build(*args: Any, **keywords: Any) -> Any:
        start, built = perf_counter_ns(), None
        try:
            built = original(*args, **keywords)
            return built
        finally:
            if recorder := active:
                with recorder.guard:
                    options = args[1] if len(args) > 1 else keywords.get("options")
                    recorder.built(name, built, options, start)

    return build


def _new_queue(original: Function) -> Function:
    def initialise(queue: Any, context: Any, device: Any = None, properties: Any = 0) -> None:
        if (recorder := active) and isinstance(properties, int | list | tuple | None):
            properties = with_profiling(properties)
        original(queue, context, device, properties)
        if recorder:
            with recorder.guard:
                recorder.log.new_queue(queue)

    return initialise


def _then(note: Function, original: Function) -> Function:
    """`note` gets the recorder, when the call began, its result and its arguments."""

    @wraps(original)
    def call(*args: Any, **keywords: Any) -> Any:
        start = perf_counter_ns()
        result = original(*args, **keywords)
        if recorder := active:
            with recorder.guard:
                note(recorder, start, result, args, keywords)
        return result

    return call


def _unmapped(recorder: "Recorder", start: int, event: Any, *_: Any) -> None:
    recorder.unmapped(event, start)


def _new_buffer(recorder: "Recorder", start: int, _: None, args: Any, keywords: Any) -> None:
    given = dict(zip(("self", "context", "flags", "size", "hostbuf"), args, strict=False))
    given |= keywords
    recorder.created(args[0], given["context"], given["flags"], given.get("hostbuf"), start)


def _new_image(recorder: "Recorder", start: int, _: None, args: Any, keywords: Any) -> None:
    recorder.created(args[0], args[1], args[2], None, start)


def _new_process(recorder: "Recorder", start: int, _: None, args: Any, keywords: Any) -> None:
    """Only Python's: compilers and tools are started all the time."""
    command = args[0].args
    words = command if isinstance(command, list | tuple) else os.fsdecode(command).split()
    names = [os.path.basename(os.fsdecode(word)) for word in words]  # noqa: PTH119
    if any(name.startswith("python") or name.endswith(".py") for name in names):
        recorder.unseen(_STARTS_PROCESS)
