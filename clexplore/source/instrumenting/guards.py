"""Makes a kernel safe to run: a bad access is reported and left out, and so is a division by 0."""

import re
from enum import IntEnum

from tree_sitter import Node

from clexplore.model.ndrange import NDRange
from clexplore.source.instrumenting.accesses import Access
from clexplore.source.instrumenting.copying import expression, value_type, zero
from clexplore.source.instrumenting.expressions import UNKNOWN, Typed, contents
from clexplore.source.instrumenting.flow import COPIES, Flow, condition
from clexplore.source.instrumenting.images import Imaging
from clexplore.source.instrumenting.unit import Function, callee, running
from clexplore.source.names import LOOPS, Variable, child, operator, unbracketed

MOST_AT_A_SITE, MOST_LOGGED = 4096, 16384
LOG_LENGTH = MOST_LOGGED + 4096
"""The rest is for the first report of each site, so that a flood hides no other fault."""
RECORD_WORDS = 5

Kind = IntEnum(
    "Kind",
    "OUTSIDE INDEX MISALIGNED PIXEL DIVISION RACE UNSET UNRETURNED DIVERGENCE DISAGREEMENT "
    "UNWAITED PARTIAL DOUBT",
    start=0,
)
Header = IntEnum("Header", "LOGGED EXCUSED LOCAL_LEFT MANY_BARRIERS GAVE_UP", start=0)
"""The counts before those of each site and kind."""

FEW_COPIES = 8
"""Asynchronous ones, under way at once. Every access is held against each that is followed."""
FARTHEST_BYTES = 2**53
"""An index that takes a pointer farther is cut short, though never to less than this."""

_FOR_A_WHOLE_SUB_GROUP = re.compile(r"sub_group_(barrier|all|any|broadcast|(reduce|scan)_\w+)")
_SHARED = ("local", "global")
_LOOP_HINT = re.compile(r'_Pragma\("(no)?unroll[^"]*"\)')


def item_bits(ndrange: NDRange) -> int:
    """For a work-item's index in its group, and one more value that stands for the whole group."""
    size = 1
    for width in ndrange.local_size or ():
        size *= width
    # Small launches have bits to spare. With the same number, they share one build.
    return max(size.bit_length(), 9 if ndrange.work_items < 2**14 else 0)


