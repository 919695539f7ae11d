"""Describes the devices that this process can see."""

from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from clexplore.engine.worker import quirks
from clexplore.engine.worker.timers import Timer, calibrate
from clexplore.model.device import Device
from clexplore.model.types import Array

_PIN_FROM_BYTES = 2**16


def list_platforms() -> list[cl.Platform]:
    try:
        return list(cl.get_platforms())
    except cl.Error:  # The loader's way to say that there are none.
        return []


def list_devices() -> list[Device]:
    found = []
    for platform_index, platform in enumerate(list_platforms()):
        try:
            devices = platform.get_devices()
        except cl.Error:
            continue
        found += [describe(device, (platform_index, i)) for i, device in enumerate(devices)]
    return found


def describe(device: cl.Device, position: tuple[int, int]) -> Device:
    extensions = tuple(device.extensions.split())
    images = device.image_support
    capability: tuple[int, ...] = ()
    if "cl_nv_device_attribute_query" in extensions:
        capability = (device.compute_capability_major_nv, device.compute_capability_minor_nv)
    return Device(
        name=" ".join(device.name.split()),
        kind=quirks.kind(device),
        vendor=device.vendor.strip(),
        platform=device.platform.name.strip(),
        family=quirks.family(device.platform),
        driver=device.driver_version.strip(),
        version=" ".join(device.version.split()[:2]),
        compute_units=device.max_compute_units,
        clock_mhz=device.max_clock_frequency,
        max_work_group_size=device.max_work_group_size,
        max_work_item_sizes=tuple(device.max_work_item_sizes),
        local_mem_bytes=device.local_mem_size,
        constant_mem_bytes=device.max_constant_buffer_size,
        global_mem_bytes=device.global_mem_size,
        max_alloc_bytes=device.max_mem_alloc_size,
        cache_bytes=device.global_mem_cache_size,
        timer_resolution_ns=max(device.profiling_timer_resolution, 1),
        address_bits=device.address_bits,
        non_uniform_groups=quirks.non_uniform_groups(device),
        extensions=extensions,
        max_image2d=(device.image2d_max_width, device.image2d_max_height) if images else (),
        max_image3d=(device.image3d_max_width, device.image3d_max_height, device.image3d_max_depth)
        if images
        else (),
        compute_capability=capability,
        has_int64=device.profile.strip() == "FULL_PROFILE" or "cles_khr_int64" in extensions,
        position=position,
    )


class Connection:
    """A context and its profiling queues on one device."""

    def __init__(self, position: tuple[int, int]) -> None:
        self.handle = cl.get_platforms()[position[0]].get_devices()[position[1]]
        self.device = describe(self.handle, position)
        self.context = cl.Context([self.handle])
        self._queues: dict[int, cl.CommandQueue] = {}

    @cached_property
    def timer(self) -> Timer:
        return Timer(calibrate(self.context, self.handle))

    def host_array(self, nbytes: int) -> Array:
        """For many transfers. A GPU reaches pinned memory far faster, and while it computes."""
        if self.device.kind in ("cpu", "simulator") or nbytes < _PIN_FROM_BYTES:
            return np.empty(nbytes, np.uint8)
        buffer = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        map_buffer: Any = cl.enqueue_map_buffer  # Its type stub leaves out the event.
        array: Array = map_buffer(self.queue(), buffer, flags, 0, (nbytes,), np.uint8)[0]
        return array

    def queue(self, number: int = 0) -> cl.CommandQueue:
        if number not in self._queues:
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._queues[number] = cl.CommandQueue(self.context, properties=profiling)
        return self._queues[number]
