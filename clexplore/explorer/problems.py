"""Keeps each problem's data, so that choices that are measured far apart still see the same."""

from dataclasses import dataclass, field, replace

from clexplore.evaluation.trial import Journal, Trial
from clexplore.model.point import Point
from clexplore.planning.scope import Memo
from clexplore.tuning.agreement import Agreement

_MOST_PROBLEMS, _MOST_BYTES = 40, 2**27


@dataclass
class Problem:
    memo: Memo = field(default_factory=dict)
    """What its expressions gave. Random data would come out differently a second time."""
    agreement: Agreement[Point] = field(default_factory=Agreement)
    members: set[Point] = field(default_factory=set)
    nbytes: int = 0


class Problems:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._kept: dict[object, Problem] = {}

    def use(self, key: object) -> Problem:
        self._kept[key] = self._kept.pop(key, Problem())
        return self._kept[key]

    def has_compared(self, key: object, point: Point) -> bool:
        return key in self._kept and point in self._kept[key].members

    def compare(self, key: object, trial: Trial) -> None:
        """Set a trial's outputs against its rivals', where there is no right value to go by."""
        problem = self._kept[key]
        if trial.point not in problem.members:
            assert trial.data
            problem.members.add(trial.point)
            problem.agreement.add(trial.point, trial.data)
        for point in problem.members:
            if (dissent := problem.agreement.dissent(point)) != self._journal[point].dissent:
                self._journal[point] = replace(self._journal[point], dissent=dissent)

    def trim(self, spared: set[object]) -> None:
        """Forget the oldest. Their rivals go too, since no later one could be set against them."""
        others = [key for key in self._kept if key not in spared]
        while (
            len(others) > _MOST_PROBLEMS or sum(self._kept[k].nbytes for k in others) > _MOST_BYTES
        ):
            members = self._kept.pop(others.pop(0)).members
            for point in members if len(members) > 1 else ():
                if (trial := self._journal[point]).status == "ok" and not trial.check:
                    del self._journal[point]
