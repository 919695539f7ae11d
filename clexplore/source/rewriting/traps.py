"""Additions to a program that make Oclgrind report what it would pass over, or not give up.

A trap writes to a known bad address. It has no debug information of its own and is always
inlined, so the report carries the line that sprang it.
"""

import re
from dataclasses import replace

from tree_sitter import Node

from clexplore.model.program import Program
from clexplore.model.types import Number
from clexplore.source.names import NUMBERS
from clexplore.source.places import Places
from clexplore.source.rewriting.edits import Edits
from clexplore.source.rewriting.ids import with_prelude

DIVISION, OUTSIDE_IMAGE = 0xD1, 0xD2
OPTIONS = (
    "-fsanitize=integer-divide-by-zero",
    "-fsanitize-minimal-runtime",
    "-fsanitize-recover=integer-divide-by-zero",
)
ARRIVAL = re.compile(r"\x01(\d+) (\d+) (\d+) (\d+)\n")
"""What `with_arrivals` prints: a barrier's line, and a local id."""

_INLINED = "__attribute__((nodebug, always_inline))"
_OVERLOADED = f"{_INLINED} __attribute__((overloadable))"
_INTEGER_VECTOR = re.compile(r"(?:char|short|int|long)(?:2|3|4|8|16)(?!\d)")
_BEYOND = {
    axis: f"(uint)at.{axis} >= (uint)get_image_{extent}(image)"
    for axis, extent in zip("xyz", ("width", "height", "depth"), strict=True)
}
_OTHER_IMAGES = re.compile(r"\bimage(?![23]d_t)\d\w+_t\b|read_write\b|write_imageh")

# The check for uninitialised values aborts on built-ins that return a result through a pointer.
_TWO_RESULTS = {
    "sincos(x, out)": "*(out) = cos(v); sin(v);",
    "fract(x, out)": "*(out) = floor(v); fmin(v - floor(v), (__typeof__(v))0x1.fffffep-1f);",
    "modf(x, out)": "*(out) = trunc(v); v - trunc(v);",
    "frexp(x, out)": "__auto_type e = ilogb(v); e = e == FP_ILOGB0 ? e - e : e + 1; "
    "*(out) = e; ldexp(v, -e);",
    "lgamma_r(x, out)": "*(out) = tgamma(v) < 0 ? -1 : 1; lgamma(v);",
    "remquo(x, y, out)": "__typeof__(v) e = (y); *(out) = (int)rint(v / e); remainder(v, e);",
}


def _trap(address: int) -> str:
    return f"*(volatile __global char *){address} = 0;"


def with_traps(program: Program) -> Program:
    """To be built with OPTIONS."""
    lines = [
        f"{_INLINED} void __ubsan_handle_divrem_overflow_minimal(void) {{ {_trap(DIVISION)} }}"
    ]
    if _INTEGER_VECTOR.search(program.text) and (divisions := _vector_divisions(program.text)):
        lines += map(_guarded_divisor, NUMBERS)
        program = replace(program, text=_with_guarded_divisors(program.text, divisions))
    if "write_image" in program.text and not _OTHER_IMAGES.search(program.text):
        for suffix, pixel in (("f", "float4"), ("i", "int4"), ("ui", "uint4")):
            lines += _guarded_writes(f"write_image{suffix}", pixel, "image3d_t" in program.text)
    return with_prelude(program, "\n".join(lines))


def _vector_divisions(text: str) -> list[tuple[Node, Node]]:
    """Operators and divisors. The compiler's own check covers only scalars."""
    places = Places(text, "")
    return [
        (operator, divisor)
        for operator, divisor in places.divisions()
        if _INTEGER_VECTOR.search(places.spelling(divisor))
        or any(v.has_vectors and v.has_integers for v in places.named(divisor))
    ]


def _guarded_divisor(number: Number) -> str:
    is_checked = number.width > 1 and number.dtype.base.kind in "iu"
    lanes = " || ".join(f"!d.s{lane:x}" for lane in range(number.width))
    test = f"if ({lanes}) {_trap(DIVISION)}" if is_checked else ""
    return f"{_OVERLOADED} {number.name} clexplore_divisor({number.name} d) {{ {test} return d; }}"


def _with_guarded_divisors(text: str, divisions: list[tuple[Node, Node]]) -> str:
    def at(row: int, column: int) -> str:
        """Goes on in a fresh line, which counts as the old one with its columns."""
        return f"\n#line {row + 1}\n{' ' * column}"

    edits = Edits(text)
    for operator, divisor in divisions:
        opening = f"{at(*operator.start_point)}clexplore_divisor({at(*divisor.start_point)}"
        edits.wrap(divisor, opening, f"){at(*divisor.end_point)}")
    return edits.result()


def _guarded_writes(name: str, pixel: str, has_3d: bool) -> list[str]:
    """Oclgrind lets a write beyond the end of a row land in the next one."""
    kinds = [("image2d_t", "int2", "xy"), ("image3d_t", "int4", "xyz")][: 1 + has_3d]
    return [
        *(["#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable"] if has_3d else []),
        *(
            f"{_OVERLOADED} void clexplore_{name}"
            f"(write_only {image} image, {position} at, {pixel} value) {{ "
            f"if ({' || '.join(_BEYOND[axis] for axis in axes)}) "
            f"{_trap(OUTSIDE_IMAGE)} else {name}(image, at, value); }}"
            for image, position, axes in kinds
        ),
        f"#define {name} clexplore_{name}",
    ]


def for_uninitialized(program: Program) -> Program:
    macros = [
        f"#define {call} ({{ __auto_type v = (x); {body} }})"
        for call, body in _TWO_RESULTS.items()
        if re.search(rf"\b{call.partition('(')[0]}\s*\(", program.text)
    ]
    return with_prelude(program, re.sub(r"\b([ve])\b", r"clexplore_\1", "\n".join(macros)))


def with_arrivals(program: Program) -> Program:
    """Each work-item prints an ARRIVAL as it comes to a barrier."""
    ids = ", ".join(f"(int)get_local_id({d})" for d in range(3))
    arrival = rf'printf("\001%d %d %d %d\n", __LINE__, {ids})'
    return with_prelude(program, f"#undef barrier\n#define barrier(f) ({arrival}, barrier(f))")
