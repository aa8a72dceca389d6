"""A role that is closed to a caller looks absent, wherever it looks."""

import asyncio

import aiohttp
import pytest

from sova.systems.entries import Entries
from tests.calls.harness import KEYS, Refused, message, until
from tests.systems.conftest import sth

WORDS = [{"id": "1", "role": "user", "content": "a bed"}]
OWN = {"callers": ["alice"]}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


LOOKS = [
    ("/api/agents", None),
    ("/api/search?q=beds", None),
    ("/api/changes", None),
    ("/v1/models", None),
    ("/mcp", rpc("tools/call", name="find_agents", arguments={"query": "beds"})),
]
CALLS = [
    ("/api/agents/sth.hospital", None),
    ("/agents/sth.hospital/.well-known/agent-card.json", None),
    ("/agents/sth.hospital/wot", None),
    ("/agents/sth.hospital/message:send", {"message": message()}),
    ("/agents/sth.hospital/mcp", rpc("tools/list")),
    ("/agents/sth.hospital/agui", {"threadId": "t", "runId": "r", "messages": WORDS}),
    ("/v1/chat/completions", {"model": "sth.hospital", "messages": WORDS}),
    ("/mcp", rpc("tools/call", name="call_agent", arguments={"agent": "sth.hospital", "message": "a bed"})),
]


async def test_another_system_neither_finds_nor_calls_a_role_in_any_protocol(city, session):
    async def ask(who, path, body):
        accepted = "application/json, text/event-stream" if body else "*/*"
        headers = {"Authorization": f"Bearer {KEYS[who]}", "Accept": accepted}
        async with session.request(
            "POST" if body else "GET", city.gateway.url + path, json=body, headers=headers
        ) as it:
            return it.status, await it.text()

    def socket(who):
        headers = {"Authorization": f"Bearer {KEYS[who]}", "A2A-Version": "1.0"}
        return session.ws_connect(f"{city.gateway.url}/agents/sth.hospital", protocols=["a2a.v1"], headers=headers)

    north = await city.add("north")
    await city.serve()
    await city.apply(sth=sth() | OWN, lab=sth() | {"callers": ["bob"]})
    for path, body in LOOKS:
        assert "sth.hospital" in (await ask("alice", path, body))[1], path
        assert "sth.hospital" not in (await ask("bob", path, body))[1], path
    for path, body in CALLS:
        status, said = await ask("bob", path, body)
        assert status == 404 or "there is no agent" in said, path
    with pytest.raises(aiohttp.WSServerHandshakeError, match="404"):
        await socket("bob")
    assert north.turns == []
    for path, body in CALLS:
        status, said = await ask("alice", path, body)
        assert status == 200 and "there is no agent" not in said, path
    await (await socket("alice")).close()


async def test_a_role_stays_closed_while_it_is_being_withdrawn(city, bob, monkeypatch):
    north = await city.add("north")
    await city.serve()
    await city.apply(sth=sth() | OWN)
    reached, let_go, withdraw = asyncio.Event(), asyncio.Event(), Entries.withdraw

    async def slowly(self, system, but=()):
        if "sth.hospital" not in but:
            reached.set()
            await let_go.wait()
        await withdraw(self, system, but)

    monkeypatch.setattr(Entries, "withdraw", slowly)
    applying = asyncio.ensure_future(city.apply(sth={"roles": {"ward": {"agents": "north"}}} | OWN))
    try:
        await until(reached.is_set)
        with pytest.raises(Refused, match="NOT_FOUND"):
            await bob.but(agent="sth.hospital").send()
    finally:
        let_go.set()
        await applying
    assert north.turns == []
