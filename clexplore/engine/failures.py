"""Turns a lost worker or a driver's refusal into the error that the user reads."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from clexplore.engine import protocol
from clexplore.engine.output import KEPT_BYTES
from clexplore.engine.supervisor import Reply, Worker, WorkerLost
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import (
    BuildError,
    DeviceError,
    Error,
    Guess,
    KernelFault,
    KernelTimeout,
    LaunchError,
)
from clexplore.model.launch import Launch, Memory
from clexplore.model.schedule import Schedule
from clexplore.model.spelling import spell

# Equal to what the worker sends, but told apart by its identity.
_BEFORE_ANY_WORD = replace(protocol.TRANSFERRING)
_UNCHANGED = "No variable changed."
_CRASH_CAUSES = Guess(
    "Usual causes: an index far outside a buffer, a barrier that not every work-item reaches, "
    "or very large private arrays."
)
_REMEDIES = {
    "INVALID_WORK_GROUP_SIZE": "This kernel needs a smaller local size, or none.",
    "OUT_OF_RESOURCES": "A group needs more registers or local memory than a compute unit has. "
    "Use a smaller local size.",
    "MEM_OBJECT_ALLOCATION_FAILURE": "The device has too little free memory. Use smaller arrays.",
    "OUT_OF_HOST_MEMORY": "There is too little free memory. Use smaller arrays.",
    "INVALID_ARG_SIZE": "The driver and its compiler disagree on an argument's size, as Rusticl's "
    "do on some structs. Pass a struct through a __constant pointer.",
    "INVALID_GLOBAL_WORK_SIZE": "Use a smaller global size.",
    "IMAGE_FORMAT_NOT_SUPPORTED": "Give the image as uint8 or float32, with 4 channels.",
}


def ask(
    worker: Worker,
    request: protocol.Request,
    device: Device,
    schedule: Schedule | None = None,
    keep_bytes: int = KEPT_BYTES,
) -> Reply:
    """A worker's reply, or the Error that explains why there is none."""
    send = partial(worker.request, request, _BEFORE_ANY_WORD, keep_bytes)
    try:
        try:
            reply = send()
        except WorkerLost as lost:
            if lost.deadline is not _BEFORE_ANY_WORD or not lost.was_killed:
                raise
            reply = send()  # It was killed while idle, and had not yet finished dying.
    except WorkerLost as lost:
        raise _explain_loss(lost, device, schedule) from None
    if not isinstance(reply.value, protocol.Refusal):
        return reply
    refusal = reply.value
    if refusal == protocol.DATA_LOST:
        raise _killed_error()
    culprit = _Culprit.at(schedule, reply.deadline.command)
    if refusal.routine in ("clWaitForEvents", "clFinish", "clGetEventProfilingInfo"):
        # A GPU reports a fault this way, and its context is useless afterwards.
        worker.stop()
        deed = f"crashed on the device ({refusal.status})"
        watchdog = "On a GPU that drives a display, a launch of over about 2 s is also stopped."
        if culprit is None:
            raise KernelFault(f"the kernel {deed}. {_UNCHANGED}", _CRASH_CAUSES, watchdog)
        raise culprit.error(KernelFault, deed, _CRASH_CAUSES, watchdog)
    refused = "the launch" if culprit is None or culprit.is_alone else culprit
    raise LaunchError(
        f"{device.label} refused {refused}: {refusal.routine} gave {refusal.status}.",
        *(culprit.origin if culprit else ()),
        *filter(None, [_REMEDIES.get(refusal.status, refusal.detail)]),
        step=culprit.step if culprit else None,
    )


def _killed_error(printed: str = "") -> KernelFault:
    return KernelFault(
        f"the worker process was killed from outside. {_UNCHANGED}",
        "The system does that when memory runs out. Run it again, or use smaller arrays.",
        gist="the worker process was killed from outside",
        printed=printed,
    )


