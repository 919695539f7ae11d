"""Draws the views of `--inspect`."""

from collections.abc import Iterator

from clexplore.model.run import Run
from clexplore.views.blocks import Block


def sections(run: Run) -> Iterator[Block]:
    """A section for each view that the run has."""
    yield from ()
