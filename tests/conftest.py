"""Fixtures over real runtimes. What is missing skips a test, except in CI, where it fails."""

import os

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
