"""Options that cannot stand together."""

from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.inspections import INSPECTIONS
from clexplore.model.plan import OPTIONS, Plan
from clexplore.model.spelling import spell

SEARCHES = ("exhaustive", "random", "model")
_EITHER_OR = {
    ("fail_if_slower", "no_launch"): "{0} judges a launch's time, and {1} forbids the launch.",
    ("fail_if_slower", "exercise"): "{1} grades the kernel itself, so {0} would judge nothing.",
    ("executor", "scheduler"): "{0} and {1} both say where to try the configurations.",
    ("explore", "slice_ms"): "the explorer launches in one piece, which {1} is meant to prevent.",
    ("explore", "no_launch"): "{0} launches the kernel, and {1} forbids it.",
    ("steps", "slice_ms"): "{1} is for one long launch, and {0} makes many.",
    ("steps", "exercise"): "{1} settles its own launches, so {0} cannot add more.",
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
    _check_loop(plan)
    _check_tuning(plan)
    return plan


def _check_tuning(plan: Plan) -> None:
    if plan.search not in (None, *SEARCHES):
        near = wording.did_you_mean(str(plan.search), SEARCHES)
        raise OptionError(
            f"there is no search {plan.search!r}.{near}",
            f"Give {spell('search')} as {wording.listing(SEARCHES, 'or')}.",
        )
    if plan.has("fail_if_slower") and not plan.has("baseline"):
        raise OptionError(
            f"{spell('fail_if_slower')} needs a result to compare with.",
            f"Add {spell('baseline', 'saved.json')}.",
        )
    for axis, choices in plan.word_choices.items():
        if not choices:
            raise OptionError(f"the choices for {axis} are empty. Give at least one.")
        if axis != "device" and not all(isinstance(each, str) for each in choices):
            raise OptionError(f"each of the choices for {axis} must be one string.")
        if axis in (*plan.lets, *plan.defines):
            raise OptionError(f"{axis} already names the choices of {axis}. Choose another name.")


def _check_loop(plan: Plan) -> None:
    for name, option in OPTIONS.items():
        if plan.function and option.for_kernels and plan.has(name):
            raise OptionError(
                f"{spell(name)} is for one kernel, and {plan.function.name} is a pipeline.",
                "Its function makes the arrays and the launches. To vary a size, make it a "
                f"parameter, and give that choices in {spell('lets')} or {spell('defines')}.",
            )
    for name in ("swap", "until"):
        if plan.has(name) and not plan.has("steps"):
            raise OptionError(f"{spell(name)} needs a loop.", f"Add {spell('steps', 100)}.")
    if plan.has("at") and not (plan.is_sequence and (plan.has("watch") or plan.inspect)):
        raise OptionError(
            f"{spell('at')} chooses the step of a loop or a pipeline to watch or inspect.",
            f"Use it with {spell('watch')} or {spell('inspect')} on a run of several steps.",
        )
    if plan.has("steps") and "step" not in (*plan.lets, *plan.defines):
        for name in OPTIONS.keys() - {"args", "lets", "until"}:
            values = (
                [value for _, value in plan.expect] if name == "expect" else [getattr(plan, name)]
            )
            if any("step" in plan.depends(value) for value in values):
                raise OptionError(
                    f"{spell(name)} uses step, which is only for arguments and {spell('until')}.",
                    "For launches that differ in more, write a function under @clexplore.pipeline.",
                )


def view_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in (*INSPECTIONS, "all"):
            near = wording.did_you_mean(name, INSPECTIONS)
            raise OptionError(
                f"{spell('inspect')} has no view {name!r}.{near}",
                f"Give {', '.join(INSPECTIONS)} or all.",
            )
    return INSPECTIONS if "all" in names else tuple(dict.fromkeys(names))


def swap_pair(names: tuple[str, ...]) -> tuple[str, str]:
    if len(names) != 2 or names[0] == names[1]:
        raise OptionError(
            f"{spell('swap')} takes two different parameters, not {', '.join(names) or 'none'}.",
            f"Write {spell('swap', 'u,next')}, and give it again for a further pair.",
        )
    return names[0], names[1]
