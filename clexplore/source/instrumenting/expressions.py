"""The type of each expression, and the way from an access down to the array that it is in.

These types only say what kind of thing an expression is. Generated code leaves sizes and the
types of its temporaries to the compiler.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node

from clexplore.source.instrumenting.unit import Function, Unit, callee, running, running_parts
from clexplore.source.names import Type, Variable, child, operator, unbracketed
from clexplore.source.parsing import text_of

UNKNOWN, INT, FLOAT = Type("other"), Type.named("int"), Type.named("float")
CONVERTS_POINTER = ("to_global", "to_local", "to_private")

_NAMED_RESULT = re.compile(r"(?:convert|as)_([a-z]+\d*)(?:_sat)?(?:_rt[enpz])?")
_VECTOR_LOAD = re.compile(r"vload(a?_half)?(\d*)")
_INTEGER_RESULT = re.compile(r"get_\w+|any|all|printf|async_\w+|vec_step|\w+_group_(any|all)")
_TEST = re.compile(r"is[a-z]+|signbit|ilogb")
_SCALAR_RESULT = re.compile(r"dot|(fast_)?(length|distance)")
_REAL_MACRO = re.compile(r"M_\w+|(FLT|DBL|HALF)_(MAX|MIN|EPSILON)|MAXFLOAT|HUGE_VALF?|INFINITY|NAN")
_HIGH_BITS = re.compile(r"[~-]|0[xX][fF]{8}")
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=", "&&", "||", "!")
_PLACES = ("subscript_expression", "field_expression", "pointer_expression")
_ENDS_IN_ITS_VALUE = (
    "cast_expression",
    "comma_expression",
    "compound_statement",
    "expression_statement",
)
_CONSTANT_PARTS = re.compile(
    r"(binary|unary|cast|parenthesized|conditional|sizeof|alignof|offsetof|comma)_expression"
    r"|\w+_literal|true|false|null|identifier"
)


@dataclass(frozen=True)
class Step:
    """One step from an object to a part of it."""

    whole: Type
    member: str = ""
    index: Node | None = None


@dataclass(frozen=True)
class Path:
    """`p[i].m[j].x` has the root `p`, the index `i` and three steps."""

    root: Node
    is_pointer: bool
    """The root points to the object, rather than being it."""
    index: Node | None
    steps: tuple[Step, ...]


def lanes(swizzle: str, width: int) -> list[int]:
    """The components that a name such as `xy` or `odd` picks."""
    every = list(range(4 if width == 3 else width))
    half = len(every) // 2
    halves = {"lo": every[:half], "hi": every[half:], "even": every[::2], "odd": every[1::2]}
    if swizzle in halves:
        return halves[swizzle]
    if swizzle[0] in "sS":
        return [int(digit, 16) for digit in swizzle[1:]]
    return [max("xyzw".find(letter), "rgba".find(letter)) for letter in swizzle]


def is_image(kind: Type) -> bool:
    return kind.kind == "other" and kind.name.startswith("image")


def contents(kind: Type) -> list[Type]:
    """A type, and those of all its elements and members."""
    inner = [kind.target] if kind.kind == "array" and kind.target else kind.fields.values()
    return [kind, *(each for part in inner for each in contents(part))]


def _uncast(node: Node) -> Node:
    while (node := unbracketed(node)).type == "cast_expression":
        node = child(node, "value")
    return node


def _sort(kind: Type) -> tuple[bool, ...]:
    return bool(kind.target), is_image(kind), kind.name == "sampler_t"


def _vector(like: Type, width: int | str) -> Type:
    scalar = like.number.scalar if like.number else "int"
    return Type.named(scalar + ("" if width == 1 else str(width)))


def _common(kinds: list[Type]) -> Type:
    """What the operands of arithmetic are converted to."""
    order = ["integer", "other", "real", "struct", "pointer", "array"]
    chief = max(kinds, key=lambda kind: (order.index(kind.kind), kind.width), default=INT)
    if chief.kind == "array":
        return Type("pointer", target=chief.target)
    width = max((kind.width for kind in kinds), default=1)
    return _vector(chief, width) if chief.number else chief


class Typed(Unit):
    _types: dict[int, Type] | None = None

    def type(self, node: Node) -> Type:
        if self._types is None:
            self._types = {}
            for function in self.functions:
                # Parts come before wholes, so a long expression needs no deep recursion.
                for each in reversed(function.nodes):
                    self._types[each.id] = self._infer(each)
        return self._types.get(node.id, UNKNOWN)

    def called(self, call: Node) -> list[Function]:
        """Of overloaded functions, those that take pointers and images where the call has them."""
        functions = super().called(call)
        if len(functions) < 2:
            return functions
        given = [_sort(self.type(each)) for each in child(call, "arguments").named_children]
        fitting = [f for f in functions if [_sort(p.type) for p in f.parameters] == given]
        return fitting or functions

    def _infer(self, node: Node) -> Type:
        parts = node.named_children
        match node.type:
            case "identifier" | "number_literal" | "char_literal" | "true" | "false":
                variable = self.variable(node)
                return (
                    self._of_variable(variable) if variable else self._of_constant(self.code(node))
                )
            case "string_literal" | "concatenated_string":
                return Type("array", target=Type.named("char")).placed("constant")
            case "null":
                return Type("pointer", target=UNKNOWN)
            case "sizeof_expression" | "alignof_expression" | "offsetof_expression":
                return INT
            case "cast_expression" | "compound_literal_expression":
                return self.casts[child(node, "type").id]
            case "assignment_expression" | "update_expression":
                return self.type(parts[0])
            case "parenthesized_expression" | "comma_expression" | "expression_statement":
                return self.type(parts[-1]) if parts else UNKNOWN
            case "compound_statement":  # As an expression, it has its last statement's value.
                return self.type(parts[-1]) if parts else UNKNOWN
            case "conditional_expression":
                return _common([self.type(part) for part in parts[-2:]])
            case "binary_expression" | "unary_expression":
                kinds = [self.type(part) for part in parts]
                is_difference = len(kinds) == 2 and all(kind.target for kind in kinds)
                if operator(node) in _COMPARISONS or is_difference:
                    return _vector(INT, max(kind.width for kind in kinds))
                return _common(kinds)
            case "pointer_expression" if operator(node) == "&":
                return Type("pointer", target=self.type(parts[0]))
            case "pointer_expression" | "subscript_expression":
                whole = self.type(parts[0])
                if whole.width > 1:
                    return _vector(whole, 1).placed(whole.space)
                return whole.target or self.type(parts[-1]).target or UNKNOWN
            case "field_expression":
                return self._of_member(self._owner(node), text_of(child(node, "field")))
            case "call_expression" if functions := self.called(node):
                results = [function.result for function in functions]
                return next((each for each in results if each.name != "void"), results[0])
            case "call_expression":
                return self._of_call(callee(node), child(node, "arguments").named_children)
        return UNKNOWN

    def _of_variable(self, variable: Variable) -> Type:
        value = variable.initial_value
        if variable.type.name != "__auto_type" or not value:
            return variable.type
        assert self._types is not None
        if value.id not in self._types:
            for each in reversed(running(value)):
                self._types[each.id] = self._infer(each)
        return _common([self.type(value)])

    @staticmethod
    def _of_constant(text: str) -> Type:
        if text[0] in ".0123456789":
            marks = "pP" if text[:2] in ("0x", "0X") else ".eE"
            return FLOAT if any(mark in text for mark in marks) else INT
        return FLOAT if _REAL_MACRO.fullmatch(text) else INT

    def _owner(self, member: Node) -> Type:
        whole = self.type(child(member, "argument"))
        return whole if operator(member) == "." else whole.target or UNKNOWN

    @staticmethod
    def _of_member(whole: Type, name: str) -> Type:
        if whole.width > 1:
            return _vector(whole, len(lanes(name, whole.width))).placed(whole.space)
        return whole.fields.get(name, UNKNOWN).placed(whole.space)

    def _of_call(self, name: str, arguments: list[Node]) -> Type:
        kinds = [self.type(argument) for argument in arguments]
        pointees = [kind.target for kind in kinds if kind.target]
        if match := _NAMED_RESULT.fullmatch(name):
            return Type.named(match[1])
        if (match := _VECTOR_LOAD.fullmatch(name)) and pointees:
            return _vector(FLOAT if match[1] else pointees[0], match[2])
        if name.startswith("read_image"):
            return _vector(INT if name[10:] in ("i", "ui") else FLOAT, 4)
        if name in CONVERTS_POINTER and pointees:
            return Type("pointer", target=pointees[0].placed(name[3:]))
        if name.startswith("atom") and pointees:
            return pointees[0]
        if _INTEGER_RESULT.fullmatch(name):
            return INT
        numbers = [kind for kind in kinds if kind.kind in ("integer", "real")]
        if name.startswith("shuffle") and numbers:
            return _vector(numbers[0], numbers[-1].width)
        common = _common(numbers[:2] if name == "select" else numbers)
        if _TEST.fullmatch(name):
            return _vector(INT, common.width)
        return _vector(common, 1) if _SCALAR_RESULT.fullmatch(name) else common

    def path(self, node: Node) -> Path:
        steps: list[Step] = []
        while (node := unbracketed(node)).type in _PLACES and operator(node) != "&":
            inner, index = child(node, "argument"), node.child_by_field_name("index")
            if index and self.type(index).target:  # As in `i[p]`.
                inner, index = index, inner
            whole = self.type(inner)
            if node.type == "field_expression":
                steps.insert(0, Step(self._owner(node), text_of(child(node, "field"))))
            elif index and (whole.kind == "array" or whole.width > 1):
                steps.insert(0, Step(whole, index=index))
            else:
                return Path(inner, True, index, tuple(steps))
            if operator(node) == "->":
                return Path(inner, True, None, tuple(steps))
            node = inner
        return Path(node, False, None, tuple(steps))

    def is_object(self, node: Node) -> bool:
        """Whether it names a variable, a part of one, or what a pointer points to."""
        return (node.type in _PLACES and operator(node) != "&") or bool(self.variable(node))

    def is_access(self, node: Node) -> bool:
        """Whether it names an element, what a pointer points to, or a shared variable."""
        if not self.is_object(node) or self.type(node).kind == "array":
            return False
        path = self.path(node)
        variable = self.variable(path.root)
        is_shared = bool(variable and variable.type.space in ("local", "global"))
        return path.is_pointer or is_shared or any(step.index for step in path.steps)

    def carrier(self, node: Node) -> tuple[Node, bool]:
        """The part of a pointer expression that decides which array it points into.

        That part is a pointer itself, or else (False) the array or variable that is meant.
        """
        while True:
            node = unbracketed(node)
            parts = node.named_children
            is_address = node.type == "pointer_expression" and operator(node) == "&"
            if is_address or self.type(node).kind == "array":
                path = self.path(parts[0] if is_address else node)
                if not path.is_pointer:
                    return path.root, False
                node = path.root
            elif node.type == "binary_expression" and self.type(node).target:
                node = parts[0] if self.type(parts[0]).target else parts[1]
            elif node.type == "binary_expression" and (
                side := self._side_with_address(node, self._addresses)
            ):
                node = side
            elif node.type in ("assignment_expression", "update_expression"):
                node = parts[0]
            elif node.type in _ENDS_IN_ITS_VALUE and parts:
                node = parts[-1]
            elif callee(node) in CONVERTS_POINTER:
                node = child(node, "arguments").named_children[0]
            else:
                return node, True

    def holds_address(self, variable: Variable) -> bool:
        """Whether it is an integer that is given a value plainly made from a pointer."""
        return variable in self._addresses

    @cached_property
    def _addresses(self) -> set[int | Variable]:
        """The ids of pointers and of integers plainly made from one, and such integer variables."""
        found: set[int | Variable] = set()
        for function in self.functions:
            # Parts come before wholes, and assignments before later uses.
            for node in sorted(function.nodes, key=lambda node: (node.end_byte, -node.start_byte)):
                parts = running_parts(node)
                is_given = bool(parts) and parts[-1].id in found
                if (
                    self.type(node).target
                    or self.variable(node) in found
                    or (node.type in ("cast_expression", "parenthesized_expression") and is_given)
                    or (node.type == "binary_expression" and self._side_with_address(node, found))
                ):
                    found.add(node.id)
                if is_given and (node.type == "init_declarator" or operator(node) == "="):
                    variable = self.variable(unbracketed(node.named_children[0]))
                    if variable and variable.type.name in ("long", "ulong"):
                        found.add(variable)
        return found

    def _side_with_address(self, node: Node, addresses: set[int | Variable]) -> Node | None:
        """Of integers, as in `(size_t)p + 4`, `at & ~15` or `at / 16 * 16`."""
        left, right, sign = child(node, "left"), child(node, "right"), operator(node)
        sides = [side for side in (left, right) if side.id in addresses]
        if sign == "+" and len(sides) == 1:
            return sides[0]
        if sides != [left]:
            return None
        is_rounding = sign == "&" and _HIGH_BITS.match(self.code(_uncast(right)))
        return left if is_rounding or sign in ("-", "*", "/", "<<", ">>") else None

    def is_null(self, node: Node) -> bool:
        return self.code(_uncast(node)) in ("0", "NULL")

    def is_constant(self, node: Node) -> bool:
        """Such an expression may have to stay one, as for the size of an array."""
        for each in running(node):
            variable = self.variable(each)
            if not _CONSTANT_PARTS.fullmatch(each.type) and callee(each) != "vec_step":
                return False
            if variable and not self._is_named_constant(variable, each):
                return False
        return True

    def _is_named_constant(self, variable: Variable, use: Node) -> bool:
        value = variable.initial_value
        is_fixed = variable.type.is_const or variable.type.space == "constant"
        if not (value and is_fixed and value.end_byte < use.start_byte):
            return False
        return self.is_constant(value)
