"""Finds the devices, and chooses one."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from clexplore.engine import runtimes
from clexplore.engine.building import compile_program
from clexplore.engine.protocol import Deadline, ListDevices, Refusal
from clexplore.engine.supervisor import WorkerLost
from clexplore.model import wording
from clexplore.model.device import Device, DeviceList
from clexplore.model.errors import DeviceError, Error, Explanation
from clexplore.model.program import Program

Selector = Device | str | int | None

_RUNTIMES = (runtimes.SYSTEM, runtimes.INTEL_WHEEL, runtimes.OCLGRIND)
_KINDS = ("gpu", "accelerator", "cpu", "simulator")
TRIAL = Program("__kernel void trial(__global int *x) { x[0] = 1; }\n")

_found: dict[str, list[Device]] = {}
_problems: dict[str, str] = {}
_chosen: Device | None = None


def _runtime_devices(runtime: str) -> list[Device]:
    # An empty answer is not kept, so a runtime installed a moment ago is found.
    if runtime not in _found and runtimes.environment(runtime) is not None:
        worker = runtimes.shared_worker(runtime)
        try:
            reply = worker.request(ListDevices(), Deadline("starting", 60)).value
        except WorkerLost as lost:
            reply = Refusal(lost.cause, "", lost.stderr.text.strip().rpartition("\n")[2])
        _problems.pop(runtime, None)
        if isinstance(reply, Refusal):
            _problems[runtime] = f"The {runtime} runtime failed: {reply.status}. {reply.detail}"
        elif reply:
            _found[runtime] = [replace(device, runtime=runtime) for device in reply]
        if runtime != runtimes.SYSTEM or runtime not in _found:
            worker.stop()
    return _found.get(runtime, [])


def _each_device() -> Iterator[Device]:
    """Every device once, asking each runtime only when those before it are used up."""
    seen = set()
    for runtime in _RUNTIMES:
        for device in _runtime_devices(runtime):
            # Twin cards differ in their place within a platform; one listed twice does not.
            identity = (device.platform, device.driver, device.name, device.position[1])
            has_own_worker = device.is_simulator and runtimes.environment(runtimes.OCLGRIND)
            if identity not in seen and not (has_own_worker and runtime != runtimes.OCLGRIND):
                seen.add(identity)
                yield device


@cache
def build_problem(device: Device) -> str:
    """Why the device cannot build a trivial kernel, or nothing. A listed device may be broken."""
    try:
        compile_program(device, TRIAL)
    except Error as error:
        return f"{device.label} is listed but does not work: {error}"
    return ""


def devices() -> DeviceList:
    """All OpenCL devices on all platforms, without duplicates."""
    for runtime in _RUNTIMES:
        if runtime not in _found and runtimes.environment(runtime) is not None:
            runtimes.shared_worker(runtime).start()
    found, default = list(_each_device()), None
    problems = [Explanation(problem) for problem in _problems.values()]
    try:
        default = select(None) if found else None
    except DeviceError as error:
        problems.append(error.explanation)
    return DeviceList(found, default, problems)


def is_here(device: Device) -> bool:
    return bool(device.runtime) and device in _runtime_devices(device.runtime)


def set_default(selector: Selector) -> Device:
    """Choose the device for launches that name none. None goes back to the automatic choice."""
    global _chosen
    _chosen = None if selector is None else select(selector)
    return select(None)


def select(selector: Selector) -> Device:
    """The device that a selector names, which has passed a real build."""
    if isinstance(selector, Device):
        if not selector.runtime:
            raise DeviceError(f"{selector.label} comes from a saved result. Name a device here.")
        return selector
    if selector is not None:
        return _first_working(_matching(str(selector).strip()), f"'{selector}'")
    if _chosen:
        return _chosen
    if name := os.environ.get("CLEXPLORE_DEVICE", "").strip():
        return _first_working(_matching(name), f"CLEXPLORE_DEVICE={name}")
    if context := os.environ.get("PYOPENCL_CTX", "").strip():
        return _first_working(_matching_context(context), f"PYOPENCL_CTX={context}")
    return _first_working((device for kind in _KINDS for device in _matching(kind)), "")


def _matching(selector: str) -> Iterator[Device]:
    word = selector.lower()
    if word in ("gpu", "accelerator"):
        # Only the system's drivers have these, so no other worker need start.
        yield from (d for d in _runtime_devices(runtimes.SYSTEM) if d.kind == word)
    elif word in _KINDS:
        yield from (device for device in _each_device() if device.kind == word)
    elif word.isdecimal() and len(word) < 3:
        yield from list(_each_device())[int(word) : int(word) + 1]
    else:
        yield from (d for d in _each_device() if word in f"{d.label} {d.platform}".lower())


def _matching_context(context: str) -> Iterator[Device]:
    """As pyopencl reads `platform[:device]`: each an index or part of a name."""
    platform, _, device = (part.split(",")[0].lower() for part in context.partition(":"))

    def fits(word: str, index: int, name: str) -> bool:
        return int(word) == index if word.isdecimal() else word in name.lower()

    yield from (
        found
        for found in _runtime_devices(runtimes.SYSTEM)
        if fits(platform or "0", found.position[0], found.platform)
        and fits(device, found.position[1], found.name)
    )
    if not platform.isdecimal():
        yield from (
            found
            for found in _each_device()
            if platform in found.platform.lower() and fits(device, found.position[1], found.name)
        )


def _first_working(candidates: Iterator[Device], asked: str) -> Device:
    broken = []
    for device in candidates:
        if not (problem := build_problem(device)):
            return device
        broken.append(problem)
    everything = list(_each_device())
    if broken or not everything:
        raise DeviceError(
            "no working OpenCL device was found.",
            *broken,
            *_problems.values(),
            "Install a runtime for the CPU, then run this again:",
            *(f"  {line}" for line in runtimes.runtime_install_lines()),
        )
    near = wording.did_you_mean(asked.strip("'"), _KINDS)
    install = runtimes.simulator_install_lines() if "simulator" in asked else []
    raise DeviceError(
        f"no device matches {asked}.{near} Give a kind, an index or part of a name:",
        *(f"{index}  {device.label}" for index, device in enumerate(everything)),
        *(f"To get the simulator: {line}" for line in install[:1]),
    )
