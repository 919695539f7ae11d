"""What the explorer has measured, and how it measures more. There are no widgets here."""

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clexplore.binding.packing import is_device_array
from clexplore.engine import runtimes
from clexplore.engine.supervisor import is_cancelled
from clexplore.explorer.settings import Controls, Setting
from clexplore.measure.bench import Attempt, Bench
from clexplore.measure.compare import compare
from clexplore.measure.sampling import rule_for
from clexplore.measure.sweep import Progress, Sweeper
from clexplore.model.comparison import Speedup
from clexplore.model.device import Device
from clexplore.model.errors import Cancelled, Error
from clexplore.model.findings import Verification
from clexplore.model.launch import Launch
from clexplore.model.run import Run
from clexplore.model.sweep import Row, Sweep, status_of
from clexplore.planning.plan import NARROWED, Choice, Plan
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.space import Space, explore_space, legal_ones

# Up to this much data is sent again at each move, so that the event timeline shows its transfers.
_RESEND_UP_TO_BYTES = 2**26
_DATA = (np.ndarray, np.random.Generator, np.random.RandomState, bytearray)


@dataclass(frozen=True, eq=False)
class Point:
    row: Row
    verifications: tuple[Verification, ...] | None = None
    """None for a point that only the fill-in has measured."""
    is_rough: bool = False
    """From a first look, to be measured better if the sliders rest."""
    speedup: Speedup | None = None


