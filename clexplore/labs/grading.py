"""Grades a kernel, and gets a second opinion where the driver may be what is at fault."""

import contextlib
import re
import secrets
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clexplore.engine import discovery
from clexplore.evaluation.single import run_one
from clexplore.labs.cases import Case, check_options
from clexplore.labs.examination import examine
from clexplore.labs.exercise import Exercise
from clexplore.labs.grade import Grade
from clexplore.model.device import Device
from clexplore.model.errors import Error, KernelFault, KernelTimeout
from clexplore.model.findings import Finding
from clexplore.model.plan import Plan
from clexplore.model.progress import Progress, no_progress
from clexplore.model.run import Run
from clexplore.source.cleaning import without_comments

_UNOPTIMISED = "-cl-opt-disable"
_BARRIER = re.compile(r"barrier\b|\bwait_group_events\b")
# What an atomic returns, and what an exchange leaves, depend on the order of the work-items.
_IN_ANY_ORDER = re.compile(r"(?:[=(,\[?:+*-]|return)\s*atom(ic)?_|atom(ic)?_(xchg|exchange|store)")
_SECOND_TIMEOUT_S = 3.0


def grade(
    exercise: Exercise, plan: Plan, progress: Progress | None = None, seed: int | None = None
) -> Grade:
    """Raises only for a mistake in the cell, such as source that does not build."""
    check_options(exercise, plan)
    seed = secrets.randbits(64) if seed is None else seed
    report = progress or no_progress
    graded, case = examine(exercise, plan, seed, report)
    if not graded.ok:
        graded, case = _appeal(graded, plan, seed, report) or (graded, case)
    extras = None if graded.trials[graded.shown].error else _extras(case)
    run = extras or graded.run
    # The cell writes outputs back into their targets, and the explorer needs the poison intact.
    targets = {name: np.array(target) for name, target in run.targets.items()}
    notes = (*run.notes, *filter(None, [graded.remark]))
    run = replace(
        run, findings=graded.run.findings, check=graded.check, targets=targets, notes=notes
    )
    return replace(graded, run=run, extras=extras)


def _appeal(first: Grade, plan: Plan, seed: int, report: Progress) -> tuple[Grade, Case] | None:
    """A better grade, from the same tests, checks and rules under another compiler."""
    assert first.run.launch
    source = without_comments(first.run.launch.program.text)
    has_barriers = bool(_BARRIER.search(source))
    if not _is_open_to_appeal(first, plan, source, has_barriers):
        return None
    doubtful = None
    for other, how in _other_builds(first, plan):
        try:
            second, case = examine(first.exercise, other, seed, report)
        except Error:
            continue
        is_same_driver = second.run.device == first.run.device
        if second.ok and (has_barriers or not is_same_driver or first.status != "failed"):
            return replace(second, remark=_remark(first, how)), case
        if second.ok:
            doubtful = _in_doubt(second, first), case
        elif second.status == "failed" and (_is_rightly_refused(second) or not has_barriers):
            # What the driver spoiled may have hidden the real reason.
            return (second, case) if _is_rightly_refused(second) and _is_right(second) else None
    return doubtful


def _is_right(graded: Grade) -> bool:
    return all(trial.run.ok for trial in graded.trials)


def _is_rightly_refused(graded: Grade) -> bool:
    has_fault = graded.check is not None and graded.check.found_fault
    return has_fault or any(ruling.problem for ruling in graded.rulings)


def _is_open_to_appeal(first: Grade, plan: Plan, source: str, has_barriers: bool) -> bool:
    """Drivers go wrong mostly around barriers, in the checker's copy as well as in the kernel.

    Luck with the order of atomics is no excuse, and nor is fast mathematics that was asked for.
    """
    if first.status != "failed":
        return True
    if any(ruling.problem for ruling in first.rulings) or _IN_ANY_ORDER.search(source):
        return False
    if any(re.match(r"-cl-(?!std)", option) for option in plan.build_options):
        return False
    has_hung = isinstance(first.trials[first.shown].error, KernelTimeout)
    if _is_rightly_refused(first) or has_hung or first.is_stub:
        return has_barriers and not first.run.device.is_simulator
    return True


def _other_builds(first: Grade, plan: Plan) -> Iterator[tuple[Plan, str]]:
    device = first.run.device
    if isinstance(first.trials[first.shown].error, KernelTimeout) and not plan.timeout:
        plan = replace(plan, timeout=_SECOND_TIMEOUT_S)
    if not device.is_simulator and _UNOPTIMISED not in plan.build_options:
        options = (*plan.build_options, _UNOPTIMISED)
        yield replace(plan, device=device, build_options=options), "built without optimisation"
    if not _is_rightly_refused(first) and (other := _other_driver(device)):
        yield replace(plan, device=other), f"run on {other.label}"


def _other_driver(device: Device) -> Device | None:
    """Never a GPU, which the student did not choose to risk."""
    others = (d for d in discovery.devices() if d.platform != device.platform and d.kind != "gpu")
    return min(others, key=lambda other: other.kind != "cpu", default=None)


def _remark(first: Grade, how: str) -> str:
    if first.status != "failed":
        return f"The check could not be completed at first, so the kernel was {how}."
    return (
        f"{first.run.device.runtime_label} failed the test with {first.trials[first.shown].label}, "
        f"but the same source passes every test and check when it is {how}. "
        "That points to a fault in the driver, so it does not count against you."
    )


def _in_doubt(second: Grade, first: Grade) -> Grade:
    remark = (
        f"The test with {first.trials[first.shown].label} fails, but passes without optimisation. "
        "Either the driver is at fault, or the kernel does something that C leaves undefined, "
        "such as overflowing an int. Try another device."
    )
    findings = (*second.run.findings, Finding("not-checked", None, remark))
    return replace(second, run=replace(second.run, findings=findings), remark=remark)


def _extras(case: Case) -> Run | None:
    """An ordinary launch of the test, for a cell that asks for more than the grade."""
    plan = case.configuration.plan
    wishes = "show", "inspect", "watch", "baseline", "repeat", "slice_ms", "bytes", "flops", "cold"
    if any(map(plan.has, wishes)):
        # A racy kernel may fail only now; the grade stands without the extras.
        with contextlib.suppress(KernelFault, KernelTimeout):
            return run_one(case.configuration)
    return None
