"""A pyopencl context in the caller's own process, for programs that use pyopencl directly."""

import os

import pyopencl as cl

from clexplore.engine import discovery, runtimes
from clexplore.engine.worker.devices import list_devices
from clexplore.model.errors import DeviceError

_VARIABLE = "OCL_ICD_FILENAMES"


def context(device: discovery.Selector = None) -> cl.Context:
    """A `pyopencl.Context` on the device that a cell would use.

    It also reaches the runtime of the `cpu` extra, which `create_some_context` does not find.
    """
    wanted = discovery.select(device)
    before = os.environ.get(_VARIABLE)
    library = (runtimes.environment(wanted.runtime) or {}).get(_VARIABLE)
    try:
        if library:
            os.environ[_VARIABLE] = os.pathsep.join(filter(None, [before, library]))
        seen = list_devices()
    finally:
        if library:
            del os.environ[_VARIABLE]
        if before is not None:
            os.environ[_VARIABLE] = before
    for each in seen:
        if discovery.identity(each) == discovery.identity(wanted):
            platform, place = each.position
            return cl.Context([cl.get_platforms()[platform].get_devices()[place]])
    raise DeviceError(
        f"pyopencl in this process does not see {wanted.label}.",
        "It looks for drivers only once. Restart Python, and call clexplore.context() before "
        "anything else of pyopencl's.",
    )
