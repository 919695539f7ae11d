"""Writes the pyopencl program that does what a launch did."""

import base64
import builtins
import io
import keyword
import textwrap
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from clexplore.model.device import Device
from clexplore.model.errors import OptionError
from clexplore.model.files import write_atomically
from clexplore.model.launch import Argument, LocalMemory, Memory, Sampler, Value
from clexplore.model.run import Run
from clexplore.model.signature import Parameter
from clexplore.model.types import Array

_LITERAL_UP_TO = 32
_OWN_NAMES = {"np", "cl", "device", "devices", "context", "queue", "program", "kernel", "event"}
_OWN_NAMES |= {"inputs", "outputs", "main", "io", "base64", "file", "allow_pickle", "profiling"}
_OWN_NAMES |= {"SOURCE", "INPUTS", "name"}

_OPENING = """\
    # A context owns the memory and the programs; a queue carries commands to one device.
    devices = [
        device
        for platform in cl.get_platforms()
        if platform.name.strip() == {platform!r}
        for device in platform.get_devices(){from_twin}
        if device.name.split() == {words!r}
    ]
    device = devices[0] if devices else cl.create_some_context(interactive=False).devices[0]
    if not devices:
        print(f"That device is not here, so this runs on {{device.name}}. PYOPENCL_CTX chooses.")
    context = cl.Context([device])
    profiling = cl.command_queue_properties.PROFILING_ENABLE"""
ENDING = """\
{downloads}
    return {{{outputs}}}

{data}
if __name__ == "__main__":
    outputs = main()
    for name in outputs:
        print(name, "=", outputs[name])
"""
_SCRIPT = '''\
"""Launches {kernel} with pyopencl alone, as clexplore did on {device}."""

{imports}import numpy as np
import pyopencl as cl

SOURCE = {source}


def main():
{opening}
    queue = cl.CommandQueue(context, properties=profiling)

    program = cl.Program(context, SOURCE).build(options={options!r})
    kernel = cl.Kernel(program, {kernel!r})
{sections}
    # The launch returns at once. Its event has the device's own times, without the transfers.
    kernel.set_args({arguments})
    event = cl.enqueue_nd_range_kernel(queue, kernel, {sizes})
    event.wait()
    print(f"{kernel} {took}")
'''


def script(run: Run, data: str | Path | None = None) -> str:
    if run.launch is None:
        raise OptionError("a loaded result holds no source or inputs, so it has no script.")
    if run.schedule and run.is_sequence:
        from clexplore.views import sequence_script

        return sequence_script.script(run, run.schedule.timed, data)
    launch, size, arrays = run.launch, run.launch.ndrange, Arrays()
    arguments = [_argument(parameter, argument, arrays) for parameter, argument in launch.pairs()]
    written = {p.name: a for p, a in launch.pairs() if isinstance(a, Memory) and not p.read_only}
    sizes = f"{size.global_size}, {size.local_size}"
    downloads = [arrays.download(memory) for memory in dict.fromkeys(written.values())]
    return (_SCRIPT + ENDING).format(
        kernel=launch.signature.name,
        source=string(launch.program.text),
        options=list(launch.program.options),
        took=took(launch.device, "(event.profile.end - event.profile.start)"),
        arguments=", ".join(arguments),
        sizes=f"{sizes}, global_work_offset={size.offset}" if any(size.offset) else sizes,
        outputs=", ".join(f'"{name}": {arrays.names[memory]}' for name, memory in written.items()),
        **common_parts(launch.device, arrays, downloads, data),
    )


def took(device: Device, ticks: str) -> str:
    """The end of the f-string that tells a time from an expression in the events' unit."""
    if not device.tick_ns:
        return "ran, on a driver whose events hold no times"
    scale = "" if device.tick_ns == 1 else f" * {device.tick_ns:.5g}"
    return f"took {{{ticks}{scale} / 1000:.1f}} microseconds"


