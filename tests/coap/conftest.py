import pytest

from tests.calls.conftest import agent, alice, new_agent, seen, session, sova  # noqa: F401

pytest.register_assert_rewrite("tests.coap.device")

from tests.coap.device import Device, Edge  # noqa: E402
from tests.peers.coap import context_of  # noqa: E402


@pytest.fixture
def edge(sova, agent):  # noqa: F811
    return Edge(sova, agent)


@pytest.fixture
def new_device(edge, seen):  # noqa: F811
    devices = []

    def make(context):
        devices.append(Device(edge.port, context_of(context) if isinstance(context, str) else context, seen))
        return devices[-1]

    yield make
    for device in devices:
        device.close()


@pytest.fixture
async def pump(edge, new_device):
    """A device that Sova, now serving, has already challenged."""
    await edge.serve()
    device = new_device("pump")
    await device.get("/.well-known/core")
    return device