class Guarded(Imaging):
    runtime: tuple[str, ...] = ("runtime.cl", "guards.cl")

    def __init__(self, unit: Typed, flow: Flow, ndrange: NDRange, copies: int = FEW_COPIES) -> None:
        super().__init__(unit, flow)
        self.item_bits = item_bits(ndrange)
        self.pass_in("__global uint *counts", "__global ulong *log", "__global ulong *ballots")
        self.fields += [
            "ulong reported;",
            "uint strays, away, votes, has_diverged, has_waited, unreturned;",
            "uint local_epoch, global_epoch, image_epoch, unwaited;",
        ]
        has_copies = any(callee(n) in COPIES for f in unit.functions for n in f.nodes)
        self._copies = copies * has_copies
        self.fields.append(f"int events, most_copies; $Copy copies[{self._copies or 1}];")
        assigned = (unit.type(n) for f in unit.functions for n in f.nodes if operator(n) == "=")
        structs = (kind for kind in assigned if kind.kind == "struct" and kind.space in _SHARED)
        self._shares_structs = any(p.kind == "pointer" for s in structs for p in contents(s))
        """With pointers in them, so that any pointer in memory may reach other work-items."""
        self._must_fold = False
        """While the value of a constant is rewritten, which may be the size of an array."""

    def constants(self) -> dict[str, int | str]:
        image_fence = "CLK_IMAGE_MEM_FENCE"
        return {
            **super().constants(),
            **{each.name: each.value for each in (*Kind, *Header)},
            "KINDS": len(Kind),
            "HEADER": len(Header),
            "MOST_AT_A_SITE": MOST_AT_A_SITE,
            "MOST_LOGGED": MOST_LOGGED,
            "LOG_LENGTH": LOG_LENGTH,
            "COPIES": self._copies,
            "FEW_COPIES": FEW_COPIES,
            "FARTHEST_BYTES": f"{FARTHEST_BYTES}L",
            "IMAGE_FENCE": image_fence if image_fence in self.unit.text else 0,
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

    def offset(self, pointer: Node, index: Node, text: str) -> str:
        """An offset that wrapped round 2⁶⁴ could land in the array again."""
        if self.flow.is_small(index):
            return text
        target = self.unit.type(pointer).target or UNKNOWN
        is_large = target.kind in ("struct", "array")
        size = f"sizeof(*({self.unit.code(pointer)}))" if is_large else "1"
        return f"$within_reach({text}, sizeof({self.unit.code(index)}), {size})"

    def kept(self, place: Node, pointer: str) -> str:
        text = super().kept(place, pointer)
        is_shared = self.flow.is_kept(place) and self.unit.type(place).space in _SHARED
        if not (is_shared or self._shares_structs):
            return text
        site = self.site("share", place)
        return f"{text} $share($context, {site}, {self.chosen(place)}, $address({pointer}));"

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

    def stays_constant(self, variable: Variable) -> bool:
        """Whether it may be needed as a constant, so that its value must remain one."""
        value, kind = variable.initial_value, variable.type
        if not (value and kind.is_const and kind.number and kind.width == 1):
            return False
        holder = self.flow.parents[self.flow.parents[variable.declarator.id].id]
        return holder.type != "for_statement" and self.unit.is_constant(value)

    def initial(self, variable: Variable, value: Node) -> str:
        outer, self._must_fold = self._must_fold, self.stays_constant(variable)
        text, self._must_fold = super().initial(variable, value), outer
        return text

    def introduced(self, variable: Variable) -> str:
        """A constant is worked out once more, where its divisions can report."""
        text, value = super().introduced(variable), variable.initial_value
        if value and self.stays_constant(variable) and any(map(self._is_divisor, running(value))):
            return f"{text} (void)({self.value(value)});"
        return text

    def value(self, node: Node) -> str:
        text = super().value(node)
        if not self._is_divisor(node):
            return text
        if self._must_fold:
            return f"(({text}) + !({self.unit.code(node)}))"
        parent, width = self.flow.parents[node.id], self.unit.type(node).width
        name, kind = f"$divisor_{node.start_byte}", value_type(self.unit.code(node))
        sign = child(parent, "operator")
        site = self.site(operator(parent)[0], sign, self.unit.spelling(unbracketed(node)))
        parts = [f"{name}.s{lane:x}" for lane in range(width)] if width > 1 else [name]
        is_zero = " || ".join(f"!{part}" for part in parts)
        return expression(
            f"{kind} {name} = ({text});",
            f"if ({is_zero}) {{ $report($context, {site}, $DIVISION, 0, 0, 0, 0); {name} = 1; }}",
            name,
        )

    def _is_divisor(self, node: Node) -> bool:
        """Of integers, and one that may be 0."""
        parent = self.flow.parents.get(node.id, node)
        if operator(parent) not in ("/", "%", "/=", "%=") or node != child(parent, "right"):
            return False
        kinds = {self.unit.type(part).kind for part in parent.named_children}
        if "real" in kinds or re.fullmatch(r"[1-9]\w*", self.unit.code(unbracketed(node))):
            return False
        if kinds != {"integer"} and not self.unit.is_constant(parent):
            self.gap(parent, "a division whose type is not known")
        return kinds == {"integer"}

    def agreed(self, copy: Node, numbers: list[str]) -> str:
        site, vote = self.site(callee(copy), copy), ""
        if any(map(self.flow.differs, child(copy, "arguments").named_children[:-1])):
            self.has_ballots, mixed = True, "0"
            for number in numbers:
                mixed = f"({mixed} * 0x9E3779B97F4A7C15UL + {number})"
            vote = f"$agree($context, {site}, {mixed});"
        return f"{vote} if (!$context->away) $context->unwaited = {site}; if (!$context->away)"

    def started(self, local: Access, far: Access, count: str, stride: str, event: str) -> str:
        sides = (
            f"$side({each.site}, {each.array}, {each.whole.address}, {int(each.kind == 'write')})"
            for each in (local, far)
        )
        site, size = self.site("copies", local.node), local.whole.size
        return (
            f"$start_copy($context, {site}, {', '.join(sides)}, {size}, {count}, {stride}, {event})"
        )

    def awaited(self, event: str) -> str:
        return f"$await($context, {event});"

    def returning(self, jump: Node, result: str) -> str:
        text = super().returning(jump, result)
        if self.function != self.unit.kernel or not self._copies:
            return text
        site = self.site("return", jump)
        return f"{{ if ($context->unwaited) $context->unwaited = {site}; {text} }}"

    def call(self, node: Node, arguments: list[Node]) -> str:
        name = callee(node)
        if any(map(self.may_not_return, self.unit.called(node))):
            return self._with_result(node, super().call(node, arguments))
        if name not in self.unit.definitions and _FOR_A_WHOLE_SUB_GROUP.fullmatch(name):
            return self._in_sub_group(node, arguments)
        return super().call(node, arguments)

    def unreturned(self, function: Function) -> str:
        return f"$context->unreturned = {self.site('end', function.body.children[-1])};"

    def _with_result(self, call: Node, text: str) -> str:
        """A function may end without its `return`, as long as its caller does not mind."""
        site = self.site("call", call, callee(call)) if self.flow.is_used(call) else 0
        if not site and any(each.result.name == "void" for each in self.unit.called(call)):
            return expression(f"{text};", "$take_result($context, 0)")
        result = f"{value_type(self.unit.code(call))} $answer = {text};"
        return expression(result, f"$take_result($context, {site});", "$answer")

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
