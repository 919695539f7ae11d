"""Gives each parameter its argument."""

import operator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from clexplore.binding import images, packing
from clexplore.binding.numbers import Misfit, losses
from clexplore.binding.poison import poison
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import ArgumentError
from clexplore.model.launch import Argument, LocalMemory, Memory, Sampler, Value
from clexplore.model.signature import Parameter, Signature
from clexplore.model.spelling import spell
from clexplore.model.types import Array, CType, Number, Struct


@dataclass(frozen=True)
class NewArray:
    """What `--out` asks for."""

    shape: tuple[int, ...]
    is_poisoned: bool = False


@dataclass(frozen=True, eq=False)
class Bound:
    """One parameter's argument, and the way back to the user's own form."""

    parameter: Parameter
    argument: Argument
    value: Any
    """As the user gave it."""
    before: Array | None = None
    """For a buffer or an image: the value as an array."""
    note: str = ""
    loss: str = ""
    """A warning about values that did not survive their conversion."""

    @property
    def is_new(self) -> bool:
        return isinstance(self.value, NewArray)

    def read(self, after: Array) -> Array:
        """Device data in the shape and type that the user gave. Raises Misfit if it cannot be."""
        assert isinstance(self.argument, Memory) and self.before is not None
        if self.parameter.type is None:
            return images.unpack_image(after, self.before)
        if self.is_new:
            return packing.natural(after, self.parameter.type)
        return packing.unpack(after, self.argument.data, self.before, self.parameter.type)


@dataclass
class Binder:
    """Binds values, and gives the same `Memory` again while a parameter's value is the same.

    That keeps arrays on the device from one configuration to the next.
    """

    device: Device
    _latest: dict[str, Bound] = field(default_factory=dict)

    @property
    def memories(self) -> set[Memory]:
        """Those that the next binding may use again."""
        return {b.argument for b in self._latest.values() if isinstance(b.argument, Memory)}

    def bind(self, signature: Signature, values: dict[str, Any], known: list[str]) -> list[Bound]:
        """Raises one ArgumentError for all that is wrong. `known` names are offered for typos."""
        bound: list[Bound] = []
        problems = []
        for parameter in signature.parameters:
            try:
                if parameter.kind == "unsupported":
                    raise Misfit(
                        "clexplore cannot make an argument of this type. It binds values, "
                        "pointers, 2-D and 3-D images and samplers; use pyopencl for the rest."
                    )
                if parameter.name in values or parameter.kind == "sampler":
                    bound.append(self._bind(parameter, values.get(parameter.name)))
                else:
                    others = set(known) - {p.name for p in signature.parameters}
                    near = wording.did_you_mean(parameter.name, others)
                    problems.append(
                        f"{parameter.declaration} has no value.{near} {how_to_give(parameter)}"
                    )
            except Misfit as misfit:
                problems.append(f"{parameter.declaration}: {misfit}")
        if len(problems) > 1:
            raise ArgumentError(f"{signature.name} has {len(problems)} bad arguments.", *problems)
        if problems:
            raise ArgumentError(problems[0])
        self._latest = {found.parameter.name: found for found in bound}
        return _with_overlap_notes(_with_shared_memory(bound))

    def _bind(self, parameter: Parameter, value: Any) -> Bound:
        if isinstance(value, NewArray) and parameter.kind not in ("buffer", "image"):
            raise Misfit(f"{spell('outs')} needs a __global pointer or an image.")
        if parameter.kind == "sampler":
            if value is None:
                note = f'{parameter.name} has no value, so it is "nearest clamp_to_edge".'
                return Bound(parameter, Sampler(), value, note=note)
            return Bound(parameter, images.sampler(value), value)
        if parameter.type and parameter.kind == "value":
            if isinstance(value, str) and not getattr(parameter.type, "enumerators", ()):
                value = _character(value, parameter.type)
            packed = packing.pack_value(value, parameter.type)
            loss = _loss(parameter.name, value, packed.dtype)
            return Bound(parameter, Value(packed), value, loss=loss)
        if parameter.type and parameter.kind == "local":
            return Bound(
                parameter, LocalMemory(_count(value) * parameter.type.dtype.itemsize), value
            )
        if value is None and parameter.kind == "buffer":
            return Bound(parameter, None, value, note=f"{parameter.name} is None, so it is NULL.")
        latest = self._latest.get(parameter.name)
        if latest and latest.parameter.type == parameter.type and _same(latest.value, value):
            return replace(latest, parameter=parameter)
        if isinstance(value, NewArray):
            return self._new(parameter, value)
        return self._existing(parameter, value)

    def _new(self, parameter: Parameter, value: NewArray) -> Bound:
        if parameter.read_only:
            raise Misfit(f"the kernel cannot write to it, so {spell('outs')} would stay zero.")
        if parameter.type is None:
            blank = images.blank_image(value.shape, parameter, self.device)
            blank = poison(blank.shape, blank.dtype) if value.is_poisoned else blank
            memory = images.pack_image(blank, parameter, self.device)
            return Bound(parameter, replace(memory, is_unset=value.is_poisoned), value, blank)
        data = packing.zeros(value.shape, parameter.type, self.device.max_alloc_bytes)
        data = poison(data.shape, data.dtype) if value.is_poisoned else data
        memory = Memory(data, is_zero=not value.is_poisoned, is_unset=value.is_poisoned)
        return Bound(parameter, memory, value, packing.natural(data, parameter.type))

    def _existing(self, parameter: Parameter, value: Any) -> Bound:
        ctype = parameter.type
        array = packing.to_array(value)
        if array.ndim == 0 and not isinstance(value, np.ndarray | np.void | dict):
            given = value if array.dtype.kind in "biufc" else f"a {type(value).__name__}"
            raise Misfit(f"it needs an array, but its value is {given}. {how_to_give(parameter)}")
        if ctype is None:
            memory = images.pack_image(array, parameter, self.device)
        else:
            # Checked before converting, which would otherwise allocate the whole array.
            width = ctype.dtype.base.itemsize if isinstance(ctype, Number) else 1
            packing.check_size(array.size * width, self.device.max_alloc_bytes)
            memory = Memory(packing.pack(array, ctype))
            packing.check_size(memory.data.nbytes, self.device.max_alloc_bytes)
        note = _conversion_note(parameter, value, array, memory)
        loss = _loss(parameter.name, array, memory.data.dtype) if ctype else ""
        return Bound(parameter, memory, value, array, note, loss)


