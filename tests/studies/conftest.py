import pytest


@pytest.fixture
def remote(service, monkeypatch, tmp_path):
    """`tuner.optimize` uses the shared service, from an empty folder."""
    monkeypatch.setenv("TUNER_URL", service.url)
    monkeypatch.setenv("TUNER_TOKEN", service.token)
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    return service
