"""Errors. Each says what is wrong in the user's own names and numbers, then what to type."""

import re
import textwrap
from typing import Self

# Jupyter breaks a longer line in the middle of a word, in a window of 900 pixels.
_COLUMNS = 84
_SOURCE_LINE = re.compile(r"\s*\d* \| ")


class Error(Exception):
    """The base of every error that clexplore raises."""

    printed = ""
    """What the kernel printed before it failed."""

    def __init__(self, problem: str, *remedies: str) -> None:
        super().__init__("\n  ".join([problem, *remedies]))

    def extend(self, *lines: str) -> Self:
        """Add indented lines to the message."""
        self.args = ("\n  ".join([str(self), *lines]),)
        return self

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback: the mistake is not in Python code.
        name = f"{type(self).__name__}:"
        text = "\n".join(map(_wrapped, f"{name} {self}".splitlines()))
        return [_bold(name) + text.removeprefix(name)]


class OptionError(Error):
    """An option cannot be read or evaluated."""


class DeviceError(Error):
    """No device fits, or its runtime does not work."""


class BuildError(Error):
    """The source does not compile."""


class ArgumentError(Error):
    """A parameter has no value, or one that does not fit its type."""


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
    if len(line) <= _COLUMNS or _SOURCE_LINE.match(line):
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(
        line, _COLUMNS, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
