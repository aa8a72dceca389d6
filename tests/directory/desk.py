"""Descriptions, and a client of the directory's routes."""

import time
from contextlib import asynccontextmanager

from tests.operations.calls import ALICE, KEY, Door

PEER, OWN = "the-key-of-a-peer", "the-key-of-weather"
CALLERS = {**ALICE, "hotel": {"key": PEER, "peer": True}, "weather": {"key": OWN}}
LOOPBACK = {"allow": ["127.0.0.1/32"]}
NOWHERE = "http://backend.invalid:9000/rpc"
"""No test calls it."""


def card(name, description, url=NOWHERE, **fields):
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    return {"name": name, "description": description, "version": "1.0.0", "supportedInterfaces": [interface], **fields}


WEATHER = card("Weather", "Forecasts and current conditions for any city.")
TRANSLATOR = card("Translator", "Translates text between languages.")
MCP_SERVER = {
    "$schema": "https://static.modelcontextprotocol.io/schemas/2025-09-29/server.schema.json",
    "name": "com.example/ledger",
    "description": "Keeps invoices and accounts.",
    "version": "1.0.0",
    "remotes": [{"type": "streamable-http", "url": NOWHERE}],
}
THING = {
    "@context": "https://www.w3.org/2022/wot/td/v1.1",
    "title": "Ledger",
    "description": "Keeps invoices and accounts.",
    "base": NOWHERE,
    "securityDefinitions": {"none": {"scheme": "nosec"}},
    "security": "none",
}


class Desk(Door):
    @property
    def directory(self):
        return self.node.directory

    async def put(self, name, description=None, **settings):
        answer = await self.request(
            "PUT", f"/api/agents/{name}", self.admin, json={"description": description, **settings}
        )
        assert answer.status_code == 200, answer.text
        return answer.json()

    def remove(self, name):
        return self.request("DELETE", f"/api/agents/{name}", self.admin)

    def renew(self, name, key=None):
        return self.request("POST", f"/api/agents/{name}/renew", key or self.admin)

    def patch(self, name, key=None, **facts):
        return self.request("PATCH", f"/api/agents/{name}", key or self.admin, json={"facts": facts})

    async def read(self, path, key=KEY, **query):
        return (await self.request("GET", f"/api/{path}", key, params=query)).raise_for_status().json()

    async def find(self, need="", key=KEY, **filters):
        return [it["name"] for it in (await self.read("search", key, q=need, **filters))["results"]]

    async def names(self, key=KEY):
        return [it["name"] for it in (await self.read("agents", key))["agents"]]

    async def changes(self, key=KEY, **query):
        await self.directory.registry.flush()
        return [(it["kind"], it["name"]) for it in (await self.read("changes", key, **query))["changes"]]

    async def metric(self, name):
        lines = (await self.get("/metrics", KEY)).text.splitlines()
        return next((float(it.split()[-1]) for it in lines if it.startswith(f"{name} ")), None)

    def pass_time(self, seconds):
        """For leases only."""
        return self.directory.added.lapse(now=time.monotonic() + seconds)

    def probe(self, name):
        return self.directory.roster.refresh(self.directory.get(name))


@asynccontextmanager
async def at_desk(serve, *urls, **settings):
    async with serve(*urls, **settings) as door:
        await door.node.directory.registry.indexer.loaded.wait()
        yield Desk(door.node, door.http)
