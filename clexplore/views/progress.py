"""Progress bars, for a terminal and for a notebook."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from clexplore.model.progress import Progress
from clexplore.views import render
from clexplore.views.blocks import Gauge, Gauges

# Work that ends sooner than this shows no bar at all.
_DELAY_S = 0.5
_REFRESH_S = 0.2


@contextlib.contextmanager
def terminal_progress(wanted: bool | Progress) -> Iterator[Progress | None]:
    """A bar on stderr for True; a caller's own function is passed through."""
    if not isinstance(wanted, bool):
        yield wanted
        return
    if not wanted:
        yield None
        return
    from tqdm import tqdm

    layout = "{desc} {bar} {n_fmt}/{total_fmt} {elapsed}"
    with tqdm(total=1, delay=_DELAY_S, leave=False, disable=None, bar_format=layout) as bar:

        def progress(done: int, total: int, activity: str) -> None:
            bar.total = total
            bar.set_description_str(activity, refresh=False)
            bar.update(done - bar.n)

        yield progress


@contextlib.contextmanager
def notebook_progress() -> Iterator[Progress]:
    """A bar in the cell's output, which is gone afterwards."""
    from IPython.display import clear_output, display

    handle: Any = None
    due = time.monotonic() + _DELAY_S
    shown = ""

    def progress(done: int, total: int, activity: str) -> None:
        nonlocal handle, due, shown
        if time.monotonic() < due and (handle is None or activity == shown):
            return
        due, shown = time.monotonic() + _REFRESH_S, activity
        remark = "Interrupt stops it."
        gauge = Gauge(activity, f"{done:,} of {total:,}", done / max(total, 1), remark=remark)
        bundle = {"text/html": render.page([Gauges([gauge])]), "text/plain": activity}
        if handle is None:
            handle = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        else:
            handle.update(bundle, raw=True)

    try:
        yield progress
    finally:
        if handle is not None:
            clear_output()  # type: ignore[no-untyped-call]
