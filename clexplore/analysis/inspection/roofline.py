"""Places a kernel under its device's ceilings."""

from clexplore.analysis.inspection.ceilings import ceilings_of
from clexplore.analysis.inspection.launches import Subject, Unavailable
from clexplore.model.inspection import Amount, Roofline, Traffic
from clexplore.model.launch import Launch
from clexplore.model.run import Run
from clexplore.model.spelling import spell
from clexplore.model.types import Number


def measure(subject: Subject) -> Roofline:
    """The traffic is counted only if the user did not give both amounts."""
    run, launch = subject.run, subject.launch
    if launch.device.is_simulator:
        raise Unavailable("A simulator's time is not that of any device. Use a CPU or a GPU.")
    if run.timing is None:
        raise Unavailable("The kernel was not timed.")
    ceilings = ceilings_of(launch.device)
    moved, computed = (
        None if given is None else Amount(float(given), "given")
        for given in (run.work.bytes, run.work.flops)
    )
    notes = []
    if moved is None or computed is None:
        counted: Traffic = subject.view("traffic")
        if counted.flops is not None:
            computed = computed or Amount(float(counted.flops), "counters")
        elif computed is None:
            wish = f"Give {spell('flops')}, since it could not be estimated."
            notes.append(f"{wish} {counted.unavailable}")
        if not (counted.unavailable or counted.uncounted):
            asked = (counted.read_bytes or 0) + (counted.written_bytes or 0)
            moved = moved or Amount(float(asked), "counters")
    moved = moved or Amount(float(_buffer_bytes(run, launch)), "buffers")
    types = [p.type for p in launch.signature.parameters if p.kind == "buffer"]
    is_double = any(isinstance(each, Number) and each.scalar == "double" for each in types)
    is_double &= ceilings.double_flops is not None
    return Roofline("", ceilings, run.timing.median_ns, moved, computed, is_double, tuple(notes))


def _buffer_bytes(run: Run, launch: Launch) -> int:
    """As if each buffer that may be read were read once, and each output written once."""
    return sum(
        memory.data.nbytes
        * (any(not p.write_only for p in bound) + any(p.name in run.outputs for p in bound))
        for memory, bound in launch.memories().items()
    )
