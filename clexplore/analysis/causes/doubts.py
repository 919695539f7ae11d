"""Reasons why two faultless compilers may give different answers, which no checker reports."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.analysis.causes.values import conversions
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
    for source, target in conversions(unit, node):
        if (source.kind, target.kind) == ("real", "integer") and "_sat" not in name:
            return "converts a real number to an integer, which is undefined out of range"
    if node.type == "cast_expression" and kind.target:
        pointee = unit.type(child(node, "value")).target
        if pointee is None or pointee.name != kind.target.name:
            return "reads memory as another type, which an optimiser may assume never happens"
    return ""
