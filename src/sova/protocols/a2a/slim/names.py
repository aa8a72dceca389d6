"""Keeps a SLIM name for Sova, and one for each agent.

A call does not say to which name it was sent, so each name needs an application and a server of its own.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

import slim_bindings as slim

from sova.background import Background
from sova.model.description import Interface
from sova.model.errors import NotFound, SovaError
from sova.protocols.a2a.slim import wire
from sova.protocols.a2a.slim.inbound import Responder
from sova.protocols.a2a.slim.link import FAILURES, App, Link, briefly, native
from sova.protocols.site import Site
from sova.protocols.slim import SlimSettings
from sova.security.policy import HELD

log = logging.getLogger(__name__)

MAX_NAMES = 256
LOOK_EVERY = 1.0
FIRST_LOOK = 2.0
"""Seconds for which a start waits for the node. After that Sova is ready without it."""
DUTY = "slim"
_GATEWAY = ""


class _Served(NamedTuple):
    app: App
    server: slim.Server
    serving: asyncio.Task[None]


class Names:
    def __init__(self, site: Site, link: Link, settings: SlimSettings, responder: Responder) -> None:
        self._site, self._link, self._settings, self._responder = site, link, settings, responder
        self._served: dict[str, _Served] = {}
        """By agent."""
        self._named: set[str] = set()
        """The agents that have a name, on this node or another."""
        self._looking, self._serving = Background(), Background()
        self._looked, self._problem = asyncio.Event(), ""

    async def start(self) -> None:
        self._looking.spawn(self._keep_up())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._looked.wait(), FIRST_LOOK)

    def interfaces(self, agent: str) -> list[Interface]:
        name_of = self._settings.name_of
        if agent in (self._served or self._named):
            return wire.interfaces(name_of(agent))
        return wire.interfaces(name_of(self._settings.id), tenant=agent)

    async def _keep_up(self) -> None:
        while True:
            try:
                await self._look()
                self._problem = ""
            except SovaError as error:
                if self._problem != str(error):
                    log.warning("agents are not yet served over SLIM: %s", error)
                self._problem = str(error)
            self._looked.set()
            await asyncio.sleep(LOOK_EVERY)

    async def _look(self) -> None:
        served = self._served
        await self._drop(
            [name for name, it in served.items() if it.serving.done() or not self._link.is_current(it.app)]
        )
        wanted = [_GATEWAY, *dict.fromkeys([it async for it in self._agents() if not self._settings.reserves(it)])]
        del wanted[1 + MAX_NAMES :]
        self._named = set(wanted)
        if self._settings.node and not await self._has_turn():
            wanted = []
        await self._drop([*served.keys() - wanted])
        for agent in wanted:
            if agent not in served:
                served[agent] = await self._serve(agent)

    async def _has_turn(self) -> bool:
        """One node of a cluster takes the names, since to SLIM two with the same token are one instance."""
        cluster = self._site.cluster
        if cluster.ready and cluster.holder(DUTY) is None:
            await cluster.take(DUTY)
        return cluster.holds(DUTY)

    async def _agents(self) -> AsyncIterator[str]:
        """Those that are named come first, and then those that an operator gave an address."""
        site, named = self._site, self._settings.agents
        for name in named:
            with suppress(NotFound):
                if name != "*" and (await site.listings.get(name, site.gate.keyring.admin)).record.visibility != HELD:
                    yield name
        if "*" in named:
            for name in site.listings.resident():
                yield name

    async def _serve(self, agent: str) -> _Served:
        app = await self._link.join(self._settings.name_of(agent or self._settings.id))
        server = slim.Server.new_with_connection(app.native, native(app.name), app.connection)
        self._responder.register(server, app.name, agent)
        return _Served(app, server, self._serving.spawn(_run(server)))

    async def _drop(self, agents: list[str]) -> None:
        async def drop(it: _Served) -> None:
            await briefly(it.server.shutdown_async())  # Its callers learn that their sessions have ended.
            it.serving.cancel()

        await asyncio.gather(*(drop(self._served.pop(it)) for it in agents))

    async def close(self) -> None:
        await self._looking.close()
        await self._drop([*self._served])
        await self._serving.close()


async def _run(server: slim.Server) -> None:
    with suppress(*FAILURES):  # The next look serves the name again.
        await server.serve_async()
