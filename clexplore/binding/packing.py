"""Lays arrays out as the device's compiler expects them, and reads them back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from clexplore.binding.numbers import Misfit, convert
from clexplore.model import wording
from clexplore.model.types import Array, CType, FixedArray, Number, Opaque, Struct


def components(array: Array) -> Array:
    """Complex numbers and pyopencl's vector records as plain numbers, on a new last axis."""
    if array.dtype.kind == "c":
        return array[..., np.newaxis].view(array.real.dtype)
    fields: Mapping[str, Any] = array.dtype.fields or {}
    if fields and len({field[0] for field in fields.values()}) == 1:
        return np.asarray(recfunctions.structured_to_unstructured(array))
    return array


def pack(array: Array, ctype: CType) -> Array:
    """Elements of `ctype`, contiguous and in C order. No copy is made if none is needed."""
    if isinstance(ctype, Number):
        return _pack_numbers(array, ctype)
    if isinstance(ctype, FixedArray):
        packed = pack(array, ctype.element)
        # Flat data will do, but rows of another length would be silently sheared.
        inner = ctype.dtype.shape
        if packed.nbytes % ctype.dtype.itemsize or (
            packed.ndim > len(inner) and packed.shape[-len(inner) :] != inner
        ):
            raise Misfit(f"shape {array.shape} is not made of rows of {ctype.name}.")
        return packed
    if isinstance(ctype, Struct):
        return _pack_records(array, ctype)
    if ctype.name == "pointer":
        raise Misfit("a host value cannot fill a pointer. Store an index instead.")
    if array.dtype.hasobject or (ctype.size > 1 and array.dtype.itemsize != ctype.size):
        raise Misfit(
            f"the fields of {ctype.name} are hidden by a macro, so its {ctype.size} bytes can only "
            f"be copied as they are, and {array.dtype} has {array.dtype.itemsize}."
        )
    return np.asarray(array, order="C")


