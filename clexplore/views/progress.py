"""Progress bars, for a terminal and for a notebook."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from clexplore.model.progress import Progress
from clexplore.views import render
from clexplore.views.blocks import Gauge, Gauges

# Work that ends sooner than this shows no bar at all.
_DELAY_S = 0.5
_REFRESH_S = 0.2


@contextlib.contextmanager
def _ticking(draw: Callable[[int, int, str, float], None]) -> Iterator[Progress]:
    """Draws from a thread, so that a step with nothing to count, such as a build, shows too."""
    latest, started, is_over = (0, 0, "compiling"), time.monotonic(), threading.Event()

    def progress(done: int, total: int, activity: str) -> None:
        nonlocal latest
        latest = done, total, activity

    def tick() -> None:
        pause = _DELAY_S
        while not is_over.wait(pause):
            draw(*latest, time.monotonic() - started)
            pause = _REFRESH_S

    # The notebook finds the cell that an output belongs to in the context.
    ticker = threading.Thread(target=contextvars.copy_context().run, args=(tick,), daemon=True)
    ticker.start()
    try:
        yield progress
    finally:
        is_over.set()
        ticker.join()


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

    with tqdm(total=1, delay=_DELAY_S, leave=False, disable=None, miniters=0) as bar:

        def draw(done: int, total: int, activity: str, seconds: float) -> None:
            counted = " {bar} {n_fmt}/{total_fmt}" if total else ""
            bar.total, bar.bar_format = total or 1, f"{{desc}}{counted} {{elapsed}}"
            bar.desc = activity
            bar.update(done - bar.n)

        with _ticking(draw) as progress:
            yield progress


@contextlib.contextmanager
def notebook_progress() -> Iterator[Progress]:
    """A bar in the cell's output, which is gone afterwards. Other output stays."""
    from IPython.display import display

    handle: Any = None
    shown = None

    def draw(done: int, total: int, activity: str, seconds: float) -> None:
        nonlocal handle, shown
        reading = f"{done:,} of {total:,}" if total else f"{seconds:.0f} s"
        gauge = Gauge(activity, reading, done / total if total else 0, remark="Interrupt stops it.")
        if gauge == shown:
            return
        bundle = {"text/html": render.page([Gauges([gauge])]), "text/plain": activity}
        if handle is None:
            handle = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        else:
            handle.update(bundle, raw=True)
        shown = gauge

    try:
        with _ticking(draw) as progress:
            yield progress
    finally:
        if handle is not None:
            handle.update({"text/html": "", "text/plain": ""}, raw=True)
