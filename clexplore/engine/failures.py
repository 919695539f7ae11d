"""Turns a lost worker or a driver's refusal into the error that the user reads."""

import math
import signal
from functools import partial

from clexplore.engine import protocol
from clexplore.engine.output import KEPT_BYTES
from clexplore.engine.supervisor import Reply, Worker, WorkerLost
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import (
    BuildError,
    DeviceError,
    Error,
    KernelFault,
    KernelTimeout,
    LaunchError,
)
from clexplore.model.launch import Launch, Memory

_BEFORE_ANY_WORD = protocol.Deadline("transferring", protocol.TRANSFER_LIMIT_S)
_UNCHANGED = "No variable changed."
_CRASH_CAUSES = (
    "Usual causes: an index far outside a buffer, a barrier that not every work-item reaches, "
    "or very large private arrays."
)
_REMEDIES = {
    "INVALID_WORK_GROUP_SIZE": "This kernel needs a smaller --local, or none.",
    "OUT_OF_RESOURCES": "A group needs more registers or local memory than a compute unit has. "
    "Use a smaller --local.",
    "MEM_OBJECT_ALLOCATION_FAILURE": "The device has too little free memory. Use smaller arrays.",
    "OUT_OF_HOST_MEMORY": "There is too little free memory. Use smaller arrays.",
    "INVALID_GLOBAL_WORK_SIZE": "Use a smaller --global.",
    "IMAGE_FORMAT_NOT_SUPPORTED": "Give the image as uint8 or float32, with 4 channels.",
}


def ask(
    worker: Worker,
    request: protocol.Request,
    device: Device,
    launch: Launch | None = None,
    keep_bytes: int = KEPT_BYTES,
) -> Reply:
    """A worker's reply, or the Error that explains why there is none."""
    send = partial(worker.request, request, _BEFORE_ANY_WORD, keep_bytes)
    try:
        try:
            reply = send()
        except WorkerLost as lost:
            if lost.deadline is not _BEFORE_ANY_WORD or not _was_killed(lost):
                raise
            reply = send()  # It was killed while idle, and had not yet finished dying.
    except WorkerLost as lost:
        error = _explain_loss(lost, device, launch)
        error.printed = str(lost.stdout)
        raise error from None
    if not isinstance(reply.value, protocol.Refusal):
        return reply
    refusal = reply.value
    if refusal == protocol.DATA_LOST:
        raise _killed_error()
    if refusal.routine in ("clWaitForEvents", "clFinish", "clGetEventProfilingInfo"):
        # A GPU reports a fault this way, and its context is useless afterwards.
        worker.stop()
        raise KernelFault(
            f"{launch.signature.name if launch else 'the kernel'} crashed on the device "
            f"({refusal.status}). {_UNCHANGED}",
            _CRASH_CAUSES,
            "On a GPU that drives a display, a launch of over about 2 s is also stopped.",
        )
    raise LaunchError(
        f"{device.label} refused the launch: {refusal.routine} gave {refusal.status}.",
        *filter(None, [_REMEDIES.get(refusal.status, refusal.detail)]),
    )


def _killed_error() -> KernelFault:
    return KernelFault(
        f"the worker process was killed from outside. {_UNCHANGED}",
        "The system does that when memory runs out. Run it again, or use smaller arrays.",
    )


def _was_killed(lost: WorkerLost) -> bool:
    return not lost.timed_out and -lost.exit_status == getattr(signal, "SIGKILL", None)


def _explain_loss(lost: WorkerLost, device: Device, launch: Launch | None) -> Error:
    last_words = [line[:200] for line in lost.stderr.text.strip().splitlines()[-3:]]
    if _was_killed(lost):
        return _killed_error()
    if lost.deadline.activity == "building":
        problem = (
            f"was stopped after {protocol.BUILD_LIMIT_S:g} s"
            if lost.timed_out
            else f"crashed the compiler ({lost.cause})"
        )
        return BuildError(
            f"the build {problem}.",
            "Look for a huge unrolled loop, a huge array, recursion, or a barrier under a "
            "condition; or try another --device.",
            *last_words,
        )
    if lost.deadline.activity == "starting" or launch is None:
        problem = "does not answer" if lost.timed_out else f"crashed ({lost.cause})"
        return DeviceError(
            f"the runtime of {device.label} {problem}.", *last_words, "Run `clexplore doctor`."
        )
    if lost.timed_out:
        flood = "It printed a flood, which is slow: put printf under a test such as if (i < 8)."
        return KernelTimeout(
            f"{launch.signature.name} was still running after {launch.timeout_s:g} s, "
            f"and was stopped. {_UNCHANGED}",
            "Look for a loop that never ends. If it is only slow, "
            f"allow more: --timeout {launch.timeout_s * 6:g}",
            *[flood] * bool(lost.stdout.lines_left_out),
        )
    return KernelFault(
        f"{launch.signature.name} crashed ({lost.cause}). {_UNCHANGED}", _CRASH_CAUSES
    )


def overrun_error(launch: Launch, overruns: list[tuple[Memory, protocol.Overrun]]) -> KernelFault:
    """Says which elements outside which buffers were written."""
    lines = []
    for memory, overrun in overruns:
        parameter = launch.memories()[memory][0]
        name, size = parameter.name, parameter.type.dtype.itemsize if parameter.type else 1
        first, last = overrun.first // size, overrun.last // size
        span = f"{name}[{first}]" + (f" to {name}[{last}]" if last > first else "")
        side = "before the start" if first < 0 else "past the end"
        length = wording.count(memory.data.nbytes // size, "element")
        lines.append(f"the kernel wrote {side} of {name}: {span}, but {name} has {length}.")
    # An array with an element for each group is too short for other reasons than padding.
    is_per_item = any(m.data.size >= math.prod(launch.ndrange.requested_size) for m, _ in overruns)
    if launch.ndrange.padding and is_per_item:
        remedy = (
            f"--pad added {wording.count(launch.ndrange.padding, 'work-item')}, which must do "
            "nothing: guard the write with a test such as if (i < n)."
        )
    else:
        remedy = (
            f"Check the index, and that {wording.shape(launch.ndrange.global_size)} work-items "
            "suit the array."
        )
    return KernelFault(*lines, remedy, _UNCHANGED)
