"""Takes every access to memory apart, so that subclasses can guard it and record it."""

from dataclasses import dataclass, replace

from tree_sitter import Node

from clexplore.source.instrumenting.builtins import Transfer, transfers
from clexplore.source.instrumenting.copying import expression, value_type, zero
from clexplore.source.instrumenting.expressions import UNKNOWN, Path, is_image, lanes
from clexplore.source.instrumenting.flow import BARRIERS, COPIES
from clexplore.source.instrumenting.origins import Carrying
from clexplore.source.instrumenting.unit import callee, running_parts
from clexplore.source.names import Type, Variable, operator, unbracketed

_ASSIGNMENTS = ("assignment_expression", "update_expression")
_BOTH_FENCES = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"


@dataclass(frozen=True)
class Span:
    """Bytes in memory, as C expressions."""

    address: str
    size: str


@dataclass(frozen=True)
class Access:
    site: int
    node: Node
    kind: str
    """`read`, `write`, `atomic`, or `update`, which reads and writes."""
    type: Type
    """Of what is read or written; for `vload` and its kin, of one element."""
    array: str
    """C for the array that it should be in."""
    whole: Span
    parts: tuple[Span, ...]
    """Fewer bytes than the whole, if it is some of a vector's components."""
    indices: tuple[tuple[str, str], ...] = ()
    """Each index into an array or a vector of fixed size, with that size."""
    pointer: Span | None = None
    """If it goes through a pointer: that pointer's address, and the alignment that it needs."""
    stored: str = ""
    """The variable that holds the bytes to be written, if there is one."""
    verb: str = ""
    """Of an atomic; or `copy`, for the group's asynchronous one."""
    nbytes: int = 0
    """0 if only the compiler knows."""


