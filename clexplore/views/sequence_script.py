"""Writes the pyopencl program that does what a run of many steps did."""

import textwrap
from pathlib import Path

from clexplore.model.launch import Argument, Launch, LocalMemory, Memory, Sampler, Value
from clexplore.model.program import Program
from clexplore.model.run import Run
from clexplore.model.schedule import Copy, Fill, Read, Schedule, Step
from clexplore.model.signature import Parameter
from clexplore.views import script_loops, scripts
from clexplore.views.script_loops import Call

_SCRIPT = '''\
"""Runs the steps of {name} with pyopencl alone, as clexplore did on {device}.

What Python decided from values that it read, such as when to stop, is written here as it came out.
"""

{imports}import numpy as np
import pyopencl as cl

{sources}


def main():
{opening}
    queues = {{number: cl.CommandQueue(context, properties=profiling) for number in {queues}}}
    queue = queues[{first_queue}]
{kernels}{sections}
    launches, latest = [], {{}}

    def step(number, buffers, enqueue):
        """Queues run side by side, so a step waits for the last ones on its buffers."""
        event = enqueue(queues[number], [latest[each] for each in buffers if each in latest])
        latest.update(dict.fromkeys(buffers, event))
        queues[number].flush()
        return event

    def launch(number, kernel, global_size, local_size, offset, *arguments):
        kernel.set_args(*arguments)
        buffers = [each for each in arguments if isinstance(each, cl.MemoryObject)]
        sizes = global_size, local_size, offset
        launches.append(
            step(number, buffers, lambda q, w: cl.enqueue_nd_range_kernel(q, kernel, *sizes, w))
        )

    def copy(number, target, source, **region):
        buffers = [each for each in (target, source) if isinstance(each, cl.MemoryObject)]
        step(number, buffers, lambda q, w: cl.enqueue_copy(q, target, source, wait_for=w, **region))

    def fill(number, target, pattern):
        how = np.frombuffer(pattern, np.uint8), 0, target.size
        step(number, [target], lambda q, w: cl.enqueue_fill_buffer(q, target, *how, w))

{steps}
    for each in queues.values():
        each.finish()
    span = max(each.profile.end for each in launches) - min(each.profile.start for each in launches)
    print(f"{{len(launches)}} launches {took}")
'''
_OWN_NAMES = {
    "queues",
    "launches",
    "latest",
    "step",
    "launch",
    "copy",
    "fill",
    "turn",
    "each",
    "span",
}


def script(run: Run, schedule: Schedule, data: str | Path | None) -> str:
    arrays, kernels = scripts.Arrays(_OWN_NAMES), {}
    programs: dict[Program, int] = {}
    for launch in dict.fromkeys(schedule.launches):
        number = programs.setdefault(launch.program, len(programs) + 1)
        if (number, launch.signature.name) not in kernels:
            kernels[number, launch.signature.name] = arrays.variable(
                f"{launch.signature.name}_kernel"
            )
    for memory, use in schedule.uses.items():
        arrays.declare(use.name or "array", memory)

    def call(step: Step) -> Call:
        if not isinstance(launch := step.action, Launch):
            return _transfer(step, arrays)
        kernel, size = kernels[programs[launch.program], launch.signature.name], launch.ndrange
        offset = size.offset if any(size.offset) else None
        parts = [_shape(size.global_size), _shape(size.local_size), _shape(offset)]
        parts += [_argument(parameter, argument, arrays) for parameter, argument in launch.pairs()]
        form = f"launch({{}}, {kernel}, {', '.join(part.form for part in parts)})"
        return Call(form, (step.queue, *(value for part in parts for value in part.values)))

    calls = {step: call(step) for step in schedule.distinct}
    steps = script_loops.lines([calls[step] for step in schedule.steps])
    building = [
        f"program_{n} = cl.Program(context, SOURCE_{n}).build(options={[*each.options]!r})"
        for each, n in programs.items()
    ]
    building += [f"{own} = cl.Kernel(program_{n}, {name!r})" for (n, name), own in kernels.items()]
    queues = sorted({step.queue for step in schedule.distinct})
    downloads = [arrays.download(memory) for memory in dict.fromkeys(run.ends.values())]
    return (_SCRIPT + scripts.ENDING).format(
        name=scripts.plain(run.kernel_name),
        took=scripts.took(run.device, "span"),
        sources="\n\n".join(f"SOURCE_{n} = {scripts.string(p.text)}" for p, n in programs.items()),
        queues=queues,
        first_queue=queues[0],
        kernels=scripts.section("Each program is built once.", building),
        steps=textwrap.indent("\n".join(steps), "    "),
        outputs=", ".join(f"{name!r}: {arrays.names[memory]}" for name, memory in run.ends.items()),
        **scripts.common_parts(schedule.device, arrays, downloads, data),
    )


def _shape(size: tuple[int, ...] | None) -> Call:
    if size is None:
        return Call("None", ())
    return Call("({},)" if len(size) == 1 else f"({', '.join(['{}'] * len(size))})", size)


def _argument(parameter: Parameter, argument: Argument, arrays: scripts.Arrays) -> Call:
    if isinstance(argument, Memory):
        return Call("{}", (f"{arrays.names[argument]}_on_device",))
    if isinstance(argument, LocalMemory):
        return Call("cl.LocalMemory({})", (argument.nbytes,))
    if isinstance(argument, Sampler):
        return Call(scripts.sampler(argument), ())
    if not isinstance(argument, Value):
        return Call("{}", ("None",))
    value = argument.data
    if value.ndim or value.dtype.names:
        return Call("{}", (arrays.literal(parameter.name, value),))
    number = value.item()
    text = (
        f"float({str(number)!r})"
        if number != number or abs(number) == float("inf")
        else repr(number)
    )
    return Call(f"np.{value.dtype.name}({{}})", (number if isinstance(number, int) else text,))


def _transfer(step: Step, arrays: scripts.Arrays) -> Call:
    action = step.action
    assert not isinstance(action, Launch)
    memory = action.source if isinstance(action, Read) else action.target
    name, region = arrays.names[memory], scripts.region(memory)
    if isinstance(action, Fill):
        return Call("fill({}, {}, {})", (step.queue, f"{name}_on_device", repr(action.pattern)))
    if isinstance(action, Read):
        sides = name, f"{name}_on_device"
    elif isinstance(action, Copy):
        sides = f"{name}_on_device", f"{arrays.names[action.source]}_on_device"
    else:
        sides = f"{name}_on_device", arrays.literal(f"{name}_upload", action.data)
    return Call(f"copy({{}}, {{}}, {{}}{region})", (step.queue, *sides))
