"""The rules that a launch must keep, and the legal sizes near one that breaks them."""

import itertools
import math
import re
from dataclasses import dataclass, replace

from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import LaunchError
from clexplore.model.launch import Launch, LocalMemory
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Program
from clexplore.model.signature import Signature
from clexplore.model.spelling import spell, turn_on


@dataclass(frozen=True)
class GroupRules:
    """What one kernel on one device allows of a work-group."""

    device: Device
    signature: Signature
    non_uniform: bool = False

    @classmethod
    def of(cls, device: Device, signature: Signature, program: Program) -> "GroupRules":
        options = " ".join(program.options)
        opted_in = re.search(r"-cl-std=CL[23]", options) and "-cl-uniform-work" not in options
        return cls(device, signature, device.non_uniform_groups and bool(opted_in))

    @property
    def max_size(self) -> int:
        return min(self.device.max_work_group_size, self.signature.max_group_size)

    def required(self, dimensions: int) -> Shape | None:
        """The kernel's `reqd_work_group_size`, in at least so many dimensions."""
        size = self.signature.required_local_size
        while size and len(size) > dimensions and size[-1] == 1:
            size = size[:-1]
        return size

    def fitting(self, size: int, dimension: int, pad: bool) -> list[int]:
        """Local sizes for one dimension: divisors, or powers of two when padding."""
        limit = min(self.max_size, self.device.max_work_item_sizes[dimension])
        if pad:
            return [2**n for n in range(limit.bit_length()) if 2**n < 2 * size]
        return [local for local in range(1, min(limit, size) + 1) if size % local == 0]

    def nearest(self, global_size: Shape, wanted: Shape, pad: bool, most: int = 4) -> list[Shape]:
        """Legal local sizes, the most like `wanted` first."""

        def distance(size: int, target: int) -> float:
            return math.log(size / target) ** 2

        choices = [self.fitting(size, dimension, pad) for dimension, size in enumerate(global_size)]
        legal = [s for s in itertools.product(*choices) if math.prod(s) <= self.max_size]
        return sorted(legal, key=lambda shape: sum(map(distance, shape, wanted)))[:most]

    def pick(self, global_size: Shape, pad: bool) -> Shape:
        """A reasonable local size, for when one is needed and the user gave none."""
        usual = {1: (256 if self.device.kind == "gpu" else 64,), 2: (16, 16), 3: (8, 8, 4)}
        required = self.required(len(global_size))
        return required or self.nearest(global_size, usual[len(global_size)], pad)[0]

    def sensible(self, global_size: Shape, pad: bool) -> list[Shape]:
        """The sizes that `--local auto` tries."""
        if required := self.required(len(global_size)):
            return [required]
        steps = {
            1: [[2**n for n in range(3, 13)]],
            2: [[4, 8, 16, 32, 64, 128, 256], [1, 2, 4, 8, 16, 32]],
            3: [[4, 8, 16, 32, 64], [1, 4, 8], [1, 2, 4]],
        }[len(global_size)]
        if len(global_size) > 1:
            targets = [s for s in itertools.product(*steps) if 32 <= math.prod(s) <= 1024]
        else:
            targets = list(itertools.product(*steps))
        return sorted({self.nearest(global_size, target, pad)[0] for target in targets})

    def check(self, ndrange: NDRange) -> None:
        """Raise LaunchError, naming the broken rule and legal sizes nearby."""
        check_extent(ndrange, self.device)
        local, size = ndrange.local_size, ndrange.global_size
        if local is None:
            return
        required = self.required(len(size))
        if required and len(required) > len(size):
            raise LaunchError(
                f"the kernel requires groups of {wording.shape(required)}, "
                f"but the global size has only {wording.count(len(size), 'dimension')}.",
                f"Give {spell('global_size')} {len(required)} dimensions.",
            )
        if len(local) != len(size):
            raise LaunchError(
                f"global size {wording.shape_option(size)} has "
                f"{wording.count(len(size), 'dimension')}, "
                f"but local size {wording.shape_option(local)} has {len(local)}.",
                "Give both the same number, "
                f"such as {spell('local_size', self.pick(size, False))}.",
            )
        if min(local) < 1:
            raise LaunchError(
                f"local size {wording.shape_option(local)} is empty: every size must be 1 or more.",
                f"Leave {spell('local_size')} out to let the runtime pick.",
            )
        if required and local != required:
            raise LaunchError(
                f"the kernel's reqd_work_group_size is {wording.shape_option(required)}, "
                f"but the local size is {wording.shape_option(local)}.",
                f"Leave {spell('local_size')} out to use the required size.",
            )
        self._check_limits(ndrange, local)
        if not self.non_uniform:
            self._check_divides(size, local)

    def _offer(self, global_size: Shape, local: Shape, pad: bool) -> str:
        return ", ".join(map(wording.shape_option, sorted(self.nearest(global_size, local, pad))))

    def _check_limits(self, ndrange: NDRange, local: Shape) -> None:
        def refuse(problem: str) -> LaunchError:
            offer = self._offer(ndrange.requested_size, local, ndrange.padding > 0)
            return LaunchError(problem, f"Legal local sizes nearby: {offer}.")

        if math.prod(local) > self.max_size:
            by_device = math.prod(local) > self.device.max_work_group_size
            limit = self.device.max_work_group_size if by_device else self.max_size
            raise refuse(
                f"local size {wording.shape_option(local)} is {math.prod(local):,} work-items in "
                f"a group, but the {'device' if by_device else 'kernel'}'s limit is {limit:,}."
            )
        limits = self.device.max_work_item_sizes
        for dimension, (size, limit) in enumerate(zip(local, limits, strict=False)):
            if size > limit:
                raise refuse(
                    f"local size {size} is over the device's limit of {limit} "
                    f"in dimension {dimension}."
                )

    def _check_divides(self, global_size: Shape, local: Shape) -> None:
        for dimension, (size, group) in enumerate(zip(global_size, local, strict=True)):
            if size % group == 0:
                continue
            padded = NDRange.of(global_size, local, pad=True).global_size
            other = (
                f"or use a global size that is a multiple of {group}."
                if self.signature.required_local_size
                else f"or use a local size that divides {wording.shape_option(global_size)}: "
                f"{self._offer(global_size, local, False)}."
            )
            raise LaunchError(
                f"local size {group} does not divide global size {size} in dimension {dimension}.",
                f"{turn_on('pad')} to launch {' × '.join(map(str, padded))} work-items "
                "(the kernel must then test i < n),",
                other,
            )


