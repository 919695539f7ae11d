"""What the compiler made of a kernel."""

from collections.abc import Iterator

from clexplore.model import wording
from clexplore.model.inspection import WARP, Code, Occupancy
from clexplore.model.run import Run
from clexplore.views.blocks import Block, Facts, Gauge, Gauges, Preformatted, Section, Stat, Stats

_OPEN_LOG_LINES = 12


def blocks(run: Run, code: Code) -> Iterator[Block]:
    yield Stats(list(_resources(run, code)))
    if code.occupancy:
        yield Gauges(list(_gauges(code.occupancy)))
    yield Facts(list(_facts(code)))
    if code.log:
        is_long = code.log.count("\n") >= _OPEN_LOG_LINES
        yield Section("Build log", [Preformatted(code.log)], folded=is_long)
    if code.assembly:
        lines = wording.count(code.assembly.count("\n") + 1, "line")
        title = f"{code.language[0].upper()}{code.language[1:]}, {lines}"
        yield Section(title, [Preformatted(code.assembly)], folded=True)


def _size(nbytes: int | None) -> str:
    return "not reported" if nbytes is None else wording.byte_size(nbytes)


def _resources(run: Run, code: Code) -> Iterator[Stat]:
    if fit := code.occupancy:
        detail = f"calculated; limited by {wording.listing(fit.limits)}"
        yield Stat("occupancy", f"{fit.fraction:.0%}", detail, major=True)
    if code.registers is None:
        yield Stat("registers and spills", "not reported")
    else:
        yield Stat("registers", f"{code.registers}", "for each work-item")
        loads = f"of stores; {_size(code.spill_load_bytes)} of loads"
        spilled = code.spill_store_bytes
        yield Stat("spills", "none") if spilled == 0 else Stat("spills", _size(spilled), loads)
    limit = f"for each group, of {wording.byte_size(run.device.local_mem_bytes)}"
    yield Stat("local memory", _size(code.local_mem_bytes), limit)
    yield Stat("private memory", _size(code.private_mem_bytes), "as the driver reports it")
    yield Stat("binary", _size(code.binary_bytes))


def _gauges(fit: Occupancy) -> Iterator[Gauge]:
    for resource, groups in fit.allowed.items():
        remark = "the limit" if resource in fit.limits else ""
        reading = f"room for {wording.count(groups, 'group')}"
        yield Gauge(resource, reading, fit.groups / max(groups, 1), "note", remark)


def _facts(code: Code) -> Iterator[tuple[str, str]]:
    if fit := code.occupancy:
        held, most = fit.groups * fit.warps_in_group * WARP, fit.most_warps * WARP
        groups = wording.count(fit.groups, "group")
        yield "Resident", f"{groups} on each compute unit: {held:,} of its {most:,} lanes"
    if code.build_ns is not None:
        yield "Build", f"{wording.duration(code.build_ns)} in a new process, with no cached build"
    if code.first_launch_ns and code.later_launch_ns:
        first, later = map(wording.duration, (code.first_launch_ns, code.later_launch_ns))
        ratio = wording.significant(code.first_launch_ns / code.later_launch_ns)
        yield "First launch", f"{first}, against {later} for later ones ({ratio}×), by wall clock"
    yield "Options", " ".join(code.options) or "none"
    if not code.log:
        yield "Build log", "empty"
