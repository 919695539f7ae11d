"""The table of the views of `--inspect`. Reports, the explorer's tabs and the option come from it.

A view is a field here, and two modules of its name: `analysis.inspection.NAME.measure(subject)`
gives its data, and `views.inspection.NAME.blocks(run, data)` draws that.
"""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clexplore.model.inspection import Code, Roofline, Timeline, Traffic
    from clexplore.model.lines import Lines


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inspected:
    """None stands for a view that was not asked for."""

    timeline: "Timeline | None" = None
    traffic: "Traffic | None" = None
    lines: "Lines | None" = None
    roofline: "Roofline | None" = None
    code: "Code | None" = None


INSPECTIONS = tuple(field.name for field in fields(Inspected))
