"""Adds shadow memory to a guarded kernel, to find races and reads of what was never set."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from clexplore.model.ndrange import NDRange
from clexplore.source.instrumenting.accesses import Access
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow
from clexplore.source.instrumenting.guards import FEW_COPIES, Guarded
from clexplore.source.instrumenting.images import IMAGE_CALL, PIXEL_BYTES
from clexplore.source.instrumenting.peeks import is_peek
from clexplore.source.instrumenting.unit import callee, running_parts
from clexplore.source.names import Type, Variable

READ, WRITE, ATOMIC, GROUPS, SET = 1, 2, 4, 0x80, 0x100
CELL_BYTES = 8
"""Of shadow, for up to 4 bytes of an array."""

_SITE_AT = 9
_KINDS = {"read": READ, "write": WRITE, "update": READ | WRITE, "atomic": ATOMIC}
_SETTING_ATOMICS = ("store", "xchg", "exchange", "flag_clear")


@dataclass(frozen=True)
class Layout:
    """Where each field of a shadow word starts."""

    site: int
    value: int
    epoch: int
    who: int

    @property
    def slices(self) -> range:
        """The shifts at which to compare written values, to have compared all of them."""
        return range(0, 32, self.epoch - self.value)


def _smallest_bytes(kind: Type) -> int:
    if kind.kind == "struct":
        return min(map(_smallest_bytes, kind.fields.values()), default=1)
    if kind.kind == "array" and kind.target:
        return _smallest_bytes(kind.target)
    if kind.number:
        return min(kind.number.dtype.base.itemsize, 4)
    return 4 if kind.kind == "pointer" else 1


class Shadowed(Guarded):
    """`shared` has the names of the arguments behind each memory, and `unset` those of some.

    `has_warps` says that the device takes the PTX by which a warp's work-items compare notes.
    `locks` that it has no 64-bit atomics.
    """

    runtime = (*Guarded.runtime, "shadows.cl")

    def __init__(
        self,
        unit: Typed,
        flow: Flow,
        ndrange: NDRange,
        shared: Sequence[Collection[str]],
        unset: Collection[str],
        has_warps: bool = False,
        locks: bool = False,
        copies: int = FEW_COPIES,
    ) -> None:
        super().__init__(unit, flow, ndrange, copies)
        self._shared, self._unset, self._has_warps = shared, unset, has_warps
        self._locks = locks
        self._who_bits = max(math.prod(ndrange.num_groups or ()).bit_length() + self.item_bits, 23)
        self._grains: dict[Variable, int] = {}
        calls = [(n, IMAGE_CALL.fullmatch(callee(n))) for f in unit.functions for n in f.nodes]
        writes = (node for node, match in calls if match and match[1] == "write")
        self._written = {image for call in writes for image in self.images(call)}
        self._taint = ""
        """While the right side of a store to local memory is rewritten, its flag's name."""
        self._tainted: set[str] = set()
        self.has_sub_groups = False
        """With barriers of their own, so that one pass looks between them and another within."""
        self.has_local = any(self.space_of(array) == "local" for array in self.arrays)
        self.pass_in("__global ulong *shadow", "long cells", "long slice", "long is_within")
        self.fields.append("long next_cell; uint local_turns, global_turns;")
        if self.has_local:
            self.pass_in("__local ulong *local_shadow", "long local_cells")
            self.parameters.append("long $local_start")
        else:
            self.fields.append("__local ulong *local_shadow; long local_cells;")

    @property
    def layout(self) -> Layout:
        site = _SITE_AT + self._locks
        value, who = site + len(self.sites).bit_length(), 64 - self._who_bits
        has_epochs = self.has_sub_groups or self.flow.synchronises(self.unit.kernel.body)
        return Layout(site, value, min(value + (8 if has_epochs else 16), who), who)

    def grain(self, names: Collection[str]) -> int:
        """The bytes of a buffer that share a cell; 0 if it needs no shadow."""
        arrays = [a for a in self.unit.kernel.parameters if a.name in names]
        if self._written.isdisjoint(arrays) and not any(name in self._unset for name in names):
            return 0
        return min(self._grains.get(array, 4) for array in arrays)

    def constants(self) -> dict[str, int | str]:
        layout, grains = self.layout, {}
        for array, number in self.arrays.items():
            names = next((each for each in self._shared if array.name in each), ())
            is_local = self.space_of(array) == "local"
            grains[f"GRAIN_{number}"] = (
                self._grains.get(array, 4) if is_local else self.grain(names)
            )
        return {
            **super().constants(),
            **grains,
            "SITE_AT": layout.site,
            "VALUE_AT": layout.value,
            "EPOCH_AT": layout.epoch,
            "WHO_AT": layout.who,
            "LOCKS": int(self._locks),
            "WARPS": int(self._has_warps),
            "SUB_GROUPS": int(self.has_sub_groups),
        }

    def prologue(self) -> str:
        if not self.has_local:
            return super().prologue()
        return (
            "$context->next_cell = -$local_start; "
            "for (uint $at = $context->item; $at < $local_cells; $at += $group_size()) "
            f"$local_shadow[$at] = 0; barrier(CLK_LOCAL_MEM_FENCE); {super().prologue()}"
        )

    def epilogue(self) -> str:
        return f"{super().epilogue()} $count_barriers($context);"

    def described(self, variable: Variable) -> str:
        number = self.arrays[variable]
        if self.space_of(variable) == "local":
            return f"$allot($context, {number}, $GRAIN_{number});"
        self.parameters.append(f"long $cell_{variable.name}")
        array = f"$context->arrays[{number}]"
        return (
            f"{array}.cell = $cell_{variable.name}; {array}.grain = $GRAIN_{number}; "
            f"{array}.is_unset = {int(variable.name in self._unset)};"
        )

    def assigned(self, assignment: Node, value: Node) -> str:
        """A copy of an unset value into local memory is no fault until something uses it."""
        if self.unit.type(assignment).space != "local" or not self.is_dropped(assignment):
            return self.value(value)
        outer, self._taint = self._taint, self._flag_of(assignment)
        text, flag, self._taint = self.value(value), self._taint, outer
        if flag not in self._tainted:
            return text
        self.temporary(f"bool {flag};")
        return f"({flag} = false, {text})"

    @staticmethod
    def _flag_of(assignment: Node) -> str:
        return f"$tainted_{assignment.start_byte}_{assignment.end_byte}"

    def record(self, access: Access) -> str:
        site = self.sites[access.site]
        arrays = [array for array in site.arrays if self.space_of(array) in ("global", "local")]
        if not arrays:
            return ""
        is_packed = bool(re.search(r"packed|pragma pack", self.unit.text)) and access.pointer
        grain = 1 if is_packed else _smallest_bytes(access.type)
        for array in arrays:
            self._grains[array] = min(self._grains.get(array, 4), grain)
            if access.kind != "read":
                self._written.add(array)
            is_static = not array.is_parameter and self.space_of(array) == "global"
            if is_static and access.kind != "read":
                self.gap(access.node, f"races on `{array.name}`, which is no argument")
        return " ".join(self._touch(access, number) for number in range(len(access.parts)))

    def _touch(self, access: Access, number: int) -> str:
        site, part, kinds = access.site, access.parts[number], _KINDS[access.kind]
        is_local = self.sites[site].space == "local"
        stored = f"(__private const uchar *)&{access.stored} + {number} * {part.size}"
        if access.kind == "write" and not access.stored:
            kinds |= READ  # With its value unknown, it cannot be excused as the same.
        elif access.verb == "load" or (access.kind == "read" and self._is_peek(access)):
            kinds = 0
        is_setting = access.kind == "write" or access.verb in _SETTING_ATOMICS
        sets = "$SETS" if is_setting else "$KEEPS"
        if access.kind != "read" and (flag := self._flag_of(access.node)) in self._tainted:
            sets = f"({flag} ? $CLEARS : {sets})"
        is_three = access.kind == "read" and access.type.width == 3 and len(access.parts) == 1
        touch = (
            f"$touch($context, {site}, {access.array}, {part.address}, "
            f"{part.size}{' / 4 * 3' if is_three else ''}, {kinds}, "
            f"{stored if access.stored else 0}, {sets}, {int(access.verb == 'copy')}, "
            f"{int(access.type.kind == 'struct')})"
        )
        is_kept_in = is_local and access.kind != "read" and self.is_dropped(access.node)
        if is_setting or is_kept_in:
            return f"{touch};"
        if is_local and self._taint and self._is_only_copied(access.node):
            self._tainted.add(self._taint)
            return f"{self._taint} |= {touch};"
        array = access.array
        return (
            f"if ({touch}) $report($context, {site}, $UNSET, {array}.id, "
            f"{part.address} - {array}.base, {array}.size, 0);"
        )

    def follows_pixels(self, images: tuple[Variable, ...]) -> bool:
        names = {image.name for image in images}
        return any(self.grain(each) for each in self._shared if not names.isdisjoint(each))

    def record_pixel(self, site: int, image: str, offset: str, colour: str) -> str:
        touch = f"$touch($context, {site}, {image}, {offset}, {PIXEL_BYTES}"
        if colour:
            stored = "(__private const uchar *)&$colour"
            return f"uint $colour = $mixed({colour}); {touch}, {WRITE}, {stored}, $SETS, 0, 0);"
        report = f"$report($context, {site}, $UNSET, {image}.id, {offset}, {image}.size, 0);"
        return f"if ({touch}, {READ}, 0, $KEEPS, 0, 0)) {report}"

    def _is_only_copied(self, read: Node) -> bool:
        """Whether the store to local memory is all that its value can affect."""
        for parent, _ in self.flow.ancestors(read):
            if parent.type == "assignment_expression":
                return self._flag_of(parent) == self._taint
            if any(self.unit.type(part).target for part in running_parts(parent)):
                return False  # It is an index, or goes into a call beside a pointer.
        return False

    def _is_peek(self, access: Access) -> bool:
        arrays = set(self.sites[access.site].arrays)
        return is_peek(access.node, arrays, self.function, self.unit, self.flow)

    def passed_in_sub_group(self, flags: str) -> str:
        self.has_sub_groups = True
        return f"$pass_in_sub_group($context, {flags})"
