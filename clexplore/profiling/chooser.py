"""The report in a notebook, with a choice of kernel that opens the explorer under it."""

from typing import TYPE_CHECKING, Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython
from IPython.display import display

from clexplore.model.errors import Error
from clexplore.views import render
from clexplore.views.blocks import Message
from clexplore.views.recording import labels

if TYPE_CHECKING:
    from clexplore.explorer import Explorer
    from clexplore.profiling.result import Profile

_MOST_CHOICES = 200
# A dropdown shows nothing while its value is None.
_NO_STEP = -1

_shown: dict[str | None, tuple[str | None, list["Chooser"]]] = {}
"""For each cell, its latest run and what that showed."""


def show(profile: "Profile") -> None:
    bundle = {"text/plain": str(profile), "text/html": profile._repr_html_()}
    display(bundle, raw=True)  # type: ignore[no-untyped-call]
    if hasattr(get_ipython(), "kernel") and profile.recording.kept:
        display(_replacing_earlier(Chooser(profile)).widget)  # type: ignore[no-untyped-call]


def _replacing_earlier(chooser: "Chooser") -> "Chooser":
    """ipywidgets holds a widget until it is closed, and with it all the data of its profile."""
    shell: Any = get_ipython()
    request = getattr(shell, "parent_header", None) or {}
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")
    run = request.get("header", {}).get("msg_id")
    earlier_run, choosers = _shown.get(cell, (run, []))
    if earlier_run != run:
        while choosers:
            choosers.pop().close()
    _shown[cell] = run, [*choosers, chooser]
    return chooser


class Chooser:
    def __init__(self, profile: "Profile") -> None:
        self._profile = profile
        self.explorer: Explorer | None = None
        named = labels(profile.recording)
        # Each kernel's first launch before any second one, and the costliest kernels first.
        steps, totals = profile.steps, profile.kernels
        order = sorted(named, key=lambda i: (named[i][1], -totals[named[i][0]].total_ns))
        choices = [
            (f"{named[i][0]}:{named[i][1]}, from {origin.place if origin else '?'}", i)
            for i in order[:_MOST_CHOICES]
            for origin in [steps[i].origin]
        ]
        self.choice = widgets.Dropdown(
            options=[("choose a launch…", _NO_STEP), *choices],
            description="Open in the explorer",
            style={"description_width": "initial"},
            layout={"width": "36em", "max_width": "100%"},
        )
        self.choice.observe(self._open, "value")
        self.as_cell = widgets.Button(description="As a cell", disabled=True)
        self.as_cell.on_click(self._write)
        self.text = widgets.Textarea(rows=12, layout={"width": "98%", "display": "none"})
        self.pane = widgets.VBox()
        bar = widgets.HBox([self.choice, self.as_cell])
        self.widget = widgets.VBox([bar, self.text, self.pane])

    def close(self) -> None:
        from clexplore.explorer.inputs import close_all

        if self.explorer:
            self.explorer.close()
        close_all(self.widget)

    def _say(self, tone: Any, text: str, remedy: str = "") -> None:
        self.pane.children = [widgets.HTML(render.page([Message(tone, text, remedy)]))]

    def _open(self, _: object) -> None:
        if self.explorer:
            self.explorer.close()
        self.explorer, self.pane.children, self.text.layout.display = None, [], "none"
        self.as_cell.disabled = self.choice.value == _NO_STEP
        if self.choice.value == _NO_STEP:
            return
        step = self._profile.steps[self.choice.value]
        self._say("note", f"Building {step.kernel}…")
        try:
            self.explorer = step.explore()
        except Error as error:
            self._say("bad", error.problem, "\n".join(error.remedies))
            return
        self.pane.children = [self.explorer.widget]

    def _write(self, _: object) -> None:
        try:
            self.text.value = str(self._profile.steps[self.choice.value].cell())
            self.text.layout.display = None
        except Error as error:
            self._say("bad", error.problem, "\n".join(error.remedies))
