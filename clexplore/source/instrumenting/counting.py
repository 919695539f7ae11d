"""Has every work-item count how often it runs each stretch of straight code.

Bytes and operations follow from those counts. Only an access whose array or size is not known
beforehand needs counters of its own.
"""

import re
from dataclasses import dataclass

from tree_sitter import Node

from clexplore.source.instrumenting.accesses import Access, Instrumenter
from clexplore.source.instrumenting.builtins import operations
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import JUMPS, Flow, condition
from clexplore.source.instrumenting.unit import Function, callee, running, running_parts
from clexplore.source.names import LOOPS, Variable, child

TALLY_WORDS = 4
"""For a warp and a counter: how many differ from what was expected, with those at 0 counted again
in the upper half; their sum, in two words; and their most."""

_UNCOUNTED = re.compile(r"(read|write)_image\w+")
_NO_STATEMENTS = ("compound_statement", "labeled_statement", "case_statement")


@dataclass(frozen=True)
class Flux:
    """What one site moves to or from one array."""

    site: int
    array: Variable
    line: int
    """Of the statement."""
    counter: int
    bytes_counter: int
    bytes_each: int
    """For each count of `bytes_counter`."""


@dataclass(frozen=True)
class Branch:
    line: int
    is_loop: bool
    before: int
    arms: tuple[int, ...]


class Counting(Instrumenter):
    runtime: tuple[str, ...] = ("runtime.cl", "counting.cl")

    def __init__(self, unit: Typed, flow: Flow, warps_in_group: int, is_wide: bool) -> None:
        """Counters that are not wide hold 32 bits, more than a GPU's work-item gets through."""
        super().__init__(unit, flow)
        self._warps_in_group, self._is_wide = warps_in_group, is_wide
        self.counters = 0
        self.in_step: set[int] = set()
        """Counters of code whose nth run is made together by all of a warp that get so far."""
        self.statements: dict[int, int] = {}
        """For each line, the counter of its first statement."""
        self.operations: list[tuple[int, int, int]] = []
        """A line, a counter, and the operations for each count."""
        self.fluxes: list[Flux] = []
        self.branches: list[Branch] = []
        self.gap_counters: list[int] = []
        self._counter: int | None = None
        """Of the code that is being rewritten; None if the next statement starts a stretch."""
        self._line, self._loops, self._opens_loop = 0, 0, False
        self.take_parameters()

    def take_parameters(self) -> None:
        self.parameters += ["__global uint *$tallies", "__global const ulong *$expected"]
        self.parameters += ["ulong $first_warp", "ulong $warps"]

    def constants(self) -> dict[str, int | str]:
        counts = f"{'ulong' if self._is_wide else 'uint'} counts[{max(self.counters, 1)}];"
        fields = " ".join([*self.fields, counts])
        own: dict[str, int | str] = {"WARPS_IN_GROUP": self._warps_in_group, "FIELDS": fields}
        return super().constants() | own | self.ending()

    def epilogue(self) -> str:
        """The helpers that follow the kernel have yet to get their counters."""
        return "$FLUSH"

    def ending(self) -> dict[str, int | str]:
        tell = "".join(
            f"if ($context->counts[{n}] != $expected[{n}] && $row < $warps) "
            f"$tell($tallies + {TALLY_WORDS} * ($row * {self.counters} + {n}), "
            f"$context->counts[{n}]);"
            for n in range(self.counters)
        )
        # Most work-items have nothing to tell, and leave after one test.
        note = "".join(
            f"$differs |= $context->counts[{n}] ^ $expected[{n}];" for n in range(self.counters)
        )
        return {
            "FLUSH": f"ulong $differs = 0; {note} if (__builtin_expect($differs != 0, 0)) "
            f"{{ ulong $row = $warp($context) - $first_warp; {tell} }}"
        }

    def follows(self, space: str) -> bool:
        return space != "private"

    def tick(self, counter: int, amount: str = "1") -> str:
        """An expression."""
        return f"$context->counts[{counter}] += {amount}"

    def entered(self, counter: int) -> str:
        """An expression for the start of a stretch."""
        return self.tick(counter)

    def _new_counter(self) -> int:
        self.counters += 1
        return self.counters - 1

    def _new_stretch(self) -> str:
        self._counter = self._new_counter()
        if self.function == self.unit.kernel and self._loops <= self._opens_loop:
            self.in_step.add(self._counter)
        self._opens_loop = False
        return self.entered(self._counter)

    @property
    def counter(self) -> int:
        assert self._counter is not None
        return self._counter

    def body(self, function: Function) -> str:
        self._counter = None
        self._loops = 2 * any(node.type == "goto_statement" for node in function.nodes)
        return super().body(function)

    def gap(self, node: Node, what: str) -> None:
        super().gap(node, what)
        self.gap_counters.append(self.counter)

    def statement(self, node: Node) -> str:
        if node.type in _NO_STATEMENTS:
            if node.type != "compound_statement":
                self._counter = None
            return super().statement(node)
        is_header = (
            node.type == "declaration" and self.flow.parents[node.id].type == "for_statement"
        )
        if is_header:
            return super().statement(node)
        start = f"{self._new_stretch()}; " if self._counter is None else ""
        before, outer_line, self._line = self.counter, self._line, self.unit.line(node)
        self.statements.setdefault(self._line, before)
        is_branching = node.type in ("if_statement", "switch_statement", *LOOPS)
        text = self.branching(node) if is_branching else super().statement(node)
        has_labels = is_branching and any(n.type == "labeled_statement" for n in running(node))
        is_left = node.type in JUMPS or has_labels or self.flow.escapes([node])
        self._counter, self._line = None if is_left else before, outer_line
        return start + text

    def branching(self, node: Node) -> str:
        before, is_loop, given = self.counter, node.type in LOOPS, {}
        arms: list[int] = []
        for part in running_parts(node):
            self._counter = before
            is_first = part == node.child_by_field_name("initializer")
            is_arm = part.type == "else_clause" or part.type.endswith("_statement")
            self._loops += is_loop and not is_first
            if is_arm:
                self._counter, self._opens_loop, first = None, is_loop, self.counters
                arm = self.render(part.named_children[0] if part.type == "else_clause" else part)
                arm = f"{{ {self.each_turn() if is_loop else ''} {arm} }}"
                given[part] = f" else {arm}" if part.type == "else_clause" else arm
                arms += range(first, self.counters)[:1]
                self._opens_loop = False
            else:
                given[part] = self._apart(part) if is_loop and not is_first else self.render(part)
            self._loops -= is_loop and not is_first
        self.branches.append(Branch(self._line, is_loop, before, tuple(arms)))
        return self.copy(node, given)

    def each_turn(self) -> str:
        return ""

    def _apart(self, node: Node) -> str:
        """An expression that does not run exactly as often as what is around it."""
        unit, outer = self.unit, self._counter
        if not any(
            unit.is_access(each)
            or operations(each, unit)
            or callee(each)
            or "statement" in each.type
            for each in running(node)
        ) or unit.is_constant(node):
            return self._evaluated(node)
        start, text = self._new_stretch(), self._evaluated(node)
        self._counter = outer
        return f"({start}, {text})"

    def value(self, node: Node) -> str:
        parent = self.flow.parents.get(node.id)
        test = condition(parent) if parent and parent.type.endswith("_expression") else None
        return self._apart(node) if test and test != node else self._evaluated(node)

    def _evaluated(self, node: Node) -> str:
        if count := operations(node, self.unit):
            self.operations.append((self._line, self.counter, count))
        if _UNCOUNTED.fullmatch(callee(node)):
            self.gap(node, callee(node))
        return super().value(node)

    def record(self, access: Access) -> str:
        site, ticks = self.sites[access.site], []
        for array in site.arrays:
            if self.space_of(array) == "private":
                continue
            is_its = f"({access.array}.id == {self.array_id(array)})"
            counter = bytes_counter = self.counter
            if len(site.arrays) > 1 or access.verb == "copy":
                counter = bytes_counter = self._new_counter()
                ticks.append(self.tick(counter, is_its))
            if not access.nbytes:
                bytes_counter = self._new_counter()
                ticks.append(self.tick(bytes_counter, f"{is_its} * {access.whole.size}"))
            each = access.nbytes or 1
            self.fluxes.append(Flux(access.site, array, self._line, counter, bytes_counter, each))
        return "".join(f"{tick};" for tick in ticks)


