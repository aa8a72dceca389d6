import pytest

from sova.config import Config
from sova.systems import reconciler, watch
from tests.calls.conftest import alice, bob, new_agent, seen, session, sova, webhook  # noqa: F401
from tests.calls.harness import KEYS, until
from tests.peers.scripted import echo

BEDS = "allocate emergency beds"


def sth(**role):
    return {"roles": {"hospital": {"need": BEDS} | role}}


def member(task):
    return task["metadata"]["sova.member"]


def answers(task):
    return task["artifacts"][-1]["parts"][0]["data"]["answers"]


class City:
    """A node, its agents by name, and its admin."""

    def __init__(self, gateway, session, new_agent):  # noqa: F811
        self.gateway, self._session, self._new_agent = gateway, session, new_agent
        self.agents, self.settings = {}, {}

    async def add(self, name, about=BEDS, *, answers=echo, **settings):
        agent = self.agents[name] = await self._new_agent()
        agent.card |= {"name": name, "description": about}
        agent.on["send"], self.settings[name] = answers, {"url": agent.url, **settings}
        return agent

    async def serve(self, *, callers=None, **config):
        """Starts, or reloads. Alice and Bob always have their keys."""
        named = {name: {"key": key, **(callers or {}).get(name, {})} for name, key in KEYS.items()}
        fixed = {"listen": "127.0.0.1:0", "grpc": False, "agents": self.settings, "callers": (callers or {}) | named}
        gateway, read = self.gateway, Config.read(fixed | config)
        if gateway.node:
            await gateway.node.reload(read)
            gateway._config = read
        else:
            gateway._config = read
            await gateway.start()

    async def api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.gateway.home.admin_key.read_text().strip()}"}
        async with self._session.request(method, f"{self.gateway.url}/api/{path}", json=body, headers=headers) as it:
            answer = await it.json() if it.status != 204 else None
        if it.status >= 400:
            raise Declined("{reason}: {message}".format(**answer["error"]))
        return answer

    async def apply(self, **systems):
        return (await self.api("POST", "systems", {"systems": systems}))["systems"][0]

    async def plan(self, **systems):
        return (await self.api("POST", "plans", {"systems": systems}))["systems"][0]

    async def report(self, name="sth"):
        return await self.api("GET", f"systems/{name}")

    async def members(self, role="hospital", system="sth"):
        roles = (await self.report(system))["plan"].get("roles", {})
        return [it["agent"] for it in roles.get(role, {}).get("members", [])]

    async def binds(self, *names, **where):
        async def look():
            return await self.members(**where) == list(names)

        await until(look)

    async def slices(self):
        return {it["name"]: it for it in (await self.api("GET", "infrastructure"))["slices"]}


class Declined(Exception):
    pass


@pytest.fixture
def city(sova, session, new_agent):  # noqa: F811
    return City(sova, session, new_agent)


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    """The reconciler's waits, cut to hundredths of a second. Those by which it could be misled stay."""
    for name in ("TICK", "PROBE_INTERVAL", "STATUS_INTERVAL", "SHORT_REVIEW"):
        monkeypatch.setattr(reconciler, name, 0.02)
    monkeypatch.setattr(reconciler, "REVIEW", 0.1)
    monkeypatch.setattr(reconciler, "SILENCE", 10)
    monkeypatch.setattr(watch, "BEAT", 0.01)
    monkeypatch.setattr(watch, "LINK_PATIENCE", 0.02)
