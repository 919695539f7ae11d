"""Times one schedule."""

import time
from dataclasses import replace

from clexplore.engine.session import DeviceSession
from clexplore.measure.statistics import summarize
from clexplore.measure.stopping import StoppingRule
from clexplore.model.device import Device
from clexplore.model.schedule import Schedule
from clexplore.model.timing import StopReason, Timing

_WARM_UP_S = 0.01


def rule_for(device: Device) -> StoppingRule:
    rule = StoppingRule(resolution_ns=device.timer_resolution_ns)
    return replace(rule, tolerance=0.005) if device.kind == "gpu" else rule


def time_schedule(
    session: DeviceSession,
    schedule: Schedule,
    first_ns: int,
    repeat: int | None = None,
    cold: bool = False,
    rule: StoppingRule | None = None,
) -> Timing:
    """Sample a schedule that has run once already, in `first_ns`."""
    device = schedule.device
    if device.is_simulator and not repeat:
        repeat = 1  # Its time says nothing of any device, so it is not worth refining.
    elif first_ns < _WARM_UP_S * 1e9 and not cold and len(schedule.steps) == 1:
        # Several steps warm each other up.
        session.sample(schedule, 3, _WARM_UP_S)
    if repeat:
        return summarize(session.sample(schedule, repeat, cold=cold), device, "repeat", cold)
    rule = rule or rule_for(device)
    pairs: list[tuple[int, int]] = []
    started, elapsed_s = time.monotonic(), 0.0
    reason: StopReason | None = None
    while reason is None:
        seconds = rule.seconds_left(len(pairs), elapsed_s)
        pairs += session.sample(schedule, rule.next_batch(len(pairs)), seconds, cold)
        elapsed_s = time.monotonic() - started
        reason = rule.verdict([event for event, _ in pairs], elapsed_s)
    return summarize(pairs, device, reason, cold)
