"""A few rules. Each gives its evidence, and speaks only for the devices that it is true of."""

import math
from collections.abc import Iterator

from clexplore.model import wording
from clexplore.model.findings import Finding
from clexplore.model.inspection import SEGMENT_BYTES, WARP, Access, Traffic
from clexplore.model.run import Run
from clexplore.model.spelling import spell

KINDS = frozenset(
    {
        "removed-work",
        "group-size",
        "few-groups",
        "load-imbalance",
        "transfer-bound",
        "launch-bound",
        "uncoalesced",
        "bank-conflict",
        "spills",
    }
)

REMEDIES = {
    "uncoalesced": "Let get_global_id(0) step through neighbouring elements, "
    "or reorder the data in a __local tile.",
    "bank-conflict": "Pad each row by one element, or let neighbours use neighbouring elements.",
    "divergent-branch": "Neighbours wait while others take the branch. Where the work under it "
    "is heavy, give it to work-items that lie side by side.",
    "divergent-loop": "Neighbours wait for the one that turns longest. Give work of like length "
    "to work-items that lie side by side.",
}

_CPU_LANES = 8
_LINES_NAMED = 2


def advise(run: Run) -> Iterator[Finding]:
    """From the run and whichever views it has."""
    if run.device.is_simulator:
        return
    for rule in (_group_size, _few_groups, _imbalance, _transfers, _launch_cost, _spills):
        if finding := rule(run):
            yield finding
    if run.traffic and run.device.kind == "gpu":
        yield from _memory_patterns(run.traffic)


