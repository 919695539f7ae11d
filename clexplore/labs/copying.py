"""Copies the labs into a student's folder, and opens them in JupyterLab."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from clexplore.model import wording
from clexplore.model.errors import OptionError

INDEX = "index.ipynb"


def shipped_notebooks() -> list[Path]:
    """They are inside an installed package, and beside it in a checkout."""
    here = Path(__file__).parent
    for folder in (here / "notebooks", here.parents[1] / "notebooks"):
        if (folder / INDEX).is_file():
            return sorted(folder.glob("*.ipynb"))
    raise OptionError("this copy of clexplore has no labs in it.", "Install clexplore again.")


def copy_labs(folder: Path) -> list[Path]:
    """Copy the notebooks that the folder lacks, and give those copies. Nothing is overwritten."""
    copies = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in shipped_notebooks():
            if _create(folder / notebook.name, notebook.read_bytes()):
                copies.append(folder / notebook.name)
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise OptionError(
            f"cannot copy the labs into {folder}: {reason}.",
            "Name another folder: clexplore lab DIR",
        ) from None
    return copies


def _create(path: Path, content: bytes) -> bool:
    """False if something is there already."""
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        # Half a notebook would pass for the student's own work the next time.
        path.unlink()
        raise
    return True


def trust(notebooks: Iterable[Path]) -> None:
    """Sign notebooks, since JupyterLab strips the styles and pictures from untrusted outputs."""
    if paths := [str(path) for path in notebooks]:
        command = [
            sys.executable,
            "-c",
            "from nbformat.sign import TrustNotebookApp as App; App.launch_instance()",
        ]
        if subprocess.run([*command, *paths], capture_output=True, check=False).returncode:
            print("The notebooks could not be signed, so each shows its pictures only once run.")


def open_labs(folder: Path, jupyter_args: Sequence[str] = ()) -> int:
    """Copy the labs and open their index. Gives the exit status."""
    folder = folder.expanduser()
    copies = copy_labs(folder)
    kept = len(shipped_notebooks()) - len(copies)
    print(f"Copied {wording.count(len(copies), 'notebook')} into {folder}.")
    if kept:
        print(
            f"Kept the {kept} already there. For a fresh copy of one, delete it and run this again."
        )
    return start_jupyter(folder, INDEX, jupyter_args)


def start_jupyter(folder: Path, notebook: str, jupyter_args: Sequence[str] = ()) -> int:
    """Run JupyterLab in `folder` until it is stopped, showing `notebook`. Gives its exit status."""
    if find_spec("jupyterlab") is None:
        raise OptionError(
            f"JupyterLab is not installed, so the notebooks in {folder} cannot be opened.",
            "Install it with: pip install jupyterlab    (clexplore's `lab` extra)",
        )
    # Only what is still exactly as shipped is signed: anything else may have come from anyone.
    trust(
        copy
        for original in shipped_notebooks()
        if (copy := folder / original.name).is_file() and copy.read_bytes() == original.read_bytes()
    )
    command = [sys.executable, "-m", "jupyterlab", *_defaults(notebook, jupyter_args)]
    sys.stdout.flush()
    with subprocess.Popen([*command, *jupyter_args], cwd=folder) as server:
        # Ctrl-C reaches the server too, and it asks before it stops.
        previous = {
            signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: server.terminate()),
        }
        try:
            return server.wait()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _defaults(notebook: str, given: Sequence[str]) -> list[str]:
    """Jupyter refuses a setting that comes twice, so those that the user gave are left out."""
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    wanted = {
        ("default_url",): f"--LabApp.default_url=/lab/tree/{notebook}",
        ("allow-root", "allow_root"): "--allow-root" if is_root else "",
        ("browser",): "" if has_display else "--no-browser",
    }
    names = " ".join(word.partition("=")[0] for word in given if word.startswith("-"))
    return [flag for keys, flag in wanted.items() if flag and not any(k in names for k in keys)]
