"""Additions to a program that make Oclgrind report what it would pass over, or not give up.

A trap writes to a known bad address. It has no debug information of its own and is always
inlined, so the report carries the line that sprang it.
"""

import re

from clexplore.model.program import Program
from clexplore.source.ids import with_prelude

DIVISION, OUTSIDE_IMAGE = 0xD1, 0xD2
OPTIONS = (
    "-fsanitize=integer-divide-by-zero",
    "-fsanitize-minimal-runtime",
    "-fsanitize-recover=integer-divide-by-zero",
)
ARRIVAL = re.compile(r"\x01(\d+) (\d+) (\d+) (\d+)\n")
"""What `with_arrivals` prints: a barrier's line, and a local id."""

_INLINED = "__attribute__((nodebug, always_inline))"
_OTHER_IMAGES = re.compile(r"\bimage(?![23]d_t)\d\w+_t\b|read_write\b|write_imageh")

# The check for uninitialised values aborts on built-ins that return a result through a pointer.
_TWO_RESULTS = {
    "sincos": "*(out) = cos(v); sin(v);",
    "fract": "*(out) = floor(v); fmin(v - floor(v), (__typeof__(v))0x1.fffffep-1f);",
    "modf": "*(out) = trunc(v); v - trunc(v);",
}


def _trap(address: int) -> str:
    return f"*(volatile __global char *){address} = 0;"


def with_traps(program: Program) -> Program:
    """To be built with OPTIONS."""
    lines = [
        f"{_INLINED} void __ubsan_handle_divrem_overflow_minimal(void) {{ {_trap(DIVISION)} }}"
    ]
    if "write_image" in program.text and not _OTHER_IMAGES.search(program.text):
        for suffix, pixel in (("f", "float4"), ("i", "int4"), ("ui", "uint4")):
            lines += _guarded_writes(f"write_image{suffix}", pixel, "image3d_t" in program.text)
    return with_prelude(program, "\n".join(lines))


def _guarded_writes(name: str, pixel: str, has_3d: bool) -> list[str]:
    """Oclgrind lets a write beyond the end of a row land in the next one."""
    kinds = [("image2d_t", "int2", "xy"), ("image3d_t", "int4", "xyz")][: 1 + has_3d]
    return [
        *(["#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable"] if has_3d else []),
        *(
            f"{_INLINED} __attribute__((overloadable)) void clexplore_{name}"
            f"(write_only {image} image, {position} at, {pixel} value) {{ "
            f"if (any(at.{axes} < 0) || any(at.{axes} >= get_image_dim(image).{axes})) "
            f"{_trap(OUTSIDE_IMAGE)} else {name}(image, at, value); }}"
            for image, position, axes in kinds
        ),
        f"#define {name} clexplore_{name}",
    ]


def for_uninitialized(program: Program) -> Program:
    macros = [
        f"#define {name}(x, out) ({{ __auto_type v = (x); {body} }})"
        for name, body in _TWO_RESULTS.items()
        if re.search(rf"\b{name}\s*\(", program.text)
    ]
    return with_prelude(program, re.sub(r"\bv\b", "clexplore_v", "\n".join(macros)))


def with_arrivals(program: Program) -> Program:
    """Each work-item prints an ARRIVAL as it comes to a barrier."""
    ids = ", ".join(f"(int)get_local_id({d})" for d in range(3))
    arrival = rf'printf("\001%d %d %d %d\n", __LINE__, {ids})'
    return with_prelude(program, f"#undef barrier\n#define barrier(f) ({arrival}, barrier(f))")
