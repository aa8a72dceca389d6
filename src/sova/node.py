"""Assembles a running node. This is the one place where the parts are wired together."""

import asyncio
import logging
import socket
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import Self

from aiohttp.abc import AbstractResolver
from msgspec.structs import asdict, replace

from sova import formats
from sova.api.front import Front
from sova.api.gauges import measure, measure_cluster
from sova.background import Background
from sova.cluster import Timing, cluster_on
from sova.cluster.census import Census
from sova.config import Config
from sova.directory.compute.fleet import Base
from sova.directory.compute.fleets import Fleets
from sova.directory.directory import Directory
from sova.directory.lead import Lead
from sova.directory.registry import Registry
from sova.discovery.federation.federation import Federation
from sova.discovery.publisher import Publisher
from sova.discovery.sources import Sources
from sova.discovery.window import Window
from sova.exchange.exchange import Exchange
from sova.exchange.files.files import Files
from sova.exchange.topics.access import Access
from sova.exchange.topics.topics import Topics
from sova.exchange.warden import Warden
from sova.home import Home
from sova.infrastructure.keeper import keeper_on
from sova.infrastructure.ledger import Ledger
from sova.infrastructure.machine import memory_size
from sova.infrastructure.overview import Overview
from sova.infrastructure.services import Services
from sova.infrastructure.slices import Slices
from sova.infrastructure.turnstile import Turnstile
from sova.model.json import Object
from sova.net.address import Address, HttpUrl, is_loopback
from sova.net.client import Client
from sova.net.coap.sequences import Sequences
from sova.net.mqtt import Broker
from sova.net.server import HttpServer, bind, local_url
from sova.offline import opened_store
from sova.protocols.mqtt import DUTY as MQTT_DUTY
from sova.protocols.registry import Protocols
from sova.protocols.site import Site
from sova.protocols.upstream import Reach
from sova.security.attestation import Attester
from sova.security.conduct.conduct import Conduct
from sova.security.gate import Gate
from sova.security.grants import Grants
from sova.security.guards.guards import Guards
from sova.security.identity.devices import Devices
from sova.security.identity.identities import Identities
from sova.security.keys import Keyring
from sova.security.logins import Logins
from sova.security.plane import Plane
from sova.security.policy import Policy
from sova.security.signing import Signer
from sova.security.trust.trust import Trust
from sova.security.vault import kept_secret
from sova.store.files.folder import Folder
from sova.store.nodes import Nodes
from sova.store.proofs import Proofs
from sova.systems.systems import Systems
from sova.telemetry import LogWriter, Telemetry
from sova.telemetry.siblings import Siblings

log = logging.getLogger(__name__)

STORE_CHECK = 1.0
FAREWELL = 2.0
"""Seconds for the last answers to be written, once the drain's time is up."""
_NEED_RESTART = ("listen", "grpc", "tls", "mqtt", "slim", "store", "search")
_OWN = ("listen", "grpc", "tls", "coap", "slim", "store", "memory", "access_log", "tracing", "drain", "drain_notice")
"""Settings in which the nodes of a cluster may differ."""


