import pytest

from tests.calls.conftest import agent, alice, bob, new_agent, seen, session, sova  # noqa: F401
from tests.peers.mosquitto import Mosquitto, Wire


@pytest.fixture
def broker(tmp_path):
    """It starts in a few milliseconds, so each test has its own, with nothing retained."""
    with Mosquitto(tmp_path) as it:
        yield it


@pytest.fixture
async def wire(broker):
    async with Wire(broker) as it:
        yield it


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr("sova.protocols.a2a.mqtt.cards.LOOK_EVERY", 0.02)
    monkeypatch.setattr("sova.protocols.a2a.mqtt.outbound.QUIET", 0.05)
    monkeypatch.setattr("sova.protocols.a2a.mqtt.outbound.CARD_PATIENCE", 0.05)
    monkeypatch.setattr("sova.net.mqtt.broker.LONGEST_PAUSE", 0.05)
