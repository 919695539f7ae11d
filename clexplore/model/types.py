"""OpenCL C types, with the memory layout that the device's compiler gives them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SCALARS = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}
VECTOR_WIDTHS = (2, 3, 4, 8, 16)
_BUILT_IN = re.compile(rf"({'|'.join(SCALARS)})({'|'.join(map(str, VECTOR_WIDTHS))})?")


@dataclass(frozen=True)
class Number:
    """A scalar, an enum or a vector."""

    scalar: str
    width: int = 1
    enumerators: tuple[tuple[str, int], ...] = ()

    @property
    def name(self) -> str:
        return self.scalar if self.width == 1 else f"{self.scalar}{self.width}"

    @property
    def lanes(self) -> int:
        """Components in memory: a 3-vector takes the room of four."""
        return 4 if self.width == 3 else self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        base = np.dtype(SCALARS[self.scalar])
        return base if self.width == 1 else np.dtype((base, (self.lanes,)))


@dataclass(frozen=True)
class FixedArray:
    element: "CType"
    length: int

    @property
    def name(self) -> str:
        base, bracket, inner = self.element.name.partition("[")
        return f"{base}[{self.length}]{bracket}{inner}"

    @property
    def dtype(self) -> np.dtype[Any]:
        inner = self.element.dtype
        return np.dtype((inner.base, (self.length, *inner.shape)))


@dataclass(frozen=True)
class Field:
    name: str
    type: "CType"
    offset: int


@dataclass(frozen=True)
class Struct:
    name: str
    size: int
    fields: tuple[Field, ...]

    @property
    def is_union(self) -> bool:
        return len({member.offset for member in self.fields}) < len(self.fields)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(
            {
                "names": [member.name for member in self.fields],
                "formats": [member.type.dtype for member in self.fields],
                "offsets": [member.offset for member in self.fields],
                "itemsize": self.size,
            }
        )


@dataclass(frozen=True)
class Opaque:
    """Bytes whose inner layout is unknown: `void`, or a type that only a macro spells out."""

    name: str
    size: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("uint8") if self.size == 1 else np.dtype(("uint8", (self.size,)))


CType = Number | FixedArray | Struct | Opaque


def built_in_type(spelling: str) -> CType | None:
    """The type that this spelling names in every program, or None if it must be probed."""
    if spelling == "void":
        return Opaque("void", 1)
    words = spelling.removeprefix("atomic_").split()
    prefix = "u" if "unsigned" in words else ""
    words = [word for word in words if word not in ("signed", "unsigned")] or ["int"]
    if words[1:] == ["int"]:
        words.pop()
    match = _BUILT_IN.fullmatch(prefix + " ".join(words))
    return Number(match[1], int(match[2] or 1)) if match else None