class Node:
    """Serves from `__aenter__` until `__aexit__`. Call `drain` before leaving, so that no call is cut off."""

    def __init__(
        self,
        config: Config,
        home: Home,
        urls: Sequence[HttpUrl] = (),
        *,
        log_writer: LogWriter | None = None,
        resolver: AbstractResolver | None = None,
        relayed: Attester | None = None,
        timing: Timing | None = None,
        listener: socket.socket | None = None,
        siblings: Siblings | None = None,
    ) -> None:
        """With `relayed` it is a connector's: it has no listener, and shows its agent another Sova's tokens.

        A worker is given the `listener` that it shares with its `siblings`.
        """
        self._listener, self._siblings = listener, siblings
        self._relayed, self._timing = relayed, timing
        self.config, self.home = config, home
        self._urls, self._log_writer, self._resolver = urls, log_writer, resolver

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _start(self, stack: AsyncExitStack) -> None:
        config, home = self.config, self.home
        stack.enter_context(home.lock())
        listener = None if self._relayed else stack.enter_context(self._listener or bind(config.listen))
        listen = Address(config.listen.host, listener.getsockname()[1] if listener else 0)

        store, vault, audit = await stack.enter_async_context(opened_store(home, config.store))
        self.store, policy = store, Policy(time.time)
        self.cluster = cluster = cluster_on(store.database, self._timing)
        stack.push_async_callback(cluster.leave)
        await cluster.join()
        await audit.start(cluster)
        mark = vault.key_for("user agent") if cluster.shared else b""
        self._client = client = Client(config.egress, self._resolver, mark)
        stack.push_async_callback(client.close)
        self.logins = logins = Logins(store.catalog, vault, client, cluster)
        stack.push_async_callback(logins.close)
        await logins.load()
        reach = Reach(client, logins)
        reach.mqtt, reach.node_name = config.mqtt, vault.key_for("node name")[:6].hex()
        reach.cluster = cluster
        reach.sequences = sequences = Sequences(store.catalog.advance)
        self._protocols = protocols = Protocols(reach)
        stack.push_async_callback(protocols.close)

        self.keeper = keeper = keeper_on(cluster, Ledger(store.catalog, vault), client)
        stack.push_async_callback(keeper.close)
        await keeper.load()

        telemetry, signer = Telemetry(), Signer(store.catalog, vault, time.time, cluster)
        stack.push_async_callback(telemetry.tracer.close)
        await signer.load()
        proofs = Proofs(store.database) if cluster.shared else None
        plane = Plane(store.catalog, vault, client, audit, signer, telemetry.metrics, cluster, proofs)
        identities, trust, guards, conduct = Identities(plane), Trust(plane), Guards(plane), Conduct(plane)
        for part in (identities, trust, guards, conduct):
            stack.push_async_callback(part.close)

        lead = Lead(cluster, store.entries.configs, vault.key_for("configs"))
        registry = Registry(store.entries, lead, config.search.model, telemetry.metrics.embedded.inc)
        self.directory = directory = Directory(registry, vault, policy, trust, conduct, protocols.connect, formats.read)
        stack.push_async_callback(directory.close)
        await directory.join()
        slices, attester = Slices(), self._relayed or Attester(signer, vault, time.time)
        self.exchange = exchange = Exchange(
            store,
            directory.roster,
            slices,
            Warden(directory.roster, policy, audit, guards, conduct),
            cluster=cluster,
            client=client,
            vault=vault,
            attester=attester,
            metrics=telemetry.metrics,
            tracer=telemetry.tracer,
            render=protocols.render,
            retention=config.retention,
            retry_window=config.retry_window,
        )
        files = Files(store, Folder(home.files), vault.key_for("files"), client, reach.route)
        exchange.depot.files, files.base_url = files, self._base_url
        if self._relayed:
            exchange.depot.title = "the agent's connector"
        stack.push_async_callback(files.close)
        await files.load(cluster)
        stack.push_async_callback(exchange.close)
        if cluster.shared:
            from sova.infrastructure.sharing.commons import Commons
            from sova.store.sheets import Sheets

            slices.commons = Commons(Sheets(store.database), cluster)
            stack.push_async_callback(slices.commons.close)
        access = Access(policy, audit, conduct, directory.roster)
        topics = Topics(store, exchange, directory.roster, access, slices, cluster)
        stack.push_async_callback(topics.close)
        await topics.load()
        topics.reachable = self._relayed is None
        topics.measure(telemetry.metrics)
        base = Base(keeper, directory.roster, slices, store.tasks, client, home.path / "logs")
        self._fleets = fleets = Fleets(base, exchange.homes)
        stack.push_async_callback(fleets.close)
        stack.push_async_callback(exchange.homes.close)
        directory.roster.home_speaks = exchange.homes.speaks_for
        keyring = Keyring(store.catalog, kept_secret(home.admin_key), cluster)
        await keyring.load()
        await keyring.show_admin_key()
        self._services = services = Services(keeper, slices, client)
        turnstile = Turnstile(store.tasks.journal.is_behind)
        self.site = site = Site(
            exchange,
            topics,
            directory.listings,
            directory.added,
            Gate(keyring, Grants(attester, exchange.is_open), identities, audit, self._is_private),
            policy,
            audit,
            signer,
            trust,
            slices,
            turnstile,
            Overview(services, turnstile, policy),
            vault,
            telemetry,
            cluster,
            Census(cluster, Nodes(store.database), vault.key_for("census"), str(listen)),
            listen,
            config.tls,
            config.grpc_address,
            is_worker=self._siblings is not None,
        )
        measure(telemetry.metrics, directory, slices, turnstile)
        measure_cluster(telemetry.metrics, cluster, site.census)
        site.infrastructure.measure(telemetry.metrics)
        exchange.mailroom.measure(telemetry.metrics)
        store.tasks.journal.timed = telemetry.metrics.commits.observe
        telemetry.metrics.gauge("store_up", "Whether the store can be written.", lambda: store.database.writable)
        exchange.depot.as_now, exchange.depot.lets_in = site.gate.as_now, site.gate.lets_in

        if config.coap:
            from sova.net.coap.listener import Listener
            from sova.net.coap.windows import Windows

            site.coap = Listener(config.coap, sequences, audit.refused)
            site.coap.windows = Windows(store.catalog.fact, store.catalog.swap_fact) if cluster.shared else None
            stack.push_async_callback(site.coap.close)
        reach.slim, reach.identities = config.slim, site.gate.identities
        if config.slim:
            protocols["slim"]
        await self._configure(config)
        audit.note("started", **_outline(config))
        self.systems = systems = Systems(site, directory, services, client, config.outset)
        stack.push_async_callback(systems.close)
        await systems.load()
        await directory.start(config.entries, self._urls)
        await fleets.follow_roster(restart=True)
        await exchange.start()
        files.start()
        directory.roster.on_join = exchange.on_join
        chores = Background()
        stack.push_async_callback(chores.close)
        chores.repeat(store.check, every=STORE_CHECK)
        chores.spawn(telemetry.metrics.watch_loop())
        if self._siblings:
            telemetry.metrics.siblings = self._siblings
            chores.spawn(self._siblings.answer(telemetry.metrics.collect))

        site.mqtt = Broker.serving(config.mqtt) if config.mqtt else None
        await protocols.start(site, everything=bool(config.mqtt or config.coap))
        if site.coap:
            site.coap.start()
        if site.mqtt:
            site.mqtt.share(partial(cluster.lead, MQTT_DUTY))
            stack.push_async_callback(site.mqtt.close)
        topics.start()
        self._publisher = publisher = Publisher(window := Window(site, directory, client))
        self.sources, self.federation = Sources(window), Federation(window)
        for view in (publisher, self.sources, self.federation):
            stack.push_async_callback(view.close)
        await self._configure_discovery(config)
        self._front = Front(site, directory, store, protocols, publisher, logins, client.user_agent)
        self._server = HttpServer(self._front, config.tls)
        stack.push_async_callback(lead.close)
        stack.push_async_callback(cluster.stop)
        cluster.start()
        self._serving = stack.enter_context(ExitStack())
        if listener is not None:
            self._serving.enter_context(home.serving(self.url, config.tls.certificate() if config.tls else None))
            await self._server.start(listener)
        stack.callback(self._server.abort)
        keeper.sweep()
        directory.run()
        systems.run()

    @property
    def url(self) -> str:
        """Where this machine reaches the node."""
        return local_url(self.site.listen, self.site.tls)

    def _base_url(self, host: str) -> str:
        return self.site.base_url({"host": host}) if host or self.site.public_url else self.url

    def _is_private(self) -> bool:
        site = self.site
        listeners = filter(None, (site.listen, site.grpc))
        published = site.public_url or site.public_grpc
        holds_credentials = self.directory.holds_credentials or self.logins.held or self.config.slim
        return all(is_loopback(it.host) for it in listeners) and not published and not holds_credentials

    async def _configure(self, config: Config) -> None:
        site = self.site
        await self._services.prepare(config.infrastructure)  # Raises before anything has changed.
        await self.directory.lead.configure(lambda: config.subjects(self._urls))
        await site.telemetry.tracer.configure(config.tracing)
        self._client.egress = config.egress
        await site.gate.keyring.configure(config.callers)
        site.policy.configure(config.callers, config.rules)  # At once, so that no new caller is without its list.
        site.signer.issuer = (config.public_url or site.signer.own_urn).rstrip("/")
        await site.gate.identities.configure(config.identity, config.callers)
        site.gate.identities.devices = devices = Devices(config.callers, config.coap.unprotected if config.coap else "")
        if site.coap:
            site.coap.configure(config.coap, devices.contexts)
        await site.trust.configure(config.trust)
        await self.exchange.warden.guards.configure(config.guards, [it.key for it in config.callers.values()])
        await self.exchange.warden.conduct.configure(config.conduct)
        self.exchange.depot.attester.settings = config.grants
        site.audit.settings = config.audit
        site.slices.configure(config.slices)
        site.slices.memory = config.memory or memory_size() / 2
        site.gate.anonymous = config.anonymous
        await site.topics.configure(config.topics, lambda name: site.gate.supposed(name, "", {}))
        site.public_url, site.public_grpc = config.public_url, config.public_grpc
        site.telemetry.access_log = self._log_writer if config.access_log else None
        self.exchange.depot.retention, self.exchange.depot.retry_window = config.retention, config.retry_window
        notifier = self.exchange.notifier
        notifier.default, notifier.base_url = config.notify, (config.public_url or self.url).rstrip("/")
        habits = {name: it.files for name, it in config.callers.items()}
        self.exchange.depot.files.configure(config.files, config.retention, habits)
        self.config = config
        await site.census.configure(lambda: {name: it for name, it in asdict(config).items() if name not in _OWN})
        await self._services.configure(config.infrastructure, config.public_url or "")

    async def _configure_discovery(self, config: Config) -> None:
        await self._publisher.configure(config.publish)
        await self.sources.configure(config.sources)
        await self.federation.configure(config.peers)

    async def reload(self, config: Config) -> None:
        """Calls in progress go on as they began."""
        async with self.directory.lead.changing:
            await self._reload(config)

    async def _reload(self, config: Config) -> None:
        self.directory.configured.check(config.entries)  # Raises before anything has changed.
        await self.systems.check(config.outset)
        fixed = {name: getattr(self.config, name) for name in _NEED_RESTART}
        if changed := [name for name, value in fixed.items() if getattr(config, name) != value]:
            log.warning("a change to %s takes effect at the next start", " and ".join(changed))
        if (config.coap and config.coap.listen) != (self.site.coap and self.site.coap.listen):
            log.warning("a change to coap.listen takes effect at the next start")
        sections = [name for name in config.__struct_fields__ if getattr(config, name) != getattr(self.config, name)]
        self.site.audit.note("change", action="reload", changed=sections, **_outline(config))
        await self._configure(replace(config, **fixed))
        await self.directory.configured.configure(config.entries)
        await self._fleets.follow_roster()
        await self._configure_discovery(config)
        await self.systems.configure(config.outset)

    async def drain(self) -> None:
        """Stops listening, lets calls finish for up to `drain` seconds, and leaves the rest for the next start."""
        self._front.draining = self._front.lingering = True
        await self.cluster.resign()
        await self.cluster.linger(self.config.drain_notice)
        self._front.lingering = False
        if self.site.mqtt:
            self.site.mqtt.pause()
        self._serving.close()
        self.directory.registry.feed.close()
        self.site.topics.drain()
        await self.exchange.drain()
        listeners = [self._server.drain(), *(plugin.drain() for plugin in self._protocols.loaded.values())]
        listeners.append(self.site.handover.drain())
        listeners += [self.site.coap.drain()] if self.site.coap else []
        work = self.exchange.tethered_ended(), self._fleets.finished()
        closing = [asyncio.ensure_future(it) for it in (*listeners, *work)]
        try:
            await asyncio.wait(closing, timeout=self.config.drain)
            if self.site.slices.commons:
                await self.site.slices.commons.close()
            await self.exchange.halt()
            await asyncio.wait(closing[: len(listeners)], timeout=FAREWELL)
        finally:
            for task in closing:
                task.cancel()


def _outline(config: Config) -> Object:
    return {"agents": len(config.agents), "callers": len(config.callers), "rules": len(config.rules)}
