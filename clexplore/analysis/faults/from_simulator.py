"""Puts Oclgrind's reports in the user's terms. It gives only lines, columns and addresses."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from clexplore.analysis.faults import reports
from clexplore.analysis.faults.locating import Locator, declared
from clexplore.analysis.faults.reports import Report, split_address
from clexplore.analysis.faults.sightings import Actor, Sighting, Target, Who
from clexplore.analysis.simulator import Simulation
from clexplore.model.signature import Parameter
from clexplore.source.rewriting import traps

_PEEK_LINES = 8
_UNSET = "a value that was never set"


class Translator:
    def __init__(self, locator: Locator) -> None:
        self._locator, self._places = locator, locator.places
        self._has_images = any(memory.image for memory in locator.launch.memories())
        self._in_source = cache(self._find_in_source)
        self._suspects = cache(self._find_suspects)

    def sighting(
        self, report: Report, simulation: Simulation, buffers: Mapping[int, Parameter]
    ) -> Sighting | None:
        """None for a report that is no fault."""
        actors = tuple(_actor(each, simulation) for each in report.actors)
        number, offset = split_address(report.address, report.space)
        parameter = buffers.get(number) if report.space == "global" else None
        seen = Sighting("other", actors, self._target(report, parameter), offset, report.size)
        line, column = actors[0].line, actors[0].column
        match report.kind:
            case "access" if report.address == traps.DIVISION:
                return replace(seen, kind="division", text=self._places.division_at(line, column))
            case "access" if report.address == traps.OUTSIDE_IMAGE:
                images = [p for p in self._locator.launch.signature.parameters if p.kind == "image"]
                names = [image.name for image in images if not image.read_only]
                target = Target(names[0] if len(names) == 1 else "", "global")
                return Sighting("image", (replace(actors[0], writes=True),), target)
            case "access":
                actor = replace(actors[0], writes=report.writes or report.actors[0].is_atomic)
                return replace(seen, kind="outside" if number else "null", actors=(actor,))
            case "index":
                access = self._places.access_at(line, column)
                text = self._places.spelling(access) if access else ""
                return replace(seen, kind="index", offset=report.index, text=text)
            case "misaligned":
                return replace(seen, kind="misaligned")
            case "race":
                is_between = actors[0].who.group != actors[1].who.group
                race = replace(seen, kind="race", is_between_groups=is_between)
                return None if _is_peek(report) else race
            case "divergence" if "without waiting" in report.headline:
                return Sighting("unwaited", actors)
            case "divergence" if "async" in report.headline:
                return Sighting("disagreement", actors)
            case "divergence":
                first = min(actors, key=lambda actor: actor.line)
                cause = self._places.cause_of_divergence(first.line, first.column)
                return Sighting("divergence", actors, arrived=report.arrived, cause=cause)
            case "uninitialized":
                return self._unset(report, seen)
        return replace(seen, text=report.headline)

    def _unset(self, report: Report, seen: Sighting) -> Sighting | None:
        suspects = self._suspects(seen.actor.line, seen.actor.column)
        # Putting such a value into local memory does no harm unless something then uses it.
        if "written to local" in report.headline or (self._has_images and not suspects):
            return None
        if "written to" in report.headline:
            text = f"writes {_UNSET} to {seen.target.element(seen.offset)}"
        elif built_in := report.actors[0].built_in:
            text = f"passes {_UNSET} to `{built_in}`"
        elif report.headline.startswith("Controlflow"):
            text = f"takes a branch that depends on {_UNSET}"
        else:
            text = f"works out an index from {_UNSET}"
        return replace(seen, kind="unset", text=text, suspects=suspects)

    def _find_suspects(self, line: int, column: int) -> tuple[Target, ...]:
        found = self._places.unset_behind(line, column)
        certain = [variable for variable in found if self._places.is_never_assigned(variable)]
        # Oclgrind takes what image functions return to be unset, at random.
        likely = certain if certain or self._has_images else found
        return tuple(Target(v.name, v.space or "private", line=v.line) for v in likely)

    def _target(self, report: Report, parameter: Parameter | None) -> Target:
        found = (self._in_source(a.line, a.column, report.space) for a in report.actors)
        named = next(filter(None, found), Target("", report.space or "some"))
        if parameter is None:
            return named
        # The address is sure, but one array may be passed under several names.
        names = self._locator.names_of(Target(parameter.name))
        return (
            self._locator.argument(named.name if named.name in names else parameter.name) or named
        )

    def _find_in_source(self, line: int, column: int, space: str) -> Target | None:
        variable = self._places.array_at(line, column, space)
        if variable is None:
            return None
        if self._places.is_argument(variable):
            return self._locator.argument(variable.name)
        if variable.is_pointer:
            return Target(variable.name, variable.space or "private", line=variable.line)
        return declared(variable, variable.line, expanded=self._expanded)

    def _expanded(self, text: str) -> str:
        options = self._locator.live.options
        given = (option[2:].partition("=") for option in options if option[:2] == "-D")
        macros = {**{name: value for name, _, value in given}, **self._places.macros}
        for _ in range(6):
            text = re.sub(r"\b[A-Za-z_]\w*", lambda m: macros.get(m[0], m[0]), text[:200])
        return text.strip()


def _actor(actor: reports.Actor, simulation: Simulation) -> Actor:
    """With true ids."""
    group, local_id = actor.group or (0, 0, 0), actor.local_id
    who = Who(simulation.true_group(group))
    if local_id is not None:
        global_id = simulation.true_id(group, local_id)
        who = Who(who.group, local_id[: len(global_id)], global_id)
    return Actor(who, actor.line, actor.column, actor.writes)


def _is_peek(race: Report) -> bool:
    """A plain read just before an atomic that tests the value again: a stale one does no harm."""
    writing, other = sorted(race.actors[:2], key=lambda actor: not actor.writes)
    tests_again = re.match(r"atom\w*(cmpxchg|compare_exchange|min|max)", writing.built_in)
    return bool(tests_again) and not other.writes and 0 <= writing.line - other.line <= _PEEK_LINES
