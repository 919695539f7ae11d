"""Rules that exercises share. They rest on counts of accesses, so every device agrees on them."""

from clexplore.labs.exercise import Rule
from clexplore.model.inspection import Access, Traffic

# A warp that starts inside a segment, or straddles two rows, touches a few more than it must.
_NEARLY_COALESCED = 2.0


def _place(access: Access) -> str:
    line = f"Line {access.excerpt.line}: " if access.excerpt else ""
    return f"{line}{access.expression}"


def _worst(traffic: Traffic, space: str, allowed: float) -> Access | None:
    found = (a for a in traffic.accesses if a.space == space and a.excess > allowed)
    return max(found, key=lambda access: access.excess, default=None)


def _uncoalesced(traffic: Traffic) -> str | None:
    access = _worst(traffic, "global", _NEARLY_COALESCED)
    if access is None:
        return None
    return (
        f"{_place(access)} touches {access.excess:.1f} times the segments that it would if "
        "neighbouring work-items used neighbouring elements."
    )


def _conflicting(traffic: Traffic) -> str | None:
    access = _worst(traffic, "local", 1.0)
    if access is None:
        return None
    return f"{_place(access)} takes {access.excess:.1f} passes where one would do."


COALESCED = Rule("make only coalesced accesses to global memory", _uncoalesced)
NO_BANK_CONFLICTS = Rule("have no bank conflicts", _conflicting)


def too_many(traffic: Traffic, kind: str, buffer: str, limit: int) -> str | None:
    """The problem, if a buffer has over `limit` accesses of a kind: read, write or atomic."""
    made = sum(a.count for a in traffic.accesses if (a.buffer, a.kind) == (buffer, kind))
    if made <= limit:
        return None
    return f"It makes {made:,} {kind} accesses to {buffer}, and the limit is {limit:,}."
