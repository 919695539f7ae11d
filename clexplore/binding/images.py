"""Arrays as images, and samplers."""

import re
from typing import Any

import numpy as np

from clexplore.binding.numbers import Misfit, convert
from clexplore.binding.packing import check_size
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.launch import ImageFormat, Memory, Sampler
from clexplore.model.signature import Parameter
from clexplore.model.types import Array

# For each family of functions, the dtypes that have a channel type; others become the first.
_CHANNEL_TYPES = {
    "f": {
        "float32": "FLOAT",
        "float16": "HALF_FLOAT",
        "uint8": "UNORM_INT8",
        "uint16": "UNORM_INT16",
        "int8": "SNORM_INT8",
        "int16": "SNORM_INT16",
    },
    "i": {"int32": "SIGNED_INT32", "int16": "SIGNED_INT16", "int8": "SIGNED_INT8"},
    "ui": {"uint32": "UNSIGNED_INT32", "uint16": "UNSIGNED_INT16", "uint8": "UNSIGNED_INT8"},
}
# Every device has RGBA. These drivers also have one and two channels, in all the types above.
_FEW_CHANNEL_FAMILIES = ("nvidia", "amd", "intel", "oclgrind")
# OpenCL 1.2 does not require the signed normalised types. Other drivers get their values as floats.
_SNORM_FAMILIES = (*_FEW_CHANNEL_FAMILIES, "pocl")
_SAMPLER_WORDS: dict[str, tuple[str, Any]] = {
    "normalized": ("normalized", True),
    "normalized_coords_true": ("normalized", True),
    "normalized_coords_false": ("normalized", False),
    **{word: ("filter", word.upper()) for word in ("nearest", "linear")},
    **{
        word: ("addressing", word.upper())
        for word in ("none", "clamp", "clamp_to_edge", "repeat", "mirrored_repeat")
    },
}


def _dimensions(parameter: Parameter) -> int:
    return 3 if parameter.spelling == "image3d_t" else 2


def _channel_types(parameter: Parameter, dtype: np.dtype[Any]) -> dict[str, str]:
    by_dtype = {"i": "i", "u": "f" if dtype.itemsize < 4 else "ui"}.get(dtype.kind, "f")
    return _CHANNEL_TYPES[parameter.pixel.replace("h", "f") or by_dtype]


def _check_extent(parameter: Parameter, size: tuple[int, ...], device: Device) -> None:
    limits = device.max_image3d if _dimensions(parameter) == 3 else device.max_image2d
    if not limits:
        raise Misfit(f"{device.label} has no images. Use a __global buffer.")
    if any(length > limit for length, limit in zip(size, limits, strict=True)):
        raise Misfit(
            f"{wording.shape(size)} is over the device's limit of {wording.shape(limits)}."
        )


def _from_snorm(pixels: Array) -> Array:
    return np.maximum(pixels / np.iinfo(pixels.dtype).max, -1).astype(np.float32)


def _to_snorm(values: Array, original: Array) -> Array:
    limits = np.iinfo(original.dtype)
    stored = np.clip(np.rint(np.nan_to_num(values) * limits.max), limits.min, limits.max)
    # The two lowest integers both read as -1.
    return np.where(values == _from_snorm(original), original, stored).astype(original.dtype)


def pack_image(array: Array, parameter: Parameter, device: Device) -> Memory:
    """An array of shape ([depth,] height, width[, channels]) as an image."""
    dimensions = _dimensions(parameter)
    pixels = array[..., np.newaxis] if array.ndim == dimensions else array
    if pixels.ndim != dimensions + 1 or not 1 <= pixels.shape[-1] <= 4:
        axes = "depth, " * (dimensions == 3) + "height, width"
        raise Misfit(f"shape {array.shape} is neither ({axes}) nor ({axes}, 1 to 4 channels).")
    size = pixels.shape[-2::-1]
    _check_extent(parameter, size, device)
    channel_types = _channel_types(parameter, array.dtype)
    dtype = np.dtype(
        array.dtype.name if array.dtype.name in channel_types else next(iter(channel_types))
    )
    check_size(pixels[..., 0].size * 4 * dtype.itemsize, device.max_alloc_bytes)
    pixels, channel_type = convert(pixels, dtype, dtype.name), channel_types[dtype.name]
    if "SNORM" in channel_type and device.family not in _SNORM_FAMILIES:
        pixels, dtype, channel_type = _from_snorm(pixels), np.dtype("float32"), "FLOAT"
    channels = pixels.shape[-1]
    if channels == 3 or (channels < 3 and device.family not in _FEW_CHANNEL_FAMILIES):
        # Missing channels read as OpenCL says they do: colours 0 and alpha 1.
        padded = np.zeros((*pixels.shape[:-1], 4), dtype)
        padded[..., :channels] = pixels
        padded[..., 3] = np.iinfo(dtype).max if "NORM" in channel_type else 1
        pixels = padded
    order = {1: "R", 2: "RG", 4: "RGBA"}[pixels.shape[-1]]
    return Memory(np.ascontiguousarray(pixels), image=ImageFormat(order, channel_type, size))


def blank_image(shape: tuple[int, ...], parameter: Parameter, device: Device) -> Array:
    """The zeros behind `--out`: RGBA, unless the shape gives the channels."""
    dimensions = _dimensions(parameter)
    if len(shape) == dimensions:
        _check_extent(parameter, shape[::-1], device)
        shape = (*shape, 4)
    check_size(int(np.prod(shape, dtype=float)) * 4, device.max_alloc_bytes)
    return np.zeros(shape, next(iter(_channel_types(parameter, np.dtype("float32")))))


def unpack_image(after: Array, original: Array) -> Array:
    channels = original.size // after[..., 0].size
    kept = after[..., :channels].reshape(original.shape)
    if after.dtype == np.float32 and original.dtype.name in ("int8", "int16"):
        return _to_snorm(kept, original)
    return np.ascontiguousarray(convert(kept, original.dtype, str(original.dtype)))


def sampler(value: Any) -> Sampler:
    """From words such as "linear clamp", OpenCL's CLK_ names, or a `pyopencl.Sampler`."""
    if isinstance(value, Sampler):
        return value
    if type(value).__name__ == "Sampler" and hasattr(value, "filter_mode"):
        # The constants of cl_addressing_mode start at 0x1130, and of cl_filter_mode at 0x1140.
        modes = ("NONE", "CLAMP_TO_EDGE", "CLAMP", "REPEAT", "MIRRORED_REPEAT")
        return Sampler(
            bool(value.normalized_coords),
            modes[value.addressing_mode - 0x1130],
            ("NEAREST", "LINEAR")[value.filter_mode - 0x1140],
        )
    text = value.lower() if isinstance(value, str) else "?"
    words = re.split(r"[\s|,]+", re.sub(r"clk_(address_|filter_)?", "", text).strip())
    if any(word not in _SAMPLER_WORDS for word in words):
        raise Misfit(
            'give words in a string, such as "normalized linear repeat": nearest or linear; '
            "none, clamp, clamp_to_edge, repeat or mirrored_repeat. CLK_ names work too."
        )
    made = Sampler(**dict(_SAMPLER_WORDS[word] for word in words))
    if "REPEAT" in made.addressing and not made.normalized:
        raise Misfit("repeat works only with normalized coordinates. Add the word normalized.")
    return made
