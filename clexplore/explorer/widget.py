"""The explorer: what each move and each button sets going."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from clexplore.engine import discovery
from clexplore.engine.supervisor import is_cancelled
from clexplore.evaluation.evaluator import exclusive
from clexplore.explorer import readout
from clexplore.explorer.bridge import Bridge
from clexplore.explorer.choices import typed_whole_number
from clexplore.explorer.dashboard import Dashboard
from clexplore.explorer.exploration import Exploration
from clexplore.explorer.filling import DEFAULT_BUDGET_S, Filler
from clexplore.explorer.film import playlist
from clexplore.explorer.inputs import Inputs
from clexplore.explorer.jobs import Jobs
from clexplore.explorer.magic_line import magic_line
from clexplore.explorer.measurer import Measurer
from clexplore.explorer.scrubber import Scrubber
from clexplore.explorer.settings import Moves, Setting
from clexplore.model.errors import Cancelled
from clexplore.model.inspections import INSPECTIONS
from clexplore.model.plan import Plan
from clexplore.model.spelling import spelled

# A move waits this long for its result, which then is drawn once and not twice.
_PATIENCE_S = 0.08
_REST_S = 0.15
_REPAINT_EVERY_S = 0.25
# Finding the other devices starts their runtimes, which would hold up the first curve.
_DEVICES_AFTER_S = 3.0


class Explorer:
    """Sliders and live plots for one kernel, on copies of its data.

    `synchronous` measures inside each callback, and fills in only when asked. It is the default on
    Colab, which does not show what a thread changes.
    """

    def __init__(self, plan: Plan, synchronous: bool | None = None) -> None:
        with spelled(plan.in_flags):
            self.exploration = Exploration(plan)
        self.measurer = Measurer(self.exploration)
        self._jobs = Jobs("google.colab" in sys.modules if synchronous is None else synchronous)
        self._to_pin: tuple[Setting, Moves] | None = None
        self._wishes: set[str] = set()
        self._has_devices = False
        self.scrubber = Scrubber(self._scrubbed, self._play)
        self.inputs = Inputs(self.exploration.controls, self._moved)
        parts = self.inputs, self.scrubber, Bridge(self.enter)
        self._board = board = Dashboard(self.exploration, *parts, not self._jobs.synchronous)
        self._lock, self._screen = board.lock, board.screen
        self.widget, self.buttons, self.status = board.widget, board.buttons, board.status
        self.readout, self.notice = self._screen.readout, self._screen.notice
        self.result, self.panes = self._screen.result, self._screen.panes
        self.tabs = self._screen.tabs
        self.tabs.observe(lambda _: self._submit(), "selected_index")
        self.buttons["fill"].on_click(lambda _: self._wish("fill"))
        self.buttons["cancel"].on_click(lambda _: self._cancel())
        self.buttons["pin"].on_click(lambda _: self._pin())
        self.buttons["check"].on_click(lambda _: self._wish("check"))
        self.buttons["line"].on_click(lambda _: self._line())
        with board.spelled():
            self._measure(self.exploration.setting, rest=lambda: None)
        self._devices_due = time.monotonic() + _DEVICES_AFTER_S
        self._submit()

    def show(self) -> None:
        """Display the widgets, and a still picture for a saved notebook to show in their place."""
        self._board.show()

    def _ipython_display_(self) -> None:
        self.show()

    def wait(self, timeout: float | None = None, filled: bool = False) -> bool:
        """Until the latest move is measured and drawn; with `filled`, until filling in ends.

        A press of Fill in is always waited for. False if the time ran out first.
        """
        return self._jobs.wait(timeout, for_chores=filled or "fill" in self._wishes)

    def enter(self, texts: Mapping[str, str]) -> None:
        """Set controls as typing does, such as `{"local-0": "96", "pick-zoom": "2.5"}`."""
        with self._board.reporting():
            if "step" in texts:
                self.scrubber.slider.value = typed_whole_number(texts["step"])
                return
            with self._lock:
                moves = self.inputs.read(texts)
            self._moved(moves)

    def close(self) -> None:
        """Stop measuring, and free the data and the widgets."""
        with self._lock:
            self._board.is_closed = True
        self._jobs.submit(self.measurer.close)
        self._jobs.wait(5, for_chores=True)
        self._board.close()

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Work that fails says why, and stops as on Cancel, so that nothing waits for it."""
        with self._board.reporting():
            try:
                yield
            except (Exception, SystemExit):
                if is_cancelled():  # The error would stand under the next choice.
                    raise Cancelled from None
                self._halt()
                raise

    def _moved(self, moves: Moves) -> None:
        """When this returns, each panel is the new choice's own, or is marked as being measured."""
        board = self._board
        self._jobs.give_way(timeout=0)
        with self._working():
            with self._lock:
                for key, value in moves.items():
                    board.moves.pop(key, None)  # They apply in the order of their last change.
                    board.moves[key] = value
                board.is_stopped = board.is_playing = False
                self._wishes.clear()
                board.painted.clear()
                self._screen.notify()
                is_known = not board.take_moves() and board.is_drawn()
                if is_known or self._jobs.synchronous:
                    board.paint()
            self._submit()
            if not board.painted.wait(_PATIENCE_S):
                board.say("measuring…")
                board.paint()

    def _scrubbed(self, step: int | None) -> None:
        with self._lock:
            self.exploration.wanted_step, self._board.is_playing = step, False
        self._moved({})

    def _catch_up(self) -> Setting:
        while unsized := self._board.take_moves():
            self.exploration.controls.learn(unsized)
        with self._lock:
            if "line" in self._wishes:
                self._line()
        return self.exploration.setting

    def _submit(self) -> None:
        """Every job first catches up with the controls."""
        with self._lock:
            if self._board.is_closed:
                return
            if self._board.is_stopped:
                self._board.is_stopped = False
                self._screen.notify()  # What failed is tried again.
        try:
            self._jobs.submit(self._job, partial(self._chores, []))
        except KeyboardInterrupt:  # Without a thread, it takes the place of Cancel.
            self._halt()

    def _job(self) -> None:
        with self._working():
            self._pin_if_asked()
            setting = self._catch_up()
            self._measure(setting, self._rest)
            if "check" in self._wishes:
                self._board.say("checking…")
                self._grant("check", partial(self.measurer.check, setting))
        self._board.say(None)

    def _wish(self, wish: str) -> None:
        self._wishes.add(wish)
        self._submit()

    def _grant(self, wish: str, action: Callable[[], None]) -> None:
        """A wish outlasts a change of tab, which cancels its job; an error ends it."""
        with self._board.reporting():
            action()
        with self._lock:
            if not is_cancelled():  # Else it may have been asked for again.
                self._wishes.discard(wish)
        self._board.paint()

    def _measure(self, setting: Setting, rest: Callable[[], None]) -> None:
        exploration, board = self.exploration, self._board
        for _ in self.measurer.visit(setting, rest):
            board.paint()
        point, wanted = exploration.controls.point(setting), exploration.plan.inspect
        step = exploration.step(point)
        for name in () if board.is_playing else dict.fromkeys([self._screen.open_tab, *wanted]):
            is_due = name in INSPECTIONS and exploration.views.get((point, step), name) is None
            if is_due and exploration.journal[point].timing:
                board.say(f"working out {name}…")
                board.paint()
                self.measurer.inspect(setting, step, name)
        board.paint()

    def _rest(self) -> None:
        """Whatever would hold up the next move waits, in case that comes at once."""
        self._jobs.rest(_REST_S)
        self._board.renew_stops()
        self._board.say("measuring…")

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
        setting, board = self.exploration.setting, self._board
        with self._working():
            if board.is_playing:
                self._play_on(setting)
            board.update_still()
            is_held = self._jobs.synchronous or board.is_stopped or setting.device.is_simulator
            if (is_asked := "fill" in self._wishes) or not is_held:
                if not fillers:
                    budget_s = self.exploration.budget_s or DEFAULT_BUDGET_S
                    budget_s = math.inf if is_asked else budget_s
                    fillers.append(Filler(self.measurer, setting, budget_s))
                self._grant("fill", partial(self._fill_in, fillers[0]))
                board.update_still()
            self._offer_devices()
        board.say(None)

    def _fill_in(self, filler: Filler) -> None:
        due, doing, board = 0.0, "", self._board
        try:
            for activity in filler.run():
                if time.monotonic() > due or activity != doing:
                    done, total = self.exploration.progress()
                    board.say(f"{activity}: {done} of {total}")
                    board.paint()
                    due, doing = time.monotonic() + _REPAINT_EVERY_S, activity
                if time.monotonic() > self._devices_due:
                    self._offer_devices()
        finally:
            board.say(None)
            if not is_cancelled():  # Else something waits for this to end.
                board.paint()

    def _play(self) -> None:
        with self._lock, self._board.reporting():
            self._board.is_playing = not self._board.is_playing
            self._board.paint()
        self._submit()

    def _play_on(self, setting: Setting) -> None:
        exploration, board = self.exploration, self._board
        point = exploration.controls.point(setting)
        count = exploration.step_count(point)
        steps, pause_s = playlist(count, exploration.step(point) or 0)
        board.say("playing")
        for step in steps:
            due = time.monotonic() + pause_s
            self.measurer.draw_step(setting, step)
            with self._lock:
                if not board.is_playing:
                    return
                exploration.wanted_step = None if step == count - 1 else step
                board.paint()
            self._jobs.pause(due - time.monotonic())
        board.is_playing = False
        self._measure(setting, rest=lambda: None)

    def _cancel(self) -> None:
        self._halt()
        self._jobs.submit(self._stop, partial(self._chores, []))

    def _halt(self) -> None:
        board = self._board
        with self._lock, board.reporting():
            board.is_stopped, board.is_playing, self._to_pin = True, False, None
            self._wishes.clear()
            board.say(None)
            board.paint()

    def _stop(self) -> None:
        with self._working():
            self._catch_up()
            self._board.paint()

    def _pin(self) -> None:
        with self._lock:
            self._screen.notify()
            if self.exploration.baseline:
                self.exploration.baseline = None
            else:
                self._to_pin = self.exploration.setting, dict(self._board.moves)
        self._submit()

    def _pin_if_asked(self) -> None:
        """The choice at which the button was pressed, even if the controls have moved on."""
        if asked := self._to_pin:
            with self._board.reporting():
                setting = self.exploration.controls.reach(*asked)
                self.measurer.pin(setting, readout.label(self.exploration.controls, setting))
            with self._lock:
                if self._to_pin is asked:
                    self._to_pin = None

    def _line(self) -> None:
        """While the new choice's sizes are unknown, the line waits for them."""
        with self._lock, self._board.reporting():
            self._wishes.add("line")
            if not self._board.moves:
                self._wishes.discard("line")
                self._screen.notify(*magic_line(self.exploration))
