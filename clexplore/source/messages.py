"""Turns a driver's build log into diagnostics on the user's own lines."""

import re
import unicodedata

from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import BuildError
from clexplore.model.program import Diagnostic, Excerpt, Program
from clexplore.model.spelling import spell
from clexplore.source.cleaning import without_comments
from clexplore.source.includes import MISSING_INCLUDE

_MOST_SHOWN = 5
_SEVERITY = r"(?:fatal )?(?P<severity>error|warning)"
_PLACE = r"(?P<file>[^\n]*?):(?P<line>\d+):(?P<column>\d+)"
_CLANG = re.compile(rf"{_PLACE}: {_SEVERITY}: (?P<message>.*)")
_POCL = re.compile(rf"{_SEVERITY}: {_PLACE}(?: <Spelling=.*?>)?: (?P<message>.*)")
_UNDEFINED = re.compile(
    r"(?:Cannot find symbol |Symbols not found: \[ |Unresolved extern function '"
    r"|undefined (?:hidden )?symbol: )(\w+)"
)
_NOISE = re.compile(
    r"Compilation (started|done|failed)|Linking (started|done)|Device build|Device .* failed"
    r"|Options used by|remark:|overriding noinline|generated\.$|^\s*$"
)
_TEMPORARY_PATH = re.compile(r"(?:[A-Za-z]:)?[/\\][^\s:']*\.cl\b")
_CUDA = {
    "__global__": "__kernel, with __global before each pointer parameter",
    "__device__": "nothing: a plain function",
    "__shared__": "__local",
    "__constant__": "__constant",
    "__syncthreads": "barrier(CLK_LOCAL_MEM_FENCE)",
    "threadIdx.x": "get_local_id(0)",
    "blockIdx.x": "get_group_id(0)",
    "blockDim.x": "get_local_size(0)",
    "gridDim.x": "get_num_groups(0)",
    "atomicAdd": "atomic_add",
}
_DOUBLE_HINT = "This device has no double precision. Use float, and write constants as 1.0f."


def diagnostics(log: str, program: Program, device: Device) -> list[Diagnostic]:
    """Each error and warning once, in the order of the source."""
    found: dict[tuple[int, int, str], Diagnostic] = {}
    for text in log.splitlines():
        match = _POCL.match(text) or _CLANG.match(text)
        if not match or " | " in match["file"]:
            continue
        line, column = int(match["line"]), int(match["column"])
        in_program = not re.search(r"\.h$|<(built-in|command line)>", match["file"])
        excerpt = _excerpt(program, line, column) if in_program else None
        is_error = match["severity"] == "error"
        if excerpt is None and not is_error:
            continue
        message = re.sub(r"__private | \[-W[\w#-]+\]", "", match["message"])
        message = _TEMPORARY_PATH.sub("source", message)
        if message.startswith(MISSING_INCLUDE) and excerpt:
            excerpt = Excerpt(excerpt.line, f'#include "{message.split(" ", 5)[5]}"', excerpt.file)
        hint = _hint(message, excerpt, device)
        # Compilers repeat one mistake at one place in several wordings; the first will do.
        found.setdefault(
            (line, column, match["severity"]),
            Diagnostic("error" if is_error else "warning", message, excerpt, hint),
        )
    return [found[key] for key in sorted(found)]


def _excerpt(program: Program, line: int, byte_column: int) -> Excerpt | None:
    if line > len(program.text.rstrip().split("\n")):
        # An unclosed brace is reported at the end of the text.
        line = len(program.text.rstrip().split("\n"))
        byte_column = len(program.lines[line - 1].encode()) + 1
    before = program.lines[line - 1].encode()[: max(byte_column - 1, 0)]
    return program.excerpt(line, len(before.decode(errors="ignore")) + 1)


