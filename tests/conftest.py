import pytest


@pytest.fixture(autouse=True)
def no_ambient_model(monkeypatch):
    monkeypatch.delenv("STRETTO_MODEL", raising=False)
