"""Options that cannot stand together."""

from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.inspections import INSPECTIONS
from clexplore.model.plan import Plan
from clexplore.model.spelling import spell

_EITHER_OR = {
    ("explore", "slice_ms"): "the explorer launches in one piece, which {1} is meant to prevent.",
    ("explore", "no_launch"): "{0} launches the kernel, and {1} forbids it.",
}


def check_conflicts(plan: Plan) -> Plan:
    for name in (*plan.lets, *plan.defines):
        if name in ("global", "local"):
            raise OptionError(f"{name} is a word of OpenCL C. Choose another name.")
    for first, second in (("lets", "defines"), ("args", "outs")):
        for name in getattr(plan, first).keys() & getattr(plan, second).keys():
            raise OptionError(
                f"{name} is given by both {spell(first)} and {spell(second)}. Keep one."
            )
    for pair, problem in _EITHER_OR.items():
        if all(map(plan.has, pair)):
            raise OptionError(problem.format(*map(spell, pair)), "Keep one.")
    if plan.has("slice_ms") and "timeline" in plan.inspect:
        raise OptionError(
            f"the timeline runs the launch in one piece, which {spell('slice_ms')} is to avoid.",
            "Drop one of them, or inspect only the other views.",
        )
    return plan


def view_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in (*INSPECTIONS, "all"):
            near = wording.did_you_mean(name, INSPECTIONS)
            raise OptionError(
                f"{spell('inspect')} has no view {name!r}.{near}",
                f"Give {', '.join(INSPECTIONS)} or all.",
            )
    return INSPECTIONS if "all" in names else tuple(dict.fromkeys(names))