class Instrumenter(Carrying):
    def follows(self, space: str) -> bool:
        """Whether accesses there are of interest. It is empty for a pointer that names none."""
        return True

    def guard(self, access: Access) -> str:
        """C that says whether the access may happen."""
        return "1"

    def record(self, access: Access) -> str:
        """Statements that run when it does."""
        return ""

    def barrier(self, node: Node, flags: str) -> str:
        return f"barrier({flags})"

    def agreed(self, copy: Node, numbers: list[str]) -> str:
        """What goes before the loop of an asynchronous copy, whose arguments a group must share."""
        return ""

    def started(self, local: Access, far: Access, count: str, stride: str, event: str) -> str:
        """The event of an asynchronous copy, from its first elements in local and global memory."""
        return event

    def offset(self, pointer: Node, index: Node, text: str) -> str:
        """An integer that is added to a pointer, whose value is `text`."""
        return text

    def awaited(self, event: str) -> str:
        """A statement for each event that is waited for."""
        return ""

    def value(self, node: Node) -> str:
        text = self._value(node)
        return self.fetched(node, text) if self.flow.is_kept(node) else text

    def _value(self, node: Node) -> str:
        unit, parts = self.unit, running_parts(node)
        is_address = node.type == "pointer_expression" and operator(node) == "&"
        if node.type in _ASSIGNMENTS and self._is_wanted(target := unbracketed(parts[0])):
            return self._change(node, target)
        if node.type in _ASSIGNMENTS and unit.is_access(target):
            return self.copy(node, {parts[0]: self._named(parts[0])})
        if node.type in _ASSIGNMENTS and self.flow.is_kept(target):
            place = unit.code(target)
            given = {parts[0]: place, **{part: self._operand(node, part) for part in parts[1:]}}
            action = self.copy(node, given)
            return action if operator(node) == "=" else self.moved(target, place, action)
        if operator(node) in ("+", "-", "+=", "-=") and unit.type(node).target and parts[1:]:
            return self.copy(node, {part: self._operand(node, part) for part in parts})
        if is_address:
            return self.copy(node, {parts[0]: self._named(parts[0])})
        if self._is_wanted(node):
            setup, place, access = self._place(node, "read")
            return expression(setup, self._guarded(access, node, place))
        if unit.is_access(node) or (parts and unit.type(node).kind == "array"):
            return self._named(node)
        return super().value(node)

    def _operand(self, node: Node, part: Node) -> str:
        """Of an assignment to memory, or of arithmetic on a pointer."""
        unit, target = self.unit, unbracketed(node.named_children[0])
        if operator(node) == "=" and self.flow.is_kept(target):
            return self.stored(target, part, value_type(unit.code(target)))
        if unit.type(node).target and not unit.type(part).target:
            pointer = next(each for each in node.named_children if each != part)
            return self._index(pointer, part)
        return self.assigned(node, part) if node.type in _ASSIGNMENTS else self.value(part)

    def _index(self, pointer: Node, index: Node) -> str:
        return self.offset(pointer, index, self.value(index))

    def _named(self, node: Node) -> str:
        """An object that is only named, as under `&`. Its indices and its pointer are read."""
        path = self.unit.path(node)
        root = path.root
        is_read = path.is_pointer or not self.unit.variable(root)
        text = (
            f"({Carrying.value(self, root) if root == unbracketed(node) else self.value(root)})"
            if is_read
            else self.unit.code(root)
        )
        if path.is_pointer:
            text = f"{text}[{self._index(root, path.index) if path.index else 0}]"
        for step in path.steps:
            if step.index:
                pair = running_parts(self.flow.parents[step.index.id])
                text += f"[{self._index(pair[pair[0] == step.index], step.index)}]"
            else:
                text += f".{step.member}"
        return f"({text})"

    def _is_wanted(self, node: Node) -> bool:
        if not self.unit.is_access(node):
            return False
        path = self.unit.path(node)
        is_unknown = path.is_pointer and not self.unit.type(path.root).target
        if is_unknown or any(step.whole.kind == "other" for step in path.steps):
            self.gap(node, f"`{self.unit.spelling(node)}`, whose type is not known")
            return False
        return self.follows(self._space(path)) or self.flow.is_kept(node)

    def _space(self, path: Path) -> str:
        if path.is_pointer:
            return (self.unit.type(path.root).target or UNKNOWN).space
        return self.unit.type(path.root).space or "private"

    def _access_site(self, kind: str, node: Node, space: str, found: set[Variable | None]) -> int:
        """With no space named, a pointer is private, or generic if the language has those."""
        if None in found:
            found |= {array for array in self.arrays if not is_image(array.type)}
        arrays = [a for a in found if a and self.space_of(a) == (space or self.space_of(a))]
        arrays.sort(key=self.array_id)
        site = self.site(kind, node)
        self.sites[site] = replace(self.sites[site], space=space, arrays=tuple(arrays))
        return site

    def _looked_up(self, site: int, origin: str, address: str) -> str:
        space = self.sites[site].space.upper() or "ANY"
        return f"$Array $in_{site} = $found($context, {origin}, ${space}, {address});"

    def _place(self, node: Node, kind: str) -> tuple[str, str, Access]:
        """Statements that work out where it is, and the object in terms of their variables."""
        unit, path = self.unit, self.unit.path(node)
        variable = None if path.is_pointer else unit.variable(path.root)
        found = self.flow.arrays(path.root) if path.is_pointer else {variable} - {None}
        site = self._access_site(kind, node, self._space(path), found)
        setup, indices, pointer, at = [], [], None, f"$at_{site}"
        if variable:
            place, origin = variable.name, self.array(variable)
        else:
            start = f"({self.value(path.root)})"
            start += f" + ({self._index(path.root, path.index)})" if path.index else ""
            setup.append(f"{value_type(unit.code(path.root))} {at} = {start};")
            place, origin = at, "$array($NAMELESS, $PRIVATE, 0, ULONG_MAX)"
        if path.is_pointer:
            place, origin = f"(*{at})", self.origin(path.root)
            pointer = Span(f"$address({at})", f"__alignof__(*{at})")
        whole, picked, lane_bytes = place, None, ""
        for depth, step in enumerate(path.steps):
            index, width = f"$index_{site}_{depth}", step.whole.width
            if step.index:
                setup.append(f"long {index} = ({self.value(step.index)});")
                # A struct may end in an array of one element or none that stands for more.
                is_open = step.whole.extent in ("", "0", "1") and path.is_pointer
                if width > 1:
                    indices.append((index, str(width)))
                elif not is_open:
                    # A literal array has become a pointer on its way into a variable.
                    array = f"({unit.code(path.root)})" if place == at else place
                    indices.append((index, f"sizeof({array}) / sizeof({array}[0])"))
            place += f"[{index}]" if step.index else f".{step.member}"
            if width == 1:
                whole = place
                continue
            lane_bytes = f"(sizeof({whole}) / vec_step({whole}))"
            own = picked or [str(lane) for lane in range(max(width, 4))]
            picked = (
                [index]
                if step.index
                else [own[min(n, len(own) - 1)] for n in lanes(step.member, width)]
            )
        span = Span(f"$address(&{whole})", f"sizeof({whole})")
        parts = [Span(f"{span.address} + {n} * {lane_bytes}", lane_bytes) for n in picked or ()]
        setup.append(self._looked_up(site, origin, span.address))
        access = Access(
            site,
            node,
            kind,
            unit.type(node),
            f"$in_{site}",
            span,
            tuple(parts or [span]),
            tuple(indices),
            pointer,
        )
        number = unit.type(node).number
        nbytes = number.dtype.itemsize if number else 0
        if number and picked:
            nbytes = len(picked) * number.dtype.base.itemsize
        return " ".join(setup), place, replace(access, nbytes=nbytes)

    def _guarded(self, access: Access, node: Node, action: str) -> str:
        """Statements whose last is the action's value, or zero if it must not happen."""
        result = f"$value_{access.site}"
        return (
            f"{value_type(self.unit.code(node))} {result}{zero(self.unit.type(node))}; "
            f"if ({self.guard(access)}) {{ {self.record(access)} {result} = ({action}); }} {result}"
        )

    def _change(self, node: Node, target: Node) -> str:
        unit, sign, parts = self.unit, operator(node), running_parts(node)
        given, name = "", f"$given_{node.start_byte}_{node.end_byte}"
        if len(parts) == 2:
            kind = value_type(unit.code(target if sign == "=" else parts[1]))
            kind = "long" if sign != "=" and unit.type(target).target else kind
            given = f"{kind} {name} = ({self._operand(node, parts[1])});"
        setup, place, access = self._place(target, "write" if sign == "=" else "update")
        if len(parts) == 2:
            action = f"{place} {sign} {name}"
        else:
            action = place + sign if node.start_byte == parts[0].start_byte else sign + place
        access = replace(access, node=node, stored=name if sign == "=" else "")
        if sign != "=":
            action = self.moved(target, place, action) if self.flow.is_kept(target) else action
            return expression(given, setup, self._guarded(access, node, action))
        store = f"if ({self.guard(access)}) {{ {self.record(access)} {action}; }}"
        return expression(given, setup, store, name)

    def assigned(self, assignment: Node, value: Node) -> str:
        """The right side of an assignment to memory."""
        return self.value(value)

    def call(self, node: Node, arguments: list[Node]) -> str:
        name = callee(node)
        if name in self.unit.definitions:
            return super().call(node, arguments)
        if name in BARRIERS:
            return self.barrier(node, self.value(arguments[0]))
        if name == "wait_group_events":
            return self._wait(node, arguments)
        if name in COPIES:
            return self._copy(node, arguments)
        found = [t for t in transfers(name) if t.argument < len(arguments)]
        if found and all(self.unit.type(arguments[t.argument]).target for t in found):
            return self._transfer(node, arguments, found)
        return super().call(node, arguments)

    def evaluated(self, call: Node, arguments: list[Node]) -> tuple[str, list[str]]:
        """Statements that evaluate the arguments once, and the variables that then hold them."""
        names = [f"$argument_{call.start_byte}_{index}" for index in range(len(arguments))]
        return " ".join(
            f"{value_type(self.unit.code(argument))} {name} = ({self.value(argument)});"
            for argument, name in zip(arguments, names, strict=True)
        ), names

    def _through(
        self, call: Node, pointer: Node, start: str, transfer: Transfer
    ) -> tuple[str, Access]:
        target = self.unit.type(pointer).target or UNKNOWN
        site = self._access_site(transfer.kind, call, target.space, self.flow.arrays(pointer))
        # Without the extension for halves, a pointer to one cannot even be dereferenced.
        size = "2" if target.name == "half" else f"sizeof(*({start}))"
        span = Span(f"$address({start})", f"{transfer.count} * {size}")
        aligned = Span(span.address, f"{transfer.alignment} * {size}")
        access = Access(
            site, call, transfer.kind, target, f"$in_{site}", span, (span,), (), aligned
        )
        setup = self._looked_up(site, self.origin(pointer), span.address)
        nbytes = transfer.count * target.number.dtype.itemsize if target.number else 0
        return setup, replace(access, verb=transfer.verb, nbytes=nbytes)

    def _transfer(self, call: Node, arguments: list[Node], found: list[Transfer]) -> str:
        setup, names = self.evaluated(call, arguments)
        guards, records = [], []
        for transfer in found:
            start = names[transfer.argument]
            if transfer.stride:
                before = transfer.argument - 1
                index = self.offset(arguments[transfer.argument], arguments[before], names[before])
                start += f" + (size_t){index} * {transfer.stride}"
            more, access = self._through(call, arguments[transfer.argument], start, transfer)
            access = replace(access, stored="" if transfer.data is None else names[transfer.data])
            setup += more
            guards.append(self.guard(access))
            records.append(self.record(access))
        action = f"{callee(call)}({', '.join(names)})"
        test = f"if ({' && '.join(guards)}) {{ {' '.join(records)}"
        if self.is_dropped(call) or found[0].data is not None or "store" in callee(call):
            return expression(setup, f"{test} {action}; }} (void)0")
        result = f"$result_{call.start_byte}"
        declared = f"{value_type(action)} {result} = 0;"
        return expression(setup, declared, f"{test} {result} = {action}; }} {result}")

    def is_dropped(self, node: Node) -> bool:
        """Whether nothing uses the expression's value."""
        parent = self.flow.parents[node.id]
        return parent.type == "expression_statement" and not any(
            holder.type == "parenthesized_expression" for holder, _ in self.flow.ancestors(parent)
        )

    def _wait(self, call: Node, arguments: list[Node]) -> str:
        setup, (count, events) = self.evaluated(call, arguments)
        if waits := self.awaited(f"{events}[$event]"):
            more, access = self._through(
                call, arguments[1], f"{events} + $event", Transfer("read", 1)
            )
            setup += f"for (int $event = 0; $event < {count}; $event++) "
            setup += f"{{ {more} if ({self.guard(access)}) {waits} }}"
        return f"({expression(setup, '(void)0')}, {self.barrier(call, _BOTH_FENCES)})"

    def _copy(self, call: Node, arguments: list[Node]) -> str:
        """Each work-item makes its share of an asynchronous copy, there and then."""
        setup, names = self.evaluated(call, arguments)
        into, source, count, *stride, event = names
        if stride:
            stride = [self.offset(arguments[0], arguments[3], stride[0])]
        places = []
        for pointer, name in zip(arguments, (into, source), strict=False):
            is_local = (self.unit.type(pointer).target or UNKNOWN).space == "local"
            places.append(
                f"{name} + $element" + (f" * {stride[0]}" if stride and not is_local else "")
            )
        before, reading = self._through(
            call, arguments[1], places[1], Transfer("read", 1, verb="copy")
        )
        after, writing = self._through(
            call, arguments[0], places[0], Transfer("write", 0, verb="copy")
        )
        writing = replace(writing, stored="$copied")
        is_inward = self.sites[writing.site].space == "local"
        local, far = (writing, reading) if is_inward else (reading, writing)
        started = self.started(local, far, count, stride[0] if stride else "1", event)
        return expression(
            setup,
            self.agreed(call, [f"$address({into})", f"$address({source})", count, *stride]),
            f"for (ulong $element = $context->item; $element < {count}; $element += $group_size())",
            f"{{ {before} {after} {value_type(f'*{source}')} $copied = 0;",
            f"if ({self.guard(reading)}) {{ {self.record(reading)} $copied = *({places[1]}); }}",
            f"if ({self.guard(writing)}) {{ {self.record(writing)} *({places[0]}) = $copied; }} }}",
            f"ulong $element = 0; {before} {after} {started}",
        )
