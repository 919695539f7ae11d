import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """A pass is recorded in the working folder."""
    monkeypatch.chdir(tmp_path)
