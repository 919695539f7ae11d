"""Replaces functions and constructors under every name that they have, and puts them back."""

import contextlib
import ctypes
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Wrap = Callable[[Any], Any]
"""Takes the original, and gives what stands in its place."""
_HAS_VECTORCALL = 1 << 11


class Patches:
    def __init__(self) -> None:
        self.missing: list[str] = []
        """What each hook that could not be set would have seen."""
        self._methods: list[tuple[type, str, Any]] = []
        self._globals: list[tuple[Any, Any]] = []
        self._shortcuts: list[tuple[ctypes.c_void_p, int | None]] = []

    def function(self, module: ModuleType, name: str, sees: str, wrap: Wrap) -> None:
        if original := getattr(module, name, None):
            self._globals.append((original, wrap(original)))
        else:
            self.missing.append(sees)

    def method(self, owner: type, name: str, sees: str, wrap: Wrap) -> None:
        if original := vars(owner).get(name):
            self._methods.append((owner, name, original))
            setattr(owner, name, wrap(original))
        else:
            self.missing.append(sees)

    def constructor(self, owner: type, sees: str, wrap: Wrap) -> None:
        self.method(owner, "__init__", sees, wrap)
        if (slot := _vectorcall_slot(owner)) is not None:
            self._shortcuts.append((slot, slot.value))
            slot.value = None
        if not _calls_init(owner):
            self.missing.append(sees)

    def is_held_elsewhere(self, name: str) -> bool:
        """Whether something other than a module refers to this original, and so gets past us.

        Call it after `apply`. Nobody holds most private functions, so those give the usual count.
        """
        if not hasattr(sys, "getrefcount"):
            return False
        counts = {
            pair[0].__name__: sys.getrefcount(pair[0])
            for pair in self._globals
            if "enqueue_" in pair[0].__name__
        }
        return counts.get(name, 0) > min(counts.values(), default=0)

    def apply(self) -> None:
        _rename({id(original): hook for original, hook in self._globals})

    def undo(self) -> None:
        _rename({id(hook): original for original, hook in self._globals})
        for owner, name, original in self._methods:
            setattr(owner, name, original)
        for slot, shortcut in self._shortcuts:
            slot.value = shortcut


def _vectorcall_slot(owner: type) -> ctypes.c_void_p | None:
    """Where a class keeps its shortcut to the `__init__` that it was compiled with.

    pyopencl's classes have one, and so ignore a new `__init__`. CPython documents that the pointer
    may be null, and then makes the ordinary call. A class in the real one's place would need no
    ctypes, but would change `type(x) is cl.Buffer` and miss the references made earlier.
    """
    meta = type(owner)
    if sys.implementation.name != "cpython" or not meta.__flags__ & _HAS_VECTORCALL:
        return None
    # ob_size, tp_name, tp_basicsize, tp_itemsize, tp_dealloc and tp_vectorcall_offset.
    head = (ctypes.c_ssize_t * 6).from_address(id(meta) + object.__basicsize__)
    is_as_expected = head[2:4] == [meta.__basicsize__, meta.__itemsize__]
    if not is_as_expected or not 0 < head[5] < meta.__basicsize__:
        return None
    return ctypes.c_void_p.from_address(id(owner) + head[5])


def _calls_init(owner: type) -> bool:
    hook, calls = vars(owner).get("__init__"), list[None]()

    def probe(*args: Any, **keywords: Any) -> None:
        calls.append(None)
        hook(*args, **keywords)  # type: ignore[misc]

    setattr(owner, "__init__", probe)  # noqa: B010
    try:
        with contextlib.suppress(TypeError):
            owner()
    finally:
        setattr(owner, "__init__", hook)  # noqa: B010
    return bool(calls)


def _rename(replacements: dict[int, Any]) -> None:
    """In every module, since `from pyopencl import ...` copies a name, also while recording."""
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and not name.startswith("clexplore."):
            # Not `vars`, which would load a lazy module.
            names = object.__getattribute__(module, "__dict__")
            if not replacements.keys().isdisjoint(map(id, list(names.values()))):
                found = [(key, id(value)) for key, value in list(names.items())]
                names.update({key: replacements[at] for key, at in found if at in replacements})
