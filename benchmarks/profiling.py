"""What profiling a program costs, and how near its totals are to the program's own events."""

import resource
import sys
import time
from functools import partial

import numpy as np
from common import Bare, in_turns, report, seconds, start

import clexplore

SOURCE = """
__kernel void spin(__global float *x, int turns) {
    float value = x[get_global_id(0)];
    for (int turn = 0; turn < turns; turn++) value = value * 0.999f + 0.5f;
    x[get_global_id(0)] = value;
}
"""
ITEMS = 4096


class Program:
    """Its queue is made in each run, so without profiling unless we turn that on."""

    def __init__(self, device):
        self.bare = Bare(device)
        self.kernel = self.bare.kernel(SOURCE)
        self.x = self.bare.upload(np.zeros(ITEMS, np.float32))

    def run(self, launches, items=1, turns=0, events=None, properties=0):
        queue = self.bare.cl.CommandQueue(self.bare.context, properties=properties)
        turns = np.int32(turns)
        for number in range(launches):
            event = self.kernel(queue, (items,), None, self.x, turns)
            if events is not None:
                events.append(event)
            if number % 1000 == 999:  # Or the driver's own backlog is what takes the memory.
                queue.finish()
        queue.finish()

    def profiled(self, *settings):
        with clexplore.profile(keep="none") as prof:
            self.run(*settings)
        return prof

    def turns_for_a_millisecond(self):
        turns = 100
        for _ in range(4):
            took = self.bare.event_ns(self.kernel, (ITEMS,), None, [self.x, np.int32(turns)], 5)
            turns = max(round(turns * 1e6 / took), 1)
        return turns

    def both(self, rounds, *settings, also=()):
        """Seconds without and with profiling, which include its start and end."""
        self.profiled(10, *settings[1:])
        actions = [self.run, self.profiled, *also]
        return in_turns([lambda a=a: seconds(lambda: a(*settings)) for a in actions], rounds)


def launch(program):
    count = 20_000
    stamped = partial(program.run, properties=program.bare.queue.properties)
    times = program.both(7, count, also=[stamped])
    plain, profiled, driver = (time / count * 1e6 for time in times)
    measured = (
        f"{profiled - plain:.1f} µs ({plain:.1f} µs without, {driver:.1f} µs with "
        f"PROFILING_ENABLE alone, {profiled:.1f} µs with)"
    )
    report("Cost of each launch", measured, "at most 15 µs", profiled - plain <= 15)


def millisecond(program):
    plain, profiled = program.both(5, 2000, ITEMS, program.turns_for_a_millisecond())
    cost = profiled / plain - 1
    report("Cost with kernels of 1 ms", f"{cost:+.1%} of {plain:.2f} s", "at most 3%", cost <= 0.03)


def accuracy(program):
    turns, bare = program.turns_for_a_millisecond(), program.bare

    def own():
        arguments = (ITEMS,), None, program.x, np.int32(turns)
        events = [program.kernel(bare.queue, *arguments) for _ in range(300)]
        bare.queue.finish()
        return sum(event.profile.end - event.profile.start for event in events)

    def reported():
        return program.profiled(300, ITEMS, turns).kernels["spin"].total_ns

    total = program.profiled(300, ITEMS, turns, events := []).kernels["spin"].total_ns
    error = total / sum(event.profile.end - event.profile.start for event in events) - 1
    what = "Kernel total, against the program's own events"
    report(what, f"{error:+.2%}", "within 3%", abs(error) <= 0.03)

    plain, ours = in_turns([own, reported], 7)
    error = ours / plain - 1
    what = "Kernel total, against the events of a run without profiling"
    report(what, f"{error:+.2%}", "within 3%", abs(error) <= 0.03)


def million(program):
    def peak_mb():
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6

    program.profiled(2000)
    before = peak_mb()
    with clexplore.profile(keep="none") as prof:
        program.run(10**6)
        ended = time.perf_counter()
    size = len(str(prof) + prof._repr_html_())
    took, grown = time.perf_counter() - ended, peak_mb() - before
    assert len(prof.steps) == 10**6
    measured = f"{grown:.0f} MB more at the peak, {peak_mb():.0f} MB in all"
    report("Memory for a million launches", measured, "under 300 MB", grown < 300)
    report("Their report", f"{took:.2f} s, {size / 1000:.0f} kB", "under 3 s", took < 3)


PARTS = {part.__name__: part for part in (million, launch, millisecond, accuracy)}

if __name__ == "__main__":
    device, chosen = start(__doc__, PARTS)
    for name in chosen:
        PARTS[name](Program(device))
