"""Writes a recorded launch as a `%%clkernel` cell."""

import itertools
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from clexplore.engine import discovery
from clexplore.kernel import Kernel
from clexplore.model import wording
from clexplore.model.recording import KeptLaunch
from clexplore.profiling import sources


class Cell(str):
    """As a cell's value in a notebook, it becomes the next cell."""

    def _ipython_display_(self) -> None:
        shell = _shell()
        if hasattr(shell, "kernel"):
            shell.set_next_input(str(self))
            print("The cell is below.")
        else:
            print(self)


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def variable_for(profile: object) -> str:
    """The notebook's variable that holds it. If there is none, one is made."""
    shell = _shell()
    if shell is None:
        return "prof"
    held = (name for name, value in shell.user_ns.items() if value is profile and name[0] != "_")
    names = itertools.chain(["prof"], (f"prof{number}" for number in itertools.count(2)))
    name = next(held, None) or next(name for name in names if name not in shell.user_ns)
    shell.user_ns[name] = profile
    return str(name)


def write(kept: KeptLaunch, kernel: Kernel, step: str, values: Mapping[str, Any]) -> Cell:
    """`step` is Python for the step. Numbers are written out, to be edited."""
    size, found = kept.ndrange, sources.settings(kept.source)
    line = ["%%clkernel --kernel", kernel.name, "--global", wording.shape_option(size.global_size)]
    if size.local_size:
        line += ["--local", wording.shape_option(size.local_size)]
    if any(size.offset):
        line += ["--offset", wording.shape_option(size.offset)]
    line += ["--as", f"{kernel.name.lstrip('_')}_run"]
    if kernel.device != discovery.select(None):
        line += ["--device", _selector(kernel)]
    data = "recorded"
    while data in values or data in found.defines:
        data += "_"
    options = [f"--let {data}={step}.arguments()", *_arguments(kernel, values, data)]
    lines = [" ".join(line), *(f"//% {each}" for each in [*_building(found), *options])]
    return Cell("\n".join([*lines, found.source.text.strip("\n"), ""]))


def _selector(kernel: Kernel) -> str:
    device = kernel.device
    words = (device.kind, device.family, device.name)
    for word in words:
        fits = (d for d in discovery.devices() if word in (d.kind, d.family, d.name))
        if word != "other" and next(fits) == device == discovery.select(word):
            return _quoted(word)
    return str(discovery.devices().index(device))


def _quoted(text: str) -> str:
    return text if text.isalnum() else f"'{text}'" if '"' in text else f'"{text}"'


def _building(found: sources.Settings) -> Iterator[str]:
    for name, value in found.defines.items():
        # In quotes it is C text, whatever variables the notebook has.
        yield f"-D {name}={value!r}"
    if found.source.folder and "include" in found.source.text:
        folders = dict.fromkeys([found.source.folder, *found.include_dirs])
        yield from (f"-I {_quoted(str(folder))}" for folder in folders)
    if found.options:
        yield f'-o "{shlex.join(found.options)}"'


def _arguments(kernel: Kernel, values: Mapping[str, Any], data: str) -> Iterator[str]:
    for parameter in kernel.signature.parameters:
        value = values[parameter.name]
        if parameter.kind == "local":
            text = str(value)
        elif isinstance(value, np.number) and np.isfinite(value):
            # The shortest spelling that gives the same number, also by way of a double.
            is_exact = value.dtype.kind != "f" or np.array(float(str(value)), value.dtype) == value
            text = str(value) if is_exact else repr(value.item())
        else:
            text = repr(value) if isinstance(value, str | None) else f'{data}["{parameter.name}"]'
        yield f"--arg {parameter.name}={text}"
