"""The current setting as a `%%clkernel` line, written from the table of options."""

import numbers
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from clexplore.engine import discovery
from clexplore.explorer.exploration import Exploration
from clexplore.model import wording
from clexplore.model.formula import Formula, expression
from clexplore.model.plan import OPTIONS, Option, Plan
from clexplore.model.point import Nth
from clexplore.planning.values import c_text


def magic_line(exploration: Exploration) -> str:
    plan, words = _settled(exploration), ["%%clkernel"]
    for name, option in OPTIONS.items():
        if plan.has(name):
            words += [
                f"{option.flag} {text}".strip() for text in _texts(option, getattr(plan, name))
            ]
    return " ".join(words)


def _settled(exploration: Exploration) -> Plan:
    """The plan with the controls' values in place of its choices."""
    plan, setting = exploration.plan, exploration.setting
    named = exploration.controls.named(setting.picks)

    def picked(name: str, given: Any) -> Any:
        if not isinstance(pick := named.get(name, given), Nth):
            return pick
        # A choice with no spelling of its own, such as an array, is taken from its list.
        return expression(f"({text})[{pick.index}]", "") if (text := _text(given)) else given

    own_shape = exploration.controls.sizes(setting).global_size[::-1]
    has_others = len(exploration.configuration().build().signatures) > 1
    return replace(
        plan,
        file=str(plan.source.folder / plan.source.file) if plan.source.folder else None,
        kernel=exploration.kernel_name if has_others else None,
        device=None if setting.device == discovery.select(None) else setting.device.label,
        global_size=setting.global_size,
        local_size=setting.local_size,
        pad=setting.pad,
        defines={name: picked(name, value) for name, value in plan.defines.items()},
        lets={name: picked(name, value) for name, value in plan.lets.items()},
        # A narrower range must not shrink the outputs, whose shape the kernel may count on.
        outs={n: s or own_shape for n, s in plan.outs.items()}
        if exploration.is_narrowed()
        else plan.outs,
        explore=False,
        where=(),
        keep_as=None,
        exercise=None,
    )


def _text(value: Any) -> str | None:
    """None for data given through the Python API, which has no spelling."""
    if isinstance(value, Formula):
        return None if value.is_function else value.text
    if isinstance(value, numbers.Integral):
        return c_text("", value)
    return repr(value) if isinstance(value, float | str | tuple) else None


def _texts(option: Option, value: Any) -> Iterator[str]:
    if option.kind == "switch":
        yield ""
    elif option.kind in ("names", "views"):
        yield from value
    elif option.kind in ("word", "folders", "build options"):
        words = [shlex.join(value)] if option.kind == "build options" else value
        yield from (w if w.isidentifier() else f'"{w}"' for w in map(str, _listed(words)))
    elif option.kind == "shape" and isinstance(value, tuple):
        yield wording.shape_option(value)
    elif option.kind in ("shape", "expression"):
        yield from filter(None, [_text(value)])
    else:
        for name, given in value.items() if isinstance(value, dict) else value:
            if text := _text(given):
                yield f"{name}={text}" if name else text
            elif option.kind == "outputs" or (option.kind == "macros" and given is None):
                yield name


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value
