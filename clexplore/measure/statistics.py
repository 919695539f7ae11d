"""Medians and their confidence intervals, with no assumption about the noise's shape."""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

from clexplore.model.comparison import Speedup, Verdict
from clexplore.model.device import Device
from clexplore.model.timing import StopReason, Timing


@lru_cache(maxsize=4096)
def _trimmed(count: int, confidence: float) -> int:
    """How many samples may go from each end with the rest still bracketing the median.

    Each sample falls below the median with chance one half, so this is a binomial tail.
    It is -1 when even the extremes fall short of the confidence.
    """
    tail = (1 - confidence) / 2
    if count > 1000:
        return math.floor(
            count / 2 + statistics.NormalDist().inv_cdf(tail) * math.sqrt(count) / 2 - 0.5
        )
    below, ways = -1, 0
    while (ways := ways + math.comb(count, below + 1)) / 2**count <= tail:
        below += 1
    return below


def median_interval(samples: Sequence[float], confidence: float = 0.95) -> tuple[float, float]:
    ordered = sorted(samples)
    trim = max(_trimmed(len(ordered), confidence), 0)
    return ordered[trim], ordered[-1 - trim]


def summarize(
    pairs: Sequence[tuple[int, int]], device: Device, stopped: StopReason, cold: bool
) -> Timing:
    """From (event, wall clock) pairs."""
    samples = tuple(event for event, _ in pairs)
    median = float(statistics.median(samples))
    low, high = map(float, median_interval(samples))
    half_tick = device.timer_resolution_ns / 2
    interval = (max(min(low, median - half_tick), 0.0), max(high, median + half_tick))
    wall = float(statistics.median(wall for _, wall in pairs))
    resolution_ns, is_by_host = device.timer_resolution_ns, not device.tick_ns
    return Timing(median, interval, samples, resolution_ns, stopped, wall, cold, is_by_host)


def student_quantile(tail: float, freedom: int) -> float:
    """What Student's t exceeds with this chance. Wallace's approximation, which errs upwards."""
    z = -statistics.NormalDist().inv_cdf(tail)
    return math.sqrt(freedom * math.expm1(z * z / (freedom - 0.5)))


def smallest_difference(device: Device) -> float:
    """Closer times than this fraction are a tie: two builds of one kernel differ as much."""
    return 0.01 if device.kind == "gpu" else 0.03


def _speedup(ratio: float, low: float, high: float, margin: float, enough: bool) -> Speedup:
    verdict: Verdict = "no difference"
    if not enough:
        verdict = "unknown"
    elif low > 1 + margin:
        verdict = "faster"
    elif high < 1 / (1 + margin):
        verdict = "slower"
    return Speedup(ratio, (low, high), verdict)


def paired_speedup(
    baseline: Sequence[float], candidate: Sequence[float], margin: float, confidence: float = 0.95
) -> Speedup:
    """From times taken in turns. Each round gives one ratio, so drift cancels."""
    ratios = [max(one, 1) / max(other, 1) for one, other in zip(baseline, candidate, strict=False)]
    low, high = median_interval(ratios, confidence)
    enough = _trimmed(len(ratios), confidence) >= 0
    return _speedup(statistics.median(ratios), low, high, margin, enough)


def unpaired_speedup(baseline: Timing, candidate: Timing, margin: float) -> Speedup:
    """From stored samples: the extremes that the two intervals allow."""
    (low, high), (other_low, other_high) = baseline.interval_ns, candidate.interval_ns
    enough = all(_trimmed(len(t.samples_ns), 0.95) >= 0 for t in (baseline, candidate))
    ratio = max(baseline.median_ns, 1) / max(candidate.median_ns, 1)
    return _speedup(ratio, low / max(other_high, 1), high / max(other_low, 1), margin, enough)
