"""Times rivals in turns, drops clear losers, and finds which of the rest can be told apart.

Nothing here touches a device: each rival brings a function that takes samples.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Self

from clexplore.measure.statistics import median_interval, paired_speedup, student_quantile
from clexplore.model.comparison import Speedup
from clexplore.model.timing import FEWEST_FOR_INTERVAL, StopReason

_QUALIFYING_ROUNDS = 6
_FINAL_LOOKS = (12, 24, 48, 96)
_TURN_NS = 2e6
_FALSE_VERDICTS = 0.05
_FEWEST_TO_TELL_APART = 3
_DRIFT_TO_TIME_AGAIN = 0.15
# A stall is a round so many standard deviations slow. Where many rivals have one, it is the noise.
_STALL_DEVIATIONS, _SHARE_THAT_MAY_STALL = 8, 0.1
# How much slower than the leader a rival must be in every round so far to be dropped.
_CLEARLY_SLOWER = {2: 2.0, 3: 1.6, 4: 1.4, 5: 1.25, 6: 1.15}
# From so many rounds on, the final stops once it has taken so many times its seconds.
_PATIENCE = ((2 * FEWEST_FOR_INTERVAL, 1), (FEWEST_FOR_INTERVAL, 4), (0, 20))


@dataclass(frozen=True)
class _Noise:
    """Of the logarithm of a round's time, over all rivals."""

    variance: float
    freedom: int
    pairs: int

    @classmethod
    def of(cls, rivals: Collection[list[float]]) -> Self:
        repeated = [rounds for rounds in rivals if len(rounds) > 1]
        freedom = sum(len(rounds) - 1 for rounds in repeated)
        squares = sum(_log_variance(rounds) * (len(rounds) - 1) for rounds in repeated)
        return cls(squares / max(freedom, 1), freedom, max(math.comb(len(rivals), 2), 1))

    def is_behind(self, rival: list[float], leader: list[float], margin: float) -> bool:
        """For when there are too few rounds for an interval: is it behind in every one, and by
        more than the scatter of all the rivals' rounds could make it?"""
        rounds = zip(rival, leader, strict=False)
        gaps = [math.log(max(own, 1) / max(best, 1)) - math.log1p(margin) for own, best in rounds]
        if len(gaps) < 2 or min(gaps) <= 0:
            return False
        own = (_log_variance(rival) + _log_variance(leader)) / 2
        error = math.sqrt(2 * max(self.variance, own) / len(gaps))
        quantile = student_quantile(_FALSE_VERDICTS / 4 / self.pairs, self.freedom)
        return statistics.fmean(gaps) > quantile * error


@dataclass(eq=False)
class Rival:
    sample: Callable[[int], list[tuple[int, int]]]
    """Takes so many (event, wall clock) samples; gives none if the rival has failed."""
    estimate_ns: float
    pairs: list[tuple[int, int]] = field(default_factory=list)
    rounds: list[float] = field(default_factory=list)
    """Its median in each round."""
    stopped: StopReason = "budget"
    failed: bool = False
    quickest_ns: float = math.inf
    _stale: bool = False

    def restart(self) -> None:
        """Forget the samples so far, as soon as there is a new one."""
        self._stale = True

    def take_turn(self, count: int, discard: int) -> None:
        pairs = self.sample(count + discard)[discard:]
        if not pairs:
            self.failed = True
            return
        if self._stale:
            self.pairs, self.rounds, self._stale = [], [], False
        self.pairs += pairs
        self.quickest_ns = min(self.quickest_ns, *(event for event, _ in pairs))
        self.rounds.append(statistics.median(event for event, _ in pairs))
        self.estimate_ns = statistics.median(event for event, _ in self.pairs)


