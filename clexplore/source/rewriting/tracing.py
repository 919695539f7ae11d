"""Rewrites an expanded program so that the simulator prints a record for every access.

Each access is wrapped in a statement expression that takes its address. The compiler, not the
parser, then decides its size, its address space, and whether it is only an array's name.
"""

import re
from dataclasses import dataclass

import numpy as np
from tree_sitter import Node

from clexplore.model.signature import Signature
from clexplore.model.types import Array
from clexplore.source import accesses
from clexplore.source.names import LOOPS, Names, child, parse_casts, running_parts
from clexplore.source.parsing import text_of, walk
from clexplore.source.rewriting.edits import Edits
from clexplore.source.rewriting.expansion import Expanded
from clexplore.source.rewriting.operations import LANES_MACRO, operations

SPACES = ("private", "global", "constant", "local")
RECORD_CHARACTERS = 32
MOST_SITES = 2**14
LARGEST_BYTES = 2**15 - 1
GROUP_BEGINS, OPERATIONS = 0, 1
"""The first two sites."""

_BIAS = 2**28
"""Added to addresses, so that one just before a buffer still names that buffer."""
_NOT_RUN = {
    "sizeof_expression",
    "alignof_expression",
    "array_declarator",
    "type_descriptor",
    "type_definition",
    "enum_specifier",
    "struct_specifier",
    "union_specifier",
    "macro_type_specifier",
    "subscript_designator",
}
_SYNCHRONISES = re.compile(r"\b(barrier|(async_)?(work|sub)_group_\w+)\s*\(")

# A conversion costs the simulator more than all else, so a record is only two words.
_PRELUDE = f"""
{
    "".join(
        f"char{1 << index if index else ''} __attribute__((overloadable)) "
        f"clexplore_space(const volatile __{space} void *); "
        for index, space in enumerate(SPACES)
    )
}
#define CLEXPLORE_SPACE(p) (sizeof(clexplore_space(p)) / 2 - sizeof(clexplore_space(p)) / 8)
#define CLEXPLORE_IS_LOCAL(p) (CLEXPLORE_SPACE(p) == 3)
#define CLEXPLORE_IS_ARRAY(e) (!__builtin_types_compatible_p(__typeof__(e), __typeof__((0, e))))
#define CLEXPLORE_IS_RECORD(e) \\
    (__builtin_classify_type(e) == 12 || __builtin_classify_type(e) == 13)
#define CLEXPLORE_RECORD(site, space, word) if (clexplore_item < CLEXPLORE_TRACED) \\
    printf("%016lx%016lx", (ulong)clexplore_turn << 36 | clexplore_item << 16 | \\
        ((site) << 2 | (space)), (ulong)(word))
#define CLEXPLORE_ACCESS(site, p, offset, size) if (CLEXPLORE_SPACE(p) && (size)) \\
    CLEXPLORE_RECORD(site, CLEXPLORE_SPACE(p), ((ulong)(p) + ((offset) + {_BIAS}UL)) & \\
        0xFFFF0001FFFFFFFFUL | (ulong)((size) < {LARGEST_BYTES} ? (size) : {LARGEST_BYTES}) << 33)
#define CLEXPLORE_ENTER uint clexplore_turn = 0; ulong clexplore_flops = 0, clexplore_item = \\
    get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2))
#define CLEXPLORE_LEAVE if (clexplore_flops) CLEXPLORE_RECORD({OPERATIONS}, 0, clexplore_flops)
{LANES_MACRO}
"""


@dataclass(frozen=True)
class Site:
    kind: str
    """An access's kind; `name` for a buffer's address; or `uncounted`."""
    expression: str
    line: int = 0
    """In the program before its expansion."""


@dataclass(frozen=True, eq=False)
class Records:
    """What the rewritten program printed, in the order that it happened."""

    site: Array
    space: Array
    item: Array
    """The work-item's index within its group."""
    turn: Array
    """The same for work-items that are in the same turn of every enclosing loop."""
    word: Array
    """An address and a size, or a count of operations."""

    @classmethod
    def read(cls, printed: str) -> "Records":
        tag, word = np.frombuffer(bytes.fromhex(printed), ">i8").astype(np.int64).reshape(-1, 2).T
        return cls(tag >> 2 & 0x3FFF, tag & 3, tag >> 16 & 0xFFFFF, tag >> 36 & 0xFFFFFFF, word)

    @property
    def buffer(self) -> Array:
        """The simulator numbers local arrays apart from global and constant ones."""
        number = (self.word >> 48 & 0xFFFF) * 2
        return np.where(self.space == SPACES.index("local"), number + 1, number)

    @property
    def offset(self) -> Array:
        return (self.word & 2**33 - 1) - _BIAS

    @property
    def size(self) -> Array:
        return self.word >> 33 & LARGEST_BYTES


