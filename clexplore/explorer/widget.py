"""The explorer as widgets: what each move and each button sets going."""

import contextlib
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import ipywidgets as widgets
from markupsafe import Markup, escape

from clexplore.engine import discovery
from clexplore.engine.supervisor import is_cancelled
from clexplore.evaluation.evaluator import exclusive
from clexplore.explorer import readout, screen
from clexplore.explorer.bridge import Bridge
from clexplore.explorer.choices import typed_whole_number
from clexplore.explorer.exploration import Exploration
from clexplore.explorer.filling import DEFAULT_BUDGET_S, Filler
from clexplore.explorer.film import MOST_FRAMES
from clexplore.explorer.inputs import Inputs, close_all
from clexplore.explorer.jobs import Jobs
from clexplore.explorer.magic_line import magic_line
from clexplore.explorer.scrubber import Scrubber
from clexplore.explorer.settings import Key, Moves, Setting, Unsized
from clexplore.model import wording
from clexplore.model.errors import Error
from clexplore.model.inspections import INSPECTIONS
from clexplore.model.plan import Plan
from clexplore.model.spelling import spelled
from clexplore.views.blocks import Message, Preformatted
from clexplore.views.sweep import failure_message

# A move waits this long for its result, which then is drawn once and not twice.
_PATIENCE_S = 0.08
_REST_S = 0.15
_REPAINT_EVERY_S = 0.25
# Finding the other devices starts their runtimes, which would hold up the first curve.
_DEVICES_AFTER_S = 3.0
# Play takes about this long, unless that would make its frames too quick or too slow to follow.
_PLAY_S, _FRAME_S = 5.0, (0.05, 0.6)


