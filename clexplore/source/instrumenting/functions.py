"""Puts a program together from rewritten functions, each of which is given a hidden context."""

import re
from importlib import resources

from tree_sitter import Node

from clexplore.model.program import Program
from clexplore.source import macros
from clexplore.source.instrumenting.copying import Copier
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow
from clexplore.source.instrumenting.unit import (
    OWN_DOLLAR,
    Function,
    Unsupported,
    callee,
    parameter_list,
)
from clexplore.source.names import Type, Variable, child
from clexplore.source.parsing import declarator_chain

_PREFIX = "__clx_"
_ONLY_FOR_KERNELS = re.compile(
    r"\b(?:(?:__)?kernel|(?:__)?inline(?:__)?|static|extern|(?:__)?(?:always_|no)inline(?:__)?)\b"
    r"|\b(?:reqd_work_group_size|work_group_size_hint|vec_type_hint|intel_reqd_sub_group_size)"
    r"\s*\([^()]*\)"
)
_RESTRICT = re.compile(r"\b(?:__)?restrict(?:__)?\b")
_FIRST_IN_BLOCK = re.compile(r"\n#pragma \w+ FP_CONTRACT.*\n")
_OF_THE_WHOLE = re.compile(r"get_(group_id|global_id|global_size|num_groups|global_linear_id)")


def companion_of(variable: Variable) -> str:
    """The name of the hidden variable that says more about it."""
    return f"$of_{variable.name}_{variable.node.start_byte}"


class Rewriter(Copier):
    runtime: tuple[str, ...] = ("runtime.cl",)

    def __init__(self, unit: Typed, flow: Flow) -> None:
        super().__init__(unit, flow)
        self.parameters: list[str] = []
        """Declarations of what the kernel takes after its own parameters."""
        self.fields: list[str] = []
        """Declarations of more members of the context."""
        self._passed: list[str] = []
        self.pass_in("ulong axis", "ulong skipped", "ulong width", "ulong whole_size")

    def pass_in(self, *declarations: str) -> None:
        """More parameters of the kernel, which helpers find in the context."""
        for declaration in declarations:
            name = re.split(r"\W", declaration)[-1]
            self.parameters.append(f"{declaration.removesuffix(name)}${name}")
            self.fields.append(f"{declaration};")
            self._passed.append(f"$context->{name} = ${name};")

    def program(self, has_spaces: bool) -> Program:
        """Call it once. `has_spaces` is for devices that number each kind of memory apart.

        Raises Unsupported.
        """
        try:
            text = self._with_new_functions()
        except RecursionError:
            raise Unsupported("code that is nested too deeply") from None
        # Oclgrind cannot run what inlining leaves behind when nothing is optimised.
        is_plain = "-cl-opt-disable" in self.unit.program.options
        defined = {
            "ALWAYS": "" if is_plain else "__attribute__((always_inline))",
            "HINT": self.hint(),
            "HAS_SPACES": int(has_spaces),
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
        text, companions = self.unit.text, []
        for parameter in listing.named_children:
            declared = self.unit.declared(parameter)
            kind = declared[0].type if declared else self.unit.unnamed_type(parameter)
            if hidden := self.companion_type(kind):
                companions.append(f"{hidden} {companion_of(declared[0]) if declared else ''}")
        before = _ONLY_FOR_KERNELS.sub("", text[start : name.start_byte])
        after = _ONLY_FOR_KERNELS.sub("", text[listing.end_byte : self.unit.after(listing)])
        # Oclgrind cannot run what `restrict` becomes when a helper is inlined.
        own = (_RESTRICT.sub("", each) for each in self._own_parameters(listing))
        parameters = ", ".join(["$CONTEXT", *own, *companions])
        return f"\n$INLINE {before} $own_{self.unit.code(name)}({parameters}) {after}"

    def _kernel(self, start: int, listing: Node) -> str:
        kernel, text = self.unit.kernel, self.unit.text
        body = self._body(kernel)
        parameters = ", ".join([*self._own_parameters(listing), *self.parameters])
        after = text[listing.end_byte : kernel.body.start_byte]
        return f"{text[start : listing.start_byte]}({parameters}) {after} $HINT {body}"

    def _body(self, function: Function) -> str:
        self.function, self.temporaries = function, {}
        is_kernel = function == self.unit.kernel
        entry = "".join(map(self.introduced, function.parameters))
        body = self.body(function)
        if is_kernel:
            entry = " ".join([*self._passed, "$start($context);", self.prologue(), entry])
            body += f" $end:; {self.epilogue()}"
        start = "$Context $whole = {}; $CONTEXT = &$whole;" if is_kernel else ""
        variables = " ".join(self.temporaries)
        pragma = "".join(_FIRST_IN_BLOCK.findall(body)[:1])
        body = _FIRST_IN_BLOCK.sub("", body)
        return f"{{ {pragma} {start} {variables} {entry} {body} }}\n"

    def constants(self) -> dict[str, int | str]:
        """More macros for the runtime, asked for once all is rewritten."""
        return {}

    def hint(self) -> str:
        """An attribute for the kernel, asked for once all is rewritten."""
        return ""

    def prologue(self) -> str:
        return ""

    def epilogue(self) -> str:
        return ""

    def companion_type(self, kind: Type) -> str:
        """Of the hidden parameter that a helper takes for each of its own of this type, if any."""
        return ""

    def companion(self, kind: Type, argument: Node) -> str:
        """What is passed for that, once the argument has been evaluated."""
        raise NotImplementedError

    def returning(self, jump: Node, result: str) -> str:
        if self.function == self.unit.kernel:
            return f"{{ {result}; goto $end; }}"
        return super().returning(jump, result)

    def call(self, node: Node, arguments: list[Node]) -> str:
        unit, name = self.unit, callee(node)
        if name == unit.kernel.name:
            raise Unsupported("a kernel that calls itself", unit.line(node))
        if name in unit.definitions:
            if not (functions := unit.called(node)):
                raise Unsupported("a call that fits no definition", unit.line(node))
            pairs = zip((p.type for p in functions[0].parameters), arguments, strict=True)
            values = [self.value(argument) for argument in arguments]
            values += [self.companion(*pair) for pair in pairs if self.companion_type(pair[0])]
            return f"$own_{name}({', '.join(['$context', *values])})"
        if _OF_THE_WHOLE.fullmatch(name):
            return f"${name}({', '.join(['$context', *map(self.value, arguments)])})"
        return super().call(node, arguments)
