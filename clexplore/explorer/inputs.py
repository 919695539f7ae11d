"""The explorer's sliders, switch and pickers, and the moves that the user makes with them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ipywidgets as widgets

from clexplore.explorer.settings import Controls, Setting
from clexplore.model.device import Device
from clexplore.model.sweep import value_text

Key = tuple[str, Any]


class Inputs:
    def __init__(self, controls: Controls, on_move: Callable[[], None]) -> None:
        self._controls, self._on_move = controls, on_move
        self._moves: dict[Key, Any] = {}
        self._holders: dict[Key, Any] = {}
        self._lock = threading.Lock()
        self._own_change = threading.local()
        first = controls.first
        sizes = controls.sizes(first)
        self.global_sliders = self._size_sliders("global", sizes.global_stops, first.global_size)
        self.local_sliders = self._size_sliders("local", sizes.local_stops, first.local_size)
        self.named = {
            name: self._watch(("pick", name), _picker(name, controls.values[name], pick), "index")
            for name, pick in zip(controls.names, first.picks, strict=True)
        }
        self.pad = self._watch(
            ("pad", 0), widgets.Checkbox(first.pad, description="pad", indent=False)
        )
        self.pad.tooltip = "Round the global size up to a multiple of the local size"
        self.device = widgets.Dropdown(
            options=_device_options([first.device]), description="device"
        )
        self._watch(("device", 0), self.device)
        dimensions = range(len(first.global_size))
        sliders = [self._holders[kind, d] for d in dimensions for kind in ("global", "local")]
        last = widgets.HBox([self.device, self.pad]).add_class("clx-device")
        self.box = widgets.Box([*sliders, *self.named.values(), last]).add_class("clx-controls")

    def _size_sliders(
        self, kind: str, stops: Sequence[Sequence[int]], size: Sequence[int]
    ) -> list[Any]:
        return [self._slider(kind, d, _size_options(stops[d], n), n) for d, n in enumerate(size)]

    def _slider(self, kind: str, dimension: int, options: list[tuple[str, int]], value: int) -> Any:
        is_flat = len(self._controls.first.global_size) == 1
        description = f"{kind} {'size' if is_flat else dimension}"
        slider = widgets.SelectionSlider(options=options, value=value, description=description)
        # In a box of its own, so that replacing it does not redraw the control that has the focus.
        self._holders.setdefault((kind, dimension), widgets.Box()).children = [slider]
        return self._watch((kind, dimension), slider.add_class(f"clx-{kind}-{dimension}"))

    def _watch(self, key: Key, widget: Any, trait: str = "value") -> Any:
        def moved(change: Any) -> None:
            if getattr(self._own_change, "is_on", False):
                return
            with self._lock:
                self._moves.pop(key, None)  # So that moves apply in the order of their last change.
                self._moves[key] = change.new
            self._on_move()

        widget.observe(moved, trait)
        return widget

    def apply(self, setting: Setting) -> tuple[Setting, str]:
        """The setting after the moves since the last call, and the last `-D` or `--let` moved."""
        with self._lock:
            moves, self._moves = self._moves, {}
        picked = ""
        for (kind, which), value in moves.items():
            if kind == "pick":
                setting, picked = self._controls.picked(setting, which, value), which
            elif kind in ("global", "local"):
                size = list(getattr(setting, f"{kind}_size"))
                size[which] = value
                setting = replace(setting, **{f"{kind}_size": tuple(size)})  # type: ignore[arg-type]
            else:
                setting = replace(setting, **{kind: value})
        if picked or ("device", 0) in moves:
            self._follow(setting)
        return setting, picked

    def _follow(self, setting: Setting) -> None:
        """Move the size sliders that another control has moved, unless the user just did."""
        sizes = self._controls.sizes(setting)
        kinds = (
            ("global", self.global_sliders, sizes.global_stops, setting.global_size),
            ("local", self.local_sliders, sizes.local_stops, setting.local_size),
        )
        for kind, sliders, stops, size in kinds:
            for dimension, slider in enumerate(sliders):
                value = self._moves.get((kind, dimension), size[dimension])
                options = _size_options(stops[dimension], value)
                if options == list(slider.options):
                    self._set(slider, options, value)
                else:  # A slider that is on show does not take on new options.
                    sliders[dimension] = self._slider(kind, dimension, options, value)
                    close_all(slider)

    def offer_devices(self, devices: Sequence[Device]) -> None:
        current = self.device.value
        self._set(self.device, _device_options(list(dict.fromkeys([*devices, current]))), current)

    def _set(self, widget: Any, options: list[tuple[str, Any]], value: Any) -> None:
        self._own_change.is_on = True
        try:
            with widget.hold_sync():
                if list(widget.options) != options:
                    widget.options = options
                widget.value = value
        finally:
            self._own_change.is_on = False


def close_all(widget: Any) -> None:
    """A widget and all within it. Closing the outer one alone would leave the rest registered."""
    parts = [getattr(widget, name, None) for name in ("layout", "style")]
    for part in (*getattr(widget, "children", ()), *filter(None, parts)):
        close_all(part)
    widget.close()


def _size_options(stops: Sequence[int], value: int) -> list[tuple[str, int]]:
    return [(f"{stop:,}", stop) for stop in sorted({*stops, value})]


def _device_options(devices: Sequence[Device]) -> list[tuple[str, Device]]:
    return [(f"{d.kind_label}, {d.runtime_label}: {d.name}", d) for d in devices]


def _picker(name: str, values: Sequence[Any], index: int) -> Any:
    is_numeric = all(isinstance(value, int | float) for value in values)
    labels = [f"{value:,}" if is_numeric else value_text(value)[:40] for value in values]
    kind = widgets.SelectionSlider if is_numeric else widgets.Dropdown
    picker = kind(options=list(zip(labels, range(len(labels)), strict=True)), description=name)
    picker.index = index
    return picker.add_class(f"clx-pick-{name}")
