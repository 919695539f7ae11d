"""Rules that exercises share. They rest on counts of accesses, so every device agrees on them."""

from collections.abc import Callable, Iterator
from functools import wraps

import numpy as np

from clexplore.analysis.inspection import gpu_model
from clexplore.analysis.inspection.trace import Rows
from clexplore.labs.access_log import LOCAL, AccessLog, Undecided, first_touches, largest_class
from clexplore.labs.exercise import Rule
from clexplore.model.inspection import WARP, Traffic

_SPACES = ("global", LOCAL)
_ADDING = ("inc", "dec", "add", "sub")
# A rival's value that gives a loop which seeks the largest, or the least, no reason to stop.
_NUDGES = {"max": -1, "min": 1}
_SEGMENTS = (
    "touches {:.1f} times the segments that it would if "
    "neighbouring work-items used neighbouring elements."
)
_PASSES = "takes {:.1f} passes where one would do."


def too_many(traffic: Traffic, kind: str, buffer: str, limit: int) -> str | None:
    """The problem, if a buffer has over `limit` accesses of a kind: read, write or atomic."""
    made = sum(a.count for a in traffic.accesses if (a.buffer, a.kind) == (buffer, kind))
    if made <= limit:
        return None
    return f"It makes {made:,} {kind} accesses to {buffer}, and the limit is {limit:,}."


def at_most(access_log: AccessLog, found: int, limit: float, sentence: str) -> str | None:
    """The problem, if a figure from the log is over its limit. `sentence` has {} for the figure."""
    if found > limit:
        figure = f"{found:,}" if access_log.is_whole else f"at least {found:,}"
        return f"{sentence.format(figure)}, and the limit is {int(limit):,}."
    if not access_log.is_whole:
        raise Undecided("the launch makes too many accesses to log them all.")
    return None


def first_of(problems: Iterator[str | None]) -> str | None:
    return next(filter(None, problems), None)


def shared(**limits: int) -> Rule:
    """No work-item touches more different elements of each named array than its limit."""

    def problem(access_log: AccessLog) -> str | None:
        return first_of(
            at_most(
                access_log,
                access_log.widest("any", name),
                limit,
                f"One work-item touches {{}} elements of {name}",
            )
            for name, limit in limits.items()
        )

    return Rule("share the work among the work-items", problem)


def in_parallel(**limits: int) -> Rule:
    """A group needs no more steps than its limit to read, or to write, each named array.

    Unlike `shared`, this also refuses work-items that take turns.
    """

    def problem(access_log: AccessLog) -> str | None:
        return first_of(
            at_most(
                access_log,
                access_log.steps(kind, name),
                limit,
                f"A group makes {{}} {kind}s of {_called(name)} one after another",
            )
            for name, limit in limits.items()
            for kind in ("read", "write")
        ) or first_of(
            at_most(
                access_log,
                access_log.steps("atomic", name),
                limit,
                f"A group makes {{}} atomic accesses to {_called(name)} one after another",
            )
            for name, limit in limits.items()
        )

    return Rule("have the members of a group work side by side, and not in turns", problem)


def once(kind: str, array: str) -> Rule:
    """No work-item reads, or writes, an element of the array twice."""

    def problem(access_log: AccessLog) -> str | None:
        most = access_log.repeats(kind, array)
        most += access_log.repeats("atomic", array)
        return at_most(access_log, most, 1, f"A work-item {kind}s one of them {{}} times")

    return Rule(f"{kind} each element of {array} only once", problem)


def no_lost_updates(*verbs: str) -> Rule:
    """Atomics on a shared element must be of these verbs, or a compare-and-exchange that retries.

    The checker sees no race in `atomic_xchg(p, atomic_add(p, 0) + 1)`, and yet it loses counts.
    """

    def problem(access_log: AccessLog) -> str | None:
        exchanges = []
        for space in _SPACES:
            for verb, rows in access_log.atomics(space):
                place = access_log.place(int(rows.site[0]))
                exchanges += [place] if verb == "cmpxchg" else []
                is_safe = verb in (*(verbs or _ADDING), "load", "cmpxchg")
                if not is_safe and _is_contested(access_log, rows, space):
                    return f"{place} can wipe out what another work-item has just done there."
        nudge = _NUDGES.get(verbs[-1], -1) if set(verbs) - set(_ADDING) else 0
        if exchanges and not access_log.survives_rivals(nudge):
            return (
                f"{exchanges[-1]} fails if another work-item comes first, and is not repeated "
                "until it succeeds, with a new value each time."
            )
        return None if verbs else _stale_amount(access_log)

    return Rule("make each update in one atomic step, so that none can be lost", problem)


