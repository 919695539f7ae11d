"""Where a kernel makes real numbers whole, and the builds that tell whether it should."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.analysis.causes.flows import Flows, Stop
from clexplore.analysis.causes.mends import Edit, Mend, instead, wrapped
from clexplore.analysis.causes.values import Arithmetic
from clexplore.source.instrumenting.expressions import is_image
from clexplore.source.instrumenting.unit import Function, callee, running, running_parts
from clexplore.source.names import Type, Variable, around, child, operator, unbracketed

_TO_WHOLE = re.compile(r"round|rint|floor|ceil|trunc|convert_u?(char|short|int|long)\w*")
_SPLITS = ("modf", "fract")
_REMAINDERS = (*_SPLITS, "fmod", "remainder")
_WHAT = "rounds to a whole number. Without that, the result is right."
# Steps must go both ways to add up in a sum as rounding errors do. An index or a count stays in
# range only if it steps towards 1, so there two builds each move a half of the values.
_PRELUDE = r"""
#define __clx_with(v, new) ({ __typeof__(((void)0, +(v))) __clx_v = (v), __clx_1 = 1; new; })
#define __clx_coin sin(__clx_v * 12345)
#define __clx_inward(v, side) \
    __clx_with(v, fabs(__clx_v) >= 2 && side ? __clx_v - sign(__clx_v) : __clx_v)
