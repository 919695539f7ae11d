"""Has each pointer and each image know the array that it came from.

Beside a variable, the array travels in a hidden one. A pointer that is kept in memory has no such
companion, so its array is told of it when it is stored, and looked up when it is fetched.
"""

from tree_sitter import Node

from clexplore.source.instrumenting.copying import expression, value_type
from clexplore.source.instrumenting.expressions import UNKNOWN, Typed, contents, is_image
from clexplore.source.instrumenting.flow import Flow
from clexplore.source.instrumenting.functions import Rewriter, companion_of
from clexplore.source.instrumenting.unit import Unsupported, running_parts
from clexplore.source.names import Type, Variable, operator, unbracketed

_FIRST_ARRAY = 3
"""The ids before it are those of NULL, of a lost array and of a nameless one."""
_NULL, _LOST = "$array($NULL, $ANY, 0, 0)", "$array($LOST, $ANY, 0, 0)"
_NAMELESS = "$array($NAMELESS, $ANY, 0, ULONG_MAX)"


class Carrying(Rewriter):
    def __init__(self, unit: Typed, flow: Flow) -> None:
        super().__init__(unit, flow)
        self.arrays: dict[Variable, int] = {}
        """The id of each array, image and variable that is known at run time."""
        self._finds = False
        self._given = [p for p in unit.kernel.parameters if p.type.target or is_image(p.type)]
        self.parameters += [f"ulong $bytes_{each.name}" for each in self._given]
        tables = unit.variables_of(unit.parsed.root).values()
        declared = [v for f in unit.functions for n in f.nodes for v in unit.declared(n)]
        for variable in (*self._given, *tables, *declared):
            if variable.is_parameter or (variable.type.space not in ("", "private")):
                self.array_id(variable)

    def array_id(self, variable: Variable) -> int:
        return self.arrays.setdefault(variable, _FIRST_ARRAY + len(self.arrays))

    def space_of(self, variable: Variable) -> str:
        """Of an array, or of what an argument of the kernel points to."""
        if is_image(variable.type):
            return "image"
        kind = variable.type.target if variable in self._given else variable.type
        return (kind and kind.space) or "private"

    def constants(self) -> dict[str, int | str]:
        ids = (number for array, number in self.arrays.items() if not is_image(array.type))
        return {
            "ARRAYS": _FIRST_ARRAY + len(self.arrays),
            "EACH_ARRAY(DO)": " ".join(f"DO({number})" for number in ids),
            "FINDS": int(self._finds),
        }

    def hint(self) -> str:
        """Intel's vectoriser crashes on the search among private arrays, or gets it wrong."""
        has_private = any(self.space_of(array) == "private" for array in self.arrays)
        is_free = not any(word in self.unit.text for word in ("sub_group", "vec_type_hint"))
        return "$UNVECTORISED" if self._finds and has_private and is_free else ""

    def prologue(self) -> str:
        statements = []
        for variable, number in self.arrays.items():
            if variable in self._given:
                space, name = self.space_of(variable).upper(), variable.name
                base = "0" if is_image(variable.type) else f"$address({name})"
                statements += [
                    f"$context->arrays[{number}] = "
                    f"$array({number}, ${space}, {base}, $bytes_{name});",
                    self.described(variable),
                    f"$Array {companion_of(variable)} = $context->arrays[{number}];",
                ]
            elif variable.node.end_byte < self.unit.kernel.node.start_byte:
                is_hidden = any(p.name == variable.name for p in self.unit.kernel.parameters)
                is_table = variable in self.unit.variables_of(self.unit.parsed.root).values()
                if is_table and not is_hidden and variable.type.kind != "other":
                    statements.append(f"$REMEMBER({number}, {self._array(variable)});")
        return " ".join(statements)

    def described(self, variable: Variable) -> str:
        """Statements that complete an argument or a local array in the context."""
        return ""

    def introduced(self, variable: Variable) -> str:
        if variable.type.space == "local":
            if self.function != self.unit.kernel:
                raise Unsupported(
                    "a kernel with __local variables, called", self.unit.line(variable.node)
                )
            slot = f"$context->arrays[{self.arrays[variable]}]"
            return f" {slot} = {self._array(variable)}; {self.described(variable)}"
        if variable not in self.flow.addressed:
            return ""
        is_kept = variable.is_parameter and variable.type.target
        text = f" {_keep(companion_of(variable), variable.name)}" if is_kept else ""
        if variable not in self._given:
            text += f" $REMEMBER({self.array_id(variable)}, {self._array(variable)});"
        return text

    def _array(self, variable: Variable) -> str:
        number, name = self.array_id(variable), variable.name
        space = (variable.type.space or "private").upper()
        return f"$array({number}, ${space}, $address(&{name}), sizeof({name}))"

    def array(self, variable: Variable) -> str:
        if variable.type.space == "local":
            return f"$context->arrays[{self.arrays[variable]}]"
        return _NAMELESS if variable in self._given else self._array(variable)

    def origin(self, pointer: Node) -> str:
        """C for the array that a pointer expression points into, once it has been evaluated."""
        node, is_pointer = self.unit.carrier(pointer)
        array = self._array_of(node, is_pointer)
        casts = (p for p, _ in self.flow.ancestors(node, pointer) if p.type == "cast_expression")
        is_number = is_pointer and self.unit.type(node).kind == "integer"
        is_computed = is_number or any(self.unit.type(each).kind == "integer" for each in casts)
        if not is_computed or array in (_NULL, _LOST):
            return array
        self._finds = True
        return f"$computed({array})"

    def _array_of(self, node: Node, is_pointer: bool) -> str:
        variable = self.unit.variable(node)
        if not is_pointer:
            return self.array(variable) if variable else _NAMELESS
        if self.unit.is_null(node):
            return _NULL
        if variable and self.flow.is_followed(variable):
            return self._own(variable)
        is_chosen = node.type == "conditional_expression" or self.unit.called(node)
        if self.flow.is_kept(node) or (is_chosen and self.unit.type(node).target):
            return self.chosen(node)
        self._finds = True
        return _LOST

    def _own(self, pointer: Variable) -> str:
        if not pointer.is_parameter:
            self.temporary(f"$Array {companion_of(pointer)} = {_NULL};")
        return companion_of(pointer)

    def chosen(self, node: Node) -> str:
        """The variable for the array of a pointer that is stored, fetched, picked or returned."""
        name = f"$chosen_{node.start_byte}_{node.end_byte}"
        self.temporary(f"$Array {name} = {_NULL};")
        return name

    def _carrying(self, pointer: Node, kind: str, origin: str) -> str:
        """The pointer's value. On the way, its array is stored in `origin`."""
        name = f"$pointer_{pointer.start_byte}_{pointer.end_byte}"
        value = self.value(pointer)
        return expression(f"{kind} {name} = ({value}); {origin} = {self.origin(pointer)};", name)

    def _look_up(self, place: Node, pointer: str) -> str:
        self._finds = True
        space = (self.unit.type(place).target or UNKNOWN).space.upper() or "ANY"
        return f"{self.chosen(place)} = $owner($context, ${space}, $address({pointer}));"

    def fetched(self, place: Node, text: str) -> str:
        """The value of a pointer that is kept in memory."""
        name, kind = f"$fetched_{place.start_byte}", value_type(self.unit.code(place))
        return expression(f"{kind} {name} = ({text});", self._look_up(place, name), name)

    def stored(self, place: Node, pointer: Node, kind: str) -> str:
        """The value of a pointer that is on its way into memory."""
        name = f"$stored_{place.start_byte}"
        value = self._carrying(pointer, kind, self.chosen(place))
        return expression(f"{kind} {name} = {value};", self.kept(place, name), name)

    def moved(self, place: Node, pointer: str, action: str) -> str:
        """The value of `+=` or its kin on a pointer in memory, which `pointer` names."""
        name, kind = f"$moved_{place.start_byte}", value_type(self.unit.code(place))
        before, after = self._look_up(place, pointer), self.kept(place, pointer)
        return expression(before, f"{kind} {name} = ({action});", after, name)

    def kept(self, place: Node, pointer: str) -> str:
        """Statements that tell its array of a pointer that is put into memory."""
        return _keep(self.chosen(place), pointer)

    def companion_type(self, kind: Type) -> str:
        return "$Array" if kind.target or is_image(kind) else ""

    def companion(self, kind: Type, argument: Node) -> str:
        return self.origin(argument)

    def result(self, jump: Node) -> str:
        if not (jump.named_children and self.function.result.target):
            return super().result(jump)
        return self._carrying(jump.named_children[0], self.result_type(), "$context->returned")

    def initial(self, variable: Variable, value: Node) -> str:
        kind, is_followed = f"__typeof__({variable.name})", self.flow.is_followed(variable)
        if not (is_followed or variable.type.kind == "pointer"):
            return self.value(value)
        if value.type == "initializer_list":
            parts = value.named_children
            return Carrying.initial(self, variable, parts[0]) if parts else self.value(value)
        if is_followed:
            return self._carrying(value, kind, self._own(variable))
        return self.stored(variable.node, value, kind)

    def value(self, node: Node) -> str:
        unit, parts = self.unit, running_parts(node)
        if node.type in ("initializer_list", "initializer_pair"):
            pointers = filter(self._is_listed_pointer, parts)
            return self.copy(
                node, {p: self.stored(p, p, value_type(unit.code(p))) for p in pointers}
            )
        if node.type == "conditional_expression" and len(parts) == 3 and unit.type(node).target:
            kind, chosen = value_type(unit.code(node)), self.chosen(node)
            return self.copy(node, {arm: self._carrying(arm, kind, chosen) for arm in parts[1:]})
        variable = unit.variable(unbracketed(parts[0])) if operator(node) == "=" else None
        if variable and self.flow.is_followed(variable):
            value = self._carrying(parts[1], f"__typeof__({variable.name})", self._own(variable))
            return self.copy(node, {parts[1]: value})
        return super().value(node)

    def _is_listed_pointer(self, part: Node) -> bool:
        """Between braces, a string may be the contents of an array."""
        if "string" not in part.type:
            return bool(self.unit.type(part).target) and not self.unit.is_null(part)
        holders = (v for each, _ in self.flow.ancestors(part) for v in self.unit.declared(each))
        holder = next((v for v in holders if v.declarator.end_byte > part.end_byte), None)
        return holder is not None and not any(map(_is_text, contents(holder.type)))

    def call(self, node: Node, arguments: list[Node]) -> str:
        text = super().call(node, arguments)
        if not (self.unit.called(node) and self.unit.type(node).target):
            return text
        kind, keep = value_type(self.unit.code(node)), f"{self.chosen(node)} = $context->returned;"
        return expression(f"{kind} $result = {text};", keep, "$result")


def _is_text(kind: Type) -> bool:
    return kind.kind == "array" and (kind.target or UNKNOWN).name in ("char", "uchar")


def _keep(array: str, pointer: str) -> str:
    return f"$keep($context, {array}, $address({pointer}));"
