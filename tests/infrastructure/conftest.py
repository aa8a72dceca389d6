import pytest

from sova.infrastructure import reservation, upkeep
from tests.calls.conftest import agent, alice, bob, new_agent, seen, session, sova  # noqa: F401


@pytest.fixture
def hurry(monkeypatch):
    """Polls and retries within milliseconds."""
    for name in ("POLL", "EAGER_POLL", "FIRST_BACKOFF", "MAX_BACKOFF", "PATIENCE"):
        monkeypatch.setattr(upkeep, name, 0.03)
    monkeypatch.setattr(reservation, "POLL", 0.03)
