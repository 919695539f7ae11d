"""Joins the explorer to its page: the script in the browser, and the picture that is saved."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from clexplore.views import render
from clexplore.views.blocks import Block, Message

_WIDGET = "application/vnd.jupyter.widget-view+json"
# Where the widget has no kernel, its output is hidden, with any "model not found" in it.
_STILL_STYLE = (
    "<style>.jp-OutputArea-child:has(+ * .clx-still)"
    ":not(:has(.clx-explorer:not(.jupyter-widgets-disconnected))){display:none}"
    ".jp-OutputArea-child:has(.clx-explorer.jupyter-widgets-disconnected)+* .clx-still"
    "{display:block!important}</style>"
)


class Script(anywidget.AnyWidget):
    """It draws nothing. Without it, the controls and the panels still work."""

    _esm = (resources.files("clexplore.explorer") / "explorer.js").read_text("utf-8")
    still = traitlets.Dict().tag(sync=True)
    """The name and version of the latest still picture."""
    column = traitlets.Int().tag(sync=True)
    """The room that a picture has, in pixels."""


class Bridge:
    def __init__(self, on_texts: Callable[[Mapping[str, str]], None]) -> None:
        self._on_texts = on_texts
        self._name, self._handle = f"clx-snapshot-{secrets.token_hex(4)}", None
        self._bundle: dict[str, str] = {}
        self.hiding_style = f"<style>.{self._name} {{ display: none; }}</style>"
        """For the live widget to carry, so that the still shows exactly where that does not."""
        self.script = Script().add_class("clx-style")
        self.script.on_msg(self._received)

    @property
    def is_shown(self) -> bool:
        return self._handle is not None

    def show(self, widget: Any, content: Sequence[Block]) -> None:
        self._draw(content)
        if not hasattr(get_ipython(), "kernel"):
            _display(self._bundle)
            print("The sliders need Jupyter; this is the current choice alone.")
            return
        # A viewer without widgets would print the widget's whole repr.
        _display({_WIDGET: widget._repr_mimebundle_()[_WIDGET], "text/plain": ""})
        self._handle = _display(self._bundle, metadata=self._metadata(), display_id=True)

    def update(self, content: Sequence[Block]) -> None:
        if self._handle is not None and self._draw(content):
            self._handle.update(self._bundle, raw=True, metadata=self._metadata())

    def _draw(self, content: Sequence[Block]) -> bool:
        """False if nothing has changed."""
        header, *rest = content
        note = Message("note", "A still picture. Run the cell for sliders.")
        page = render.page([header, note, *rest])
        html = f'<div class="{self._name} clx-still">{_STILL_STYLE}{page}</div>'
        if html == self._bundle.get("text/html"):
            return False
        self._bundle = {"text/html": html, "text/plain": render.text(content)}
        self.script.still = {"name": self._name, "version": self.script.still.get("version", 0) + 1}
        return True

    def _metadata(self) -> dict[str, Any]:
        return {"clexplore": self.script.still}

    def _received(self, _: Any, message: Mapping[str, Any], __: Any) -> None:
        if "texts" in message:
            self._on_texts(message["texts"])
        elif message.get("wants") == "still":
            self.script.send({"metadata": self._metadata(), "data": self._bundle})


def _display(bundle: Mapping[str, Any], **more: Any) -> Any:
    return display(bundle, raw=True, **more)  # type: ignore[no-untyped-call]
