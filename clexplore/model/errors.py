"""Errors. Each says what is wrong in the user's own names and numbers, then what to type."""

from typing import Self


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
        return [f"\x1b[1;31m{type(self).__name__}:\x1b[0m {self}"]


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
        return ["\x1b[1;31mInterrupted.\x1b[0m The kernel was stopped, and no variable changed."]
