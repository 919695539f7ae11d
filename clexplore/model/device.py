"""An OpenCL device and its limits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from clexplore.model.errors import Explanation
from clexplore.model.presentable import Presentable

DeviceKind = Literal["gpu", "accelerator", "cpu", "simulator"]
DriverFamily = Literal["nvidia", "amd", "intel", "apple", "pocl", "rusticl", "oclgrind", "other"]
_RUNTIME_NAMES = {
    "pocl": "PoCL",
    "nvidia": "NVIDIA",
    "intel": "Intel",
    "rusticl": "Rusticl",
    "oclgrind": "Oclgrind",
}


@dataclass(frozen=True, repr=False)
class Device(Presentable):
    name: str
    kind: DeviceKind
    vendor: str
    platform: str
    family: DriverFamily
    driver: str
    version: str
    compute_units: int
    clock_mhz: int
    max_work_group_size: int
    max_work_item_sizes: tuple[int, ...]
    local_mem_bytes: int
    constant_mem_bytes: int
    global_mem_bytes: int
    max_alloc_bytes: int
    cache_bytes: int
    timer_resolution_ns: int
    address_bits: int
    non_uniform_groups: bool
    extensions: tuple[str, ...]
    max_image2d: tuple[int, ...]
    """Width and height; empty on a device without images."""
    max_image3d: tuple[int, ...]
    compute_capability: tuple[int, ...] = ()
    """NVIDIA's (major, minor)."""
    has_int64: bool = True
    """Only an embedded profile may lack 64-bit integers."""
    tick_ns: float = field(default=1.0, compare=False)
    """The unit of its events' times, measured when it is selected; 0 if they hold no times."""
    runtime: str = field(default="", compare=False)
    """Which worker reaches the device."""
    position: tuple[int, int] = (0, 0)
    """Its platform's index in that worker, and its own within the platform."""

    @property
    def is_simulator(self) -> bool:
        return self.kind == "simulator"

    @property
    def model(self) -> tuple[object, ...]:
        """The same for devices whose times may be compared."""
        return self.name, self.platform, self.driver, self.compute_units

    @property
    def kind_label(self) -> str:
        return self.kind.upper() if self.kind in ("cpu", "gpu") else self.kind

    @property
    def runtime_label(self) -> str:
        """The runtime and its version, short enough for a heading."""
        name = _RUNTIME_NAMES.get(self.family, self.platform)
        version = self.driver.removeprefix(name).strip().split("+")[0].split(" ")[0]
        return f"{name} {'.'.join(version.split('.')[:3])}"

    @property
    def label(self) -> str:
        return f"{self.name} ({self.kind_label}, {self.runtime_label})"

    def __repr__(self) -> str:
        return f"<Device {self.label}>"


class DeviceList(Presentable, list[Device]):
    """The devices found, in the order that `--device INDEX` counts them."""

    in_flags = False
    """Its report names options as flags, not as keywords."""

    def __init__(
        self,
        devices: Iterable[Device] = (),
        default: Device | None = None,
        failures: Sequence[Explanation] = (),
    ) -> None:
        super().__init__(devices)
        self.default, self.failures = default, failures
        self.problems = tuple(map(str, failures))
        """Runtimes that are installed but do not work."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        # IPython's own printer for lists would otherwise come first.
        printer.text(str(self))
