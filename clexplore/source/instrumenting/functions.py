"""Rewrites a program's functions so that each has a context, and each pointer knows its array."""

import re
from dataclasses import dataclass
from importlib import resources

from tree_sitter import Node

from clexplore.model.program import Program
from clexplore.source import macros
from clexplore.source.instrumenting.builtins import HARMLESS
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow, is_collective
from clexplore.source.instrumenting.unit import (
    OWN_DOLLAR,
    Function,
    Unsupported,
    callee,
    parameter_list,
    running_parts,
)
from clexplore.source.names import Type, Variable, child, operator, unbracketed
from clexplore.source.parsing import declarator_chain

FIRST_ARRAY = 3
"""The ids before it are those of NULL, of a lost array and of a nameless one."""

_PREFIX = "__clx_"
_ONLY_FOR_KERNELS = re.compile(
    r"\b(?:(?:__)?kernel|(?:__)?inline(?:__)?|static|extern|(?:__)?(?:always_|no)inline(?:__)?)\b"
    r"|\b(?:reqd_work_group_size|work_group_size_hint|vec_type_hint|intel_reqd_sub_group_size)"
    r"\s*\([^()]*\)"
)
_RESTRICT = re.compile(r"\b(?:__)?restrict(?:__)?\b")
_FIRST_IN_BLOCK = re.compile(r"\n#pragma \w+ FP_CONTRACT.*\n")
_OF_THE_WHOLE = re.compile(r"get_(group_id|global_id|global_size|num_groups|global_linear_id)")
_NULL, _LOST = "$array($NULL, $ANY, 0, 0)", "$array($LOST, $ANY, 0, 0)"
_NAMELESS = "$array($NAMELESS, $ANY, 0, ULONG_MAX)"


@dataclass(frozen=True)
class Site:
    """A place in the source about which the device reports."""

    kind: str
    line: int
    column: int
    text: str
    space: str = ""
    arrays: tuple[Variable, ...] = ()
    """For an access, all that it may touch."""


def value_type(code: str) -> str:
    """C for the type of a variable that can hold this expression's value."""
    return f"__typeof__(((void)0, ({code})))"


def zero(kind: Type) -> str:
    """An initialiser, if one is known."""
    return {"other": "", "struct": " = {}", "array": " = {}"}.get(kind.kind, " = 0")


def expression(*statements: str) -> str:
    """Statements that stand as an expression, whose value is that of the last."""
    return f"(({{ {' '.join(statements)}; }}))"


