"""Sova's place in a SLIM network: its links, and all that runs on them."""

from contextlib import AsyncExitStack

from yarl import URL

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.address import Address, is_loopback
from sova.net.tls import ClientTls
from sova.protocols.a2a.slim.channels import Channels
from sova.protocols.a2a.slim.identity import Identity
from sova.protocols.a2a.slim.inbound import Responder
from sova.protocols.a2a.slim.link import Link
from sova.protocols.a2a.slim.names import Names
from sova.protocols.a2a.slim.outbound import Dialler, SlimEndpoint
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
        self._abroad: dict[tuple[Address, ClientTls | None], Dialler] = {}
        self._responder: Responder | None = None

    def _open(self, node: str, tls: ClientTls | None) -> Dialler:
        link = Link(self._identity, node, tls)
        dialler = Dialler(link, self._settings.name_of(f"{self._settings.id}.calls"))
        self._stack.push_async_callback(link.close)
        self._stack.push_async_callback(dialler.close)
        return dialler

    def endpoint(self, place: Place, settings: AgentSettings, described: Description | None) -> SlimEndpoint:
        """Raises ValueError. A SLIM network is private, so a description alone leads only where the operator allows."""
        own, node, dialler = self._settings, place.node, self._home
        if not (settings.replicas or any(matches(it, place.name) for it in own.allow)):
            raise ValueError("only its description gives that SLIM name; give it as `url`, or add it to `slim.allow`")
        if node and not self._is_home(node):
            if not settings.replicas:
                raise ValueError("its description names another SLIM node than Sova's; give that as its `url`")
            if (key := (node, settings.tls)) not in self._abroad:
                self._abroad[key] = self._open(f"{'https' if settings.tls else 'http'}://{node}", settings.tls)
            dialler = self._abroad[key]
        elif place.name.startswith(own.name_of("")):
            raise ValueError("Sova itself answers in that namespace; give Sova another in `slim.namespace`")
        route = self._reach.route(URL(f"slim://{place.name}"), settings, lambda _: False)
        return SlimEndpoint(dialler, place.name, route, settings, described)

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
        await self._stack.aclose()