class Exploration:
    """Use from one thread at a time."""

    def __init__(self, plan: Plan) -> None:
        resolver = Resolver(replace(plan, variables=_copies(plan.variables), explore=True))
        self._benches = {resolver.device: Bench(resolver)}
        self.plan, self._memo = resolver.plan, resolver.memo
        with runtimes.device_lock:
            space = explore_space(resolver)
            start = next(legal_ones(resolver, space))
            self.kernel_name = start.unchecked.launch.signature.name
            self.controls = Controls(resolver, space, start)
        self.setting = self.controls.first
        self.points: dict[Setting, Point] = {}
        self.faults: dict[Setting, str] = {}
        """What the Check button has found."""
        self.focus = next(
            (n for n in self.controls.names if n not in self.controls.problem_names), ""
        )
        """The `-D` or `--let` control that has a chart."""
        self.baseline: Run | Sweep | None = start.scope.evaluate(plan.baseline)
        self.baseline_label = getattr(plan.baseline, "text", "baseline")
        self.launch: Launch | None = None
        """The current setting's, legal or not."""
        self.attempt: Attempt | None = None

    @property
    def point(self) -> Point | None:
        return self.at(self.setting)

    def at(self, setting: Setting) -> Point | None:
        return self.points.get(setting.normal())

    def close(self) -> None:
        for bench in self._benches.values():
            bench.session.keep_only(())
        self._benches.clear()
        self._memo.clear()
        self.attempt = self.launch = self.baseline = None

    def _bench(self, device: Device) -> Bench:
        if device not in self._benches:
            resolver = Resolver(replace(self.plan, device=device))
            resolver.memo = self._memo  # Every device gets the same data.
            self._benches[device] = Bench(resolver)
        return self._benches[device]

    def configuration(self) -> Configuration:
        return self._bench(self.setting.device).resolver.at(self.controls.choice(self.setting))

    def visit(self, setting: Setting) -> Iterator[None]:
        """Go to a setting. Yields each time there is something new to show."""
        self.setting, self.attempt, self.launch = setting, None, None
        key, configuration = setting.normal(), self.configuration()
        known = self.points.get(key)
        try:
            with exclusive():
                self.launch = configuration.unchecked.launch
            if known:
                yield
                if known.row.status not in ("ok", "wrong"):
                    return
            if known is None or known.is_rough or known.verifications is None or self.plan.show:
                yield from self._measure(key, configuration, known)
            if (
                self.baseline
                and self.points[key].speedup is None
                and not setting.device.is_simulator
            ):
                comparison = compare(self.baseline, self.run())
                self.points[key] = replace(self.points[key], speedup=comparison.speedup)
                yield
        except Error as error:
            self.points[key] = Point(
                Row(configuration.params, status_of(error), reason=str(error)), ()
            )
            yield

    def _attempt(self, configuration: Configuration) -> Attempt:
        launch = configuration.prepared.launch
        bench = self._bench(launch.device)
        for other in self._benches.values():
            other.session.keep_only(launch.memories() if other is bench else ())
        bench.session.resends = launch.global_mem_bytes <= _RESEND_UP_TO_BYTES
        self.attempt = bench.attempt(configuration)
        bench.session.resends = False
        return self.attempt

    def _measure(
        self, key: Setting, configuration: Configuration, known: Point | None
    ) -> Iterator[None]:
        bench = self._bench(key.device)
        with exclusive():
            attempt = self._attempt(configuration)
            timing = known.row.timing if known else None
            first_look = replace(rule_for(key.device), budget_s=0, patience_s=0.1)
            timing = timing or bench.time(attempt, first_look)
        row = Row(
            configuration.params,
            "wrong" if attempt.failures else "ok",
            timing,
            tied=bool(known and known.row.tied),
            work=configuration.work,
            events=attempt.events,
        )
        is_rough = timing.stopped == "budget" and (known is None or known.is_rough)
        point = self.points[key] = Point(
            row, attempt.verifications, is_rough, known.speedup if known else None
        )
        yield
        if is_rough:
            with exclusive():
                row = replace(row, timing=bench.time(attempt))
            self.points[key] = replace(point, row=row, is_rough=False)
            yield

    def run(self) -> Run:
        """The current setting as a result with inputs of its own; or its Error, raised."""
        bench, point = self._bench(self.setting.device), self.point
        with exclusive():
            attempt = self.attempt or self._attempt(self.configuration())
            return bench.result(attempt, (point and point.row.timing) or bench.time(attempt))

    def pin(self, label: str) -> None:
        """Make the current setting the baseline."""
        self.baseline, self.baseline_label = self.run(), label
        self.points = {key: replace(point, speedup=None) for key, point in self.points.items()}

    def unpin(self) -> None:
        self.baseline = None

    def along_local(self) -> list[Setting]:
        """The settings on the work-group chart. In 3-D, dimension 2 stays where it is."""
        setting = self.setting
        stops = self.controls.sizes(setting).local_stops[:2]
        shapes = {shape + setting.local_size[2:] for shape in itertools.product(*stops)}
        return [
            replace(setting, local_size=shape) for shape in sorted(shapes | {setting.local_size})
        ]

    def along_global(self) -> list[Setting]:
        """The settings on the global-size chart: each `--let` size, or else each narrower range."""
        setting, controls = self.setting, self.controls
        for name in sorted(controls.problem_names):
            sized = self.along(name)
            if len({each.global_size for each in sized}) > 1:
                return sized
        stops = [stop[::-1] for stop in controls.sizes(setting).global_stops]
        steps = range(min(max(map(len, stops)), 13 if len(stops) == 1 else 6))
        shapes = [tuple(stop[min(step, len(stop) - 1)] for stop in stops) for step in steps]
        return [replace(setting, global_size=shape) for shape in shapes]

    def along(self, name: str) -> list[Setting]:
        indices = range(len(self.controls.values[name]))
        return [self.controls.picked(self.setting, name, index) for index in indices]

    def fill_in(self, progress: Progress, changed: Callable[[], None]) -> None:
        """Sweep the charts' points. Rivals are timed in turns, so their ties are real ones."""
        rivals = self.along_local() + (self.along(self.focus) if self.focus else [])
        sizes = [s for s in self.along_global() if not self.at(s) and s not in rivals]
        batches = [list(dict.fromkeys(rivals)), *([setting] for setting in sizes)]
        done, total = 0, sum(map(len, batches))
        self.attempt = None

        def overall(step: int, _: int, activity: str) -> None:
            progress(done + step, total, activity)

        for batch in batches:
            self._sweep(batch, overall, changed)
            done += len(batch)
            if is_cancelled():
                raise Cancelled

    def _sweep(
        self, settings: list[Setting], progress: Progress, changed: Callable[[], None]
    ) -> None:
        choices = [self.controls.choice(setting) for setting in settings]
        owners = {id(choice): setting for choice, setting in zip(choices, settings, strict=True)}

        def record(choice: Choice, row: Row) -> None:
            key = owners[id(choice)].normal()
            known = self.points.get(key)
            if row.status != "ok" or row.timing:
                kept = known.verifications if known and known.row.status == row.status else None
                events = known.row.events if known and kept is not None else row.events
                row = replace(row, events=events, tied=row.tied and len(settings) > 1)
                self.points[key] = Point(row, kept)

        def on_row(choice: Choice, row: Row) -> None:
            if self.at(owners[id(choice)]) is None:
                record(choice, row)
                changed()

        sweeper = Sweeper(self._bench(self.setting.device), Space(choices, ()), progress, on_row)
        with exclusive():
            if len(settings) == 1:
                sweeper.final_seconds = 0.1
            sweeper.run()
        for choice, row in sweeper.rows_by_choice():
            record(choice, row)
        changed()

    def is_narrowed(self) -> bool:
        return NARROWED in self.controls.choice(self.setting)

    def coverage(self) -> float:
        """The current range as a fraction of the cell's own."""
        own = self.controls.sizes(self.setting).global_size
        return math.prod(self.setting.global_size) / math.prod(own)


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Wait for the devices, but give up if a later move comes meanwhile."""
    while not runtimes.device_lock.acquire(timeout=0.05):
        if is_cancelled():
            raise Cancelled
    try:
        yield
    finally:
        runtimes.device_lock.release()


def _copies(variables: Any) -> dict[str, Any]:
    """Data of the explorer's own. Two names for one array stay one array."""
    made: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        if id(value) not in made:
            made[id(value)] = value
            if is_device_array(value):
                made[id(value)] = value.get()
            elif isinstance(value, _DATA):
                made[id(value)] = copy.deepcopy(value)
            elif type(value) is dict:
                made[id(value)] = {key: copied(item) for key, item in value.items()}
            elif type(value) in (list, tuple):
                made[id(value)] = type(value)(map(copied, value))
        return made[id(value)]

    return {name: copied(value) for name, value in variables.items()}
