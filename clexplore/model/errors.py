"""Errors. Each says what is wrong in the user's own names and numbers, then what to type."""

import copy
import textwrap
from dataclasses import dataclass
from typing import Self

# Jupyter breaks a longer line in the middle of a word, in a window of 900 pixels.
_COLUMNS = 84


class SourceLine(str):
    """A line of a message that lists source, and so keeps its spacing."""


class Guess(str):
    """A line of a message that gives way once the true cause is known."""


@dataclass(frozen=True)
class Explanation:
    problem: str
    remedies: tuple[str, ...] = ()
    lists_source: bool = False

    def __str__(self) -> str:
        return "\n  ".join([self.problem, *self.remedies])


class Error(Exception):
    """The base of every error that clexplore raises."""

    def __init__(
        self,
        problem: str,
        *remedies: str,
        gist: str = "",
        printed: str = "",
        log: str = "",
        step: int | None = None,
    ) -> None:
        super().__init__("\n  ".join([problem, *remedies]))
        self.problem, self.remedies = problem, remedies
        self.gist = (gist or problem).rstrip(".")
        """The cause alone, as a clause for another message."""
        self.printed = printed
        """What the kernel printed before it failed."""
        self.log = log
        """What the driver or its compiler said."""
        self.step = step
        """Which of a run's launches failed, counted from 0."""

    @property
    def explanation(self) -> Explanation:
        lists_source = any(isinstance(line, SourceLine) for line in self.remedies)
        return Explanation(self.problem, tuple(map(str, self.remedies)), lists_source)

    def extend(self, *lines: str) -> Self:
        """A copy with further indented lines, and no traceback."""
        longer = copy.copy(self)
        longer.remedies = (*self.remedies, *lines)
        longer.args = (str(longer.explanation),)
        return longer

    def at(self, step: int, lines: tuple[str, ...] = (), printed: str | None = None) -> Self:
        """A copy that names its step, with further lines and what earlier steps printed."""
        placed = self.extend(*lines)
        placed.step, placed.printed = step, self.printed if printed is None else printed
        return placed

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback: the mistake is not in Python code.
        name = f"{type(self).__name__}:"
        lines = [_wrapped(f"{name} {self.problem}")]
        for line in self.remedies:
            lines.append(f"  {line}" if isinstance(line, SourceLine) else _wrapped(f"  {line}"))
        return [_bold(name) + "\n".join(lines).removeprefix(name)]


class OptionError(Error):
    """An option cannot be read or evaluated."""


class DeviceError(Error):
    """No device fits, or its runtime does not work."""


class BuildError(Error):
    """The source does not compile."""


class ArgumentError(Error):
    """A parameter has no value, or one that does not fit its type."""


class MissingOutput(Error, KeyError):
    """A result has no array of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # A KeyError would put it in quotes.


class LaunchError(Error):
    """The device cannot run this NDRange with this kernel."""


class KernelFault(Error):
    """The kernel crashed, or wrote outside a buffer."""


class KernelTimeout(Error):
    """A launch ran past its time limit."""


class Cancelled(KeyboardInterrupt):
    """The user stopped the work, by Interrupt or with a button."""

    def _render_traceback_(self) -> list[str]:
        return [f"{_bold('Interrupted.')} The kernel was stopped, and no variable changed."]


def _bold(text: str) -> str:
    # No colour: Jupyter's red cannot be read on its dark theme's red ground.
    return f"\x1b[1m{text}\x1b[0m"


def _wrapped(line: str) -> str:
    if len(line) <= _COLUMNS or "\n" in line:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(
        line, _COLUMNS, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
