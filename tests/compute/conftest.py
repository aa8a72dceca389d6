import asyncio
import sys
from pathlib import Path

import pytest

from sova.directory.compute import deployment, fleet
from sova.infrastructure.compute import scaling
from tests.calls.conftest import agent, alice, bob, new_agent, seen, session, sova  # noqa: F401
from tests.calls.harness import until
from tests.peers.processes import ROOT


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Small:
    """The settings that start tests/peers/small.py, and its processes."""

    command = [sys.executable, "-I", "-S", str(ROOT / "tests/peers/small.py")]

    def __init__(self, folder):
        self._pids = folder / "pids"
        self._pids.touch()

    def __call__(self, *, env=None, scale=None, **settings):
        scale = {"idle": "100ms", "orphan": "100ms", **(scale or {})}
        return {"start": self.command, "env": {"PIDS": str(self._pids), **(env or {})}, "scale": scale, **settings}

    @property
    def started(self):
        return list(map(int, self._pids.read_text().split()))

    @property
    def running(self):
        return list(filter(is_alive, self.started))


@pytest.fixture
async def small(tmp_path, sova):  # noqa: F811
    """No test may leave a process behind."""
    small = Small(tmp_path)
    yield small
    await sova.stop()
    await until(lambda: not small.running)


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(fleet, "TICK", 0.02)
    monkeypatch.setattr(scaling, "GROW_AFTER", 0.05)
    monkeypatch.setattr(scaling, "FIRST_PAUSE", 0.3)
    for name in ("EAGER_POLL", "POLL", "SETTLE"):
        monkeypatch.setattr(deployment, name, 0.02)


async def past_idle():
    """For showing that something is not stopped."""
    await asyncio.sleep(0.4)


async def api(sova, session, path, method="GET", **options):  # noqa: F811
    headers = {"Authorization": f"Bearer {sova.home.admin_key.read_text().strip()}"}
    async with session.request(method, f"{sova.url}/api/{path}", headers=headers, **options) as response:
        return await response.json()


async def asleep(sova):  # noqa: F811
    agent = sova.node.directory.get("agent")  # noqa: F811
    await until(lambda: agent.description and agent.availability == "asleep")
