"""What runs on a device: steps on buffers, as plain data. One launch is a schedule of one step."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from clexplore.model.device import Device
from clexplore.model.launch import Launch, Memory
from clexplore.model.program import Excerpt, Program
from clexplore.model.timing import EventKind
from clexplore.model.trace import Activity, Trace
from clexplore.model.types import Array


@dataclass(frozen=True)
class Copy:
    source: Memory
    target: Memory


@dataclass(frozen=True)
class Fill:
    target: Memory
    pattern: bytes


@dataclass(frozen=True)
class Read:
    """The host waits for a buffer's contents before it goes on."""

    source: Memory


@dataclass(frozen=True, eq=False)
class Write:
    """An upload in the middle of a schedule."""

    target: Memory
    data: Array


Action = Launch | Copy | Fill | Read | Write
KINDS: dict[type, EventKind] = {Copy: "copy", Fill: "fill", Read: "download", Write: "upload"}


@dataclass(frozen=True, eq=False)
class Step:
    """A loop holds the same few objects many times over."""

    action: Action
    queue: int = 0
    """Order between queues follows from the buffers that steps read and write."""
    origin: Excerpt | None = None
    """The line of Python that asked for it."""
    is_timed: bool = True
    """False for one that is there only to make a mistake show."""

    def label(self, number: int) -> str:
        """For a launch."""
        assert isinstance(self.action, Launch)
        place = f", launched on {self.origin.place}" if self.origin else ""
        return f"step {number:,} ({self.action.signature.name}{place})"


@dataclass(frozen=True)
class Use:
    """What a step, or a whole schedule, does with a buffer."""

    name: str
    may_read: bool
    may_write: bool


def uses_of(action: Action) -> dict[Memory, Use]:
    if isinstance(action, Launch):
        return {
            memory: Use(
                bound[0].name,
                not all(parameter.write_only for parameter in bound),
                not all(parameter.read_only for parameter in bound),
            )
            for memory, bound in action.memories().items()
        }
    read = {} if isinstance(action, Fill | Write) else {action.source: Use("", True, False)}
    return read if isinstance(action, Read) else {**read, action.target: Use("", False, True)}


@dataclass(frozen=True, eq=False)
class Schedule:
    device: Device
    steps: tuple[Step, ...]
    frees: Mapping[int, tuple[Memory, ...]] = field(default_factory=dict)
    """The buffers that are freed before the step of each index."""
    first_launch: int = 0
    """In a batch of a longer schedule: how many launches came before."""

    @classmethod
    def of(cls, work: "Schedule | Launch") -> "Schedule":
        return work if isinstance(work, Schedule) else cls(work.device, (Step(work),))

    @cached_property
    def distinct(self) -> list[Step]:
        return list(dict.fromkeys(self.steps))

    @cached_property
    def launches(self) -> list[Launch]:
        return [step.action for step in self.steps if isinstance(step.action, Launch)]

    @cached_property
    def kernels(self) -> list[Launch]:
        """One launch of each."""
        launches = (step.action for step in self.distinct if isinstance(step.action, Launch))
        return list({(each.program, each.signature.name): each for each in launches}.values())

    @cached_property
    def uses(self) -> dict[Memory, Use]:
        """Each buffer or image once, in the order of first use."""
        found: dict[Memory, Use] = {}
        for step in self.distinct:
            for memory, use in uses_of(step.action).items():
                known = found.get(memory, use)
                reads, writes = known.may_read or use.may_read, known.may_write or use.may_write
                found[memory] = Use(known.name or use.name, reads, writes)
        return found

    @property
    def timed(self) -> "Schedule":
        """The steps that the user asked for."""
        return self if all(step.is_timed for step in self.distinct) else self._only_timed

    @cached_property
    def _only_timed(self) -> "Schedule":
        stays = [step.is_timed for step in self.steps]
        places = [0, *itertools.accumulate(stays)]
        frees: dict[int, tuple[Memory, ...]] = {}
        for index, memories in self.frees.items():
            frees[places[index]] = (*frees.get(places[index], ()), *memories)
        return replace(self, steps=tuple(itertools.compress(self.steps, stays)), frees=frees)

    def on(self, others: Mapping[Memory, Memory]) -> "Schedule":
        """The same steps, with other buffers in place of some."""
        steps = {step: _moved(step, others) for step in self.distinct}
        frees = {index: _moved(memories, others) for index, memories in self.frees.items()}
        return replace(self, steps=tuple(map(steps.__getitem__, self.steps)), frees=frees)

    def launch_number(self, step: int) -> int:
        """Of the last launch up to this step, among the launches alone."""
        return max(sum(isinstance(each.action, Launch) for each in self.steps[: step + 1]) - 1, 0)

    def trace(self, stamps: Array) -> Trace:
        """From the start and the end of each step."""
        activities = {step: self._activity(step) for step in self.distinct}
        ordered = tuple(dict.fromkeys(activities.values()))
        places = {activity: place for place, activity in enumerate(ordered)}
        own = {step: places[activity] for step, activity in activities.items()}
        which = np.fromiter(map(own.__getitem__, self.steps), np.int32, len(self.steps))
        return Trace(ordered, which, *(stamps - stamps.min()).T)

    @cached_property
    def _variants(self) -> dict[str, dict[Program, str]]:
        namesakes: dict[str, list[Program]] = {}
        for launch in self.kernels:
            namesakes.setdefault(launch.signature.name, []).append(launch.program)
        return {name: _told_apart(programs) for name, programs in namesakes.items()}

    def _activity(self, step: Step) -> Activity:
        action = step.action
        if isinstance(action, Launch):
            name = action.signature.name
            variant = self._variants[name][action.program]
            return Activity("kernel", name, step.queue, action.ndrange, 0, step.origin, variant)
        *_, memory = uses_of(action)
        name, nbytes = self.uses[memory].name, memory.data.nbytes
        return Activity(KINDS[type(action)], name, step.queue, None, nbytes, step.origin)

    @property
    def nbytes(self) -> int:
        return sum(memory.data.nbytes for memory in self.uses)


def _told_apart(programs: list[Program]) -> dict[Program, str]:
    """By the macros and options that they do not share, or else by the order of first use."""
    shared = set(programs[0].options).intersection(*(each.options for each in programs))
    own = [" ".join(o.removeprefix("-D") for o in p.options if o not in shared) for p in programs]
    if len(programs) > 1 and (len(set(own)) < len(own) or not all(own)):
        own = [f"version {number}" for number in range(1, len(own) + 1)]
    return dict(zip(programs, own, strict=True))


def _moved(value: Any, others: Mapping[Memory, Memory]) -> Any:
    if isinstance(value, Step | Action):
        return replace(value, **{name: _moved(v, others) for name, v in vars(value).items()})
    if isinstance(value, tuple):
        return tuple(_moved(item, others) for item in value)
    return others.get(value, value) if isinstance(value, Memory) else value
