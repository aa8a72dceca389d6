"""A caller's files, over plain HTTP."""

import asyncio
import json
import random
from typing import NamedTuple

from aiohttp import web
from yarl import URL

from tests.calls.harness import message

ALL_BYTES = bytes(range(256))
MIB = 2**20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


async def pieces(data, size=100_000):
    """Has the body sent in chunks, with no length."""
    for at in range(0, len(data), size):
        yield data[at : at + size]


def on_disk(sova):
    return sorted(it.name for it in sova.home.files.glob("*"))


def with_file(url, **fields):
    return message(parts=[{"text": "read this"}, {"url": url}], **fields)


def results(task):
    return [part for artifact in task["artifacts"] for part in artifact["parts"]]


def serving(agent, answer):
    """Has the agent serve files itself. Returns the requests for them."""
    asked, handle = [], agent._handle

    async def handler(http):
        if not http.path.startswith("/out/"):
            return await handle(http)
        asked.append(http)
        return await answer(http) if callable(answer) else web.Response(body=answer, content_type="video/mp4")

    agent._server.request_handler = handler
    return asked


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        return self.status, self.json["error"]["reason"]


class Shelf:
    def __init__(self, sova, session, headers):
        self._sova, self._session, self._headers = sova, session, headers

    def but(self, headers):
        return Shelf(self._sova, self._session, headers)

    async def ask(self, method, link="/files", headers=None, **options):
        """The link's own host is replaced, since a restart changes the port."""
        url, headers = self._sova.url + URL(link).path_qs, self._headers | (headers or {})
        async with self._session.request(method, url, headers=headers, **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def put(self, data=ALL_BYTES, name="scan.bin", media_type="application/dicom", headers=None):
        reply = await self.ask(
            "POST", headers={"Content-Type": media_type, **(headers or {})}, params={"name": name}, data=data
        )
        assert reply.status == 201, reply.body
        return reply.json["url"]

    async def get(self, link):
        reply = await self.ask("GET", link)
        assert reply.status == 200, reply.body
        return reply.body

    async def begin(self, size, first=b""):
        """An upload that has stopped after its first bytes. Returns both ends of its connection."""
        url = URL(self._sova.url)
        reader, writer = await asyncio.open_connection(url.host, url.port)
        lines = [
            f"{name}: {it}" for name, it in {"Host": url.authority, "Content-Length": size, **self._headers}.items()
        ]
        writer.write("\r\n".join(["POST /files HTTP/1.1", *lines, "", ""]).encode() + first)
        return reader, writer
