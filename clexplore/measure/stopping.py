"""When to stop sampling. Nothing here touches a device or a clock."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from clexplore.measure.statistics import median_interval
from clexplore.model.timing import FEWEST_FOR_INTERVAL, StopReason


@dataclass(frozen=True)
class StoppingRule:
    tolerance: float = 0.02
    """Half the interval's width, as a fraction of the median, that counts as tight."""
    budget_s: float = 0.3
    patience_s: float = 3.0
    """How long a slow kernel may take to give enough samples for any interval."""
    fewest: int = 12
    most: int = 400
    resolution_ns: int = 1

    def verdict(self, samples: Sequence[float], elapsed_s: float) -> StopReason | None:
        """Why to stop now, or None to go on."""
        if len(samples) >= self.fewest:
            low, high = median_interval(samples)
            allowed = max(2 * self.tolerance * statistics.median(samples), self.resolution_ns)
            if high - low <= allowed:
                return "tight"
        if len(samples) >= self.most:
            return "cap"
        return "budget" if samples and self.seconds_left(len(samples), elapsed_s) <= 0 else None

    def seconds_left(self, taken: int, elapsed_s: float) -> float:
        return (self.budget_s if taken >= FEWEST_FOR_INTERVAL else self.patience_s) - elapsed_s

    def next_batch(self, taken: int) -> int:
        """Batches double, since every look at the interval is a chance to stop on a fluke."""
        if taken < self.fewest:
            return (FEWEST_FOR_INTERVAL if taken < FEWEST_FOR_INTERVAL else self.fewest) - taken
        return min(taken, self.most - taken)
