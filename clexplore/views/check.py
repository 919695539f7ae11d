"""What a check found: each fault with a picture of who is involved, and how much was checked."""

import math
from collections.abc import Iterator
from functools import partial

from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.check import Check, Coverage, Fault
from clexplore.model.findings import Finding
from clexplore.model.ndrange import Shape
from clexplore.model.spelling import spell
from clexplore.views import svg
from clexplore.views.blocks import Block, Facts, Listing, Message, Picture, Tone

_WIDTH, _PANEL, _TALLEST, _MARGIN = 660, 270, 96, 34
_IN_AN_ERROR = 3
_MOST_CELLS = (64, 32)
_OUTPUTS = {
    "close": "the checked copy's equal the kernel's own, but for rounding",
    "unsteady": "the checked copy's differ from the kernel's own, as atomics, padding or rounding "
    "allow",
}
_ROLE_COLOURS = {"reads": svg.SKY, "reads and writes": svg.PURPLE, "waits there": svg.SKY}


def blocks(check: Check) -> Iterator[Block]:
    yield from messages(check)
    yield from conclusion(check)


def conclusion(check: Check) -> Iterator[Block]:
    """How far it looked, and that it found nothing if so."""
    if not check.faults:
        yield _clean_message(check)
    if (check.faults or not check.is_replay) and (lines := list(_facts(check))):
        yield Facts(lines)


def messages(check: Check) -> Iterator[Message]:
    for fault in check.faults:
        pictures = [Picture(partial(picture, check, fault))] if fault.groups else []
        yield finding_message(fault.finding, *pictures)


def finding_message(finding: Finding, *pictures: Block) -> Message:
    tone: Tone = "warn" if finding.is_advice or finding.kind == "not-checked" else "bad"
    listing = [Listing(finding.excerpts)] if finding.excerpts else []
    return Message(tone, finding.message, finding.remedy, [*listing, *pictures])


def error_lines(replay: Check | None) -> Iterator[str]:
    """What a replay adds to the message of a crash."""
    for finding in replay.findings[:_IN_AN_ERROR] if replay else ():
        yield f"A replay shows: {finding.message}"
        yield from (line for excerpt in finding.excerpts for line in excerpt.listing())
        yield finding.remedy
    if replay and not replay.faults:
        extent = _extent(replay, replay.coverage[0])
        yield f"A replay found no cause in {extent}."


def _clean_message(check: Check) -> Message:
    if check.is_replay:
        text = "replay with the checker found no fault."
        if check.is_complete:
            return Message("note", f"A {text}")
        return Message("note", f"A partial {text} {spell('check')} allows more time.")
    if check.is_complete:
        where = "on the device" if "device" in check.checkers else "in the simulator"
        return Message("good", f"Every work-item was checked {where}, with no fault found.")
    return Message(
        "warn",
        "This check is partial: it found no fault in the groups that it ran, and says nothing "
        "of the others.",
        f"For a complete check, use a smaller problem, or a larger {spell('budget')}.",
    )


def badge(check: Check) -> tuple[str, Tone]:
    """For a check that found nothing."""
    return ("no fault found", "good") if check.is_complete else ("partly checked", "warn")


def _facts(check: Check) -> Iterator[tuple[str, str]]:
    """One line for each different extent of coverage."""
    if not any(each.groups for each in check.coverage) and not check.found_fault:
        return
    subjects: dict[str, list[str]] = {}
    for each in check.coverage:
        subjects.setdefault(_extent(check, each), []).append(each.subject)
    label = "Replayed" if check.is_replay else "Checked"
    for extent, alike in subjects.items():
        yield label, f"{'; '.join(alike)}: {extent}"
        label = ""
    if check.outputs in _OUTPUTS:
        yield "Results", _OUTPUTS[check.outputs]
    yield "Took", wording.duration(check.seconds * 1e9)


def _extent(check: Check, coverage: Coverage) -> str:
    total, done = check.total_groups, coverage.groups
    if done == total:
        return "the one group" if total == 1 else f"all {total:,} groups"
    limit = "" if check.is_replay and done else f", as {coverage.limit}"
    if not done:
        return f"not {'looked for' if coverage.is_extra else 'finished'}{limit}"
    share = wording.significant(100 * done / total)
    return f"{done:,} of {wording.count(total, 'group')} ({share}%){limit}"


def picture(check: Check, fault: Fault) -> Markup:
    """The launch's groups, and beside them the work-items of the first faulty group."""
    drawing = svg.Drawing(_WIDTH, 0, "Which work-items are involved")
    bottom = _draw_groups(drawing, check, fault)
    if fault.roles:
        bottom = max(bottom, _draw_items(drawing, check, fault))
    drawing.height = bottom + 8
    return drawing.markup()


