"""An OpenCL kernel explorer for Jupyter. Start with `%load_ext clexplore`, or with `Kernel`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clexplore.model.errors import (
    ArgumentError,
    BuildError,
    DeviceError,
    Error,
    KernelFault,
    KernelTimeout,
    LaunchError,
    OptionError,
)

if TYPE_CHECKING:
    from clexplore.decorator import Pipeline, pipeline
    from clexplore.engine.contexts import context
    from clexplore.engine.discovery import devices
    from clexplore.evaluation.compare import compare
    from clexplore.kernel import Kernel
    from clexplore.model.device import Device
    from clexplore.model.findings import Finding
    from clexplore.model.run import Run
    from clexplore.model.sweep import Sweep
    from clexplore.pipelines.arrays import DeviceArray, empty, queue, to_device, zeros, zeros_like
    from clexplore.profiling.result import Profile, profile
    from clexplore.storage.results import load

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BuildError",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Error",
    "Finding",
    "Kernel",
    "KernelFault",
    "KernelTimeout",
    "LaunchError",
    "OptionError",
    "Pipeline",
    "Profile",
    "Run",
    "Sweep",
    "compare",
    "context",
    "devices",
    "empty",
    "load",
    "pipeline",
    "profile",
    "queue",
    "to_device",
    "zeros",
    "zeros_like",
]

# Imported on first use, so that loading the extension and starting a worker stay quick.
_LAZY = {
    **dict.fromkeys(["Pipeline", "pipeline"], "decorator"),
    **dict.fromkeys(
        ["DeviceArray", "empty", "queue", "to_device", "zeros", "zeros_like"], "pipelines.arrays"
    ),
    "Device": "model.device",
    "Finding": "model.findings",
    "Kernel": "kernel",
    "Profile": "profiling.result",
    "Run": "model.run",
    "Sweep": "model.sweep",
    "compare": "evaluation.compare",
    "context": "engine.contexts",
    "devices": "engine.discovery",
    "load": "storage.results",
    "profile": "profiling.result",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'clexplore' has no attribute {name!r}")
    return getattr(import_module(f"clexplore.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """Register the magics; `%load_ext clexplore` calls this."""
    import_module("clexplore.magics").register(shell)
