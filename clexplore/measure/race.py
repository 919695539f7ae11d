"""Times rivals in turns, drops clear losers, and finds which of the rest can be told apart.

Nothing here touches a device: each runner brings a function that takes samples.
"""

import math
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from clexplore.measure.statistics import median_interval, paired_speedup
from clexplore.model.comparison import Speedup
from clexplore.model.timing import FEWEST_FOR_INTERVAL, StopReason

_QUALIFYING_ROUNDS = 6
_FINAL_LOOKS = (12, 24, 48, 96)
_TURN_NS = 2e6
_DRIFT_TO_TIME_AGAIN = 0.15
# How much slower than the leader a runner must be in every round so far to be dropped.
_CLEARLY_SLOWER = {2: 2.0, 3: 1.6, 4: 1.4, 5: 1.25, 6: 1.15}


@dataclass(eq=False)
class Runner:
    sample: Callable[[int], list[tuple[int, int]]]
    """Takes so many (event, wall clock) samples; gives none if the runner has failed."""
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
class Race:
    runners: list[Runner]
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
            for runner in self.runners:
                runner.stopped = "repeat"
            return
        field_before = list(self.runners)
        if drop_losers:
            self._qualify()
        qualifying = {runner: runner.estimate_ns for runner in self.runners}
        self._final()
        drift = [abs(math.log(max(r.estimate_ns, 1) / max(qualifying[r], 1))) for r in self.runners]
        if drift and min(drift) > _DRIFT_TO_TIME_AGAIN:
            self._time_again([runner for runner in field_before if runner.stopped == "dropped"])

    def _time_again(self, dropped: list[Runner]) -> None:
        """The machine has changed pace since these were dropped, so their times are out of date."""
        finalists, self.runners = self.runners, dropped
        for runner in dropped:
            runner.restart()
        for _ in range(3):
            self._round()
        self.runners = finalists

    def _round(self) -> bool:
        """Everyone once, in a new order so that drift favours none. False if time is up."""
        if self.clock() > self.deadline and all(runner.pairs for runner in self.runners):
            return False
        for runner in self._shuffler.sample(self.runners, len(self.runners)):
            count = 1 if self.repeat else max(1, min(5, int(_TURN_NS / max(runner.estimate_ns, 1))))
            # A short kernel's first launch after another's still pays for cold caches.
            runner.take_turn(count, discard=int(runner.estimate_ns < self.short_ns))
        self.runners = [runner for runner in self.runners if not runner.failed]
        return bool(self.runners)

    def _qualify(self) -> None:
        for runner in self.runners:
            runner.restart()
        for rounds in range(1, _QUALIFYING_ROUNDS + 1):
            if len(self.runners) < 2 or not self._round():
                return
            leader, factor = self.leader, _CLEARLY_SLOWER.get(rounds, math.inf)
            for runner in list(self.runners):
                pairs = zip(runner.rounds, leader.rounds, strict=True)
                is_behind = all(own > factor * best + self.resolution_ns for own, best in pairs)
                # Noise only adds time, so one quick launch shows that a runner was just unlucky.
                if is_behind and runner.quickest_ns > (1 + factor) / 2 * leader.quickest_ns:
                    runner.stopped = "dropped"
                    self.runners.remove(runner)

    def _final(self) -> None:
        """On fresh samples, since whoever led so far is likely to have been lucky."""
        for runner in self.runners:
            runner.restart()
        started = self.clock()
        for rounds in range(1, _FINAL_LOOKS[-1] + 1):
            if not self._round():
                return
            if rounds in _FINAL_LOOKS and self._is_settled():
                reason: StopReason = "tight"
                break
            patience = (
                1
                if rounds >= 2 * FEWEST_FOR_INTERVAL
                else 4
                if rounds >= FEWEST_FOR_INTERVAL
                else 20
            )
            if self.clock() - started > self.seconds * patience:
                return
        else:
            reason = "cap"
        for runner in self.runners:
            runner.stopped = reason

    @property
    def leader(self) -> Runner:
        return min(self.runners, key=lambda runner: runner.estimate_ns)

    def _margin(self, runner: Runner) -> float:
        return max(self.margin, self.resolution_ns / max(runner.estimate_ns, 1))

    def speedup(self, baseline: Runner, candidate: Runner) -> Speedup:
        # The leader is picked after the fact, so every pair is a chance of a false verdict.
        pairs = max(math.comb(len(self.runners), 2), 1)
        margin = self._margin(baseline)
        return paired_speedup(baseline.rounds, candidate.rounds, margin, 1 - 0.05 / pairs)

    def _is_settled(self) -> bool:
        """Each runner is either slower than the leader, or known to be close to it."""
        leader = self.leader
        low, high = median_interval([event for event, _ in leader.pairs])
        if high - low > 2 * self._margin(leader) * leader.estimate_ns:
            return False
        speedups = [self.speedup(leader, runner) for runner in self.runners]
        close = 1 / (1 + 2 * self._margin(leader))
        return all(s.verdict == "slower" or s.interval[0] > close for s in speedups)

    def tied(self) -> list[Runner]:
        """The leader, and all that cannot be told from it."""
        self.runners = [runner for runner in self.runners if not runner.failed]
        timed = [runner for runner in self.runners if runner.rounds]
        if not timed:
            return []
        leader = min(timed, key=lambda runner: runner.estimate_ns)

        def is_slower(runner: Runner) -> bool:
            speedup = self.speedup(leader, runner)
            # A few samples cannot separate close times, but they can separate distant ones.
            far = min(runner.rounds) > 2 * max(leader.rounds) + self.resolution_ns
            return speedup.verdict == "slower" or (
                speedup.verdict == "unknown" and far and len(runner.rounds) >= 3
            )

        return [runner for runner in timed if not is_slower(runner)]
