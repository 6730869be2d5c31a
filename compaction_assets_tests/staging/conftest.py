import time

import pytest


@pytest.fixture
def skip_hours(monkeypatch):
    """Moves the clock on."""

    def skip(hours):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + hours * 3600)

    return skip
