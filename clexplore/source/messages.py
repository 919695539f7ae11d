"""Turns a driver's build log into diagnostics on the user's own lines."""

import re
from collections.abc import Callable
from dataclasses import replace

from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import BuildError
from clexplore.model.program import Diagnostic, Excerpt, Program
from clexplore.model.spelling import spell
from clexplore.source.cleaning import without_comments
from clexplore.source.includes import MISSING_INCLUDE
from clexplore.source.outline import outline
from clexplore.source.parsing import parse
from clexplore.source.remedies import FLATTEN, remedy_for

_MOST_SHOWN, _DEEP = 5, 1000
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
_OPTIONAL = re.compile(
    r"(?:undeclared identifier|unknown type name|declaration of function|the function) '?"
    r"((?:work|sub)_group_\w+|get_\w*(?:sub_group|linear_id|enqueued)\w*|memory_(?:order|scope)\w*"
    r"|atomic_(?:fetch_|load|store|exchange|compare_|init|flag|work_item|u?int|u?long|float)\w*"
    r"|to_(?:global|local|private)\b|ctz\b|enqueue_kernel)"
)
_MANGLED = re.compile(r"_Z(\d+)(\w+)")

Rebuild = Callable[[Program], str | None]
"""Builds another program, and gives the log if that fails."""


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
        hint = remedy_for(message, excerpt, device)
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


def build_error(log: str, program: Program, device: Device, rebuild: Rebuild) -> BuildError:
    """Why a build failed, and what to do."""
    code = without_comments(program.text)
    if cuda := _cuda_error(code, program):
        return cuda
    if errors := _errors(log, program, device) or _recursion(log, program, device):
        errors = _with_standard(errors, program, device, rebuild)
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


def compiler_lost(error: BuildError, program: Program) -> BuildError:
    """A compiler recurses as the source nests, so very deep source overflows its stack."""
    depth, level = 0, [parse(program.text).root]
    while below := [part for node in level for part in node.named_children]:
        depth, level = depth + 1, below
    if depth < _DEEP:
        return error
    where = program.excerpt_at(level[0].start_byte)
    place = f" on {where.place}" if where else ""
    nesting = f"The syntax{place} is about {round(depth, -2):,} levels deep."
    return BuildError(error.problem, nesting, FLATTEN, log=error.log)


def _first_use(pattern: str, code: str, program: Program) -> Excerpt | None:
    match = re.search(pattern, code)
    return match and program.excerpt_at(match.start())


def _error(message: str, excerpt: Excerpt | None, device: Device) -> Diagnostic:
    return Diagnostic("error", message, excerpt, remedy_for(message, excerpt, device))


def _errors(log: str, program: Program, device: Device) -> list[Diagnostic]:
    """The compiler's, or else the linker's."""
    errors = [each for each in diagnostics(log, program, device) if each.severity == "error"]
    return errors or [
        _error(
            f"the function {name} is called but never defined",
            _first_use(rf"\b{name}\s*\(", without_comments(program.text), program),
            device,
        )
        for name in dict.fromkeys(map(_unmangled, _UNDEFINED.findall(log)))
    ]


def _unmangled(symbol: str) -> str:
    match = _MANGLED.fullmatch(symbol)
    return match[2][: int(match[1])].removeprefix("_cl_") if match else symbol


def _recursion(log: str, program: Program, device: Device) -> list[Diagnostic]:
    found = "recurs" in log.lower() and outline(program).recursion()
    return [_error(str(found), program.excerpt_at(found.offset), device)] if found else []


def _with_standard(
    errors: list[Diagnostic], program: Program, device: Device, rebuild: Rebuild
) -> list[Diagnostic]:
    """A missing built-in may only need a later standard. A build with it tells."""
    missing = {error: match[1] for error in errors if (match := _OPTIONAL.search(error.message))}
    if not missing:
        return errors
    name = next(iter(missing.values()))
    others = tuple(option for option in program.options if not option.startswith("-cl-std="))
    hint = f"This device lacks {name}: {device.runtime_label} has it in no version of OpenCL C."
    if "_group_" in name:
        hint += " Use __local memory and barriers instead, or another device."
    for standard in sorted({"-cl-std=CL3.0", "-cl-std=CL2.0"} - {*program.options}, reverse=True):
        later = replace(program, options=(*others, standard))
        log = rebuild(later)
        left = _errors(log, later, device) if log else []
        if log is None or (left and not any(name in error.message for error in left)):
            hint = f"{name} needs a later OpenCL C. Add {spell('build_options', standard)}"
            break
    first = next(iter(missing))
    return [replace(e, hint=hint if e is first else "") if e in missing else e for e in errors]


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