class Tracer:
    def __init__(self, expanded: Expanded, signature: Signature) -> None:
        self._expanded, self._signature = expanded, signature
        self._parsed = parse_casts(expanded.text)
        self._names, self._edits = Names(self._parsed), Edits(expanded.text)
        self._functions = {name for name, _ in self._parsed.functions()}
        self.sites = [Site("group", ""), Site("operations", "")]
        self.synchronises = bool(_SYNCHRONISES.search(expanded.text))
        """Then work-items that are not traced have to run all the same."""
        self.unread: list[int] = []
        """Lines outside any function that the parser could not read, and that may hide one."""
        kernel = self._parsed.function(signature.name)
        self.reads_kernel = kernel is not None and not child(kernel, "body").has_error
        for _, function in self._parsed.functions():
            self._rewrite_function(function, function == kernel)
        for node in walk(self._parsed.root, skip=("function_definition",)):
            if node.type == "compound_statement" or (node.is_error and "{" in text_of(node)):
                self.unread.append(expanded.line_at(node.start_byte))

    def text(self, traced_items: int) -> str:
        """Only so many of each group's work-items leave records."""
        return f"#define CLEXPLORE_TRACED {traced_items}{_PRELUDE}{self._edits.result()}\n"

    def _site(self, kind: str, node: Node, expression: str = "") -> int:
        spelling = " ".join(self._parsed.spelling(node).split()).replace(" )", ")")
        line = self._expanded.line_at(node.start_byte)
        self.sites.append(Site(kind, expression or spelling, line))
        return len(self.sites) - 1

    def _naming(self, name: str, address: str, node: Node) -> str:
        site = self._site("name", node, name)
        return f" if (!clexplore_item) {{ CLEXPLORE_ACCESS({site}, {address}, 0, 1); }}"

    def _rewrite_function(self, function: Node, is_kernel: bool) -> None:
        body = child(function, "body")
        entry = " CLEXPLORE_ENTER;"
        if is_kernel:
            if not self.synchronises:
                entry += " if (clexplore_item >= CLEXPLORE_TRACED) return;"
            entry += f" if (!clexplore_item) {{ CLEXPLORE_RECORD({GROUP_BEGINS}, 0, 0); }}"
            pointers = [p for p in self._signature.parameters if p.kind in ("buffer", "local")]
            entry += "".join(self._naming(p.name, p.name, body) for p in pointers)
        if body.has_error:
            site = self._site("uncounted", body, "a function that the parser cannot read")
            self._edits.open(body.start_byte + 1, f"{entry} CLEXPLORE_RECORD({site}, 0, 0);")
            return
        self._edits.open(body.start_byte + 1, entry)
        self._edits.open(body.end_byte - 1, " CLEXPLORE_LEAVE; ")
        gives_number = child(function, "declarator").type != "pointer_declarator"
        gives_number &= text_of(function.child_by_field_name("type")) != "void"
        pending = [body]
        while pending:
            node = pending.pop()
            if node.type not in _NOT_RUN and self._rewrite(node, gives_number):
                pending += reversed(running_parts(node))

    def _rewrite(self, node: Node, gives_number: bool) -> bool:
        """Returns whether the node's parts run too."""
        if node.type == "declaration":
            variables = [v for v in self._names.declared(node) if not v.is_pointer]
            for variable in variables:
                if variable.space == "local":
                    naming = self._naming(variable.name, f"&{variable.name}", node)
                    self._edits.close(node.end_byte, naming)
            return not any(variable.space == "constant" for variable in variables)
        if node.type in LOOPS:
            turns = f"clexplore_turns_{node.start_byte}"
            self._edits.wrap(node, f"{{ uint {turns} = clexplore_turn * 1000003u; ", " }")
            self._edits.wrap(child(node, "body"), f"{{ uint clexplore_turn = ++{turns}; ", " }")
        elif node.type == "return_statement" and gives_number and node.named_children:
            value = node.named_children[0]
            self._edits.replace(node.start_byte, node.start_byte + len("return"), "")
            self._edits.wrap(node, "{ ", " CLEXPLORE_LEAVE; return clexplore_result; }")
            self._edits.wrap(value, "__auto_type clexplore_result = (", ")")
        elif node.type == "return_statement":
            self._edits.wrap(node, "{ CLEXPLORE_LEAVE; ", " }")
        is_call = node.type == "call_expression"
        callee = text_of(child(node, "function")) if is_call else ""
        if callee in self._functions:
            return True
        if count := operations(node, self._names):
            self._edits.wrap(node, f"(clexplore_flops += {count}, ", ")")
        if place := accesses.place(node, self._names):
            self._rewrite_place(node, place)
        elif is_call:
            self._rewrite_call(node, callee)
        return callee not in ("vec_step", "typeof", "__typeof__")

    def _rewrite_place(self, node: Node, place: accesses.Place) -> None:
        site = self._site(place.kind, node)
        pointer = f"clexplore_at_{site}"
        whole = f"(*{pointer})"
        part = whole + "".join(place.selectors)
        size, offset = f"(CLEXPLORE_IS_ARRAY({part}) ? 0 : sizeof({part}))", "0"
        swizzles = [selector[1:] for selector in place.selectors if selector[0] == "."]
        if (
            swizzles
            and accesses.picks_three(swizzles[-1])
            and swizzles[-1] not in self._names.fields
        ):
            size += " / 4 * 3"
        if place.selectors and place.selectors[0][0] == ".":
            offset = self._offset(whole, swizzles[0])
        record = f"); CLEXPLORE_ACCESS({site}, {pointer}, {offset}, {size}); {pointer}; }})"
        if place.is_pointer:
            self._edits.wrap(place.target, f"({{ __auto_type {pointer} = (", record)
        else:
            self._edits.wrap(place.target, f"(*({{ __auto_type {pointer} = &(", record + ")")

    def _offset(self, whole: str, name: str) -> str:
        """Of a member that may be a struct's or a vector's. Both readings have to compile."""
        is_record = f"CLEXPLORE_IS_RECORD({whole})"
        vector = f"__builtin_choose_expr({is_record}, 0, {whole})"
        index = accesses.first_component(name).replace("$v", vector)
        in_vector = f"{index} * sizeof({whole}) / vec_step({vector})"
        if name not in self._names.fields:
            return in_vector
        record = f"__builtin_choose_expr({is_record}, {whole}, *(struct {{ char {name}; }} *)0)"
        return f"({is_record} ? __builtin_offsetof(__typeof__({record}), {name}) : {in_vector})"

    def _rewrite_call(self, node: Node, callee: str) -> None:
        listing = child(node, "arguments")
        if callee == "printf":  # Its text would run into the records.
            self._edits.replace(node.start_byte, listing.start_byte, "(")
            self._edits.close(node.end_byte, ", 0)")
        transfers = accesses.transfers(callee)
        if transfers is None:
            site = self._site("uncounted", node, callee)
            self._edits.wrap(node, f"(({{ CLEXPLORE_RECORD({site}, 0, 0); }}), ", ")")
        if not transfers:
            return
        arguments, records = listing.named_children, ""
        for transfer in transfers:
            site, pointer = self._site(transfer.kind, node), f"${transfer.argument}"
            record = f"CLEXPLORE_ACCESS({site}, {pointer}, {transfer.offset}, {transfer.size});"
            if transfer.count:
                step = "get_local_size(0) * get_local_size(1) * get_local_size(2)"
                record = (
                    f"for (ulong $e = clexplore_item; $e < {transfer.count}; $e += {step}) {record}"
                )
            records += record
        # The arguments that the record needs are evaluated once, into variables.
        needed = 1 + max(map(int, re.findall(r"\$(\d)", records)))
        prefix = f"clexplore_argument_{site}_"
        passed = ", ".join(f"{prefix}{index}" for index in range(needed))
        self._edits.close(node.end_byte, "; })")
        start, lead = node.start_byte, "({"
        for index, argument in enumerate(arguments[:needed]):
            # OpenCL's qualifiers are invisible to the parser, so only punctuation is replaced.
            end = (argument.prev_sibling or argument).end_byte
            self._edits.replace(start, end, f"{lead} __auto_type {prefix}{index} = (")
            start, lead = argument.end_byte, ");"
        self._edits.close(start, f"); {records.replace('$', prefix)} {callee}({passed}")
