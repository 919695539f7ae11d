"""Drives a real JupyterLab in Chromium, for tests, benchmarks and screenshots."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
_BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_PANEL = "window.jupyterapp.shell.currentWidget"


class Lab:
    def __init__(self, page, folder, address):
        self.page, self.folder, self._address = page, folder, address

    def open(self, name, cells=None):
        """Open a notebook of the folder, writing it first if `cells` gives its sources."""
        if cells is not None:
            notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
            notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
            nbformat.write(notebook, self.folder / name)
        self.page.goto(self._address.replace("?", f"/tree/{name}?reset&"))
        self.page.wait_for_function(f"window.jupyterapp && {_PANEL}?.context?.path === {name!r}")
        self._wait_until_idle()
        self.page.evaluate("window.jupyterapp.shell.collapseLeft()")

    def reload(self):
        self.page.reload()
        self.page.wait_for_function(f"window.jupyterapp && {_PANEL}?.context?.isReady")
        self._wait_until_idle()

    def restart(self):
        self.page.evaluate(f"async () => {{ await {_PANEL}.sessionContext.restartKernel() }}")

    def _wait_until_idle(self):
        self.page.wait_for_function(f"{_PANEL}.sessionContext.session?.kernel?.status === 'idle'")

    def command(self, name, **arguments):
        """Returns when the command has finished."""
        script = "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")
        self._wait_until_idle()

    def run(self, *indices):
        for index in indices:
            self.select(index)
            self.command("notebook:run-cell")

    def run_as(self, index, source, wait=True):
        """Run a cell with another source."""
        self.select(index)
        self.page.evaluate(
            f"text => {_PANEL}.content.activeCell.model.sharedModel.setSource(text)", source
        )
        running = "window.jupyterapp.commands.execute('notebook:run-cell')"
        self.page.evaluate(f"async () => {{ {'await ' if wait else ''}{running} }}")

    def select(self, index):
        self.page.evaluate(f"{_PANEL}.content.activeCellIndex = {index}")

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def theme(self, name):
        """`Light` or `Dark`."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(
            f"body[data-jp-theme-name='JupyterLab {name}']", state="attached"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def save(self, name):
        """The notebook as JupyterLab writes it."""
        self.page.evaluate(f"async () => {{ await {_PANEL}.context.save() }}")
        return nbformat.read(self.folder / name, 4)


@contextlib.contextmanager
def jupyterlab(folder, chromium, width=1200, height=1400, python=sys.executable):
    """A server on this machine's loopback address, with its own settings, and a page on it."""
    folder = Path(folder)
    home = folder / ".jupyter"
    for name, values in _SETTINGS.items():
        file = home / "lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex(8)
    flags = [f"--port={port}", "--ip=127.0.0.1", f"--IdentityProvider.token={token}"]
    flags += ["--no-browser", "--allow-root", "--LabApp.expose_app_in_browser=True"]
    flags += ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    flags += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(
            [python, "-m", "jupyterlab", *flags],
            cwd=folder,
            env={**os.environ, **dict.fromkeys(folders, str(home))},
            stdout=log,
            stderr=log,
        )
    try:
        _wait_for_server(f"http://127.0.0.1:{port}/api", server, home / "server.log")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=_BROWSER_FLAGS)
            page = browser.new_page(viewport={"width": width, "height": height})
            page.set_default_timeout(90_000)
            page.on("dialog", lambda dialog: dialog.accept())
            yield Lab(page, folder, f"http://127.0.0.1:{port}/lab?token={token}")
            browser.close()
    finally:
        server.terminate()
        server.wait(30)


def _wait_for_server(url, server, log):
    for _ in range(900):
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return
        if server.poll() is not None:
            break
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
