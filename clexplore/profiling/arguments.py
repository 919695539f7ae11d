"""A kept launch's bytes as arrays and numbers of the types that its kernel declares."""

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from clexplore.binding import images
from clexplore.binding.numbers import Misfit
from clexplore.model.device import Device
from clexplore.model.errors import ArgumentError
from clexplore.model.recording import KeptArgument, KeptLaunch
from clexplore.model.signature import Parameter, Signature
from clexplore.model.types import Array, CType, Number

# pyopencl's own types, whose fields a macro hides.
_COMPLEX = {"cfloat_t": np.complex64, "cdouble_t": np.complex128}
_CHANNELS = {"R": [0], "RG": [0, 1], "RGBA": [0, 1, 2, 3], "BGRA": [2, 1, 0, 3]}
_PIXELS = {
    "FLOAT": "float32",
    "HALF_FLOAT": "float16",
    **{f"{k}_INT{n}": f"uint{n}" for k in ("UNORM", "UNSIGNED") for n in (8, 16, 32)},
    **{f"{k}_INT{n}": f"int{n}" for k in ("SNORM", "SIGNED") for n in (8, 16, 32)},
}


def values(
    kept: KeptLaunch, signature: Signature, device: Device, replaced: Collection[str] = ()
) -> dict[str, Any]:
    """New copies, by name, less the `replaced`. Parameters that shared a buffer share its copy."""
    if len(signature.parameters) != len(kept.arguments):
        raise ArgumentError(
            f"{signature.name} had {len(kept.arguments)} parameters in the program, and is "
            f"{signature.declaration} here."
        )
    pairs = [
        (parameter, argument)
        for parameter, argument in zip(signature.parameters, kept.arguments, strict=True)
        if parameter.name not in replaced
    ]
    copies = {argument.place: None for _, argument in pairs if argument.kind == "buffer"}
    data = [each.copy() if place in copies else each for place, each in enumerate(kept.data)]
    found = {}
    for parameter, argument in pairs:
        try:
            found[parameter.name] = _value(parameter, argument, data, kept, device)
        except Misfit as misfit:
            raise ArgumentError(
                f"this launch cannot be repeated with its own {parameter.name}: {misfit}",
                f'Give another, as in args={{"{parameter.name}": ...}}.',
            ) from None
    _share(pairs, found)
    return found


def _value(
    parameter: Parameter,
    argument: KeptArgument,
    data: list[Array],
    kept: KeptLaunch,
    device: Device,
) -> Any:
    if argument.kind == "null":
        return None
    if argument.sampler:
        sampler = argument.sampler
        words = f"{sampler.filter} {sampler.addressing}".lower()
        return f"normalized {words}" if sampler.normalized else words
    if argument.kind != parameter.kind:
        raise Misfit(f"it was given a {argument.kind}, and is declared {parameter.declaration}.")
    if argument.image:
        return _image(parameter, argument, data[argument.place], device)
    assert parameter.type
    size = parameter.type.dtype.itemsize
    if argument.kind == "local":
        return -(-argument.nbytes // size)
    raw = data[argument.place][argument.offset :][: argument.nbytes]
    if argument.kind == "value":
        if raw.size != size:
            raise Misfit(f"it was given {raw.size} bytes, and {parameter.spelling} has {size}.")
        return _typed(raw.copy(), parameter.type)[0]
    if raw.size < size:
        raise Misfit(f"its buffer had {raw.size} bytes, and one {parameter.type.name} has {size}.")
    # Padding a last element that is cut short would hide an overrun.
    return _shaped(_typed(raw[: raw.size - raw.size % size], parameter.type), kept)


def _typed(raw: Array, ctype: CType) -> Array:
    """One element in each row."""
    if ctype.name in _COMPLEX:
        return raw.view(_COMPLEX[ctype.name])
    dtype = ctype.dtype
    inner = ctype
    while not isinstance(inner, Number) and hasattr(inner, "element"):
        inner = inner.element
    if dtype.shape and not isinstance(inner, Number) and not dtype.base.names:
        return raw.view(f"V{dtype.itemsize}")  # Its fields are hidden by a macro.
    return raw.view(dtype.base).reshape(-1, *dtype.shape)


def _shaped(array: Array, kept: KeptLaunch) -> Array:
    """A buffer has no shape. One with an element for each work-item gets that of the range."""
    ndrange = kept.ndrange
    if len(array) != ndrange.work_items:
        return array
    return array.reshape(*ndrange.global_size[::-1], *array.shape[1:])


def _image(parameter: Parameter, argument: KeptArgument, raw: Array, device: Device) -> Array:
    image = argument.image
    assert image
    unknown = Misfit(f"the worker cannot make an image of {image.order} {image.channel_type}.")
    if image.order not in _CHANNELS or image.channel_type not in _PIXELS:
        raise unknown
    order = _CHANNELS[image.order]
    pixels = raw.view(_PIXELS[image.channel_type]).reshape(*image.size[::-1], len(order))
    pixels = np.ascontiguousarray(pixels[..., order if len(order) > 1 else 0]).copy()
    made = images.pack_image(pixels, parameter, device).image
    if not made or made.channel_type != image.channel_type:
        raise unknown
    return pixels


def _share(pairs: list[tuple[Parameter, KeptArgument]], found: dict[str, Any]) -> None:
    """Gives aliases one array. Refuses those that would run apart, and so give other results."""
    buffers = [pair for pair in pairs if pair[1].kind == "buffer"]
    apart = []
    for (first, one), (second, other) in itertools.combinations(buffers, 2):
        start, end = max(one.offset, other.offset), min(_end(one), _end(other))
        if one.place != other.place or start >= end:
            continue
        arrays = found[first.name], found[second.name]
        is_same = (one.offset, one.nbytes) == (other.offset, other.nbytes)
        if is_same and first.type == second.type:
            found[second.name] = arrays[0]
        elif not (first.read_only and second.read_only):
            apart.append((first, second))
    for first, second in apart:
        raise ArgumentError(
            f"{first.name} and {second.name} were different views of the same memory, and the "
            "kernel may write to it. The worker would keep them apart, and give other results.",
            f'To run it so all the same, give one its own data: args={{"{second.name}": ...}}.',
        )


def _end(argument: KeptArgument) -> int:
    return argument.offset + argument.nbytes
