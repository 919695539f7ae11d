"""Works out the pixel of each access to an image, and leaves out those outside it."""

import re
from dataclasses import replace
from enum import IntFlag

from tree_sitter import Node

from clexplore.model.launch import Sampler
from clexplore.source.instrumenting.barriers import Converging
from clexplore.source.instrumenting.copying import expression, value_type
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow
from clexplore.source.instrumenting.functions import companion_of
from clexplore.source.instrumenting.unit import callee
from clexplore.source.names import Type, Variable, unbracketed

IMAGE_CALL = re.compile(r"(read|write)_image(f|i|ui|h)")
PIXEL_BYTES = 4
"""Whatever its format, the device reports an image as an array of elements of this size."""

_AXES = {"image2d_t": ["width", "height"], "image3d_t": ["width", "height", "depth"]}
_COLOURS = {"f": "(float4)", "i": "(int4)", "ui": "(uint4)", "h": "convert_float4"}


class Sampling(IntFlag):
    """What the copy is told of a sampler, into which no kernel can look."""

    UNCLAMPED, NORMALIZED, LINEAR = 1, 2, 4

    @classmethod
    def of(cls, sampler: Sampler) -> int:
        modes = sampler.addressing == "NONE", sampler.normalized, sampler.filter == "LINEAR"
        return sum(flag for flag, is_on in zip(cls, modes, strict=True) if is_on)


class Imaging(Converging):
    def __init__(self, unit: Typed, flow: Flow) -> None:
        super().__init__(unit, flow)
        self._samplers = [p for p in unit.kernel.parameters if p.type.name == "sampler_t"]
        self.parameters += [f"ulong $sampling_{each.name}" for each in self._samplers]

    def constants(self) -> dict[str, int | str]:
        flags = {name: int(flag) for name, flag in Sampling.__members__.items()}
        return {**super().constants(), **flags}

    def prologue(self) -> str:
        copies = (f"uint {companion_of(each)} = $sampling_{each.name};" for each in self._samplers)
        return " ".join([super().prologue(), *copies])

    def companion_type(self, kind: Type) -> str:
        return "uint" if kind.name == "sampler_t" else super().companion_type(kind)

    def companion(self, kind: Type, argument: Node) -> str:
        if kind.name == "sampler_t":
            return str(self._sampling(argument))
        return super().companion(kind, argument)

    def _sampling(self, sampler: Node) -> int | str:
        """Its flags, or C for them."""
        variable = self.unit.variable(unbracketed(sampler))
        if variable and variable.is_parameter:
            return companion_of(variable)
        if variable and variable.initial_value:
            return self._sampling(variable.initial_value)
        code = self.unit.code(sampler)
        if not re.fullmatch(r"([\s()|]|CLK_\w+|0)+", code):
            self.gap(sampler, "a sampler that is not made of CLK_ names")
            return 0
        # CLK_ADDRESS_NONE is 0, so a sampler that names no mode has it.
        mode = re.search(r"CLK_ADDRESS_(\w+)", code)
        filtering = "LINEAR" if "LINEAR" in code else "NEAREST"
        return Sampling.of(Sampler("COORDS_TRUE" in code, mode[1] if mode else "NONE", filtering))

    def images(self, call: Node) -> tuple[Variable, ...]:
        """The kernel's arguments that the call may be about."""
        found = self.flow.arrays(call.named_children[-1].named_children[0])
        return tuple(each for each in self.unit.kernel.parameters if each in found)

    def follows_pixels(self, images: tuple[Variable, ...]) -> bool:
        """Whether it matters which of their pixels are used."""
        return False

    def record_pixel(self, site: int, image: str, offset: str, colour: str) -> str:
        """Statements for an access inside an image. A write has a `colour`, which is a `uint4`."""
        raise NotImplementedError

    def call(self, node: Node, arguments: list[Node]) -> str:
        name = callee(node)
        if name in self.unit.definitions or not (match := IMAGE_CALL.fullmatch(name)):
            return super().call(node, arguments)
        axes = _AXES.get(self.unit.type(arguments[0]).name)
        if not axes or len(arguments) > 3:
            self.gap(node, name)
            return self.copy(node)
        is_sampled = match[1] == "read" and len(arguments) == 3
        sampling = self._sampling(arguments[1]) if is_sampled else int(Sampling.UNCLAMPED)
        is_clamped = isinstance(sampling, int) and not sampling & Sampling.UNCLAMPED
        if is_clamped and not self.follows_pixels(self.images(node)):
            return self.copy(node)
        # An image and a sampler cannot be put into variables.
        fixed = [self.unit.code(each) for each in arguments[: 1 + is_sampled]]
        setup, names = self.evaluated(node, arguments[len(fixed) :])
        action = f"{name}({', '.join([*fixed, *names])})"
        site, image = self.site(match[1], node), self.origin(arguments[0])
        self.sites[site] = replace(self.sites[site], space="image", arrays=self.images(node))
        coordinates = self.unit.type(arguments[len(fixed)])
        is_scalar = bool(coordinates.number) and coordinates.width == 1
        tests, number = [], "0L"
        for n, axis in reversed(list(enumerate(axes))):
            at, length = names[0] + ("" if is_scalar else f".s{n}"), f"get_image_{axis}({fixed[0]})"
            at = f"$pixel_along({at}, {length}, {sampling})" if is_sampled else at
            tests.append(f"(uint){at} < (uint){length}")
            number = f"({number} * {length} + {at})"
        record = ""
        if self.follows_pixels(self.images(node)):
            colour = f"as_uint4({_COLOURS[match[2]]}({names[1]}))" if match[1] == "write" else ""
            record = self.record_pixel(site, image, f"{number} * {PIXEL_BYTES}", colour)
        setup += (
            f"bool $may = true; if ({' && '.join(tests)}) {{ {record} }} "
            f"else if ({sampling} & $UNCLAMPED) "
            f"{{ $report($context, {site}, $PIXEL, {image}.id, 0, 0, 0); $may = false; }}"
        )
        if match[1] == "write":
            return expression(setup, f"if ($may) {action}; (void)0")
        pixel = f"{value_type(action)} $pixel = 0;"
        return expression(setup, pixel, f"if ($may) $pixel = {action}; $pixel")
