"""What the explorer has measured, and how it measures more. There are no widgets here."""

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from clexplore.binding.packing import is_device_array
from clexplore.engine.supervisor import is_cancelled
from clexplore.evaluation.compare import compare
from clexplore.evaluation.evaluator import Evaluator, exclusive
from clexplore.evaluation.trial import Data, Journal, Trial
from clexplore.explorer.settings import Controls, Setting
from clexplore.measure.interleaving import Interleaving
from clexplore.measure.sampling import rule_for
from clexplore.model.check import Watch
from clexplore.model.comparison import Speedup
from clexplore.model.errors import Cancelled, Error
from clexplore.model.launch import Launch
from clexplore.model.plan import Plan
from clexplore.model.point import NARROWED, Point
from clexplore.model.progress import Progress
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep
from clexplore.planning.conflicts import check_conflicts
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.space import Space, explore_space, legal_ones
from clexplore.tuning.sweeper import Sweeper

# Up to this much data is sent again at each move, so that the event timeline shows its transfers.
_RESEND_UP_TO_BYTES = 2**26
_DATA = (np.ndarray, np.random.Generator, np.random.RandomState, bytearray)


class Exploration:
    """Use from one thread at a time."""

    def __init__(self, plan: Plan) -> None:
        own = replace(plan, variables=_copied(dict(plan.variables), {}), explore=True)
        self.plan = check_conflicts(own)
        self._resolver, self.evaluator = Resolver(self.plan), Evaluator()
        with exclusive():
            space = explore_space(self._resolver)
            start = next(legal_ones(self._resolver, space))
            self.kernel_name = start.bind().launch.signature.name
            self.controls = Controls(self._resolver, space, start)
        self.setting = self.controls.first
        self.journal = Journal()
        self.visited: dict[Setting, None] = {}
        self.speedups: dict[Point, Speedup] = {}
        self._settled: set[Point] = set()
        """Visited, and timed by the full rule."""
        tuning = (name for name in self.controls.names if name not in self.controls.problem_names)
        self.focus = next(tuning, "")
        """The `-D` or `--let` control that has a chart."""
        self.baseline: Run | Sweep | None = start.scope.evaluate(plan.baseline)
        self.baseline_label = getattr(plan.baseline, "text", "baseline")
        self.launch: Launch | None = None
        """The current setting's, legal or not."""
        self.data: Data | None = None
        self.watch: Watch | None = None

    @property
    def point(self) -> Point:
        return self.controls.point(self.setting)

    @property
    def trial(self) -> Trial | None:
        return self.at(self.setting)

    def at(self, setting: Setting) -> Trial | None:
        return self.journal.get(self.controls.point(setting))

    def close(self) -> None:
        self.evaluator.close()
        self._resolver = Resolver(replace(self.plan, variables={}))
        self.data = self.launch = self.baseline = None

    def configuration(self) -> Configuration:
        return self._resolver.at(self.point)

    def visit(self, setting: Setting, picked: str = "") -> Iterator[None]:
        """Go to a setting, by the control `picked`. Yields whenever there is more to show."""
        if picked and picked not in self.controls.problem_names:
            self.focus = picked
        self.setting, self.data, self.launch, self.watch = setting, None, None, None
        self.visited[setting] = None
        configuration, point, known = self.configuration(), self.point, self.trial
        with exclusive(), contextlib.suppress(Error):  # The evaluator meets it again.
            self.launch = configuration.bind().launch
        if known:
            yield
        if not (known and known.error) and (point not in self._settled or self.plan.show):
            yield from self._measure(configuration, known)
        trial = self.journal[point]
        if self.plan.has("watch") and trial.status not in ("illegal", "build-failed"):
            self.watch = self.evaluator.watch(configuration)
            yield
        is_timed = trial.timing and not setting.device.is_simulator
        if self.baseline and is_timed and point not in self.speedups:
            self.speedups[point] = compare(self.baseline, self.run()).speedup
            yield

    def _evaluate(self, configuration: Configuration) -> Trial:
        self.evaluator.keep_only(self.launch.memories() if self.launch else ())
        is_small = bool(self.launch and self.launch.global_mem_bytes <= _RESEND_UP_TO_BYTES)
        trial = self.evaluator.evaluate(configuration, resend=is_small)
        self.data = trial.data
        return trial

    def _measure(self, configuration: Configuration, known: Trial | None) -> Iterator[None]:
        """A first look, then the full rule, then the cause of any failure."""
        with exclusive():
            trial = self._evaluate(configuration)
            if known and known.timing and not trial.error:
                # A racy kernel may be wrong only now, or only before. Either way it is wrong.
                worse, check = trial if trial.faults else known, known.check or trial.check
                kept = replace(known, verifications=worse.verifications, check=check)
                trial = replace(kept, events=trial.events, data=trial.data)
            else:
                first_look = replace(rule_for(configuration.device), budget_s=0, patience_s=0.1)
                trial = self.evaluator.time(trial, first_look)
        self.journal.record(trial)
        yield
        if trial.point in self._settled:
            return
        if trial.timing and trial.timing.stopped == "budget" and not trial.tied:
            self.journal.record(trial := self.evaluator.time(trial))
            yield
        if (explained := self.evaluator.explain(trial)).check is not trial.check:
            self.journal.record(explained)
            yield
        self._settled.add(trial.point)

    def run(self) -> Run:
        """The current setting as a result with inputs of its own; or its Error, raised."""
        with exclusive():
            trial = self.journal[self.point]
            fresh = trial if self.data or trial.error else self._evaluate(self.configuration())
            if fresh.error:
                raise fresh.error.extend()
            return self.evaluator.result(replace(trial, data=self.data))

    def check(self) -> Trial:
        """The current setting's trial, after a search for faults."""
        checked = self.evaluator.check(self.configuration())
        return self.journal.record(replace(self.journal[self.point], check=checked))

    def pin(self, label: str) -> None:
        """Make the current setting the baseline."""
        self.baseline, self.baseline_label, self.speedups = self.run(), label, {}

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
        # One lucky launch must not clear a choice in which a fault has been seen.
        rivals = [s for s in rivals if not ((known := self.at(s)) and known.faults)]
        sizes = [s for s in self.along_global() if not self.at(s) and s not in rivals]
        batches = [list(dict.fromkeys(rivals)), *([setting] for setting in sizes)]
        done, total = 0, sum(map(len, batches))
        self.data = None

        def overall(step: int, _: int, activity: str) -> None:
            progress(done + step, total, activity)
            changed()

        for batch in filter(None, batches):
            space = Space(list(dict.fromkeys(map(self.controls.point, batch))))
            seconds = Interleaving.seconds if len(batch) > 1 else 0.1
            with exclusive():
                Sweeper(self.evaluator, self._resolver, space, self.journal, overall, seconds).run()
            if len(batch) == 1:  # It had no rivals to be the best of.
                self.journal.record(replace(self.journal[space.points[0]], tied=False))
            done += len(batch)
            if is_cancelled():
                raise Cancelled

    def is_narrowed(self) -> bool:
        return NARROWED in self.point

    def coverage(self) -> float:
        """The current range as a fraction of the cell's own."""
        own = self.controls.sizes(self.setting).global_size
        return math.prod(self.setting.global_size) / math.prod(own)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """Data of the explorer's own. Two names for one array stay one array."""
    if id(value) not in memo:
        memo[id(value)] = value  # For a container that holds itself.
        if is_device_array(value):
            memo[id(value)] = value.get()
        elif isinstance(value, _DATA):
            memo[id(value)] = copy.deepcopy(value)
        elif type(value) is dict:
            memo[id(value)] = {key: _copied(item, memo) for key, item in value.items()}
        elif type(value) in (list, tuple):
            memo[id(value)] = type(value)(_copied(item, memo) for item in value)
    return memo[id(value)]
