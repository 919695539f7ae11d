"""Builds programs with complete signatures, and remembers them."""

import re
import threading
from collections import OrderedDict
from dataclasses import replace
from functools import lru_cache

import numpy as np

from clexplore.engine.building import compile_program
from clexplore.engine.session import DeviceSession
from clexplore.engine.supervisor import Worker
from clexplore.model.device import Device
from clexplore.model.errors import BuildError
from clexplore.model.launch import Launch, Memory
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Build, Program
from clexplore.model.signature import Parameter, Signature
from clexplore.model.types import CType, built_in_type
from clexplore.source import branches
from clexplore.source.layouts import PROBE_KERNEL, LayoutProbe
from clexplore.source.parameters import parameters_from_source, with_usage

_REMEMBERED = 256
_HANDLE = re.compile(r"image[123]d\w*_t|sampler_t|queue_t|clk_event_t|reserve_id_t|pipe .*")

_builds: OrderedDict[tuple[Device, Program, object], Build] = OrderedDict()
_lock = threading.Lock()


def remembered(device: Device, program: Program) -> Build | None:
    with _lock:
        key = (device, program, program.origins)
        if key in _builds:
            _builds.move_to_end(key)
        return _builds.get(key)


def build(device: Device, program: Program, worker: Worker | None = None) -> Build:
    """Compile, unless this very program was built on this device before."""
    if known := remembered(device, program):
        return known
    compiled = compile_program(device, program, worker)
    signatures = [_with_names(s, device, program, worker) for s in compiled.signatures]
    parameters = [parameter for signature in signatures for parameter in signature.parameters]
    types = _types(parameters, device, program, worker)

    def completed(signature: Signature) -> Signature:
        typed = (replace(p, type=types.get(p.spelling)) for p in signature.parameters)
        return replace(signature, parameters=with_usage(typed, program, signature.name))

    result = replace(compiled, signatures=tuple(map(completed, signatures)))
    with _lock:
        _builds[device, program, program.origins] = result
        if len(_builds) > _REMEMBERED:
            _builds.popitem(last=False)
    return result


@lru_cache(maxsize=16)
def live_text(device: Device, program: Program, worker: Worker | None = None) -> str:
    """The program's text with the `#if` branches that this device drops blanked out."""
    probe = branches.branch_probe(program)
    if probe is None:
        return program.text
    kernels = {signature.name for signature in compile_program(device, probe, worker).signatures}
    return branches.live_text(program.text, kernels)


def _with_names(
    signature: Signature, device: Device, program: Program, worker: Worker | None
) -> Signature:
    if all(parameter.name for parameter in signature.parameters):
        return signature
    parsed = parameters_from_source(live_text(device, program, worker), signature.name)
    if parsed is None or len(parsed) != len(signature.parameters):
        raise BuildError(
            f"neither the driver nor the source names every parameter of {signature.name}.",
            "Give each a name, and write the list out without macros.",
        )
    return replace(signature, parameters=tuple(parsed))


def _types(
    parameters: list[Parameter], device: Device, program: Program, worker: Worker | None
) -> dict[str, CType]:
    spellings = {p.spelling for p in parameters if not _HANDLE.fullmatch(p.spelling)}
    types = {spelling: known for spelling in spellings if (known := built_in_type(spelling))}
    if unknown := sorted(spellings - set(types)):
        probe = LayoutProbe(live_text(device, program, worker), unknown, device)
        try:
            types |= probe.types(_answers(probe, device, program, worker))
        except BuildError:
            # One odd type must not stop the kernels that do not use it.
            if len(unknown) > 1:
                for spelling in unknown:
                    alone = [p for p in parameters if p.spelling == spelling]
                    types |= _types(alone, device, program, worker)
    return types


def _answers(
    probe: LayoutProbe, device: Device, program: Program, worker: Worker | None
) -> list[int]:
    probing = program.wrapped(after=probe.source)
    signatures = compile_program(device, probing, worker).signatures
    signature = next(found for found in signatures if found.name == PROBE_KERNEL)
    answers = Memory(np.zeros(probe.answer_count, probe.answer_type.dtype), is_zero=True)
    launch = Launch(device, probing, signature, NDRange.of((1,), (1,)), (answers,))
    with DeviceSession(device, worker) as session:
        session.execute(launch)
        return list(session.collect(launch).changed[answers].tolist())
