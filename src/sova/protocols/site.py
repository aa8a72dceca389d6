"""What a node offers to the protocols that serve its callers."""

import logging
import re
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from sova.cluster import Cluster
from sova.cluster.census import Census
from sova.directory.added import Added
from sova.directory.listings import Listings
from sova.exchange.exchange import Exchange
from sova.exchange.files.links import reached_by
from sova.exchange.ticket import Ticket
from sova.exchange.topics.topics import Topics
from sova.infrastructure.overview import Overview
from sova.infrastructure.slices import Slice, Slices
from sova.infrastructure.turnstile import Turnstile
from sova.model.call import Call, Caller, Webhook, principal_of
from sova.model.content import Message, Request
from sova.model.description import Interface
from sova.model.errors import SovaError, Unauthenticated
from sova.model.ids import derived_id
from sova.model.trace import trace_of as trace_of
from sova.net import lane
from sova.net.address import Address, is_loopback
from sova.net.asgi import HttpRequest
from sova.net.mqtt import Broker
from sova.net.tls import ServerTls
from sova.protocols.handover import HANDED, Handover
from sova.protocols.hang_ups import HangUps
from sova.security.audit import Audit
from sova.security.gate import Gate
from sova.security.identity.shown import Shown
from sova.security.policy import Policy
from sova.security.signing import Signer
from sova.security.trust.trust import Trust
from sova.security.vault import Vault
from sova.telemetry import Access, Telemetry, spans

if TYPE_CHECKING:
    from sova.net.coap.listener import Listener

log = logging.getLogger(__name__)

_HOST = re.compile(r"[A-Za-z0-9._-]+(:[0-9]{1,5})?|\[::1\](:[0-9]{1,5})?")


@dataclass(slots=True)
class Site:
    exchange: Exchange
    topics: Topics
    listings: Listings
    added: Added
    gate: Gate
    policy: Policy
    audit: Audit
    signer: Signer
    trust: Trust
    slices: Slices
    turnstile: Turnstile
    infrastructure: Overview
    vault: Vault
    telemetry: Telemetry
    cluster: Cluster
    census: Census
    listen: Address
    tls: ServerTls | None = None
    grpc: Address | None = None
    is_worker: bool = False
    """Whether other nodes listen on the same ports."""
    public_url: str | None = None
    public_grpc: Address | None = None
    coap: "Listener | None" = None
    """Add routes in `Plugin.listen`, through `coap_routes`."""
    mqtt: Broker | None = None
    """Subscribe in `Plugin.listen`. It connects after that, and may be away at any time."""
    bindings: list[Callable[[str], Iterable[Interface]]] = field(default_factory=list)
    """Each gives further A2A interfaces for the card of the agent with that name."""

    handover: Handover = field(init=False)
    hang_ups: HangUps = field(init=False)

    def __post_init__(self) -> None:
        self.handover, self.hang_ups = Handover(self.cluster, self.vault), HangUps(self.exchange)
        self.gate.identities.tls = self.tls

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"

    def base_url(self, headers: Mapping[str, str]) -> str:
        """From `public_url`, or else from the name by which the caller reached Sova."""
        host = headers.get("host", "")
        return (self.public_url or f"{self.scheme}://{host if _HOST.fullmatch(host) else self.listen}").rstrip("/")

    def agent_url(self, name: str, headers: Mapping[str, str]) -> str:
        return f"{self.base_url(headers)}/agents/{name}"

    async def identify(self, request: HttpRequest, access: Access) -> Caller:
        """Comes first, so that no body is read without a credential."""
        if HANDED in request.scope:
            return await self._take_over(request, access)
        shown = _HttpShown(self, request, access.client)
        caller, its = await self.let_in(shown, access)
        request.confirm = partial(self.gate.confirm, shown)
        self.treat(request, its)
        return caller

    async def send(
        self,
        caller: Caller,
        agent: str,
        message: Message,
        request: HttpRequest,
        access: Access,
        webhook: Webhook | None = None,
    ) -> Ticket:
        """Gives an agent the message that a request holds, with the request's `Idempotency-Key` and trace context."""
        message.id = message.id or keyed_message_id(caller, request.headers)
        call = Call(caller, agent, Request(message, trace=trace_of(request.headers)), webhook=webhook)
        ticket = await self.exchange.send(call, cancellable=False)
        access.task = ticket.run.record.id
        return ticket

    async def _take_over(self, request: HttpRequest, access: Access) -> Caller:
        caller: Caller | None = request.scope[HANDED]
        if caller is None:
            raise Unauthenticated("this needs a credential")
        access.visit.carrier = request.headers
        reached_by.set(request.headers.get("host", ""))
        await self.admit(caller, access)
        return caller

    def shown(self, request: HttpRequest, access: Access) -> Shown:
        return _HttpShown(self, request, access.client)

    def treat(self, request: HttpRequest, its: Slice) -> None:
        reached_by.set(request.headers.get("host", ""))
        if its.lane.marks is not None:
            request.mark(its.lane.marks)
        if its.settings.compresses:
            request.compress()

    async def let_in(self, shown: Shown, access: Access) -> tuple[Caller, Slice]:
        """Waits while the gateway is busy with higher slices. From then on the request uses its slice's connections."""
        visit = access.visit
        visit.carrier = visit.carrier or shown.headers
        try:
            caller = await self.gate.identify(shown)
        except Unauthenticated:
            await self.hold_back_stranger()
            raise
        visit.waited("authenticate", visit.began)
        shown.reauthorize = partial(self._reauthorize, access)
        return caller, await self.admit(caller, access)

    def _reauthorize(self, access: Access, now: Caller) -> None:
        access.slice = self.exchange.roles.slice_for(now, access.agent)  # A socket's later calls go by this.
        self.exchange.warden.confirm(now, access.agent)

    async def admit(self, caller: Caller, access: Access) -> Slice:
        """The rest of `let_in`, for a caller that is already known."""
        access.caller, access.slice = caller.owner, self.exchange.roles.slice_for(caller, access.agent)
        its = self.slices[access.slice]
        lane.current.set(its.lane)
        if its.level:
            await self._wait(its, caller)
        return its

    async def take_turn(self, caller: Caller) -> None:
        """Each call in a request that holds several takes its own."""
        if (its := self.slices[caller.slice]).level:
            await self._wait(its, caller)

    async def _wait(self, its: Slice, caller: Caller) -> None:
        began = time.time()
        try:
            await self.turnstile.enter(its, principal_of(caller.owner))
        finally:
            if (seconds := time.time() - began) >= spans.BRIEF:
                self.telemetry.metrics.held(its.name).observe(seconds)
                spans.waited("wait at the gateway", began)

    async def hold_back_stranger(self) -> None:
        """A request with no identity waits as the lowest slice does, or leaving the key out would jump the queue."""
        *_, lowest = self.slices
        if lowest.level:
            await self.turnstile.enter(lowest, "")


