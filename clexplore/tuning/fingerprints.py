"""Names a trial by all that could change its time or its verdict, without building anything."""

import contextlib
import functools
import hashlib
import numbers
import re
import sys
import types
import zlib
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from clexplore.model.errors import Error
from clexplore.model.formula import Formula
from clexplore.model.plan import Plan
from clexplore.model.types import Array
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import MISSING
from clexplore.planning.space import first_point
from clexplore.source.cleaning import without_comments

_SWITCHES = ("pad", "cold", "poison", "check", "checker", "swap")
_NUMBERS = ("offset", "steps", "rtol", "atol", "timeout", "bytes", "flops")
_PLAIN = (numbers.Number, np.generic, np.dtype, str, bytes, range, slice, PurePath)
_DATA = (*_PLAIN, np.ndarray, list, tuple, dict)
_LONGEST_BY_VALUE, _DEEPEST = 16, 12
_LIBRARIES = (sys.prefix + "/lib", sys.base_prefix + "/lib", sys.base_prefix + "\\Lib")

_Parts = tuple[list[object], tuple[str, ...]]
"""What something is made of, and the names that it may read from modules among those."""


@dataclass(frozen=True)
class Fingerprint:
    key: str
    """Arrays count by type and shape, so that random data does not void a journal."""
    data: str
    """Of what the arrays hold."""


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


def parameter_words(configuration: Configuration) -> set[str]:
    """Every word that might name a kernel's parameter."""
    macros = " ".join(configuration.macros().values())
    return {*_outer_words(configuration.program().text), *re.findall(r"\w+", macros)}


@functools.lru_cache(maxsize=4)
def _outer_words(text: str) -> frozenset[str]:
    """Those in directives, and those outside all braces."""
    code, count = without_comments(text).replace("\\\n", " "), 1
    directives = re.findall(r"^\s*#.*", code, re.MULTILINE)
    while count:
        code, count = re.subn(r"\{[^{}]*\}", " ", code)
    return frozenset(re.findall(r"\w+", " ".join([code, *directives])))