class Rewriter:
    """Each method gives the new C text of a node. Subclasses add to those that they care about."""

    runtime: tuple[str, ...] = ("runtime.cl",)

    def __init__(self, unit: Typed, flow: Flow) -> None:
        self.unit, self.flow = unit, flow
        self.sites = [Site("none", 0, 0, "")]
        self.gaps: list[Site] = []
        """What could not be instrumented."""
        self.arrays: dict[Variable, int] = {}
        """The id of each array and variable that is known at run time."""
        self.parameters: list[str] = []
        """Declarations of what the kernel takes after its own parameters."""
        self.fields: list[str] = []
        """Declarations of more members of the context."""
        self.function = unit.kernel
        self._variables: dict[str, None] = {}
        self._passed: list[str] = []
        self._finds = False
        self.pass_in("ulong axis", "ulong skipped", "ulong width", "ulong whole_size")
        self._pointers = [p for p in unit.kernel.parameters if p.type.target]
        tables = unit.variables_of(unit.parsed.root).values()
        declared = [v for f in unit.functions for n in f.nodes for v in unit.declared(n)]
        for variable in (*self._pointers, *tables, *declared):
            if variable.is_parameter or (variable.type.space not in ("", "private")):
                self.array_id(variable)

    @property
    def all_parameters(self) -> list[str]:
        return [*(f"ulong $bytes_{pointer.name}" for pointer in self._pointers), *self.parameters]

    def array_id(self, variable: Variable) -> int:
        return self.arrays.setdefault(variable, FIRST_ARRAY + len(self.arrays))

    def space_of(self, variable: Variable) -> str:
        """Of an array, or of what an argument of the kernel points to."""
        kind = variable.type.target if variable in self._pointers else variable.type
        return (kind and kind.space) or "private"

    def site(self, kind: str, node: Node, text: str | None = None) -> int:
        spelling = self.unit.spelling(node) if text is None else text
        self.sites.append(Site(kind, *self.unit.position(node), spelling))
        return len(self.sites) - 1

    def gap(self, node: Node, what: str) -> None:
        self.gaps.append(Site("gap", *self.unit.position(node), what))

    def pass_in(self, *declarations: str) -> None:
        """More parameters of the kernel, which helpers find in the context."""
        for declaration in declarations:
            name = re.split(r"\W", declaration)[-1]
            self.parameters.append(f"{declaration.removesuffix(name)}${name}")
            self.fields.append(f"{declaration};")
            self._passed.append(f"$context->{name} = ${name};")

    def temporary(self, declaration: str) -> None:
        """Declares a variable for the whole of the function that is being rewritten."""
        self._variables[declaration] = None

    def program(self, has_spaces: bool) -> Program:
        """Call it once. `has_spaces` is for devices that number each kind of memory apart.

        Raises Unsupported.
        """
        try:
            text = self._with_new_functions()
        except RecursionError:
            raise Unsupported("code that is nested too deeply") from None
        each = " ".join(f"DO({number})" for number in self.arrays.values())
        # Oclgrind cannot run what inlining leaves behind when nothing is optimised.
        is_plain = "-cl-opt-disable" in self.unit.program.options
        defined = {
            "ALWAYS": "" if is_plain else "__attribute__((always_inline))",
            "HAS_SPACES": int(has_spaces),
            "ARRAYS": FIRST_ARRAY + len(self.arrays),
            "EACH_ARRAY(DO)": each,
            "FINDS": int(self._finds),
            "FIELDS": " ".join(self.fields),
            "SITES": len(self.sites),
            **self.constants(),
        }
        files = resources.files(__package__)
        parts = [f"#define ${name} {value}" for name, value in defined.items()]
        parts += [files.joinpath(name).read_text("ascii") for name in self.runtime]
        whole = "\n".join([*parts, text]).replace("$", _PREFIX).replace(OWN_DOLLAR, "$")
        return Program(whole, (*macros.without_macros(self.unit.program.options), "-w"))

    def _with_new_functions(self) -> str:
        """The user's functions stay as prototypes, which give types to generated code."""
        unit, pieces, done = self.unit, [], 0
        reached = {function.node: function for function in unit.functions}
        names = {function.name for function in unit.functions[1:]}
        for node in unit.parsed.root.named_children:
            listing, start = parameter_list(node), self.start(node)
            if listing is None or node.type == "type_definition":
                continue
            name = declarator_chain(child(node, "declarator"))[-1]
            body = node.child_by_field_name("body")
            head = unit.text[start : body.start_byte if body else node.end_byte - 1]
            pieces += [unit.text[done:start], "\n"]
            done = node.end_byte
            if node == unit.kernel.node:
                pieces.append(self._kernel(start, listing))
            elif unit.code(name) != unit.kernel.name:
                pieces.append(f"{_ONLY_FOR_KERNELS.sub('', head)};")
                if node in reached or (not body and unit.code(name) in names):
                    pieces.append(self._helper_head(start, name, listing))
                    pieces.append(self._body(reached[node]) if body else ";")
        return "".join(pieces) + unit.text[done:]

    def _own_parameters(self, listing: Node) -> list[str]:
        inside = self.unit.text[listing.start_byte + 1 : listing.end_byte - 1].strip()
        return [] if inside in ("", "void") else [inside]

    def _helper_head(self, start: int, name: Node, listing: Node) -> str:
        text, origins = self.unit.text, []
        for parameter in listing.named_children:
            declared = self.unit.declared(parameter)
            if declared and declared[0].type.target:
                origins.append(f"$Array {self._origin_of(declared[0])}")
            elif not declared and self.unit.unnamed_type(parameter).target:
                origins.append("$Array")
        before = _ONLY_FOR_KERNELS.sub("", text[start : name.start_byte])
        after = _ONLY_FOR_KERNELS.sub("", text[listing.end_byte : self.unit.after(listing)])
        # Oclgrind cannot run what `restrict` becomes when a helper is inlined.
        own = (_RESTRICT.sub("", each) for each in self._own_parameters(listing))
        parameters = ", ".join(["$CONTEXT", *own, *origins])
        return f"\n$INLINE {before} $own_{self.unit.code(name)}({parameters}) {after}"

    def _kernel(self, start: int, listing: Node) -> str:
        kernel, text = self.unit.kernel, self.unit.text
        body = self._body(kernel)
        parameters = ", ".join([*self._own_parameters(listing), *self.all_parameters])
        after = text[listing.end_byte : kernel.body.start_byte]
        return f"{text[start : listing.start_byte]}({parameters}) {after} {body}"

    def _body(self, function: Function) -> str:
        self.function, self._variables = function, {}
        is_kernel = function == self.unit.kernel
        entry = "".join(self._remembered(p) for p in function.parameters)
        body = self.body(function)
        if is_kernel:
            entry = (
                " ".join([*self._passed, "$start($context);"])
                + self.prologue()
                + self._arguments()
                + entry
            )
            body += f" $end:; {self.epilogue()}"
        start = "$Context $whole = {}; $CONTEXT = &$whole;" if is_kernel else ""
        variables = " ".join(self._variables)
        pragma = "".join(_FIRST_IN_BLOCK.findall(body)[:1])
        body = _FIRST_IN_BLOCK.sub("", body)
        return f"{{ {pragma} {start} {variables} {entry} {body} }}\n"

    def _arguments(self) -> str:
        statements = []
        for variable, number in self.arrays.items():
            if variable in self._pointers:
                space, name = self.space_of(variable).upper(), variable.name
                statements += [
                    f"$context->arrays[{number}] = "
                    f"$array({number}, ${space}, $address({name}), $bytes_{name});",
                    self.described(variable),
                    f"$Array {self._origin_of(variable)} = $context->arrays[{number}];",
                ]
            elif variable.node.end_byte < self.unit.kernel.node.start_byte:
                is_hidden = any(p.name == variable.name for p in self.unit.kernel.parameters)
                is_table = variable in self.unit.variables_of(self.unit.parsed.root).values()
                if is_table and not is_hidden and variable.type.kind != "other":
                    statements.append(f"$REMEMBER({number}, {self._array(variable)});")
        return " ".join(statements)

    def constants(self) -> dict[str, int | str]:
        """More macros for the runtime, asked for once all is rewritten."""
        return {}

    def prologue(self) -> str:
        return ""

    def epilogue(self) -> str:
        return ""

    def described(self, variable: Variable) -> str:
        """Statements that complete an argument or a local array in the context."""
        return ""

    def body(self, function: Function) -> str:
        """Without its braces, since `__local` variables must stay in the outermost block."""
        return self.copy(function.body).strip()[1:-1]

    def start(self, node: Node) -> int:
        """Where a statement starts: with its qualifiers and hints, but after any directive."""
        start = self.unit.before(node)
        return max(start, self.unit.text.rfind("\n", start, node.start_byte) + 1)

    def copy(self, node: Node, given: dict[Node, str] | None = None) -> str:
        """The node's own text, around that of its parts: as given, or else as rewritten."""
        text, given = self.unit.text, given or {}
        is_led = _is_statement(node) and node.type != "compound_statement"
        pieces, done = [], self.start(node) if is_led else node.start_byte
        for part in running_parts(node):
            start = self.start(part) if _is_statement(part) else part.start_byte
            # A statement takes the space before it along, and may follow `else` or `do`.
            pieces += [text[done:start], " ", given[part] if part in given else self.render(part)]
            done = part.end_byte
        return "".join(pieces) + text[done : node.end_byte]

    def render(self, node: Node) -> str:
        return self.statement(node) if _is_statement(node) else self.value(node)

    def statement(self, node: Node) -> str:
        if node.type == "declaration":
            return self._declaration(node)
        if node.type == "return_statement":
            return self.returning(node, self.result(node))
        return self.copy(node)

    def result(self, jump: Node) -> str:
        """What a `return` gives, if anything."""
        if not jump.named_children:
            return ""
        value = jump.named_children[0]
        if not self.unit.results[self.function.name].target:
            return self.value(value)
        return self._carrying(value, self.result_type(), "$context->returned")

    def result_type(self) -> str:
        names = ", ".join(p.name for p in self.function.parameters)
        self.temporary(f"typedef __typeof__({self.function.name}({names})) $Result;")
        return "$Result"

    def returning(self, jump: Node, result: str) -> str:
        if self.function == self.unit.kernel:
            return f"{{ {result}; goto $end; }}"
        return f"return {result};"

    def _declaration(self, node: Node) -> str:
        variables, text = self.unit.declared(node), self.unit.text
        done = self.start(node)
        is_fixed = any(v.type.space in ("constant", "global") for v in variables)
        pieces = []
        for variable in () if is_fixed else variables:
            declarator, value = variable.declarator, variable.initial_value
            if value:
                end = self.unit.after(child(declarator, "declarator"))
                pieces += [text[done:end], self._attributes(variable), "= "]
                pieces.append(self.initial(variable, value))
                done = self.unit.after(declarator)
            else:
                end = self.unit.after(declarator)
                pieces += [text[done:end], self._attributes(variable), self.unset(variable)]
                done = end
        pieces.append(text[done : node.end_byte])
        if self.flow.parents[node.id].type != "for_statement":
            pieces += map(self._remembered, variables)
        return "".join(pieces)

    def _attributes(self, variable: Variable) -> str:
        """A cast to a vector pointer that the plain kernel gets away with must not crash here."""
        is_cast = variable.type.kind == "array" and variable in self.flow.addressed
        return " __attribute__((aligned(16))) " if is_cast else ""

    def unset(self, variable: Variable) -> str:
        """An initialiser for a variable that has none."""
        return ""

    def initial(self, variable: Variable, value: Node) -> str:
        if self.flow.is_followed(variable) and value.type != "initializer_list":
            return self._carrying(value, f"__typeof__({variable.name})", self._own(variable))
        if self.flow.is_followed(variable) and value.named_children:
            return self.initial(variable, value.named_children[0])
        return self.value(value)

    def _remembered(self, variable: Variable) -> str:
        if variable.type.space == "local":
            if self.function != self.unit.kernel:
                raise Unsupported(
                    "a kernel with __local variables, called", self.unit.line(variable.node)
                )
            slot = f"$context->arrays[{self.arrays[variable]}]"
            return f" {slot} = {self._array(variable)}; {self.described(variable)}"
        if variable in self.flow.addressed and variable not in self._pointers:
            return f" $REMEMBER({self.array_id(variable)}, {self._array(variable)});"
        return ""

    def _array(self, variable: Variable) -> str:
        number, name = self.array_id(variable), variable.name
        space = (variable.type.space or "private").upper()
        return f"$array({number}, ${space}, $address(&{name}), sizeof({name}))"

    @staticmethod
    def _origin_of(pointer: Variable) -> str:
        return f"$of_{pointer.name}_{pointer.node.start_byte}"

    def _own(self, pointer: Variable) -> str:
        if not pointer.is_parameter:
            self.temporary(f"$Array {self._origin_of(pointer)} = {_NULL};")
        return self._origin_of(pointer)

    def _carrying(self, pointer: Node, kind: str, origin: str) -> str:
        """The pointer's value. On the way, its array is stored in `origin`."""
        name = f"$pointer_{pointer.start_byte}_{pointer.end_byte}"
        value = self.value(pointer)
        return expression(f"{kind} {name} = ({value}); {origin} = {self.origin(pointer)};", name)

    def origin(self, pointer: Node) -> str:
        """C for the array that a pointer expression points into, once it has been evaluated."""
        node, is_pointer = self.unit.carrier(pointer)
        variable = self.unit.variable(node)
        if not is_pointer:
            return self.array(variable) if variable else _NAMELESS
        if self.unit.is_null(node):
            return _NULL
        if variable and self.flow.is_followed(variable):
            return self._own(variable)
        if self.unit.type(node).target and (
            node.type == "conditional_expression" or self.unit.called(node)
        ):
            return self._chosen(node)
        self._finds = True
        return _LOST

    def array(self, variable: Variable) -> str:
        if variable.type.space == "local":
            return f"$context->arrays[{self.arrays[variable]}]"
        return _NAMELESS if variable in self._pointers else self._array(variable)

    def _chosen(self, node: Node) -> str:
        name = f"$chosen_{node.start_byte}_{node.end_byte}"
        self.temporary(f"$Array {name} = {_NULL};")
        return name

    def value(self, node: Node) -> str:
        unit, parts = self.unit, running_parts(node)
        is_pointer = unit.type(node).kind == "pointer"
        if node.type == "call_expression" and (parts or callee(node) != "vec_step"):
            return self.call(node, parts)
        if node.type == "gnu_asm_expression":
            self.gap(node, "inline assembly")
        elif is_pointer and node.type == "conditional_expression" and len(parts) == 3:
            kind, chosen = value_type(unit.code(node)), self._chosen(node)
            return self.copy(node, {arm: self._carrying(arm, kind, chosen) for arm in parts[1:]})
        elif is_pointer and operator(node) == "=":
            variable = unit.variable(unit.path(parts[0]).root)
            if (
                variable
                and self.flow.is_followed(variable)
                and not unit.is_access(unbracketed(parts[0]))
            ):
                kind = f"__typeof__({variable.name})"
                value = self._carrying(parts[1], kind, self._own(variable))
                return self.copy(node, {parts[1]: value})
        return self.copy(node)

    def call(self, node: Node, arguments: list[Node]) -> str:
        unit, name = self.unit, callee(node)
        if name == unit.kernel.name:
            raise Unsupported("a kernel that calls itself", unit.line(node))
        if name in unit.definitions:
            if not (functions := unit.called(node)):
                raise Unsupported("a call that fits no definition", unit.line(node))
            pairs = zip(functions[0].parameters, arguments, strict=True)
            values = [self.value(argument) for argument in arguments]
            origins = [self.origin(given) for parameter, given in pairs if parameter.type.target]
            text = f"$own_{name}({', '.join(['$context', *values, *origins])})"
            if not unit.type(node).target:
                return text
            keep = f"{self._chosen(node)} = $context->returned;"
            return expression(f"{value_type(unit.code(node))} $result = {text};", keep, "$result")
        if _OF_THE_WHOLE.fullmatch(name):
            return f"${name}({', '.join(['$context', *map(self.value, arguments)])})"
        if name == "printf":  # The plain launch prints.
            return f"({''.join(f'(void)({self.value(each)}), ' for each in arguments[1:])}0)"
        has_pointer = any(unit.type(argument).target for argument in arguments)
        if has_pointer and name not in HARMLESS and not is_collective(name):
            self.gap(node, name)
        return self.copy(node)


def _is_statement(node: Node) -> bool:
    return node.type.endswith("_statement") or node.type == "declaration"
