"""Keeps the shipped notebooks' outputs and the GPU recordings up to date.

    python -m clexplore.labs.maintain refresh [NOTEBOOK...]   run them, and store their outputs
    python -m clexplore.labs.maintain record [NOTEBOOK...]    on a GPU: save what `beside` is given

Without names, each takes every notebook. `refresh` needs nbclient, from the `dev` extra.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clexplore.labs import recorded
from clexplore.labs.copying import shipped_notebooks
from clexplore.model.files import write_atomically
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep

_WIDGET = "application/vnd.jupyter.widget-view+json"
_CELL_TIMEOUT_S = 300
_NOT_RECORDED = re.compile(r"^%clexplore|\.explore\(|--exercise|--check", re.MULTILINE)


def execute(path: Path) -> Any:
    """The notebook after Run All in an empty folder. Raises if an untagged cell fails."""
    from nbclient import NotebookClient
    from nbformat import reads

    notebook = reads(path.read_text("utf-8"), 4)  # type: ignore[no-untyped-call]
    client = NotebookClient(
        notebook, timeout=_CELL_TIMEOUT_S, store_widget_state=False, record_timing=False
    )
    with tempfile.TemporaryDirectory() as folder:
        # The kernel that Jupyter finds first may belong to another environment.
        search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        client.execute(cwd=folder, env={**os.environ, "PATH": search})
    return notebook


def _is_worth_keeping(output: Any) -> bool:
    """A stored widget shows only an error, and a finished progress bar nothing."""
    data = output.get("data")
    return data is None or (_WIDGET not in data and any(data.values()))


def refresh(path: Path) -> None:
    from nbformat import writes

    notebook = execute(path)
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(filter(_is_worth_keeping, cell.outputs))
    write_atomically(path, writes(notebook) + "\n")  # type: ignore[no-untyped-call]


def record(path: Path, folder: Path = recorded.FOLDER) -> None:
    """Run the notebook up to its last `beside`, which saves its results in place of drawing them.

    Exercises, checks and cells that are meant to fail are left out: no fault is aimed at the GPU.
    """
    from IPython.core.interactiveshell import InteractiveShell

    def save(topic: str, **results: Run | Sweep) -> None:
        for name, result in results.items():
            # The timeline is the lesson, and a picture of the output would be most of the file.
            if isinstance(result, Run) and result.timeline:
                result = replace(result, shown=())
            result.save(recorded.recording_path(topic, name, folder))

    sources = [
        "".join(cell["source"])
        for cell in json.loads(path.read_bytes())["cells"]
        if cell["cell_type"] == "code" and not cell["metadata"].get("tags")
    ]
    while sources and "beside(" not in sources[-1]:
        sources.pop()
    folder.mkdir(exist_ok=True)
    own_main, shell = sys.modules["__main__"], InteractiveShell.instance()
    try:
        for source in sources:
            if not _NOT_RECORDED.search(source):
                shell.run_cell(source).raise_error()  # type: ignore[no-untyped-call]
                shell.user_ns["beside"] = save
    finally:
        shell.reset()  # type: ignore[no-untyped-call]
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = own_main


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=["refresh", "record"])
    parser.add_argument("notebooks", nargs="*", type=Path)
    options = parser.parse_args(arguments)
    if options.job == "record" and (device := recorded.this_device()).kind != "gpu":
        parser.error(f"recordings are of a GPU, and the default device is {device.label}.")
    for path in options.notebooks or shipped_notebooks():
        print(path.name, flush=True)
        (refresh if options.job == "refresh" else record)(path)


if __name__ == "__main__":
    main()
