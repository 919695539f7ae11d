"""Sees to it that every barrier is reached by the whole group.

A barrier that is only in loops which turn equally often for all stays as it is. In other functions,
all work-items walk through every statement that holds a barrier, and through both arms of its
tests. One that would not have come that way is *away*: it does nothing until the walk gets to the
place that it went to, whose site is in `$context->away`. A barrier at which some are away and some
are not is divergent. Loops turn until all are away.

So no barrier is left under a test. PoCL miscompiles some that are, even if the whole group agrees.
"""

import itertools
from collections.abc import Iterator
from functools import cached_property

from tree_sitter import Node

from clexplore.source.instrumenting.accesses import Instrumenter
from clexplore.source.instrumenting.copying import expression, value_type, zero
from clexplore.source.instrumenting.flow import BARRIERS, JUMPS, condition, is_collective
from clexplore.source.instrumenting.unit import (
    Function,
    Unsupported,
    callee,
    running,
    running_parts,
)
from clexplore.source.names import LOOPS, Variable, child, operator

_AWAY = "$context->away"
_LABELLED = ("labeled_statement", "case_statement")


def _leave(place: int, test: str = "true") -> str:
    return f"if (!{_AWAY} && {test}) {_AWAY} = {place};"


def _rejoin(place: int) -> str:
    return f"if ({_AWAY} == {place}) {_AWAY} = 0;"