class _Grid:
    """Ids as cells. One dimension wraps into rows, planes stack, and many ids may share a cell."""

    def __init__(self, drawing: svg.Drawing, left: float, sizes: Shape, wrap: int = 0) -> None:
        self._drawing, self._left, self._sizes = drawing, left + _MARGIN, sizes
        self._wrap = wrap if len(sizes) == 1 and sizes[0] > wrap else 0
        self._full = (sizes[0], math.prod(sizes[1:]))
        if self._wrap:
            self._full = (wrap, -(-sizes[0] // wrap))
        self.columns, self.rows = map(min, self._full, _MOST_CELLS)
        self._across = min(_PANEL / self.columns, 18.0)
        self._down = min(_TALLEST / self.rows, 16.0 if self.rows == 1 else self._across)
        if self.rows > 1 and self.columns * self._down > 80:
            self._across = self._down
        self.top = 20.0
        self.bottom = self.top + self.rows * self._down

    def cell_of(self, index: Shape) -> tuple[int, int]:
        row = sum(i * math.prod(self._sizes[1:d]) for d, i in enumerate(index) if d)
        row, column = divmod(index[0], self._wrap) if self._wrap else (row, index[0])
        return column * self.columns // self._full[0], row * self.rows // self._full[1]

    def paint(self, colours: dict[tuple[int, int], tuple[str, float]]) -> None:
        gap = 1.0 if min(self._across, self._down) >= 5 else 0.5
        last = self.cell_of(tuple(size - 1 for size in self._sizes))
        for row in range(self.rows):
            for column in range(last[0] + 1 if row == last[1] else self.columns):
                fill, opacity = colours.get((column, row), (svg.INK, 0.13))
                x, y = self._left + column * self._across, self.top + row * self._down
                self._drawing.rect(
                    x, y, self._across - gap, self._down - gap, fill, opacity=opacity
                )

    def label(self, title: str, noun: str) -> None:
        text = partial(self._drawing.text, opacity=0.75)
        right, below = self._left + self.columns * self._across, self.bottom + 7
        self._drawing.text(self._left, 7, title, font_weight=600)
        end, axis = f"{self._full[0] - 1:,}", f"{noun} 0" if len(self._sizes) > 1 else noun
        if right - self._left > 110:
            text(self._left, below, "0")
            text(right, below, end, "end")
            axis += f", in rows of {self._wrap}" if self._wrap else ""
            text((self._left + right) / 2, below, axis, "middle")
        else:
            text(self._left, below, f"{axis}: 0 to {end}")
        if self.rows > 1:
            text(self._left - 4, self.top + 4, "0", "end")
        if self.bottom - self.top > 20 and self.rows > 1:
            last = (self._full[1] - 1) * (self._wrap or 1)
            text(self._left - 4, self.bottom - 4, svg.short_count(last), "end")
        if self.bottom - self.top > 60 and not self._wrap:
            x, y = self._left - 10, (self.top + self.bottom) / 2
            down = "id 1" if len(self._sizes) == 2 else "id 1, 2"
            text(x, y, down, "middle", transform=f"rotate(-90 {x} {y})")

    def legend(self, entries: list[tuple[str, str, float]]) -> float:
        x, y = self._left, self.bottom + 24
        for label, colour, opacity in entries:
            self._drawing.rect(x, y - 4, 9, 9, colour, rx=2, opacity=opacity)
            self._drawing.text(x + 13, y, label, opacity=0.85)
            x += 22 + 0.9 * svg.CHARACTER_WIDTH * len(label)
        return y


def _draw_groups(drawing: svg.Drawing, check: Check, fault: Fault) -> float:
    grid = _Grid(drawing, 0, check.ndrange.num_groups or (1,))
    is_whole = check.coverage[0].groups == check.total_groups
    everywhere = [(c, r) for c in range(grid.columns) for r in range(grid.rows)]
    ran = everywhere if is_whole else map(grid.cell_of, check.simulated)
    colours = dict.fromkeys(ran, (svg.BLUE, 0.45))
    colours |= dict.fromkeys(map(grid.cell_of, fault.groups), (svg.RED, 1.0))
    grid.paint(colours)
    grid.label("Groups of the launch", "group id")
    entries = [("at fault", svg.RED, 1.0), ("checked", svg.BLUE, 0.45)]
    entries = [entry for entry in entries if entry[1:] in colours.values()]
    return grid.legend([*entries, *([] if is_whole else [("not checked", svg.INK, 0.13)])])


def _draw_items(drawing: svg.Drawing, check: Check, fault: Fault) -> float:
    sizes = check.ndrange.local_size or (1,)
    grid = _Grid(drawing, _WIDTH / 2, sizes, wrap=32 if sizes[0] <= 512 else 64)
    colours: dict[tuple[int, int], tuple[str, float]] = {}
    entries = []
    for role in fault.roles:
        colour = _ROLE_COLOURS.get(role.label, svg.RED)
        colours |= dict.fromkeys(map(grid.cell_of, role.local_ids), (colour, 1.0))
        entries.append((f"{role.label} ({len(role.local_ids):,})", colour, 1.0))
    grid.paint(colours)
    # One that only reads in the race may well write elsewhere.
    title = "Roles in the race, in" if fault.finding.kind == "data-race" else "Work-items of"
    grid.label(f"{title} group {fault.groups[0]}", "local id")
    return grid.legend(entries)
