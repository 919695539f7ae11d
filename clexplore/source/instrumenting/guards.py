"""Makes a kernel safe to run: a bad access is reported and left out, and so is a division by 0."""

import re
from enum import IntEnum

from tree_sitter import Node

from clexplore.model.ndrange import NDRange
from clexplore.source.instrumenting.accesses import Access
from clexplore.source.instrumenting.barriers import Converging
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import COPIES, Flow, condition
from clexplore.source.instrumenting.functions import expression, value_type, zero
from clexplore.source.instrumenting.unit import callee, running
from clexplore.source.names import LOOPS, Variable, child, operator, unbracketed

MOST_AT_A_SITE, MOST_LOGGED = 4096, 16384
LOG_LENGTH = MOST_LOGGED + 4096
"""The rest is for the first report of each site, so that a flood hides no other fault."""
RECORD_WORDS = 5

Kind = IntEnum(
    "Kind",
    "OUTSIDE INDEX MISALIGNED IMAGE DIVISION RACE UNSET DIVERGENCE DISAGREEMENT UNWAITED PARTIAL",
    start=0,
)
Header = IntEnum("Header", "LOGGED EXCUSED LOCAL_LEFT MANY_BARRIERS GAVE_UP", start=0)
"""The counts before those of each site and kind."""

_COPIES_FOLLOWED = 8
"""Asynchronous ones, under way at once."""
_IMAGE_CALL = re.compile(r"(read|write)_image(f|i|ui|h)")
_FOR_A_WHOLE_SUB_GROUP = re.compile(r"sub_group_(barrier|all|any|broadcast|(reduce|scan)_\w+)")
_AXES = {
    "image1d_t": ["width"],
    "image1d_buffer_t": ["width"],
    "image1d_array_t": ["width", "array_size"],
    "image2d_t": ["width", "height"],
    "image2d_array_t": ["width", "height", "array_size"],
    "image3d_t": ["width", "height", "depth"],
}
_LOOP_HINT = re.compile(r'_Pragma\("(no)?unroll[^"]*"\)')


def item_bits(ndrange: NDRange) -> int:
    """For a work-item's index in its group, and one more value that stands for the whole group."""
    size = 1
    for width in ndrange.local_size or ():
        size *= width
    # Small launches have bits to spare. With the same number, they share one build.
    return max(size.bit_length(), 9 if ndrange.work_items < 2**14 else 0)


