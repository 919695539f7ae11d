"""Tries each part of an installation, and says how to mend what fails."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

import numpy as np
from jupyter_core.paths import jupyter_path

import clexplore
from clexplore.engine import discovery, runtimes
from clexplore.engine.shared import SharedBytes
from clexplore.kernel import Kernel
from clexplore.model.device import Device
from clexplore.model.errors import Error
from clexplore.model.timing import BY_HOST
from clexplore.views import render
from clexplore.views.blocks import Header, Message, Tone

_TRIAL = "__kernel void square(__global int *x) { int i = get_global_id(0); x[i] = i * i; }"


@dataclass(frozen=True)
class Observation:
    tone: Tone
    text: str
    remedy: str = ""


@dataclass(frozen=True)
class Diagnosis:
    versions: str
    observations: tuple[Observation, ...]

    @property
    def ok(self) -> bool:
        return all(observation.tone != "bad" for observation in self.observations)

    def __str__(self) -> str:
        messages = [Message(each.tone, each.text, each.remedy) for each in self.observations]
        return render.text([Header(self.versions), *messages])


def examine() -> Diagnosis:
    versions = (
        f"clexplore {clexplore.__version__}, pyopencl {_version('pyopencl')}, "
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    )
    return Diagnosis(versions, (*_devices(), _sharing(), *_jupyter()))


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _devices() -> Iterator[Observation]:
    found = discovery.devices()
    problems = {device: _launch_problem(device) for device in found}
    working = [device for device, problem in problems.items() if not problem]
    for device, problem in problems.items():
        if problem:
            yield Observation("warn", f"{device.label} does not work.", problem)
        else:
            default = ", and is the default" if device == found.default else ""
            yield Observation("good", f"{device.label} builds and runs a kernel{default}.")
            yield from _peculiarities(discovery.select(device))
    for failure in found.failures:
        tone: Tone = "warn" if found.default or not working else "bad"
        yield Observation(tone, failure.problem, "\n".join(failure.remedies))
    if all(device.is_simulator for device in working):
        yield Observation(
            "bad",
            "Only the simulator works, and it has no speed." if working else "No device works.",
            "\n".join(["Install a runtime for the CPU:", *runtimes.runtime_install_lines()]),
        )
    if not any(device.is_simulator for device in working):
        yield Observation(
            "note",
            "Oclgrind is missing, so --check does not look for unset private variables.",
            "\n".join(runtimes.simulator_install_lines()),
        )
    if runtimes.is_hidden_by_conda():
        yield Observation(
            "warn",
            "conda's pyopencl does not see the system's drivers, and so no GPU.",
            "conda install -c conda-forge ocl-icd-system",
        )
    if found.default and found.default.runtime == runtimes.INTEL_WHEEL:
        yield Observation(
            "note",
            "pyopencl does not find the default device by itself.",
            "In your own pyopencl code, get a context from clexplore.context().",
        )
    if runtimes.oclgrind_wheel():
        yield Observation(
            "warn",
            "The Oclgrind wheel puts itself first among pyopencl's platforms.",
            "clexplore is not misled, but your own create_some_context() picks the simulator.\n"
            "Set PYOPENCL_CTX to part of the name of the platform that you want.",
        )


def _peculiarities(device: Device) -> Iterator[Observation]:
    if device.name.startswith("llvmpipe"):
        yield Observation(
            "warn",
            "llvmpipe leaves a loop after 65,535 turns, and says nothing.",
            "Long loops give wrong results there. Prefer PoCL or Intel's runtime for the CPU.",
        )
    if not device.tick_ns:
        yield Observation("warn", BY_HOST)
    elif device.tick_ns != 1:
        text = f"Its events count ticks of {device.tick_ns:.4g} ns, which clexplore converts."
        yield Observation("note", text)


def _launch_problem(device: Device) -> str:
    try:
        run = Kernel(_TRIAL, device=device).run({}, 16, out="x", repeat=1)
    except Error as error:
        return str(error)
    return "" if np.array_equal(run.outputs["x"], np.arange(16) ** 2) else "Its results are wrong."


def _sharing() -> Observation:
    try:
        SharedBytes(2**20, np.ones(2**20, np.uint8)).close()
    except Error as error:
        return Observation("bad", "Arrays cannot be shared with the worker.", str(error))
    return Observation("good", "Arrays can be shared with the worker.")


def _jupyter() -> Iterator[Observation]:
    if not (lab := _version("jupyterlab")):
        yield Observation(
            "warn", "JupyterLab is not in this environment.", "pip install jupyterlab"
        )
        return
    yield Observation("good", f"JupyterLab {lab} is installed.")
    if not any(map(os.path.isdir, jupyter_path("labextensions", "clexplore-highlight"))):
        yield Observation(
            "warn",
            "JupyterLab will not highlight %%clkernel cells as OpenCL C.",
            "Install clexplore with pip into the environment that JupyterLab runs in.",
        )
    if (_version("ipykernel") or "").startswith("7.0."):
        yield Observation(
            "warn", "ipykernel 7.0 drops the explorer's updates.", "pip install -U ipykernel"
        )