def _group_size(run: Run) -> Finding | None:
    if not run.launch or not run.ndrange.local_size:
        return None
    size, preferred = math.prod(run.ndrange.local_size), run.launch.signature.preferred_multiple
    # Intel's CPU runtime prefers multiples of 128, far more than its vectors hold.
    lanes = min(preferred, _CPU_LANES) if run.device.kind == "cpu" else preferred
    filled = -(-size // lanes) * lanes
    if size > 0.9 * filled or run.ndrange.work_items < lanes:
        return None
    return Finding(
        "group-size",
        None,
        f"A group of {size} is no multiple of {lanes}, the number of work-items that this device "
        f"likes to run in step, so {1 - size / filled:.0%} of those lanes do nothing.",
        f"Make the group's size a multiple of {lanes}, or try {spell('local_size', 'auto')}.",
    )


def _few_groups(run: Run) -> Finding | None:
    units, shape = run.device.compute_units, run.ndrange.num_groups
    if not shape or (groups := math.prod(shape)) > 0.75 * units:
        return None
    return Finding(
        "few-groups",
        None,
        f"The launch has {wording.count(groups, 'work-group')} and the device has {units} compute "
        f"units, so {units - groups} of them {'has' if units - groups == 1 else 'have'} no work: "
        "a group runs on one unit.",
        f"Use smaller groups or more work-items, for at least {units} groups.",
    )


def _imbalance(run: Run) -> Finding | None:
    timeline = run.timeline
    if not timeline or not (slow := timeline.straggler) or len(timeline.units) < 2:
        return None
    span = timeline.span_ns
    others_wait = timeline.tail_ns > span / 4 or slow.duration_ns > span / 2
    if (
        slow.delay_ns < max(span / 4, 20_000)
        or slow.duration_ns < 3 * slow.typical_ns
        or not others_wait
    ):
        return None
    return Finding(
        "load-imbalance",
        None,
        f"The work is uneven: group {wording.shape_option(slow.group)} takes at least "
        f"{wording.duration(slow.duration_ns)} and a typical one "
        f"{wording.duration(slow.typical_ns)}. The compute units are busy for "
        f"{timeline.busy:.0%} of the launch's {wording.duration(span)}.",
        "Spread the heavy work-items over more groups, or use smaller groups.",
    )


def _transfers(run: Run) -> Finding | None:
    # A CPU's buffers are in the host's own memory, so a program need not copy them at all.
    moving_ns = run.overheads.upload_ns + run.overheads.download_ns
    if run.device.kind == "cpu" or not run.timing or moving_ns < 10 * run.timing.median_ns:
        return None
    moved = sum(event.nbytes for event in run.events)
    return Finding(
        "transfer-bound",
        None,
        f"Moving {wording.byte_size(moved)} to and from the device takes "
        f"{wording.duration(moving_ns)}, {moving_ns / max(run.timing.median_ns, 1):,.0f} times as "
        "long as the kernel.",
        "A faster kernel would hardly show. Keep the data on the device from launch to launch, "
        "in a loop of steps or a @clexplore.pipeline.",
    )


def _launch_cost(run: Run) -> Finding | None:
    ceilings = run.roofline.ceilings if run.roofline else None
    if not ceilings or not run.timing:
        return None
    if 3 * (run.timing.median_ns - ceilings.empty_kernel_ns) > ceilings.launch_ns:
        return None
    return Finding(
        "launch-bound",
        None,
        f"The kernel takes {wording.duration(run.timing.median_ns)}, but launching even an empty "
        f"one and waiting for it takes {wording.duration(ceilings.launch_ns)}.",
        "Give each launch more work, or merge this kernel with its neighbours.",
    )


def _spills(run: Run) -> Finding | None:
    code = run.code
    if not code or not code.spill_store_bytes:
        return None
    return Finding(
        "spills",
        None,
        f"The kernel needs more than its {code.registers} registers, so values spill to memory: "
        f"its code has {code.spill_store_bytes:,} bytes of spill stores and "
        f"{code.spill_load_bytes or 0:,} of spill loads.",
        "Keep fewer values alive at once: unroll less, or give each work-item less to hold.",
    )


def wasteful(traffic: Traffic) -> list[Access]:
    """The accesses that take several times the steps that they need."""
    # A cache lets accesses that follow each other share segments, as for a struct's fields.
    shared = {(buffer.name, buffer.space): buffer.excess for buffer in traffic.buffers}
    return [
        access
        for access in traffic.accesses
        if access.excess >= 3
        and (access.space == "local" or shared[access.buffer, access.space] >= 2.5)
    ]


def costly(traffic: Traffic) -> list[Access]:
    """The accesses whose pattern wastes a real part of the model's cycles, worst first."""

    def waste(access: Access) -> int:
        return (access.steps - access.fewest_steps) * access.cycles_for_step

    odd, enough = wasteful(traffic), (traffic.model_cycles or 0) / 5
    matter = {
        s
        for s in ("global", "constant", "local")
        if sum(waste(a) for a in odd if a.space == s) >= enough
    }
    return sorted((access for access in odd if access.space in matter), key=waste, reverse=True)


def _memory_patterns(traffic: Traffic) -> Iterator[Finding]:
    told: dict[bool, set[object]] = {True: set(), False: set()}
    for access in costly(traffic):
        is_local = access.space == "local"
        if access.excerpt in told[is_local] or len(told[is_local]) >= _LINES_NAMED:
            continue
        told[is_local].add(access.excerpt)
        steps, fewest = (f"{n / access.requests:.3g}" for n in (access.steps, access.fewest_steps))
        where = f" on {access.excerpt.place}" if access.excerpt else ""
        subject = f"The {access.kind} of {access.buffer}{where}"
        if is_local:
            kind = "bank-conflict"
            message = (
                f"{subject} has bank conflicts: {WARP} neighbouring work-items need {steps} passes "
                f"where {fewest} would do (by a model of a GPU)."
            )
        else:
            kind = "uncoalesced"
            message = (
                f"{subject} is uncoalesced: {WARP} neighbouring work-items touch {steps} segments "
                f"of {SEGMENT_BYTES} bytes where {fewest} would do (by a model of a GPU)."
            )
        excerpts = (access.excerpt,) if access.excerpt else ()
        yield Finding(
            kind, excerpts[0].line if excerpts else None, message, REMEDIES[kind], excerpts
        )
