"""Fixtures over real runtimes. What is missing skips a test, except in CI, where it fails."""

import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from clexplore.engine import discovery
from tests.support import Notebook, device_of, find_chromium

# Most tests are not about the unasked search for a cause, which would slow every planted fault.
os.environ.setdefault("CLEXPLORE_REPLAY", "0")
os.environ.setdefault("CLEXPLORE_EXPERIMENTS", "0")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These files take longest, and one that began last would leave the other workers idle.
_FIRST = ("test_notebooks", "test_browser", "test_mutations", "test_exercises", "test_check_suites")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a browser, a time-out or a budget."""
    return min(os.cpu_count() or 1, 8) + 1


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in _FIRST)


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts its background jobs with Interrupt ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """IPython collects garbage whenever a shell is reset, and would walk all libraries anew."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def cpu():
    return device_of("cpu")


@pytest.fixture(scope="session")
def simulator():
    return device_of("simulator")


@pytest.fixture(scope="session")
def gpu():
    return device_of("gpu")


# Mesa lists its devices only with this set, as `.ci/rusticl` does.
_FAMILIES = ["rusticl"] if os.environ.get("RUSTICL_ENABLE") else ["pocl", "intel"]


@pytest.fixture(scope="session", params=[*_FAMILIES, "gpu"])
def device(request):
    """Each real runtime in turn, for behaviour that rests on the driver."""
    return device_of(request.param)


@pytest.fixture
def notebook(cpu):
    """An IPython shell with the extension loaded, `np` imported and the CPU as its device."""
    discovery.set_default(cpu)
    opened = Notebook()
    yield opened
    opened.close()
    discovery.set_default(None)


@pytest.fixture(scope="session")
def chromium():
    return find_chromium()
