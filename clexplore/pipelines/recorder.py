"""Takes down steps, and runs them in batches when a value is needed."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Protocol

from clexplore.engine import lasting
from clexplore.engine.output import Printed
from clexplore.engine.session import DeviceSession, Execution
from clexplore.model.device import Device
from clexplore.model.errors import Error, OptionError
from clexplore.model.launch import Launch, Memory
from clexplore.model.program import Excerpt
from clexplore.model.progress import Progress, no_progress
from clexplore.model.schedule import Action, Read, Schedule, Step, uses_of
from clexplore.model.types import Array

MOST_LAUNCHES = 2**20
_MOST_STEPS = 5 * MOST_LAUNCHES
# After a fault its batch runs again one step at a time, so a batch must not be long.
_BATCH_STEPS = 4096


class Visitor(Protocol):
    """Sees some launches before they run, with the data that they are about to get."""

    def wants(self, number: int, launch: Launch) -> bool: ...

    def visit(self, number: int, step: Step, launch: Launch) -> None: ...

    def passed(self, batch: Schedule) -> None:
        """These steps have run."""


class Recorder:
    def __init__(
        self,
        device: Device,
        sessions: Callable[[Device], DeviceSession],
        progress: Progress = no_progress,
        visitor: Visitor | None = None,
    ) -> None:
        self.device = device
        self.launches = 0
        self.used: set[Memory] = set()
        """By any step that has been made."""
        self.reset: list[str] = []
        """The program-scope variables that began with their initial values."""
        self._sessions, self._progress, self._visitor = sessions, progress, visitor
        self._steps: list[Step] = []
        self._frees: dict[int, tuple[Memory, ...]] = {}
        self._done = self._launches_done = 0
        self._on_device: set[Memory] = set()
        self._written: set[Memory] = set()
        self._total = Execution((), 0, 0, Printed(), Printed())
        self._failure: BaseException | None = None

    @property
    def session(self) -> DeviceSession:
        return self._sessions(self.device)

    def move_to(self, device: Device) -> bool:
        """The first kernel may be for another device than was guessed. False if it is too late."""
        if not self._on_device and not self.launches:
            self.device = device
        return self.device == device

    def step(self, action: Action, queue: int = 0, origin: Excerpt | None = None) -> Step:
        """A step that may then be added any number of times."""
        self.used.update(uses_of(action))
        return Step(action, queue, origin)

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self.launches += type(step.action) is Launch
        if self.launches > MOST_LAUNCHES or len(self._steps) > _MOST_STEPS:
            raise too_many_steps()

    def free(self, memories: Collection[Memory]) -> None:
        """Once the steps so far have run."""
        self._frees[len(self._steps)] = (*self._frees.get(len(self._steps), ()), *memories)

    def read(self, memory: Memory, queue: int = 0, origin: Excerpt | None = None) -> Array:
        """Its contents after the steps so far, which the caller must not change."""
        if memory not in self.used:
            return memory.data
        self.flush()
        self.session.release(self._frees.get(self._done, ()))
        self.add(Step(Read(memory), queue, origin))
        self._done += 1
        return self.session.read(memory)

    def flush(self) -> None:
        # The function may have caught the error, but the data on the device is gone.
        if self._failure:
            raise self._failure
        try:
            for number, step, launch in self._pausing(
                self._visitor.wants if self._visitor else None
            ):
                assert self._visitor
                self._visitor.visit(number, step, launch)
        except BaseException as failure:
            self._failure = failure.extend() if isinstance(failure, Error) else failure
            raise

    def schedule(self) -> Schedule:
        return Schedule(self.device, tuple(self._steps), dict(self._frees))

    def finish(self) -> Execution:
        """Run what is left. The kernels' time is the batches' sum, a first estimate."""
        self.flush()
        return self._total

    def replay(
        self, schedule: Schedule, wants: Callable[[int, Launch], bool] | None = None
    ) -> Iterator[tuple[int, Step, Launch]]:
        """The wanted launches of a schedule, with their data. It runs only as far as is asked."""
        self._steps, self._frees = list(schedule.steps), dict(schedule.frees)
        return self._pausing(wants)

    def _pausing(
        self, wants: Callable[[int, Launch], bool] | None
    ) -> Iterator[tuple[int, Step, Launch]]:
        number = self._launches_done
        if wants or self._frees:
            for index in range(self._done, len(self._steps)):
                if index in self._frees:
                    self._run_until(index)
                    self.session.release(self._frees[index])
                if isinstance(launch := self._steps[index].action, Launch):
                    if wants and wants(number, launch):
                        self._run_until(index)
                        yield number, self._steps[index], self._with_contents(launch)
                    number += 1
        self._run_until(len(self._steps))

    def _with_contents(self, launch: Launch) -> Launch:
        now = {
            memory: replace(memory, data=self.session.read(memory), is_zero=False)
            for memory in launch.memories()
            if memory in self._written
        }
        return Schedule.of(launch).on(now).launches[0]

    def _run_until(self, end: int) -> None:
        while (start := self._done) < end:
            steps = tuple(self._steps[start : min(start + _BATCH_STEPS, end)])
            batch = Schedule(self.device, steps, first_launch=self._launches_done)
            if not start:
                self.reset = lasting.start_afresh(self.schedule())
            try:
                done = self.session.go_on(batch, self._on_device, self.schedule, start)
            except Error as error:
                earlier = self._total.stdout + Printed(error.printed)
                raise (
                    error if error.step is None else error.at(error.step, (), str(earlier))
                ) from None
            self._total += done
            self._on_device.update(batch.uses)
            self._written.update(memory for memory, use in batch.uses.items() if use.may_write)
            self._done += len(steps)
            self._launches_done += len(batch.launches)
            if self._visitor:
                self._visitor.passed(batch)
            self._progress(self._done, len(self._steps), "Running the steps")


def too_many_steps() -> OptionError:
    return OptionError(
        f"a run may have {MOST_LAUNCHES:,} launches, and {_MOST_STEPS:,} steps with its transfers.",
        "Look for a loop that never ends. Otherwise let each launch do several steps' work.",
    )
