"""Takes a result's footprint. It reads all the data, so it is done only to compare or to save."""

import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from clexplore.binding.numbers import without_objects
from clexplore.binding.packing import components
from clexplore.model.footprint import Footprint, Sketch
from clexplore.model.launch import Memory, Value
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.model.sweep import Sweep
from clexplore.model.timing import Event
from clexplore.model.types import Array
from clexplore.source.cleaning import without_comments

_PARTS = 32
# Looser than for a right value: two kernels may rightly add in different orders.
_RTOL = {2: 3e-2, 4: 1e-3, 8: 1e-9}


def loose_rtol(dtype: np.dtype[Any]) -> float:
    if dtype.names:
        return max(loose_rtol(dtype[name].base) for name in dtype.names)
    return _RTOL.get(np.finfo(dtype).bits // 8, 0.0) if dtype.kind in "fc" else 0.0


def footprint(result: Run | Sweep) -> Footprint | None:
    """For a sweep, of its best row."""
    if result.footprint:
        return result.footprint
    if isinstance(result, Run):
        if result.schedule:
            return _from_data(result, result.schedule) if result.timing else None
        size = math.prod(result.ndrange.requested_size)
        return _from_transfers(result.events, size, result.source_hash)
    if result.winner and result.winner.schedule:
        return _from_data(result.winner, result.winner.schedule)
    if not (best := result.best):
        return None
    events = [event for row in result.rows if row.problem == best.problem for event in row.events]
    return _from_transfers(events, math.prod(best.params.get("global") or ()), result.source_hash)


def final_arrays(run: Run) -> dict[str, Array]:
    """Every array that the run may have written, as it left them, as far as they are at hand."""
    uses = run.schedule.uses.values() if run.schedule else ()
    unchanged = (use.name for use in uses if use.may_write and use.name in run.outputs.unchanged)
    return {name: run.outputs[name] for name in (*run.outputs, *unchanged)}


def numbers_of(array: Array) -> Array:
    """All its numbers in a row."""
    array = without_objects(np.asarray(array))
    if array.dtype.names:
        array = structured_to_unstructured(array)
    if array.dtype.kind not in "biufc":
        array = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return components(array).reshape(-1)


def _from_data(run: Run, schedule: Schedule) -> Footprint:
    inputs = []
    memories: dict[str, Memory] = {}
    for memory, use in schedule.uses.items():
        if use.may_write:
            memories.setdefault(use.name, memory)
        if use.may_read and not _is_blank(memory, use.may_write):
            numbers = numbers_of(memory.data)
            sketch = _sketch(use.name, memory.data.shape, numbers)
            inputs.append(replace(sketch, used=int(np.count_nonzero(numbers))))
    finals = final_arrays(run).items()
    outputs = [_output(name, array, memories.get(name)) for name, array in finals]
    programs = dict.fromkeys(launch.program for launch in schedule.launches)
    texts = {" ".join(without_comments(program.text).split()) for program in programs}
    names = {launch.signature.name for launch in schedule.launches}
    arguments: dict[str, int] = {}
    for launch in dict.fromkeys(schedule.launches):
        for parameter, value in launch.pairs():
            if isinstance(value, Value) and value.data.dtype.kind in "iu" and value.data.size == 1:
                number = int(value.data.item())
                arguments[parameter.name] = max(number, arguments.get(parameter.name, number))
    plan = run.plan
    is_counted = getattr(plan, "steps", None) is not None and not getattr(plan, "until", None)
    return Footprint(
        tuple(inputs),
        tuple(outputs),
        sum(math.prod(launch.ndrange.requested_size) for launch in schedule.launches),
        hashlib.sha256("\0".join([*sorted(texts), *sorted(names)]).encode()).hexdigest()[:32],
        any(re.search(r"\bget_(global_size|num_groups)\b", text) for text in texts),
        arguments,
        {n: v for n, v in run.params.items() if type(v) is int and n not in arguments},
        len(schedule.launches) if is_counted else None,
    )


def _is_blank(memory: Memory, may_write: bool) -> bool:
    return memory.is_zero or memory.is_unset or (may_write and not numbers_of(memory.data).any())


def _sketch(name: str, shape: tuple[int, ...], numbers: Array) -> Sketch:
    digest = hashlib.sha256(numbers.dtype.str.encode())
    digest.update(np.ascontiguousarray(numbers).view(np.uint8).data)
    return Sketch(name, shape, numbers.size, numbers.nbytes, digest=digest.hexdigest()[:32])


@np.errstate(all="ignore")
def _output(name: str, array: Array, memory: Memory | None) -> Sketch:
    after, before = numbers_of(array), numbers_of(memory.data) if memory else None
    if before is None or before.size != after.size:
        changed, began = after != 0, ""
    else:
        after = after.astype(before.dtype, copy=False)  # Back from the user's type.
        changed = (after != before) & ((after == after) | (before == before))
        began = "" if memory and _is_blank(memory, True) else _sketch("", (), before).digest
    count = int(np.count_nonzero(changed))
    span = changed.size - int(changed.argmax()) - int(changed[::-1].argmax()) if count else 0
    sums, magnitudes, extremes = [], [], []
    for part in np.array_split(after, max(min(_PARTS, after.size), 1)):
        finite = part[np.isfinite(part)].astype(float)
        sums.append(float(np.nan_to_num(finite.sum())))
        magnitudes.append(float(np.nan_to_num(np.abs(finite).sum())))
        extremes += [float(finite.min()), float(finite.max())] if finite.size else []
    return replace(
        _sketch(name, array.shape, after),
        used=count,
        span=span,
        before=began,
        rtol=loose_rtol(after.dtype),
        sums=tuple(sums),
        magnitudes=tuple(magnitudes),
        extremes=(min(extremes), max(extremes)) if extremes else (),
    )


def _from_transfers(events: Iterable[Event], work_items: int, source: str) -> Footprint:
    """All that a file of the first release tells."""
    sizes = {(event.kind, event.name): event.nbytes for event in events}

    def sketches(wanted: str) -> tuple[Sketch, ...]:
        found = ((name, nbytes) for (kind, name), nbytes in sizes.items() if kind == wanted)
        return tuple(Sketch(name, (), max(nbytes // 4, 1), nbytes) for name, nbytes in found)

    return Footprint(sketches("upload"), sketches("download"), work_items, source)
