"""Draws the views of `--inspect`."""

from collections.abc import Iterator
from importlib import import_module

from clexplore.model.inspections import INSPECTIONS
from clexplore.model.run import Run
from clexplore.views.blocks import Block, Message, Section


def sections(run: Run) -> Iterator[Block]:
    """A section for each view that the run has."""
    for name in INSPECTIONS:
        if getattr(run, name) is not None:
            yield Section(name.capitalize(), list(view(run, name)))


def view(run: Run, name: str) -> Iterator[Block]:
    """One view that the run has, for a pane about 860 pixels wide."""
    data = getattr(run, name)
    if data.unavailable:
        yield Message("warn", f"Not available. {data.unavailable}")
    else:
        yield from import_module(f"{__name__}.{name}").blocks(run, data)
        yield from (Message("note", note) for note in data.notes)
