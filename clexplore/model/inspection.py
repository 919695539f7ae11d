"""The data behind the views of `--inspect`."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Timeline:
    """When and where each work-group ran."""


@dataclass(frozen=True, eq=False)
class Traffic:
    """The memory that a launch asks for."""


@dataclass(frozen=True, eq=False)
class Roofline:
    """A kernel against its device's measured limits."""


@dataclass(frozen=True, eq=False)
class Code:
    """What the compiler made of a kernel."""
