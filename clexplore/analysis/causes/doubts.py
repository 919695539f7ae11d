"""Reasons why two faultless compilers may give different answers, which no checker reports."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.model.launch import Launch
from clexplore.source.cleaning import without_comments
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.unit import callee
from clexplore.source.names import child, operator
from clexplore.source.outline import outline

_INEXACT = re.compile(
    r"(native|half|fast)_\w+|a?(sin|cos|tan)(h|pi|2|2pi|cos)?|(exp|log)(2|10|m1|1p)?|pow[nr]?"
    r"|rootn|r?sqrt|cbrt|hypot|erfc?|[lt]gamma|mad|mix|dot|cross|length|distance|normalize"
    r"|smoothstep|degrees|radians|read_image[fh]"
)
_COARSE = re.compile(r"round|rint|floor|ceil|trunc|vstorea?_half\w*|convert_(half|\w+_sat)\w*")
_DEVICE_SPECIFIC = re.compile(r"\w*sub_group\w*|m(ul|ad)24")
_OF_THE_COMPILER = re.compile(r"\b__(?:OPTIMIZE|NO_INLINE|clang|VERSION|DATE|TIME)\w*")
_KERNEL_HEAD = re.compile(r"\b(?:__)?kernel\b[^{;#]*")
_PROMISE = re.compile(
    r"\b(?:__builtin_(?:assume|unreachable)\w*|_*restrict_*"
    r"|__attribute__\s*\(\([^;{]{0,200}?\b_*(const|pure|noreturn)_*(?=\s*[,)]))\b"
)
_OF_GROUPS = re.compile(r"get_(local|group|num|enqueued)_\w+|\w*barrier|\w*work_group\w*")


def doubts(launch: Launch, unit: Typed | None) -> Iterator[str]:
    """Each as a clause."""
    if unit is None:
        yield "the source could not be searched for undefined behaviour"
        return
    if launch.ndrange.local_size is None and uses_groups(launch):
        yield "the kernel depends on the group size, which each runtime picks for itself"
    shares = any(len(parameters) > 1 for parameters in launch.memories().values())
    if shares and "restrict" in unit.text:
        yield "one array is given for two parameters, which restrict forbids"
    code = without_comments(launch.program.text)
    # What a kernel's own parameters promise is known from its arguments.
    if promise := _PROMISE.search(_KERNEL_HEAD.sub("", code)):
        word = promise[1] or promise[0]
        yield f"the source makes a promise with {word}, and breaking that is undefined"
    if macro := _OF_THE_COMPILER.search(code):
        yield f"the source reads {macro[0]}, which differs between compilers"
    for node in reading.nodes(unit):
        if what := _doubt(unit, node):
            yield f"{reading.place(reading.excerpt(unit, node))} {what}"


def uses_groups(launch: Launch) -> bool:
    return any(map(_OF_GROUPS.fullmatch, outline(launch.program).words(launch.signature.name)))


def coarse_rounding(launch: Launch) -> str:
    """The first place where it rounds a real number to a whole one or to half; or nothing."""
    if unit := reading.typed(launch):
        for node in reading.nodes(unit):
            if _COARSE.fullmatch(callee(node)) or ("real", "integer") in _conversions(unit, node):
                return reading.place(reading.excerpt(unit, node))
    return ""


def _doubt(unit: Typed, node: Node) -> str:
    name, kind = "" if unit.called(node) else callee(node), unit.type(node)
    is_macro = node.type == "identifier" and not unit.variable(node)
    if is_macro and unit.code(node).startswith(("__", "cl_", "FP_")):
        return f"reads {unit.code(node)}, which differs between compilers"
    if name.startswith("atom"):
        is_used = bool(node.parent and node.parent.type != "expression_statement")
        if is_used or re.search("xchg|exchange|store", name):
            return f"depends on the order in which work-items reach {name}, which is not defined"
    if _INEXACT.fullmatch(name) or (kind.kind == "real" and operator(node) in ("/", "/=")):
        return f"uses {name or 'a division'}, which each device rounds in its own way"
    if _DEVICE_SPECIFIC.fullmatch(name):
        return f"uses {name}, whose result may differ between devices"
    if kind.kind == "integer" and operator(node) in ("*", "*="):
        is_wide = kind.name.startswith("long") or kind.width > 1
        if is_wide and not kind.name.startswith("u"):
            return "multiplies signed integers, whose overflow would be undefined"
    if node.type in ("assignment_expression", "return_statement") and node.named_children:
        kept = unit.type(node.named_children[-1])
        if kept.target and kept.target.space in ("", "private"):
            return "keeps a pointer to private memory, which may outlive what it points to"
    for source, target in _conversions(unit, node):
        if source == "real" and target == "integer":
            return "converts a real number to an integer, which is undefined out of range"
    if node.type == "cast_expression" and kind.target:
        pointee = unit.type(child(node, "value")).target
        if pointee is None or pointee.name != kind.target.name:
            return "reads memory as another type, which an optimiser may assume never happens"
    return ""


def _conversions(unit: Typed, node: Node) -> Iterator[tuple[str, str]]:
    """From which kind of value to which."""
    for variable in unit.declared(node):
        if variable.initial_value:
            yield unit.type(variable.initial_value).kind, variable.type.kind
    if node.type in ("cast_expression", "assignment_expression"):
        yield unit.type(node.named_children[-1]).kind, unit.type(node).kind
    if node.type == "call_expression":
        given = [unit.type(each).kind for each in child(node, "arguments").named_children]
        if callee(node).startswith("convert_") and "_sat" not in callee(node):
            yield given[0], unit.type(node).kind
        for function in unit.called(node):
            yield from zip(given, (each.type.kind for each in function.parameters), strict=True)
    for function in unit.functions if node.type == "return_statement" else ():
        if node.named_children and node in function.nodes:
            yield unit.type(node.named_children[0]).kind, unit.results[function.name].kind
