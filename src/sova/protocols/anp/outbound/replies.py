"""Agents' encrypted answers, which ANP has them send to the caller's own message service."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sova.model import errors
from sova.model.json import Object
from sova.protocols.anp.wire import rpc

if TYPE_CHECKING:
    from sova.protocols.anp.wire.direct import Plain, Session


class Replies:
    """One needs no credential: only the agent can encrypt in the session that a task waits on."""

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Session, str, asyncio.Future[Plain]]] = {}

    @contextmanager
    def awaited(self, session: "Session", message_id: str) -> Iterator["asyncio.Future[Plain]"]:
        future: asyncio.Future[Plain] = asyncio.get_running_loop().create_future()
        self._waiting[session.id] = session, message_id, future
        try:
            yield future
        finally:
            del self._waiting[session.id]

    def require_waiting(self) -> None:
        """Comes before a stranger's body is read."""
        if not self._waiting:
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


def _unawaited() -> rpc.Refusal:
    return rpc.Refusal("anp.direct.e2ee.session_not_found", "no task waits for an answer in that session")
