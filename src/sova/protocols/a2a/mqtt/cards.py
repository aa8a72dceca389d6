"""Keeps a retained card, with its presence, for each agent that everyone on the broker may know of.

A connection has only one will. So each card has a connection of its own, and the broker marks them all offline the
moment that Sova dies.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress

from sova.background import Background
from sova.directory.listings import Listing
from sova.model import json
from sova.model.call import Caller, Standing
from sova.model.description import Description, Interface
from sova.model.errors import NotFound, SovaError
from sova.net.mqtt import ID, Broker, Message
from sova.protocols.a2a.mqtt import wire
from sova.protocols.a2a.mqtt.wire import Spot
from sova.protocols.a2a.wire.card import write_card
from sova.protocols.site import Site
from sova.security.policy import HELD

log = logging.getLogger(__name__)

MAX_CARDS = 256
MAX_CARD_BYTES = 65_535
"""The most that a will can hold."""
MAX_OTHERS = 100_000
"""Cards that others have published in Sova's unit."""
LOOK_EVERY = 1.0
_WORLD = Caller("sova", "world", Standing.WORLD)


class _Card:
    def __init__(self, main: Broker, spot: Spot, marks: dict[str, str]) -> None:
        own = spot.path == main.client_id
        self._link = Broker(main.settings, spot.path + ".card" * own, quiet=True)
        self._topic, self._marks = spot.discovery, marks
        self.source: object = None
        """What the payload was written from."""
        self.payload, self._online = b"", False
        self._link.on_change.append(self._publish)

    def show(self, payload: bytes, *, online: bool) -> None:
        if (payload, online) != (self.payload, self._online):
            is_new, self.payload, self._online = not self.payload, payload, online
            self._link.will = self._message("offline", "lwt")
            if is_new:
                self._link.start()
            self._publish()

    def _message(self, status: str, source: str) -> Message:
        properties = {wire.STATUS: status, wire.STATUS_SOURCE: source, **self._marks}
        return Message(self._topic, self.payload, properties, retain=True)

    def _publish(self) -> None:
        if self._link.connected:
            with suppress(SovaError):
                self._link.post(self._message("online" if self._online else "offline", "agent"), resend=False)

    async def close(self) -> None:
        await self._link.close()


class Cards:
    def __init__(self, site: Site, broker: Broker, run: str) -> None:
        self._site, self._broker, self._settings = site, broker, broker.settings
        self._marks = {wire.GATEWAY: broker.client_id, wire.GATEWAY_RUN: run}
        self._cards: dict[str, _Card] = {}
        self._ours: set[str] = set()
        """The cards that the broker has from this Sova, in this run or an earlier one."""
        self._others: set[str] = set()
        self._complaints: set[str] = set()
        self._due, self._work = asyncio.Event(), Background()
        broker.subscribe(self._spot("+").discovery, self._on_card, retained=True, durable=False)
        broker.on_change.append(self._due.set)
        self._work.spawn(self._keep_up())

    def is_anothers(self, name: str) -> bool:
        """Another responder in the unit has this name, so Sova neither answers for it nor replaces its card."""
        return name in self._others

    def _spot(self, name: str) -> Spot:
        return Spot(self._settings.org, self._settings.unit, name)

    async def _on_card(self, card: Message) -> None:
        name = card.topic.rpartition("/")[2]
        self._ours.discard(name)
        self._others.discard(name)
        if card.payload and card.properties.get(wire.GATEWAY) == self._broker.client_id:
            self._ours.add(name)
        elif (card.payload or card.oversized) and name not in self._cards and len(self._others) < MAX_OTHERS:
            self._others.add(name)

    async def _keep_up(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_EVERY):
                    await self._due.wait()
            if self._due.is_set():
                self._due.clear()
                await self._broker.caught_up()
            with suppress(SovaError):  # The store or the broker is away, and says so itself.
                if self._broker.connected:
                    await self._look()
                elif self._broker.stands_aside:
                    await self._let_go()
                else:
                    self._show_offline()

    async def _look(self) -> None:
        wanted: dict[str, Listing] = {}
        async for it in self._candidates():
            name = it.record.name
            if name in self._others:
                self._complain(f"the agent {name!r} is not served over MQTT: another's card in the unit has its name")
            elif len(wanted) >= MAX_CARDS and name not in wanted:
                self._complain(f"only {MAX_CARDS} agents have a card on the broker; the others can still be called")
            elif it.callable and it.record.visibility != HELD and ID.fullmatch(name):
                wanted[name] = it
        for name in (self._cards.keys() | self._ours) - wanted.keys():
            if card := self._cards.pop(name, None):
                await card.close()
            self._broker.post(Message(self._spot(name).discovery, retain=True), resend=False)
        for name, listing in wanted.items():
            if name not in self._cards:
                self._cards[name] = _Card(self._broker, self._spot(name), self._marks)
            self._show(self._cards[name], listing)

    async def _candidates(self) -> AsyncIterator[Listing]:
        listings, admin, named = self._site.listings, self._site.gate.keyring.admin, self._settings.cards
        for name in named:
            with suppress(NotFound):
                yield await listings.get(name, admin)
        for listing in await listings.page("", MAX_CARDS + 1, admin if "*" in named else _WORLD):
            yield listing

    def _show(self, card: _Card, listing: Listing) -> None:
        name, payload = listing.record.name, card.payload
        keyed = not (self._site.gate.anonymous or self._settings.caller)
        if card.source != (source := (listing.description, keyed)):
            card.source = source
            way = Interface(f"{self._settings.url}/{self._spot(name).path}", "a2a", wire.BINDING, "1.0")
            written = write_card(listing.description, [way], keyed=keyed)
            written["name"] = written["name"] or name  # It may not have answered yet.
            if len(payload := json.encode(written)) > MAX_CARD_BYTES:
                self._complain(f"the card of {name!r} is too long for MQTT, so only its name and address are published")
                payload = json.encode(write_card(Description(name), [way], keyed=keyed))
        card.show(payload, online=listing.availability != "down")

    def _show_offline(self) -> None:
        for card in self._cards.values():
            card.show(card.payload, online=False)

    def _complain(self, problem: str) -> None:
        if problem not in self._complaints:
            self._complaints.add(problem)
            log.warning("%s", problem)

    async def close(self) -> None:
        """The cards stay, marked offline unless another node will serve them."""
        await self._work.close()
        if not self._site.cluster.serving - {self._site.cluster.id}:
            self._show_offline()
        await self._let_go()

    async def _let_go(self) -> None:
        """With no word, so that the node which takes the session over finds them as they were."""
        cards, self._cards = self._cards, {}
        await asyncio.gather(*(it.close() for it in cards.values()))
