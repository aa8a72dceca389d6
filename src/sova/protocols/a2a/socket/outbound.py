"""The WebSocket binding toward an agent. A slice's calls share a few sockets, which close when they fall idle."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing

from sova.background import Background
from sova.model import errors, json
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES
from sova.net import lane, websocket
from sova.net.client import Client, Route
from sova.protocols.a2a.outbound.candidates import Candidate
from sova.protocols.a2a.outbound.http import Results
from sova.protocols.a2a.socket import wire
from sova.protocols.a2a.socket.asking import Line
from sova.protocols.a2a.wire.operation import STREAMING, Operation
from sova.protocols.upstream import read_http_status

IDLE = 45.0
"""Seconds. A send that crosses a close has an unknown outcome, and proxies commonly close after 60."""
CALLS_PER_SOCKET = 100
MAX_SHARED = 1000 * 1000
"""Bytes. The binding advises agents to hang up on a message over 1 MiB, so a larger one gets a socket to itself."""


class SocketBinding:
    def __init__(self, candidate: Candidate, client: Client, route: Route, readers: Background) -> None:
        self._candidate, self._client, self._route, self._readers = candidate, client, route, readers
        self._lines: dict[lane.Key, list[Line]] = {}
        self._dialling: dict[lane.Key, asyncio.Task[None]] = {}

    async def call(self, operation: Operation, params: Object, task_id: str, headers: Mapping[str, str]) -> Results:
        url, _, dialect, tenant, _ = self._candidate
        params = {**params, "tenant": tenant} if tenant else params
        headers = {**headers, **self._route.attestation()} if self._route.trusts(url) else headers
        alone = len(json.encode(params)) > MAX_SHARED
        line = await (self.dial() if alone else self.shared())
        try:
            results = line.call(dialect.methods[operation], params, headers, streams=operation in STREAMING)
            async with aclosing(results):
                async for batch in results:
                    yield batch
        finally:
            if alone:
                line.socket.close()

    async def shared(self) -> Line:
        key = lane.key()
        while True:
            lines = self._lines[key] = [it for it in self._lines.get(key, ()) if it.socket.open]
            if line := next((it for it in lines if len(it.calls) < CALLS_PER_SOCKET), None):
                return line
            if key not in self._dialling:
                self._dialling[key] = self._readers.spawn(self._add(key))
            await asyncio.shield(self._dialling[key])

    async def _add(self, key: lane.Key) -> None:
        try:
            line = await self.dial()
            await asyncio.sleep(0)
            if not line.socket.open:
                raise errors.Unreachable(f"it closed the WebSocket at once, with the code {line.socket.farewell[0]}")
            self._lines[key].append(line)
        finally:
            del self._dialling[key]

    async def dial(self) -> Line:
        url, version = self._candidate.url, {"A2A-Version": self._candidate.dialect.version}
        try:
            socket = await websocket.dial(self._client, url, self._route, wire.SUBPROTOCOL, version, MAX_TASK_BYTES)
        except websocket.Refused as refusal:
            meaning = read_http_status(refusal.status)
            is_there = refusal.status >= 500 and not isinstance(meaning, errors.Unavailable)
            other = (errors.Unreachable if is_there else errors.NothingThere)(str(refusal))
            raise meaning if isinstance(meaning, errors.Unavailable) else other from None
        socket.idle = IDLE
        line = Line(socket)
        self._readers.spawn(line.listen())
        return line
