"""The views of `--inspect`, and the advice that follows from them."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, get_type_hints

from clexplore.analysis.inspection import advice
from clexplore.analysis.inspection.launches import Subject, Unavailable
from clexplore.analysis.inspection.removed import removed_work
from clexplore.model import wording
from clexplore.model.errors import Error
from clexplore.model.launch import Launch
from clexplore.model.legality import with_local_size
from clexplore.model.run import Run
from clexplore.model.spelling import spell

_BY_GROUPS = ("timeline", "lines", "traffic")

# The explorer asks for one view at a time, and some of what is measured serves several.
_measured: "weakref.WeakKeyDictionary[Launch, dict[str, Any]]" = weakref.WeakKeyDictionary()


def inspect(run: Run, views: Sequence[str]) -> Run:
    """The run with these views added to those that it has, and its advice brought up to date."""
    launch = run.launch
    assert launch, "a loaded result has no kernel to run"
    known = _measured.setdefault(launch, {})

    def view(name: str) -> Any:
        if name not in known:
            sized = with_local_size(launch)
            known[name] = _measure(name, Subject(run, sized, view))
            if sized is not launch and name in _BY_GROUPS:
                known[name] = replace(known[name], notes=(*known[name].notes, _guess(sized)))
        return known[name]

    inspected = replace(run, **{name: getattr(run, name) or view(name) for name in views})
    if "removed work" not in known:
        known["removed work"] = removed_work(run, launch)
    others = [finding for finding in run.findings if finding.kind not in advice.KINDS]
    findings = (*others, *filter(None, [known["removed work"]]), *advice.advise(inspected))
    return replace(inspected, findings=findings)


def _guess(launch: Launch) -> str:
    return (
        "The runtime picked the group size and does not report it. This view uses groups of "
        f"{wording.shape(launch.ndrange.local_size or ())}; give {spell('local_size')} to be sure."
    )


def _measure(name: str, subject: Subject) -> Any:
    measure = import_module(f"{__name__}.{name}").measure
    try:
        return measure(subject)
    except Unavailable as why:
        reason = str(why)
    except Error as error:
        reason = f"Measuring failed: {error.gist}."
    except OSError as error:
        reason = f"Measuring failed: {error.strerror}."
    return get_type_hints(measure)["return"](unavailable=reason)
