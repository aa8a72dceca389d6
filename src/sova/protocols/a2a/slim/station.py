"""Sova's place in a SLIM network: its links, and all that runs on them."""

import asyncio
import secrets
from contextlib import AsyncExitStack, suppress
from weakref import WeakSet

from yarl import URL

from sova.background import Background
from sova.directory.settings import AgentSettings, Timeouts
from sova.model.description import SLIM, Description
from sova.net.address import Address, is_loopback
from sova.net.client import Route
from sova.net.tls import ClientTls
from sova.protocols.a2a.outbound.calling import Way
from sova.protocols.a2a.slim.channels import Channels
from sova.protocols.a2a.slim.identity import Identity
from sova.protocols.a2a.slim.inbound import Responder
from sova.protocols.a2a.slim.link import Link
from sova.protocols.a2a.slim.names import LOOK_EVERY, Names
from sova.protocols.a2a.slim.outbound import Callee, Dialler, SlimEndpoint, ways_by_card
from sova.protocols.a2a.slim.wire import Place
from sova.protocols.site import Site
from sova.protocols.slim import SlimSettings
from sova.protocols.upstream import Reach
from sova.security.rights import matches


class Station:
    def __init__(self, settings: SlimSettings, reach: Reach) -> None:
        assert reach.identities is not None
        self._settings, self._reach, self._stack = settings, reach, AsyncExitStack()
        self._identity = Identity(settings, reach.identities)
        self._home = self._open(settings.node or "", settings.tls)
        self._abroad: dict[tuple[Address, ClientTls | None], tuple[Dialler, WeakSet[Callee]]] = {}
        """Other nodes, each with the agents that are called through it."""
        self._responder: Responder | None = None
        self._chores = Background()
        self._chores.repeat(self._leave_unused, every=LOOK_EVERY)

    def _open(self, node: str, tls: ClientTls | None) -> Dialler:
        """Each node of a cluster calls under a name of its own, for the answers to find it."""
        own = f"{self._settings.id}.calls" + (f".{secrets.token_hex(4)}" if self._reach.cluster.shared else "")
        return Dialler(Link(self._identity, node, tls), self._settings.name_of(own))

    def endpoint(self, place: Place, settings: AgentSettings, described: Description | None) -> SlimEndpoint:
        """Raises ValueError."""
        self._check(place, named=bool(settings.replicas))
        url = URL(f"slim://{place.name}")
        route = self._reach.route(url, settings, lambda _: False) if settings.replicas else Route()
        if place.node is None or self._is_home(place.node):
            return SlimEndpoint(Callee(self._home, place.name, route, settings.timeouts), described)
        if (key := (place.node, settings.tls)) not in self._abroad:
            scheme = "https" if settings.tls else "http"
            self._abroad[key] = self._open(f"{scheme}://{place.node}", settings.tls), WeakSet()
        dialler, users = self._abroad[key]
        users.add(agent := Callee(dialler, place.name, route, settings.timeouts))
        return SlimEndpoint(agent, described)

    def further_ways(self, card: Description, route: Route, timeouts: Timeouts) -> list[Way]:
        """Anyone in the network may take a name, so one from a card is told who calls, but shown no credential."""
        for interface in (it for it in card.interfaces if it.binding == SLIM):
            with suppress(ValueError):
                self._check(place := Place.parse(interface.url), named=False)
                agent = Callee(self._home, place.name, Route(attestation=route.attestation), timeouts)
                return ways_by_card(agent, interface, streams=card.streams)
        return []

    def _check(self, place: Place, *, named: bool) -> None:
        """A SLIM network is private, so a description alone leads only where the operator allows."""
        own, home = self._settings, place.node is None or self._is_home(place.node)
        if not (named or any(matches(it, place.name) for it in own.allow)):
            raise ValueError("only its description gives that SLIM name; give it as `url`, or add it to `slim.allow`")
        if not (named or home):
            raise ValueError("its description names another SLIM node than Sova's; give that as its `url`")
        if home and place.name.startswith(own.name_of("")):
            raise ValueError("Sova itself answers in that namespace; give Sova another in `slim.namespace`")

    async def _leave_unused(self) -> None:
        unused = [self._abroad.pop(key)[0] for key, (_, users) in list(self._abroad.items()) if not users]
        await asyncio.gather(*(it.close() for it in unused))

    def _is_home(self, node: Address) -> bool:
        url = URL(self._settings.node or f"http://{self._settings.listen}")
        host = url.raw_host or ""
        here = is_loopback(host) or host in ("0.0.0.0", "::")
        return node.port == url.port and (node.host == host or (here and is_loopback(node.host)))

    async def serve(self, site: Site) -> None:
        settings, link, stack = self._settings, self._home.link, self._stack
        if settings.listen:
            await link.listen(settings.listen, settings.listen_tls)
        self._responder = responder = Responder(site, self._identity, settings.caller)
        names = Names(site, link, settings, responder)
        stack.push_async_callback(responder.close)
        stack.push_async_callback(names.close)
        site.bindings.append(names.interfaces)
        if settings.channels:
            channels = Channels(site, link, settings)
            stack.push_async_callback(channels.close)
            await channels.start()
        await names.start()

    async def drain(self) -> None:
        if self._responder:
            await self._responder.drain()

    async def close(self) -> None:
        await self._chores.close()
        await self._stack.aclose()
        await asyncio.gather(self._home.close(), *(it.close() for it, _ in self._abroad.values()))