class Guarded(Converging):
    runtime: tuple[str, ...] = ("runtime.cl", "guards.cl")

    def __init__(self, unit: Typed, flow: Flow, ndrange: NDRange) -> None:
        super().__init__(unit, flow)
        self.item_bits = item_bits(ndrange)
        self.pass_in("__global uint *counts", "__global ulong *log", "__global ulong *ballots")
        self.fields += [
            "ulong reported;",
            "uint strays, away, votes, has_diverged, has_waited;",
            "uint local_epoch, global_epoch, unwaited;",
        ]
        self._has_copies = any(callee(n) in COPIES for f in unit.functions for n in f.nodes)
        self.fields.append(
            "int events; struct { ulong start, size; uint array, site, writes; int event; } "
            f"copies[{_COPIES_FOLLOWED if self._has_copies else 1}];"
        )

    def constants(self) -> dict[str, int | str]:
        return {
            **{each.name: each.value for each in (*Kind, *Header)},
            "KINDS": len(Kind),
            "HEADER": len(Header),
            "MOST_AT_A_SITE": MOST_AT_A_SITE,
            "MOST_LOGGED": MOST_LOGGED,
            "LOG_LENGTH": LOG_LENGTH,
            "COPIES": _COPIES_FOLLOWED * self._has_copies,
            "ITEM_BITS": self.item_bits,
        }

    def epilogue(self) -> str:
        return (
            "if ($context->unwaited) $report($context, $context->unwaited, $UNWAITED, 0, 0, 0, 0);"
        )

    def copy(self, node: Node, given: dict[Node, str] | None = None) -> str:
        """Unrolled with all their guards, loops would take long to build."""
        text = super().copy(node, given)
        return _LOOP_HINT.sub("", text) if node.type in LOOPS else text

    def unset(self, variable: Variable) -> str:
        """An optimiser may take an unset index to be in range, and still use it out of range."""
        is_fixed = not any(re.search(r"\b[A-Za-z_]", extent) for extent in variable.extents)
        is_known = variable.type.layers[-1].kind != "other" or variable.is_pointer
        is_private = variable.type.space in ("", "private")
        return zero(variable.type) if is_private and is_fixed and is_known else ""

    def guard(self, access: Access) -> str:
        site, whole, pointer = access.site, access.whole, access.pointer
        tests = [f"$in_range($context, {site}, {index}, {end})" for index, end in access.indices]
        if pointer:
            tests.append(
                f"$inside($context, {site}, {access.array}, {whole.address}, {whole.size}, "
                f"{pointer.address}, {pointer.size})"
            )
        return " && ".join(tests) or "1"

    def statement(self, node: Node) -> str:
        if node.type not in LOOPS or self.flow.synchronises(node):
            return super().statement(node)
        body = child(node, "body")
        return self.copy(node, {body: f"{{ {self.each_turn(node)} {self.render(body)} }}"})

    def each_turn(self, loop: Node) -> str:
        """Statements at the start of the body of a loop that has no barrier."""
        test = condition(loop)
        is_counted = loop.type == "for_statement" and test
        if is_counted and test and not any(map(self.unit.is_access, running(test))):
            return ""
        return "if ($gives_up($context)) break;" if self.flow.splits(loop) else ""

    def value(self, node: Node) -> str:
        if self._divides(parent := self.flow.parents.get(node.id, node), node):
            name, kind = f"$divisor_{node.start_byte}", value_type(self.unit.code(node))
            sign = child(parent, "operator")
            site = self.site(operator(parent)[0], sign, self.unit.spelling(unbracketed(node)))
            width = self.unit.type(node).width
            parts = [f"{name}.s{lane:x}" for lane in range(width)] if width > 1 else [name]
            is_zero = " || ".join(f"!{part}" for part in parts)
            return expression(
                f"{kind} {name} = ({super().value(node)});",
                f"if ({is_zero}) {{ $report($context, {site}, $DIVISION, 0, 0, 0, 0);",
                f"{name} = 1; }}",
                name,
            )
        return super().value(node)

    def _divides(self, parent: Node, node: Node) -> bool:
        if operator(parent) not in ("/", "%", "/=", "%=") or node != child(parent, "right"):
            return False
        kinds = {self.unit.type(part).kind for part in parent.named_children}
        is_number = re.fullmatch(r"[1-9]\w*", self.unit.code(unbracketed(node)))
        if "real" in kinds or is_number or self._names_a_constant(parent):
            return False
        if kinds != {"integer"} and not self.unit.is_constant(parent):
            self.gap(parent, "a division whose type is not known")
        return kinds == {"integer"}

    def _names_a_constant(self, node: Node) -> bool:
        """Whether it is in the value of a constant, which may be the size of an array."""
        variables = (v for each, _ in self.flow.ancestors(node) for v in self.unit.declared(each))
        return self.unit.is_constant(node) and any(v.type.is_const for v in variables)

    def agreed(self, copy: Node, numbers: list[str]) -> str:
        site, vote = self.site(callee(copy), copy), ""
        if any(map(self.flow.differs, child(copy, "arguments").named_children[:-1])):
            self.has_ballots, mixed = True, "0"
            for number in numbers:
                mixed = f"({mixed} * 0x9E3779B97F4A7C15UL + {number})"
            vote = f"$agree($context, {site}, {mixed});"
        return f"{vote} if (!$context->away) $context->unwaited = {site}; if (!$context->away)"

    def started(self, local: Access, count: str, event: str) -> str:
        return (
            f"$start_copy($context, {local.site}, {local.array}, {local.whole.address}, "
            f"{count} * {local.whole.size}, {int(local.kind == 'write')}, {event})"
        )

    def awaited(self, event: str) -> str:
        return f"$await($context, {event});"

    def returning(self, jump: Node, result: str) -> str:
        text = super().returning(jump, result)
        if self.function != self.unit.kernel or not self._has_copies:
            return text
        site = self.site("return", jump)
        return f"{{ if ($context->unwaited) $context->unwaited = {site}; {text} }}"

    def call(self, node: Node, arguments: list[Node]) -> str:
        name = callee(node)
        if name in self.unit.definitions or name in COPIES:
            return super().call(node, arguments)
        if _IMAGE_CALL.fullmatch(name) and self._must_stay_inside(name, arguments):
            return self._image(node, arguments)
        if _FOR_A_WHOLE_SUB_GROUP.fullmatch(name):
            return self._in_sub_group(node, arguments)
        return super().call(node, arguments)

    def _in_sub_group(self, call: Node, arguments: list[Node]) -> str:
        """A sub-group moves in step, so it can count who is there."""
        is_whole = "1"
        if self.function != self.unit.kernel or self.flow.may_be_skipped(call):
            site = self.site("call", call, callee(call))
            report = f"$report($context, {site}, $PARTIAL, 0, 0, 0, 0)"
            is_whole = f"(sub_group_reduce_add(1u) == get_sub_group_size() || ({report}, 0))"
        if callee(call) != "sub_group_barrier":
            return f"((void){is_whole}, {super().call(call, arguments)})"
        setup, names = self.evaluated(call, arguments)
        waits = f"if ({is_whole}) sub_group_barrier({', '.join(names)});"
        return expression(setup, waits, self.passed_in_sub_group(names[0]))

    def passed_in_sub_group(self, flags: str) -> str:
        """An expression for after a sub-group's own barrier."""
        return "(void)0"

    def _must_stay_inside(self, name: str, arguments: list[Node]) -> bool:
        """Unless a sampler says what lies outside the image."""
        if len(arguments) == 2 + name.startswith("write"):
            return True
        variable = self.unit.variable(unbracketed(arguments[1]))
        flags = self.unit.code((variable and variable.initial_value) or arguments[1])
        is_whole = len(arguments) == 3 and self.unit.type(arguments[2]).kind == "integer"
        return is_whole and "CLK_ADDRESS_NONE" in flags

    def _image(self, call: Node, arguments: list[Node]) -> str:
        name, image = callee(call), self.unit.code(arguments[0])
        axes = _AXES.get(self.unit.type(arguments[0]).name)
        if not axes:
            self.gap(call, name)
            return self.copy(call)
        # An image and a sampler cannot be put into variables.
        fixed = 2 if name.startswith("read") and len(arguments) == 3 else 1
        setup, names = self.evaluated(call, arguments[fixed:])
        site = self.site(name.partition("_")[0], call, self.unit.spelling(arguments[0]))
        inside = " && ".join(
            f"(uint){names[0]}{f'.s{n}' if len(axes) > 1 else ''} < (uint)get_image_{axis}({image})"
            for n, axis in enumerate(axes)
        )
        action = f"{name}({', '.join([*map(self.unit.code, arguments[:fixed]), *names])})"
        report = f"else $report($context, {site}, $IMAGE, 0, 0, 0, 0);"
        if name.startswith("write"):
            return expression(setup, f"if ({inside}) {action}; {report} (void)0")
        pixel = f"{value_type(action)} $pixel = 0;"
        return expression(setup, pixel, f"if ({inside}) $pixel = {action}; {report} $pixel")
