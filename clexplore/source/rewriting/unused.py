"""Finds work whose result never reaches memory, and rewrites the program to keep it.

Macros can hide a use, so these are only suspects: running both programs decides.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from clexplore.source.names import LOOPS, Names, Variable, around, child, operator, unbracketed
from clexplore.source.parsing import declarator_chain, parse, text_of, walk
from clexplore.source.rewriting.edits import Edits

KEEP_AS_VOLATILE = (
    "#define CLEXPLORE_KEEP(x) { "
    "typedef struct { uchar clexplore_bytes[sizeof(x)]; } clexplore_box; "
    "volatile clexplore_box clexplore_kept = *(clexplore_box *)&x; }"
)
"""Adds next to no instructions."""
KEEP_BY_TESTING = (
    "#define CLEXPLORE_KEEP(x) for (uint clexplore_at = 0; clexplore_at < sizeof(x); "
    "clexplore_at += 4) if (((uchar *)&x)[clexplore_at] == get_global_offset(0) + 256) "
    'printf("never");'
)
"""For GPUs, whose compilers drop even a volatile variable. No byte ever passes the test."""

_BRANCHES = ("if_statement", "switch_statement")
_HARMLESS_CALLS = ("barrier", "work_group_barrier", "mem_fence")


@dataclass(frozen=True)
class Unused:
    name: str
    """The variable, or the function whose result is dropped."""
    line: int
    loop_line: int | None
    kept: str
    """The program's text with all unused results kept, by one of the macros above."""


@dataclass(frozen=True)
class _Suspect:
    name: str
    node: Node
    rank: tuple[object, ...]


def find_unused(text: str) -> Unused | None:
    names, edits = Names(parse(text)), Edits(text)
    functions = dict(names.parsed.functions())
    giving = {
        name for name, f in functions.items() if text_of(f.child_by_field_name("type")) != "void"
    }
    suspects = [
        suspect
        for function in functions.values()
        if not child(function, "body").has_error
        for suspect in _Flow(function, names, giving).keep_unused(edits)
    ]
    if not suspects:
        return None
    chief = max(suspects, key=lambda suspect: suspect.rank)
    loops = around(chief.node, LOOPS)
    loop_line = loops[-1].start_point.row + 1 if loops else None
    return Unused(chief.name, chief.node.start_point.row + 1, loop_line, edits.result())


