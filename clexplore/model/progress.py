"""How long work tells a front end where it is."""

from collections.abc import Callable

Progress = Callable[[int, int, str], None]
"""Called with how many steps are done, how many there are, and what is under way."""


def no_progress(done: int, total: int, activity: str) -> None:
    """For a caller that does not want to know."""
