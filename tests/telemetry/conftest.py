import os

import pytest

from tests.calls.conftest import agent, alice, bob, new_agent, seen, served, session, sova, webhook  # noqa: F401
from tests.peers.collector import Collector


@pytest.fixture(autouse=True)
def prompt_export(monkeypatch):
    for name in [it for it in os.environ if it.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")


@pytest.fixture
async def collector():
    collector = await Collector().start()
    yield collector
    collector.answering.set()
    await collector.close()


@pytest.fixture
def traced(collector, sova):  # noqa: F811
    """Serves as `sova.serve` does, with every call traced unless `tracing` says otherwise."""

    async def serve(*replicas, tracing=None, config=None, **settings):
        tracing = {"url": collector.url, "sample": "100%", **(tracing or {})}
        await sova.serve(*replicas, config={"tracing": tracing, **(config or {})}, **settings)

    return serve
