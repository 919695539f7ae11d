"""One of Oclgrind's checkers, run over more and more of a launch's groups."""

import itertools
import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from clexplore.analysis.faults import reports
from clexplore.analysis.faults.from_simulator import Translator
from clexplore.analysis.faults.sightings import Sighting
from clexplore.analysis.simulator import (
    FLOODED,
    UNOPTIMISED,
    Simulation,
    Simulator,
    free_memory_bytes,
    sample_order,
)
from clexplore.engine.shared import as_bytes
from clexplore.model import wording
from clexplore.model.launch import Launch, Memory
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Program
from clexplore.model.signature import Parameter
from clexplore.source.rewriting import traps

Checker = Literal["bounds", "races", "uninitialized"]

# The race detector keeps two 24-byte records for each byte of every buffer, used or not.
_RACE_RECORD_BYTES = 48
# Setting up for larger arrays than these would use up the time: asked for, and in a replay.
_ARRAY_BYTES = {"races": (16 * 2**20, 4 * 2**20), "uninitialized": (128 * 2**20, 16 * 2**20)}
_REPORT_BYTES = 4 * 2**20
_SETTINGS = {"bounds": {}, "races": {"DATA_RACES": "1"}, "uninitialized": {"UNINITIALIZED": "1"}}


def capacity(checker: Checker, is_replay: bool) -> int:
    """The bytes of arrays that a checker is given."""
    if checker == "bounds":
        return sys.maxsize
    memory_each = _RACE_RECORD_BYTES if checker == "races" else 4
    return int(min(_ARRAY_BYTES[checker][is_replay], free_memory_bytes() / 2 / memory_each))


