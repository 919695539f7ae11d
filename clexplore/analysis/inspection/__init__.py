"""The views of `--inspect`, and the advice that follows from them."""

from collections.abc import Sequence

from clexplore.model.errors import OptionError
from clexplore.model.run import Run


def inspect(run: Run, views: Sequence[str]) -> Run:
    """The run with these views computed, and advice added to its findings."""
    raise OptionError("--inspect is not available yet.")