#define __clx_heads(v) __clx_inward(v, __clx_coin > 0)
#define __clx_tails(v) __clx_inward(v, __clx_coin <= 0)
#define __clx_either(v) __clx_with(v, __clx_v + copysign(__clx_1, __clx_coin))
#define __clx_twice(v) ((v) * 2)
#define __clx_down(v) ((v) - 0.5f)
#define __clx_up(v) ((v) + 0.5f)
#define __clx_to_zero(v) __clx_with(v, __clx_v - copysign(__clx_1 / 2, __clx_v))
"""
# By the rounding's name: what it does to a number on average.
_CENTRES = {
    r"round|rint|.*_rte": "",
    r"floor|.*_rtn": "__clx_down",
    r"ceil|.*_rtp": "__clx_up",
    r".*": "__clx_to_zero",
}


@dataclass(frozen=True, eq=False)
class Rounding:
    kernel: Arithmetic
    node: Node
    """The call, the cast or the `x - fmod(x, c)`; or else the value, which is just converted."""
    value: Node
    reached: set[Stop]
    steers: bool
    """It leads to an index or a count."""
    is_remainder: bool
    is_of_data: bool
    """It depends on an array, so launches on other inputs move it."""

    @property
    def key(self) -> Hashable:
        return self.kernel.launch.program, self.value.byte_range

    @property
    def place(self) -> str:
        return reading.place(reading.excerpt(self.kernel.unit, self.node))

    @property
    def is_tried(self) -> bool:
        """An index with its remainder interpolates, and loses nothing."""
        return not self.steers or (self.is_of_data and not self.is_remainder)

    @property
    def is_removable(self) -> bool:
        """A loop that counted in real numbers might never end, so what steers is left in."""
        is_by_remainder = callee(self.node) in _SPLITS or self.node.type == "binary_expression"
        if self.steers or (is_by_remainder and self.node != self.value):
            return False
        return all(_made_real(self.kernel, stop) is not None for stop in self.reached)

    @property
    def centre(self) -> str:
        name = callee(self.node) if self.node != self.value else ""
        return next(macro for names, macro in _CENTRES.items() if re.fullmatch(names, name))

    def shifted(self, may_steer: bool) -> list[Mend]:
        """For builds that differ by a step from each other or, if there is one, from the kernel."""
        macros = ["__clx_heads", "__clx_tails"] if self.steers or may_steer else ["__clx_either"]
        if self.node != self.value and self.node.type == "binary_expression":
            macros = ["__clx_twice"]
        return [self._mend(wrapped(self.value, macro)) for macro in macros]

    def removed(self, centred: bool) -> Mend:
        """The integers that carry its result become real numbers."""
        edits = [edit for stop in self.reached for edit in _made_real(self.kernel, stop) or ()]
        if self.node != self.value and callee(self.node):
            edits.append(instead(child(self.node, "function"), ""))
        if centred and self.centre:
            edits += wrapped(self.value, self.centre)
        return self._mend(sorted(edits))

    def _mend(self, edits: Sequence[Edit]) -> Mend:
        kernel, node = self.kernel, self.node
        what, remedy = _WHAT, "Leave it out, or round the right value too."
        if node == self.value:
            what = f"is converted to an integer, which {_WHAT}"
            remedy = f"Declare what takes it as {kernel.real}."
        return replace(kernel.mend(node, edits, "approximation", what, remedy), prelude=_PRELUDE)


def roundings_of(kernel: Arithmetic) -> Iterator[Rounding]:
    unit = kernel.unit
    found = [
        (node, value)
        for each in kernel.nodes
        for node, value in _made_whole(kernel, each)
        if unit.type(value).kind == "real"
        and not _TO_WHOLE.fullmatch(callee(unbracketed(value)))
        and not unit.is_constant(value)
    ]
    if not found:
        return
    flows = Flows(kernel)
    for node, value in found:
        is_split = node != value and callee(node) in _SPLITS
        start = flows.holder(running_parts(node)[-1]) if is_split else node
        reached = flows.after(start or node)
        sources = {each for each in flows.before(value) if isinstance(each, Variable)}
        is_remainder = is_split or _is_remainder(kernel, reached, sources)
        is_of_data = any(each.depth or is_image(each.type) for each in sources)
        steers = bool(reached & flows.steering)
        if is_split and not steers:
            is_remainder = False
            uses = [each for each in kernel.nodes if start and unit.variable(each) == start]
            if len(uses) == 1:  # Nothing reads the whole part.
                continue
        yield Rounding(kernel, node, value, reached, steers, is_remainder, is_of_data)


def removals(roundings: Sequence[Rounding], centred: bool) -> list[Mend]:
    chosen = [each for each in roundings if each.is_removable]
    if centred and not any(each.centre for each in chosen):
        return []
    return [each.removed(centred) for each in chosen]


def stray_roundings(kernel: Arithmetic, centred: bool = False) -> list[Mend]:
    """With `centred`, the half in the likes of `floor(x + 0.5f)` goes too."""
    return removals([each for each in roundings_of(kernel) if not each.is_remainder], centred)


def _made_whole(kernel: Arithmetic, node: Node) -> Iterator[tuple[Node, Node]]:
    """What would round, and the value that it would round, if that is real."""
    unit, parts = kernel.unit, running_parts(node)
    taken = [(each.initial_value, each.type.layers[-1]) for each in unit.declared(node)]
    for function in unit.called(node):
        taken += zip(parts, (each.type for each in function.parameters), strict=True)
    if node.type == "assignment_expression":
        taken.append((parts[1], unit.type(node)))
    elif node.type == "return_statement" and parts:
        taken.append((parts[0], kernel.owners[node.id].result))
    elif node.type == "cast_expression" and _is_integer(unit.type(node)):
        if unit.type(node).width > 1:
            yield from ((each, each) for each in _lanes(child(node, "value")))
        else:
            yield node, child(node, "value")
    elif (_TO_WHOLE.fullmatch(callee(node)) or callee(node) in _SPLITS) and not unit.called(node):
        yield node, parts[0]
    elif _takes_off_a_remainder(node):
        yield node, parts[1]
    elif callee(node).startswith("atom"):
        taken += [(part, unit.type(node)) for part in parts]
    for value, kind in taken:
        if value and _is_integer(kind):
            is_list = value.type == "initializer_list"
            yield from ((each, each) for each in (value.named_children if is_list else [value]))


def _lanes(literal: Node) -> list[Node]:
    """The parts of a vector literal, which the parser takes for a cast."""
    lanes, rest = [], unbracketed(literal)
    while rest.type == "comma_expression":
        lanes.append(child(rest, "left"))
        rest = child(rest, "right")
    return [*lanes, rest]


def _takes_off_a_remainder(node: Node) -> bool:
    is_difference = node.type == "binary_expression" and operator(node) == "-"
    return is_difference and callee(unbracketed(child(node, "right"))) in _REMAINDERS


def _is_integer(kind: Type) -> bool:
    return kind.kind == "integer" and kind.name != "bool"


def _is_remainder(kernel: Arithmetic, reached: set[Stop], sources: set[Variable]) -> bool:
    """Whether a multiple of the whole number is taken off what it was made from."""
    nodes = [each for each in reached if isinstance(each, Node)]
    reals = {each for each in sources if not each.has_integers}
    has_minus = any(
        part.type == "unary_expression" and operator(part) == "-"
        for node in nodes
        for part in (node, *map(unbracketed, running_parts(node)))
    )
    for node in nodes:
        is_sum = operator(node) in ("+", "+=") or callee(node) in ("fma", "mad")
        if operator(node) in ("-", "-=") or (is_sum and has_minus):
            for part, other in permutations(running_parts(node), 2):
                if other in reached and reals & set(map(kernel.unit.variable, running(part))):
                    return True
    return False


def _made_real(kernel: Arithmetic, stop: Stop) -> list[Edit] | None:
    """None if it holds integers, and must go on doing so."""
    unit = kernel.unit
    if isinstance(stop, Function):
        kind, spelled = stop.result, stop.node
    elif isinstance(stop, Variable):
        kind = stop.type.layers[-1]
        spelled = around(stop.node, ("declaration", "parameter_declaration"))[0]
        is_own = not (stop.is_pointer or stop.space or stop in unit.kernel.parameters)
        if _is_integer(kind) and not (is_own and len(unit.declared(spelled)) == 1):
            return None
    elif stop.type == "cast_expression":
        kind, spelled = unit.type(stop), stop
    elif stop.type == "assignment_expression" and _is_integer(unit.type(stop)):
        return None if any(step.member for step in unit.path(child(stop, "left")).steps) else []
    else:
        is_conversion = callee(stop).startswith("convert_") and not unit.called(stop)
        return [instead(child(stop, "function"), "")] if is_conversion else []
    real = f"{kernel.real}{kind.width if kind.width > 1 else ''}"
    return [instead(child(spelled, "type"), real)] if _is_integer(kind) else []
