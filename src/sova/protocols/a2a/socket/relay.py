"""A connector's end of a dial-in: it serves the remote Sova's requests, each for the owner that Sova names."""

import time
from collections.abc import Callable, Mapping
from urllib.parse import unquote

from sova.directory.agent import Agent
from sova.exchange.ticket import Ticket
from sova.model.call import Call, Caller, Grant, Standing, Voucher
from sova.model.json import Object
from sova.net.websocket import WebSocket
from sova.protocols.a2a.socket import wire
from sova.protocols.a2a.socket.answering import Answerer
from sova.protocols.a2a.wire import V10
from sova.protocols.site import Site
from sova.security import attribution
from sova.security.attestation import Attester, GrantSettings
from sova.security.identity.shown import remember

CALLER = "sova"
"""The entry in the connector's `callers` that all owners have."""
_UNNAMED = "sova/unnamed"
"""Everyone, when the agent's entry has `auth.identity` off. The remote Sova still keeps them apart."""
_TOKEN = "token"


class RelayedTokens(Attester):
    """The agent is shown the remote Sova's tokens, since those are the ones that it can verify and call onward with."""

    def __init__(self, url: str) -> None:
        self.settings, self.clock, self.honoured_at = GrantSettings(), time.time, url
        self._latest: dict[str, str] = {}
        """By owner and by task. The one that a task came with may have expired by now."""

    def note(self, token: str, owner: str, task_id: object) -> None:
        remember(self._latest, owner, token)
        if type(task_id) is str:
            remember(self._latest, task_id, token)

    def issue(self, who: Voucher, audience: str, *, expires_at: float, sealed: Voucher | None) -> str:
        task_id = sealed.grant.task if sealed and sealed.grant else ""
        return self._latest.get(task_id) or str((who.claims or {}).get(_TOKEN, ""))

    def informing(self, who: Voucher, agent: str) -> str:
        return self._latest.get(who.caller(Standing.MEMBER, "").owner, "")


class Relay(Answerer):
    max_in_flight = 20_000
    """The seats of the agent's entry at Sova are the real limit."""

    def __init__(
        self, site: Site, socket: WebSocket, agent: Agent, tokens: RelayedTokens, on_ready: Callable[[], None]
    ) -> None:
        super().__init__(site, socket, agent.name, {}, V10, "")
        self._local, self._tokens, self._on_ready = agent, tokens, on_ready

    async def intercept(self, body: Object) -> bool:
        if (method := body.get("method")) == wire.GET_CARD:
            card = wire.write_dialled_card(await self._site.exchange.describe(self._local))
            await self.socket.send(wire.response(body.get("id"), card))
        elif method == wire.READY:
            self._on_ready()
        return method == wire.GET_CARD or await super().intercept(body)

    async def send(self, call: Call) -> Ticket:
        """The task is named soon even if the agent is silent, since Sova cannot cancel one that has no name."""
        ticket = await super().send(call)
        ticket.streams = False
        return ticket

    def caller(self, params: Object, service_params: Mapping[str, str]) -> Caller:
        """One whose `owner` is the same here as at the remote Sova."""
        issuer, subject, user, *chain = (*map(unquote, (service_params.get(wire.OWNER) or _UNNAMED).split("/")), "", "")
        grant = Grant(chain=chain) if (chain := list(filter(None, chain))) else None
        token = service_params.get(attribution.HEADER.lower(), "")
        token = token if token.isascii() and token.isprintable() else ""
        caller = Caller(issuer, subject, Standing.MEMBER, user, name=CALLER, claims={_TOKEN: token}, grant=grant)
        message = params.get("message")
        self._tokens.note(token, caller.owner, message.get("taskId") if type(message) is dict else params.get("id"))
        return caller
