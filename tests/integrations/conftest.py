import asyncio

import pytest


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the loop's clock on, so that a timeout fires once a real process is where the test wants it."""

    def skip(seconds):
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + seconds)

    return skip
