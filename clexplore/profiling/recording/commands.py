"""pyopencl's private functions that move data, and how much each call moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from clexplore.model.timing import EventKind

Given = dict[str, Any]
"""A call's arguments after the queue, by name."""


@dataclass(frozen=True)
class Command:
    kind: EventKind
    name: str
    parameters: str
    """After the queue; `_` for those that are not read."""
    size: Callable[[Given], int]
    is_optional: bool = False
    """Builds of pyopencl for OpenCL 1.2 lack it."""

    @property
    def gives_array(self) -> bool:
        """With its event, as a pair."""
        return self.kind == "map" and self.name in ("buffer", "image")

    def bind(self, args: tuple[Any, ...], keywords: Given) -> Given:
        return dict(zip(self.parameters.split(), args, strict=False)) | keywords

    def kind_for(self, given: Given) -> EventKind:
        """A copy of SVM is told by which side is the host's own array."""
        if self.name != "SVM" or self.kind != "copy":
            return self.kind
        is_host = [_is_host_array(given[side]) for side in ("src", "dst")]
        return "copy" if is_host[0] == is_host[1] else "upload" if is_host[0] else "download"

    def blocks(self, given: Given) -> bool:
        return "is_blocking" in self.parameters and bool(given.get("is_blocking", True))


def host_size(host: Any) -> int:
    return int(host.nbytes if hasattr(host, "nbytes") else memoryview(host).nbytes)


def _is_host_array(pointer: Any) -> bool:
    owner = getattr(pointer, "mem", pointer)
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    return not isinstance(owner, cl.SVMPointer)


def _host(given: Given) -> int:
    return host_size(given["hostbuf"])


def _region(given: Given) -> int:
    return int(math.prod(given["region"]))


def _pixels(image: str) -> Callable[[Given], int]:
    return lambda given: _region(given) * int(given[image].element_size)


def _copied(given: Given) -> int:
    count = given.get("byte_count")
    if count is not None and count >= 0:
        return int(count)
    return int(min(given[side].size for side in ("src", "dst") if side in given))


def _mapped(given: Given) -> int:
    return 0


_RECT = "mem hostbuf _ _ region _ _ wait_for is_blocking"
_IMAGE = "mem _ region hostbuf _ _ wait_for is_blocking"
_PLAIN = "mem hostbuf _ wait_for is_blocking"
COMMANDS = {
    "_enqueue_write_buffer": Command("upload", "buffer", _PLAIN, _host),
    "_enqueue_read_buffer": Command("download", "buffer", _PLAIN, _host),
    "_enqueue_write_buffer_rect": Command("upload", "rectangle", _RECT, _region),
    "_enqueue_read_buffer_rect": Command("download", "rectangle", _RECT, _region),
    "_enqueue_write_image": Command("upload", "image", _IMAGE, _pixels("mem")),
    "_enqueue_read_image": Command("download", "image", _IMAGE, _pixels("mem")),
    "_enqueue_copy_buffer": Command("copy", "buffer", "src dst byte_count _ _ wait_for", _copied),
    "_enqueue_copy_buffer_rect": Command(
        "copy", "rectangle", "_ _ _ _ region _ _ wait_for", _region
    ),
    "_enqueue_copy_image": Command("copy", "image", "src _ _ _ region wait_for", _pixels("src")),
    "_enqueue_copy_image_to_buffer": Command(
        "copy", "image", "src _ _ region _ wait_for", _pixels("src")
    ),
    "_enqueue_copy_buffer_to_image": Command(
        "copy", "image", "_ dest _ _ region wait_for", _pixels("dest")
    ),
    "_enqueue_fill_buffer": Command(
        "fill", "buffer", "_ _ _ size wait_for", lambda given: int(given["size"])
    ),
    "enqueue_fill_image": Command("fill", "image", "mem _ _ region wait_for", _pixels("mem")),
    # A map's size is its array's.
    "enqueue_map_buffer": Command("map", "buffer", "_ _ _ _ _ _ _ wait_for is_blocking", _mapped),
    "enqueue_map_image": Command("map", "image", "_ _ _ _ _ _ _ _ wait_for is_blocking", _mapped),
    "_enqueue_svm_memcpy": Command(
        "copy", "SVM", "is_blocking dst src wait_for byte_count", _copied, True
    ),
    "_enqueue_svm_memfill": Command("fill", "SVM", "dst _ byte_count wait_for", _copied, True),
    "_enqueue_svm_map": Command(
        "map", "SVM", "is_blocking _ dst wait_for byte_count", _copied, True
    ),
    "_enqueue_svm_unmap": Command("map", "unmap", "_ wait_for", _mapped, True),
}
ORDERING = ("_enqueue_marker_with_wait_list", "_enqueue_barrier_with_wait_list")
"""They take no time, but may hold a queue behind a user event."""
# pyopencl's allocators migrate each new buffer, only to make the driver allocate it.
IGNORED = (
    "_enqueue_marker",
    "_enqueue_barrier",
    "_enqueue_wait_for_events",
    "enqueue_migrate_mem_objects",
)
