"""A node's whole state is moved from SQLite to PostgreSQL, and is served from there."""

import asyncio

import pytest

from sova.config import Config
from sova.doctor.store import StoreVisit
from sova.model.errors import ConfigError
from sova.store.backup import commands
from tests.calls.harness import KEYS, Caller, Gateway, message, output, state

CONTENT = bytes(range(256)) * 100


async def test_nothing_is_lost_on_the_way(tmp_path, postgres, agent, session, seen):
    sova, location = Gateway(tmp_path), postgres.new_database()
    alice = Caller(sova, session, "alice", seen)

    async def api(method, path, key=None, **options):
        headers = {"Authorization": f"Bearer {key or sova.home.admin_key.read_text().strip()}"}
        async with session.request(method, sova.url + path, headers=headers, raise_for_status=True, **options) as it:
            return await (it.json() if it.content_type == "application/json" else it.read())

    try:
        await sova.serve(agent)
        await api("PUT", "/api/agents/added", json={"url": agent.url, "auth": {"bearer": "a-sealed-key"}})
        issued = await api("POST", "/api/keys", json={"caller": "dan"})
        link = (await api("POST", "/files", KEYS["alice"], data=CONTENT))["url"].removeprefix(sova.url)
        done, _ = await alice.completed(agent, sent := message())
        paused, _ = await alice.but(agent="added").paused(agent)
        working, turn = await alice.working(agent)
        signing, audit = await api("GET", "/.well-known/jwks.json"), await api("GET", "/api/audit/verification")

        await sova.crash()
        await asyncio.to_thread(commands.move, sova.home, location)
        with pytest.raises(ConfigError, match="was moved to PostgreSQL"):
            await sova.start()
        with pytest.raises(ConfigError, match="was moved to PostgreSQL"):
            list(StoreVisit(Config(), sova.home).findings())
        await sova.serve(agent, config={"store": location})

        assert not sova.home.store.exists()
        assert await alice.get(done) == done
        assert (await alice.send(sent))["id"] == done["id"]
        turn.complete("finished meanwhile")
        assert output(await alice.sees(working, "completed")) == "finished meanwhile"
        answered, turn = await alice.but(agent="added").completed(agent, task=paused)
        assert (state(answered), turn.headers["Authorization"]) == ("completed", "Bearer a-sealed-key")
        assert await api("GET", link, KEYS["alice"]) == CONTENT
        assert len((await api("GET", "/api/agents", issued["key"]))["agents"]) == 2
        assert await api("GET", "/.well-known/jwks.json") == signing
        later = await api("GET", "/api/audit/verification", params={"head": audit["head"]})
        assert (later["problem"], later["entries"] > audit["entries"]) == ("", True)
    finally:
        await sova.stop()