class Explorer:
    """Sliders and live plots for one kernel, on copies of its data.

    `synchronous` measures inside each callback, and fills in only when asked. It is the default on
    Colab, which does not show what a thread changes.
    """

    def __init__(self, plan: Plan, synchronous: bool | None = None) -> None:
        with spelled(plan.in_flags):
            self.exploration = Exploration(plan)
        self._spelled = partial(spelled, plan.in_flags, has_switches=True)
        self._jobs = Jobs("google.colab" in sys.modules if synchronous is None else synchronous)
        self._lock = threading.RLock()
        """Over the setting, the controls and the panels. It is never held while measuring."""
        self._painted = threading.Event()
        self._moves: dict[Key, Any] = {}
        """Those that wait until their sizes are known."""
        self._to_pin: tuple[Setting, Moves] | None = None
        self._wishes: set[str] = set()
        self._is_closed = self._is_stopped = self._has_devices = self._is_playing = False
        self.scrubber = Scrubber(self._scrubbed, self._play)
        self.inputs = Inputs(self.exploration.controls, self._moved)
        self._screen, self._bridge = screen.Screen(self.exploration), Bridge(self.enter)
        self.readout, self.notice = self._screen.readout, self._screen.notice
        self.result, self.panes, self.tabs = (
            self._screen.result,
            self._screen.panes,
            self._screen.tabs,
        )
        self.tabs.observe(lambda _: self._submit(), "selected_index")
        self._bridge.script.observe(lambda change: self._resized(change.new), "column")
        self.status = widgets.HTML().add_class("clx-status")
        self.buttons = {
            "fill": _button("Fill in", "Measure every point, however long it takes", self._fill),
            "cancel": _button("Cancel", "Stop, and keep the points so far", self._cancel),
            "pin": _button("Pin baseline", "Compare other choices with this one", self._pin),
            "check": _button("Check", "Look for faults in this choice", self._check),
            "line": _button("Magic line", "This choice as a line to paste", self._line),
        }
        style = widgets.HTML(screen.style() + Markup(self._bridge.hiding_style))
        parts = [
            style.add_class("clx-style"),
            self.inputs.box,
            widgets.Box([*self.buttons.values(), self.status]).add_class("clx-buttons"),
            self.readout,
            self.notice,
            *([self.scrubber.box] if plan.is_sequence else []),
            self._screen.showing,
            self.tabs,
            self._bridge.script,
        ]
        self.widget = widgets.VBox(parts).add_class("clx-explorer")
        with self._spelled():
            self._measure(self.exploration.setting, rest=lambda: None)
        self._devices_due = time.monotonic() + _DEVICES_AFTER_S
        self._submit()

    def show(self) -> None:
        """Display the widgets, and a still picture for a saved notebook to show in their place."""
        with self._lock, self._spelled():
            self._bridge.show(self.widget, list(self._screen.still()))

    def _ipython_display_(self) -> None:
        self.show()

    def wait(self, timeout: float | None = None, filled: bool = False) -> bool:
        """Until the latest move is measured and drawn; with `filled`, until filling in ends.

        A press of Fill in is always waited for. False if the time ran out first.
        """
        return self._jobs.wait(timeout, for_chores=filled or "fill" in self._wishes)

    def enter(self, texts: Mapping[str, str]) -> None:
        """Set controls as typing does, such as `{"local-0": "96", "pick-zoom": "2.5"}`."""
        with self._reporting():
            if "step" in texts:
                self.scrubber.slider.value = typed_whole_number(texts["step"])
                return
            with self._lock:
                moves = self.inputs.read(texts)
            self._moved(moves)

    def close(self) -> None:
        """Stop measuring, and free the data and the widgets."""
        with self._lock:
            self._is_closed = True
        self._jobs.submit(self.exploration.close)
        self._jobs.wait(5, for_chores=True)
        close_all(self.widget)
        close_all(self.scrubber.box)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """On a thread, a traceback would land in whichever cell is running."""
        try:
            with self._spelled():
                yield
        except Error as error:
            self._screen.notify(failure_message("bad", "", error.explanation))
        except (Exception, SystemExit):
            details = [Preformatted(traceback.format_exc())]
            self._screen.notify(Message("bad", "clexplore failed.", details=details))

    def _moved(self, moves: Moves) -> None:
        """When this returns, each panel is the new choice's own, or is marked as being measured."""
        self._jobs.give_way(timeout=0)
        with self._reporting():
            with self._lock:
                for key, value in moves.items():
                    self._moves.pop(key, None)  # They apply in the order of their last change.
                    self._moves[key] = value
                self._is_stopped = self._is_playing = False
                self._wishes.clear()
                self._painted.clear()
                self._screen.notify()
                is_known = not self._take_moves() and self._is_drawn()
                if is_known or self._jobs.synchronous:
                    self._paint()
            self._submit()
            if not self._painted.wait(_PATIENCE_S):
                self._say("measuring…")
                self._paint()

    def _resized(self, column: int) -> None:
        with self._reporting():
            self._screen.fit(column)
            self._paint()

    def _is_drawn(self) -> bool:
        return self.exploration.pictures(self.exploration.point) is not None

    def _scrubbed(self, step: int | None) -> None:
        with self._lock:
            self.exploration.wanted_step, self._is_playing = step, False
        self._moved({})

    def _take_moves(self) -> Unsized | None:
        with self._lock:
            try:
                self.exploration.move(self._moves)
            except Unsized as unsized:
                return unsized.with_traceback(None)
            self._moves = {}
            self.inputs.follow(self.exploration.setting)
            return None

    def _catch_up(self) -> Setting:
        while unsized := self._take_moves():
            self.exploration.controls.learn(unsized)
        with self._lock:
            if "line" in self._wishes:
                self._line()
        return self.exploration.setting

    def _submit(self) -> None:
        """Every job first catches up with the controls."""
        with self._lock:
            if self._is_closed:
                return
            self._is_stopped = False
        try:
            self._jobs.submit(self._job, partial(self._chores, []))
        except KeyboardInterrupt:  # Without a thread, it takes the place of Cancel.
            self._halt()

    def _job(self) -> None:
        with self._reporting():
            self._pin_if_asked()
            setting = self._catch_up()
            self._measure(setting, self._rest)
            if "check" in self._wishes:
                self._say("checking…")
                self._grant("check", partial(self.exploration.check, setting))
        self._say(None)

    def _grant(self, wish: str, action: Callable[[], None]) -> None:
        """A wish outlasts a change of tab, which cancels its job; an error ends it."""
        with self._reporting():
            action()
        with self._lock:
            if not is_cancelled():  # Else it may have been asked for again.
                self._wishes.discard(wish)
        self._paint()

    def _measure(self, setting: Setting, rest: Callable[[], None]) -> None:
        exploration = self.exploration
        for _ in exploration.visit(setting, rest):
            self._paint()
        point, wanted = exploration.controls.point(setting), exploration.plan.inspect
        subject = point, exploration.step(point)
        for name in () if self._is_playing else dict.fromkeys([self._screen.open_tab, *wanted]):
            is_due = name in INSPECTIONS and exploration.views.get(subject, name) is None
            if is_due and exploration.journal[point].timing:
                self._say(f"working out {name}…")
                self._paint()
                exploration.views.work_out(subject, name, partial(exploration.run, setting))
        self._paint()

    def _rest(self) -> None:
        """Whatever would hold up the next move waits, in case that comes at once."""
        self._jobs.rest(_REST_S)
        with self._lock:
            if not self._moves and not self._is_closed:
                self.inputs.follow(self.exploration.setting, with_stops=True)
        self._say("measuring…")

    def _offer_devices(self) -> None:
        if self._has_devices:
            return
        with exclusive():
            devices = discovery.devices()
        with self._lock:
            self.inputs.offer_devices(devices)
        self._has_devices = True

    def _chores(self, fillers: list[Filler]) -> None:
        """`fillers` keeps the one filler, and so its budget, when the chores are taken up again."""
        setting = self.exploration.setting
        with self._reporting():
            if self._is_playing:
                self._play_on(setting)
            self._update_still()
            is_held = self._jobs.synchronous or self._is_stopped or setting.device.is_simulator
            if (is_asked := "fill" in self._wishes) or not is_held:
                if not fillers:
                    budget_s = self.exploration.budget_s or DEFAULT_BUDGET_S
                    budget_s = math.inf if is_asked else budget_s
                    fillers.append(Filler(self.exploration, setting, budget_s))
                self._grant("fill", partial(self._fill_in, fillers[0]))
                self._update_still()
            self._offer_devices()
        self._say(None)

    def _fill_in(self, filler: Filler) -> None:
        due, doing = 0.0, ""
        try:
            for activity in filler.run():
                if time.monotonic() > due or activity != doing:
                    done, total = self.exploration.progress()
                    self._say(f"{activity}: {done} of {total}")
                    self._paint()
                    due, doing = time.monotonic() + _REPAINT_EVERY_S, activity
                if time.monotonic() > self._devices_due:
                    self._offer_devices()
        finally:
            self._say(None)
            if not is_cancelled():  # Else something waits for this to end.
                self._paint()

    def _play(self) -> None:
        with self._lock:
            self._is_playing = not self._is_playing
            self._paint()
        self._submit()

    def _play_on(self, setting: Setting) -> None:
        """From the scrubber's step, or from the start if that is the last. It ends there."""
        exploration = self.exploration
        point = exploration.controls.point(setting)
        count, here = exploration.step_count(point), exploration.step(point) or 0
        steps = sorted({*range(0, count, -(-count // MOST_FRAMES) or 1), count - 1} - {-1})
        pause_s = min(max(_PLAY_S / max(len(steps), 1), _FRAME_S[0]), _FRAME_S[1])
        self._say("playing")
        try:
            for step in [step for step in steps if step > here] or steps:
                due = time.monotonic() + pause_s
                exploration.draw_step(setting, step)
                with self._lock:
                    if not self._is_playing:
                        return
                    exploration.wanted_step = None if step == count - 1 else step
                    self._paint()
                self._jobs.pause(due - time.monotonic())
        except Error:
            self._is_playing = False
            self._paint()
            raise
        self._is_playing = False
        self._measure(setting, rest=lambda: None)

    def _paint(self) -> None:
        """Always the current setting, whichever one the caller has just measured."""
        exploration = self.exploration
        with self._lock:
            if self._is_closed:
                return
            if self._moves:
                self._screen.paint_unknown()
                return
            baseline = exploration.baseline
            if baseline and (problem := exploration.why_no_baseline(baseline.point)):
                exploration.baseline = None
                self._screen.notify(Message("warn", f"Unpinned {baseline.label}: {problem}."))
            point = exploration.point
            if exploration.trial:
                count = exploration.step_count(point)
                self.scrubber.follow(exploration.step(point), count, self._is_playing)
            self._screen.paint(self.inputs.stamp(exploration.setting), self._is_stopped)
            self.buttons["pin"].description = "Unpin" if exploration.baseline else "Pin baseline"
            if self._is_drawn():
                self._painted.set()

    def _say(self, activity: str | None) -> None:
        """What is under way; or with None, how full the charts are."""
        with self._lock, self._reporting():
            if self._is_closed or (activity and self._is_stopped):
                return
            self.buttons["cancel"].disabled = self._jobs.synchronous or not activity
            if activity is None:
                done, total = self.exploration.progress()
                activity = f"{done} of {wording.count(total, 'choice')} measured"
            self.status.value = escape(activity)

    def _update_still(self) -> None:
        with self._lock:
            if self._bridge.is_shown and not (self._moves or self._is_closed):
                self._bridge.update(list(self._screen.still()))

    def _cancel(self) -> None:
        self._halt()
        self._jobs.submit(self._stop, partial(self._chores, []))

    def _halt(self) -> None:
        with self._lock, self._reporting():
            self._is_stopped, self._is_playing, self._to_pin = True, False, None
            self._wishes.clear()
            self._say(None)
            self._paint()

    def _stop(self) -> None:
        with self._reporting():
            self._catch_up()
            self._paint()

    def _fill(self) -> None:
        self._wishes.add("fill")
        self._submit()

    def _check(self) -> None:
        self._wishes.add("check")
        self._submit()

    def _pin(self) -> None:
        with self._lock:
            self._screen.notify()
            if self.exploration.baseline:
                self.exploration.baseline = None
            else:
                self._to_pin = self.exploration.setting, dict(self._moves)
        self._submit()

    def _pin_if_asked(self) -> None:
        """The choice at which the button was pressed, even if the controls have moved on."""
        if asked := self._to_pin:
            with self._reporting():
                setting = self.exploration.controls.reach(*asked)
                self.exploration.pin(setting, readout.label(self.exploration.controls, setting))
            with self._lock:
                if self._to_pin is asked:
                    self._to_pin = None

    def _line(self) -> None:
        """While the new choice's sizes are unknown, the line waits for them."""
        with self._lock, self._reporting():
            self._wishes.add("line")
            if not self._moves:
                self._wishes.discard("line")
                self._screen.notify(*magic_line(self.exploration))


def _button(label: str, tooltip: str, action: Callable[[], None]) -> Any:
    button = widgets.Button(description=label, tooltip=tooltip)
    button.on_click(lambda _: action())
    return button
