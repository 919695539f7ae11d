"""Launches an instrumented copy of a kernel, and holds its results against the plain kernel's."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from clexplore.engine import programs
from clexplore.engine.building import compile_program
from clexplore.engine.session import DeviceSession
from clexplore.measure.verify import mismatches
from clexplore.model.device import Device
from clexplore.model.errors import BuildError
from clexplore.model.launch import Argument, Launch, LocalMemory, Memory, Sampler, Value
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Program
from clexplore.model.signature import Parameter
from clexplore.model.types import Array
from clexplore.source.instrumenting.copying import Site
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow
from clexplore.source.instrumenting.functions import Rewriter
from clexplore.source.instrumenting.images import Sampling
from clexplore.source.instrumenting.unit import Unsupported, callee

# The copy may round differently, since a compiler fuses operations only within one expression.
_RTOL = 1e-3
_FEW = 0.02
_REGISTERS_IN_A_GROUP, _MOST_REGISTERS = 65536, "-cl-nv-maxrregcount"


def analysed(launch: Launch) -> tuple[Typed, Flow]:
    """Raises Unsupported."""
    return _analysed(launch.device, launch.program, launch.signature.name)


@lru_cache(maxsize=4)
def _analysed(device: Device, program: Program, kernel: str) -> tuple[Typed, Flow]:
    try:
        unit = Typed(replace(program, text=programs.live_text(device, program)), kernel)
        return unit, Flow(unit)
    except RecursionError:
        raise Unsupported("code that is nested too deeply") from None


def described(launch: Launch, what: str, line: int) -> str:
    excerpt = launch.program.excerpt(line)
    return f"{what} ({excerpt.place})" if excerpt else what


def zeros(count: int, dtype: type) -> Memory:
    return Memory(np.zeros(max(count, 1), dtype), is_zero=True)


def bytes_of(argument: Argument) -> int:
    if isinstance(argument, Memory):
        return argument.data.nbytes
    return argument.nbytes if isinstance(argument, LocalMemory) else 0


def ids_of(ndrange: NDRange, group_number: int, item: int) -> tuple[Shape, Shape, Shape]:
    """A work-item's group id, local id and global id. Dimension 0 counts fastest."""
    group, local, whole = [], [], []
    parts = zip(ndrange.global_size, ndrange.local_size or (), ndrange.offset, strict=True)
    for size, width, offset in parts:
        group_number, index = divmod(group_number, -(-size // width))
        item, own = divmod(item, min(width, size - index * width))  # The last may be short.
        group.append(index)
        local.append(own)
        whole.append(offset + index * width + own)
    return tuple(group), tuple(local), tuple(whole)


def group_shape(ndrange: NDRange, group: Shape) -> Shape:
    parts = zip(group, ndrange.local_size or (), ndrange.global_size, strict=True)
    return tuple(min(width, size - index * width) for index, width, size in parts)


def _register_limit(launch: Launch) -> list[str]:
    """A copy needs more registers, and NVIDIA launches no group whose registers do not fit."""
    size = math.prod(launch.ndrange.local_size or ())
    most = _REGISTERS_IN_A_GROUP // (-(-size // 128) * 128) // 8 * 8
    is_limited = any(option.startswith(_MOST_REGISTERS) for option in launch.program.options)
    is_needed = launch.device.family == "nvidia" and most < 255 and not is_limited
    return [f"{_MOST_REGISTERS}={most}"] if is_needed else []


class Copy:
    """A built copy of a launch's kernel. Raises Unsupported."""

    def __init__(self, launch: Launch, rewriter: Rewriter) -> None:
        self.plain, self.rewriter = launch, rewriter
        if not launch.device.has_int64:
            raise Unsupported("a device without 64-bit integers")
        program = rewriter.program(has_spaces=launch.device.kind not in ("cpu", "simulator"))
        self._program = replace(program, options=(*program.options, *_register_limit(launch)))
        try:
            compile_program(launch.device, self._program)
        except BuildError as error:
            raise Unsupported(f"code whose copy does not build ({error.gist})") from None
        groups = launch.ndrange.num_groups or ()
        self._axis = max((d for d, count in enumerate(groups) if count > 1), default=0)
        self._names = [re.split(r"\W", each)[-1] for each in rewriter.parameters]

    @property
    def gaps(self) -> list[Site]:
        return list(dict.fromkeys(self.rewriter.gaps))

    @property
    def rows(self) -> range:
        """A launch can be cut between these rows of groups, which follow each other in order."""
        return range((self.plain.ndrange.num_groups or ())[self._axis])

    @property
    def groups_in_row(self) -> int:
        return math.prod((self.plain.ndrange.num_groups or ())[: self._axis])

    def launch(
        self, given: Mapping[str, Argument | int], timeout_s: float, rows: range | None = None
    ) -> Launch:
        """`given` has the instrumenter's own arguments, by name."""
        plain, rows, axis = self.plain, rows or self.rows, self._axis
        size, width = list(plain.ndrange.global_size), (plain.ndrange.local_size or ())[axis]
        piece = {"axis": axis, "skipped": rows.start, "width": width, "whole_size": size[axis]}
        size[axis] = min(rows.stop * width, size[axis]) - rows.start * width
        given = {**given, **piece}
        for own, argument in zip(
            self.rewriter.unit.kernel.parameters, plain.arguments, strict=True
        ):
            given[f"bytes_{own.name}"] = bytes_of(argument)
            if isinstance(argument, Sampler):
                given[f"sampling_{own.name}"] = Sampling.of(argument)
        arguments = [
            Value(np.array(each, np.int64)) if isinstance(each, int) else each
            for each in map(given.__getitem__, self._names)
        ]
        added = (Parameter(name, "", "global", is_pointer=True) for name in self._names)
        return replace(
            plain,
            program=self._program,
            ndrange=replace(plain.ndrange, global_size=tuple(size)),
            signature=replace(plain.signature, parameters=(*plain.signature.parameters, *added)),
            arguments=(*plain.arguments, *arguments),
            timeout_s=timeout_s,
        )

    def download(self, session: DeviceSession, memory: Memory, length: int | None = None) -> Array:
        """One of the instrumenter's own buffers."""
        parameters = (Parameter("own", "", "global", is_pointer=True),)
        signature = replace(self.plain.signature, parameters=parameters)
        alone = replace(self.plain, signature=signature, arguments=(memory,))
        return np.array(session.collect(alone).changed.get(memory, memory.data)[:length])

    def compare_outputs(self, session: DeviceSession) -> str:
        """Of the copy's whole launch, just made: `same`, `close`, `unsteady` or `different`.

        It is `unsteady` if they differ, but have every right to. This runs the plain kernel.
        """
        plain = self.plain

        def outputs() -> list[Array]:
            changed = session.collect(plain).changed
            return [changed.get(memory, memory.data) for memory in plain.memories()]

        ours = outputs()
        session.execute(plain)
        # The session gives the same object for an array that has not changed.
        pairs = [(a, b) for a, b in zip(ours, outputs(), strict=True) if a is not b]
        if not pairs:
            return "same"
        shares = [_share_that_differs(got, wanted) for got, wanted in pairs]
        if not any(shares):
            return "close"
        return "unsteady" if self._may_vary(max(shares)) else "different"

    def _may_vary(self, share: float) -> bool:
        """Atomics come in any order, padding holds anything, and rounding can tip a few tests."""
        unit = self.rewriter.unit
        nodes = [node for function in unit.functions for node in function.nodes]
        kinds = [unit.type(node) for node in nodes]
        stored = [unit.type(node) for node in nodes if node.type == "assignment_expression"]
        return (
            any(re.match(r"atom|\w*(clock|cyclecounter)", callee(node)) for node in nodes)
            or any(kind.space == "global" and (kind.fields or kind.width == 3) for kind in stored)
            or (share <= _FEW and any(kind.kind == "real" for kind in kinds))
        )


def _share_that_differs(got: Array, wanted: Array) -> float:
    rtol = _RTOL if wanted.dtype.kind == "f" else None
    wrong, _ = mismatches(got, wanted, wanted.dtype, rtol)
    return 0.0 if wrong is None else float(wrong.mean())
