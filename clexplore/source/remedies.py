"""What to do about a compiler's error or warning: one table of pattern and advice."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from clexplore.model.device import Device
from clexplore.model.program import Excerpt
from clexplore.model.spelling import spell

NO_RECURSION = "Write it as a loop, with a private array as its stack if it needs one."
FLATTEN = (
    "The source is nested too deeply for the compiler. Keep parts of a long expression in "
    "variables, and make a long chain of else-if a switch or a table."
)

# NVIDIA's compiler leaves an unknown function to its linker, whose message has no quotes here.
_UNDECLARED = (
    r"(?:(?:undeclared identifier|unknown type name|implicit declaration of function) '"
    r"|the function (?=\w+ is called but never))"
)
_NO_OVERLOAD = r"(?:call to|no matching function for call to) '(?:_cl_)?"
_NOT_FOUND = r"cannot find the include file "
_C_HEADERS = (
    r"c?(?:stdio|stdlib|math|string|time|assert|ctype|stddef|stdint|stdbool|limits|float)(?:\.h)?"
    r"|iostream|vector|algorithm"
)
_MATHS = (
    r"a?(?:sin|cos|tan)h?|atan2|exp2?|expm1|log(?:2|10|1p)?|pow|r?sqrt|cbrt|hypot|fabs|floor|ceil"
    r"|round|rint|trunc|fmod|fmin|fmax|fma|erfc?"
)
_FLOAT_ATOMIC = (
    "Atomic functions take a __global or __local int or uint. To add v to the float at p, loop: "
    "`uint old; do { old = as_uint(*(volatile __global float *)p); } while (atomic_cmpxchg("
    "(volatile __global uint *)p, old, as_uint(as_float(old) + v)) != old);` For another "
    "operation, such as fmax, put it in place of the sum."
)
_BUILT_IN = r"(?:u?(?:char|short|int|long)|float|double)"
_INTEGERS = {"8": "char", "16": "short", "32": "int", "64": "long"}


@dataclass(frozen=True)
class Remedy:
    name: str
    pattern: str
    """Searched for in the compiler's message, a line break, and the line of source."""
    advice: str | Callable[[re.Match[str]], str]
    applies: Callable[[Device], bool] = lambda _: True


def _has(extension: str) -> Callable[[Device], bool]:
    return lambda device: extension in device.extensions


def _lacks(extension: str) -> Callable[[Device], bool]:
    return lambda device: extension not in device.extensions


