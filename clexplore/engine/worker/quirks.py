"""Where drivers depart from the specification or from each other, each with its reason."""

import re
import time
from typing import Any

import pyopencl as cl

from clexplore.model.device import Device, DeviceKind, DriverFamily

_FAMILIES: dict[str, DriverFamily] = {
    "oclgrind": "oclgrind",
    "portable computing": "pocl",
    "rusticl": "rusticl",
    "nvidia": "nvidia",
    "intel": "intel",
    "amd": "amd",
    "apple": "apple",
}


def family(platform: cl.Platform) -> DriverFamily:
    return next((f for word, f in _FAMILIES.items() if word in platform.name.lower()), "other")


def kind(device: cl.Device) -> DeviceKind:
    # Oclgrind claims to be every type at once.
    if family(device.platform) == "oclgrind":
        return "simulator"
    if device.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if device.type & cl.device_type.CPU else "accelerator"


def non_uniform_groups(device: cl.Device) -> bool:
    # Required in OpenCL 2, optional in 3, and a query that older drivers reject.
    if device.version.startswith("OpenCL 2"):
        return True
    try:
        return bool(device.get_info(cl.device_info.NON_UNIFORM_WORK_GROUP_SUPPORT))
    except (cl.Error, AttributeError):
        return False


def retry_without_argument_info(device: Device, log: str) -> bool:
    # With -cl-kernel-arg-info, NVIDIA emits broken PTX for a kernel that has no parameters.
    return device.family == "nvidia" and "Parsing error near" in log


def max_group_size(device: Device, reported: int) -> int:
    # NVIDIA reports 256 for kernels that launch well at 1024, so there the launch decides.
    # Rusticl 22 reports 32 for every kernel.
    understates = device.family == "nvidia" or (device.family == "rusticl" and reported == 32)
    return device.max_work_group_size if understates else reported


def compiles_at_first_launch(device: Device) -> bool:
    # PoCL compiles again for each local size, after the enqueue and before the event starts.
    return device.family == "pocl"


def set_argument(kernel: Any, index: int, value: Any) -> None:
    # In the pyopencl releases of 2025, set_arg rejects None for a null pointer.
    if value is None:
        kernel._set_arg_null(index)
    else:
        kernel.set_arg(index, value)


def stamps(event: cl.Event) -> tuple[int, int, int, int]:
    """Waits for the event. When it was queued, was submitted, started and ended."""
    event.wait()
    read: Any = event.get_profiling_info
    info = cl.profiling_info
    # On Intel's CPU runtime the stamps can lag behind a blocking copy, and even behind the wait.
    for _ in range(1000):
        try:
            return read(info.QUEUED), read(info.SUBMIT), read(info.START), read(info.END)
        except cl.Error:
            time.sleep(0.001)
    return read(info.QUEUED), read(info.SUBMIT), read(info.START), read(info.END)


def own_name(reported: str) -> str:
    # PoCL renames built-in functions with macros, and with them a parameter called step or length.
    return re.sub(r"\b_cl_", "", reported)


def type_spelling(reported: str) -> str:
    """One spelling for `__global float [4]*`, `float (*)[4]` and vectors given as attributes."""
    plain = re.sub(
        r"\b(__)?(global|local|constant|private|const|volatile)\b|\(?\*\)?", "", reported
    )
    plain = re.sub(r"\s*__attribute__\(\(ext_vector_type\((\d+)\)\)\)", r"\1", plain)
    return " ".join(own_name(plain).split()).replace(" [", "[")


def flush_bytes(device: Device) -> int:
    # GPUs understate their caches: an H200 with 60 MB of L2 reports 4 MB.
    wanted = 256 * 2**20 if device.kind == "gpu" else 2 * device.cache_bytes
    return min(max(wanted, 64 * 2**20), device.max_alloc_bytes // 2) // 1024 * 1024


def is_across_a_bus(device: cl.Device) -> bool:
    # Deprecated since OpenCL 2, but the only query that tells a card from a GPU in the processor.
    try:
        return kind(device) in ("gpu", "accelerator") and not device.host_unified_memory
    except cl.Error:
        return False
