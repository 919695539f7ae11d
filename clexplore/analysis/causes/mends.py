"""Changes to the source that would each mend one everyday mistake, if it was made there."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.model import wording
from clexplore.model.findings import Finding
from clexplore.model.program import Program
from clexplore.model.schedule import Schedule
from clexplore.source import macros
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.unit import OWN_DOLLAR, Function, callee
from clexplore.source.names import Type, Variable, around, child, operator, unbracketed
from clexplore.source.parsing import walk

_MOST_LISTED = 6
_GROWING = ("+", "-", "*", "<<")
_SHRINKING = ("/", "%", ">>", "<", ">", "<=", ">=", "==", "!=")
_BITS = {"char": 8, "uchar": 8, "short": 16, "ushort": 16, "int": 32, "uint": 32}
_RANKED = ("int", "uint", "long", "ulong")
_APPROXIMATE = re.compile(r"(?:native|half|fast)_(\w+)")
_FLOAT_CONSTANT = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?f", re.IGNORECASE)
WITNESS = """
int __clexplore_fits(long __value, int __line) {
    if (__value != (int)__value) printf("\\n__clexplore_overflow %d\\n", __line);
    return (int)__value;
}
"""
OVERFLOW_SEEN = re.compile(r"__clexplore_overflow (\d+)\n")

_Edit = tuple[int, int, str]
"""The text between two offsets of the expanded source, and what takes its place."""


@dataclass(frozen=True)
class Mend:
    program: Program
    """As it was launched."""
    expanded: str
    edits: tuple[_Edit, ...]
    finding: Finding
    """What is true if this mend makes the result right."""


def mended(schedule: Schedule, mends: Sequence[Mend], prelude: str = "") -> Schedule:
    programs = {}
    for program, text in {mend.program: mend.expanded for mend in mends}.items():
        edits = dict.fromkeys(e for mend in mends if mend.program == program for e in mend.edits)
        pieces, done = [prelude], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [text[done:start], new]
            done = end
        changed = "".join([*pieces, text[done:]]).replace(OWN_DOLLAR, "$")
        programs[program] = Program(changed, macros.without_macros(program.options))
    return reading.with_programs(schedule, lambda program: programs.get(program, program))


def finding(mends: Sequence[Mend]) -> Finding:
    """For mends of one kind that together make the result right."""
    first, *others = dict.fromkeys(mend.finding for mend in mends)
    if not others:
        return first
    excerpts = tuple(excerpt for each in (first, *others) for excerpt in each.excerpts)
    also = f" That takes the same change in {wording.count(len(others), 'more place')}."
    return replace(first, message=first.message + also, excerpts=excerpts[:_MOST_LISTED])


def _before(node: Node, text: str) -> _Edit:
    return node.start_byte, node.start_byte, text


def _after(node: Node, text: str) -> _Edit:
    return node.end_byte, node.end_byte, text


def _instead(node: Node, text: str) -> _Edit:
    return node.start_byte, node.end_byte, text


class Arithmetic:
    """The places in one kernel where a mend could matter. It guesses; a launch decides."""

    def __init__(self, program: Program, unit: Typed, has_double: bool) -> None:
        self._program, self._unit = program, unit
        self._real = "double" if has_double and "double" in unit.text else "float"
        self._nodes = reading.nodes(unit)
        self._owners: dict[int, Function] = {n.id: f for f in unit.functions for n in f.nodes}
        self._parents = {part.id: node for node in self._nodes for part in node.named_children}
        self._scalars: dict[int, str] = {}
        for node in reversed(self._nodes):
            self._scalars[node.id] = self._scalar(node)

    def divisions(self) -> Iterator[Mend]:
        for node in [*self._nodes, *self._constant_fractions()]:
            if node.type != "binary_expression" or operator(node) != "/":
                continue
            kind, is_constant = self._unit.type(node), node.id not in self._owners
            if is_constant or (kind.kind == "integer" and self._fraction_matters(node)):
                left, width = child(node, "left"), "" if kind.width == 1 else kind.width
                cast = f"convert_{self._real}{width}" if width else f"({self._real})"
                written = self._unit.spelling(left)
                written = f"({written})" if width or left.type == "binary_expression" else written
                divisor = self._unit.spelling(child(node, "right"))
                # No operator converts a vector, so both sides need it.
                divisor = f"{cast}({divisor})" if width else divisor
                sides = node.named_children if width else [left]
                yield self._mend(
                    node,
                    [e for side in sides for e in (_before(side, f"{cast}("), _after(side, ")"))],
                    "integer-division",
                    "is an integer division, which drops the fraction. Divided as "
                    f"{self._real}, the result is right.",
                    f"Convert before dividing: {cast}{written} / {divisor}",
                )
        used = (self._unit.variable(node) for node in self._nodes if self._is_used_as_real(node))
        yield from filter(None, map(self._real_variable, dict.fromkeys(filter(None, used))))

    def overflows(self) -> Iterator[Mend]:
        variables: dict[Variable, None] = {}
        for node in self._nodes:
            if callee(node) in ("mul24", "mad24") and not self._unit.called(node):
                yield self._full_product(node)
            elif self._may_go_below_zero(node) and self._high_bits_matter(node):
                yield self._signed_difference(node)
            elif self._is_growing(node) and self._high_bits_matter(node):
                yield self._mend(
                    node,
                    self._widened(node),
                    "overflow",
                    f"overflows: it is worked out as a 32-bit {self._scalars[node.id]}, whatever "
                    "it is stored in. In 64 bits, the result is right.",
                    "Cast an operand to long before the operation, not its result after.",
                )
            elif (variable := self._unit.variable(node)) and variable.type.name in _BITS:
                is_small = _BITS[variable.type.name] < 32
                if not variable.is_parameter and (is_small or self._high_bits_matter(node)):
                    variables[variable] = None
        yield from filter(None, map(self._wider_variable, variables))
        calls = (node for node in self._nodes if self._is_narrow(node) and callee(node))
        helpers = (f for c in calls if self._high_bits_matter(c) for f in self._unit.called(c))
        yield from filter(None, map(self._wider_helper, dict.fromkeys(helpers)))

    def approximations(self) -> Iterator[Mend]:
        for node in self._nodes:
            if (match := _APPROXIMATE.fullmatch(callee(node))) and not self._unit.called(node):
                exact = {"divide": "", "recip": "1.0f / "}.get(match[1], match[1])
                edits = [_instead(child(node, "function"), exact)]
                if match[1] == "divide":
                    edits += self._between_arguments(node, ["/"])
                yield self._mend(
                    node,
                    [_before(node, "("), *edits, _after(node, ")")],
                    "approximation",
                    "is only approximate. At full precision, the result is right.",
                    f"Use {'/' if exact != match[1] else exact}, or accept a larger error.",
                )

    def single_precisions(self) -> Iterator[Mend]:
        """In a kernel that has doubles: its float variables, and constants that float rounds."""
        kinds = (self._unit.type(node).name for node in self._nodes)
        if self._real != "double" or not any(kind.startswith("double") for kind in kinds):
            return
        what = "is a float among doubles, and has 7 digits. As a double, the result is right."
        for node in self._nodes:
            text = self._unit.code(node) if node.type == "number_literal" else ""
            if _FLOAT_CONSTANT.fullmatch(text) and float(text[:-1]) * 2**12 % 1:
                edit = _instead(node, text[:-1])
                yield self._mend(node, [edit], "approximation", what, f"Write {text[:-1]}.")
            for variable in self._unit.declared(node):
                if variable.type.name == "float" and (spelled := self._stores(variable)[2]):
                    edit, remedy = _instead(spelled, "double"), "Declare it as double."
                    yield self._mend(variable.node, [edit], "approximation", what, remedy)

    def may_fuse(self) -> bool:
        products = (node for node in self._nodes if operator(node) == "*")
        return any(self._unit.type(node).kind == "real" for node in products)

    def witnesses(self) -> list[Mend]:
        """After `WITNESS`, these change no value, but print where an int overflows."""
        mends = []
        for node in self._nodes:
            sign = operator(node)
            if sign.rstrip("=") not in ("+", "-", "*") or self._scalars[node.id] != "int":
                continue
            if node.type not in ("binary_expression", "assignment_expression"):
                continue
            left, right = child(node, "left"), child(node, "right")
            end = _after(node, f"), {self._unit.line(node)})")
            if node.type == "binary_expression" and not self._unit.is_constant(node):
                start = (left.end_byte, right.start_byte, f") {sign} (")
                edits = [_before(node, "__clexplore_fits((long)("), start, end]
            elif left.type == "identifier" and sign[-1] == "=" and self._is_narrow(right):
                call = f"= __clexplore_fits((long){self._unit.code(left)} {sign[0]} ("
                edits = [(left.end_byte, right.start_byte, call), end]
            else:
                continue
            # Equal edits count once, so each gets a mark of its own.
            edits = [(a, b, f"{new}/*{node.id}*/") for a, b, new in edits]
            mends.append(self._mend(node, edits, "overflow", "", ""))
        return mends

    def _mend(self, node: Node, edits: Sequence[_Edit], kind: str, what: str, remedy: str) -> Mend:
        where, spelling = reading.excerpt(self._unit, node), self._unit.spelling(node)
        subject = f"`{spelling}`" if len(spelling) <= 60 else "an expression"
        message = f"{subject} on {reading.place(where)} {what}"
        found = reading.finding(kind, message, remedy, where)
        return Mend(self._program, self._unit.text, tuple(edits), found)

    def _scalar(self, node: Node) -> str:
        """The type of a scalar integer after promotion; empty for anything else."""
        kind = self._unit.type(node)
        if kind.kind != "integer" or kind.width > 1:
            return ""
        parts = [self._scalars.get(part.id, "") for part in node.named_children]
        if node.type == "number_literal":
            text = self._unit.code(node).lower()
            is_long = "l" in text or (text.isdecimal() and int(text) >= 2**31)
            is_unsigned = "u" in text or bool(re.fullmatch("0x[89a-f][0-9a-f]{7}", text))
            return ("u" if is_unsigned else "") + ("long" if is_long else "int")
        if re.fullmatch(r"get_(global|local|group|num)_\w+", callee(node)):
            return "ulong"
        if node.type == "parenthesized_expression" or operator(node) in ("<<", ">>", "~"):
            return parts[0]
        if node.type in ("binary_expression", "unary_expression") and all(parts):
            is_test = operator(node) in (*_SHRINKING[3:], "&&", "||", "!")
            return "int" if is_test else max(parts, key=_RANKED.index)
        return kind.name if kind.name in _RANKED else "int"

    def _is_narrow(self, node: Node) -> bool:
        return self._scalars.get(node.id) in ("int", "uint")

    def _is_growing(self, node: Node) -> bool:
        is_binary = node.type == "binary_expression"
        return is_binary and operator(node) in _GROWING and self._is_narrow(node)

    def _may_go_below_zero(self, node: Node) -> bool:
        is_difference = node.type == "binary_expression" and operator(node) == "-"
        return is_difference and self._scalars[node.id] in ("uint", "ulong")

    def _user(self, node: Node) -> tuple[Node, Node | None]:
        """The node with any brackets around it, and what takes its value."""
        while (parent := self._parents.get(node.id)) and parent.type == "parenthesized_expression":
            node = parent
        return node, parent

    def _converted_to(self, node: Node) -> Type | None:
        """The type that its value is given next."""
        node, user = self._user(node)
        unit = self._unit
        if user is None:  # An argument: the list between it and its call does not run.
            listing = node.parent
            if not (listing and listing.type == "argument_list" and (call := listing.parent)):
                return None
            for function in unit.called(call):
                return function.parameters[listing.named_children.index(node)].type
            return unit.type(call)
        if user.type == "return_statement":
            return unit.results.get(self._owners[user.id].name)
        if user.type in ("init_declarator", "initializer_list"):
            for declaration in around(user, ("declaration",))[:1]:
                for variable in unit.declared(declaration):
                    if variable.declarator in around(user, ("init_declarator",)):
                        return variable.type.layers[-1]
        if user.type == "comma_expression":  # The parts of a vector literal.
            return self._converted_to(user)
        if user.type == "binary_expression":
            other = next(part for part in user.named_children if part != node)
            is_long = self._scalars.get(other.id, "").endswith("long")
            return Type.named("long") if is_long else unit.type(other)
        if user.type in ("assignment_expression", "cast_expression", "conditional_expression"):
            return unit.type(user)
        return None

    def _fraction_matters(self, node: Node) -> bool:
        is_scaled = False
        while not ((kind := self._converted_to(node)) and kind.kind == "real"):
            user = self._user(node)[1]
            if user is None or user.type == "subscript_expression":
                return False
            is_arithmetic = user.type.endswith("ary_expression") and operator(user) in "+-*/"
            if not is_arithmetic and user.type != "conditional_expression":
                return is_scaled and user.type != "binary_expression"
            node, is_scaled = user, is_scaled or operator(user) == "*"
        return True

    def _constant_fractions(self) -> Iterator[Node]:
        """Such as `__constant float third = 1 / 3;`, outside every function."""
        unit = self._unit
        for declaration in unit.parsed.root.named_children:
            for variable in unit.declared(declaration):
                if variable.initial_value and variable.type.layers[-1].kind == "real":
                    for node in walk(variable.initial_value):
                        if re.fullmatch(r"\d+\s*/\s*\d+", unit.code(node)):
                            yield node

    def _high_bits_matter(self, node: Node) -> bool:
        kind, (whole, user) = self._converted_to(node), self._user(node)
        if user and user.type == "assignment_expression" and child(user, "left") == whole:
            return False
        if kind and kind.number and (kind.kind == "real" or kind.number.scalar.endswith("long")):
            return True
        if user is None or user.type != "binary_expression":
            return False
        if node.type == "identifier" and self._is_growing(user):
            return self._high_bits_matter(user)
        return operator(user) in _SHRINKING

    def _widened(self, node: Node) -> list[_Edit]:
        edits, pending = [], [node]
        while pending:
            if self._is_growing(part := unbracketed(pending.pop())):
                left = child(part, "left")
                pending += part.named_children
                if not self._is_growing(unbracketed(left)):
                    edits += [_before(left, "(long)("), _after(left, ")")]
        return edits

    def _is_used_as_real(self, node: Node) -> bool:
        return (
            node.type == "identifier"
            and bool(self._scalars[node.id])
            and self._fraction_matters(node)
        )

    def _stores(self, variable: Variable) -> tuple[list[Node], set[str], Node | None]:
        """The values that it is given, the operators that give them, and its type if private."""
        stores = [
            node
            for node in self._nodes
            if node.type == "assignment_expression"
            and self._unit.variable(child(node, "left")) is variable
        ]
        values = [*filter(None, [variable.initial_value]), *(child(s, "right") for s in stores)]
        own = [each for each in around(variable.node, ("declaration",)) if each.id in self._owners]
        spelled = child(own[0], "type") if own and not variable.space else None
        return [*map(unbracketed, values)], {operator(store)[:-1] for store in stores}, spelled

    def _real_variable(self, variable: Variable) -> Mend | None:
        values, signs, spelled = self._stores(variable)
        dividends = [child(value, "left") for value in values if operator(value) == "/"]
        if not spelled or not (dividends or "/" in signs):
            return None
        cast = f"({self._real})("
        casts = (edit for left in dividends for edit in (_before(left, cast), _after(left, ")")))
        return self._mend(
            variable.node,
            [_instead(spelled, self._real), *casts],
            "integer-division",
            "holds the result of an integer division, which drops the fraction. As a "
            f"{self._real}, the result is right.",
            f"Declare it as {self._real}, and convert before dividing.",
        )

    def _wider_variable(self, variable: Variable) -> Mend | None:
        values, signs, spelled = self._stores(variable)
        if not spelled or not (signs & {*_GROWING} or any(map(self._is_growing, values))):
            return None
        edits = [_instead(spelled, "long")]
        name = variable.type.name
        return self._mend(
            variable.node,
            [*edits, *(edit for value in values for edit in self._widened(value))],
            "overflow",
            f"overflows its type, the {_BITS[name]}-bit {name}. As a long, the result is right.",
            "Declare it as long, and cast an operand of each product to long.",
        )

    def _wider_helper(self, helper: Function) -> Mend | None:
        """Its result, with all that it adds up or multiplies on the way there."""
        unit, result = self._unit, self._unit.results[helper.name].name
        if result not in _BITS:
            return None
        edits = [_instead(child(helper.node, "type"), "long")]
        for prototype in unit.parsed.root.named_children:
            declarator = prototype.child_by_field_name("declarator")
            text = unit.code(declarator) if declarator and prototype.type == "declaration" else ""
            if text.partition("(")[0].strip() == helper.name:
                edits.append(_instead(child(prototype, "type"), "long"))
        for node in helper.nodes:
            variable = unit.variable(node)
            if node.type == "return_statement":
                edits += self._widened(node.named_children[0])
            elif variable and variable.type.name in _BITS:
                wider = self._wider_variable(variable)
                edits += wider.edits if wider else ()
        return self._mend(
            child(child(helper.node, "declarator"), "declarator"),
            edits,
            "overflow",
            f"overflows: it returns a {_BITS[result]}-bit {result}. In 64 bits, the result is "
            "right.",
            "Declare its result and the variables that lead to it as long, and cast an operand of "
            "each product to long.",
        )

    def _signed_difference(self, node: Node) -> Mend:
        edits = [
            edit
            for side in node.named_children
            for edit in (_before(side, f"(long)(/*{side.id}*/"), _after(side, f")/*{side.id}*/"))
        ]
        return self._mend(
            node,
            [*edits, *(e for side in node.named_children for e in self._widened(side))],
            "overflow",
            "overflows: it is unsigned, so below zero it wraps round to a huge number. As a signed "
            "long, the result is right.",
            "Cast the unsigned operands to long, or keep them in int variables. Ids and sizes, "
            "such as get_global_id(0), are unsigned.",
        )

    def _between_arguments(self, call: Node, signs: Sequence[str], first: str = "") -> list[_Edit]:
        """Makes `(a, b)` into `((a) * (b))`."""
        arguments = child(call, "arguments").named_children
        gaps = zip(arguments, arguments[1:], signs, strict=False)
        return [
            _before(arguments[0], f"{first}("),
            *((left.end_byte, right.start_byte, f") {sign} (") for left, right, sign in gaps),
            _after(arguments[-1], " )"),
        ]

    def _full_product(self, call: Node) -> Mend:
        is_wide = self._unit.type(call).width == 1 and self._high_bits_matter(call)
        edits = self._between_arguments(call, ["*", "+"], "(long)" if is_wide else "")
        return self._mend(
            call,
            [_instead(child(call, "function"), ""), *edits],
            "overflow",
            f"overflows: {callee(call)} takes factors of 24 bits and gives 32. With a full "
            "multiplication, the result is right.",
            "Use * and cast an operand to long." if is_wide else "Use * instead.",
        )
