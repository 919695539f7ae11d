"""Puts a report in the user's terms: which work-item, which line, which element of which array."""

import ast
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from clexplore.analysis.faults.reports import Actor, Report, split_address
from clexplore.analysis.simulator import Simulation
from clexplore.model import wording
from clexplore.model.check import Fault, Role
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch, LocalMemory, Memory
from clexplore.model.ndrange import Shape
from clexplore.model.program import Excerpt, Program
from clexplore.model.signature import Parameter
from clexplore.model.types import built_in_type
from clexplore.source.places import Places, Variable

_GROUPS_KEPT, _LINES_SHOWN = 4096, 4


@dataclass(frozen=True)
class Who:
    group: Shape
    local_id: Shape | None
    global_id: Shape | None

    def __str__(self) -> str:
        return f"work-item {self.global_id}" if self.global_id else f"group {self.group}"

    @property
    def order(self) -> Shape:
        """Dimension 0 counts fastest."""
        return (self.global_id or (*(self.local_id or ()), *self.group))[::-1]


@dataclass(frozen=True)
class Sighting:
    """A report, with true ids."""

    report: Report
    who: tuple[Who, ...]
    """One for each of its actors."""
    parameter: Parameter | None
    """The buffer argument that its address is in, or nearest to."""

    @property
    def actor(self) -> Actor:
        return self.report.actors[0]

    @classmethod
    def of(
        cls, report: Report, simulation: Simulation, buffers: Mapping[int, Parameter]
    ) -> "Sighting":
        def who(actor: Actor) -> Who:
            group, local_id = actor.group or (0, 0, 0), actor.local_id
            if local_id is None:
                return Who(simulation.true_group(group), None, None)
            global_id = simulation.true_id(group, local_id)
            return Who(simulation.true_group(group), local_id[: len(global_id)], global_id)

        number, _ = split_address(report.address, report.space)
        parameter = buffers.get(number) if report.space == "global" else None
        return cls(report, tuple(map(who, report.actors)), parameter)


@dataclass(frozen=True)
class Target:
    """An array, as far as it is known."""

    name: str
    space: str
    element_bytes: int = 0
    extents: tuple[int, ...] = ()
    rank: int = 1

    @property
    def label(self) -> str:
        return f"`{self.name}`" if self.name else f"an array in {self.space} memory"

    def element(self, offset: int) -> str:
        """Such as `tile[3][7]`."""
        if not self.name or not self.element_bytes or (self.rank > 1 and not self.extents):
            return self.label
        index, inner = offset // self.element_bytes, ""
        for extent in reversed(self.extents[1:]):
            index, inner = index // extent, f"[{index % extent}]{inner}"
        return f"`{self.name}[{index}]{inner}`" if self.rank else self.label


