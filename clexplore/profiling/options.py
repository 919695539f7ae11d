"""Which launches keep their data, and how that is asked for."""

import argparse
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from clexplore.model.errors import OptionError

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
