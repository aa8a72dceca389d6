"""Hands an HTTP request to the node that has its session, and passes that node's answer on as it comes.

The node that took the request has let its caller in, watches the credential and writes the log line. The other serves
it as its own. Each batch of the answer is fetched by an ask, so this is for what cannot go by the task's log.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from sova.background import Background
from sova.cluster import Cluster
from sova.model import json
from sova.model.call import Caller, Standing, Voucher
from sova.model.errors import OutcomeUnknown, ShuttingDown, SovaError, Unanswered, Unasked
from sova.model.ids import digest, new_id
from sova.net.asgi import HttpRequest
from sova.security.vault import Vault
from sova.telemetry import Access

Where = Callable[[], Awaitable[str | None]]
"""Gives the node that is to serve a request, or None for any."""

HANDED = "sova.handed"
"""The key in the scope of a request that another node has let in. It holds the caller, or None for a stranger."""
POLL = 2.0
"""Seconds after which an ask is answered even with nothing."""
FORSAKEN = 20.0
"""Seconds without an ask, after which the node that took the request is taken to have gone."""
SEARCH_PATIENCE = 15.0
MAX_UNFETCHED = 1024 * 1024
_OPEN, _MORE, _HANG_UP = "http.open", "http.more", "http.hang up"
_NOT_PASSED = frozenset(["authorization", "cookie", "dpop", "accept-encoding", "content-encoding", "content-length"])


class _Request(Struct):
    id: str
    method: str
    path: bytes
    query: bytes
    headers: dict[str, str]
    body: bytes
    client: str
    who: Voucher | None
    standing: Standing
    slice: str


class _Batch(Struct):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    ended: bool
    noted: tuple[str, str, str, str]
    """The operation, agent, task and error, for the log."""


_read_request, _read_batch = json.decoder(_Request).decode, json.decoder(_Batch).decode


class _Guest:
    """The far end of a request."""

    def __init__(self, given: _Request, caller: Caller | None) -> None:
        headers = [(name.encode("latin-1"), it.encode("latin-1")) for name, it in given.headers.items()]
        scope = {"method": given.method, "raw_path": given.path, "query_string": given.query, "headers": headers}
        self.request = HttpRequest(scope | {HANDED: caller}, self._receive, self._send)
        self.access: Access | None = None
        self.fetched_at, self.ended, self.gone = time.monotonic(), False, asyncio.Event()
        self.headers: list[tuple[bytes, bytes]] = []
        self._body: bytes | None = given.body
        self._unfetched, self._written, self._room = bytearray(), asyncio.Event(), asyncio.Event()

    async def _receive(self) -> MutableMapping[str, Any]:
        body, self._body = self._body, None
        if body is not None:
            return {"type": "http.request", "body": body, "more_body": False}
        await self.gone.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self.headers = list(message["headers"])
        elif not (self.gone.is_set() or self.request.lapse):
            self._unfetched += message["body"]
            if message.get("more_body"):  # The last is fetched with the end.
                self._written.set()
                if len(self._unfetched) > MAX_UNFETCHED:
                    self._room.clear()
                    await self._room.wait()

    def end(self) -> None:
        self.ended = True
        self.hang_up()
        self._written.set()

    def hang_up(self) -> None:
        self.gone.set()
        self._room.set()

    def forsake(self) -> None:
        """Its caller has not hung up, so the wait ends as for a lapsed credential, and the work goes on."""
        self.request.lapse = ShuttingDown("the node that took the request has gone")
        self._room.set()

    async def fetch(self) -> _Batch:
        self.fetched_at = time.monotonic()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._written.wait(), POLL)
        self._written.clear()
        self._room.set()
        body, self._unfetched, it = bytes(self._unfetched), bytearray(), self.access
        noted = (it.operation, it.agent, it.task, it.error) if it else ("", "", "", "")
        return _Batch(self.request.status, self.headers, body, self.ended, noted)


class Handover:
    serve: Callable[[HttpRequest, Access], Awaitable[None]]
    """Serves a request that has been handed to this node."""

    def __init__(self, cluster: Cluster, vault: Vault) -> None:
        self._cluster, self._vault = cluster, vault
        self._guests: dict[str, _Guest] = {}
        self._background, self._draining = Background(), False
        if cluster.shared:
            cluster.answer(_OPEN, self._open)
            cluster.answer(_MORE, self._more)
            cluster.answer(_HANG_UP, self._hang_up)
            self._background.repeat(self._sweep, every=FORSAKEN / 4)

    def applies(self, request: HttpRequest) -> bool:
        """A request is handed over only once."""
        return self._cluster.shared and HANDED not in request.scope

    def node_for(self, *key: str, preferred: str = "") -> str:
        """The same on every node. It changes for few keys when a node comes or goes."""
        nodes = self._cluster.serving or self._cluster.nodes
        return preferred if preferred in self._cluster.nodes else max(nodes, key=lambda it: digest(it, *key))

    async def passed(
        self,
        request: HttpRequest,
        caller: Caller | None,
        access: Access,
        body: bytes,
        where: Where,
        *,
        endless: bool = False,
    ) -> bool:
        """Returns True once another node has answered the request, or False if it is this node's to serve.

        An `endless` stream is ended when this node drains.
        """
        cluster, give_up_at = self._cluster, time.monotonic() + SEARCH_PATIENCE
        while (node := await where()) not in (None, cluster.id):
            assert node is not None
            try:
                await self._pass_on(node, _written(request, caller, access, body), request, access, endless=endless)
                return True
            except Unasked:
                if time.monotonic() > give_up_at:
                    raise
                await asyncio.sleep(cluster.timing.tick)
        return False

    async def tell_others(self, request: HttpRequest, caller: Caller, access: Access, body: bytes) -> None:
        """Has every other node serve a short request too, for what one of them may hold. Their answers are dropped."""

        async def tell(node: str) -> None:
            with suppress(SovaError):
                await self._ask(node, _OPEN, self._vault.seal(json.encode(_written(request, caller, access, body))))

        await asyncio.gather(*map(tell, self._cluster.nodes - {self._cluster.id}))

    async def _pass_on(self, node: str, it: _Request, request: HttpRequest, access: Access, *, endless: bool) -> None:
        name, ended = it.id.encode(), False
        left = self._background.spawn(self._watch(node, name, request))
        try:
            batch = await self._ask(node, _OPEN, self._vault.seal(json.encode(it)))
            while True:
                access.operation, agent, access.task, access.error = batch.noted
                access.agent, ended = agent or access.agent, batch.ended
                if batch.status and not request.status:
                    await request.check_credential()
                    await request.start(batch.status, batch.headers)
                if ended and not batch.status:
                    raise SovaError("Sova failed to serve the request; its log has the cause")
                if endless and self._draining:
                    raise ShuttingDown("Sova is restarting; listen again in a moment")
                if batch.body or ended:
                    await request.write(batch.body, more=not ended)
                if ended or left.done():
                    return
                try:
                    batch = await self._ask(node, _MORE, name)
                except SovaError:
                    raise _lost(access) from None
        except Unanswered:
            raise _lost(access) from None
        except TimeoutError:  # The client has stopped reading.
            with suppress(SovaError):  # As Unasked, it would have the request served again.
                await self._cluster.ask(node, _HANG_UP, name)
        finally:
            left.cancel()

    async def _watch(self, node: str, name: bytes, request: HttpRequest) -> None:
        await request.disconnected()
        await self._cluster.ask(node, _HANG_UP, name)

    async def _ask(self, node: str, subject: str, body: bytes) -> _Batch:
        return _read_batch(await self._cluster.ask(node, subject, body))

    async def _open(self, sealed: bytes) -> bytes:
        given = _read_request(self._vault.open(sealed))
        caller = given.who.caller(given.standing, given.slice) if given.who else None
        guest = self._guests[given.id] = _Guest(given, caller)
        self._background.spawn(self._serve(guest, given.client))
        return await self._more(given.id.encode())

    async def _serve(self, guest: _Guest, client: str) -> None:
        guest.access = Access.start("", client)
        try:
            await self.serve(guest.request, guest.access)
        finally:
            guest.end()

    async def _more(self, name: bytes) -> bytes:
        if (guest := self._guests.get(name.decode())) is None:
            raise OutcomeUnknown("the request has been forgotten")
        if (batch := await guest.fetch()).ended:
            self._guests.pop(name.decode(), None)
        return json.encode(batch)

    async def _hang_up(self, name: bytes) -> bytes:
        if guest := self._guests.pop(name.decode(), None):
            guest.hang_up()
        return b""

    async def _sweep(self) -> None:
        for name, guest in list(self._guests.items()):
            if time.monotonic() - guest.fetched_at > FORSAKEN:
                self._guests.pop(name).forsake()

    async def drain(self) -> None:
        """Returns once the requests that were handed to this node have been answered."""
        self._draining = True
        while self._guests:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def close(self) -> None:
        await self._background.close()


def _written(request: HttpRequest, caller: Caller | None, access: Access, body: bytes) -> _Request:
    headers = {name: it for name, it in request.headers.items() if name not in _NOT_PASSED}
    asked = request.method, request.scope["raw_path"], request.scope["query_string"], headers, body, access.client
    if caller is None:
        return _Request(new_id(), *asked, None, Standing.STRANGER, "")
    return _Request(new_id(), *asked, Voucher.of(caller, claims=True), caller.standing, caller.slice)


def _lost(access: Access) -> OutcomeUnknown:
    return OutcomeUnknown("the node that served the request has gone, and it may have run", task_id=access.task)