def _hint(message: str, excerpt: Excerpt | None, device: Device) -> str:
    macro = re.search(r"(?:identifier|unknown type name) '(?!CLK?_)([A-Z][A-Z\d_]*)'", message)
    if macro:
        return f"If {macro[1]} is a macro, define it: {spell('defines', ..., macro[1])}"
    if "kernel parameter" in message or "cannot have argument whose type" in message:
        if "bool" in message.lower():
            return "Use int or uchar: the size of bool differs between devices."
        if re.search(r"size_t|ptrdiff_t|intptr_t", message):
            return "Use uint or ulong: the size of this type differs between devices."
    if "double" in message and "cl_khr_fp64" not in device.extensions:
        return _DOUBLE_HINT
    if "half" in message and re.search(r"not allowed|requires|cannot", message):
        if "cl_khr_fp16" in device.extensions:
            return "Add this line first: #pragma OPENCL EXTENSION cl_khr_fp16 : enable"
        return "This device can only store half. Use a half pointer with vload_half, vstore_half."
    if "pointer arguments to kernel functions must" in message:
        return "Write __global before the parameter's type."
    if message.startswith(MISSING_INCLUDE):
        folder = spell("include_dirs", "DIR")
        return f"Name its folder with {folder}. OpenCL C has no standard headers such as stdio.h."
    if excerpt and excerpt.column:
        character = excerpt.text[excerpt.column - 1 : excerpt.column]
        if not character.isascii():
            title = unicodedata.name(character, "a character").lower()
            return f"That is {title} (U+{ord(character):04X}). Type it again in plain ASCII."
    return ""


def build_error(log: str, program: Program, device: Device) -> BuildError:
    """Why a build failed, and what to do."""
    code = without_comments(program.text)
    if cuda := _cuda_error(code, program):
        return cuda
    errors = [d for d in diagnostics(log, program, device) if d.severity == "error"]
    errors = errors or _undefined_functions(log, code, program)
    if errors:
        lines, hints = [], set()
        for error in errors[:_MOST_SHOWN]:
            lines += [line for line in error.lines() if line not in hints]
            hints.add(error.hint)
        if len(errors) > _MOST_SHOWN:
            lines.append(f"… and {wording.count(len(errors) - _MOST_SHOWN, 'more error')}.")
        first = errors[0]
        place = f"{first.excerpt.place}: " if first.excerpt else ""
        return BuildError(*lines, gist=place + first.message, log=log)
    if shared := re.search(r"too much shared data \((0x\w+) bytes", log):
        return BuildError(
            f"each group needs __local memory of {wording.byte_size(int(shared[1], 16))}, "
            f"but the device has {wording.byte_size(device.local_mem_bytes)}.",
            "Make the kernel's __local arrays smaller.",
        )
    said = [_TEMPORARY_PATH.sub("source", s) for s in log.splitlines() if not _NOISE.search(s)]
    if re.search(r"build option|unknown argument|command line argument", log, re.IGNORECASE):
        options = " ".join(program.options)
        said.append(f"The build options were: {options}. Check {spell('build_options')}.")
    return BuildError(f"the build failed on {device.label}.", *said[:20])


def _first_use(pattern: str, code: str, program: Program) -> Excerpt | None:
    match = re.search(pattern, code)
    if not match:
        return None
    start = match.start()
    return program.excerpt(code.count("\n", 0, start) + 1, start - code.rfind("\n", 0, start))


def _undefined_functions(log: str, code: str, program: Program) -> list[Diagnostic]:
    return [
        Diagnostic(
            "error",
            f"the function {name} is called but never defined",
            _first_use(rf"\b{name}\s*\(", code, program),
            "Define it in this source, and use `static inline` in place of a bare `inline`.",
        )
        for name in dict.fromkeys(_UNDEFINED.findall(log))
    ]


def _cuda_error(code: str, program: Program) -> BuildError | None:
    used = {
        cuda: opencl
        for cuda, opencl in _CUDA.items()
        if re.search(rf"\b{cuda.removesuffix('.x')}\b", code)
        and not re.search(rf"(define|int|size_t)\s+{cuda.removesuffix('.x')}\b", code)
    }
    if not set(used) - {"atomicAdd"}:
        return None
    if "blockIdx.x" in used:
        used["blockIdx.x * blockDim.x + threadIdx.x"] = "get_global_id(0)"
    excerpt = _first_use(rf"\b{next(iter(used)).removesuffix('.x')}\b", code, program)
    return BuildError(
        f"{f'{excerpt.place}: ' if excerpt else ''}this is CUDA source, not OpenCL C.",
        *(excerpt.listing() if excerpt else []),
        "The OpenCL spellings (.y and .z are dimensions 1 and 2):",
        *(f"  {cuda:<14} →  {opencl}" for cuda, opencl in used.items()),
    )