class Tracing(Counting):
    """Numbers its sites and counters as `Counting` does, and logs in place of counting.

    Work-items are in step when they are in the same turn of every loop around them.
    """

    runtime = (*Counting.runtime, "tracing.cl")
    PICTURED_TURNS, LOG_LENGTH = 8, 2**20

    def take_parameters(self) -> None:
        self.pass_in("__global uint *taken", "__global ulong *log", "__global const ulong *plan")
        self.fields.append("uint turn;")

    def ending(self) -> dict[str, int | str]:
        return {"FLUSH": "", "PICTURED_TURNS": self.PICTURED_TURNS, "LOG_LENGTH": self.LOG_LENGTH}

    def tick(self, counter: int, amount: str = "1") -> str:
        return "(void)0"

    def entered(self, counter: int) -> str:
        """In the log, stretches are numbered after the sites."""
        if counter in self.in_step:
            return "(void)0"
        return f"$trace($context, $SITES + {counter}, $turn, $array(0, 0, 0, 0), 0, 0)"

    def body(self, function: Function) -> str:
        return f"uint $turn = $context->turn; {super().body(function)}"

    def branching(self, node: Node) -> str:
        text = super().branching(node)
        if node.type not in LOOPS:
            return text
        return f"{{ uint $first_turn = $turn * 1000003u, $turn = $first_turn; {text} }}"

    def each_turn(self) -> str:
        return "$turn++;"

    def call(self, node: Node, arguments: list[Node]) -> str:
        text = super().call(node, arguments)
        if callee(node) not in self.unit.definitions:
            return text
        return (
            f"($context->turn = $turn * 1000003u + {child(node, 'arguments').start_byte}u, {text})"
        )

    def record(self, access: Access) -> str:
        known = len(self.fluxes)
        super().record(access)
        if len(self.fluxes) == known:
            return ""
        address, size = access.parts[0].address, access.nbytes or access.whole.size
        return f"$trace($context, {access.site}, $turn, {access.array}, {address}, {size});"