REMEDIES = (
    Remedy(
        "options",
        r"\n\s*(--[a-z]{2,}\b.*|-[DIo] .*)",
        lambda found: f"This line holds options. Start it with //%, as in `//% {found[1]}`",
    ),
    Remedy(
        "string literals",
        r"(?:expected identifier|program scope variable).*\n"
        r'(?:(?:\s*|.*char.*=\s*)".*(?:\\n|kernel)|.*char\s*(?:\*\s*\w+|\w+\[\])\s*=\s*\\?$)',
        "This is source inside a host program's strings. Give the OpenCL C itself: remove the "
        "quotes and the \\n around each line.",
    ),
    Remedy(
        "C library",
        rf"{_NOT_FOUND}({_C_HEADERS})\n",
        lambda found: (
            f"Remove this line: there is no C library on a device, and so no {found[1]}. "
            "printf and the maths functions are built in."
        ),
    ),
    Remedy(
        "host header",
        rf"{_NOT_FOUND}(?:CL|OpenCL)/",
        "Remove this line: that header is for the host program, and a kernel needs none.",
    ),
    Remedy(
        "header",
        _NOT_FOUND,
        lambda _: f"Name its folder with {spell('include_dirs', 'DIR')}.",
    ),
    Remedy(
        "rand",
        rf"{_UNDECLARED}(?:s?rand(?:om)?|drand48|RAND_MAX)[' ]",
        "OpenCL C has no random numbers. Pass an array of them from NumPy, or hash the id: "
        "`uint r = (get_global_id(0) + 1) * 2654435761u; r ^= r >> 15; r *= 2246822519u; "
        "r ^= r >> 13;`",
    ),
    Remedy(
        "malloc",
        rf"{_UNDECLARED}(?:malloc|calloc|free|new)[' ]",
        "A kernel cannot allocate. Use an array of fixed size, or pass a __global buffer.",
    ),
    Remedy(
        "C memory",
        rf"{_UNDECLARED}(mem(?:cpy|set|move|cmp)|str(?:len|cpy|cmp))[' ]",
        lambda found: f"There is no C library on a device, and so no {found[1]}. Write a loop.",
    ),
    Remedy(
        "assert",
        rf"{_UNDECLARED}(assert|exit|abort)[' ]",
        "A kernel cannot stop its launch. Print what is wrong and return: "
        '`if (!(n > 0)) { printf("n is %d\\n", n); return; }`',
    ),
    Remedy(
        "host type",
        rf"{_UNDECLARED}cl_({_BUILT_IN}\d*)[' ]",
        lambda found: f"That is the host's name for the type. Write `{found[1]}`.",
    ),
    Remedy(
        "CUDA atomic",
        rf"{_UNDECLARED}atomic(Add|Sub|Min|Max|And|Or|Xor)[' ]",
        lambda found: f"That is CUDA's name. Write `atomic_{found[1].lower()}`.",
    ),
    Remedy(
        "constructor",
        rf"(?:{_UNDECLARED}make_|expected expression).*\n.*?\b(?:make_)?({_BUILT_IN}\d*)\s*\(",
        lambda found: f"There are no constructors. Put the type in brackets: `({found[1]})(`...).",
    ),
    Remedy(
        "C function",
        rf"{_UNDECLARED}({_MATHS})f[' ]",
        lambda found: f"Write `{found[1]}`: one name serves float and double.",
    ),
    Remedy(
        "C type",
        rf"{_UNDECLARED}(u?)int(8|16|32|64)_t[' ]",
        lambda found: (
            f"Write `{found[1]}{_INTEGERS[found[2]]}`: it has {found[2]} bits everywhere."
        ),
    ),
    Remedy(
        "macro",
        rf"{_UNDECLARED}(?!CLK?_)([A-Z][A-Z\d_]*)[' ]",
        lambda found: f"If {found[1]} is a macro, define it: {spell('defines', ..., found[1])}",
    ),
    Remedy(
        "bool parameter",
        r"(?=.*(?:kernel parameter|cannot have argument whose type)).*[Bb]ool",
        "Use int or uchar: the size of bool differs between devices.",
    ),
    Remedy(
        "size_t parameter",
        r"(?=.*(?:kernel parameter|cannot have argument whose type)).*(?:size|ptrdiff|intptr)_t",
        "Use uint or ulong: the size of this type differs between devices.",
    ),
    Remedy(
        "pointer to a pointer",
        r"(?:pointer arguments to kernel functions must|pointer to a pointer).*\n.*\*\s*\*",
        "A kernel takes flat arrays. Use one __global pointer, and the index row * width + column.",
    ),
    Remedy(
        "pointer parameter",
        "pointer arguments to kernel functions must",
        "Write __global before the parameter's type.",
    ),
    Remedy(
        "helper's pointer",
        r"passing '(?:const )?(__global|__local|__constant).*changes address space",
        lambda found: f"Write `{found[1]}` before the type of the helper's parameter.",
    ),
    Remedy(
        "pointer variable",
        r"(?:initializing .* of type|assigning) '(?:const )?(__global|__local|__constant)"
        r".*changes address space",
        lambda found: f"Write `{found[1]}` before the type of the pointer that takes this value.",
    ),
    Remedy(
        "function pointer",
        "pointers to functions are not allowed|taking address of function",
        "Call the function by its name. Choose among several with a switch or a macro.",
    ),
    Remedy(
        "static variable",
        "in function scope cannot be declared static",
        "Remove `static`. To keep a value from one launch to the next, pass a __global buffer.",
    ),
    Remedy(
        "returned value",
        "kernel must have void return type",
        "Make it void, and store the result through a __global pointer.",
    ),
    Remedy(
        "vector format",
        r"\A.*format.*\n.*%([-+ #0-9.]*v\d+)([fFeEgGaAdiuxXo])",
        lambda found: (
            f"A vector's format needs the size of its elements: write `%{found[1]}hl{found[2]}` "
            "for 32 bits, or l, h or hh in place of hl for 64, 16 or 8."
        ),
    ),
    Remedy(
        "scalar format",
        r"format specifies type.*has type '(float|u?int)(\d+)'",
        lambda found: f"For this vector, write `%v{found[2]}hl{found[1][0].replace('i', 'd')}`.",
    ),
    Remedy(
        "no double",
        r"\A.*double",
        "This device has no double precision. Use float, and write constants as 1.0f.",
        _lacks("cl_khr_fp64"),
    ),
    Remedy(
        "half",
        r"\A(?=.*half).*(?:not allowed|requires|cannot)",
        "Add this line first: #pragma OPENCL EXTENSION cl_khr_fp16 : enable",
        _has("cl_khr_fp16"),
    ),
    Remedy(
        "no half",
        r"\A(?=.*half).*(?:not allowed|requires|cannot)",
        "This device can only store half. Use a half pointer with vload_half, vstore_half.",
    ),
    Remedy(
        "long atomic",
        rf"{_NO_OVERLOAD}atomic_(add|sub|inc|dec|xchg|cmpxchg)'.*\n.*\bu?long\b",
        lambda found: f"For 64-bit integers, write `atom_{found[1]}`.",
        _has("cl_khr_int64_base_atomics"),
    ),
    Remedy(
        "float atomic",
        rf"{_NO_OVERLOAD}atom\w+'",
        _FLOAT_ATOMIC,
    ),
    Remedy(
        "abs",
        rf"{_NO_OVERLOAD}abs'",
        "abs is for integers. For float and double, write `fabs`.",
    ),
    Remedy(
        "mixed arguments",
        rf"{_NO_OVERLOAD}(min|max|clamp)'",
        lambda found: f"Give the arguments of {found[1]} one type: cast one, or write 0.0f for 0.",
    ),
    Remedy(
        "integer argument",
        rf"{_NO_OVERLOAD}({_MATHS})' is ambiguous",
        lambda found: f"{found[1]} takes real numbers of one type. Cast each with (float).",
    ),
    Remedy(
        "float remainder",
        r"invalid operands.*(?:float|double).*\n.*%",
        "% is for integers. For float and double, write fmod(a, b).",
    ),
    Remedy(
        "vector cast",
        r"invalid conversion between ext-vector type '(\w+)'",
        lambda found: f"A vector cannot be cast. Write `convert_{found[1]}`(...).",
    ),
    Remedy(
        "local in a helper",
        r"non-kernel function variable cannot be declared in (?:__)?local",
        "Declare it in the kernel, and pass it to the helper as a __local pointer.",
    ),
    Remedy(
        "local in a block",
        "only be declared in the outermost scope",
        "Move the declaration to the top of the kernel.",
    ),
    Remedy(
        "local initialiser",
        "local' variable cannot have an initializer",
        "Declare it bare, let one work-item assign it, and put a barrier after that.",
    ),
    Remedy(
        "local of run-time size",
        r"variable length array.*\n.*\b(?:__)?local\s+([\w ]+?)\s+(\w+)\s*\[",
        lambda found: (
            f"Make it a parameter, `__local {found[1]} *{found[2]}`, and give its count of "
            f"elements with {spell('args', ..., found[2])}. Or make the size a macro."
        ),
    ),
    Remedy(
        "array of run-time size",
        "variable length array",
        lambda _: f"The size must be a constant. Make it a macro: {spell('defines', ..., 'SIZE')}",
    ),
    Remedy(
        "program-scope variable",
        "program scope variable must reside in",
        "Write __constant before its type. For one that changes, pass a __global buffer.",
    ),
    Remedy(
        "bare barrier",
        r"too few arguments.*\n.*\bbarrier\s*\(\s*\)",
        "Say which memory it orders: `barrier(CLK_LOCAL_MEM_FENCE)`.",
    ),
    Remedy(
        "no dimension",
        r"(?:too few arguments|no matching function).*\n.*\b(get_(?:global|local|group|num)_\w+)"
        r"\s*\(\s*\)",
        lambda found: f"Say which dimension: `{found[1]}(0)`.",
    ),
    Remedy(
        "reserved word",
        r"expected identifier.*\n.*\b(?:u?int|float|size_t)\s+(local|global|kernel|constant|half)"
        r"\s*[=;,]",
        lambda found: f"{found[1]} is a keyword of OpenCL C. Give the variable another name.",
    ),
    Remedy(
        "undefined function",
        "is called but never defined",
        "Define it in this source, and use `static inline` in place of a bare `inline`.",
    ),
    Remedy("nesting", "nesting level exceeded|nested too deeply", FLATTEN),
    Remedy("recursion", "has no recursion", NO_RECURSION),
)
"""The first that fits is given."""


def remedy_for(message: str, excerpt: Excerpt | None, device: Device) -> str:
    """Empty if there is none."""
    subject = f"{message[:1000]}\n{excerpt.text[:1000] if excerpt else ''}"
    for remedy in REMEDIES:
        if remedy.applies(device) and (found := re.search(remedy.pattern, subject)):
            advice = remedy.advice
            return advice if isinstance(advice, str) else advice(found)
    if excerpt and excerpt.column:
        character = excerpt.text[excerpt.column - 1 : excerpt.column]
        if not character.isascii():
            title = unicodedata.name(character, "a character").lower()
            return f"That is {title} (U+{ord(character):04X}). Type it again in plain ASCII."
    return ""