def with_local_size(launch: Launch) -> Launch:
    """The launch in groups of a definite size, for work that must know them."""
    if launch.ndrange.local_size:
        return launch
    rules = GroupRules.of(launch.device, launch.signature, launch.program)
    picked = rules.pick(launch.ndrange.global_size, False)
    return replace(launch, ndrange=replace(launch.ndrange, local_size=picked))


def check_extent(ndrange: NDRange, device: Device) -> None:
    """The rules on the global size and offset alone."""
    size, offset = ndrange.global_size, ndrange.offset
    if not 1 <= len(size) <= 3:
        raise LaunchError(
            f"the global size has {len(size)} dimensions, but an NDRange has 1, 2 or 3.",
            "Fold the others into one. For several sizes to try, write a list: [256, 512].",
        )
    if min(ndrange.requested_size) < 1:
        raise LaunchError(
            f"global size {wording.shape_option(ndrange.requested_size)} has no work-items.",
            "Every size must be 1 or more.",
        )
    if len(offset) != len(size) or min(offset) < 0:
        raise LaunchError(
            f"offset {wording.shape_option(offset)} does not fit "
            f"global size {wording.shape_option(size)}.",
            "Give one number, 0 or more, for each dimension.",
        )
    reach = math.prod(map(sum, zip(size, offset, strict=True)))
    if reach >= 2**device.address_bits:
        raise LaunchError(
            f"the NDRange reaches {reach:,}, past the device's {device.address_bits}-bit size_t.",
            "Use a smaller global size or offset.",
        )


def check_launch(launch: Launch) -> None:
    """Refuse what the driver would refuse, and what would abort it."""
    device = launch.device
    GroupRules.of(device, launch.signature, launch.program).check(launch.ndrange)

    def too_much(what: str, needed: int, limit: int, remedy: str) -> None:
        if needed > limit:
            raise LaunchError(
                f"{what} {wording.byte_size(needed)} ({needed:,} bytes), "
                f"but the device has {wording.byte_size(limit)} ({limit:,} bytes).",
                remedy,
            )

    passed = [p.name for p, argument in launch.pairs() if isinstance(argument, LocalMemory)]
    too_much(
        "each group needs __local memory of",
        launch.local_mem_bytes,
        device.local_mem_bytes,
        f"Give {wording.listing(passed)} fewer elements: the number counts elements, not bytes."
        if passed
        else "Make the kernel's __local arrays smaller.",
    )
    constants = [p.name for p in launch.signature.parameters if p.space == "constant"]
    too_much(
        f"{wording.listing(constants, 'or')} needs __constant memory of",
        launch.constant_mem_bytes,
        device.constant_mem_bytes,
        "Declare the parameter __global const instead.",
    )
    too_much(
        "the arrays together need global memory of",
        launch.global_mem_bytes,
        device.global_mem_bytes,
        "Use smaller arrays.",
    )
