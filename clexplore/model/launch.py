"""The one frozen description of a launch."""

from collections.abc import Iterator
from dataclasses import dataclass

from clexplore.model.device import Device
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Program
from clexplore.model.signature import Parameter, Signature
from clexplore.model.types import Array


@dataclass(frozen=True)
class ImageFormat:
    order: str
    """A name in `pyopencl.channel_order`."""
    channel_type: str
    """A name in `pyopencl.channel_type`."""
    size: tuple[int, ...]
    """Width first."""


@dataclass(frozen=True, eq=False)
class Memory:
    """A buffer or an image. Parameters that share one `Memory` share one device object."""

    data: Array
    """Its contents before the launch: contiguous, in the device's layout, never written to."""
    is_zero: bool = False
    """Filled on the device, so nothing is transferred."""
    image: ImageFormat | None = None
    is_unset: bool = False
    """It holds poison, which no kernel may read."""


@dataclass(frozen=True, eq=False)
class Value:
    data: Array


@dataclass(frozen=True)
class LocalMemory:
    nbytes: int


@dataclass(frozen=True)
class Sampler:
    normalized: bool = False
    addressing: str = "CLAMP_TO_EDGE"
    filter: str = "NEAREST"


Argument = Memory | Value | LocalMemory | Sampler | None
"""None is a null pointer."""


@dataclass(frozen=True, eq=False)
class Launch:
    device: Device
    program: Program
    signature: Signature
    ndrange: NDRange
    arguments: tuple[Argument, ...]
    """One for each parameter, in order."""
    timeout_s: float = 10.0

    def pairs(self) -> Iterator[tuple[Parameter, Argument]]:
        return zip(self.signature.parameters, self.arguments, strict=True)

    def memories(self) -> dict[Memory, list[Parameter]]:
        """Each buffer or image once, with the parameters that it is bound to."""
        found: dict[Memory, list[Parameter]] = {}
        for parameter, argument in self.pairs():
            if isinstance(argument, Memory):
                found.setdefault(argument, []).append(parameter)
        return found

    @property
    def local_mem_bytes(self) -> int:
        passed = sum(a.nbytes for a in self.arguments if isinstance(a, LocalMemory))
        return self.signature.local_mem_bytes + passed

    @property
    def constant_mem_bytes(self) -> int:
        """The largest `__constant` argument: the device's limit is on each one."""
        sizes = [
            argument.data.nbytes
            for parameter, argument in self.pairs()
            if parameter.space == "constant" and isinstance(argument, Memory)
        ]
        return max(sizes, default=0)

    @property
    def global_mem_bytes(self) -> int:
        return sum(memory.data.nbytes for memory in self.memories())
