"""The explorer's panels. Each says which setting it was drawn for, or that it is out of date."""

from collections.abc import Iterable, Iterator
from importlib import resources

import ipywidgets as widgets
from markupsafe import Markup

from clexplore.explorer import overview, readout
from clexplore.explorer.exploration import Exploration
from clexplore.model.inspections import INSPECTIONS
from clexplore.views import render
from clexplore.views.blocks import Block, Message, Row

_PANEL = Markup('<div class="clx-panel" data-choice="{}" data-step="{}">{}</div>')
_STALE = Markup(
    '<div class="clx-panel clx-stale clx-dimmed"><span class="clx-flag">measuring…</span>{}</div>'
)
_WIDTH, _NARROWEST, _WIDEST = 440, 340, 640
_STOPPED = "Stopped. Move a control, or press Fill in, to go on."


def style() -> Markup:
    css = (resources.files("clexplore.explorer") / "explorer.css").read_text("utf-8")
    return render.style() + Markup(f"<style>{css}</style>")


class Screen:
    def __init__(self, exploration: Exploration) -> None:
        self._exploration = exploration
        self.width = _WIDTH
        """Of a picture."""
        self._drawn: dict[str, Markup] = {}
        self._view_html: dict[str, tuple[list[Block], Markup]] = {}
        self.readout, self.notice = widgets.HTML().add_class("clx-readout"), widgets.HTML()
        self.result, self.beside = widgets.HTML().add_class("clx-result"), widgets.HTML()
        # One picture of the result leaves room for the first chart.
        self._has_room = len(exploration.plan.show) == 1 and not exploration.plan.is_sequence
        shown = [self.result, self.beside] if self._has_room else [self.result]
        self.showing = widgets.Box(shown).add_class("clx-showing")
        self.panes = {name: widgets.HTML() for name in ("overview", *INSPECTIONS)}
        titles = [name.capitalize() for name in self.panes]
        self.tabs = widgets.Tab(children=list(self.panes.values()), titles=titles)
        self.tabs.selected_index = list(self.panes).index(
            [*exploration.plan.inspect, "overview"][0]
        )

    @property
    def open_tab(self) -> str:
        return list(self.panes)[self.tabs.selected_index or 0]

    def fit(self, column: int) -> None:
        """Pictures are drawn at the page's size, since shrinking would make their text tiny."""
        self.width = min(max(column, _NARROWEST), _WIDEST)

    def notify(self, *blocks: Block) -> None:
        self.notice.value = render.html(blocks) if blocks else ""

    def paint(self, stamp: str, is_stopped: bool) -> None:
        """The exploration's setting, of which `stamp` is the stamp."""
        exploration = self._exploration
        step = exploration.step(exploration.point)

        def panel(name: str, blocks: Iterable[Block] | None, step: int | None = None) -> Markup:
            """With no blocks, it is still to be measured."""
            if blocks is None and not is_stopped:
                return self._stale(name)
            content = list(blocks or ())
            self._drawn[name] = render.html(content) if content else Markup()
            return _panel(stamp, step, self._drawn[name]) if content else Markup()

        self.readout.value = panel("readout", readout.readout(exploration, is_stopped))
        pictures = overview.result(exploration, self.width)
        self.result.value = panel("result", pictures and [Row(pictures)], step)
        charts = overview.charts(exploration, self.width)
        if self._has_room:
            self.beside.value, charts = panel("beside", charts[:1]), charts[1:]
        # Only a pipeline's launches differ from step to step.
        own_step = step if exploration.plan.function else None
        is_known = exploration.trial and (own_step is None or exploration.frame(exploration.point))
        # An odd chart shares a row with the pictures of the launch, which leaves no hole.
        paired = len(charts) if is_stopped and not is_known else len(charts) // 2 * 2
        above = panel("charts", [Row(charts[:paired])] if paired else [])
        below = _below_charts(exploration, charts[paired:], self.width) if is_known else None
        self.panes["overview"].value = above + panel("launch", below, own_step)
        for name in INSPECTIONS:
            self.panes[name].value = self._view(name, stamp, step, is_stopped)

    def paint_unknown(self, is_stopped: bool) -> None:
        """The controls have moved to where not even the sizes are known."""
        self.readout.value = render.html(readout.unknown(self._exploration, is_stopped))
        if is_stopped:
            self._drawn.clear()
        self.result.value, self.beside.value = self._stale("result"), self._stale("beside")
        self.panes["overview"].value = self._stale("charts") + self._stale("launch")
        for name in INSPECTIONS:
            self.panes[name].value = _note(_STOPPED if is_stopped else "Working it out…")

    def still(self) -> Iterator[Block]:
        exploration = self._exploration
        yield from readout.readout(exploration, is_stopped=True)
        pictures = [
            *(overview.result(exploration, _WIDTH) or ()),
            *overview.charts(exploration, _WIDTH),
        ]
        if exploration.trial:
            yield from _below_charts(exploration, pictures, _WIDTH)
        else:
            yield Row(pictures)
        yield from exploration.views.sections(
            (exploration.point, exploration.step(exploration.point))
        )

    def _stale(self, name: str) -> Markup:
        """What was there stays, dimmed, so that the page does not jump."""
        return _STALE.format(self._drawn[name]) if self._drawn.get(name) else Markup()

    def _view(self, name: str, stamp: str, step: int | None, is_stopped: bool) -> Markup:
        exploration = self._exploration
        if (trial := exploration.trial) and not trial.timing:
            return _panel(stamp, None, _note("This choice did not run to its end."))
        if (blocks := exploration.views.get((exploration.point, step), name)) is None:
            return _note(_STOPPED if is_stopped else "Working it out…")
        if self._view_html.get(name, (None,))[0] is not blocks:
            self._view_html[name] = blocks, render.html(blocks)
        return _panel(stamp, step, self._view_html[name][1])


def _panel(stamp: str, step: int | None, content: Markup) -> Markup:
    return _PANEL.format(stamp, "" if step is None else step, content)


def _below_charts(exploration: Exploration, leading: list[Block], width: int) -> Iterator[Block]:
    yield from overview.launch(exploration, leading, width)
    yield from readout.remarks(exploration)


def _note(words: str) -> Markup:
    return render.html([Message("note", words)])
