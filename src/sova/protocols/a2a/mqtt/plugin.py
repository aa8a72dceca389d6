"""Joins A2A over MQTT to a node."""

import asyncio
import secrets

from yarl import URL

from sova.background import Background
from sova.directory.endpoint import Endpoint
from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.model.ids import digest
from sova.net.mqtt import ID, Broker, BrokerUrl, Login
from sova.protocols.a2a.mqtt.cards import Cards
from sova.protocols.a2a.mqtt.hub import Hub
from sova.protocols.a2a.mqtt.inbound import Responder
from sova.protocols.a2a.mqtt.outbound import MqttEndpoint, MqttOptions
from sova.protocols.a2a.mqtt.wire import Spot
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.protocols.upstream import Misplaced, Reach

SESSION = 3600
"""Seconds for which a broker keeps the replies of its agents for a Sova that is away."""
TIDY_EVERY = 60.0


class A2AOverMqtt(Plugin):
    Options = MqttOptions

    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        self._hubs: dict[tuple[Login, bool], Hub] = {}
        self._serving: tuple[Responder, Cards] | None = None
        self._running, self._chores = asyncio.Event(), Background()
        self._chores.repeat(self._tidy, every=TIDY_EVERY)

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint:
        try:
            broker, spot = Spot.parse(url)
        except ValueError as error:
            return Misplaced(str(error))
        options = MqttOptions.read(settings.options)
        login = self._login(broker, settings, options)
        requester = options.requester or (login.username if ID.fullmatch(login.username) else "sova")
        route = self.reach.route(URL(url), settings, lambda _: False)
        hub = self._hub(login, trusted=bool(settings.replicas))
        return MqttEndpoint(hub, spot, requester, route, settings, described)

    def _login(self, broker: BrokerUrl, settings: AgentSettings, options: MqttOptions) -> Login:
        """The agent's own or, at the broker on which Sova serves, Sova's."""
        own = self.reach.mqtt if self.reach.mqtt and self.reach.mqtt.url == broker else Login(url=broker)
        who = options if options.username else own
        tls = (settings.tls or own.tls) if broker.encrypted else None
        return Login(url=broker, username=who.username, password=who.password, tls=tls)

    def _hub(self, login: Login, *, trusted: bool) -> Hub:
        """The session's name is the same at each start, and tells it from Sova's other sessions at that broker."""
        if (login, trusted) not in self._hubs:
            reach, tls = self.reach, login.tls
            own = reach.node_name if not reach.cluster.shared else ""  # Two nodes would throw each other out.
            marks = (own or secrets.token_hex(6), login.url, login.username, login.password, str(trusted))
            files = b"".join(it.content for it in (tls.ca, tls.cert) if it) if tls else b""
            name = digest(*marks, content=files).hex()[:12]
            org, unit = (reach.mqtt.org, reach.mqtt.unit) if reach.mqtt else ("default", "sova")
            broker = Broker(
                login,
                f"{org}/{unit}/sova-{name}",
                session=SESSION if reach.node_name else 0,
                vet=None if trusted else reach.client.vetted_address,
            )
            self._hubs[login, trusted] = Hub(broker, name, reach.client.user_agent, self._running)
        return self._hubs[login, trusted]

    async def _tidy(self) -> None:
        for key in list(self._hubs):
            if not self._hubs[key].tidy():
                await self._hubs.pop(key).broker.close()

    def attach(self, site: Site) -> None:
        self._site = site
        self._running.set()

    async def listen(self) -> None:
        if broker := self._site.mqtt:
            cards = Cards(self._site, broker, self.reach.client.user_agent)
            self._serving = Responder(self._site, broker, cards), cards

    async def drain(self) -> None:
        if self._serving:
            responder, cards = self._serving
            await cards.close()
            await responder.drain()

    async def close(self) -> None:
        await self._chores.close()
        for part in (*(self._serving or ()), *(it.broker for it in self._hubs.values())):
            await part.close()
