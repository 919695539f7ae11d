"""What each step of a loop or a pipeline leaves behind, for the scrubber."""

from collections.abc import Sequence
from dataclasses import dataclass

from clexplore.engine.session import DeviceSession
from clexplore.evaluation.evaluator import exclusive
from clexplore.evaluation.trial import Data
from clexplore.explorer.gallery import Gallery, final_arrays
from clexplore.model.launch import Launch, Memory
from clexplore.model.ndrange import NDRange
from clexplore.model.point import Point
from clexplore.model.schedule import Schedule
from clexplore.model.types import Array
from clexplore.pipelines.loops import in_users_form
from clexplore.pipelines.recorder import Recorder
from clexplore.views.blocks import Block, Gauges
from clexplore.views.launch_pictures import limit_gauges

_MOST_FRAMES = 120
"""Play shows no more, so that all of them can be kept."""
_MOST_KEPT = 2 * _MOST_FRAMES
_MOST_UNASKED = 2
# Play takes about this long, unless that would make its frames too quick or too slow to follow.
_PLAY_S, _FRAME_S = 5.0, (0.05, 0.6)


def playlist(count: int, here: int) -> tuple[list[int], float]:
    """The steps after `here`, or all if that is the last; and the seconds that each is shown."""
    steps = sorted({*range(0, count, -(-count // _MOST_FRAMES) or 1), count - 1} - {-1})
    pause_s = min(max(_PLAY_S / max(len(steps), 1), _FRAME_S[0]), _FRAME_S[1])
    return [step for step in steps if step > here] or steps, pause_s


@dataclass(frozen=True)
class Frame:
    """It holds no array."""

    pictures: list[Block]
    ndrange: NDRange | None = None
    gauges: Gauges | None = None


class Film:
    def __init__(self) -> None:
        self._frames: dict[tuple[Point, int], Frame] = {}
        self._gallery = Gallery(())
        self._replay: _Replay | None = None

    def get(self, point: Point, step: int) -> Frame | None:
        return self._frames.get((point, step))

    def add_end(self, data: Data) -> None:
        """The last frame needs no replay, since it shows the run's own outputs."""
        launches, shown = data.prepared.schedule.launches, final_arrays(data, _names_shown(data))
        self._add(data.configuration.point, len(launches) - 1, launches[-1], shown)

    def has_data(self, point: Point) -> bool:
        """Whether `add` can do without the choice's data."""
        return self._replay is not None and self._replay.data.configuration.point == point

    @exclusive()
    def add(self, step: int, data: Data | None) -> None:
        if data:
            self.stop()
            self._replay = _Replay(data)
        replay = self._replay
        assert replay
        launches = replay.data.prepared.schedule.launches
        # With --until, a racy kernel may take fewer steps than when it was timed.
        number = min(step, len(launches) - 1)
        self._add(replay.data.configuration.point, step, launches[number], replay.after(number))

    def stop(self) -> None:
        """Free the replay's data."""
        if self._replay:
            self._replay.close()
        self._replay = None

    def _add(self, point: Point, step: int, launch: Launch, arrays: dict[str, Array]) -> None:
        pictures = self._gallery.draw(arrays)
        frame = Frame(pictures)
        if launch.ndrange.local_size:
            frame = Frame(pictures, launch.ndrange, limit_gauges(launch))
        self._frames.pop((point, step), None)
        self._frames[point, step] = frame
        if len(self._frames) > _MOST_KEPT:
            del self._frames[next(iter(self._frames))]


class _Replay:
    """A run again, on data of its own. Going forward costs only the steps between."""

    def __init__(self, data: Data) -> None:
        self.data, self._schedule = data, data.prepared.schedule
        self._session = DeviceSession(self._schedule.device)
        steps = enumerate(self._schedule.steps)
        self._places = [place for place, step in steps if isinstance(step.action, Launch)]
        self._recorder: Recorder | None = None
        self._done, self._worker_pid = 0, self._session.worker.pid

    def close(self) -> None:
        self._session.keep_only(())

    def after(self, number: int) -> dict[str, Array]:
        """The arrays to show, as this launch leaves them."""
        recorder, end, schedule = self._recorder, self._places[number] + 1, self._schedule
        self._recorder = None  # One that is cancelled or fails cannot go on.
        # A worker that was started again has lost what the earlier steps wrote.
        if recorder is None or end < self._done or self._session.worker.pid != self._worker_pid:
            self.close()
            recorder, self._done = Recorder(schedule.device, lambda _: self._session), 0
        for place in range(self._done, end):
            if place in schedule.frees:
                recorder.free(schedule.frees[place])
            recorder.add(schedule.steps[place])
        recorder.used.update(Schedule(schedule.device, schedule.steps[self._done : end]).uses)
        recorder.flush()
        found = {
            name: self._read(name, memory, recorder)
            for name, memory in self._shown(schedule.launches[number]).items()
        }
        self._recorder, self._done, self._worker_pid = recorder, end, self._session.worker.pid
        return found

    def _read(self, name: str, memory: Memory, recorder: Recorder) -> Array:
        contents = self._session.read(memory) if memory in recorder.used else memory.data
        bound = self.data.prepared.bound.get(name)
        is_own = bound and (not self.data.configuration.plan.function or bound.argument is memory)
        return in_users_form(bound, contents) if bound and is_own else contents

    def _shown(self, launch: Launch) -> dict[str, Memory]:
        plan, bound = self.data.configuration.plan, self.data.prepared.bound
        held = {p.name: each for p, each in launch.pairs() if isinstance(each, Memory)}
        written = [p.name for p, _ in launch.pairs() if p.name in held and not p.read_only]
        if plan.function:
            # What the function returns does not exist yet, so what the launch wrote stands for it.
            arguments = {
                name: memory
                for name in plan.show
                if not bound[name].is_new and isinstance(memory := bound[name].argument, Memory)
            }
            if plan.show and len(arguments) == len(plan.show):
                return arguments
            kernel = launch.signature.name
            return arguments | {
                f"{name} of {kernel}": held[name] for name in written[:_MOST_UNASKED]
            }
        for first, second in plan.swap:
            held[first], held[second] = held[second], held[first]
        return {name: held[name] for name in _names_shown(self.data) if name in held}


def _names_shown(data: Data) -> Sequence[str]:
    """A scrubber with nothing to look at is of little use, so the newest outputs stand in."""
    plan = data.configuration.plan
    older = {second for _, second in plan.swap}
    return plan.show or [name for name in data.outputs if name not in older][:_MOST_UNASKED]
