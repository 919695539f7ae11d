"""Finds the devices, and chooses one."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from clexplore.engine import runtimes
from clexplore.engine.building import compile_program
from clexplore.engine.failures import ask
from clexplore.engine.protocol import Calibrate, Deadline, ListDevices, ListPlatforms, Refusal
from clexplore.engine.supervisor import WorkerLost
from clexplore.model import wording
from clexplore.model.device import Device, DeviceList
from clexplore.model.errors import DeviceError, Error, Explanation
from clexplore.model.program import Program

Selector = Device | str | int | None

_RUNTIMES = (runtimes.SYSTEM, runtimes.INTEL_WHEEL, runtimes.OCLGRIND)
_KINDS = ("gpu", "cpu", "accelerator", "simulator")
"""In order of preference. An accelerator is most often the emulator of an FPGA."""
_LISTING = Deadline("starting", 60)
_RUSTICL_IS_OFF = (
    "Mesa's Rusticl is installed, but lists no device. To use it, set RUSTICL_ENABLE to your "
    "GPU's driver (iris, radeonsi or nouveau), or to llvmpipe for the CPU."
)
TRIAL = Program("__kernel void trial(__global int *x) { x[0] = 1; }\n")

_found: dict[str, list[Device]] = {}
_platforms: dict[str, list[str]] = {}
_problems: dict[str, str] = {}
_chosen: Device | None = None


def _runtime_devices(runtime: str) -> list[Device]:
    # An empty answer is not kept, so a runtime installed a moment ago is found.
    if runtime not in _found and runtimes.environment(runtime) is not None:
        worker = runtimes.shared_worker(runtime)
        try:
            reply = worker.request(ListDevices(), _LISTING).value
            if not isinstance(reply, Refusal):
                _platforms[runtime] = worker.request(ListPlatforms(), _LISTING).value
        except WorkerLost as lost:
            reply = Refusal(lost.cause, "", lost.stderr.text.strip().rpartition("\n")[2])
        _problems.pop(runtime, None)
        if isinstance(reply, Refusal):
            _problems[runtime] = f"The {runtime} runtime failed: {reply.status}. {reply.detail}"
        elif reply:
            _found[runtime] = [replace(device, runtime=runtime) for device in reply]
        if "rusticl" in _platforms.get(runtime, ()) and not (
            isinstance(reply, Refusal) or any(device.family == "rusticl" for device in reply)
        ):
            _problems[runtime] = _RUSTICL_IS_OFF
        if runtime != runtimes.SYSTEM or runtime not in _found:
            worker.stop()
    return _found.get(runtime, [])


def identity(device: Device) -> tuple[str, str, str, int]:
    # Twin cards differ in their place within a platform; one listed twice does not.
    return device.platform, device.driver, device.name, device.position[1]


def _each_device() -> Iterator[Device]:
    """Every device once, asking each runtime only when those before it are used up."""
    seen = set()
    for runtime in _RUNTIMES:
        for device in _runtime_devices(runtime):
            has_own_worker = device.is_simulator and runtimes.environment(runtimes.OCLGRIND)
            if identity(device) not in seen and not (
                has_own_worker and runtime != runtimes.OCLGRIND
            ):
                seen.add(identity(device))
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
    """The device that a selector names, which has passed a real build, with its timer's unit."""
    device = _named(selector)
    tick_ns = 1.0 if device.is_simulator else _tick_ns(device)
    return device if tick_ns == device.tick_ns else replace(device, tick_ns=tick_ns)


@cache
def _tick_ns(device: Device) -> float:
    worker = runtimes.shared_worker(device.runtime)
    return float(ask(worker, Calibrate(device.position), device).value)


def _named(selector: Selector) -> Device:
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
    """As pyopencl reads `platform[:device]`; then by name among the runtimes that it cannot see."""
    platform, _, device = (part.split(",")[0] for part in context.partition(":"))
    for runtime in _RUNTIMES:
        found = _runtime_devices(runtime)
        is_system = runtime == runtimes.SYSTEM
        names = _platforms.get(runtime, [])
        # Of several platforms that fit pyopencl takes the last, and of several devices the first.
        if (is_system or not platform.isdecimal()) and (fitting := _fitting(platform, names)):
            siblings = [each for each in found if each.position[0] == fitting[-1]]
            places = _fitting(device, [each.name for each in siblings])
            yield from (siblings[place] for place in places[:1])
            return


def _fitting(word: str, names: list[str]) -> list[int]:
    """An index, or part of a name. A number past the end is part of a name too."""
    word = word or "0"
    if word.strip().isdecimal() and int(word) < len(names):
        return [int(word)]
    return [place for place, name in enumerate(names) if word.lower() in name.lower()]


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
