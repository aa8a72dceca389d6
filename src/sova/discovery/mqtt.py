"""Agents that keep a retained card on a broker, as A2A over MQTT has them do."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress

from yarl import URL

from sova import formats
from sova.discovery.crawler import Crawler
from sova.discovery.mechanism import Lead, Mechanism, Sighting
from sova.discovery.target import Target
from sova.model import json
from sova.model.errors import CallerFault, NotFound, Unreachable
from sova.model.settings import BadSetting, Settings
from sova.net.mqtt import ID, Broker, BrokerUrl, Handler, Login, Message
from sova.net.mqtt.settings import PORTS
from sova.protocols.a2a.mqtt import wire
from sova.security.identity.shown import remember

MAX_CARDS_BYTES = 64 * 1024 * 1024
SETTLE = 0.2
"""Seconds without a card after which a broker is taken to have sent all that it retains."""
_ROOT = "$a2a/v1/discovery/"


class BrokerLogin(Settings, frozen=True, kw_only=True):
    username: str = ""
    """The name with which Sova logs in to the broker."""
    password: str = ""
    """The password with which Sova logs in to the broker."""


class Mqtt(Mechanism):
    Finding = BrokerLogin

    def applies(self, target: Target) -> bool:
        return target.kind == "name" and target.text.partition("://")[0] in PORTS

    async def find(
        self, target: Target, crawler: Crawler, options: BrokerLogin
    ) -> AsyncGenerator[Sighting | Lead, None]:
        cards: dict[str, bytes] = {}
        size = 0

        async def keep(card: Message) -> None:
            nonlocal size
            is_own = card.properties.get(wire.GATEWAY_RUN) == crawler.client.user_agent
            if not is_own and (size := size + len(card.payload) + len(card.topic)) <= MAX_CARDS_BYTES:
                cards[card.topic.removeprefix(_ROOT)] = card.payload

        async with _watching(target, crawler, options, keep) as broker:
            broken = asyncio.Event()
            broker.on_change.append(broken.set)
            await broker.caught_up()
            known = -1
            while known != len(cards):
                known = len(cards)
                await asyncio.sleep(SETTLE)
            if broken.is_set():
                raise Unreachable("the connection to the broker broke while its cards were read")
        url = broker.login.url
        for path, card in sorted(cards.items()):
            if all(map(ID.fullmatch, path.split("/"))):
                with suppress(CallerFault, formats.Unusable):  # One client's junk must not hide the others.
                    for about in formats.read(_placed(card, f"{url}/{path}"))[:1]:
                        yield Sighting(about, f"{url}/{path}", frozenset({"tls"} if url.encrypted else ()))
        if size > MAX_CARDS_BYTES:
            raise Unreachable(f"it has more than {MAX_CARDS_BYTES >> 20} MiB of cards; name an organisation or a unit")

    async def changes(self, target: Target, crawler: Crawler, options: BrokerLogin) -> AsyncGenerator[None, None]:
        changed, seen = asyncio.Event(), dict[int, int]()

        async def note(card: Message) -> None:
            """An agent that only comes or goes is no news here."""
            if seen.get(topic := hash(card.topic)) != (mark := hash(card.payload)):
                remember(seen, topic, mark)
                changed.set()

        async with _watching(target, crawler, options, note) as broker:
            broker.on_change.append(changed.set)
            while True:
                await changed.wait()
                changed.clear()
                yield


@asynccontextmanager
async def _watching(target: Target, crawler: Crawler, options: BrokerLogin, handler: Handler) -> AsyncIterator[Broker]:
    """No link is followed to a broker, so it is always one that the operator named."""
    try:
        url = URL(target.text)
        levels = list(filter(None, url.path.split("/")))
        if len(levels) > 3 or not all(map(ID.fullmatch, levels)) or url.query:
            raise ValueError("expected mqtt://BROKER, which /ORG or /ORG/UNIT may follow")
        where = BrokerUrl.parse(url.with_path(""))
        tls = crawler.route.tls if where.encrypted else None
        login = Login(url=where, username=options.username, password=options.password, tls=tls)
    except (ValueError, BadSetting) as error:
        raise NotFound(str(error)) from None
    broker = Broker(login, f"default/sova/discovery-{secrets.token_hex(6)}", quiet=True)
    broker.subscribe(_ROOT + "/".join([*levels, "+", "+", "+"][:3]), handler, retained=True, durable=False)
    broker.start()
    try:
        await broker.reached()
        yield broker
    finally:
        await broker.close()


def _placed(card: bytes, url: str) -> bytes:
    """The topic says where the agent is. Its card names at most a broker, and maybe by a name that only it knows."""
    read = json.decode(card)
    if type(read) is not dict:
        raise NotFound("it is not a card")
    way = {"url": url, "protocolBinding": wire.BINDING, "protocolVersion": "1.0"}
    if read.get("supportedInterfaces") == [way]:
        return card
    stale = ("url", "preferredTransport", "additionalInterfaces", "endpoints", "signatures")
    return json.encode({key: it for key, it in read.items() if key not in stale} | {"supportedInterfaces": [way]})
