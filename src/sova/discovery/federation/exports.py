"""Answers a follower: with what has changed since its cursor or, if that is of no use, with a full listing.

Nothing is kept about a follower, and statements are signed as they are sent. A statement's version is the time of its
signing, which is after its entry was read and before the next change can be stored.
"""

import asyncio
import hmac
import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from sova.discovery.federation import wire
from sova.discovery.federation.imports import statement_in
from sova.discovery.federation.settings import MAX_SKEW, ExportSettings
from sova.discovery.federation.wire import Ask, Charter, Entry, Identity, Item, Page, Statement, Terms
from sova.discovery.window import Window
from sova.model import json
from sova.model.call import Caller
from sova.model.description import Interface
from sova.model.errors import CursorExpired
from sova.model.ids import digest
from sova.store.records import AgentRecord

log = logging.getLogger(__name__)

RENEWALS = 8
"""Of a charter in the length of its lease, so that a partition always begins with most of that left."""
CLOCK_AHEAD = 60_000_000
"""Microseconds of versions that are reserved in the store at once, so that a clock which is set back repeats none."""
_CLOCK, _DOWN = "federation-clock", "federation-down"
_SHARED = ("federated", "public")


class Cursor(NamedTuple):
    view: str
    """Stands for all that decides what the follower is shown, but that the feed does not tell of."""
    number: int
    mark: str
    """Tells that change from another of the same number, as after a restore from backup."""
    after: str | None = None
    """The last name of a listing that is under way."""

    @classmethod
    def parse(cls, text: str) -> "Cursor | None":
        with suppress(ValueError):
            view, number, mark, *after = text.split("/", 3)
            return cls(view, int(number), mark, *after) if 0 <= int(number) < 2**63 else None
        return None

    def __str__(self) -> str:
        return "/".join(str(it) for it in self if it is not None)


