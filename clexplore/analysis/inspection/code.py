"""Asks the compiler what it made of a kernel."""

import math
import re
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from clexplore.analysis.inspection.launches import Subject, is_sliced
from clexplore.analysis.inspection.occupancy import occupancy
from clexplore.engine import runtimes
from clexplore.engine.building import compile_program, program_binary
from clexplore.engine.session import DeviceSession
from clexplore.model.inspection import Code
from clexplore.model.launch import Launch

_MOST_CHARACTERS = 400_000
_POCL_PRIVATE_BYTES = 1024
"""What PoCL answers for every kernel."""
_ELF = b"\x7fELF"


def measure(subject: Subject) -> Code:
    """Builds again in a new worker, since a driver that finds a build in its cache logs nothing."""
    run, launch = subject.run, subject.launch
    device, is_nvidia = launch.device, launch.device.family == "nvidia"
    verbose = ["-cl-nv-verbose"] if is_nvidia else []
    program = replace(launch.program, options=(*launch.program.options, *verbose))
    private = launch.signature.private_mem_bytes
    is_placeholder = device.family == "pocl" and private == _POCL_PRIVATE_BYTES
    code = Code(
        options=launch.program.options,
        local_mem_bytes=launch.local_mem_bytes,
        private_mem_bytes=None if is_placeholder else private,
    )
    with tempfile.TemporaryDirectory(prefix="clexplore-", ignore_cleanup_errors=True) as folder:
        settings = {"CUDA_CACHE_DISABLE": "1", "POCL_CACHE_DIR": folder, "POCL_KERNEL_CACHE": "1"}
        worker = runtimes.new_worker(device.runtime, settings)
        try:
            build = compile_program(device, program, worker)
            code = replace(code, log=build.log.strip()[:_MOST_CHARACTERS])
            if not device.is_simulator:
                code = replace(code, build_ns=build.duration_ns)
            if not device.is_simulator and not is_sliced(run):
                with DeviceSession(device, worker) as session:
                    first = session.execute(again := replace(launch, program=program)).wall_ns
                    later = statistics.median_low(wall for _, wall in session.sample(again, 9, 0.2))
                code = replace(code, first_launch_ns=first, later_launch_ns=later)
            # PoCL's machine code for this very group size is in its cache after the launch.
            libraries = sorted(Path(folder).glob(f"**/{launch.signature.name}.so"))
            binary = program_binary(device, program, worker)
        finally:
            worker.stop()
        code = replace(code, binary_bytes=len(binary) or None)
        if is_nvidia:
            return _with_nvidia_details(code, launch, binary)
        return _with_machine_code(code, launch, libraries, binary, Path(folder))


def resources(log: str, kernel: str) -> dict[str, int]:
    """The figures for one kernel in the log of NVIDIA's assembler."""
    entry = re.search(rf"entry function '{kernel}'(.*?)(?=entry function '|\Z)", log, re.DOTALL)
    patterns = {
        "registers": r"Used (\d+) registers",
        "local": r"(\d+) bytes smem",
        "stack": r"(\d+) bytes stack frame",
        "spill stores": r"(\d+) bytes spill stores",
        "spill loads": r"(\d+) bytes spill loads",
    }
    found = {name: re.search(text, entry[1] if entry else "") for name, text in patterns.items()}
    return {name: int(match[1]) for name, match in found.items() if match}


def _with_nvidia_details(code: Code, launch: Launch, binary: bytes) -> Code:
    used = resources(code.log, launch.signature.name)
    code = replace(
        code,
        language="PTX",
        assembly=_shortened(binary.rstrip(b"\0").decode(errors="replace")),
        registers=used.get("registers"),
        spill_store_bytes=used.get("spill stores"),
        spill_load_bytes=used.get("spill loads"),
        private_mem_bytes=used.get("stack", code.private_mem_bytes),
    )
    if code.registers is None:
        return replace(code, notes=("The build log gives no registers, so no occupancy follows.",))
    # The driver adds a few bytes to every kernel's own figure.
    local = launch.local_mem_bytes - launch.signature.local_mem_bytes + used.get("local", 0)
    notes: tuple[str, ...] = ()
    capability, size = launch.device.compute_capability, math.prod(launch.ndrange.local_size or ())
    fit = occupancy(capability, size, code.registers, local)
    if fit is None:
        version = ".".join(map(str, capability))
        notes = (f"The resources of compute capability {version} are unknown: no occupancy.",)
    return replace(code, local_mem_bytes=local, occupancy=fit, notes=notes)


def _with_machine_code(
    code: Code, launch: Launch, libraries: list[Path], binary: bytes, folder: Path
) -> Code:
    # Intel's binary is an ELF file with the object file inside it.
    if not libraries and launch.device.kind == "cpu" and (inner := binary.find(_ELF, 1)) > 0:
        libraries = [folder / "kernel.o"]
        libraries[0].write_bytes(binary[inner:])
    if not libraries:
        return replace(code, notes=("This driver gives no assembly.",))
    tool = shutil.which("objdump") or shutil.which("llvm-objdump")
    if tool is None:
        return replace(code, notes=("To see the machine code, install objdump (binutils).",))
    command = [tool, "-d", "--no-show-raw-insn", str(libraries[0])]
    try:
        listing = subprocess.run(command, capture_output=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return replace(code, notes=("objdump could not read this driver's machine code.",))
    functions = re.findall(
        r"^[0-9a-f]+ (<.+>:\n(?:.+\n?)*)", listing.decode(errors="replace"), re.M
    )
    name = launch.signature.name
    # PoCL emits the kernel for one work-item too, but runs only the loop over a whole group.
    for pattern in (f"<_pocl_kernel_{name}_workgroup>", rf"<(\w*_)?{name}>", "<"):
        if own := [text for text in functions if re.match(pattern, text)]:
            assembly = _shortened("\n".join(own).expandtabs(8))
            return replace(code, language="machine code", assembly=assembly)
    return replace(code, notes=("objdump found no code in this driver's binary.",))


def _shortened(text: str) -> str:
    if len(text) <= _MOST_CHARACTERS:
        return text.strip()
    left_out = text.count("\n", _MOST_CHARACTERS)
    return text[:_MOST_CHARACTERS].rpartition("\n")[0] + f"\n… {left_out:,} more lines left out"