class Locator:
    def __init__(self, launch: Launch, live: Program) -> None:
        self.launch, self._live = launch, live
        self.is_exact = False
        """Every group ran, so counts are the launch's own."""
        self._in_source = cache(self._find_in_source)
        self.unset_behind = cache(self._find_unset)

    @cached_property
    def places(self) -> Places:
        return Places(self._live.text, self.launch.signature.name)

    @cached_property
    def has_images(self) -> bool:
        return any(memory.image for memory in self.launch.memories())

    def _find_unset(self, line: int, column: int) -> list[Variable]:
        found = self.places.unset_behind(line, column)
        # Oclgrind takes what image functions return to be unset, at random.
        return [v for v in found if not self.has_images or self.places.is_never_assigned(v)]

    def excerpt(self, line: int, column: int = 0) -> Excerpt | None:
        return self.launch.program.excerpt(line, column or None)

    def place(self, line: int) -> str:
        excerpt = self.excerpt(line)
        return excerpt.place if excerpt else "the kernel"

    def target(self, sighting: Sighting) -> Target:
        report, parameter = sighting.report, sighting.parameter
        found = (self._in_source(a.line, a.column, report.space) for a in report.actors)
        named = next(filter(None, found), Target("", report.space or "some"))
        if parameter is None:
            return named
        # The address is sure, but one array may be passed under several names.
        names = self.names_of(parameter)
        return self._argument(named.name if named.name in names else parameter.name) or named

    def names_of(self, parameter: Parameter) -> list[str]:
        """The parameters that were given the same array as this one, itself included."""
        return next(names for names in self._names_of_memories if parameter.name in names)

    @cached_property
    def _names_of_memories(self) -> list[list[str]]:
        return [[each.name for each in shared] for shared in self.launch.memories().values()]

    @property
    def at_least(self) -> str:
        return "" if self.is_exact else "at least "

    def headcount(self, who: Iterable[Who]) -> str:
        """Such as `24 work-items do this, the first is (1000,)`."""
        people = set(who)
        first = min(people, key=lambda each: each.order)
        if len(people) == 1:
            return f"{first} does this"
        count = wording.count(len(people), "work-item" if first.global_id else "group")
        return f"{self.at_least}{count} do this, the first is {first.global_id or first.group}"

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
        groups = list(dict.fromkeys(each.group for who in people.values() for each in who))
        roles = (
            Role(label, tuple(w.local_id for w in who if w.local_id and w.group == groups[0]))
            for label, who in people.items()
        )
        return Fault(
            Finding(kind, main.line if main else None, message, remedy, excerpts),
            tuple(groups[:_GROUPS_KEPT]),
            tuple(role for role in roles if role.local_ids),
        )

    def _argument(self, name: str) -> Target | None:
        for parameter, argument in self.launch.pairs():
            if parameter.name == name and parameter.type and parameter.is_pointer:
                size = parameter.type.dtype.itemsize
                nbytes = argument.nbytes if isinstance(argument, LocalMemory) else 0
                nbytes = argument.data.nbytes if isinstance(argument, Memory) else nbytes
                return Target(name, parameter.space, size, (nbytes // size,))
        return None

    def _find_in_source(self, line: int, column: int, space: str) -> Target | None:
        variable = self.places.array_at(line, column, space)
        if variable is None:
            return None
        if self.places.is_argument(variable):
            return self._argument(variable.name)
        if variable.is_pointer:
            return Target(variable.name, variable.space)
        return self._declared(variable)

    def _declared(self, variable: Variable) -> Target:
        element = built_in_type(self._expanded(variable.type_name))
        extents = tuple(_constant(self._expanded(extent)) for extent in variable.extents)
        return Target(
            variable.name,
            variable.space,
            element.dtype.itemsize if element else 0,
            extents if all(extents) else (),
            len(extents),
        )

    def _expanded(self, text: str) -> str:
        given = (option[2:].partition("=") for option in self._live.options if option[:2] == "-D")
        macros = {**{name: value for name, _, value in given}, **self.places.macros}
        macros |= self.places.typedefs
        for _ in range(6):
            text = re.sub(r"\b[A-Za-z_]\w*", lambda m: macros.get(m[0], m[0]), text[:200])
        return text.strip()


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
        return max(value(ast.parse(text, mode="eval").body), 0)
    except (SyntaxError, ValueError, KeyError, TypeError, ArithmeticError):
        return 0


def clusters(
    sightings: Iterable[Sighting], links: Callable[[Sighting], Iterable[Hashable]]
) -> list[list[Sighting]]:
    """Those that share any link, directly or through others, taken as one bug. Order is kept."""
    leaders: dict[Hashable, Hashable] = {}

    def leader(link: Hashable) -> Hashable:
        while (above := leaders.setdefault(link, link)) != link:
            leaders[link] = link = leaders[above]
        return link

    linked = [(sighting, list(links(sighting))) for sighting in sightings]
    for _, (first, *others) in linked:
        for other in others:
            leaders[leader(other)] = leader(first)
    found: dict[Hashable, list[Sighting]] = {}
    for sighting, own in linked:
        found.setdefault(leader(own[0]), []).append(sighting)
    return list(found.values())
