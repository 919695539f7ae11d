"""The current setting as a `%%clkernel` line."""

import shlex
from collections.abc import Iterator
from typing import Any

from clexplore.engine import discovery
from clexplore.explorer.exploration import Exploration
from clexplore.model import wording
from clexplore.planning.formula import Formula


def _text(value: Any) -> str | None:
    """None for data given through the Python API, which has no spelling."""
    if isinstance(value, Formula):
        return None if value.is_function else value.text
    return repr(value) if isinstance(value, int | float | str | tuple) else None


def magic_line(exploration: Exploration) -> str:
    return " ".join(["%%clkernel", *_options(exploration)])


def _options(exploration: Exploration) -> Iterator[str]:
    plan, setting = exploration.plan, exploration.setting
    named = exploration.controls.named(setting.picks)
    if plan.source.file and plan.source.folder:
        yield f'--file "{plan.source.folder / plan.source.file}"'
    if len(exploration.configuration().build.signatures) > 1:
        yield f"--kernel {exploration.kernel_name}"
    if setting.device != discovery.select(None):
        yield f'--device "{setting.device.label}"'
    yield f"--global {wording.shape_option(setting.global_size)}"
    yield f"--local {wording.shape_option(setting.local_size)}"
    yield from ["--pad"] * setting.pad + ["--cold"] * plan.cold
    own_shape = exploration.controls.sizes(setting).global_size[::-1]
    # A narrower range must not shrink the outputs, whose shape the kernel may count on.
    outs = {
        n: s or (own_shape if exploration.is_narrowed() else None) for n, s in plan.outs.items()
    }
    groups = {
        "-D": plan.defines,
        "--let": plan.lets,
        "--arg": plan.args,
        "--out": outs,
        "--expect": plan.expected,
    }
    for flag, values in groups.items():
        for name, value in values.items():
            text = _text(value)
            if flag in ("-D", "--let") and name in named:
                # A choice with no spelling of its own, such as an array, is taken from its list.
                text = _text(named[name]) or (text and f"({text})[{_pick(exploration, name)}]")
            if text:
                yield f"{flag} {name}={text}"
            elif flag == "--out":
                yield f"--out {name}"
    yield from (f"--expect {condition.text}" for condition in plan.conditions if _text(condition))
    for option in ("offset", "rtol", "atol", "repeat", "timeout", "bytes", "flops"):
        if text := _text(getattr(plan, option)):
            yield f"--{option} {text}"
    yield from (f'-I "{folder}"' for folder in plan.include_dirs)
    yield from [f'-o "{shlex.join(plan.build_options)}"'] * bool(plan.build_options)
    yield from (f"--show {name}" for name in plan.show)


def _pick(exploration: Exploration, name: str) -> int:
    return exploration.setting.picks[exploration.controls.names.index(name)]