class Exports:
    def __init__(self, window: Window, identity: Identity, charter_of: Callable[[str], Charter | None]) -> None:
        self._site, self._listings, self._registry = window.site, window.directory.listings, window.directory.registry
        self._identity, self._charter_of = identity, charter_of
        self._salt = window.site.vault.key_for("federation ids")
        self._charter: Charter | None = None
        self._version = self._reserved = 0
        self._ahead = 0 if window.site.cluster.shared else CLOCK_AHEAD
        """A follower may ask any node next, so in a cluster each version is drawn from the store."""
        self._down: set[str] | None = None
        """The entries that followers were last told are down. It is stored, for the next start."""

    async def wait(self, ask: Ask, caller: Caller, settings: ExportSettings) -> None:
        """Until there may be news. It comes before each page."""
        await self._recall_down()
        if (cursor := await self._resumed(ask, caller, settings)) and cursor.after is None:
            with suppress(CursorExpired):
                patience = 0 if self._registry.feed.closed else min(ask.wait, wire.MAX_WAIT)
                await self._registry.feed.read(cursor.number, 1, wait=patience)

    async def page(self, ask: Ask, caller: Caller, settings: ExportSettings) -> Page:
        page = Page(self._identity.origin, "")
        own = await self._own(settings, ask.charters.get(page.origin, 0))
        if (cursor := await self._resumed(ask, caller, settings)) is None:
            latest, page = await self._registry.feed.latest(), replace(page, begins=True)
            cursor = Cursor(self._view(ask, caller, settings), latest, await self._mark(latest), "")
        if cursor.after is None:
            batch = await self._registry.feed.read(cursor.number, wire.PAGE)
            shared = [it for it in batch.changes if it.visibility in _SHARED or it.earlier_visibility in _SHARED]
            items, left_out = await self._items(dict.fromkeys(it.name for it in shared), caller, settings)
            number = next((it.number - 1 for it in shared if it.name in left_out), batch.cursor)
            items.sort(key=lambda it: bool(it.name))  # An entry that is passed on may have moved to another name.
            cursor = cursor._replace(number=number, mark=await self._mark(number))
            page = replace(page, more=batch.more or bool(left_out))
        else:
            names = await self._registry.entries.shared(cursor.after, wire.PAGE)
            items, left_out = await self._items(names, caller, settings)
            items, ends = [it for it in items if it.name], len(names) < wire.PAGE and not left_out
            cursor = cursor._replace(after=None if ends else names[-1 - len(left_out)])
            page = replace(page, ends=ends, more=True)
        items = [it for it in items if it.origin == page.origin or it.origin not in ask.skip]
        origins = dict.fromkeys((page.origin, *(it.origin for it in items), *ask.charters))
        charters = [own, *map(self._charter_of, list(origins)[1 : wire.MAX_ORIGINS])]
        fresh = [it.signed for it in charters if it and it.terms.issued > ask.charters.get(it.terms.origin, 0)]
        return replace(page, cursor=str(cursor), items=items, charters=fresh)

    async def _resumed(self, ask: Ask, caller: Caller, settings: ExportSettings) -> Cursor | None:
        cursor, (oldest, latest) = Cursor.parse(ask.cursor), await self._registry.entries.span()
        if cursor and cursor.view == self._view(ask, caller, settings) and oldest <= cursor.number <= latest:
            return cursor if cursor.mark == await self._mark(cursor.number) else None
        return None

    def _view(self, ask: Ask, caller: Caller, settings: ExportSettings) -> str:
        """After a rotation every entry is signed again, well before the old key is dropped."""
        policy = self._site.policy
        rules = [(it.allow, it.deny, it.agents) for it in policy.rules]
        basis = (caller.owner, caller.name, policy.scopes(caller), rules, sorted(ask.skip))
        return self._blinded(repr((basis, settings.hops, self._site.signer.key_id)))

    def _blinded(self, text: str) -> str:
        return hmac.digest(self._salt, text.encode(), "sha256")[:12].hex()

    async def _mark(self, number: int) -> str:
        found = await self._registry.entries.changes(number - 1, 1) if number else []
        return digest(repr(found[0].at)).hex()[:8] if found else ""

    async def _items(
        self, names: Iterable[str], caller: Caller, settings: ExportSettings
    ) -> tuple[list[Item], set[str]]:
        """With the names for which the page has no room."""
        if not (names := list(names)):
            return [], set()
        async with self._registry.lock:
            records, version = await self._registry.records(names, whole=True), await self._tick()
            down = await self._note_down(names, records)
        items: list[Item] = []
        size = 0
        for count, name in enumerate(names):
            if size > wire.PAGE_BYTES:
                return items, set(names[count:])
            record = records.get(name)
            if record and record.source == "peer":
                items.append(self._passed_on(record, caller))
            else:
                items.append(self._own_item(name, record, version, name in down, caller, settings))
            size += len(it.body) if (it := items[-1].statement) else 0
            await asyncio.sleep(0)
        return items, set()

    def _passed_on(self, record: AgentRecord, caller: Caller) -> Item:
        statement, signed = statement_in(record)
        if _is_shared(record) and self._site.policy.shows(caller, self._listings.of(record).target):
            return Item(statement.origin, statement.id, record.name, signed)
        return Item(statement.origin, statement.id, statement=None if statement.entry else signed)

    def _own_item(
        self, name: str, record: AgentRecord | None, version: int, down: bool, caller: Caller, settings: ExportSettings
    ) -> Item:
        signer, origin = self._site.signer, self._identity.origin
        entry_id = self._blinded(name)
        statement = Statement(origin, entry_id, signer.key_id, version)
        if record is None or not _is_shared(record):
            return Item(origin, entry_id, statement=wire.sign(statement, signer))
        if not self._site.policy.shows(caller, (listing := self._listings.of(record)).target):
            return Item(origin, entry_id)  # No tombstone: other peers may still have it.
        about = replace(listing.description, name=listing.description.name or name)
        about.interfaces = [Interface(protocol="a2a")] if listing.callable else ()
        entry = Entry(name, about, listing.facts, settings.hops, record.visibility == "public", down, record.ttl)
        signed = wire.sign(replace(statement, entry=entry), signer)
        if len(signed.body) > wire.MAX_ENTRY_BYTES:
            log.warning("%r is not federated: its description is over %d KiB", name, wire.MAX_ENTRY_BYTES >> 10)
            return Item(origin, entry_id)
        return Item(origin, entry_id, name, signed)

    async def _recall_down(self) -> None:
        if self._down is None:
            names = json.decode((await self._registry.entries.catalog.fact(_DOWN) or "[]").encode())
            for start in range(0, len(names), wire.PAGE):
                await self._registry.retell_health(names[start : start + wire.PAGE])
            self._down = set(names) if self._down is None else self._down

    async def _note_down(self, names: Collection[str], records: Mapping[str, AgentRecord]) -> set[str]:
        """Which of this node's own are down. Needs the registry's lock."""
        registry, told = self._registry, self._down or set()
        own = (it.name for it in records.values() if it.source != "peer" and _is_shared(it))
        down = registry.indexer.down.intersection(own)
        if down != told.intersection(names):
            told = told.difference(names) | down
            await registry.entries.catalog.set_fact(_DOWN, json.encode(sorted(told)).decode())
            self._down = told
        return down

    async def _tick(self, seen: int = 0) -> int:
        """Past a version that a follower has `seen`, and all that were reserved with it. Needs the registry's lock."""
        catalog = self._registry.entries.catalog
        if not self._reserved:
            self._version = self._reserved = int(await catalog.fact(_CLOCK) or 1)
        version = max(self._version + 1, time.time_ns() // 1000, seen + self._ahead + 1 if seen > self._version else 0)
        if version > self._reserved:
            self._reserved = await catalog.advance(_CLOCK, version - 1, self._ahead + 1)
            version = self._reserved - self._ahead
        self._version = version
        return version

    async def _own(self, settings: ExportSettings, seen: int) -> Charter:
        """A follower may have `seen` a later one, from before this node's store was wiped or restored."""
        keys, lease, now = self._site.signer.jwks()["keys"][: wire.MAX_KEYS], float(settings.lease), time.time()
        it, seen = self._charter and self._charter.terms, seen if seen < (now + MAX_SKEW) * 1e6 else 0
        is_current = it and (it.keys, it.lease) == (keys, lease) and it.issued >= seen
        if not (it and is_current and it.expires_at - now > lease * (1 - 1 / RENEWALS)):
            async with self._registry.lock:
                terms = Terms(self._identity.origin, await self._tick(seen), lease, now + lease, keys)
                self._charter = self._identity.charter(terms)
        assert self._charter is not None
        return self._charter


def _is_shared(record: AgentRecord) -> bool:
    return record.left_at is None and record.visibility in _SHARED
