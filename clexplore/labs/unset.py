"""Finds private variables that are used unset, with no simulator, by starting them as rubbish."""

import math

import numpy as np
from tree_sitter import Node

from clexplore.analysis import instrumented
from clexplore.analysis.faults.on_device import Records
from clexplore.analysis.instrumented import Copy
from clexplore.engine.session import DeviceSession
from clexplore.model.check import Fault
from clexplore.model.errors import KernelFault, KernelTimeout
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch
from clexplore.model.ndrange import NDRange
from clexplore.source.instrumenting.assignments import doubtful_variables
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow
from clexplore.source.instrumenting.guards import Guarded, Header
from clexplore.source.instrumenting.unit import Unsupported
from clexplore.source.names import Variable

# As a float, NaN and a large number, which fmax does not pass over; as an int, -1 and a large one.
_FILLINGS = (0xFF, 0x47)


class _Filled(Guarded):
    """One of the suspects starts with every byte set, and the others as zero."""

    def __init__(self, unit: Typed, flow: Flow, ndrange: NDRange, suspects: list[Variable]) -> None:
        super().__init__(unit, flow, ndrange)
        self._suspects = suspects
        self.pass_in("long suspect", "long filling")

    def unset(self, variable: Variable) -> str:
        if variable not in self._suspects or variable.type.kind not in ("integer", "real"):
            return super().unset(variable)
        kind = f"__typeof__({variable.name})"
        return f" = ({{ {kind} $rubbish; {self._fill('$rubbish', variable)} $rubbish; }})"

    def statement(self, node: Node) -> str:
        text = super().statement(node)
        if node.type != "declaration" or self.flow.parents[node.id].type == "for_statement":
            return text
        whole = (v for v in self.unit.declared(node) if v.type.kind in ("array", "struct"))
        return text + "".join(self._fill(v.name, v) for v in whole if v in self._suspects)

    def _fill(self, name: str, variable: Variable) -> str:
        byte = f"$context->suspect == {self._suspects.index(variable)} ? $context->filling : 0"
        return (
            f"for (uint $byte = 0; $byte < sizeof({name}); $byte++) "
            f"((__private uchar *)&{name})[$byte] = {byte};"
        )


def unset_variable(launch: Launch) -> Fault | None:
    """A variable whose first contents change the results. The launch must have no other fault."""
    try:
        unit, flow = instrumented.analysed(launch)
        suspects = [v for v in doubtful_variables(unit) if not (v.initial_value or v.is_pointer)]
        if not suspects:
            return None
        copy = Copy(launch, rewriter := _Filled(unit, flow, launch.ndrange, suspects))
    except (Unsupported, RecursionError):  # The check has said so already.
        return None
    records = Records.of(rewriter, math.prod(launch.ndrange.num_groups or ()))

    def results(suspect: int, filling: int) -> list[bytes] | None:
        given = records.arguments | {"suspect": suspect, "filling": filling}
        try:
            with DeviceSession(launch.device) as session:
                session.execute(copy.launch(given, launch.timeout_s))
                changed = session.collect(launch).changed
                faults = copy.download(session, records.counts)[Header.LOGGED]
        except (KernelFault, KernelTimeout):
            return None
        arrays = (changed.get(memory, memory.data) for memory in launch.memories())
        return [np.asarray(each).tobytes() for each in (faults > 0, *arrays)]

    usual = results(0, 0)
    for number, variable in enumerate(suspects):
        # Where atomics make the results vary anyway, a difference says nothing.
        if any(results(number, each) != usual for each in _FILLINGS):
            is_steady = all(results(number, 0) == usual for _ in range(3))
            return _fault(launch, unit, variable) if is_steady else None
    return None


def _fault(launch: Launch, unit: Typed, variable: Variable) -> Fault:
    excerpt = launch.program.excerpt(*unit.position(variable.node))
    place = f", declared on {excerpt.place}," if excerpt else ""
    return Fault(
        Finding(
            "uninitialized",
            excerpt.line if excerpt else None,
            f"`{variable.name}`{place} is used before it is set: the results change with what it "
            "happens to start as.",
            "A private variable starts with rubbish in it. Give it a value where it is declared.",
            (excerpt,) if excerpt else (),
        )
    )
