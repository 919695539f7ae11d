"""Runs one row of a sweep by itself."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from clexplore.evaluation.evaluator import exclusive
from clexplore.evaluation.single import run_one
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.plan import OPTIONS, Plan
from clexplore.model.point import Point
from clexplore.model.run import Run
from clexplore.model.spelling import spelled
from clexplore.pipelines.functions import resolver_for
from clexplore.planning.keywords import with_keywords
from clexplore.planning.space import first_point
from clexplore.views.progress import terminal_progress

_AXES = {
    "global_size": "global",
    "local_size": "local",
    **{str(option.keyword): option.axis for option in OPTIONS.values() if option.axis},
}


def run_row(plan: Plan, point: Point, options: Mapping[str, Any]) -> Run:
    """An option replaces the row's own choice; dicts add to those of the sweep."""
    given = {name: value for name, value in options.items() if value is not None}
    wanted, blank = given.pop("progress", False), Plan(plan.source)
    dropped = [name for name, option in OPTIONS.items() if option.for_sweeps]
    usual = {
        name: getattr(blank, name) for name in (*dropped, "budget", "baseline", "fail_if_slower")
    }
    with spelled(in_flags=False), exclusive(), terminal_progress(wanted) as progress:
        new = with_keywords(replace(plan, **usual), given)
        new = replace(
            new,
            variables={**plan.variables, **new.variables},
            args={n: v for n, v in plan.args.items() if n not in new.variables} | dict(new.args),
            lets={**plan.lets, **new.lets},
        )
        replaced = {*given.get("defines", ()), *given.get("let", ()), *map(_AXES.get, given)}
        resolver, kept = resolver_for(new), point.only(*(set(point) - replaced))
        if opened := set(first_point(resolver, kept)) - set(kept):
            raise OptionError(
                f"{wording.listing(sorted(opened))} has choices, and a row is one configuration.",
                "Give one value. A shape is a tuple, not a list.",
            )
        return run_one(resolver.at(kept), progress)
