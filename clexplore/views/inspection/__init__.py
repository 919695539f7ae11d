"""Draws the views of `--inspect`."""

from collections.abc import Callable, Iterator
from typing import Any

from clexplore.model.run import Run
from clexplore.views.blocks import Block, Message, Section
from clexplore.views.inspection import code, roofline, timeline, traffic

_VIEWS: dict[str, Callable[[Run, Any], Iterator[Block]]] = {
    "timeline": timeline.blocks,
    "traffic": traffic.blocks,
    "roofline": roofline.blocks,
    "code": code.blocks,
}


def sections(run: Run) -> Iterator[Block]:
    """A section for each view that the run has."""
    for name in _VIEWS:
        if getattr(run, name) is not None:
            yield Section(name.capitalize(), list(view(run, name)))


def view(run: Run, name: str) -> Iterator[Block]:
    """One view, for a pane about 860 pixels wide."""
    data = getattr(run, name)
    if data is None:
        yield Message("note", f"Not computed. Add --inspect {name}.")
    elif data.unavailable:
        yield Message("warn", f"Not available. {data.unavailable}")
    else:
        yield from _VIEWS[name](run, data)
        yield from (Message("note", note) for note in data.notes)
