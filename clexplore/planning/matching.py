"""Matches a plan with what was built: which kernel, which names, and what shape of launch."""

import math
from collections.abc import Iterator, Mapping, Set
from typing import Any

from clexplore.binding import packing
from clexplore.binding.arguments import NewArray
from clexplore.binding.numbers import Misfit
from clexplore.model import wording
from clexplore.model.errors import ArgumentError, BuildError, OptionError
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.plan import Plan
from clexplore.model.program import Build
from clexplore.model.signature import Parameter, Signature
from clexplore.model.spelling import spell
from clexplore.planning.scope import MISSING


class NoGlobalSize(OptionError):
    """There is no `--global`, and the arrays do not imply one."""


def choose_kernel(build: Build, name: str | None) -> Signature:
    kernels = {signature.name: signature for signature in build.signatures}
    if not kernels:
        raise BuildError(
            "the source has no kernel.", "A kernel starts with: __kernel void name(...)"
        )
    if name is None and len(kernels) == 1:
        return build.signatures[0]
    if name in kernels:
        return kernels[name]
    problem = (
        f"the source has {len(kernels)} kernels."
        if name is None
        else f"the source has no kernel {name}.{wording.did_you_mean(name, kernels)}"
    )
    raise OptionError(problem, f"Choose with {spell('kernel')}: {wording.listing(kernels, 'or')}.")


def inferred_size(values: Mapping[Parameter, Any], read: Set[int] | None) -> tuple[Shape, str]:
    """The global size that the arrays among the values imply, and a note that says so.

    `read` are the dimensions whose ids the kernel reads, if they are known.
    """
    shapes = {}
    for parameter, value in values.items():
        if value is MISSING and parameter.kind != "sampler":
            raise NoGlobalSize(f"there is no global size, and {parameter.name} has no value.")
        if parameter.kind in ("buffer", "image") and value is not None:
            shapes[parameter.name] = element_shape(parameter, value)
    distinct = set(shapes.values())
    counts = {math.prod(shape) for shape in distinct}
    is_flat = read == {0} and all(parameter.kind != "image" for parameter in values)
    if is_flat and len(counts) == 1 and any(len(shape) > 1 for shape in distinct):
        count = counts.pop()
        return (count,), (
            f"Inferred global size {count} from the size of {wording.listing(shapes)}, "
            "since the kernel reads only dimension 0."
        )
    if len(distinct) != 1 or not 1 <= len(shape := distinct.pop()) <= 3:
        found = ", ".join(f"{name} {shape}" for name, shape in shapes.items()) or "none"
        raise NoGlobalSize(
            f"there is no global size, and the arrays do not share one shape ({found})."
        )
    size = wording.shape_option(shape[::-1])
    return shape[::-1], f"Inferred global size {size} from the shape of {wording.listing(shapes)}."


def dimension_warnings(read: Set[int] | None, ndrange: NDRange) -> Iterator[str]:
    # A 1-D kernel that reads no id, such as a counter, is meant to do the same in every work-item.
    if read is None or (not read and ndrange.dimensions == 1):
        return
    for dimension in sorted(read - set(range(ndrange.dimensions))):
        yield (
            f"the kernel reads an id in dimension {dimension}, but the launch is "
            f"{ndrange.dimensions}-D, so that id is always 0. "
            f"Give {spell('global_size')} {dimension + 1} sizes."
        )
    for dimension, size in enumerate(ndrange.global_size):
        if size > 1 and dimension not in read:
            yield (
                f"the kernel never reads an id in dimension {dimension}, so the {size:,} "
                "work-items along it all do the same work. "
                f"Use get_global_id({dimension}), or take that size out of {spell('global_size')}."
            )


def element_shape(parameter: Parameter, value: Any) -> Shape:
    """The shape of an array in the parameter's elements: (n, 4) floats are n float4s."""
    if isinstance(value, NewArray):
        return value.shape
    try:
        array = packing.to_array(value)
    except Misfit as misfit:
        raise NoGlobalSize(
            f"there is no global size, nor a shape of {parameter.name}: {misfit}"
        ) from None
    if parameter.type is None:
        return array.shape[: 3 if parameter.spelling == "image3d_t" else 2]
    shape, inner = array.shape, parameter.type.dtype.shape
    if not inner or not shape or array.dtype.names or array.dtype.kind == "c":
        return shape
    if len(shape) > len(inner) and shape[-1] <= inner[-1]:
        return shape[: -len(inner)]
    return (*shape[:-1], shape[-1] // math.prod(inner))


def check_names(plan: Plan, signature: Signature) -> None:
    """Options may name only the kernel's own parameters."""
    kinds = {parameter.name: parameter.kind for parameter in signature.parameters}
    uses = {"args": plan.args, "outs": plan.outs, "expect": dict(plan.expected), "show": plan.show}
    problems = []
    for field, names in uses.items():
        for name in names:
            option = spell(field, name=name)
            if name not in kinds:
                problems.append(
                    f"{option}: {signature.name} has no such parameter."
                    f"{wording.did_you_mean(name, kinds)}"
                )
            elif field in ("expect", "show") and kinds[name] not in ("buffer", "image"):
                problems.append(f"{option}: only a __global array or an image has a result.")
    if problems:
        raise ArgumentError(*problems, f"The kernel is {signature.declaration}.")