class Fingerprints:
    """For the configurations of one plan."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str, list[Array]]] = {}
        self._checksums: dict[int, tuple[Array, int]] = {}

    def of(self, configuration: Configuration) -> Fingerprint:
        arrays: list[Array] = []
        described: list[object] = []
        try:
            for name, value in self._parts(configuration):
                described.append((name, self._described(value, arrays)))
        except Error as error:  # Its row is this error, whatever else there is.
            described.append(error.problem)
        self._checksums = {id(a): self._checksums.get(id(a)) or (a, _checksum(a)) for a in arrays}
        return Fingerprint(digest(described), digest([self._checksums[id(a)][1] for a in arrays]))

    def _parts(self, configuration: Configuration) -> Iterator[tuple[str, object]]:
        plan, scope = configuration.plan, configuration.scope
        yield "program", configuration.program().digest
        yield "kernel", configuration.kernel_name
        yield from ((name, getattr(plan, name)) for name in _SWITCHES)
        yield from ((name, scope.evaluate(getattr(plan, name))) for name in _NUMBERS)
        yield "global", plan.global_size is not None and configuration.global_size()
        yield "local", configuration.given_local_size()
        yield from ((name, scope.named(name)) for name in sorted(plan.lets))
        yield from ((name, scope.argument(name)) for name in sorted(plan.args))
        yield from ((name, scope.evaluate(plan.outs[name])) for name in sorted(plan.outs))
        for name, value in (*plan.expect, *((None, each) for each in plan.until)):
            yield f"expect {name}", value
            for read in value.names if isinstance(value, Formula) else ():
                if read not in plan.outs and (found := scope.lookup(read)) is not MISSING:
                    yield read, found
        if plan.function:
            yield "function", plan.function.call
            yield from sorted(plan.variables.items())
            return
        words = parameter_words(configuration) - {*plan.outs, *plan.args, *plan.lets}
        for name in sorted(words & plan.variables.keys()):
            if isinstance(plan.variables[name], _DATA):
                yield name, plan.variables[name]

    def _described(
        self, value: Any, arrays: list[Array], names: tuple[str, ...] = (), depth: int = 0
    ) -> object:
        """Something whose repr is the same in any process. Of a module, only `names` count."""
        inner = functools.partial(self._described, arrays=arrays, names=names, depth=depth + 1)
        if value is None or isinstance(value, _PLAIN):
            return value
        if depth > _DEEPEST or (isinstance(value, type) and not _is_users(value)):
            return getattr(value, "__qualname__", type(value).__name__)
        if isinstance(value, Formula):
            return inner(value.function) if value.function else value.text
        if isinstance(value, list | tuple) and len(value) > _LONGEST_BY_VALUE:
            with contextlib.suppress(ValueError):
                value = array if (array := np.asarray(value)).dtype != object else value
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return str(value.dtype), value.shape or repr(value)
        if isinstance(value, list | tuple):
            return [*map(inner, value)]
        if isinstance(value, Set):
            return sorted(repr(inner(each)) for each in value)
        if isinstance(value, Mapping):
            return [(inner(key), inner(item)) for key, item in value.items()]
        if isinstance(value, functools.partial):
            return inner([value.func, value.args, value.keywords])
        if isinstance(value, types.MethodType):
            return inner([value.__func__, value.__self__])
        if isinstance(value, staticmethod | classmethod):
            return inner(value.__func__)
        if isinstance(value, property):
            return inner(value.fget)
        if isinstance(value, types.FunctionType):
            return self._once(value, _function_parts, arrays, depth)
        if isinstance(value, type):
            return self._once(value, _class_parts, arrays, depth)
        if isinstance(value, types.SimpleNamespace) or _is_users(type(value)):
            return self._once(value, _object_parts, arrays, depth)
        own = getattr(value, "__dict__", {})
        if isinstance(plan := own.get("_plan"), Plan):  # A Kernel.
            resolver = Resolver(plan)
            return plan.kernel, resolver.at(first_point(resolver)).program().digest
        if isinstance(value, types.ModuleType) and _is_library(own.get("__file__")):
            return value.__name__
        wanted = (name for name in ("__wrapped__", *names) if name in own)
        return type(value).__name__, [(name, inner(own[name])) for name in wanted]

    def _once(
        self, value: object, parts_of: Callable[[Any], _Parts], arrays: list[Array], depth: int
    ) -> str:
        """As it was when first met: running a trial may change it, and it may refer to itself."""
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "", []
            (parts, names), own = parts_of(value), list[Array]()
            described = [self._described(each, own, names, depth + 1) for each in parts]
            self._seen[id(value)] = value, digest(described), own
        _, known, own = self._seen[id(value)]
        arrays += own
        return known


def _function_parts(function: types.FunctionType) -> _Parts:
    """Its code and all that it names."""
    if _is_library(function.__code__.co_filename):
        return [function.__qualname__], ()
    codes = list(_codes(function.__code__))
    names = tuple(dict.fromkeys(name for code in codes for name in code.co_names))
    reads = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            reads.append(cell.cell_contents)
    return [
        digest(*map(_text, codes)),
        *reads,
        function.__defaults__,
        function.__kwdefaults__,
    ], names


def _class_parts(cls: type) -> _Parts:
    """Python adds such names as __firstlineno__ and __slotnames__, which change no behaviour."""
    members = {n: v for n, v in vars(cls).items() if callable(v) or not n.startswith("__")}
    return [cls.__qualname__, cls.__bases__, members], ()


def _object_parts(value: object) -> _Parts:
    return [type(value), object.__getstate__(value)], ()


def _is_users(cls: type) -> bool:
    """A notebook's classes are in a module that has no file."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    is_ours = cls.__module__.partition(".")[0] == "clexplore"
    return cls.__module__ == "__main__" or not (is_ours or _is_library(file))


def _is_library(file: str | None) -> bool:
    return file is None or file.startswith(_LIBRARIES) or "site-packages" in file


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, types.CodeType) else ()


def _text(code: types.CodeType) -> object:
    """Without its file and lines, which change whenever a notebook's cell is run again."""
    constants = [
        sorted(map(repr, each)) if isinstance(each, frozenset) else each
        for each in code.co_consts
        if not isinstance(each, types.CodeType)
    ]
    return code.co_code, code.co_names, code.co_varnames, constants


def _checksum(array: Array) -> int:
    if array.dtype.hasobject:
        return 0
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
