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
        pairs = zip(self.global_sliders, self.local_sliders, strict=True)
        sliders = [slider for pair in pairs for slider in pair]
        last = widgets.HBox([self.device, self.pad]).add_class("clx-device")
        self.box = widgets.Box([*sliders, *self.named.values(), last]).add_class("clx-controls")

    def _size_sliders(
        self, kind: str, stops: Sequence[Sequence[int]], size: Sequence[int]
    ) -> list[Any]:
        return [
            self._watch(
                (kind, dimension),
                widgets.SelectionSlider(
                    options=_size_options(stops[dimension], value),
                    value=value,
                    description=f"{kind} {dimension}" if len(size) > 1 else f"{kind} size",
                ).add_class(f"clx-{kind}-{dimension}"),
            )
            for dimension, value in enumerate(size)
        ]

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
                self._set(slider, _size_options(stops[dimension], value), value)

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