@dataclass(frozen=True)
class _Culprit:
    """The launch that the worker was at."""

    launch: Launch
    step: int
    is_alone: bool
    origin: tuple[str, ...]
    """The lines that tell where Python launched it."""

    @classmethod
    def at(cls, schedule: Schedule | None, command: int) -> "_Culprit | None":
        if schedule is None or not schedule.launches:
            return None
        launches = (s for s in schedule.steps if isinstance(s.action, Launch))
        number = schedule.launch_number(command)
        origin = next(itertools.islice(launches, number, None)).origin
        is_alone = len(schedule.launches) == 1 and not schedule.first_launch and not origin
        lines = origin.told("It was launched") if origin else ()
        return cls(schedule.launches[number], schedule.first_launch + number, is_alone, lines)

    def __str__(self) -> str:
        name = self.launch.signature.name
        return name if self.is_alone else f"{name} (step {self.step:,})"

    def error(self, kind: type[Error], deed: str, *remedies: str, **said: Any) -> Error:
        problem = f"{self} {deed}"
        lines = *self.origin, *remedies
        return kind(f"{problem}. {_UNCHANGED}", *lines, gist=problem, step=self.step, **said)


def _explain_loss(lost: WorkerLost, device: Device, schedule: Schedule | None) -> Error:
    last_words = [line[:200] for line in lost.stderr.text.strip().splitlines()[-3:]]
    said: dict[str, Any] = {"printed": str(lost.stdout), "log": lost.stderr.text}
    if lost.was_killed:
        return _killed_error(str(lost.stdout))
    if lost.deadline.activity == "building":
        problem = (
            f"was stopped after {protocol.BUILD_LIMIT_S:g} s"
            if lost.timed_out
            else f"crashed the compiler ({lost.cause})"
        )
        return BuildError(
            f"the build {problem}.",
            "Look for a huge unrolled loop, a huge array, recursion, or a barrier under a "
            "condition; or try another device.",
            *last_words,
            **said,
        )
    culprit = _Culprit.at(schedule, lost.deadline.command)
    if lost.deadline.activity == "starting" or culprit is None:
        problem = "does not answer" if lost.timed_out else f"crashed ({lost.cause})"
        advice = *last_words, "Run `clexplore doctor`."
        return DeviceError(f"the runtime of {device.label} {problem}.", *advice, **said)
    if not lost.timed_out:
        return culprit.error(KernelFault, f"crashed ({lost.cause})", _CRASH_CAUSES, **said)
    limit_s = culprit.launch.timeout_s
    more = spell("timeout", wording.plain_number(limit_s * 6))
    remedies = [f"Look for a loop that never ends. If it is only slow, allow more: {more}"]
    if device.is_simulator:
        remedies = [
            "The simulator interprets each instruction, so it is far slower than any device.",
            f"Use a smaller global size or another device, or allow more: {more}",
        ]
    if lost.stdout.lines_left_out:
        remedies.append(
            "It printed a flood, which is slow: put printf under a test such as if (i < 8)."
        )
    deed = f"was still running after {limit_s:g} s, and was stopped"
    return culprit.error(KernelTimeout, deed, *remedies, **said)


def overrun_error(
    schedule: Schedule, command: int, overruns: list[tuple[Memory, protocol.Overrun]], printed: str
) -> KernelFault:
    """Says which elements outside which buffers the command wrote."""
    culprit = _Culprit.at(schedule, command)
    assert culprit
    launch, writer, lines = culprit.launch, "the kernel" if culprit.is_alone else culprit, []
    for memory, overrun in overruns:
        # A wild write may land beside a buffer that the launch was not even given.
        bound = launch.memories().get(memory)
        name = bound[0].name if bound else schedule.uses[memory].name
        size = (bound[0].type if bound and bound[0].type else memory.data).dtype.itemsize
        first, last = overrun.first // size, overrun.last // size
        span = f"{name}[{first}]" + (f" to {name}[{last}]" if last > first else "")
        side = "before the start" if first < 0 else "past the end"
        length = wording.count(memory.data.nbytes // size, "element")
        lines.append(f"{writer} wrote {side} of {name}: {span}, but {name} has {length}.")
    # An array with an element for each group is too short for other reasons than padding.
    is_per_item = any(m.data.size >= math.prod(launch.ndrange.requested_size) for m, _ in overruns)
    if launch.ndrange.padding and is_per_item:
        remedy = (
            f"{spell('pad')} added {wording.count(launch.ndrange.padding, 'work-item')}, which "
            "must do nothing: guard the write with a test such as if (i < n)."
        )
    else:
        remedy = (
            f"Check the index, and that {wording.shape(launch.ndrange.global_size)} work-items "
            "suit the array."
        )
    return KernelFault(
        *lines, *culprit.origin, remedy, _UNCHANGED, printed=printed, step=culprit.step
    )
