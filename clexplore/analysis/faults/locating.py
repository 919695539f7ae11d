"""Finds the user's lines and arrays for a fault, and counts who is involved."""

import ast
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from clexplore.analysis.faults.sightings import Sighting, Target, Who
from clexplore.analysis.instrumented import bytes_of
from clexplore.model import wording
from clexplore.model.check import Fault, Role
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch, Memory
from clexplore.model.program import Excerpt, Program
from clexplore.model.types import built_in_type
from clexplore.source.instrumenting.images import PIXEL_BYTES
from clexplore.source.names import Variable
from clexplore.source.places import Places

_GROUPS_KEPT, _LINES_SHOWN = 4096, 4


class Locator:
    def __init__(self, launch: Launch, live: Program) -> None:
        self.launch, self.live = launch, live
        self.is_exact = False
        """Every group ran, so counts are the launch's own."""
        self.is_cut = False
        """There were too many sightings to keep."""

    @cached_property
    def places(self) -> Places:
        return Places(self.live.text, self.launch.signature.name)

    def excerpt(self, line: int, column: int = 0) -> Excerpt | None:
        return self.launch.program.excerpt(line, column or None)

    def place(self, line: int) -> str:
        excerpt = self.excerpt(line)
        return excerpt.place if excerpt else "the kernel"

    def names_of(self, target: Target) -> list[str]:
        """The parameters that were given the same array as this one, itself included."""
        shared = ([each.name for each in bound] for bound in self.launch.memories().values())
        return next((names for names in shared if target.name in names and not target.line), [])

    @property
    def at_least(self) -> str:
        return "" if self.is_exact else "at least "

    def headcount(self, sightings: Sequence[Sighting]) -> str:
        """Such as `24 work-items do this, the first is (1000,)`."""
        people = {sighting.who for sighting in sightings}
        first = min(people, key=lambda each: each.order)
        number = max(len(people), *(sighting.crowd for sighting in sightings))
        if number == 1:
            return f"{first} does this"
        # Crowds at different places may or may not be the same work-items.
        places = {(s.actor.line, s.actor.column) for s in sightings}
        is_vague = len(places) > 1 and any(sighting.crowd for sighting in sightings)
        count = wording.count(number, "work-item" if first.global_id else "group")
        at_least = "at least " if is_vague else self.at_least
        return f"{at_least}{count} do this, the first is {first.global_id or first.group}"

    def fault(
        self,
        kind: str,
        message: str,
        remedy: str,
        spots: Sequence[tuple[int, int]],
        parts: Mapping[str, Iterable[Who]],
    ) -> Fault:
        """`spots` are lines and columns, the one at fault first; `parts` are labelled people."""
        columns: dict[int, int] = {}
        for line, column in spots:
            columns.setdefault(line, column)
        shown = sorted(list(columns.items())[:_LINES_SHOWN])
        excerpts = tuple(filter(None, (self.excerpt(*spot) for spot in shown)))
        main = self.excerpt(spots[0][0])
        people = {label: sorted(set(who), key=lambda w: w.order) for label, who in parts.items()}
        groups = list(dict.fromkeys(w.group for who in people.values() for w in who if w.group))
        roles = (
            Role(label, tuple(w.local_id for w in who if w.local_id and w.group == groups[0]))
            for label, who in people.items()
        )
        return Fault(
            Finding(kind, main.line if main else None, message, remedy, excerpts),
            tuple(groups[:_GROUPS_KEPT]),
            tuple(role for role in roles if role.local_ids),
        )

    def argument(self, name: str) -> Target | None:
        for parameter, argument in self.launch.pairs():
            if parameter.name == name and isinstance(argument, Memory) and argument.image:
                return Target(name, "image", PIXEL_BYTES, argument.image.size)
            if parameter.name == name and parameter.type and parameter.is_pointer:
                size = parameter.type.dtype.itemsize
                return Target(name, parameter.space, size, (bytes_of(argument) // size,))
        return None


def declared(
    variable: Variable, line: int, nbytes: int = 0, expanded: Callable[[str], str] = str
) -> Target:
    """An array or a variable of the source. Its size, if known, tells what its text does not."""
    element = built_in_type(expanded(variable.type_name))
    size = 8 if variable.is_pointer else element.dtype.itemsize if element else 0
    extents = [_constant(expanded(extent)) for extent in variable.extents]
    if all(extents):
        size = nbytes // math.prod(extents) or size
    elif size and all(extents[1:]):
        extents[0] = nbytes // size // math.prod(extents[1:])
    known = tuple(extents) if all(extents) else ()
    return Target(variable.name, variable.space or "private", size, known, len(extents), line)


def _constant(text: str) -> int:
    """The value of integer arithmetic, or 0."""
    operations: dict[type, Callable[[int, int], int]] = {
        ast.Add: int.__add__,
        ast.Sub: int.__sub__,
        ast.Mult: int.__mul__,
        ast.Div: int.__floordiv__,
        ast.LShift: lambda a, b: a << min(b, 64),
    }

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return operations[type(node.op)](value(node.left), value(node.right))
        return int(ast.literal_eval(node))

    try:
        return max(value(ast.parse(text.strip(), mode="eval").body), 0)
    except (SyntaxError, ValueError, KeyError, TypeError, ArithmeticError):
        return 0
