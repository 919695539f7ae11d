"""All the explorer's widgets, laid out and kept in step with its exploration."""

import contextlib
import threading
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

import ipywidgets as widgets
from markupsafe import Markup, escape

from clexplore.explorer.bridge import Bridge
from clexplore.explorer.exploration import Exploration
from clexplore.explorer.inputs import Inputs, close_all
from clexplore.explorer.screen import Screen, style
from clexplore.explorer.scrubber import Scrubber
from clexplore.explorer.settings import Key, Unsized
from clexplore.model import wording
from clexplore.model.errors import Error
from clexplore.model.spelling import spelled
from clexplore.views.blocks import Message, Preformatted
from clexplore.views.sweep import failure_message

_BUTTONS = {
    "fill": ("Fill in", "Measure every point, however long it takes"),
    "cancel": ("Cancel", "Stop, and keep the points so far"),
    "pin": ("Pin baseline", "Compare other choices with this one"),
    "check": ("Check", "Look for faults in this choice"),
    "line": ("Magic line", "This choice as a line to paste"),
}


class Dashboard:
    """Any thread may use it. It measures nothing."""

    def __init__(
        self,
        exploration: Exploration,
        inputs: Inputs,
        scrubber: Scrubber,
        bridge: Bridge,
        can_cancel: bool,
    ) -> None:
        self._exploration, self._can_cancel = exploration, can_cancel
        self._inputs, self._scrubber, self._bridge = inputs, scrubber, bridge
        self.spelled = partial(spelled, exploration.plan.in_flags, has_switches=True)
        self.lock = threading.RLock()
        """Over the setting, the controls and the panels. It is never held while measuring."""
        self.painted = threading.Event()
        self.moves: dict[Key, Any] = {}
        """Those that wait until their sizes are known."""
        self.is_closed = self.is_stopped = self.is_playing = False
        self.screen = Screen(exploration)
        self.status = widgets.HTML().add_class("clx-status")
        self.buttons = {
            name: widgets.Button(description=label, tooltip=tooltip)
            for name, (label, tooltip) in _BUTTONS.items()
        }
        parts = [
            widgets.HTML(style() + Markup(bridge.hiding_style)).add_class("clx-style"),
            inputs.box,
            widgets.Box([*self.buttons.values(), self.status]).add_class("clx-buttons"),
            self.screen.readout,
            self.screen.notice,
            *([scrubber.box] if exploration.plan.is_sequence else []),
            self.screen.showing,
            self.screen.tabs,
            bridge.script,
        ]
        self.widget = widgets.VBox(parts).add_class("clx-explorer")
        bridge.script.observe(lambda change: self._resized(change.new), "column")

    def show(self) -> None:
        with self.lock, self.spelled():
            self._bridge.show(self.widget, list(self.screen.still()))

    def close(self) -> None:
        close_all(self.widget)
        close_all(self._scrubber.box)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """On a thread, a traceback would land in whichever cell is running."""
        try:
            with self.spelled():
                yield
        except Error as error:
            self.screen.notify(failure_message("bad", "", error.explanation))
        except (Exception, SystemExit):
            details = [Preformatted(traceback.format_exc())]
            self.screen.notify(Message("bad", "clexplore failed.", details=details))

    def take_moves(self) -> Unsized | None:
        with self.lock:
            try:
                self._exploration.move(self.moves)
            except Unsized as unsized:
                return unsized.with_traceback(None)
            self.moves = {}
            self._inputs.follow(self._exploration.setting)
            return None

    def renew_stops(self) -> None:
        with self.lock:
            if not self.moves and not self.is_closed:
                self._inputs.follow(self._exploration.setting, with_stops=True)

    def is_drawn(self) -> bool:
        return self._exploration.pictures(self._exploration.point) is not None

    def paint(self) -> None:
        """Always the current setting, whichever one the caller has just measured."""
        with self.lock:
            if self.is_closed:
                return
            if self.moves:
                self.screen.paint_unknown(self.is_stopped)
                return
            try:
                self._paint_setting()
            except Exception:  # The last choice's panels would stay, marked as being measured.
                self.screen.paint_unknown(is_stopped=True)
                raise

    def _paint_setting(self) -> None:
        exploration = self._exploration
        baseline, point = exploration.baseline, exploration.point
        if baseline and (problem := exploration.why_no_baseline(baseline.point)):
            exploration.baseline = None
            self.screen.notify(Message("warn", f"Unpinned {baseline.label}: {problem}."))
        if exploration.trial:
            count = exploration.step_count(point)
            self._scrubber.follow(exploration.step(point), count, self.is_playing)
        self.screen.paint(self._inputs.stamp(exploration.setting), self.is_stopped)
        self.buttons["pin"].description = "Unpin" if exploration.baseline else "Pin baseline"
        if self.is_drawn():
            self.painted.set()

    def say(self, activity: str | None) -> None:
        """What is under way; or with None, how full the charts are."""
        with self.lock, self.reporting():
            if self.is_closed or (activity and self.is_stopped):
                return
            self.buttons["cancel"].disabled = not (activity and self._can_cancel)
            if activity is None:
                done, total = self._exploration.progress()
                activity = f"{done} of {wording.count(total, 'choice')} measured"
            self.status.value = escape(activity)

    def update_still(self) -> None:
        with self.lock:
            if self._bridge.is_shown and not (self.moves or self.is_closed):
                self._bridge.update(list(self.screen.still()))

    def _resized(self, column: int) -> None:
        with self.reporting():
            self.screen.fit(column)
            self.paint()
