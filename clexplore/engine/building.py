"""Compiles a program in a worker."""

from clexplore.engine import protocol, runtimes
from clexplore.engine.failures import ask
from clexplore.engine.supervisor import Worker
from clexplore.model.device import Device
from clexplore.model.program import Build, Program
from clexplore.source import messages


def code_of(device: Device, program: Program) -> protocol.Code:
    return protocol.Code(device.position, program.text, program.options)


def compile_program(
    device: Device, program: Program, worker: Worker | None = None, binary: bytes | None = None
) -> Build:
    """The driver's own view of a program: its parameters have no types yet."""
    compiled: protocol.Compiled = ask(
        worker or runtimes.shared_worker(device.runtime),
        protocol.Compile(code_of(device, program), binary),
        device,
    ).value
    if compiled.signatures is None:
        raise messages.build_error(compiled.log, program, device)
    warnings = tuple(messages.diagnostics(compiled.log, program, device))
    return Build(device, program, compiled.signatures, warnings, compiled.log, compiled.duration_ns)


def program_binary(device: Device, program: Program, worker: Worker | None = None) -> bytes:
    """What the driver compiled the program to; PTX text on NVIDIA."""
    request = protocol.GetBinary(code_of(device, program))
    return bytes(ask(worker or runtimes.shared_worker(device.runtime), request, device).value)
