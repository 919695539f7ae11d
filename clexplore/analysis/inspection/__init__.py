"""The views of `--inspect`, and the advice that follows from them."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from clexplore.analysis.inspection import advice, code, roofline, timeline, traffic
from clexplore.analysis.inspection.launches import Unavailable, reason
from clexplore.analysis.inspection.removed import removed_work
from clexplore.engine import runtimes
from clexplore.model import wording
from clexplore.model.errors import Error, OptionError
from clexplore.model.findings import Finding
from clexplore.model.inspection import Code, Roofline, Timeline, Traffic
from clexplore.model.launch import Launch
from clexplore.model.run import Run

_DATA = {"timeline": Timeline, "traffic": Traffic, "roofline": Roofline, "code": Code}

# The explorer asks for one view at a time, and these serve several.
_traffic: "weakref.WeakKeyDictionary[Launch, Traffic]" = weakref.WeakKeyDictionary()
_removed: "weakref.WeakKeyDictionary[Launch, Finding | None]" = weakref.WeakKeyDictionary()


def inspect(run: Run, views: Sequence[str]) -> Run:
    """The run with these views added to those that it has, and its advice brought up to date."""
    for name in views:
        if name not in _DATA:
            raise OptionError(f"there is no view {name!r}.{wording.did_you_mean(name, _DATA)}")
    missing = [name for name in views if getattr(run, name) is None]
    launch = run.launch
    if launch is None:
        why = "A saved result holds no kernel to run. Save it from a run with --inspect."
        absent: dict[str, Any] = {name: _DATA[name](why) for name in missing}
        return replace(run, **absent)

    def counted() -> Traffic:
        found = run.traffic or _traffic.get(launch)
        found = found or _attempt("traffic", lambda: traffic.count(launch))
        return _traffic.setdefault(launch, found)

    makers: dict[str, Callable[[], Any]] = {
        "timeline": lambda: timeline.record(run, launch),
        "traffic": counted,
        "roofline": lambda: roofline.place(run, launch, counted),
        "code": lambda: code.examine(run, launch),
    }
    with runtimes.device_lock:
        inspected = replace(run, **{name: _attempt(name, makers[name]) for name in missing})
        if launch not in _removed:
            _removed[launch] = removed_work(run, launch)
    others = [finding for finding in run.findings if finding.kind not in advice.KINDS]
    findings = (*others, *filter(None, [_removed[launch]]), *advice.advise(inspected))
    return replace(inspected, findings=findings)


def _attempt(name: str, make: Callable[[], Any]) -> Any:
    try:
        return make()
    except Unavailable as why:
        return _DATA[name](str(why))
    except Error as error:
        return _DATA[name](f"Measuring failed: {reason(error)}")
    except OSError as error:
        return _DATA[name](f"Measuring failed: {error.strerror}.")
