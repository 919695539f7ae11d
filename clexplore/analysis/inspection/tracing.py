"""Runs a launch, or a sample of its groups, in the simulator with every access traced."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from clexplore.analysis import simulator as simulation
from clexplore.analysis.inspection.launches import Unavailable
from clexplore.analysis.simulator import Simulation, Simulator, sample_order
from clexplore.engine import runtimes
from clexplore.model.inspection import WARP
from clexplore.model.launch import Launch
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Program
from clexplore.model.types import Array
from clexplore.source.rewriting import expansion, tracing
from clexplore.source.rewriting.tracing import Records, Site, Tracer

WHOLE_RECORDS, _WHOLE_S = 450_000, 8.0
"""A launch within both is traced whole."""
_RECORDS_A_SECOND = 150_000
_SAMPLE_RECORDS, _SAMPLE_S, _SAMPLE_GROUPS = 100_000, 1.5, 256
_OPTIMISE_FROM_ITEMS = 50_000
_WIDENINGS, _PATIENCE_S = 3, 20.0
_MOST_BYTES = 4 * WHOLE_RECORDS * tracing.RECORD_CHARACTERS


class _TooSlow(Unavailable):
    pass


@dataclass(frozen=True, eq=False)
class Trace:
    sites: Sequence[Site]
    records: Records
    group: Array
    """For each record, which of the traced groups made it."""
    weights: Array
    """For each traced group, how many times its records count in the whole launch."""
    traced_items: int
    unread: Sequence[int]


def trace(launch: Launch) -> Trace:
    if not simulation.is_installed():
        install = runtimes.simulator_install_lines()[0]
        raise Unavailable(f"Accesses are counted in Oclgrind, which is not installed: {install}")
    # Optimised, the same records come several times sooner, but Oclgrind fails on some kernels.
    if launch.ndrange.work_items > _OPTIMISE_FROM_ITEMS:
        try:
            return _trace(launch, ())
        except _TooSlow:
            raise
        except Unavailable:
            pass
    return _trace(launch, simulation.UNOPTIMISED)


def _trace(launch: Launch, options: Sequence[str]) -> Trace:
    with Simulator(launch, options=(*options, "-w")) as simulator:
        tracer = _tracer(simulator)
        whole = simulator.launch.ndrange
        size, count = math.prod(whole.local_size or ()), math.prod(whole.num_groups or ())

        def run(groups: Sequence[Shape], items: int) -> Simulation:
            program = Program(tracer.text(items), launch.program.options)
            return simulator.run(groups, _PATIENCE_S, program, _MOST_BYTES)

        # A few work-items of one group show how much more can be afforded, and so on.
        items = min(size, WARP)
        result, may_be_whole = _finished(run([_middle(whole)], items)), True
        for _ in range(_WIDENINGS):
            groups, wanted = _affordable(result, items, tracer.synchronises, may_be_whole)
            is_whole, done = (groups, wanted) == (count, size), len(result.groups) * items
            if groups * wanted <= (done if is_whole else 2 * done):
                break
            wider = run(_sample(whole, groups), wanted)
            if not (wider.was_stopped or wider.is_cut):
                result, items = _finished(wider), wanted
            elif is_whole and may_be_whole:
                may_be_whole = False
            else:
                break
    return _read(result, tracer, items)


def _affordable(
    result: Simulation, items: int, all_ran: bool, may_be_whole: bool
) -> tuple[int, int]:
    """How many groups to trace, and how many work-items of each, judging by a smaller trace."""
    whole = result.ndrange
    size, count = math.prod(whole.local_size or ()), math.prod(whole.num_groups or ())
    scale = size / items / len(result.groups)
    records = max(len(result.stdout) / tracing.RECORD_CHARACTERS, 1) * scale
    seconds = max(result.seconds, 1e-6) * scale
    if all_ran:
        seconds = min(seconds, result.seconds / len(result.groups) + records / _RECORDS_A_SECOND)
    if may_be_whole and records * count <= WHOLE_RECORDS and seconds * count <= _WHOLE_S:
        return count, size
    groups = min(_SAMPLE_RECORDS / records, _SAMPLE_S / seconds)
    # A whole group is worth a longer wait, since its first work-items often do more than the rest.
    if groups < 0.4:
        return len(result.groups), items
    return min(max(int(groups), 1), _SAMPLE_GROUPS, count), size


def _tracer(simulator: Simulator) -> Tracer:
    launch = simulator.launch
    printing = replace(
        launch,
        program=expansion.printing_program(simulator.program),
        signature=replace(launch.signature, name=expansion.PRINTING_KERNEL, parameters=()),
        ndrange=NDRange.of((1,), (1,)),
        arguments=(),
    )
    printed = _finished(simulator.execute(printing, _PATIENCE_S, _MOST_BYTES)).stdout
    tracer = Tracer(expansion.read_expansion(printed), launch.signature)
    if not tracer.reads_kernel:
        raise Unavailable(
            f"The parser cannot read {launch.signature.name}, so its accesses cannot be traced."
        )
    if len(tracer.sites) > tracing.MOST_SITES:
        raise Unavailable(
            f"The source has over {tracing.MOST_SITES:,} accesses, too many to trace."
        )
    return tracer


def _finished(result: Simulation) -> Simulation:
    if result.was_stopped or result.is_cut:
        raise _TooSlow(
            "Even one work-group is too much work for the simulator. "
            "Try a smaller problem: its accesses will follow the same pattern."
        )
    if "clexplore_space" in result.failure:
        raise Unavailable(
            "A pointer without an address space cannot be followed. "
            "Declare it __global, __local or __private."
        )
    if result.failure:
        raise Unavailable(f"The accesses could not be traced: {result.failure}.")
    return result


def _middle(ndrange: NDRange) -> Shape:
    return tuple((size - 1) // 2 for size in ndrange.num_groups or ())


def _sample(ndrange: NDRange, count: int) -> list[Shape]:
    """Corners and edges, which bounds tests make special, take at most half of the sample."""
    special = 3**ndrange.dimensions + 2 * ndrange.dimensions
    order = sample_order(ndrange, count + special)
    kept = min(special, count // 2)
    chosen = [_middle(ndrange), *order[:kept], *order[special:], *order[kept:special]]
    return list(dict.fromkeys(chosen))[:count]


def weights(ndrange: NDRange, groups: Sequence[Shape]) -> Array:
    """A group stands for those that lie like it: first, inside or last, in each dimension.

    Kinds that were not sampled are left to the most common one that was.
    """
    sizes = ndrange.num_groups or ()
    kinds = [
        tuple(0 if i == 0 else 2 if i == n - 1 else 1 for i, n in zip(group, sizes, strict=True))
        for group in groups
    ]
    sampled = Counter(kinds)
    members = {
        kind: math.prod(n - 2 if place == 1 else 1 for place, n in zip(kind, sizes, strict=True))
        for kind in sampled
    }
    members[max(members, key=members.__getitem__)] += math.prod(sizes) - sum(members.values())
    return np.array([members[kind] / sampled[kind] for kind in kinds])


def _read(result: Simulation, tracer: Tracer, items: int) -> Trace:
    whole = result.ndrange
    local = whole.local_size or ()
    try:
        records = Records.read(result.stdout)
    except ValueError:
        raise Unavailable("The kernel's own printing ran into the trace.") from None
    # The simulator runs one group after another, each from its first work-item.
    group = np.cumsum(records.site == tracing.GROUP_BEGINS) - 1
    if not len(group) or group[-1] + 1 != len(result.groups):
        raise Unavailable("The simulator did not run the groups that it was given.")
    extents = np.minimum(local, np.subtract(whole.global_size, np.multiply(result.groups, local)))
    sizes = extents.prod(axis=1)
    traced = np.minimum(sizes, items)
    scale = np.ones(len(sizes)) if result.is_whole else weights(whole, result.groups)
    scale = scale * (sizes / traced if items < math.prod(local) and not result.is_whole else 1)
    if result.is_whole and items < math.prod(local):
        scale *= whole.work_items / traced.sum()
    return Trace(tracer.sites, records, group, scale, int(traced.sum()), tracer.unread)