class Arrays:
    """The script's data: its variables, and the lines that make and upload them."""

    def __init__(self, reserved: Collection[str] = ()) -> None:
        self.names: dict[Memory, str] = {}
        self.host: list[str] = []
        self.uploads: list[str] = []
        self.stored: dict[str, Array] = {}
        self._taken = {*_OWN_NAMES, *reserved, *keyword.kwlist, *dir(builtins)}
        self._counts: Counter[str] = Counter()

    def variable(self, wanted: str) -> str:
        name = wanted
        while name in self._taken or f"{name}_on_device" in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted] + 1}"
        self._taken |= {name, f"{name}_on_device"}
        return name

    def declare(self, wanted: str, memory: Memory) -> str:
        if memory in self.names:
            return self.names[memory]
        data, name = memory.data, self.names.setdefault(memory, self.variable(wanted))
        zeros = f"np.zeros({data.shape}, {_dtype(data.dtype)})"
        self.assign(name, zeros if memory.is_zero else self.literal(name, data), data)
        create = f"cl.Buffer(context, cl.mem_flags.READ_WRITE, {name}.nbytes)"
        if image := memory.image:
            pixel = f"cl.channel_order.{image.order}, cl.channel_type.{image.channel_type}"
            self.uploads.append(f"{name}_format = cl.ImageFormat({pixel})")
            create = (
                f"cl.create_image(context, cl.mem_flags.READ_WRITE, {name}_format, {image.size})"
            )
        self.uploads.append(f"{name}_on_device = {create}")
        self.uploads.append(f"cl.enqueue_copy(queue, {name}_on_device, {name}{region(memory)})")
        return name

    def assign(self, name: str, text: str, data: Array) -> None:
        kind = "records" if data.dtype.names else data.dtype.name
        remark = f"  # {kind}, shape {data.shape}" if name in self.stored else ""
        self.host.append(f"{name} = {text}{remark}")

    def download(self, memory: Memory) -> str:
        name = self.names[memory]
        return f"cl.enqueue_copy(queue, {name}, {name}_on_device{region(memory)})"

    def literal(self, name: str, data: Array) -> str:
        if (
            data.dtype.kind not in "biuf"
            or data.size > _LITERAL_UP_TO
            or not np.isfinite(data).all()
        ):
            key = f"{name}_{len(self.stored)}" if name in self.stored else name
            if data.dtype.names:  # NumPy's files cannot hold the fields of a union.
                self.stored[key] = data.view(f"V{data.itemsize}")
                return f'inputs["{key}"].view({_dtype(data.dtype)})'
            self.stored[key] = data
            return f'inputs["{key}"]'
        if data.ndim == 0:
            return f"np.{data.dtype.name}({data})"
        return f"np.array({data.tolist()}, {_dtype(data.dtype)})"


def common_parts(
    device: Device, arrays: Arrays, downloads: list[str], data: str | Path | None
) -> dict[str, str]:
    """Large inputs go into the program, or into the file `data`."""
    imports, tail, host = "", "", list(arrays.host)
    if arrays.stored:
        np.savez_compressed(file := io.BytesIO(), **arrays.stored)  # type: ignore[arg-type]
        if data is None:
            imports = "import base64\nimport io\n\n"
            lines = base64.encodebytes(file.getvalue()).decode()
            tail = f'\n# The larger inputs, as an .npz file.\nINPUTS = """\n{lines}"""\n'
            host.insert(0, "inputs = dict(np.load(io.BytesIO(base64.b64decode(INPUTS))))")
        else:
            write_atomically(data, file.getvalue())
            host.insert(0, f"inputs = dict(np.load({str(data)!r}))")
    uploads = section(
        "The device has memory of its own, so arrays are copied to it.", arrays.uploads
    )
    results = section("Results stay on the device until they are copied back.", downloads)
    return {
        "device": plain(device.label),
        "opening": _OPENING.format(
            platform=device.platform,
            from_twin=f"[{device.position[1]}:]" if device.position[1] else "",
            words=device.name.split(),
        ),
        "imports": imports,
        "sections": section("The data, laid out as the kernel's types are.", host) + uploads,
        "downloads": results.rstrip("\n"),
        "data": tail,
    }


def _argument(parameter: Parameter, argument: Argument, arrays: Arrays) -> str:
    if isinstance(argument, Memory):
        return f"{arrays.declare(parameter.name, argument)}_on_device"
    if argument is None:
        return "None"
    name = arrays.variable(parameter.name)
    if isinstance(argument, Value):
        arrays.assign(name, arrays.literal(name, argument.data), argument.data)
    elif isinstance(argument, LocalMemory):
        arrays.host.append(f"{name} = cl.LocalMemory({argument.nbytes})  # bytes for each group")
    else:
        arrays.host.append(f"{name} = {sampler(argument)}")
    return name


def sampler(given: Sampler) -> str:
    modes = f"cl.addressing_mode.{given.addressing}, cl.filter_mode.{given.filter}"
    return f"cl.Sampler(context, {given.normalized}, {modes})"


def region(memory: Memory) -> str:
    """The further arguments of a copy to or from it."""
    size = memory.image and memory.image.size
    return f", origin={(0,) * len(size)}, region={size}" if size else ""


def plain(text: str) -> str:
    """For a docstring."""
    return text.replace("\\", " ").replace('"', " ")


def _dtype(dtype: np.dtype[Any]) -> str:
    return f"np.dtype({dtype})" if dtype.names else f"np.{dtype.name}"


def string(source: str) -> str:
    body = source.strip("\n") + "\n"
    if '"""' in body:
        return '"""\n' + body.replace("\\", "\\\\").replace('"', '\\"') + '"""'
    return f'r"""\n{body}"""' if "\\" in body else f'"""\n{body}"""'


def section(comment: str, lines: list[str]) -> str:
    return (
        "\n" + textwrap.indent("\n".join([f"# {comment}", *lines]), "    ") + "\n" if lines else ""
    )
