"""With no right answer to go by, finds the configurations whose outputs are unlike the rest."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from clexplore.binding.poison import alike
from clexplore.engine.session import DeviceSession
from clexplore.evaluation.reruns import Reruns
from clexplore.evaluation.trial import Data
from clexplore.measure.footprints import loose_rtol
from clexplore.measure.verify import mismatches
from clexplore.model import wording
from clexplore.model.launch import Memory
from clexplore.model.types import Array
from clexplore.planning.prepared import Prepared

Member = TypeVar("Member")

_MOST_CAMPS, _MOST_IDLE_TO_TEST = 6, 64
# A row that writes a little more than the others is likelier to overrun than they are to skip.
_SHARE_THAT_IS_SKIPPED = 0.1


@dataclass(eq=False)
class _Camp:
    """Configurations that gave the same array."""

    name: str
    array: Array | None = None
    before: Array | None = None
    rtol: float | None = None
    founder: Prepared | None = None
    """One that can be run again, to see what it writes."""
    members: int = 0


@dataclass(frozen=True, eq=False)
class _Vote:
    name: str
    known_as: str
    camp: _Camp
    rivals: list[_Camp]
    """The camps of that array."""
    is_idle: bool
    """The array is as it was before."""
    source: tuple[str, Prepared | None]
    """A configuration that gives this array, and its name for it."""


@dataclass(frozen=True)
class _Standing:
    dissent: str = ""
    is_outvoted: bool = False
    skips_work: bool = False


class Agreement(Generic[Member]):
    """The most rows decide; but one that leaves the work undone has no vote."""

    def __init__(self) -> None:
        self._camps: dict[tuple[str, tuple[int, ...]], list[_Camp]] = {}
        self._votes: dict[Member, list[_Vote]] = {}
        self._skipped: dict[tuple[_Camp, _Camp | None, str, Prepared | None], int] = {}
        self._written: set[str] = set()
        self._standings: dict[Member, _Standing] | None = None

    def add(self, member: Member, data: Data) -> None:
        votes = []
        results = _results(data)
        taken = {name for name, *_ in results}
        for name, array, before, dtype in results:
            rtol = loose_rtol(dtype) or None
            # Arrays of different shapes, such as one partial sum for each group, are not compared.
            known = self._known_as(name, array, taken)
            camps = self._camps.setdefault((known, array.shape), [])
            camp = next((each for each in camps if _is_in(each, array, dtype, rtol)), None)
            is_idle = _is_unchanged(array, before)
            if camp is None:
                camp = _Camp(name)
                if len(camps) < _MOST_CAMPS + is_idle:  # Only a kept array shows skipped work.
                    camp = _Camp(name, array, before, rtol, data.prepared)
                    camps.append(camp)
            camp.members += 1
            is_own = is_idle and camp.members <= _MOST_IDLE_TO_TEST
            source = (name, data.prepared) if is_own else (camp.name, camp.founder)
            votes.append(_Vote(name, known, camp, camps, is_idle, source))
            if not is_idle:
                self._written.add(known)
        self._votes[member], self._standings = votes, None

    def _known_as(self, name: str, array: Array, taken: set[str]) -> str:
        """Another kernel may have another name for the same output."""
        alike = [known for known, shape in self._camps if shape == array.shape]
        if name not in alike and (other := next((n for n in alike if n not in taken), None)):
            taken.add(name := other)
        return name

    def is_outvoted(self, member: Member) -> bool:
        return self._standing(member).is_outvoted

    def skips_work(self, member: Member) -> bool:
        return self._standing(member).skips_work

    def dissent(self, member: Member) -> str:
        """How the member's outputs stand apart, or nothing if they do not."""
        return self._standing(member).dissent

    def _standing(self, member: Member) -> _Standing:
        if self._standings is None:
            shirking = {each: self._shirking(votes) for each, votes in self._votes.items()}
            workers = (votes for each, votes in self._votes.items() if not shirking[each])
            sizes = Counter(vote.camp for votes in workers for vote in votes)
            self._standings = {
                each: _Standing(shirking[each], True, True)
                if shirking[each]
                else _poll(votes, sizes)
                for each, votes in self._votes.items()
            }
        return self._standings.get(member, _Standing())

    def _shirking(self, votes: list[_Vote]) -> str:
        """What it leaves undone. An array that only others use may be their scratch space."""
        skipped = {vote: self._left_out(vote) for vote in votes}
        if any(not vote.is_idle and not count for vote, count in skipped.items()):
            return ""
        for vote, count in skipped.items():
            if count and vote.is_idle:
                return f"it writes nothing to {vote.name}, which other rows do"
            if count:
                elements = wording.count(count, "element")
                return f"it leaves {elements} of {vote.name} unwritten that other rows write"
        return ""

    def _left_out(self, vote: _Vote) -> int:
        is_used_elsewhere = vote.is_idle and vote.known_as in self._written
        for rival in [*vote.rivals, None] if is_used_elsewhere else vote.rivals:
            if rival is not vote.camp:
                key = vote.camp, rival, *vote.source
                if key not in self._skipped:
                    self._skipped[key] = _skipped(*key)
                if self._skipped[key]:
                    return self._skipped[key]
        return 0


