"""Callers' sessions in the handshake era.

A session's id is its handshake, sealed. So one that has been forgotten, for room or in a restart, comes back with
its next request, less its log level and subscriptions.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from sova.cluster import Cluster
from sova.model.errors import InvalidParams, NotFound
from sova.model.ids import new_id
from sova.model.json import Object
from sova.protocols.mcp.inbound.seals import seal, unseal
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.rpc import Client, object_in
from sova.security.vault import Vault

MAX_SESSIONS = 10_000
MAX_ID_LENGTH = 4_000
"""Half of the longest header line that nginx takes."""
LIFE = 30 * 86400.0
NO_ANSWER = rpc.failed("the caller gave no answer")


@dataclass(slots=True)
class Session:
    client: Client
    ended: bool = False
    asks: bool = True
    resources: set[str] = field(default_factory=set)
    """Those that it has subscribed to."""
    running: dict[Any, Callable[[], None]] = field(default_factory=dict)
    """From the id of each request in progress to what cancels it."""
    answers: dict[str, asyncio.Future[Object]] = field(default_factory=dict)
    """By the ids of the questions that it has been asked."""
    listen_anew: Callable[[], asyncio.Event] | None = None
    """While it has a stream open: brings that up to date with `resources`. The event is set once it is."""

    @property
    def opened_at(self) -> str:
        """The node, which has its session with a server behind Sova for as long as it lives."""
        return self.client.session.partition("@")[2]

    def stop_asking(self) -> None:
        """Its questions go unanswered, now and from now on."""
        self.asks = False
        for answer in self.answers.values():
            if not answer.done():
                answer.set_result(NO_ANSWER)


class Sessions:
    def __init__(self, vault: Vault, cluster: Cluster) -> None:
        self._vault, self._cluster = vault, cluster
        self.known: OrderedDict[tuple[str, str, str], Session] = OrderedDict()

    def open(self, owner: str, agent: str, hello: Object) -> tuple[str, Session]:
        wanted, capabilities = hello.get("protocolVersion"), hello.get("capabilities", {})
        if type(wanted) is not str or type(capabilities) is not dict:
            raise InvalidParams("`initialize` needs a `protocolVersion` and `capabilities`")
        info = {key: str(object_in(hello, "clientInfo").get(key, ""))[:100] for key in ("name", "version")}
        agreed = wanted if wanted in rpc.HANDSHAKE else rpc.HANDSHAKE[0]
        client = Client(agreed, rpc.without_tasks(capabilities), info, session=f"{new_id()}@{self._cluster.id}")
        token = seal(self._vault, client, "session", owner, agent, life=LIFE)
        if len(token) > MAX_ID_LENGTH:
            raise InvalidParams(f"the client's `capabilities` are too long for a session id of {MAX_ID_LENGTH:,} bytes")
        return token, self._keep((owner, agent, token), client)

    def get(self, owner: str, agent: str, token: str) -> Session:
        """Another owner's looks absent."""
        key = owner, agent, token
        if session := self.known.get(key):
            self.known.move_to_end(key)
        elif client := unseal(self._vault, token, "session", owner, agent):
            session = self._keep(key, msgspec.convert(client, Client))
        if session is None or session.ended:
            raise NotFound("there is no such session; start one with `initialize`")
        return session

    def _keep(self, key: tuple[str, str, str], client: Client) -> Session:
        if len(self.known) >= MAX_SESSIONS:  # Each of those that are at work has a connection, which bounds them.
            self.known.pop(next((key for key, it in self.known.items() if not it.running), key), None)
        session = self.known[key] = Session(client)
        return session
