import pytest

from clexplore.analysis import simulator
from tests.support import device_of


@pytest.fixture(scope="session")
def quick():
    """Where instrumented copies build soonest. With CLEXPLORE_SIMULATOR=0 it is a real CPU."""
    return device_of("simulator" if simulator.is_installed() else "cpu")