def how_to_give(parameter: Parameter) -> str:
    name = parameter.name
    if parameter.kind == "local":
        return f"Give its length in elements: {spell('args', 'local_size', name)}"
    if parameter.kind in ("buffer", "image") and not parameter.read_only:
        return f"Add {spell('outs', name=name)} for a new array, or {spell('args', ..., name)}"
    return f"Define {name}, or add {spell('args', ..., name)}"


def _same(first: Any, second: Any) -> bool:
    return first is second or (isinstance(first, NewArray) and first == second)


def _with_shared_memory(bound: list[Bound]) -> list[Bound]:
    """One array for several parameters is one buffer."""
    first: dict[object, Argument] = {}

    def shared(each: Bound) -> Bound:
        memory, array = each.argument, each.before
        if not isinstance(memory, Memory) or array is None or each.is_new or memory.image:
            return each
        view = (array.ctypes.data, array.shape, array.strides, array.dtype)
        keys = [(key, memory.data.dtype, memory.data.shape) for key in (id(each.value), view)]
        known = next((first[key] for key in keys if key in first), memory)
        first.update(dict.fromkeys(keys, known))
        return replace(each, argument=known)

    return list(map(shared, bound))


def _with_overlap_notes(bound: list[Bound]) -> list[Bound]:
    spans = sorted(
        (*byte_bounds(each.before), index)
        for index, each in enumerate(bound)
        if each.before is not None and not each.is_new
    )
    noted = list(bound)
    reaching: list[tuple[int, int]] = []
    for low, high, index in spans:
        reaching = [(end, other) for end, other in reaching if end > low]
        for _, other in reaching:
            one, two = bound[min(index, other)], bound[max(index, other)]
            can_write = not (one.parameter.read_only and two.parameter.read_only)
            if can_write and one.argument is not two.argument and overlap(one.before, two.before):
                note = (
                    f"{one.parameter.name} and {two.parameter.name} overlap in NumPy, "
                    "but the kernel gets a separate copy of each."
                )
                noted[max(index, other)] = replace(two, note=note)
                break
        reaching.append((high, index))
    return noted


def overlap(first: Any, second: Any) -> bool:
    """Whether both are arrays, and share memory."""
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return False
    try:
        return bool(np.shares_memory(first, second, max_work=10**5))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _character(text: str, ctype: CType) -> int:
    if ctype.dtype.itemsize != 1 or len(text) != 1:
        raise Misfit(f"its value is the text {text[:40]!r}, not a number.")
    return ord(text)


def _count(value: Any) -> int:
    try:
        count = operator.index(
            int(value) if isinstance(value, float) and value.is_integer() else value
        )
    except TypeError:
        count = 0
    if count < 1:
        given = str(value) if np.isscalar(value) else f"a {type(value).__name__}"
        raise Misfit(
            f"a __local pointer takes a count of elements, 1 or more, not {given}. "
            "local_size gives one for each work-item."
        )
    return count


def _conversion_note(parameter: Parameter, value: Any, array: Array, memory: Memory) -> str:
    given, used = packing.components(array).dtype, memory.data.dtype
    if isinstance(parameter.type, Struct) or isinstance(value, list | tuple | range | str | bytes):
        return ""
    if array.dtype.kind == "c" and getattr(parameter.type, "width", 2) == 1:
        return f"{parameter.name} is complex, so the kernel sees real and imaginary parts in turn."
    if given.name == used.name or given.kind not in "biuf" or used.kind not in "biuf":
        return ""
    return f"{parameter.name} is {array.dtype}, and was converted to {used} for the kernel."


def _loss(name: str, value: Any, dtype: np.dtype[Any]) -> str:
    if dtype.names:
        given = value if isinstance(value, dict) else None
        if isinstance(value, tuple | list):
            given = dict(zip(getattr(value, "_fields", dtype.names), value, strict=False))
        elif isinstance(value, np.ndarray | np.void):
            given = {field: value[field] for field in value.dtype.names or ()}
        parts = ((field, part) for field, part in (given or {}).items() if field in dtype.names)
        found = (_loss(f"{name}.{field}", part, dtype[field].base) for field, part in parts)
        return " ".join(filter(None, found))
    values = packing.components(packing.to_array(value))
    if not (lost := losses(values, dtype)).any():
        return ""
    index = np.unravel_index(np.argmax(lost), lost.shape)
    old = values[index]
    new = np.format_float_positional(float(dtype.type(old)), trim="-", unique=False, precision=0)
    if not index:
        return f"{name} did not survive conversion to {dtype}: {old} became {new}."
    return (
        f"{np.count_nonzero(lost):,} of {wording.count(lost.size, 'value')} of {name} did not "
        f"survive conversion to {dtype}: {name}[{', '.join(map(str, index))}] was {old}, "
        f"and became {new}."
    )