class Converging(Instrumenter):
    has_ballots = False

    @cached_property
    def _walked(self) -> set[Function]:
        """The functions that the whole group walks through, and the helpers that those wait in."""
        found = [function for function in self.unit.functions if self.is_doubtful(function)]
        for function in found:  # It grows as it is read.
            calls = filter(self.flow.synchronises, function.nodes)
            found += {f for call in calls for f in self.unit.called(call)} - set(found)
        return {function for function in found if self.flow.synchronises(function.body)}

    def is_doubtful(self, function: Function) -> bool:
        flow, statements = self.flow, running_parts(function.body)
        last = max((n for n, each in enumerate(statements) if flow.synchronises(each)), default=-1)
        for node in (node for statement in statements[: last + 1] for node in running(statement)):
            test = condition(node)
            is_choice = test and node.type not in LOOPS and not self.unit.is_constant(test)
            if node.type == "return_statement" and not flow.synchronises(node):
                return True
            if flow.synchronises(node) and (is_choice or flow.splits(node)):
                return True
        return any(node.type == "goto_statement" for node in function.nodes)

    def body(self, function: Function) -> str:
        self._places: dict[object, int] = {}
        self._skips: dict[Node, str] = {}
        """For each jump, the label after the barrier-free statements that it is among."""
        self._ready: dict[Node, str] = {}
        """Expressions that were evaluated ahead, with the variables that hold them."""
        kind, statements = function.result, running_parts(function.body)
        is_open = self.may_not_return(function)
        if function not in self._walked:
            text = super().body(function)
            if not is_open:
                return text
            nothing = f"{self.result_type()} $nothing{zero(kind)};"
            return f"{text} {{ {self.unreturned(function)} {nothing} return $nothing; }}"
        self.has_ballots = True
        text = self._sequence(statements)
        text += f"if (!{_AWAY}) {{ {self.unreturned(function)} }}" if is_open else ""
        returns = (node for node in function.nodes if node.type == "return_statement")
        text += "".join(_rejoin(self._landing(jump, "return")) for jump in returns)
        if kind.name == "void":
            return text
        self.temporary(f"{self.result_type()} $returned{zero(kind)};")
        return f"{text} return $returned;"

    def may_not_return(self, function: Function) -> bool:
        """Whether it has a result, but does not end in a `return`."""
        last = [each.type for each in running_parts(function.body)[-1:]]
        return function.result.name != "void" and last != ["return_statement"]

    def unreturned(self, function: Function) -> str:
        """Statements for a work-item that comes to the end of such a function."""
        return ""

    def _landing(self, node: Node, kind: str, key: object = None) -> int:
        """Where work-items go that leave at this node. `kind` says how, for the explanation."""
        key = key or (node, kind)
        if key not in self._places:
            self._places[key] = self.site(kind, node, "")
        return self._places[key]

    def _goal(self, jump: Node) -> int:
        """Of a jump. A label stands for the first `goto` to it."""
        if jump.type in ("goto_statement", "labeled_statement"):
            label = self.flow.label(jump)
            gotos = (n for n in self.function.nodes if n.type == "goto_statement")
            first = next((goto for goto in gotos if self.flow.label(goto) == label), jump)
            return self._landing(first, "goto")
        return self._landing(jump, jump.type.removesuffix("_statement"))

    def _rejoined(self, target: Node, kind: str) -> str:
        jumps = (n for n in running(target) if n.type == kind and self.flow.target(n) == target)
        return "".join(_rejoin(self._goal(jump)) for jump in jumps)

    def _flattened(self, statements: list[Node]) -> Iterator[tuple[Node, bool]]:
        """Each statement, and whether only its label is meant, since the rest follows by itself."""
        for node in statements:
            if node.type == "case_statement" or (
                node.type in _LABELLED and self.flow.synchronises(node)
            ):
                yield node, True
                parts = [part for part in running_parts(node) if "identifier" not in part.type]
                yield from self._flattened(parts)
            else:
                yield node, False

    def _sequence(self, statements: list[Node]) -> str:
        def own_turn(pair: tuple[Node, bool]) -> int:
            return pair[0].id if pair[1] or self.flow.synchronises(pair[0]) else 0

        pieces = []
        for is_apart, run in itertools.groupby(self._flattened(statements), own_turn):
            nodes, (is_label, *_) = zip(*run, strict=True)
            if not is_apart:
                pieces.append(self._skippable(list(nodes)))
            elif not is_label:
                self._skips |= dict.fromkeys(self.flow.escapes([nodes[0]]), "")
                pieces.append(self.render(nodes[0]))
            elif nodes[0].type == "case_statement":
                pieces.append(_rejoin(self._landing(nodes[0], "test")))
            else:
                pieces.append(_rejoin(self._goal(nodes[0])))
        return self._repeated(statements, "\n".join(pieces))

    def _skippable(self, statements: list[Node]) -> str:
        """Statements with no barrier. A jump, not braces, keeps their variables in scope."""
        after = f"$after_{statements[0].start_byte}"
        self._skips |= dict.fromkeys(self.flow.escapes(statements), after)
        entries = []
        for node in (node for statement in statements for node in running(statement)):
            if node.type == "labeled_statement":
                label, goal = self.flow.label(node), self._goal(node)
                entries.append(f"if ({_AWAY} == {goal}) {{ {_AWAY} = 0; goto {label}; }}")
        text = " ".join(map(self.render, statements))
        return f"{' '.join(entries)} if ({_AWAY}) goto {after}; {text} {after}:;"

    def _repeated(self, statements: list[Node], text: str) -> str:
        """A `goto` that leads back past a barrier makes a loop of the function's body."""
        if statements != running_parts(self.function.body):
            return text
        flow, nodes = self.flow, self.function.nodes
        labels = {flow.label(node): node for node in nodes if node.type == "labeled_statement"}
        goals = {
            self._goal(jump)
            for jump in self._skips
            if jump.type == "goto_statement"
            and labels[flow.label(jump)].start_byte < jump.start_byte
        }
        if not goals:
            return text
        goes_back = " || ".join(f"{_AWAY} == {goal}" for goal in sorted(goals))
        end = self._landing(self.function.body, "goto")
        again = f"if ($anyone($context, {goes_back})) goto $again;"
        return f"$again:; {text} {_leave(end)} {again} {_rejoin(end)}"

    def _block(self, node: Node) -> str:
        statements = running_parts(node) if node.type == "compound_statement" else [node]
        return f"{{ {self._sequence(statements)} }}"

    def _is_walked(self, node: Node) -> bool:
        return self.function in self._walked and self.flow.synchronises(node)

    def statement(self, node: Node) -> str:
        if node.type in JUMPS and node.type != "return_statement" and node in self._skips:
            return self._jump(node)
        if not self._is_walked(node) or node.type == "declaration":
            return super().statement(node)
        parts = running_parts(node)
        match node.type:
            case "compound_statement":
                return self._block(node)
            case "expression_statement":
                return f"{{ {self._effect(parts[0])} }}"
            case "return_statement":
                ahead = self._ahead(parts[0])
                return f"{{ {ahead} if (!{_AWAY}) {super().statement(node)} }}"
            case "if_statement":
                return self._choice(node, parts)
            case "switch_statement":
                return self._switch(node)
        if node.type in LOOPS:
            return self._loop(node)
        raise Unsupported("a barrier in a statement of this kind", self.unit.line(node))

    def _jump(self, node: Node, before: str = "") -> str:
        skip = f"goto {self._skips[node]};" if self._skips[node] else ""
        return f"{{ {before} {_AWAY} = {self._goal(node)}; {skip} }}"

    def returning(self, jump: Node, result: str) -> str:
        if jump not in self._skips:
            return super().returning(jump, result)
        is_void = self.function.result.name == "void"
        return self._jump(
            jump, f"{result};" if is_void or not result else f"$returned = ({result});"
        )

    def _effect(self, node: Node | None) -> str:
        return f"{self._ahead(node)} if (!{_AWAY}) {self.value(node)};" if node else ""

    def _unless(self, test: Node | None, place: int) -> str:
        return f"{self._ahead(test)} {_leave(place, f'!({self.value(test)})')}" if test else ""

    def _choice(self, node: Node, parts: list[Node]) -> str:
        other = self._landing(node, "test")
        text = f"{self._unless(parts[0], other)} {self._block(parts[1])}"
        if len(parts) == 2:
            return f"{{ {text} {_rejoin(other)} }}"
        end, otherwise = self._landing(node, "test", (node, "end")), parts[2].named_children[0]
        return (
            f"{{ {text} {_leave(end)} {_rejoin(other)} {self._block(otherwise)} {_rejoin(end)} }}"
        )

    def _switch(self, node: Node) -> str:
        test, body, end = child(node, "condition"), child(node, "body"), self._landing(node, "test")
        cases = [
            each
            for each in running(body)
            if each.type == "case_statement"
            and next(p for p, _ in self.flow.ancestors(each) if p.type == node.type) == node
        ]
        if any(self.flow.parents[case.id] != body for case in cases):
            raise Unsupported("a barrier in a switch with nested cases", self.unit.line(node))
        arms = []
        for case in cases:
            colon = next(each for each in case.children if each.type == ":")
            label = self.unit.text[case.start_byte : colon.end_byte]
            arms.append(f"{label} {_AWAY} = {self._landing(case, 'test')}; break;")
        return (
            f"{{ {self._ahead(test)} if (!{_AWAY}) "
            f"switch ({self.value(test)}) {{ {' '.join(arms)} }} "
            f"{_leave(end)} {self._block(body)} {_rejoin(end)} "
            f"{self._rejoined(node, 'break_statement')} }}"
        )

    def _loop(self, node: Node) -> str:
        end, first = self._landing(node, "loop"), node.child_by_field_name("initializer")
        is_declared = first is not None and first.type == "declaration"
        start = self._sequence([first]) if first and is_declared else self._effect(first)
        test = f"{self._unless(condition(node), end)} if (!$anyone($context, !{_AWAY})) break;"
        turn = f"{self._block(child(node, 'body'))} {self._rejoined(node, 'continue_statement')}"
        step = self._effect(node.child_by_field_name("update"))
        body = f"{turn} {test}" if node.type == "do_statement" else f"{test} {turn} {step}"
        after = f"{_rejoin(end)} {self._rejoined(node, 'break_statement')}"
        return f"{{ {start} for (;;) {{ {body} }} {after} }}"

    def initial(self, variable: Variable, value: Node) -> str:
        declaration = self.flow.parents[variable.declarator.id]
        if not self._is_walked(declaration):
            return super().initial(variable, value)
        if all(map(self.unit.is_constant, _leaves(value))):
            return super().initial(variable, value)
        if value.type == "initializer_list":
            raise Unsupported("braces and a barrier in one declaration", self.unit.line(value))
        name = f"$initial_{value.start_byte}"
        ahead, text = self._ahead(value), super().initial(variable, value)
        declared = f"{value_type(variable.name)} {name}{zero(variable.type)};"
        return expression(ahead, declared, f"if (!{_AWAY}) {name} = ({text});", name)

    def value(self, node: Node) -> str:
        return self._ready[node] if node in self._ready else super().value(node)

    def _kept(self, node: Node, text: str, test: str = "true") -> str:
        """Statements that evaluate an expression now; later it stands for the value that it had."""
        kind = self.unit.type(node)
        start = " = 0" if kind.kind == "array" else zero(kind)  # An array's value is a pointer.
        if kind.name == "void" or callee(node) in (*BARRIERS, "wait_group_events"):
            self._ready[node] = "((void)0)"
            return f"if ({test}) {text};"
        name = self._ready[node] = f"$ready_{node.start_byte}_{node.end_byte}"
        return f"{value_type(self.unit.code(node))} {name}{start}; if ({test}) {name} = ({text});"

    def _evaluated(self, node: Node) -> str:
        if self.unit.is_constant(node) or (
            self.unit.variable(node) and not zero(self.unit.type(node))
        ):
            return ""
        return self._ahead(node) + self._kept(node, self.value(node), f"!{_AWAY}")

    def _ahead(self, node: Node) -> str:
        """Statements for the calls in an expression that all must make, away or not."""
        if not self.flow.synchronises(node):
            return ""
        parts, name = running_parts(node), callee(node)
        if is_collective(name) or any(self._is_walked_by(node)):
            before = "".join(map(self._evaluated, parts))
            return before + self._kept(node, self.call(node, parts))
        if node.type == "compound_statement":  # As an expression.
            last = running_parts(parts[-1])[0]
            before = self._sequence(parts[:-1]) + self._evaluated(last)
            return self._kept(node, f"{{ {before} {self.value(last)}; }}")
        if node.type == "comma_expression":
            return self._evaluated(parts[0]) + self._ahead(parts[1])
        if condition(node) and any(map(self.flow.synchronises, parts[1:])):
            pieces = [self._evaluated(parts[0])]
            for part in parts[1:]:
                place = self._landing(node, "test", part)
                is_otherwise = operator(node) == "||" or part != parts[1]
                tested = self._ready.get(parts[0], self.unit.code(parts[0]))
                skips = f"{'' if is_otherwise else '!'}({tested})"
                pieces += [_leave(place, skips), self._ahead(part), _rejoin(place)]
            return " ".join(pieces)
        return "".join(map(self._ahead, parts))

    def _is_walked_by(self, call: Node) -> Iterator[bool]:
        return (function in self._walked for function in self.unit.called(call))

    def arrival(self, node: Node) -> str:
        """C that has the group meet before a collective call; nothing where that is sure."""
        if self.function not in self._walked:
            return "(void)0"
        return f"$arrive($context, {self.site(callee(node), node)})"

    def barrier(self, node: Node, flags: str) -> str:
        waits = self.arrival(node) if self.function in self._walked else "barrier($FENCES)"
        return f"({waits}, $pass($context, {flags}))"

    def call(self, node: Node, arguments: list[Node]) -> str:
        name, text = callee(node), super().call(node, arguments)
        is_barrier = name in (*BARRIERS, "wait_group_events")
        if name in self.unit.definitions or is_barrier or not is_collective(name):
            return text
        return f"({self.arrival(node)}, {text})"


def _leaves(value: Node) -> list[Node]:
    if value.type not in ("initializer_list", "initializer_pair"):
        return [value]
    return [leaf for part in running_parts(value) for leaf in _leaves(part)]
