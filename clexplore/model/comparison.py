"""How results stand against a baseline."""

from dataclasses import dataclass
from typing import Literal

from clexplore.model import wording
from clexplore.model.presentable import Presentable
from clexplore.model.timing import Timing

Verdict = Literal["faster", "slower", "no difference", "unknown"]


@dataclass(frozen=True)
class Speedup:
    """The baseline's time over a candidate's."""

    ratio: float
    interval: tuple[float, float]
    verdict: Verdict
    """`unknown` when there are too few samples to tell."""

    def __str__(self) -> str:
        if self.verdict == "unknown":
            return f"speed-up {wording.significant(self.ratio)}×, from too few launches to judge"
        low, high = map(wording.significant, self.interval)
        return f"{self.verdict}: speed-up {wording.significant(self.ratio)}× ({low}–{high})"


@dataclass(frozen=True)
class Contender:
    label: str
    device: str
    timing: Timing
    speedup: Speedup | None
    """None for the baseline."""
    ok: bool = True


@dataclass(frozen=True)
class Comparison(Presentable):
    contenders: tuple[Contender, ...]
    """The baseline first."""
    interleaved: bool
    """Timed again in turns; otherwise compared on stored samples, which drift can mislead."""

    @property
    def speedup(self) -> Speedup:
        """Of the last result against the baseline."""
        speedup = self.contenders[-1].speedup
        assert speedup is not None
        return speedup

    @property
    def verdict(self) -> Verdict:
        return self.speedup.verdict
