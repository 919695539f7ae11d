"""What the source says about a kernel's parameters that drivers do not."""

import re
from dataclasses import replace
from typing import cast

from tree_sitter import Node

from clexplore.model.signature import AddressSpace, Parameter
from clexplore.source.cleaning import without_comments
from clexplore.source.parsing import Parsed, declarator_chain, parse, text_of, walk

_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)


def parameters_from_source(text: str, kernel: str) -> list[Parameter] | None:
    """For drivers that give no argument names. None if the source does not show them."""
    parsed = parse(text)
    function = parsed.function(kernel)
    if function is None:
        return None
    listing = next(node for node in walk(function) if node.type == "parameter_list")
    if listing.has_error:
        return None
    found, start = [], listing.start_byte
    for node in listing.named_children:
        if node.child_by_field_name("declarator"):
            # Blanked qualifiers lie before the node, so read from the previous parameter's end.
            written = without_comments(text[start : node.end_byte])
            found.append(_parameter(node, set(re.findall(r"[a-z]\w*", written))))
        start = node.end_byte
    return found


def _parameter(node: Node, words: set[str]) -> Parameter:
    *wrappers, name = declarator_chain(node.child_by_field_name("declarator"))
    wrappers = [wrapper for wrapper in wrappers if wrapper.type != "parenthesized_declarator"]
    # The wrapper next to the name is the pointer; `float m[][4]` is `float (*m)[4]`.
    sizes = [text_of(wrapper.child_by_field_name("size")) for wrapper in reversed(wrappers[:-1])]
    spelling = " ".join(text_of(node.child_by_field_name("type")).split())
    space = next((s for s in ("local", "constant", "global") if s in words), "private")
    is_image = spelling.startswith("image")
    writes_image = bool(words & {"write_only", "read_write"})
    before_star = text_of(node).partition("*")[0].split()
    return Parameter(
        name=text_of(name),
        spelling=spelling + "".join(f"[{size}]" for size in sizes),
        space=cast(AddressSpace, "global" if is_image else space),
        is_pointer=bool(wrappers),
        read_only=not writes_image if is_image else "const" in before_star or space == "constant",
    )


def with_usage(parameter: Parameter, text: str, kernel: str) -> Parameter:
    """The parameter, with how the kernel uses it."""
    if parameter.kind == "image":
        return replace(parameter, pixel=_pixel_suffix(parameter, without_comments(text)))
    if parameter.kind == "buffer" and not parameter.read_only:
        return replace(parameter, write_only=_only_assigned(parse(text), kernel, parameter.name))
    return parameter


def _pixel_suffix(image: Parameter, code: str) -> str:
    verb = "read" if image.read_only else "write"
    calls = re.findall(rf"\b{verb}_image(f|ui|i|h)\s*\(\s*(\w+)", code)
    # An image handed to a helper function goes by another name there.
    suffixes = {suffix for suffix, name in calls if name == image.name}
    suffixes = suffixes or {suffix for suffix, _ in calls}
    return str(suffixes.pop()) if len(suffixes) == 1 else ""


def _only_assigned(parsed: Parsed, kernel: str, name: str) -> bool:
    """Whether every use is `name[...] = ...`. In any doubt, no."""
    function = parsed.function(kernel)
    body = function and function.child_by_field_name("body")
    macros = " ".join(_DIRECTIVE.findall(without_comments(parsed.text)))
    if body is None or body.has_error or re.search(rf"##|\b{name}\b", macros):
        return False
    uses = [node for node in walk(body) if text_of(node) == name and not node.child_count]
    return bool(uses) and all(map(_is_assigned_element, uses))


def _is_assigned_element(use: Node) -> bool:
    element = use.parent
    assignment = element and element.parent
    return bool(
        element
        and assignment
        and element.child_by_field_name("argument") == use
        and element.type == "subscript_expression"
        and assignment.type == "assignment_expression"
        and assignment.child_by_field_name("left") == element
        and text_of(assignment.child_by_field_name("operator")) == "="
    )
