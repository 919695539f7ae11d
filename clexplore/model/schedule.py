"""What runs on a device: steps on buffers, as plain data. One launch is a schedule of one step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from clexplore.model.device import Device
from clexplore.model.launch import Launch, Memory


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


@dataclass(frozen=True)
class Step:
    action: Launch | Copy | Fill | Read
    queue: int = 0
    """Order between queues follows from the buffers that steps read and write."""


@dataclass(frozen=True)
class Use:
    """What a step, or a whole schedule, does with a buffer."""

    name: str
    may_read: bool
    may_write: bool


def uses_of(action: Launch | Copy | Fill | Read) -> dict[Memory, Use]:
    if isinstance(action, Launch):
        return {
            memory: Use(
                bound[0].name,
                not all(parameter.write_only for parameter in bound),
                not all(parameter.read_only for parameter in bound),
            )
            for memory, bound in action.memories().items()
        }
    read = {} if isinstance(action, Fill) else {action.source: Use("", True, False)}
    return read if isinstance(action, Read) else {**read, action.target: Use("", False, True)}


@dataclass(frozen=True, eq=False)
class Schedule:
    device: Device
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, work: "Schedule | Launch") -> "Schedule":
        return work if isinstance(work, Schedule) else cls(work.device, (Step(work),))

    @cached_property
    def launches(self) -> list[Launch]:
        return [step.action for step in self.steps if isinstance(step.action, Launch)]

    @cached_property
    def uses(self) -> dict[Memory, Use]:
        """Each buffer or image once, in the order of first use."""
        found: dict[Memory, Use] = {}
        for step in dict.fromkeys(self.steps):
            for memory, use in uses_of(step.action).items():
                known = found.get(memory, use)
                reads, writes = known.may_read or use.may_read, known.may_write or use.may_write
                found[memory] = Use(known.name or use.name, reads, writes)
        return found

    def on(self, others: Mapping[Memory, Memory]) -> "Schedule":
        """The same steps, with other buffers in place of some."""
        steps = {step: _moved(step, others) for step in dict.fromkeys(self.steps)}
        return replace(self, steps=tuple(map(steps.__getitem__, self.steps)))

    def launch_number(self, step: int) -> int:
        """Of the last launch up to this step, among the launches alone."""
        return max(sum(isinstance(each.action, Launch) for each in self.steps[: step + 1]) - 1, 0)

    @property
    def nbytes(self) -> int:
        return sum(memory.data.nbytes for memory in self.uses)


def _moved(value: Any, others: Mapping[Memory, Memory]) -> Any:
    if isinstance(value, Step | Launch | Copy | Fill | Read):
        return replace(value, **{name: _moved(v, others) for name, v in vars(value).items()})
    if isinstance(value, tuple):
        return tuple(_moved(item, others) for item in value)
    return others.get(value, value) if isinstance(value, Memory) else value
