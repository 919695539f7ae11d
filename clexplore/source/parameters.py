"""What the source says about a kernel's parameters that drivers do not."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import cast

from tree_sitter import Node

from clexplore.model.program import Program
from clexplore.model.signature import AddressSpace, Parameter
from clexplore.source.cleaning import without_comments
from clexplore.source.parsing import declarator_chain, parse, text_of, walk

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


def with_usage(
    parameters: Iterable[Parameter], program: Program, kernel: str
) -> tuple[Parameter, ...]:
    """The parameters, with how the kernel uses them."""

    def used(parameter: Parameter) -> Parameter:
        if parameter.kind == "image":
            return replace(
                parameter, pixel=_pixel_suffix(parameter, without_comments(program.text))
            )
        if parameter.kind == "buffer" and not parameter.read_only:
            return replace(
                parameter, write_only=parameter.name in assigned and not hidden(parameter)
            )
        return parameter

    def hidden(parameter: Parameter) -> bool:
        """A macro from the command line may stand for the name, or paste it together."""
        return parameter.name in in_options or "##" in options

    options = " ".join(program.options)
    in_options = set(re.findall(r"\w+", options.replace("-D", " ")))
    assigned = _only_assigned(program.text, kernel)
    return tuple(map(used, parameters))


def _pixel_suffix(image: Parameter, code: str) -> str:
    verb = "read" if image.read_only else "write"
    calls = re.findall(rf"\b{verb}_image(f|ui|i|h)\s*\(\s*(\w+)", code)
    # An image handed to a helper function goes by another name there.
    suffixes = {suffix for suffix, name in calls if name == image.name}
    suffixes = suffixes or {suffix for suffix, _ in calls}
    return str(suffixes.pop()) if len(suffixes) == 1 else ""


@lru_cache(maxsize=16)
def _only_assigned(text: str, kernel: str) -> frozenset[str]:
    """The names of which every use is `name[...] = ...`. In any doubt, none."""
    function = parse(text).function(kernel)
    body = function and function.child_by_field_name("body")
    macros = " ".join(_DIRECTIVE.findall(without_comments(text)))
    if body is None or body.has_error or "##" in macros:
        return frozenset()
    assigned: set[str] = set()
    others = set(re.findall(r"\w+", macros))
    for node in walk(body):
        if not node.child_count and node.is_named:
            (assigned if _is_assigned_element(node) else others).add(text_of(node))
    return frozenset(assigned - others)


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
