"""Keeps what peers offer, as entries of the directory. None is resident.

Each offer is a record. Those of one entry share an `identity`, and hold its newest statement as their `original`.
One is served, and the others have left. A record whose `settings` do not name its peer is no longer offered, and is
kept so that an older statement can be told from a new one.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from sova.directory.directory import Directory
from sova.directory.registry import retried
from sova.discovery.federation import wire
from sova.discovery.federation.offers import Offers, distance, peer_of
from sova.discovery.federation.settings import PeerSettings
from sova.discovery.federation.wire import Charter, Entry, Item, Refused, Signed, Statement
from sova.model import json
from sova.model.description import Description, Interface
from sova.model.ids import derived_id, new_id
from sova.security.guards import hidden
from sova.store.records import AgentRecord

BYTES_AN_ENTRY = 8 * 1024
"""Of a quota, on average. Most cards take less than a quarter."""


class News(NamedTuple):
    """An item that has been verified."""

    identity: str
    name: str = ""
    """Here. Empty if the peer no longer offers the entry."""
    statement: Statement | None = None
    signed: Signed | None = None


@dataclass(slots=True)
class Usage:
    entries: int = 0
    size: int = 0

    def take(self, entries: int, size: int, quota: int) -> None:
        if (entries and self.entries >= quota) or (size > 0 and self.size + size > quota * BYTES_AN_ENTRY):
            raise Refused("the peer has used up its `quota`")
        self.entries, self.size = self.entries + entries, self.size + size


def identity_of(it: Item | Statement) -> str:
    return derived_id(it.origin, it.id)


def statement_in(record: AgentRecord) -> tuple[Statement, Signed]:
    signed = wire.read(Signed, record.original)
    return wire.read(Statement, signed.body), signed


class Imports:
    def __init__(self, directory: Directory, charter_of: Callable[[str], Charter | None]) -> None:
        self.peers: Mapping[str, PeerSettings] = {}
        self._registry, self._roster, self._charter_of = directory.registry, directory.roster, charter_of

    async def usage(self, peer: str) -> Usage:
        return Usage(*await self._registry.entries.usage(peer))

    async def take(self, peer: str, news: Sequence[News], usage: Usage) -> dict[str, Refused]:
        """Returns what was refused, by identity. It ends when the rest can be found."""
        registry, refused = self._registry, {}
        async with registry.lock:
            holders = await registry.records([it.name for it in news], whole=True)
            records: defaultdict[str, dict[str, AgentRecord]] = defaultdict(dict)
            for record in await registry.entries.imported([it.identity for it in news]):
                records[record.identity][record.name] = record
            known = {identity: _offers(list(its.values())) for identity, its in records.items()}
            claimed: dict[str, str] = {}
            for it in news:
                try:
                    if it.name and claimed.setdefault(it.name, it.identity) != it.identity:
                        raise Refused("two entries have one name")
                    self._hear(peer, it, known, holders.get(it.name), usage)
                except Refused as error:
                    refused[it.identity] = error
            revised: dict[str, AgentRecord] = {}
            for identity, offers in known.items():
                holders |= records[identity]
                for record in self._records(identity, offers, records[identity]):
                    if record.settings or record.name not in revised:  # Its name may just have gone to another.
                        revised[record.name] = record
                await asyncio.sleep(0)
            # A follower reads the feed in order, so one name of an entry must leave before another comes.
            ordered = sorted(revised.values(), key=lambda it: it.left_at is None)
            indexed = await registry.save([(holders.get(it.name), it) for it in ordered])
            for record in ordered:
                self._roster.follow(record)
                if record.left_at is None and (entry := known[record.identity].statement.entry):
                    registry.set_down(record.name, record.visibility, entry.down)
        await indexed
        return refused

    def _hear(self, peer: str, news: News, known: dict[str, Offers], holder: AgentRecord | None, usage: Usage) -> None:
        offers, statement, signed = known.get(news.identity), news.statement, news.signed
        if offers and statement and signed:
            charter = self._charter_of(statement.origin)
            offers.hear(statement, signed, lambda key_id: charter is None or charter.holds(key_id))
        if not (news.name and statement and signed):
            if offers:
                offers.withdraw(peer)
            return
        if holder and holder.source != "peer":
            raise Refused(f"the name {news.name!r} is taken by an entry of this node")
        growth = len(json.encode(signed)) - (len(holder.original) if holder else 0)
        usage.take(holder is None, growth, self.peers[peer].quota)
        known.setdefault(news.identity, Offers(statement, signed)).offer(news.name)

    def _records(self, identity: str, offers: Offers, earlier: Mapping[str, AgentRecord]) -> list[AgentRecord]:
        elsewhere = self._registry.lead.elsewhere
        offers.names = {it for it in offers.names if peer_of(it) in self.peers or elsewhere(f"peers/{peer_of(it)}")}
        served, entry, original, records = offers.choose(), offers.statement.entry, json.encode(offers.signed), []
        for name in sorted({*earlier, *offers.names}):
            record = earlier.get(name) or AgentRecord(new_id(), name, identity, "peer")
            record = replace(record, original=original, left_at=record.left_at or time.time())
            record.settings = peer_of(name).encode() if name in offers.names else None
            if entry and name == served:
                record.left_at, record.description = None, json.encode(_shown(entry))
                record.facts = record.declared_facts = json.encode(entry.facts)
                if peer := self.peers.get(peer_of(name)):  # Or only another node's config has it.
                    record.visibility = _visibility(entry, distance(name, offers.statement), peer)
            records.append(record)
        return records

    async def recall_down(self, peer: str) -> None:
        """Health is not stored, but the statements that tell of it are."""
        registry, after = self._registry, ""
        while True:
            async with registry.lock:
                records = await registry.entries.offered(peer, after, wire.PAGE)
                for record in records:
                    if record.left_at is None and (entry := statement_in(record)[0].entry):
                        registry.set_down(record.name, record.visibility, entry.down)
            if not records:
                return
            after = records[-1].name

    @retried
    async def sweep(self, peer: str, ends: Callable[[Statement], bool]) -> int:
        """Takes back those of the peer's offers that have ended, and counts them."""
        after, count = "", 0
        while records := await self._registry.entries.offered(peer, after, wire.PAGE):
            after = records[-1].name
            if ended := [News(it.identity) for it in records if ends(statement_in(it)[0])]:
                await self.take(peer, ended, Usage())
                count += len(ended)
        return count


def _offers(records: Sequence[AgentRecord]) -> Offers:
    served = next((it.name for it in records if it.left_at is None), "")
    return Offers(*statement_in(records[0]), {it.name for it in records if it.settings}, served)


def _visibility(entry: Entry, far: int, peer: PeerSettings) -> str:
    if far >= entry.hops:
        return "private"
    return "federated" if peer.visibility == "public" and not entry.public else peer.visibility


def _shown(entry: Entry) -> Description:
    """Whatever its agent speaks, the peer is called in A2A. Its word on hidden instructions is not taken."""
    shown = entry.description.shown()
    shown.interfaces = [Interface(protocol="a2a")] if shown.interfaces else ()
    shown.format, shown.has_extended, shown.facts, shown.streams = "", False, None, True
    shown.oddities = list(dict.fromkeys((*hidden.findings(shown), *shown.oddities)))
    return shown
