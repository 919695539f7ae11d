"""`clexplore lab`: the copies, their signatures, and the server."""

import contextlib
import os
import re
import subprocess
import sys
import time
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import nbformat
import pytest
from nbformat.sign import NotebookNotary

from clexplore import OptionError
from clexplore.labs import copying


def test_a_students_work_is_never_overwritten(tmp_path):
    folder = tmp_path / "my labs" / "term 1"
    first = copying.copy_labs(folder)
    assert [path.name for path in first] == [path.name for path in copying.shipped_notebooks()]
    edited, deleted, linked = first[:3]
    edited.write_text("my work")
    deleted.unlink()
    linked.unlink()
    linked.symlink_to(tmp_path / "elsewhere")
    assert copying.copy_labs(folder) == [deleted]
    assert edited.read_text() == "my work"
    assert not (tmp_path / "elsewhere").exists()


def test_a_file_in_the_way_is_explained(tmp_path):
    (tmp_path / "labs").write_text("")
    with pytest.raises(OptionError, match="it is a file"):
        copying.copy_labs(tmp_path / "labs")


def test_without_jupyterlab_it_still_copies_and_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    with pytest.raises(OptionError, match="pip install jupyterlab"):
        copying.open_labs(tmp_path)
    assert (tmp_path / "index.ipynb").is_file()


def status_once_listening(address):
    """Jupyter prints its address a moment before it listens."""
    for _ in range(600):
        with contextlib.suppress(URLError), build_opener(ProxyHandler({})).open(address) as reply:
            return reply.status
        time.sleep(0.1)
    return None


def test_it_serves_the_index_with_no_display_and_trusts_only_what_it_shipped(tmp_path):
    folder, data = tmp_path / "labs", tmp_path / "data"
    folder.mkdir()
    foreign = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1")])
    nbformat.write(foreign, folder / "00-tour.ipynb")
    environment = {k: v for k, v in os.environ.items() if not k.endswith("DISPLAY")}
    environment |= {"JUPYTER_DATA_DIR": str(data), "JUPYTER_CONFIG_DIR": str(data)}
    command = [sys.executable, "-m", "clexplore", "lab", str(folder), "--ip=127.0.0.1"]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as lab:
        try:
            pattern = r"(http://127.0.0.1:\d+)/lab/tree/index.ipynb\?token=(\w+)"
            found = next(filter(None, (re.search(pattern, line) for line in lab.stdout)), None)
            assert found, "no address was printed"
            address = f"{found[1]}/api/contents/index.ipynb?token={found[2]}"
            assert status_once_listening(address) == 200
        finally:
            lab.terminate()
            lab.communicate()
    notary = NotebookNotary(data_dir=str(data))
    assert notary.check_signature(nbformat.read(folder / "index.ipynb", 4))
    assert not notary.check_signature(nbformat.read(folder / "00-tour.ipynb", 4))