def _called(name: str) -> str:
    return "local memory" if name == LOCAL else name


def _stale_amount(log: AccessLog) -> str | None:
    """Adding is safe, unless the amount comes from a look at the same counter."""
    sites = list(log.atomics("global"))
    looks = {key for verb, rows in sites if verb == "load" for key in _touches(rows)}
    for verb, rows in sites:
        if verb in ("add", "sub") and looks & _touches(rows) and _is_contested(log, rows, "global"):
            return f"{log.place(int(rows.site[0]))} follows a read of a count that others change."
    return None


def _touches(rows: Rows) -> set[tuple[int, ...]]:
    return set(zip(rows.array, rows.offset, rows.group, rows.item, strict=True))


def _is_contested(log: AccessLog, rows: Rows, space: str) -> bool:
    """One work-item may set a local element, or take its value, between two barriers."""
    if space == LOCAL:
        own = first_touches(rows)
        return largest_class(own.offset, own.array, own.group) > 1
    every = log.elements("atomic", space)
    every = every.take(np.isin(every.array << 40 | every.offset, rows.array << 40 | rows.offset))
    every = first_touches(every)
    return largest_class(every.offset, every.array) > 1


def _uncoalesced(access_log: AccessLog) -> str | None:
    rows = access_log.accesses("global")
    width = (access_log.launch.ndrange.local_size or (WARP,))[0]
    problems = {}
    for own in rows.split(rows.array, rows.site):
        place, request = access_log.place(int(own.site[0])), own.requests()
        segments, fewest = gpu_model.segments(request, own.offset, own.size)
        # Each row of the group that a request covers may start inside a segment, and one may wrap.
        lanes = np.bincount(request)
        starts = gpu_model.occurrence(gpu_model.numbered(own.item // width, request)) == 0
        allowed = fewest + np.bincount(request, starts) + 1
        if (segments - allowed).sum() > 0:
            excess = segments.sum() / fewest.sum()
            problems[excess] = f"{place} {_SEGMENTS.format(excess)}"
        elif (lanes == 1).mean() > 0.9 and largest_class(own.item // WARP, own.group) >= WARP:
            problems[WARP] = f"{place} is made by one work-item at a time."
    return problems[max(problems)] if problems else None


def _conflicting(access_log: AccessLog) -> str | None:
    rows, problems = access_log.accesses(LOCAL), {}
    for own in rows.split(rows.array, rows.site):
        passes, fewest = gpu_model.passes(own.requests(), own.offset, own.size)
        if (excess := passes.sum() / fewest.sum()) > 1:
            place = access_log.place(int(own.site[0]))
            problems[excess] = f"{place} {_PASSES.format(excess)}"
    return problems[max(problems)] if problems else None


def _not_local(access_log: AccessLog) -> str | None:
    rows = access_log.accesses(LOCAL)
    members = len(np.unique(rows.item))
    if members > 1:
        return None
    return "Only one member of a group uses it." if members else "It never touches local memory."


def _atomic(access_log: AccessLog) -> str | None:
    sites = (access_log.elements("atomic", space).site for space in _SPACES)
    return first_of(f"{access_log.place(int(each[0]))} is one." for each in sites if len(each))


def _or_on_traffic(
    judge: Callable[[AccessLog], str | None], space: str, allowed: float, sentence: str
) -> Callable[..., str | None]:
    """The grader gives the log, but a lecturer's own code may call a rule with a `Traffic`.

    Its totals cannot tell ragged starts from a small stride, so they are judged more leniently.
    """

    @wraps(judge)
    def problem(traffic: Traffic | AccessLog | None = None, **given: AccessLog) -> str | None:
        if not isinstance(traffic, Traffic):
            return judge(traffic or given["access_log"])
        over = (a for a in traffic.accesses if a.space == space and a.excess > allowed)
        if (worst := max(over, key=lambda access: access.excess, default=None)) is None:
            return None
        line = f"Line {worst.excerpt.line}: " if worst.excerpt else ""
        return f"{line}{worst.expression} {sentence.format(worst.excess)}"

    return problem


COALESCED = Rule(
    "make only coalesced accesses to global memory",
    _or_on_traffic(_uncoalesced, "global", 2, _SEGMENTS),
)
NO_BANK_CONFLICTS = Rule("have no bank conflicts", _or_on_traffic(_conflicting, LOCAL, 1, _PASSES))
LOCAL_MEMORY = Rule("pass values between work-items through local memory", _not_local)
NO_ATOMICS = Rule("use no atomics, since work-items reach them in any order", _atomic)