class _Flow:
    """Which of a function's variables feed which, through values and through conditions."""

    def __init__(self, function: Node, names: Names, giving: set[str]) -> None:
        self._names, self._body = names, child(function, "body")
        self._own = {
            variable: scope
            for scope in walk(self._body)
            if scope.type == "compound_statement"
            for variable in names.variables_of(scope).values()
            if not variable.is_pointer and not variable.space
        }
        self._sources: dict[Variable, set[Variable]] = {}
        self._assignments: dict[Variable, list[Node]] = {}
        self._deciders: dict[int, set[Variable]] = {}
        self._needed: set[Variable] = set()
        self._dropped_calls: list[Node] = []
        for node in walk(self._body):
            self._visit(node, giving)

    def _reads(self, node: Node | None) -> set[Variable]:
        return set(filter(None, map(self._names.variable, walk(node)))) if node else set()

    def _controls(self, node: Node) -> set[Variable]:
        """The variables that decide whether, and how often, the node runs."""
        return set().union(*map(self._deciding, around(node, LOOPS + _BRANCHES)))

    def _deciding(self, statement: Node) -> set[Variable]:
        if statement.id not in self._deciders:
            found = self._reads(statement.child_by_field_name("condition"))
            for jump in walk(statement) if statement.type in LOOPS else ():
                if jump.type in ("break_statement", "continue_statement"):
                    for branch in around(jump, _BRANCHES):
                        found |= self._reads(child(branch, "condition"))
            self._deciders[statement.id] = found
        return self._deciders[statement.id]

    def _never_runs(self, node: Node) -> bool:
        return any(
            text_of(unbracketed(child(branch, "condition"))) in ("0", "false")
            and node.end_byte <= child(branch, "consequence").end_byte
            for branch in around(node, ("if_statement",))
        )

    def _assigned(self, target: Node) -> Variable | None:
        """The variable that an assignment changes; None if it goes to memory."""
        depth, target = 0, unbracketed(target)
        while target.type == "subscript_expression" or operator(target) == ".":
            depth += target.type == "subscript_expression"
            target = unbracketed(child(target, "argument"))
        variable = self._names.variable(target)
        is_through_pointer = variable and depth and variable not in self._own
        return None if not variable or is_through_pointer or variable.space else variable

    def _visit(self, node: Node, giving: set[str]) -> None:
        changed = None
        if node.type == "init_declarator":
            changed = self._names.variable(declarator_chain(node)[-1])
        elif node.type in ("assignment_expression", "update_expression"):
            changed = self._assigned(node.named_children[0])
        elif node.type == "call_expression" and node.parent:
            callee = text_of(child(node, "function"))
            is_statement = node.parent.type == "expression_statement"
            if is_statement and callee in giving:
                self._dropped_calls.append(node)
            if callee in _HARMLESS_CALLS or not (is_statement or callee.startswith("atom")):
                return
        elif node.type not in ("return_statement", "goto_statement"):
            return
        if self._never_runs(node):
            return
        sources = self._reads(node) | self._controls(node)
        if changed is None:
            self._needed |= sources
        else:
            self._sources.setdefault(changed, set()).update(sources)
            self._assignments.setdefault(changed, []).append(node)

    def _feeding(self, variables: set[Variable]) -> set[Variable]:
        found, pending = set(variables), list(variables)
        while pending:
            new = self._sources.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def _is_spare_index(self, variable: Variable) -> bool:
        """Such as `int y = get_global_id(1)`, left over from a template. Nobody times that."""
        first, *others = self._assignments[variable]
        if others or not variable.has_integers or variable.depth or around(first, LOOPS):
            return False
        return not any(
            node.type in ("subscript_expression", "pointer_expression")
            or (node.type == "call_expression" and not text_of(node).startswith("get_"))
            for node in walk(first)
        )

    def _overwritten(self) -> Iterator[tuple[Variable, Node, Node]]:
        """A variable, a loop's assignment to it, and the statement that replaces it unread."""
        for variable, scope in self._own.items():
            for work, then in itertools.pairwise(self._assignments.get(variable, [])):
                statement = then.parent
                if not statement or statement.parent != scope or not around(work, LOOPS):
                    continue
                if operator(then) != "=" or child(then, "left").type != "identifier":
                    continue
                mentions = [
                    node
                    for node in walk(scope)
                    if work.end_byte <= node.start_byte < then.end_byte
                    and self._names.variable(node) == variable
                ]
                if len(mentions) == 1 and statement.type == "expression_statement":
                    yield variable, work, statement

    def keep_unused(self, edits: Edits) -> list[_Suspect]:
        suspects = []
        for call in self._dropped_calls:
            edits.wrap(call, "{ __auto_type clexplore_result = ", "")
            edits.replace(
                call.end_byte,
                (call.parent or call).end_byte,
                "; CLEXPLORE_KEEP(clexplore_result) }",
            )
            rank = (len(around(call, LOOPS)), 0, -call.start_byte)
            suspects.append(_Suspect(f"{text_of(child(call, 'function'))}()", call, rank))
        unused = (self._own.keys() & self._assignments.keys()) - self._feeding(self._needed)
        unused = {variable for variable in unused if not self._is_spare_index(variable)}
        for variable, work, statement in self._overwritten():
            edits.open(statement.start_byte, f" CLEXPLORE_KEEP({variable.name}) ")
            rank = (len(around(work, LOOPS)), 0, -work.start_byte)
            suspects.append(_Suspect(variable.name, work, rank))
        for variable in sorted(unused, key=lambda each: each.node.start_byte):
            last = self._own[variable].named_children[-1]
            leaves = last.type in ("return_statement", "break_statement", "continue_statement")
            edits.open(
                last.start_byte if leaves else last.end_byte, f" CLEXPLORE_KEEP({variable.name}) "
            )
            # The result is the variable that most others feed; its work is in its deepest loop.
            feeders = len(self._feeding({variable}) & unused)
            for node in self._assignments[variable]:
                rank = (len(around(node, LOOPS)), feeders, -node.start_byte)
                suspects.append(_Suspect(variable.name, node, rank))
        return suspects
