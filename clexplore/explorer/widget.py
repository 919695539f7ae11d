"""The explorer as widgets."""

import secrets
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from importlib import resources
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython
from IPython.display import display
from markupsafe import Markup

from clexplore.engine import discovery
from clexplore.evaluation.compare import check_comparable
from clexplore.evaluation.evaluator import exclusive
from clexplore.explorer import panels
from clexplore.explorer.exploration import Exploration
from clexplore.explorer.inputs import Inputs, close_all
from clexplore.explorer.jobs import Jobs
from clexplore.explorer.magic_line import magic_line
from clexplore.model.errors import Error
from clexplore.model.inspections import INSPECTIONS
from clexplore.model.plan import Plan
from clexplore.model.run import Run
from clexplore.model.spelling import spelled
from clexplore.views import inspection as inspection_view
from clexplore.views import render
from clexplore.views.blocks import Block, Gauge, Gauges, Message, Preformatted
from clexplore.views.check import finding_message
from clexplore.views.sweep import failure_message

_SNAPSHOT_AFTER_S = 0.4
_BUSY_AFTER_S = 0.25
_REPAINT_EVERY_S = 0.15


class Explorer:
    """Sliders and live plots for one kernel, on copies of its data.

    `synchronous` measures inside each callback. It is the default on Colab, which does not show
    what a thread changes.
    """

    def __init__(self, plan: Plan, synchronous: bool | None = None) -> None:
        with spelled(plan.in_flags):
            self.exploration = Exploration(plan)
        self._jobs = Jobs("google.colab" in sys.modules if synchronous is None else synchronous)
        self._painting = threading.Lock()
        self._snapshot: Any = None
        self._snapshot_class = f"clx-snapshot-{secrets.token_hex(4)}"
        self._inspected: Run | None = None
        self._is_closed = self._has_devices = False
        self.inputs = Inputs(self.exploration.controls, self._moved)
        self.readout, self.notice = widgets.HTML().add_class("clx-readout"), widgets.HTML()
        self.panes = {name: widgets.HTML() for name in ("overview", *INSPECTIONS)}
        titles = [name.capitalize() for name in self.panes]
        self.tabs = widgets.Tab(children=list(self.panes.values()), titles=titles)
        self.tabs.selected_index = list(self.panes).index([*plan.inspect, "overview"][0])
        self.tabs.observe(lambda _: self._moved(), "selected_index")
        self.buttons = {
            "fill": self._button("Fill in", "Measure every point on the charts", self._fill_in),
            "cancel": self._button("Cancel", "Stop, and keep the points so far", lambda: None),
            "pin": self._button("Pin baseline", "Compare other choices with this one", self._pin),
            "check": self._button("Check", "Look for faults in the simulator", self._check),
            "line": self._button("Magic line", "This choice as a %%clkernel line", self._line),
        }
        self.buttons["cancel"].disabled = True
        self._label_pin()
        css = (resources.files("clexplore.explorer") / "explorer.css").read_text("utf-8")
        hide = f".{self._snapshot_class} {{ display: none; }}"
        style = widgets.HTML(render.style() + Markup(f"<style>{css}{hide}</style>"))
        bar = widgets.Box(list(self.buttons.values())).add_class("clx-buttons")
        parts = [
            style.add_class("clx-style"),
            self.inputs.box,
            bar,
            self.readout,
            self.notice,
            self.tabs,
        ]
        self.widget = widgets.VBox(parts).add_class("clx-explorer")
        self._spelled = partial(spelled, plan.in_flags, has_switches=True)
        with self._spelled():
            for _ in self.exploration.visit(self.exploration.setting):
                self._paint()
            self._draw_tabs()

    def show(self) -> None:
        """Display the widgets, and a still picture for a saved notebook to show in their place."""
        if not hasattr(get_ipython(), "kernel"):
            display(self._still(), raw=True)  # type: ignore[no-untyped-call]
            print("The sliders need Jupyter; this is the current choice alone.")
            return
        display(self.widget)  # type: ignore[no-untyped-call]
        self._snapshot = display(self._still(), raw=True, display_id=True)  # type: ignore[no-untyped-call]
        self._submit(lambda: None)

    def _ipython_display_(self) -> None:
        self.show()

    def wait(self, timeout: float | None = None) -> bool:
        """Until the latest move has been measured and drawn. False if the time ran out first."""
        return self._jobs.wait(timeout)

    def close(self) -> None:
        """Stop measuring, and free the data and the widgets."""
        self._is_closed, self._inspected = True, None
        self._jobs.submit(self.exploration.close)
        self._jobs.wait(5)
        close_all(self.widget)

    def _button(self, label: str, tooltip: str, action: Callable[[], None]) -> Any:
        button = widgets.Button(description=label, tooltip=tooltip)
        button.on_click(lambda _: self._submit(action))
        return button

    def _moved(self) -> None:
        self._submit(lambda: None)

    def _submit(self, action: Callable[[], None]) -> None:
        """Every job first catches up with the controls, so none can show a stale choice."""

        @self._spelled()
        def job() -> None:
            try:
                self._notify([])
                self._catch_up()
                action()
                self._draw_tabs()
                self._settle()
            except Error as error:
                self._notify([failure_message("bad", "", error.explanation)])
            except Exception:
                # On a thread, a traceback would land in whichever cell is running.
                details = [Preformatted(traceback.format_exc())]
                self._notify([Message("bad", "clexplore failed.", details=details)])
            finally:
                self.buttons["cancel"].disabled = True

        if not self._is_closed:
            self._jobs.submit(job)

    def _catch_up(self) -> None:
        exploration = self.exploration
        setting, picked = self.inputs.apply(exploration.setting)
        if setting != exploration.setting:
            self._inspected = None
        is_painted = threading.Event()
        late = threading.Timer(_BUSY_AFTER_S, self._say_busy, [is_painted])
        if not self._jobs.synchronous:
            late.start()
        try:
            for _ in exploration.visit(setting, picked):
                with self._painting:
                    is_painted.set()
                    self._paint()
        finally:
            is_painted.set()
            late.cancel()

    def _say_busy(self, is_painted: threading.Event) -> None:
        """A slow choice must not leave the last one's numbers standing as if they were its own."""
        with self._painting, self._spelled():
            if not is_painted.is_set():
                self.readout.value = render.html(panels.readout(self.exploration))

    def _paint(self) -> None:
        self.readout.value = render.html(panels.readout(self.exploration))
        self.panes["overview"].value = render.html(panels.overview(self.exploration))

    def _notify(self, content: Iterable[Block]) -> None:
        blocks = list(content)
        self.notice.value = render.html(blocks) if blocks else ""

    def _working(self, activity: str) -> None:
        self.buttons["cancel"].disabled = self._jobs.synchronous
        self._notify([Message("note", activity)])

    def _settle(self) -> None:
        """Chores that wait until the sliders rest."""
        self.buttons["cancel"].disabled = True
        if not self._jobs.rest(_SNAPSHOT_AFTER_S):
            return
        if self._snapshot is not None:
            self._snapshot.update(self._still(), raw=True)
        if not self._has_devices:
            with exclusive():
                self.inputs.offer_devices(discovery.devices())
            self._has_devices = True

    def _still(self) -> dict[str, str]:
        with self._spelled():
            content = [*panels.readout(self.exploration), *panels.overview(self.exploration)]
            content += inspection_view.sections(self._inspected) if self._inspected else ()
        page = render.page(
            [*content, Message("note", "A still picture. Run the cell for sliders.")]
        )
        html = f'<div class="{self._snapshot_class}">{page}</div>'
        return {"text/html": html, "text/plain": render.text(content)}

    def _draw_tabs(self) -> None:
        """The one that is open, and those that the plan asks for."""
        exploration, opened = self.exploration, list(self.panes)[self.tabs.selected_index or 0]
        wanted = [name for name in INSPECTIONS if name in (opened, *exploration.plan.inspect)]
        is_timed = exploration.trial and exploration.trial.timing
        waiting = Message("note", "Working it out…" if is_timed else "This choice does not launch.")
        for name in INSPECTIONS:
            if getattr(self._inspected, name, None) is None:
                self.panes[name].value = render.html([waiting])
        for name in wanted if is_timed else ():
            run = self._inspected or exploration.run()
            if getattr(run, name) is None:
                self.buttons["cancel"].disabled = self._jobs.synchronous
                run = self._inspected = exploration.evaluator.inspect(run, [name])
            advice = [finding_message(f) for f in run.findings if f.is_advice]
            self.panes[name].value = render.html([*inspection_view.view(run, name), *advice])

    def _fill_in(self) -> None:
        due = 0.0

        def progress(done: int, total: int, activity: str) -> None:
            self._notify([Gauges([Gauge(activity, f"{done} of {total}", done / total)])])

        def changed() -> None:
            nonlocal due
            if time.monotonic() > due:
                self._paint()
                due = time.monotonic() + _REPAINT_EVERY_S

        self._working("Filling in…")
        try:
            self.exploration.fill_in(progress, changed)
        finally:
            self._notify([])
            self._paint()

    def _pin(self) -> None:
        exploration = self.exploration
        if exploration.baseline is None:
            check_comparable(exploration.run(), "this choice")
            exploration.pin(panels.label(exploration, exploration.setting))
        else:
            exploration.unpin()
        self._label_pin()
        self._catch_up()

    def _label_pin(self) -> None:
        self.buttons["pin"].description = "Unpin" if self.exploration.baseline else "Pin baseline"

    def _check(self) -> None:
        self._working("Checking in the simulator…")
        self.exploration.check()
        self._notify([])
        self._paint()

    def _line(self) -> None:
        self._notify([Preformatted(magic_line(self.exploration))])
