"""Which objects a piece of the user's Python could get at."""

import contextlib
import dis
import gc
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from clexplore.model.presentable import Presentable

_MOST_OBJECTS = 50_000
_DEAD_ENDS = (int, float, complex, str, np.generic, FrameType, CodeType, Presentable)
_LOOK_UP_BY_TEXT = {"globals", "eval", "exec"}

Named = tuple[str, Any]


def reachable(roots: list[Named], text: str) -> Iterator[Named]:
    """The objects that these hold or name, nearest first, each with a name that it goes by.

    Of a class or a module, only what `text` or a function on the way mentions is followed.
    """
    pending, seen, namespaces = list(roots), set(), []
    words = set(re.findall(r"\w+", text))
    for name, value in itertools.islice(pending, _MOST_OBJECTS):
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield name, value
        if isinstance(value, ModuleType | type):
            own = _own_attributes(value)
            namespaces.append(own)
            pending += (("", own[key]) for key in own if key in words or _is_operator(key, own))
        elif isinstance(value, FunctionType):
            mentioned = _mentioned(value.__code__)
            pending += (("", own[key]) for own in namespaces for key in mentioned & own.keys())
            words |= mentioned
            pending += _named_by(value, mentioned)
        elif not isinstance(value, _DEAD_ENDS):
            pending += (("", each) for each in _held(value) if not isinstance(each, _DEAD_ENDS))


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def _mentioned(code: CodeType) -> set[str]:
    texts = (each.argval for each in instructions(code) if isinstance(each.argval, str))
    return {word for text in texts for word in re.findall(r"\w+", text)}


def _is_operator(key: str, attributes: dict[str, Any]) -> bool:
    return key.startswith("__") and isinstance(attributes[key], FunctionType)


def _own_attributes(holder: ModuleType | type) -> dict[str, Any]:
    """None of a library's, which knows nothing of the user's arrays."""
    if isinstance(holder, ModuleType):
        return {} if _is_library(holder) else dict(vars(holder))
    bases = (b for b in reversed(holder.__mro__) if not _is_library(sys.modules.get(b.__module__)))
    return {key: value for base in bases for key, value in vars(base).items()}


def _is_library(module: ModuleType | None) -> bool:
    known = getattr(module, "__dict__", {})
    if str(known.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        return True
    return bool({"site-packages", "dist-packages"} & set(Path(known.get("__file__") or "").parts))


def _named_by(function: FunctionType, mentioned: set[str]) -> Iterator[Named]:
    code = function.__code__
    loaded = {each.argval for each in instructions(code) if each.opname == "LOAD_GLOBAL"}
    for name in sorted(mentioned if loaded & _LOOK_UP_BY_TEXT else loaded):
        if name in function.__globals__:
            yield name, function.__globals__[name]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents
    yield from (("", each) for each in (function.__defaults__, function.__kwdefaults__))


def _held(value: Any) -> list[Any]:
    """NumPy's objects do not tell the garbage collector what they hold."""
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype == object else []
    if isinstance(value, np.flatiter):
        return [value.base]
    if isinstance(value, memoryview):
        with contextlib.suppress(ValueError):  # It has been released.
            return [value.obj]
    return gc.get_referents(value)
