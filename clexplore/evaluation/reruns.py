"""Runs a trial's schedule again on other data, to learn what one run cannot tell."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from clexplore.analysis.causes import halves, mends, reading, roundings
from clexplore.analysis.causes.values import Arithmetic, kernels_of
from clexplore.binding.numbers import Misfit
from clexplore.binding.packing import components
from clexplore.binding.poison import alike, marker
from clexplore.engine.building import compile_program
from clexplore.engine.session import DeviceSession
from clexplore.measure.evidence import Evidence
from clexplore.measure.strays import Place, Roundings
from clexplore.model.errors import Error
from clexplore.model.launch import Argument, Launch, Memory, Value
from clexplore.model.schedule import Schedule, Write
from clexplore.model.types import Array
from clexplore.planning.prepared import Prepared
from clexplore.source import arithmetic


class Reruns:
    """Each has a session of its own, so the trial's data stays on the device as it was."""

    def __init__(self, prepared: Prepared, new_session: Callable[[], DeviceSession]) -> None:
        self._prepared, self._new_session = prepared, new_session
        self._schedule, self._bound = prepared.schedule, prepared.bound

    def evidence(self, name: str) -> Evidence:
        texts = {launch.program for launch in self._schedule.launches}
        scalars = [a.data for a in self._schedule.launches[0].arguments if isinstance(a, Value)]
        sent = [s.action.data for s in self._schedule.distinct if isinstance(s.action, Write)]
        arrays = (*(memory.data for memory in self._inputs()), *sent)
        inputs = [numbers for each in arrays for numbers in _floats(each)]
        return Evidence(
            inputs,
            [numbers for scalar in scalars for numbers in _floats(scalar)],
            len(self._schedule.launches) > 1 or any(map(arithmetic.has_loops, texts)),
            any(map(arithmetic.has_atomics, texts)),
            max(map(arithmetic.approximation, texts)),
            partial(self._scaled, name),
            partial(self._nudged, name),
            partial(self._exact, name),
            Roundings(self._places, partial(self._shifted, name), partial(self._unrounded, name)),
            lambda: (
                halves.first_through_half(self._kernels) or halves.first_cut_short(self._kernels)
            ),
            any(map(arithmetic.may_round, texts)),
            has_nothing_to_scale=not inputs,
        )

    def on_marker(self, name: str) -> tuple[Array, Array] | None:
        """For a new array: what it ends as if it starts as the marker, and what is left of that."""
        bound = self._bound[name]
        memory = self._memory(name)
        memory = memory if memory in self._schedule.uses else self._end(name)
        poisoned = (each for each in self._schedule.uses if each.is_unset and not each.is_zero)
        marked = {
            each: replace(each, data=marker(each.data.shape, each.data.dtype), is_zero=False)
            for each in (memory, *poisoned)
        }
        after = self._output(name, self._schedule, marked)
        return None if after is None else (after, alike(after, bound.read(marked[memory].data)))

    @cached_property
    def _kernels(self) -> list[Arithmetic]:
        return kernels_of(self._schedule)

    @cached_property
    def _roundings(self) -> list[roundings.Rounding]:
        found = (each for kernel in self._kernels for each in roundings.roundings_of(kernel))
        # A pipeline may launch one kernel many times.
        return list({each.key: each for each in found}.values())

    def _places(self) -> list[Place] | None:
        if len(self._kernels) < len(self._schedule.kernels):
            return None
        return [Place(each.place, each.is_remainder, each.is_tried) for each in self._roundings]

    def _memory(self, name: str) -> Memory:
        memory = self._bound[name].argument
        assert isinstance(memory, Memory)
        return memory

    def _end(self, name: str) -> Memory:
        """Where the output is after the last step."""
        return self._prepared.ends.get(name) or self._memory(name)

    def _inputs(self) -> list[Memory]:
        return [
            memory for memory in self._schedule.uses if not memory.is_zero and not memory.is_unset
        ]

    def _scaled(self, name: str, factor: float) -> Array | None:
        others = {}
        for memory in self._inputs():
            if _floats(memory.data):
                others[memory] = replace(memory, data=memory.data.copy())
                for numbers in _floats(others[memory].data):
                    np.multiply(numbers, factor, out=numbers, dtype=float, casting="same_kind")
        return self._output(name, self._schedule, others) if others or factor == 1 else None

    def _nudged(self, name: str) -> Array | None:
        in_double = all(numbers.itemsize == 8 for numbers in _floats(self._memory(name).data))
        # With no input to vary, the constants must stand in for the rounding of what they touch.
        is_all = not any(_floats(memory.data) for memory in self._inputs())
        nudged_program = cache(lambda p: arithmetic.with_nudged_constants(p, in_double, is_all))
        steps = {}
        for step in self._schedule.distinct:
            if isinstance(launch := step.action, Launch):
                program = nudged_program(launch.program)
                arguments = tuple(map(_nudged_argument, launch.arguments))
                if (program, arguments) != (launch.program, launch.arguments):
                    other = replace(launch, program=program, arguments=arguments)
                    steps[step] = replace(step, action=other)
        in_order = tuple(steps.get(step, step) for step in self._schedule.steps)
        return self._rebuilt(name, replace(self._schedule, steps=in_order)) if steps else None

    def _exact(self, name: str) -> tuple[Array, Evidence] | None:
        schedule = reading.with_programs(self._schedule, cache(arithmetic.with_exact_functions))
        if (output := self._rebuilt(name, schedule)) is None:
            return None
        reruns = Reruns(replace(self._prepared, schedule=schedule), self._new_session)
        return output, replace(reruns.evidence(name), approximation="")

    def _shifted(self, name: str, which: int) -> list[Array | None]:
        # What one kernel rounds, the next may take for an index.
        may_steer = len(self._kernels) > 1 and any(each.steers for each in self._roundings)
        steps = self._roundings[which].shifted(may_steer)
        return [self._rebuilt(name, mends.mended(self._schedule, [mend])) for mend in steps]

    def _unrounded(self, name: str, which: Sequence[int], centred: bool) -> Array | None:
        chosen = roundings.removals([self._roundings[each] for each in which], centred)
        return self._rebuilt(name, mends.mended(self._schedule, chosen)) if chosen else None

    def _rebuilt(self, name: str, schedule: Schedule) -> Array | None:
        try:
            for launch in schedule.kernels:
                compile_program(launch.device, launch.program)
        except Error:
            return None
        return self._output(name, schedule, {})

    def _output(self, name: str, schedule: Schedule, others: dict[Memory, Memory]) -> Array | None:
        if not self._prepared.fits_other_data or self._end(name) not in schedule.uses:
            return None
        bound, schedule = self._bound[name], schedule.on(others)
        memory = others.get(self._end(name), self._end(name))
        try:
            with self._new_session() as session:
                session.execute(schedule)
                after = session.collect(schedule, {memory}).changed.get(memory, memory.data)
                return bound.read(after.reshape(self._memory(name).data.shape))
        except (Error, Misfit):  # The kernel was never meant for this data.
            return None


def _floats(array: Array) -> list[Array]:
    """Views of all the floats in an array, which may hold records."""
    if array.dtype.names:
        return [part for field in array.dtype.names for part in _floats(array[field])]
    return [components(array)] if array.dtype.kind in "fc" else []


def _nudged_argument(argument: Argument) -> Argument:
    if not isinstance(argument, Value) or argument.data.dtype.kind != "f":
        return argument
    data = argument.data
    is_exact = data.astype(float) * 2**12 % 1 == 0
    return (
        argument
        if is_exact.all()
        else Value(np.where(is_exact, data, np.nextafter(data, 2 * data)))
    )
