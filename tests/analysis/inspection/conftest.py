import pytest

from clexplore.analysis.inspection import ceilings


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory):
    """Ceilings measured beside other tests must not end up in the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLEXPLORE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(ceilings, "is_busy", lambda _: False)
        yield
