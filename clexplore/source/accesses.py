"""Finds the expressions that may read or write memory."""

import re
from dataclasses import dataclass

from tree_sitter import Node

from clexplore.source.names import Names, child, operator, unbracketed
from clexplore.source.parsing import text_of

SWIZZLE = re.compile(r"[xyzw]{1,4}|[rgba]{1,4}|[sS][0-9a-fA-F]+|lo|hi|even|odd")

_VECTOR_CALL = re.compile(r"v(load|store)(a?_half)?(\d*)(?:_rt[enpz])?")
_ATOMIC = re.compile(r"atom(?:ic)?_(?!work_item_fence)(\w+)")
_SECOND_RESULT = {"sincos": 1, "frexp": 1, "modf": 1, "fract": 1, "lgamma_r": 1, "remquo": 2}
_UNTRACEABLE = re.compile(
    r"(read|write)_(image\w*|pipe)|\w*_block_(read|write)\w*"
    r"|__builtin_(mem|nontemporal|load|store|\w+_overflow)\w*|__(sync|atomic|c11|opencl_atomic)_\w+"
)


@dataclass(frozen=True)
class Place:
    """An object in memory that an expression reads or writes, or a part of one."""

    kind: str
    """`read`, `write`, or `update`, which does both."""
    target: Node
    is_pointer: bool
    """The target points to the object, rather than being it."""
    selectors: tuple[str, ...]
    """What may pick components of a vector, which have no address: `.x`, `[0]`."""


@dataclass(frozen=True)
class Transfer:
    """What a built-in function does through one of its arguments. In C, `$0` is the first."""

    kind: str
    argument: int
    size: str
    offset: str = "0"
    count: str = ""
    """For a copy that the whole group shares; `$e` in the offset is then the element's number."""


def place(node: Node, names: Names) -> Place | None:
    """None if the node is no access, or only a step on the way to a larger one."""
    if node.type not in _PLACES or not (kind := _use(node, names)):
        return None
    selectors: list[str] = []
    target = node
    while _is_part(target, names) or _is_arrow(target):
        name = text_of(target.child_by_field_name("field"))
        if name and not SWIZZLE.fullmatch(name):
            break
        selectors.insert(0, f".{name}" if name else "[0]")
        if _is_arrow(target):
            return Place(kind, child(target, "argument"), True, tuple(selectors))
        target = unbracketed(child(target, "argument"))
    root = target
    while _is_part(root, names):
        root = unbracketed(child(root, "argument"))
    return Place(kind, target, False, tuple(selectors)) if _is_memory(root, names) else None


_PLACES = {
    "subscript_expression",
    "pointer_expression",
    "field_expression",
    "identifier",
    "number_literal",
}


def _is_arrow(node: Node) -> bool:
    return node.type == "field_expression" and operator(node) == "->"


def _is_part(node: Node, names: Names) -> bool:
    """A member or a component of its operand."""
    if node.type == "subscript_expression":
        return names.is_vector(child(node, "argument"))
    return node.type == "field_expression" and operator(node) == "."


def _is_memory(node: Node, names: Names) -> bool:
    if node.type == "pointer_expression":
        return operator(node) == "*"
    if variable := names.variable(node):
        return variable.space in ("local", "global") and variable.depth == 0
    return _is_arrow(node) or (node.type == "subscript_expression" and not _is_private(node, names))


def _is_private(element: Node, names: Names) -> bool:
    """Whether it surely lies in a private array, or in a struct that a function returned."""
    depth, node = 0, element
    while node.type == "subscript_expression":
        depth, node = depth + 1, unbracketed(child(node, "argument"))
    if node.type == "field_expression":
        arrays = names.fields.get(text_of(child(node, "field")), [])
        while node.type == "field_expression" and operator(node) == ".":
            node = unbracketed(child(node, "argument"))
        arrays = arrays if node.type == "call_expression" else []
    else:
        arrays = list(filter(None, [names.variable(node)]))
    return bool(arrays) and all(not (a.is_pointer or a.space) and a.depth >= depth for a in arrays)


def _use(node: Node, names: Names) -> str:
    parent = node.parent
    while parent is not None and parent.type == "parenthesized_expression":
        node, parent = parent, parent.parent
    if parent is None or node in parent.children_by_field_name("declarator"):
        return ""
    if parent.type == "pointer_expression" and operator(parent) == "&":
        return ""
    if node == parent.child_by_field_name("argument") and _is_part(parent, names):
        return ""
    if parent.type == "assignment_expression" and node == child(parent, "left"):
        return "write" if operator(parent) == "=" else "update"
    return "update" if parent.type == "update_expression" else "read"


def transfers(function: str) -> list[Transfer] | None:
    """For a built-in function. None if it touches memory in a way that cannot be followed."""
    if match := _VECTOR_CALL.fullmatch(function):
        is_store, width = match[1] == "store", int(match[3] or 1)
        pointer, element = 1 + is_store, "2" if match[2] else f"sizeof(*${1 + is_store})"
        stride = 4 if width == 3 and match[2] == "a_half" else width
        offset = f"(ulong)${pointer - 1} * {stride} * {element}"
        return [Transfer("write" if is_store else "read", pointer, f"{width} * {element}", offset)]
    if match := _ATOMIC.fullmatch(function):
        verb = match[1].removesuffix("_explicit")
        kinds = {"load": "read", "store": "write", "init": "write", "flag_clear": "write"}
        return [Transfer(kinds.get(verb, "atomic"), 0, "sizeof(*$0)")]
    if index := _SECOND_RESULT.get(function):
        return [Transfer("write", index, f"sizeof(*${index})")]
    if function in ("async_work_group_copy", "async_work_group_strided_copy"):
        step = "(CLEXPLORE_IS_LOCAL(${0}) ? 1 : $3)" if "strided" in function else "1"
        return [
            Transfer(kind, index, "sizeof(*$0)", f"$e * {step.format(index)} * sizeof(*$0)", "$2")
            for index, kind in enumerate(["write", "read"])
        ]
    return None if _UNTRACEABLE.fullmatch(function) else []


def first_component(swizzle: str) -> str:
    """C for the index of the first component that it picks from the vector `$v`."""
    if swizzle in ("lo", "hi", "even", "odd"):
        return {"hi": "(vec_step($v) / 2)", "odd": "1"}.get(swizzle, "0")
    if swizzle[0] in "sS":
        return str(int(swizzle[1], 16))
    return str(max("xyzw".find(swizzle[0]), "rgba".find(swizzle[0])))


def picks_three(swizzle: str) -> bool:
    return swizzle != "odd" and len(swizzle.lstrip("sS")) == 3
