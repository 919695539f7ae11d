"""How results stand against a baseline."""

from dataclasses import dataclass, field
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
    """`unknown` when there are too few samples to tell, or the problems differ."""
    difference: str = ""
    """How the problems differ. The ratio is then only one of times, and no speed-up."""
    doubt: str = ""
    """Why the times do not tell which is faster, although the problem is the same."""

    def __str__(self) -> str:
        if self.difference:
            return f"no verdict, since the problems differ: {self.difference}"
        if self.doubt:
            return f"no verdict, since {self.doubt}"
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
    outputs_agree: bool | None = None
    """With the baseline's; None where that cannot be told."""
    about_outputs: str = ""
    """Where they differ, or why it cannot be told."""
    elements: int | None = None
    """How many it worked on, where the problems differ."""
    figures: dict[str, float] = field(default_factory=dict)
    """From its rates, and its views of `--inspect`."""


@dataclass(frozen=True)
class Gate:
    """How much slower than the baseline a result may be."""

    percent: float
    noise_percent: float
    """No smaller difference can be told from drift."""
    passed: bool


@dataclass(frozen=True)
class Comparison(Presentable):
    contenders: tuple[Contender, ...]
    """The baseline first."""
    interleaved: bool
    """Timed again in turns; otherwise compared on stored samples, which drift can mislead."""
    in_flags: bool = True
    gate: Gate | None = None

    @property
    def is_too_slow(self) -> bool:
        """For the gate of `fail_if_slower`."""
        return self.gate is not None and not self.gate.passed

    @property
    def speedup(self) -> Speedup:
        """Of the last result against the baseline."""
        speedup = self.contenders[-1].speedup
        assert speedup is not None
        return speedup

    @property
    def verdict(self) -> Verdict:
        return self.speedup.verdict if self.same_problem else "unknown"

    @property
    def same_problem(self) -> bool:
        """False if any result worked on another amount of data than the baseline."""
        return not any(each.speedup and each.speedup.difference for each in self.contenders)

    @property
    def outputs_agree(self) -> bool | None:
        """All with the baseline's, up to rounding. None where that cannot be told."""
        found = {each.outputs_agree for each in self.contenders[1:]}
        return False if False in found else None if None in found else True
