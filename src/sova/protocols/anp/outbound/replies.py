"""Agents' encrypted answers, which ANP has them send to the caller's own message service."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from sova.cluster import Cluster
from sova.model import errors, json
from sova.model.ids import digest
from sova.model.json import Object
from sova.protocols.anp.wire import rpc

if TYPE_CHECKING:
    from sova.protocols.anp.wire.direct import Plain, Session


class Replies:
    """One needs no credential: only the agent can encrypt in the session that a task waits on."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.expected = False
        """Some agent is sent encrypted messages, so another node may wait for its answer."""
        self._waiting: dict[str, tuple[Session, str, asyncio.Future[Plain]]] = {}

    @asynccontextmanager
    async def awaited(self, session: "Session", message_id: str) -> AsyncIterator["asyncio.Future[Plain]"]:
        future: asyncio.Future[Plain] = asyncio.get_running_loop().create_future()
        self._waiting[session.id] = session, message_id, future
        try:
            await self._cluster.take(_duty(session.id))
            yield future
        finally:
            del self._waiting[session.id]
            await self._cluster.give_up(_duty(session.id))

    async def awaited_at(self, params: Object) -> str | None:
        """The node that waits for this answer."""
        body = params.get("body")
        return await self._cluster.find_holder(_duty(str(body.get("session_id")))) if type(body) is dict else None

    def require_waiting(self) -> None:
        """Comes before a stranger's body is read."""
        if not (self._waiting or (self.expected and self._cluster.shared)):
            raise _unawaited()

    def take(self, method: str, params: Object) -> Object:
        if method != rpc.SEND:
            raise errors.UnknownMethod(f"this address takes only {rpc.SEND}, with the answer to a message of Sova's")
        meta, body = rpc.opened(params, rpc.E2EE, rpc.ENCRYPTED, dict[str, Any])
        if (waiting := self._waiting.get(str(body.get("session_id")))) is None:
            raise _unawaited()
        from sova.protocols.anp.wire.direct import accepted

        session, message_id, future = waiting
        plain = session.open(meta.message_id, body)
        # An agent that keeps one session for each peer would otherwise give one caller's answer to another.
        if plain.reply_to_message_id != message_id:
            raise errors.InvalidParams("`reply_to_message_id` must name the message that began the session")
        plain.part()
        if not future.done():
            future.set_result(plain)
        return accepted(meta, session.own, now=time.time())


def _duty(session_id: str) -> str:
    return f"anp/reply/{digest(content=json.encode(session_id)).hex()}"


def _unawaited() -> rpc.Refusal:
    return rpc.Refusal("anp.direct.e2ee.session_not_found", "no task waits for an answer in that session")