@dataclass
class Interleaving:
    rivals: list[Rival]
    margin: float
    """A difference below this fraction is a tie."""
    resolution_ns: int = 1
    repeat: int | None = None
    seconds: float = 3.0
    """For the final, unless it needs longer to have any interval at all."""
    deadline: float = math.inf
    short_ns: float = _TURN_NS
    clock: Callable[[], float] = time.monotonic
    _shuffler: random.Random = field(default_factory=lambda: random.Random(0))

    def run(self, drop_losers: bool = True) -> None:
        if self.repeat:
            for _ in range(self.repeat):
                if not self._round():
                    return
            for rival in self.rivals:
                rival.stopped = "repeat"
            return
        field_before = list(self.rivals)
        if drop_losers:
            self._qualify()
        qualifying = {rival: rival.estimate_ns for rival in self.rivals}
        self._final()
        drift = [abs(math.log(max(r.estimate_ns, 1) / max(qualifying[r], 1))) for r in self.rivals]
        if drift and min(drift) > _DRIFT_TO_TIME_AGAIN:
            self._time_again([rival for rival in field_before if rival.stopped == "dropped"])

    def _time_again(self, dropped: list[Rival]) -> None:
        """The machine has changed pace since these were dropped, so their times are out of date."""
        finalists, self.rivals = self.rivals, dropped
        for rival in dropped:
            rival.restart()
        for _ in range(3):
            self._round()
        self.rivals = finalists

    def _round(self) -> bool:
        """Everyone once, in a new order so that drift favours none. False if time is up."""
        if self.clock() > self.deadline and all(rival.pairs for rival in self.rivals):
            return False
        for rival in self._shuffler.sample(self.rivals, len(self.rivals)):
            count = 1 if self.repeat else max(1, min(5, int(_TURN_NS / max(rival.estimate_ns, 1))))
            # A short kernel's first launch after another's still pays for cold caches.
            rival.take_turn(count, discard=int(rival.estimate_ns < self.short_ns))
        self.rivals = [rival for rival in self.rivals if not rival.failed]
        return bool(self.rivals)

    def _qualify(self) -> None:
        for rival in self.rivals:
            rival.restart()
        for rounds in range(1, _QUALIFYING_ROUNDS + 1):
            if len(self.rivals) < 2 or not self._round():
                return
            leader, factor = self.leader, _CLEARLY_SLOWER.get(rounds, math.inf)
            noise, margin = _Noise.of([each.rounds for each in self.rivals]), self._margin(leader)
            for rival in list(self.rivals):
                pairs = zip(rival.rounds, leader.rounds, strict=True)
                is_behind = all(own > factor * best + self.resolution_ns for own, best in pairs)
                # Noise only adds time, so one quick launch shows that a rival was just unlucky.
                is_behind &= rival.quickest_ns > (1 + factor) / 2 * leader.quickest_ns
                if is_behind and noise.is_behind(rival.rounds, leader.rounds, margin):
                    rival.stopped = "dropped"
                    self.rivals.remove(rival)

    def _final(self) -> None:
        """On fresh samples, since whoever led so far is likely to have been lucky."""
        for rival in self.rivals:
            rival.restart()
        started = self.clock()
        for rounds in range(1, _FINAL_LOOKS[-1] + 1):
            if not self._round():
                return
            if rounds in _FINAL_LOOKS and self._is_settled():
                reason: StopReason = "tight"
                break
            patience = next(times for least, times in _PATIENCE if rounds >= least)
            if self.clock() - started > self.seconds * patience:
                return
        else:
            reason = "cap"
        for rival in self.rivals:
            rival.stopped = reason

    @property
    def leader(self) -> Rival:
        return min(self.rivals, key=lambda rival: rival.estimate_ns)

    def _margin(self, rival: Rival) -> float:
        return max(self.margin, self.resolution_ns / max(rival.estimate_ns, 1))

    def speedup(self, baseline: Rival, candidate: Rival) -> Speedup:
        # The leader is picked after the fact, so every pair is a chance of a false verdict.
        pairs = max(math.comb(len(self.rivals), 2), 1)
        margin = self._margin(baseline)
        return paired_speedup(
            baseline.rounds, candidate.rounds, margin, 1 - _FALSE_VERDICTS / pairs
        )

    def _is_settled(self) -> bool:
        """Each rival is either slower than the leader, or known to be close to it."""
        leader = self.leader
        low, high = median_interval([event for event, _ in leader.pairs])
        if high - low > 2 * self._margin(leader) * leader.estimate_ns:
            return False
        speedups = [self.speedup(leader, rival) for rival in self.rivals]
        close = 1 / (1 + 2 * self._margin(leader))
        return all(s.verdict == "slower" or s.interval[0] > close for s in speedups)

    def tied(self) -> list[Rival]:
        """The leader, and all that cannot be told from it."""
        self.rivals = [rival for rival in self.rivals if not rival.failed]
        timed = [rival for rival in self.rivals if rival.rounds]
        if not timed:
            return []
        leader = min(timed, key=lambda rival: rival.estimate_ns)
        steady = _without_stalls(self.rivals)
        noise = _Noise.of(steady.values())

        def is_slower(rival: Rival) -> bool:
            if (verdict := self.speedup(leader, rival).verdict) == "slower":
                return True
            rounds = min(len(rival.rounds), len(leader.rounds))
            is_short = verdict == "unknown" or rounds < _FINAL_LOOKS[1]
            if not is_short or rounds < _FEWEST_TO_TELL_APART:
                return False
            return noise.is_behind(steady[rival], steady[leader], self._margin(leader))

        return [rival for rival in timed if not is_slower(rival)]


def _without_stalls(rivals: list[Rival]) -> dict[Rival, list[float]]:
    """Each one's rounds, with a stall cut down to its next slowest, or it would hide every gap."""
    rounds = {rival: rival.rounds for rival in rivals}
    tops = {r: sorted(r.rounds)[-2:] for r in rivals if len(r.rounds) >= _FEWEST_TO_TELL_APART}
    jumps = {rival: math.log(max(top[1], 1) / max(top[0], 1)) for rival, top in tops.items()}
    most = math.ceil(_SHARE_THAT_MAY_STALL * len(rivals)) if len(rivals) > 2 else 0
    suspects = sorted(jumps, key=jumps.__getitem__, reverse=True)[:most]
    others = _Noise.of([rival.rounds for rival in rivals if rival not in suspects])
    for rival in suspects:
        if jumps[rival] > _STALL_DEVIATIONS * math.sqrt(others.variance):
            rounds[rival] = [min(each, tops[rival][0]) for each in rival.rounds]
    return rounds


def _log_variance(times: list[float]) -> float:
    logs = [math.log(max(time, 1)) for time in times]
    mean = statistics.fmean(logs)
    return sum((log - mean) ** 2 for log in logs) / (len(logs) - 1)
