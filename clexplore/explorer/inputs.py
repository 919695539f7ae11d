"""The explorer's sliders, switch and pickers, and the moves that the user makes with them."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets as widgets

from clexplore.explorer.choices import typed_whole_number
from clexplore.explorer.settings import Controls, Key, Moves, Setting
from clexplore.model.device import Device
from clexplore.model.errors import OptionError

Options = list[tuple[str, Any]]


class Inputs:
    def __init__(self, controls: Controls, on_move: Callable[[Moves], None]) -> None:
        self._controls, self._on_move = controls, on_move
        self._own_change = threading.local()
        self._last_moved: Key | None = None
        first = controls.first
        dimensions = range(len(first.global_size))
        keys: list[Key] = [(kind, d) for d in dimensions for kind in ("global", "local")]
        keys += [("pick", name) for name in controls.names]
        # Each has a box of its own, so that replacing it does not redraw the one with the focus.
        self._holders = {key: widgets.Box() for key in keys}
        self.follow(first, with_stops=True)
        self.pad = self._watch(
            ("pad", 0), widgets.Checkbox(first.pad, description="pad", indent=False)
        )
        self.pad.tooltip = "Round the global size up to a multiple of the local size"
        self.device = widgets.Dropdown(
            options=_device_options([first.device]), description="device"
        )
        self._watch(("device", 0), self.device)
        last = widgets.HBox([self.device, self.pad] if first.global_size else [self.device])
        parts = [*self._holders.values(), last.add_class("clx-device")]
        self.box = widgets.Box(parts).add_class("clx-controls")

    def _of_kind(self, wanted: str) -> dict[Any, Any]:
        return {w: box.children[0] for (kind, w), box in self._holders.items() if kind == wanted}

    @property
    def global_sliders(self) -> list[Any]:
        return list(self._of_kind("global").values())

    @property
    def local_sliders(self) -> list[Any]:
        return list(self._of_kind("local").values())

    @property
    def named(self) -> dict[str, Any]:
        return self._of_kind("pick")

    def stamp(self, setting: Setting) -> str:
        """What the controls read at a setting. The page's script holds each panel to that."""
        labels = [label_of(self._controls, key, self._value(setting, key)) for key in self._holders]
        labels.append(_device_options([setting.device])[0][0])
        if setting.global_size:
            labels.append("true" if setting.pad else "false")
        return "".join("|".join(labels).split())

    def read(self, texts: Mapping[str, str]) -> Moves:
        """Numbers that were typed, or the labels of a point that was clicked, by `control_name`."""
        moves, self._last_moved = {}, None
        for key in self._holders:
            if (text := texts.get(control_name(key))) is None:
                continue
            if key[0] == "pick":
                moves[key] = self._controls.choices[key[1]].index_of(text)
                continue
            moves[key] = size = typed_whole_number(text)
            if size < 1:
                raise OptionError(f"a {key[0]} size must be 1 or more, not {size:,}.")
            if size not in dict(self._holders[key].children[0].options).values():
                self._controls.typed[key] |= {size}
        return moves

    def follow(self, setting: Setting, with_stops: bool = False) -> None:
        """Put the controls where the setting has them. New stops cost a redraw, and can wait."""
        for key, holder in self._holders.items():
            value, control = self._value(setting, key), next(iter(holder.children), None)
            options = shown = list(control.options) if control else []
            if with_stops or value not in dict(shown).values():
                options = self._options(setting, key)
            if key == self._last_moved and set(options) <= set(shown):
                options = shown  # It may be under the user's hand.
            if control and len(options) == len(shown):
                self._set(control, options, value)
            else:  # A slider that is on show does not take on another number of stops.
                holder.children = [self._control(key, options, value)]
                if control:
                    close_all(control)

    def offer_devices(self, devices: Sequence[Device]) -> None:
        current = self.device.value
        self._set(self.device, _device_options(list(dict.fromkeys([*devices, current]))), current)

    def _value(self, setting: Setting, key: Key) -> int:
        kind, which = key
        if kind == "pick":
            return setting.picks[self._controls.names.index(which)]
        return int(setting.size(kind)[which])

    def _options(self, setting: Setting, key: Key) -> Options:
        controls = self._controls
        values = (
            controls.choices[key[1]].order if key[0] == "pick" else controls.stops(setting, key)
        )
        return [(label_of(controls, key, value), value) for value in values]

    def _control(self, key: Key, options: Options, value: int) -> Any:
        (kind, which), make = key, widgets.SelectionSlider
        if kind == "pick":
            description = which
            if not self._controls.choices[which].are_numbers:
                make = widgets.Dropdown
        else:
            description = (
                f"{kind} {'size' if len(self._controls.first.global_size) == 1 else which}"
            )
        control = make(options=options, value=value, description=description)
        return self._watch(key, control.add_class(f"clx-{control_name(key)}"))

    def _watch(self, key: Key, widget: Any) -> Any:
        def moved(change: Any) -> None:
            if not getattr(self._own_change, "is_on", False):
                self._last_moved = key
                self._on_move({key: change.new})

        widget.observe(moved, "value")
        return widget

    def _set(self, widget: Any, options: Options, value: Any) -> None:
        self._own_change.is_on = True
        try:
            with widget.hold_sync():
                if list(widget.options) != options:
                    widget.options = options
                widget.value = value
        finally:
            self._own_change.is_on = False


def control_name(key: Key) -> str:
    """As the page's script knows it."""
    return "{}-{}".format(*key)


def label_of(controls: Controls, key: Key, value: int) -> str:
    return controls.choices[key[1]].labels[value] if key[0] == "pick" else f"{value:,}"


def close_all(widget: Any) -> None:
    """A widget and all within it. Closing the outer one alone would leave the rest registered."""
    parts = [getattr(widget, name, None) for name in ("layout", "style")]
    for part in (*getattr(widget, "children", ()), *filter(None, parts)):
        close_all(part)
    widget.close()


def _device_options(devices: Sequence[Device]) -> Options:
    return [(f"{d.kind_label}, {d.runtime_label}: {d.name}", d) for d in devices]
