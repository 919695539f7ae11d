import pytest

from clexplore import Kernel
from tests.explorer.driving import A
from tests.support import VADD


@pytest.fixture
def opened(cpu):
    explorers = []

    def open_one(source, *arguments, defines=None, synchronous=True, **options):
        kernel = Kernel(source, defines=defines, device=cpu)
        explorers.append(kernel.explore(*arguments, synchronous=synchronous, **options))
        return explorers[-1]

    yield open_one
    for explorer in explorers:
        explorer.close()


@pytest.fixture
def from_cell(notebook):
    """Runs a cell with `--explore`, and gives its explorer."""
    session = notebook.shell.magics_manager.registry["ClexploreMagics"].session

    def open_one(line, source, synchronous=True):
        notebook.ok(f"%%clkernel {line}" + source)
        notebook.ok("%clexplore --sync" if synchronous else "%clexplore")
        return list(session.explorers.values())[-1]

    yield open_one
    for explorer in session.explorers.values():
        explorer.close()


@pytest.fixture
def vadd(opened):
    arguments = {"a": A, "b": A, "n": 1000}
    return opened(VADD, arguments, 1000, 64, pad=True, out="c", expect={"c": A + A})
