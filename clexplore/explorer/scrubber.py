"""The slider and the play button that move through the steps of a loop or a pipeline."""

import threading
from collections.abc import Callable

import ipywidgets as widgets


class Scrubber:
    """The kernel sets the pace of play, so that no frame is skipped because it came late."""

    def __init__(self, on_step: Callable[[int | None], None], on_play: Callable[[], None]) -> None:
        """`on_step` gets None for the last step, wherever another choice may put that."""
        self._own_change = threading.local()
        self.play = widgets.Button(description="Play", icon="play").add_class("clx-play")
        self.slider = widgets.IntSlider(max=1, description="step", readout_format=",d")
        self.slider.add_class("clx-step")
        self.box = widgets.HBox([self.play, self.slider]).add_class("clx-scrubber")

        def moved(change: dict[str, int]) -> None:
            if not getattr(self._own_change, "is_on", False):
                on_step(None if change["new"] == self.slider.max else change["new"])

        self.slider.observe(moved, "value")
        self.play.on_click(lambda _: on_play())

    def follow(self, step: int | None, count: int, is_playing: bool) -> None:
        """With no step, the choice has not run to its end."""
        self._own_change.is_on = True
        try:
            with self.slider.hold_sync():
                self.slider.disabled = self.play.disabled = step is None or count < 2
                if step is not None:
                    self.slider.max, self.slider.value = max(count - 1, 1), step
        finally:
            self._own_change.is_on = False
        with self.play.hold_sync():
            self.play.description = "Pause" if is_playing else "Play"
            self.play.icon = self.play.description.lower()
