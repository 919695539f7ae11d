"""Finds the cause of a wrong result or a crash by experiment.

A cause is named only if a variant without it, such as a mended source, gives the right answer.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from clexplore.analysis import faults
from clexplore.analysis.causes import infinities, mends, precision, reading, stack
from clexplore.analysis.causes.dimensions import swapped
from clexplore.analysis.causes.divisions import divisions
from clexplore.analysis.causes.doubts import uses_groups
from clexplore.analysis.causes.experiments import Experiments, Replay
from clexplore.analysis.causes.mends import Mend
from clexplore.analysis.causes.opinions import FAST_MATH, Opinions
from clexplore.analysis.causes.overflows import overflows
from clexplore.analysis.causes.roundings import stray_roundings
from clexplore.analysis.causes.values import kernels_of
from clexplore.model import wording
from clexplore.model.check import Check
from clexplore.model.findings import Finding, Verification
from clexplore.model.schedule import Schedule
from clexplore.model.spelling import spell
from clexplore.model.types import Array

_MOST_BUILDS = 6
"""For each kind of mend."""
_UNFUSED = "#pragma OPENCL FP_CONTRACT OFF"
_UNREACHED = "the global size, the index and the tests around the write"
_SHARE_KEPT_FROM_THE_REPLAY = 0.6


@dataclass(frozen=True, eq=False)
class Diagnosis:
    findings: tuple[Finding, ...] = ()
    check: Check | None = None
    note: str = ""
    """What was tried in vain."""


def are_wanted() -> bool:
    return os.environ.get("CLEXPLORE_EXPERIMENTS", "").strip() != "0"


def of_crash(
    schedule: Schedule, step: int, experiments: Experiments, replay: Replay, is_verified: bool
) -> Diagnosis:
    launch = schedule.launches[step]
    demand = stack.excessive_demand(launch)
    if demand and (size := demand.fitting_size()):
        ndrange = replace(launch.ndrange, local_size=size)
        smaller = reading.with_launches(
            schedule,
            lambda each: (
                replace(each, ndrange=ndrange)
                if (each.signature, each.ndrange) == (launch.signature, launch.ndrange)
                else each
            ),
        )
        if not launch.signature.required_local_size:
            if experiments.run(smaller).has_run:
                return Diagnosis((demand.finding(size),))
            demand = demand if uses_groups(launch) else None
    swap = tuple(swapped(schedule, experiments, is_verified))
    check = experiments.replay(replay)
    if demand and not swap and not (check and check.found_fault):
        return Diagnosis((demand.finding(None),))
    return Diagnosis(swap, check)


def too_narrow(name: str, got: Array, right: object) -> Finding | None:
    """An output whose type cannot hold the right values, and holds their low bits."""
    if not isinstance(right, np.ndarray | np.integer | int) or got.dtype.kind not in "iu":
        return None
    wanted, limits = np.asarray(right).reshape(-1), np.iinfo(got.dtype)
    if wanted.dtype.kind not in "iu" or wanted.size not in (1, got.size) or not wanted.size:
        return None
    beyond = [
        n for n in (int(wanted.max()), int(wanted.min())) if not limits.min <= n <= limits.max
    ]
    if not beyond or (wanted.astype(got.dtype) != got.reshape(-1)).any():
        return None
    message = (
        f"{name} overflows: the right values reach {beyond[0]:,}, which {got.dtype} cannot hold. "
        "The bits that fit are right."
    )
    return Finding("overflow", None, message, f"Give {name} a wider type, and compute in that.")


def of_faults(
    schedule: Schedule, experiments: Experiments, check: Check | None, is_verified: bool
) -> Diagnosis:
    """For a launch that a check kept from the device. Its variants must pass a check too."""

    def is_safe(variant: Schedule) -> bool:
        checks = (faults.check(each, max(experiments.left_s / 2, 0.1)) for each in variant.launches)
        return all(each.is_complete and not each.faults for each in checks)

    if not check or all(each.kind != "out-of-bounds" for each in check.findings):
        return Diagnosis()
    return Diagnosis(tuple(swapped(schedule, experiments, is_verified, is_safe)))


def of_wrong_result(
    schedule: Schedule,
    outputs: Mapping[str, Array],
    experiments: Experiments,
    replay: Replay,
    failures: Sequence[Verification] = (),
) -> Diagnosis:
    again = experiments.run(schedule)
    is_repeatable = not again.has_run or _are_equal(outputs, again.outputs)
    swap = () if again.is_right else tuple(swapped(schedule, experiments, True))
    if swap:
        return Diagnosis(swap)
    check = experiments.replay(replay, _SHARE_KEPT_FROM_THE_REPLAY * experiments.left_s)
    if check and check.found_fault:
        return Diagnosis(check=check)
    # With a result that is sometimes right, a right variant would prove nothing.
    found: tuple[Finding, ...] = ()
    if not again.is_right:
        found = _rebuilt(schedule, outputs, failures, check, experiments, is_repeatable)
    if not found and not is_repeatable:
        message = "A second launch on the same inputs gave other outputs."
        remedy = (
            "Look for a race, a value that is never set, or atomics whose order matters: "
            f"{spell('check')} finds the first two."
        )
        found = (Finding("unrepeatable", None, message, remedy),)
    only_unwritten = bool(failures) and all(each.only_unwritten for each in failures)
    return Diagnosis(found, check, "" if found else _in_vain(experiments, only_unwritten))


def _are_equal(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> bool:
    def are_same(one: Array, other: Array) -> bool:
        if one.dtype.names:  # The padding between fields holds anything.
            return all(are_same(one[name], other[name]) for name in one.dtype.names)
        return bool(((one == other) | ((one != one) & (other != other))).all())

    return ours.keys() == theirs.keys() and all(are_same(ours[n], theirs[n]) for n in ours)


def _in_vain(experiments: Experiments, only_unwritten: bool) -> str:
    wrong, unanswered = (
        wording.listing(dict.fromkeys(labels), joiner)
        for labels, joiner in ((experiments.wrong, "and"), (experiments.unanswered, "or"))
    )
    if not unanswered:
        also = f"It is also wrong {wrong}" if wrong else "No cause was found"
        if experiments.was_too_large_to_simulate:
            also += " (it is too large for the simulator)"
        suspect = _UNREACHED if only_unwritten else "the arithmetic"
        return f"{also}, so look at {suspect} first."
    also = f"It is also wrong {wrong}. " if wrong else ""
    note = f"No cause was found. {also}There was no answer {unanswered}."
    if experiments.was_short_of_time:
        note += f" Time ran out: a larger {spell('budget')} may give one."
    return note


def _rebuilt(
    schedule: Schedule,
    outputs: Mapping[str, Array],
    failures: Sequence[Verification],
    check: Check | None,
    experiments: Experiments,
    is_repeatable: bool,
) -> tuple[Finding, ...]:
    if found := _fast_math(schedule, experiments):
        return (found,)
    kernels = kernels_of(schedule)
    if len(kernels) < len(schedule.kernels):
        experiments.unanswered.append("with mended arithmetic, as the source could not be read")
    for label, find in (
        ("with real divisions", divisions),
        ("in 64-bit integers", overflows),
        ("without rounding to whole numbers", stray_roundings),
        ("", partial(stray_roundings, centred=True)),
        ("with exact functions", precision.approximations),
        ("with doubles in place of floats", precision.single_precisions),
    ):
        candidates = list(dict.fromkeys(mend for kernel in kernels for mend in find(kernel)))
        if needed := _needed(schedule, candidates, experiments, label):
            return (mends.finding(needed),)
    lost = infinities.lost_elements(failures, outputs) if is_repeatable else []
    if found := infinities.origin(schedule, kernels, outputs, lost, experiments):
        return (found,)
    opinion = Opinions(schedule, outputs, check, experiments).finding(kernels, is_repeatable)
    if opinion and any(map(precision.may_fuse, kernels)):
        return (_fusion(schedule, experiments) or opinion,)
    return (opinion,) if opinion else ()


def _fast_math(schedule: Schedule, experiments: Experiments) -> Finding | None:
    given = (option for launch in schedule.launches for option in launch.program.options)
    if not (fast := list(dict.fromkeys(filter(FAST_MATH.fullmatch, given)))):
        return None
    strict = reading.with_programs(
        schedule, lambda p: replace(p, options=tuple(o for o in p.options if o not in fast))
    )
    without = f"without {wording.listing(fast)}"
    if not experiments.confirm(strict, without).is_right:
        return None
    remedy = "Such options let the compiler round and reorder as it likes"
    if any(word in option for option in fast for word in ("relaxed", "finite")):
        remedy += ", and assume that no value is NaN or infinite: x != x and isnan(x) become false"
    return Finding("fast-math", None, f"The result is right {without}.", f"{remedy}.")


def _fusion(schedule: Schedule, experiments: Experiments) -> Finding | None:
    unfused = reading.with_programs(schedule, lambda program: program.wrapped(before=_UNFUSED))
    if not experiments.confirm(unfused).is_right:
        return None
    return Finding(
        "approximation",
        None,
        "The compiler fuses a * b + c into one operation, which rounds only once. Without that, "
        "the result is right.",
        f"Accept a larger error, or add this line first: {_UNFUSED}",
    )


def _needed(
    schedule: Schedule, candidates: Sequence[Mend], experiments: Experiments, label: str
) -> Sequence[Mend]:
    """The mends that make the result right, as few as a few builds can find."""

    def suffice(chosen: Sequence[Mend], label: str = "") -> bool:
        return experiments.confirm(mends.mended(schedule, chosen), label).is_right

    if not candidates:
        return ()
    if not suffice(candidates, label):
        # One mend may spoil what another puts right, as in a hash that is meant to wrap round.
        singles = candidates[: _MOST_BUILDS - 1] if len(candidates) > 1 else ()
        return next(([mend] for mend in singles if suffice([mend])), ())
    needed = list(candidates)
    while len(needed) > 1:
        halves = needed[: len(needed) // 2], needed[len(needed) // 2 :]
        if not (half := next(filter(suffice, halves), None)):
            break
        needed = half
    for mend in needed[:_MOST_BUILDS] if len(needed) > 2 else ():
        if suffice(rest := [other for other in needed if other is not mend]):
            needed = rest
    return needed
