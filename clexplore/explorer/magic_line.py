"""The current setting as a `%%clkernel` line, written from the table of options."""

import math
import numbers
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from clexplore.engine import discovery
from clexplore.explorer.choices import written_items
from clexplore.explorer.exploration import Exploration
from clexplore.model import wording
from clexplore.model.formula import Formula, expression
from clexplore.model.plan import OPTIONS, Option, Plan
from clexplore.model.point import Nth
from clexplore.planning.values import c_text
from clexplore.source.includes import split_build_options
from clexplore.views.blocks import Block, Message, Preformatted

_NO_SPELLING = "\0"
# A narrower range cannot give the whole answer, so a cell with these would fail.
_FOR_THE_WHOLE_RANGE = ("expect", "poison", "baseline")


def magic_line(exploration: Exploration) -> Iterator[Block]:
    if exploration.plan.function:
        yield from _call(exploration)
        return
    plan, words, unspelt = _settled(exploration), ["%%clkernel"], []
    given = [name for name, option in OPTIONS.items() if plan.has(name) and not option.for_sweeps]
    dropped = [name for name in given if name in _FOR_THE_WHOLE_RANGE and exploration.coverage()]
    for name in given:
        for text in () if name in dropped else _texts(OPTIONS[name], getattr(plan, name)):
            word = f"{OPTIONS[name].flag} {text}".strip()
            if _NO_SPELLING in word:
                unspelt.append(word.rstrip(f"{_NO_SPELLING}= "))
            else:
                words.append(word)
    yield Preformatted(" ".join(words))
    if dropped:
        flags = wording.listing(OPTIONS[name].flag for name in dropped)
        yield Message("note", f"Without {flags}, since this range is only a part of the whole.")
    if unspelt:
        yield Message("note", f"Add what came from Python: {wording.listing(unspelt)}.")


def _call(exploration: Exploration) -> Iterator[Block]:
    """A pipeline has no cell, so it gets the Python that runs this choice."""
    plan, words = _settled(exploration), ["args"]
    for field in ("defines", "lets"):
        chosen = {n: v for n, v in getattr(plan, field).items() if n not in plan.variables}
        texts = (f'"{name}": {_text(value)}' for name, value in chosen.items())
        if chosen:
            words.append(f"{OPTIONS[field].keyword}={{{', '.join(texts)}}}")
    if plan.device:
        words.append(f"device={plan.device!r}")
    yield Preformatted(
        f"{exploration.kernel_name}.run({', '.join(words)})".replace(_NO_SPELLING, "...")
    )
    yield Message("note", "Add your arguments, and any other options that you gave.")


def _settled(exploration: Exploration) -> Plan:
    """The plan with the controls' values in place of its choices."""
    plan, setting = exploration.plan, exploration.setting
    named = exploration.controls.named(setting.picks)

    def picked(name: str, given: Any) -> Any:
        if not isinstance(pick := named.get(name, given), Nth):
            return pick
        # A choice with no spelling of its own, such as an array, is taken from its list.
        if name in plan.lets and (items := written_items(given)):
            return expression(items[pick.index], "")
        if isinstance(given, Formula) and not given.is_function:
            return expression(f"({given.text})[{pick.index}]", "")
        return given[pick.index] if isinstance(given, list) else given

    def word(axis: str, usual: Any) -> Any:
        return picked(axis, plan.word_choices[axis]) if axis in plan.word_choices else usual

    return replace(
        plan,
        file=str(plan.source.folder / plan.source.file)
        if plan.source.folder and plan.source.file
        else None,
        kernel=word("kernel", exploration.kernel_name) if exploration.has_other_kernels else None,
        build_options=split_build_options(word("options", plan.build_options)),
        device=None if setting.device == discovery.select(None) else setting.device.label,
        global_size=setting.global_size,
        local_size=setting.local_size,
        pad=setting.pad,
        defines={name: picked(name, value) for name, value in plan.defines.items()},
        lets=_python_arguments(plan) | {n: picked(n, value) for n, value in plan.lets.items()},
        outs=exploration.controls.outs(setting),
        explore=False,
        at=exploration.step(exploration.point)
        if plan.inspect and not plan.has("watch")
        else plan.at,
        keep_as=None,
        exercise=None,
    )


def _python_arguments(plan: Plan) -> dict[str, Any]:
    """What a call gave by name, which a cell would look for among the notebook's variables."""
    words = set(re.findall(r"\w+", plan.source.text)) - {*plan.outs, *plan.args}
    return {} if plan.in_flags else {n: v for n, v in plan.variables.items() if n in words}


def _text(value: Any) -> str:
    if isinstance(value, Formula):
        return _NO_SPELLING if value.is_function else value.text
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, np.number | np.bool_):
        return f"np.{type(value).__name__}({_text(value.item())})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return c_text("", value)
    return repr(value) if isinstance(value, bool | float | complex | str | None) else _NO_SPELLING


def _macro(name: str, value: Any) -> str:
    if value is None:
        return name
    if "(" in name:  # Its value is C text, which the reader only takes out of its quotes.
        text = c_text(name, value)
        return f"{name}='{text}'" if '"' in text else f'{name}="{text}"'
    return f"{name}={_text(int(value) if isinstance(value, np.integer) else value)}"


def _texts(option: Option, value: Any) -> Iterator[str]:
    if option.kind == "switch":
        yield ""
    elif option.kind in ("names", "views"):
        yield from value
    elif option.kind == "pairs":
        yield from map(",".join, value)
    elif option.kind == "conditions":
        yield from map(_text, value)
    elif option.kind in ("word", "folders", "build options"):
        words = [shlex.join(value)] if option.kind == "build options" else value
        yield from (w if w.isidentifier() else f'"{w}"' for w in map(str, _listed(words)))
    elif option.kind == "shape" and isinstance(value, tuple):
        yield wording.shape_option(tuple(map(int, value)))
    elif option.kind in ("shape", "expression"):
        yield _text(value)
    elif option.kind == "macros":
        yield from (_macro(name, given) for name, given in value.items())
    else:
        for name, given in value.items() if isinstance(value, dict) else value:
            if option.kind == "outputs" and given is None:
                yield name
            else:
                yield f"{name}={_text(given)}" if name else _text(given)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value