def _pack_numbers(array: Array, number: Number) -> Array:
    if number.name == "float16" and array.dtype == np.float16:
        raise Misfit(
            "in OpenCL, float16 is a vector of 16 floats; the 16-bit type is half. "
            "Declare the parameter half, or give float32 data."
        )
    is_real = number.dtype.base.kind == "f"
    if array.dtype.kind == "c" and (not is_real or number.width == 3):
        raise Misfit(f"{array.dtype} values are not {number.name}. Use float2 or double2.")
    values = components(array) if number.width > 1 or array.dtype.kind == "c" else array
    if values.dtype.kind == "S" and number.dtype.base.itemsize == 1:
        values = np.ascontiguousarray(values)[..., np.newaxis].view(number.dtype.base)
    values = convert(values, number.dtype.base, number.scalar)
    last = values.shape[-1] if values.ndim else 1
    if number.width == 3 and last == 3:
        padded = np.zeros((*values.shape[:-1], 4), values.dtype)
        padded[..., :3] = values
        return padded
    if number.width == 3 and (last != 4 or values.ndim == 1 != values.size // 4):
        raise Misfit(
            f"{number.name} takes the room of 4 components, so shape {array.shape} is ambiguous. "
            "Give shape (n, 3), such as with reshape(-1, 3)."
        )
    if (values.size if array.dtype.kind == "c" else last) % number.lanes:
        raise Misfit(
            f"shape {array.shape} does not divide into vectors of {number.width}. "
            f"Give shape (n, {number.width}), or a flat array of a multiple of {number.width}."
        )
    return np.asarray(values, order="C")


def _field_names(given: list[str], struct: Struct) -> list[str]:
    """The struct's fields that the data fills, which must be all of them (one, for a union)."""
    wanted = [member.name for member in struct.fields]
    present = [name for name in wanted if name in given]
    if present and (struct.is_union or present == wanted):
        return present
    missing = [name for name in wanted if name not in given]
    near = wording.did_you_mean(missing[0], set(given) - set(wanted)) if missing else ""
    raise Misfit(
        f"{struct.name} has the fields {wording.listing(wanted)}, "
        f"and the value lacks {wording.listing(missing)}.{near}"
    )


def _pack_records(array: Array, struct: Struct) -> Array:
    if array.dtype == struct.dtype:
        return np.asarray(array, order="C")
    if array.dtype.kind == "O":
        items = [pack_value(item, struct).tobytes() for item in array.flat]
        return np.frombuffer(b"".join(items), struct.dtype).reshape(array.shape)
    if not array.dtype.names:
        example = [
            (m.name, m.type.dtype.base.str[1:], *filter(None, [m.type.dtype.shape]))
            for m in struct.fields
        ]
        raise Misfit(
            f"{struct.name} needs a record array, not {array.dtype}. "
            f"Make one with np.zeros(n, {example})."
        )
    packed = np.zeros(array.shape, struct.dtype)
    types = {member.name: member.type for member in struct.fields}
    for name in _field_names(list(array.dtype.names), struct):
        try:
            _fill(packed[name], pack(array[name], types[name]), types[name])
        except Misfit as misfit:
            raise Misfit(f"in the field {name}, {misfit}") from None
    return packed


def _fill(target: Array, packed: Array, ctype: CType) -> None:
    if isinstance(ctype, Opaque):
        packed = packed.reshape(-1).view(np.uint8)
    if packed.size != target.size:
        raise Misfit(f"shape {packed.shape} does not make {ctype.name} of shape {target.shape}.")
    target[...] = packed.reshape(target.shape)


def pack_value(value: Any, ctype: CType) -> Array:
    """One value of `ctype`, from a number, a sequence, a dict or a record."""
    packed = np.zeros((), ctype.dtype)
    if isinstance(ctype, Struct) and isinstance(value, tuple | list):
        names = getattr(value, "_fields", [member.name for member in ctype.fields])
        if len(value) != len(names):
            raise Misfit(f"{ctype.name} has {len(names)} fields, but {len(value)} were given.")
        value = dict(zip(names, value, strict=True))
    if isinstance(ctype, Struct) and isinstance(value, Mapping):
        types = {member.name: member.type for member in ctype.fields}
        present = _field_names([str(name) for name in value], ctype)
        for name in value:
            if name not in present:
                raise Misfit(f"{ctype.name} has no field {name}.")
            try:
                packed[name] = pack_value(value[name], types[name])
            except Misfit as misfit:
                raise Misfit(f"in the field {name}, {misfit}") from None
        return packed
    if isinstance(ctype, FixedArray) and isinstance(value, tuple | list):
        if len(value) != ctype.length:
            raise Misfit(f"{ctype.name} has {ctype.length} elements, but {len(value)} were given.")
        for index, item in enumerate(value):
            packed[index] = pack_value(item, ctype.element)
        return packed
    if isinstance(ctype, Number) and ctype.enumerators and isinstance(value, str):
        if value not in dict(ctype.enumerators):
            raise Misfit(f"{value!r} is not {wording.listing(dict(ctype.enumerators), 'or')}.")
        value = dict(ctype.enumerators)[value]
    array = to_array(value)
    if isinstance(ctype, Struct) and not array.dtype.names:
        fields = ", ".join(f"{member.name}=..." for member in ctype.fields)
        raise Misfit(f"{ctype.name} needs a dict or a record, such as dict({fields}).")
    if isinstance(ctype, Number):
        if ctype.width > 1 and array.ndim == 0 and array.dtype.kind in "biuf":
            array = np.full(ctype.width, array)
        if ctype.width == 1 and array.dtype.kind == "c":
            raise Misfit(f"{value} is complex. Use float2 or double2.")
        size = (components(array) if ctype.width > 1 else array).size
        if size not in (ctype.width, ctype.lanes):
            raise Misfit(
                f"it takes {wording.count(ctype.width, 'number')}, but {size:,} were given. "
                "An array needs a __global pointer."
            )
    _fill(packed, pack(array, ctype), ctype)
    return packed


def to_array(value: Any) -> Array:
    """A view of the value where NumPy can give one; else a copy."""
    if is_device_array(value):
        return np.asarray(value.get())
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise Misfit("a kernel cannot see a mask. Fill the masked elements with .filled(value).")
    if isinstance(value, bytes | str):
        return np.frombuffer(value.encode() if isinstance(value, str) else value, "S1")
    if type(value).__name__ == "DataFrame" and all(isinstance(c, str) for c in value.columns):
        return np.asarray(value.to_records(index=False))
    try:
        array = np.asarray(value)
        if isinstance(value, list | tuple) and array.dtype == float and (abs(array) >= 2**53).any():
            # NumPy makes floats of a mixture with very large integers, and rounds them.
            exact = np.array(value, object)
            if all(isinstance(item, int) and item >= 0 for item in exact.flat):
                return exact.astype(np.uint64)
            if any(isinstance(item, int) and item != float(item) for item in exact.flat):
                return exact
        return array
    except (ValueError, TypeError, RuntimeError) as error:
        raise Misfit(
            f"NumPy cannot make an array of this {type(value).__name__}: {error}"
        ) from None


def is_device_array(value: object) -> bool:
    """Whether it is a `pyopencl.array.Array`, without importing pyopencl."""
    return any(kind.__module__ == "pyopencl.array" for kind in type(value).__mro__)


def unpack(after: Array, before: Array, original: Array, ctype: CType) -> Array:
    """The device's data in the shape and dtype of `original`, which was packed as `before`.

    Elements that the kernel left alone keep their full original precision.
    """
    if after.dtype == original.dtype and after.shape == original.shape:
        return after
    result = np.array(original, order="C")
    if not original.dtype.hasobject or after.tobytes() != before.tobytes():
        _merge(result, after, before, ctype)
    return result


def _merge(target: Array, after: Array, before: Array, ctype: CType) -> None:
    while isinstance(ctype, FixedArray):
        ctype = ctype.element
    if isinstance(ctype, Struct):
        for member in ctype.fields:
            if member.name in (target.dtype.names or ()):
                _merge(target[member.name], after[member.name], before[member.name], member.type)
        if not target.dtype.names:
            raise Misfit("a list of dicts cannot be updated. Use a record array.")
        return
    if isinstance(ctype, Opaque) or target.dtype.kind == "S":
        target[...] = np.frombuffer(after.tobytes(), target.dtype).reshape(target.shape)
        return
    target = components(target)
    if ctype.width == 3 and target.size != after.size:
        after, before = after[..., :3], before[..., :3]
    converted = convert(after, target.dtype, str(target.dtype))
    touched = (after != before) | (np.signbit(after) != np.signbit(before))
    np.copyto(target, converted.reshape(target.shape), where=touched.reshape(target.shape))


def natural(packed: Array, ctype: CType) -> Array:
    """Device data as a user would have written it: without the padding of 3-vectors."""
    while isinstance(ctype, FixedArray):
        ctype = ctype.element
    if isinstance(ctype, Number) and ctype.width == 3:
        return np.ascontiguousarray(packed[..., :3])
    return packed


def zeros(shape: tuple[int, ...], ctype: CType, limit_bytes: int) -> Array:
    check_size(math.prod(shape) * ctype.dtype.itemsize, limit_bytes)
    return np.zeros(shape, ctype.dtype)


def check_size(nbytes: int, limit_bytes: int) -> None:
    if nbytes == 0:
        raise Misfit("the array is empty, and OpenCL has no empty buffers. Pass None for NULL.")
    if nbytes > limit_bytes:
        raise Misfit(
            f"it needs {wording.byte_size(nbytes)}, but the device's largest allocation is "
            f"{wording.byte_size(limit_bytes)}. Use a smaller array."
        )
