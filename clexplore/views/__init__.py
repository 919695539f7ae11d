"""Text, HTML and pictures of results. Views only draw the data that they are given.

Each kind of result is turned into `blocks` once; `render` writes those as HTML or as text.
"""

from importlib import import_module
from typing import Any

from clexplore.model.comparison import Comparison
from clexplore.model.device import Device, DeviceList
from clexplore.model.run import Run
from clexplore.model.spelling import spelled
from clexplore.model.sweep import Sweep
from clexplore.views import comparison, devices, render, run, signature, sweep
from clexplore.views.blocks import Block

_REPORTS: dict[type, Any] = {
    Run: run.report,
    Sweep: sweep.report,
    Comparison: comparison.report,
    Device: devices.one,
    DeviceList: devices.listing,
    signature.Built: signature.report,
}
# What results' methods call through `model.presentable`; each loads a library of its own.
_ON_DEMAND = {
    "script": "scripts",
    "figure": "figures",
    **dict.fromkeys(["chrome_trace", "csv_text", "data_frame", "header"], "export"),
}


def report(result: Any) -> list[Block]:
    """What lives above the views, as the labs do, gives its own `blocks()`."""
    with spelled(getattr(result, "in_flags", True)):
        return list(_REPORTS[type(result)](result) if type(result) in _REPORTS else result.blocks())


def text(result: object) -> str:
    return render.text(report(result))


def page(result: object) -> str:
    return render.page(report(result))


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(name)
    return getattr(import_module(f"clexplore.views.{_ON_DEMAND[name]}"), name)
