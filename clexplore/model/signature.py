"""A kernel's parameters and limits, as its device reports them."""

from dataclasses import dataclass
from typing import Literal

from clexplore.model.types import CType

AddressSpace = Literal["global", "constant", "local", "private"]
ParameterKind = Literal["value", "buffer", "local", "image", "sampler", "unsupported"]


@dataclass(frozen=True)
class Parameter:
    name: str
    spelling: str
    """The type as written, less qualifiers and the star: `real`, `struct Body`, `float[4]`."""
    space: AddressSpace
    is_pointer: bool
    read_only: bool = False
    write_only: bool = False
    """The kernel provably never reads it, so timed launches need not restore it."""
    type: CType | None = None
    """The value's type, or the element's for a pointer; None for images and samplers."""
    pixel: str = ""
    """For an image, the suffix of the functions that use it: `f`, `i`, `ui` or `h`."""

    @property
    def kind(self) -> ParameterKind:
        if self.spelling in ("image2d_t", "image3d_t"):
            return "image"
        if self.spelling == "sampler_t":
            return "sampler"
        if self.type is None:
            return "unsupported"
        if not self.is_pointer:
            return "value"
        return "local" if self.space == "local" else "buffer"

    @property
    def declaration(self) -> str:
        if self.kind == "image":
            access = "read_only" if self.read_only else "write_only"
            return f"{access} {self.spelling} {self.name}"
        if not self.is_pointer:
            return f"{self.spelling} {self.name}"
        const = "const " if self.read_only and self.space != "constant" else ""
        base, bracket, sizes = self.spelling.partition("[")
        declarator = f"(*{self.name}){bracket}{sizes}" if bracket else f"*{self.name}"
        return f"__{self.space} {const}{base} {declarator}"


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    max_group_size: int
    """The largest group that is worth trying."""
    reported_group_size: int
    """CL_KERNEL_WORK_GROUP_SIZE, which some drivers understate."""
    preferred_multiple: int
    required_local_size: tuple[int, ...] | None
    local_mem_bytes: int
    """Declared inside the kernel; `__local` arguments add to it."""
    private_mem_bytes: int

    @property
    def declaration(self) -> str:
        return f"{self.name}({', '.join(p.declaration for p in self.parameters)})"
