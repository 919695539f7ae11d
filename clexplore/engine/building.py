"""Compiles a program in a worker."""

from typing import cast

from clexplore.engine import protocol, runtimes
from clexplore.engine.failures import ask
from clexplore.engine.supervisor import Worker
from clexplore.model.device import Device
from clexplore.model.errors import BuildError
from clexplore.model.program import Build, Program
from clexplore.source import messages


def code_of(device: Device, program: Program) -> protocol.Code:
    return protocol.Code(device.position, program.text, program.options)


def compile_program(
    device: Device, program: Program, worker: Worker | None = None, binary: bytes | None = None
) -> Build:
    """The driver's own view of a program: its parameters have no types yet."""

    def attempt(source: Program, binary: bytes | None = None) -> protocol.Compiled:
        request = protocol.Compile(code_of(device, source), binary)
        try:
            reply = ask(worker or runtimes.shared_worker(device.runtime), request, device)
        except BuildError as error:
            if binary is not None:  # Rusticl aborts on a binary that it cannot read.
                return attempt(source)
            raise messages.compiler_lost(error, source) from None
        return cast(protocol.Compiled, reply.value)

    def log_of_failure(other: Program) -> str | None:
        result = attempt(other)
        return result.log if result.signatures is None else None

    compiled = attempt(program, binary)
    if compiled.signatures is None:
        raise messages.build_error(compiled.log, program, device, log_of_failure)
    warnings = tuple(messages.diagnostics(compiled.log, program, device))
    return Build(device, program, compiled.signatures, warnings, compiled.log, compiled.duration_ns)


def program_binary(device: Device, program: Program, worker: Worker | None = None) -> bytes:
    """What the driver compiled the program to; PTX text on NVIDIA."""
    request = protocol.GetBinary(code_of(device, program))
    return bytes(ask(worker or runtimes.shared_worker(device.runtime), request, device).value)
