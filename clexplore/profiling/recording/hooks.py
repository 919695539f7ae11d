"""The functions that stand in for pyopencl's.

Each calls the original before it looks at the arguments, so that a wrong call fails as it always
did. One that outlives the recording, in a closure say, only passes the call on.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

import pyopencl as cl
from pyopencl import Buffer, CommandQueue, _cl

from clexplore.profiling.recording.commands import COMMANDS, IGNORED, ORDERING, Command
from clexplore.profiling.recording.keeper import frozen, packed
from clexplore.profiling.recording.patches import Patches
from clexplore.profiling.recording.queues import with_profiling

if TYPE_CHECKING:
    from clexplore.profiling.recording.recorder import Recorder

Function = Callable[..., Any]
_LAUNCH = "enqueue_nd_range_kernel"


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


def install(recorder: "Recorder", patches: Patches) -> None:
    def hook(make: Function, *details: Any) -> Function:
        return partial(make, recorder, *details)

    patches.function(_cl, _LAUNCH, "launches", hook(_launch))
    for name, command in COMMANDS.items():
        if hasattr(_cl, name) or not command.is_optional:
            sees = f"{command.kind}s ({command.name})".replace("copys", "copies")
            patches.function(_cl, name, sees, hook(_command, command))
    for name in dir(_cl):
        if name in ORDERING:
            patches.function(_cl, name, "", hook(_ordering))
        elif name.lstrip("_").startswith("enqueue_") and name not in {_LAUNCH, *COMMANDS, *IGNORED}:
            patches.function(_cl, name, "", hook(_unknown, name))
    patches.function(_cl, "wait_for_events", "waits for lists of events", hook(_wait, "events"))
    patches.method(cl.Event, "wait", "waits for events", hook(_wait, "event"))
    patches.method(CommandQueue, "finish", "waits for queues", hook(_wait, "finish"))
    patches.method(CommandQueue, "int_ptr", "uses of queues' handles", hook(_handle))
    patches.method(cl.MemoryMap, "release", "unmaps", hook(_unmap))
    patches.method(cl.Program, "build", "builds", hook(_build, "program"))
    patches.method(cl.Program, "compile", "separate compiling", hook(_build, "compile"))
    patches.function(cl, "link_program", "links", hook(_link))
    patches.method(cl.Image, "_custom_init", "uploads into new images", hook(_new_image))
    patches.constructor(Buffer, "uploads into new buffers", hook(_new_buffer))
    patches.constructor(CommandQueue, "new queues", hook(_new_queue))
    if not recorder.keeper.keep.is_none:
        for name in [name for name in vars(cl.Kernel) if name.startswith("_set_arg")] + ["set_arg"]:
            if name in _SETTERS:
                patches.method(cl.Kernel, name, "arguments", hook(_setter, _SETTERS[name]))
            else:
                recorder.keeper.blind_to = name


def _launch(recorder: "Recorder", original: Function) -> Function:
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
        sizes = global_work_size, local_work_size, global_work_offset
        if recorder.is_on and isinstance(kernel, cl.Kernel) and isinstance(queue, CommandQueue):
            flags = g_times_l, allow_empty_ndrange
            return recorder.launch(original, queue, kernel, sizes, wait_for, flags)
        return original(queue, kernel, *sizes, wait_for, g_times_l, allow_empty_ndrange)

    return enqueue_nd_range_kernel


def _setter(recorder: "Recorder", read: Function, original: Function) -> Function:
    def set_arguments(kernel: Any, *args: Any, **keywords: Any) -> None:
        if not recorder.is_on or not (state := recorder.keeper.state(kernel)).code.is_wanted:
            original(kernel, *args, **keywords)
            return
        # A call that fails halfway leaves some arguments set, and nobody knows which.
        known, state.values = state.values, {}
        original(kernel, *args, **keywords)
        state.values = known | read(*args, **keywords)

    return set_arguments


def _command(recorder: "Recorder", command: Command, original: Function) -> Function:
    def enqueue(queue: Any, *args: Any, **keywords: Any) -> Any:
        if recorder.is_on and isinstance(queue, CommandQueue):
            return recorder.command(command, original, queue, args, keywords)
        return original(queue, *args, **keywords)

    return enqueue


def _ordering(recorder: "Recorder", original: Function) -> Function:
    def enqueue(queue: Any, wait_for: Any = None) -> Any:
        event = original(queue, wait_for)
        if recorder.is_on and isinstance(wait_for, list | tuple):
            recorder.log.waits_for(wait_for)
        return event

    return enqueue


def _unknown(recorder: "Recorder", name: str, original: Function) -> Function:
    def enqueue(*args: Any, **keywords: Any) -> Any:
        recorder.unseen(f"calls {name.lstrip('_')}, which is not recorded")
        return original(*args, **keywords)

    return enqueue


def _handle(recorder: "Recorder", original: property) -> property:
    def int_ptr(queue: Any) -> Any:
        if not str(sys._getframe(1).f_globals.get("__name__")).startswith("pyopencl"):
            recorder.unseen(
                "takes a queue's `int_ptr`. What native code enqueues through it is not recorded"
            )
        return original.__get__(queue)

    return property(int_ptr)


def _wait(recorder: "Recorder", name: str, original: Function) -> Function:
    def wait(*args: Any) -> None:
        start = perf_counter_ns()
        try:
            original(*args)
        finally:
            if recorder.is_on:
                recorder.log.on_host("wait", name, recorder.origins.here(), start)

    return wait


def _unmap(recorder: "Recorder", original: Function) -> Function:
    def release(*args: Any, **keywords: Any) -> Any:
        start = perf_counter_ns()
        event = original(*args, **keywords)
        if recorder.is_on:
            recorder.unmapped(event, start)
        return event

    return release


def _build(recorder: "Recorder", name: str, original: Function) -> Function:
    @wraps(original)
    def build(program: Any, *args: Any, **keywords: Any) -> Any:
        start, built = perf_counter_ns(), None
        try:
            built = original(program, *args, **keywords)
            return built
        finally:
            if recorder.is_on:
                recorder.built(name, built, args[0] if args else keywords.get("options"), start)

    return build


def _link(recorder: "Recorder", original: Function) -> Function:
    @wraps(original)
    def link_program(*args: Any, **keywords: Any) -> Any:
        start = perf_counter_ns()
        linked = original(*args, **keywords)
        if recorder.is_on:
            recorder.built("link", linked, None, start)
        return linked

    return link_program


def _new_queue(recorder: "Recorder", original: Function) -> Function:
    def initialise(queue: Any, context: Any, device: Any = None, properties: Any = 0) -> None:
        if isinstance(properties, int | list | tuple | None):
            properties = with_profiling(properties)
        original(queue, context, device, properties)
        recorder.log.new_queue(queue)

    return initialise


def _new_buffer(recorder: "Recorder", original: Function) -> Function:
    def initialise(buffer: Any, *args: Any, **keywords: Any) -> None:
        start = perf_counter_ns()
        original(buffer, *args, **keywords)
        given = dict(zip(("context", "flags", "size", "hostbuf"), args, strict=False)) | keywords
        recorder.created(buffer, given["flags"], given.get("hostbuf"), start)

    return initialise


def _new_image(recorder: "Recorder", original: Function) -> Function:
    def initialise(image: Any, context: Any, flags: int, *args: Any) -> None:
        start = perf_counter_ns()
        original(image, context, flags, *args)
        recorder.created(image, flags, None, start)

    return initialise