def _results(data: Data) -> list[tuple[str, Array, Array | None, np.dtype[np.generic]]]:
    """Each array that may be an output: as it ended, as it began, and its type on the device."""
    bound = data.prepared.bound
    found = [(n, array, None, array.dtype) for n, array in data.outputs.items() if n not in bound]
    return [*found] + [
        (name, data.outputs.get(name, each.before), each.before, each.argument.data.dtype)
        for name, each in bound.items()
        if isinstance(each.argument, Memory) and each.before is not None
        if name in data.outputs or not each.parameter.read_only
    ]


def _is_in(camp: _Camp, array: Array, dtype: np.dtype[np.generic], rtol: float | None) -> bool:
    assert camp.array is not None
    return camp.array is array or mismatches(array, camp.array, dtype, rtol)[0] is None


def _is_unchanged(array: Array, before: Array | None) -> bool:
    if before is None or array is before or array.shape != before.shape:
        return array is before
    start = (slice(0, 1),) * (array.ndim - 1) + (slice(0, 64),) * min(array.ndim, 1)
    return bool(alike(array[start], before[start]).all() and alike(array, before).all())


def _skipped(camp: _Camp, rival: _Camp | None, name: str, prepared: Prepared | None) -> int:
    """How many elements it leaves that the rival writes, if that is all their difference.

    None is a rival whose array has another shape, against which only leaving them all counts.
    """
    if camp.array is None or camp.before is None or prepared is None:
        return 0
    if rival is None:
        return camp.array.size if np.all(_may_be_unwritten(name, prepared)) else 0
    if rival.array is None or camp.before.shape != camp.array.shape:
        return 0
    differs, _ = mismatches(camp.array, rival.array, camp.array.dtype, camp.rtol)
    if differs is None or (differs & ~alike(camp.array, camp.before)).any():
        return 0
    count = np.count_nonzero(differs & _may_be_unwritten(name, prepared))
    written = np.count_nonzero(~alike(rival.array, camp.before))
    return int(count) if count > _SHARE_THAT_IS_SKIPPED * written else 0


def _may_be_unwritten(name: str, prepared: Prepared) -> Array | bool:
    """Where an element is unchanged, the kernel may have written the very value that was there."""
    bound = prepared.bound[name]
    if bound.is_new or bound.parameter.write_only:
        reruns = Reruns(prepared, partial(DeviceSession, prepared.schedule.device))
        if marked := reruns.on_marker(name):
            return marked[1]
    return True


def _poll(votes: list[_Vote], sizes: Counter[_Camp]) -> _Standing:
    dissent, is_outvoted = "", False
    for name, camp, rivals in ((vote.name, vote.camp, vote.rivals) for vote in votes):
        others = max((sizes[rival] for rival in rivals if rival is not camp), default=0)
        if others >= sizes[camp] and not dissent:
            dissent = f"its {name} differs from that of {wording.count(others, 'other row')}"
        is_outvoted |= others > sizes[camp]
    return _Standing(dissent, is_outvoted)
