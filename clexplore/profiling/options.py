"""Which launches keep their data, which files are written, and how that is asked for."""

import argparse
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from clexplore.model.errors import OptionError

if TYPE_CHECKING:
    from clexplore.profiling.result import Profile

DEFAULT_LIMIT_MIB = 512
_CHOICE = re.compile(r"([^\W\d]\w*)(?::(\d{1,18}))?")


@dataclass(frozen=True)
class Keep:
    choices: frozenset[tuple[str, int | None]] | None = None
    """Kernels' names, each with a launch's index or None for all. None is the first of each."""
    is_all: bool = False
    limit_bytes: int = DEFAULT_LIMIT_MIB * 2**20

    @classmethod
    def read(cls, keep: str | Iterable[str] | None, limit_mib: float) -> "Keep":
        if not isinstance(limit_mib, int | float) or not 0 <= limit_mib < math.inf:
            raise OptionError(
                f"the limit on kept data is {limit_mib!r}.", "Give a number of MiB, such as 2048."
            )
        limit = int(limit_mib * 2**20)
        if keep is None:
            return cls(limit_bytes=limit)
        texts = keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
        words = [
            word
            for text in texts
            for word in (text.replace(",", " ").split() if isinstance(text, str) else [f"<{text}>"])
        ]
        if words in (["all"], ["none"]):
            return cls(frozenset(), words == ["all"], limit)
        choices = set()
        for word in words:
            if word in ("all", "none") or not (match := _CHOICE.fullmatch(word)):
                raise OptionError(
                    f"cannot tell which launches to keep from {word.strip('<>')[:60]}.",
                    "Give kernels' names, such as heat, or heat:3 for its launch 3, counted from 0;"
                    " or all, or none, alone.",
                )
            choices.add((match[1], None if match[2] is None else int(match[2])))
        return cls(frozenset(choices), False, limit)

    @property
    def is_none(self) -> bool:
        return self.choices == frozenset() and not self.is_all


@dataclass(frozen=True)
class Files:
    save: Path | None
    trace: Path | None
    outputs: bool

    @classmethod
    def read(cls, options: argparse.Namespace) -> "Files":
        if options.outputs and not options.save:
            raise OptionError("--outputs needs --save PATH.")
        return cls(_target(options.save), _target(options.trace), options.outputs)

    def write(self, profile: "Profile") -> None:
        if self.save:
            profile.save(self.save, outputs=self.outputs)
        if self.trace:
            profile.to_chrome_trace(self.trace)


def _target(path: str | None) -> Path | None:
    """Settled first: the program may change the folder, and may run for hours."""
    if path is None:
        return None
    target = Path(path).expanduser().absolute()
    if target.is_dir() or not target.parent.is_dir():
        problem = "it is a folder" if target.is_dir() else "its folder does not exist"
        raise OptionError(f"cannot write {path}: {problem}.")
    return target


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Those that the magic and the command line share."""
    parser.add_argument(
        "--keep",
        action="append",
        metavar="NAME[:INDEX]",
        help="which launches keep their data: those of a kernel, one of them, all or none",
    )
    parser.add_argument(
        "--keep-limit",
        type=float,
        default=DEFAULT_LIMIT_MIB,
        metavar="MIB",
        help=f"the most data to keep (default: {DEFAULT_LIMIT_MIB})",
    )
    add = parser.add_argument
    add("--save", metavar="PATH", help="write the profile for clexplore.load")
    add("--outputs", action="store_true", help="save the kept launches too, with source and data")
    add("--trace", metavar="PATH", help="write a Chrome trace, for Perfetto")
