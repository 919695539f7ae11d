"""Writes the pyopencl program that does what a launch did."""

import base64
import builtins
import io
import keyword
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from clexplore.model.errors import OptionError
from clexplore.model.files import write_atomically
from clexplore.model.launch import Argument, Launch, LocalMemory, Memory, Sampler, Value
from clexplore.model.run import Run
from clexplore.model.signature import Parameter
from clexplore.model.types import Array

_LITERAL_UP_TO = 32
_OWN_NAMES = {"np", "cl", "device", "devices", "context", "queue", "program", "kernel", "event"}
_OWN_NAMES |= {
    "inputs",
    "outputs",
    "main",
    "io",
    "base64",
    "file",
    "allow_pickle",
    "SOURCE",
    "INPUTS",
    "name",
}

_SCRIPT = '''\
"""Launches {kernel} with pyopencl alone, as clexplore did on {device}."""

{imports}import numpy as np
import pyopencl as cl

SOURCE = {source}


def main():
    # A context owns the memory and the programs; a queue carries commands to one device.
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    device = next((device for device in devices if device.name.split() == {words!r}), devices[0])
    context = cl.Context([device])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    program = cl.Program(context, SOURCE).build(options={options!r})
    kernel = cl.Kernel(program, {kernel!r})
{sections}
    # The launch returns at once. Its event has the device's own times, without the transfers.
    kernel.set_args({arguments})
    event = cl.enqueue_nd_range_kernel(queue, kernel, {sizes})
    event.wait()
    print(f"{kernel} took {{(event.profile.end - event.profile.start) / 1000:.1f}} microseconds")
{downloads}
    return {{{outputs}}}

{data}
if __name__ == "__main__":
    outputs = main()
    for name in outputs:
        print(name, "=", outputs[name])
'''


def script(run: Run, data: str | Path | None = None) -> str:
    if run.launch is None:
        raise OptionError("a loaded result holds no source or inputs, so it has no script.")
    return _Writer(run.launch).write(data)


class _Writer:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.stored: dict[str, Array] = {}
        self.host: list[str] = []
        self.uploads: list[str] = []
        self.downloads: list[str] = []
        self.outputs: list[str] = []
        self.names: dict[Memory, str] = {}

    def write(self, data: str | Path | None) -> str:
        launch, size = self.launch, self.launch.ndrange
        arguments = [self._argument(parameter, argument) for parameter, argument in launch.pairs()]
        imports = tail = ""
        if self.stored:
            np.savez_compressed(file := io.BytesIO(), **self.stored)  # type: ignore[arg-type]
            if data is None:
                imports = "import base64\nimport io\n\n"
                lines = base64.encodebytes(file.getvalue()).decode()
                tail = f'\n# The larger inputs, as an .npz file.\nINPUTS = """\n{lines}"""\n'
                self.host.insert(0, "inputs = np.load(io.BytesIO(base64.b64decode(INPUTS)))")
            else:
                write_atomically(data, file.getvalue())
                self.host.insert(0, f"inputs = np.load({str(data)!r})")
        offset = [f"global_work_offset={size.offset}"] * any(size.offset)
        return _SCRIPT.format(
            kernel=launch.signature.name,
            device=launch.device.label.replace("\\", " ").replace('"', " "),
            words=launch.device.name.split(),
            imports=imports,
            source=_string(launch.program.text),
            options=list(launch.program.options),
            sections=_section("The data, laid out as the kernel's types are.", self.host)
            + _section(
                "The device has memory of its own, so arrays are copied to it.", self.uploads
            ),
            arguments=", ".join(arguments),
            sizes=", ".join([str(size.global_size), str(size.local_size), *offset]),
            downloads=_section(
                "Results stay on the device until they are copied back.", self.downloads
            ).rstrip("\n"),
            outputs=", ".join(self.outputs),
            data=tail,
        )

    def _variable(self, name: str) -> str:
        is_taken = name in _OWN_NAMES or keyword.iskeyword(name) or hasattr(builtins, name)
        return f"{name}_" if is_taken else name

    def _argument(self, parameter: Parameter, argument: Argument) -> str:
        name = self._variable(parameter.name)
        if isinstance(argument, Memory):
            if argument not in self.names:
                self.names[argument] = name
                self._memory(name, argument)
            name = self.names[argument]
            if not parameter.read_only:
                self.outputs.append(f'"{parameter.name}": {name}')
            return f"{name}_on_device"
        if isinstance(argument, Value):
            self.host.append(f"{name} = {self._array(name, argument.data)}")
        elif isinstance(argument, LocalMemory):
            self.host.append(f"{name} = cl.LocalMemory({argument.nbytes})  # bytes for each group")
        elif isinstance(argument, Sampler):
            modes = f"cl.addressing_mode.{argument.addressing}, cl.filter_mode.{argument.filter}"
            self.host.append(f"{name} = cl.Sampler(context, {argument.normalized}, {modes})")
        else:
            return "None"
        return name

    def _memory(self, name: str, memory: Memory) -> None:
        data, handle, region = memory.data, f"{name}_on_device", ""
        zeros = f"np.zeros({data.shape}, {_dtype(data.dtype)})"
        self.host.append(f"{name} = {zeros if memory.is_zero else self._array(name, data)}")
        if image := memory.image:
            pixel = f"cl.channel_order.{image.order}, cl.channel_type.{image.channel_type}"
            self.uploads.append(f"{name}_format = cl.ImageFormat({pixel})")
            create = (
                f"cl.create_image(context, cl.mem_flags.READ_WRITE, {name}_format, {image.size})"
            )
            region = f", origin={(0,) * len(image.size)}, region={image.size}"
        else:
            create = f"cl.Buffer(context, cl.mem_flags.READ_WRITE, {name}.nbytes)"
        self.uploads += [
            f"{handle} = {create}",
            f"cl.enqueue_copy(queue, {handle}, {name}{region})",
        ]
        if not all(parameter.read_only for parameter in self.launch.memories()[memory]):
            self.downloads.append(f"cl.enqueue_copy(queue, {name}, {handle}{region})")

    def _array(self, name: str, data: Array) -> str:
        if data.dtype.names or data.size > _LITERAL_UP_TO or not np.isfinite(data).all():
            self.stored[name] = data
            shape = (
                f"  # {data.dtype.name if not data.dtype.names else 'records'}, shape {data.shape}"
            )
            return f'inputs["{name}"]{shape}'
        if data.ndim == 0:
            return f"np.{data.dtype.name}({data})"
        return f"np.array({data.tolist()}, {_dtype(data.dtype)})"


def _dtype(dtype: np.dtype[Any]) -> str:
    return f"np.dtype({dtype})" if dtype.names else f"np.{dtype.name}"


def _string(source: str) -> str:
    body = source.strip("\n") + "\n"
    if '"""' in body:
        return '"""\n' + body.replace("\\", "\\\\").replace('"', '\\"') + '"""'
    return "r" * ("\\" in body) + f'"""\n{body}"""'


def _section(comment: str, lines: list[str]) -> str:
    return (
        "\n" + textwrap.indent("\n".join([f"# {comment}", *lines]), "    ") + "\n" if lines else ""
    )