def _shortened(launch: Launch, total_bytes: int) -> Launch:
    """With only the start of each large buffer."""
    memories = sorted(launch.memories(), key=lambda m: (not m.image, m.data.nbytes))
    short: dict[Memory, Memory] = {}
    for index, memory in enumerate(memories):
        share = max(total_bytes // (len(memories) - index) // 256 * 256, 256)
        if not memory.image and memory.data.nbytes > share:
            short[memory] = replace(memory, data=as_bytes(memory.data)[:share])
        total_bytes -= short.get(memory, memory).data.nbytes
    return _swapped(launch, short)


def _with_written_zeros(launch: Launch) -> Launch:
    """Oclgrind takes a buffer that was filled, rather than written, to be unset."""
    return _swapped(launch, {m: replace(m, is_zero=False) for m in launch.memories() if m.is_zero})


def _swapped(launch: Launch, others: Mapping[Memory, Memory]) -> Launch:
    arguments = (others.get(a, a) if isinstance(a, Memory) else a for a in launch.arguments)
    return replace(launch, arguments=tuple(arguments))


def _in_launch_order(ndrange: NDRange) -> Iterator[Shape]:
    sizes = ndrange.num_groups or ()
    for number in range(math.prod(sizes)):
        yield tuple(number // math.prod(sizes[:d]) % size for d, size in enumerate(sizes))


class SimulatedCheck:
    """Every checker also sees bad accesses, divergence and division by zero."""

    def __init__(
        self,
        checker: Checker,
        launch: Launch,
        suspects: Sequence[Shape],
        is_replay: bool,
        translator: Translator,
    ) -> None:
        self.checker, self._translator = checker, translator
        self.done: dict[Shape, None] = {}
        self.sightings: list[Sighting] = []
        self.limit = ""
        """Why it can go no further, as a clause."""
        self.has_failed = False
        self.seconds_each = 0.0
        """What one group took, in the latest batch."""
        self._launch, self._suspects = launch, suspects
        self.total = math.prod(launch.ndrange.num_groups or ())
        self._simulator: Simulator | None = None
        self._buffers: dict[int, Parameter] | None = None
        self._capacity = capacity(checker, is_replay)
        self._overhead_s = 0.0
        self.is_shortened = launch.global_mem_bytes > self._capacity
        if self.is_shortened:
            self._launch = _shortened(launch, self._capacity // 4)
            if self._launch.global_mem_bytes > self._capacity:
                self.limit = self._too_large
        if checker == "uninitialized":
            self._launch = _with_written_zeros(self._launch)

    @property
    def is_over(self) -> bool:
        return bool(self.limit) or len(self.done) == self.total

    @property
    def _too_large(self) -> str:
        return f"this checker holds only {wording.byte_size(self._capacity)} of arrays"

    @property
    def simulator(self) -> Simulator:
        if self._simulator is None:
            options = (*UNOPTIMISED, *traps.OPTIONS)
            self._simulator = Simulator(self._launch, _SETTINGS[self.checker], options)
        return self._simulator

    def close(self) -> None:
        if self._simulator:
            self._simulator.__exit__()

    def cost(self, count: int) -> float:
        """The seconds that it would take to have done `count` groups."""
        # A race between groups shows only if they are in one launch.
        again = 0 if self.checker == "races" else len(self.done)
        return self._overhead_s + (min(count, self.total) - again) * self.seconds_each

    def extend(self, count: int, seconds: float) -> None:
        """Go on until `count` groups are done, for at most `seconds` once the worker is up."""
        simulator, ndrange = self.simulator, self._launch.ndrange
        if self.is_shortened:
            groups = list(itertools.islice(_in_launch_order(ndrange), count))
        else:
            groups = list(dict.fromkeys([*self._suspects, *sample_order(ndrange, count)]))[:count]
        # Only a launch of all groups can hold the short ones of a non-uniform NDRange.
        if self.checker != "races" and (count < self.total or 2 * len(self.done) > self.total):
            groups = [group for group in groups if group not in self.done]
        if self._buffers is None:
            self._buffers, spent = self._locate_buffers(seconds)
            # Large arrays can be slow to set up, which must not leave the first group no time.
            seconds = max(seconds - spent, seconds / 4)
        if self.limit:
            return
        program = traps.with_traps(simulator.program)
        if self.checker == "uninitialized":
            program = traps.for_uninitialized(program)
        simulation = simulator.run(groups, max(seconds, 0.05), program, _REPORT_BYTES)
        translate = partial(self._translator.sighting, simulation=simulation, buffers=self._buffers)
        seen = list(filter(None, map(translate, reports.parse(simulation.stderr))))
        is_short = any(
            s.kind == "outside" and s.target.space != "local" and not s.target.line for s in seen
        )
        if self.is_shortened and is_short:
            self.limit = self._too_large  # What it did with the missing data means nothing.
            return
        # When Oclgrind gives up, its last words look like one more report.
        self.sightings += [s for s in seen if s.kind != "other" or not simulation.failure]
        if simulation.failure or len(simulation.stderr) >= _REPORT_BYTES:
            self._end_with(simulation)
            return
        known = len(self.done)
        self.done |= dict.fromkeys(simulation.groups)
        own_s = max(simulation.seconds - self._overhead_s, simulation.seconds / 10)
        self.seconds_each = own_s / len(simulation.groups)
        if len(self.done) == known:
            self.limit = "the short groups at the edges run only with all the others"

    def arrivals(self, group: Shape, seconds: float) -> Mapping[int, Counter[Shape]]:
        """Who comes to each barrier, which Oclgrind counts but does not name."""
        program = traps.with_arrivals(traps.with_traps(self.simulator.program))
        simulation = self.simulator.run([group], seconds, program)
        found: dict[int, Counter[Shape]] = {}
        is_whole = not simulation.failure and not simulation.is_cut
        for line, *local_id in traps.ARRIVAL.findall(simulation.stdout) if is_whole else ():
            found.setdefault(int(line), Counter())[tuple(map(int, local_id))[: len(group)]] += 1
        return found

    def _end_with(self, simulation: Simulation) -> None:
        self.limit = simulation.failure or FLOODED
        self.has_failed = bool(simulation.failure) and not simulation.was_stopped

    def _locate_buffers(self, seconds: float) -> tuple[dict[int, Parameter], float]:
        """Reports give only addresses, so a kernel of our own prints that of each argument."""
        launch = self._launch
        buffers = {m: found[0] for m, found in launch.memories().items() if not m.image}
        names = [f"p{index}" for index in range(len(buffers))]
        parameters = ", ".join(f"__global const char *{name}" for name in names)
        body = "".join(f'printf("%lu ", (ulong){name});' for name in names)
        locator = Launch(
            launch.device,
            Program(f"__kernel void locate({parameters}) {{ {body} }}"),
            replace(
                launch.signature,
                name="locate",
                parameters=tuple(replace(each, read_only=True) for each in buffers.values()),
            ),
            NDRange.of((1,), (1,)),
            tuple(buffers),
        )
        started = time.monotonic()
        simulation = self.simulator.execute(locator, seconds)
        printed, self._overhead_s = simulation.stdout.split(), simulation.seconds
        if simulation.failure:
            self._end_with(simulation)
        numbers = (reports.split_address(int(word), "global")[0] for word in printed)
        return dict(zip(numbers, buffers.values(), strict=False)), time.monotonic() - started