class _HttpShown(Shown):
    def __init__(self, site: Site, request: HttpRequest, client: str) -> None:
        self.headers, self.method, self.client, self.port = request.headers, request.method, client, site.listen.port
        self.old_http = request.scope["http_version"] == "1.0"
        # The request will hold on to this, and a cycle would leave both to the collector.
        self._site, self._scope, self._request = site, request.scope, weakref.ref(request)

    def url(self) -> str:
        scope, site = self._scope, self._site
        host, port = scope["server"]
        if is_loopback(host) and self.headers.get("host", "").partition(":")[0] == "localhost":
            host = "localhost"
        own = f"{site.scheme}://{Address(host, port)}".removesuffix(":443" if site.tls else ":80")
        query = b"?" + scope["query_string"] if scope["query_string"] else b""
        return (site.public_url or own).rstrip("/") + str(scope["raw_path"] + query, "latin-1")

    def place(self) -> tuple[str, str]:
        return self._site.base_url(self.headers), self._scope["raw_path"].decode()

    async def body(self) -> bytes:
        request = self._request()
        assert request is not None
        return await request.peek()

    @cached_property
    def _tls(self) -> Any:
        return self._scope["transport"].get_extra_info("ssl_object")

    def certificate(self) -> bytes | None:
        return self._tls.getpeercert(binary_form=True) if self._tls else None

    def chain(self) -> Sequence[bytes]:
        """Python has a public name for this only from 3.13."""
        return [it.public_bytes().encode() for it in self._tls._sslobj.get_unverified_chain() or ()]


def explained(failure: Exception, access: Access) -> SovaError:
    """What to tell the caller of a request that failed. Only the log sees the cause of a fault in Sova."""
    if not isinstance(failure, SovaError):
        log.error("a request failed inside Sova", exc_info=failure)
        failure = SovaError("Sova failed to serve the request; its log has the cause", task_id=access.task)
    access.error = failure.reason
    return failure


def keyed_message_id(caller: Caller, headers: Mapping[str, str]) -> str:
    """The message id that an `Idempotency-Key` stands for. Empty without one, and Sova then makes a new id."""
    key = headers.get("idempotency-key")
    return derived_id(caller.owner, key) if key else ""
