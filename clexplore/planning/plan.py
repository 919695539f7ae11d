"""What the user asked for, before any expression is evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from clexplore.engine.discovery import Selector
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.program import Source
from clexplore.planning.formula import Formula, names_in

Choice = Mapping[str, Any]
"""One value for each thing that has choices: "global", "local", or a `-D` or `--let` name."""

NARROWED, PADDED = "narrowed to", "padded?"
"""The explorer's own keys in a choice: a smaller range over the same data, and its pad switch."""

VIEWS = ("timeline", "traffic", "roofline", "code")


@dataclass(frozen=True, eq=False)
class Plan:
    """Each field typed `Any` holds a plain value or a `Formula`; None means not given."""

    source: Source
    kernel: str | None = None
    device: Selector = None
    include_dirs: tuple[str | Path, ...] = ()
    build_options: tuple[str, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    lets: Mapping[str, Any] = field(default_factory=dict)
    defines: Mapping[str, Any] = field(default_factory=dict)
    args: Mapping[str, Any] = field(default_factory=dict)
    outs: Mapping[str, Any] = field(default_factory=dict)
    global_size: Any = None
    local_size: Any = None
    offset: Any = None
    pad: bool = False
    expected: Mapping[str, Any] = field(default_factory=dict)
    conditions: tuple[Formula, ...] = ()
    rtol: Any = None
    atol: Any = None
    repeat: Any = None
    timeout: Any = None
    cold: bool = False
    where: tuple[Formula, ...] = ()
    budget: Any = None
    bytes: Any = None
    flops: Any = None
    baseline: Any = None
    show: tuple[str, ...] = ()
    check: bool = False
    watch: Any = None
    slice_ms: Any = None
    inspect: tuple[str, ...] = ()
    explore: bool = False

    def __post_init__(self) -> None:
        for name in (*self.lets, *self.defines):
            if name in ("global", "local"):
                raise OptionError(f"{name} is a word of OpenCL C. Choose another name.")
            if name in self.lets and name in self.defines:
                raise OptionError(f"{name} is given by both --let and -D. A -D alone does both.")
        for name in self.outs:
            if name in self.args:
                raise OptionError(f"{name} is given by both --arg and --out. Keep one.")
        if self.explore and self.slice_ms is not None:
            raise OptionError(
                "the explorer launches in one piece, which --slice is meant to prevent.",
                "Explore a smaller problem without --slice.",
            )
        for view in self.inspect:
            if view not in VIEWS:
                raise OptionError(
                    f"--inspect has no view {view!r}.{wording.did_you_mean(view, VIEWS)}",
                    f"Give {', '.join(VIEWS)} or all.",
                )

    @property
    def names_read(self) -> set[str]:
        """Every name that some expression of the plan reads."""
        values = [getattr(self, each.name) for each in fields(self) if each.name != "variables"]
        return names_in(*values, *self.conditions, *self.where)

    def depends(self, value: Any) -> set[str]:
        """The names that a value reads, also by way of `--let`, `-D` and `--arg`."""
        found: set[str] = set()
        pending = names_in(value)
        while pending:
            found.add(name := pending.pop())
            inner = names_in(self.lets.get(name), self.defines.get(name), self.args.get(name))
            pending |= inner - found
        return found

    @property
    def needs_groups(self) -> str:
        """The option that needs to know the local size, if any does."""
        read = self.names_read & {"local_size", "num_groups"}
        needs = {
            "--pad": self.pad,
            "--check": self.check,
            "--watch": self.watch is not None,
            "--slice": self.slice_ms is not None,
            "--inspect": self.inspect,
            "--explore": self.explore,
            **dict.fromkeys(read - {*self.lets, *self.defines}, True),
        }
        return next((option for option, is_given in needs.items() if is_given), "")
