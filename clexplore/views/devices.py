"""Devices and their limits."""

from collections.abc import Iterator

from clexplore.engine.runtimes import runtime_install_lines
from clexplore.model import wording
from clexplore.model.device import Device, DeviceList
from clexplore.model.spelling import spell
from clexplore.views.blocks import Block, Facts, Header, Message, Preformatted, Table


def limits(device: Device) -> dict[str, str]:
    def has(extension: str) -> str:
        return "yes" if extension in device.extensions else "no"

    return {
        "kind": "simulator: it finds faults, and has no speed"
        if device.is_simulator
        else device.kind_label,
        "runtime": f"{device.runtime_label}, {device.version}",
        "compute units": f"{device.compute_units:,}",
        "largest work-group": f"{device.max_work_group_size:,}",
        "in each dimension": wording.shape(device.max_work_item_sizes),
        "local memory": wording.byte_size(device.local_mem_bytes),
        "constant memory": wording.byte_size(device.constant_mem_bytes),
        "global memory": wording.byte_size(device.global_mem_bytes),
        "largest allocation": wording.byte_size(device.max_alloc_bytes),
        "timer resolution": wording.duration(device.timer_resolution_ns),
        "double, half": f"{has('cl_khr_fp64')}, {has('cl_khr_fp16')}",
        "largest 2-D image": wording.shape(device.max_image2d) or "no images",
    }


def one(device: Device) -> Iterator[Block]:
    yield Header(device.name, device.vendor)
    yield Facts(list(limits(device).items()))


def listing(devices: DeviceList) -> Iterator[Block]:
    default = "%cldevice" if devices.in_flags else "CLEXPLORE_DEVICE"
    yield Header("OpenCL devices", f"choose one with {spell('device')} or {default}")
    if devices:
        columns = [limits(device) for device in devices]
        names = [
            f"{index}: {device.name}{' (default)' if device == devices.default else ''}"
            for index, device in enumerate(devices)
        ]
        yield Table(["", *names], [[key, *(c[key] for c in columns)] for key in columns[0]])
    else:
        lines = Preformatted("\n".join(runtime_install_lines()))
        yield Message("bad", "No OpenCL device was found. Install a runtime:", details=[lines])
    yield from (Message("warn", problem) for problem in devices.problems)
