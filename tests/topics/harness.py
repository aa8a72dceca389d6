"""Callers of `/topics`, over plain HTTP."""

import asyncio
import json

from yarl import URL

from tests.calls.harness import KEYS
from tests.peers.scripted import PATIENCE

ALL = {"publish": ["#"], "subscribe": ["#"]}


async def serve(sova, agent, *, alice=ALL, bob=ALL, more=None, settings=None, **config):
    """Starts or reloads. A caller that is None is left out."""
    callers = {name: {"key": KEYS[name], **it} for name, it in (("alice", alice), ("bob", bob)) if it is not None}
    await sova.serve(agent, config={"callers": callers | (more or {}), **config}, **(settings or {}))


def texts(events):
    return [it["text"] for it in events]


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status} {body['error']['reason']}: {body['error']['message']}")


class Stream:
    def __init__(self, response):
        self.response, self.last_id = response, None

    async def next(self):
        async with asyncio.timeout(PATIENCE):
            while line := await self.response.content.readline():
                if line.startswith(b"id:"):
                    self.last_id = int(line[3:])
                elif line.startswith(b"data:"):
                    if "error" in (item := json.loads(line[5:])):
                        raise Refused("stream", item)
                    return item
        raise AssertionError("the stream ended with no error")

    async def take(self, count):
        return [await self.next() for _ in range(count)]


class Party:
    def __init__(self, gateway, session, name, key=None):
        self._gateway, self._session = gateway, session
        key = key or KEYS.get(name)
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def _request(self, method, path, headers=None, **options):
        url = URL(f"{self._gateway.url}/{path.replace('#', '%23')}", encoded=True)
        response = await self._session.request(
            method, url, headers=self.headers | (headers or {}), skip_auto_headers=["Content-Type"], **options
        )
        if response.status >= 300:
            raise Refused(response.status, await response.json())
        return response

    async def http(self, method, path, headers=None, **options):
        async with asyncio.timeout(PATIENCE):
            return await (await self._request(method, path, headers, **options)).json()

    async def publish(self, topic, payload="hello", headers=None):
        return await self.http("POST", f"topics/{topic}", headers, data=payload)

    async def publish_all(self, topic, payloads):
        return [(await self.publish(topic, it))["position"] for it in payloads]

    async def stream(self, what, headers=None):
        return Stream(await self._request("GET", f"topics/{what}", headers))

    async def read(self, what, after="oldest"):
        """Every page."""
        events = []
        while (page := await self.http("GET", f"topics/{what}?wait=0&after={after}"))["events"]:
            events, after = events + page["events"], page["position"]
        return events

    async def take(self, query="", wait=0, group="g"):
        return (await self.http("GET", f"topics/jobs/#?group={group}&wait={wait}&{query}"))["events"]

    async def group(self, name="g", **change):
        return await self.http("POST" if change else "GET", f"topics/_groups/{name}", json=change or None)
