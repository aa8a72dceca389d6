"""Follows one peer: asks it for news, verifies that, and lets its entries lapse when it is silent for too long."""

import asyncio
import logging
import random
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct
from yarl import URL

from sova.background import Background
from sova.directory.lead import Lead
from sova.discovery.federation import wire
from sova.discovery.federation.exports import RENEWALS
from sova.discovery.federation.fetching import fetch_page, route_to
from sova.discovery.federation.imports import Imports, News, Usage, identity_of
from sova.discovery.federation.offers import distance
from sova.discovery.federation.settings import LONGEST_LEASE, MAX_SKEW, PeerSettings
from sova.discovery.federation.wire import Ask, Charter, Item, Page, Refused, Signed, Statement
from sova.model import json
from sova.model.description import Facts
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.settings import NAME
from sova.net.client import Client
from sova.store.catalog import Catalog

log = logging.getLogger(__name__)

State: TypeAlias = Literal["connecting", "syncing", "up", "down"]

FACTS = "peers/"
PACE = 0.05
"""Seconds between requests when there is no backlog, in which changes gather."""
MIN_RETRY, MAX_RETRY = 0.1, 1.0
LAPSE_INTERVAL = 0.25


class Kept(Struct):
    """What outlasts a restart."""

    origin: str = ""
    cursor: str = ""
    basis: str = ""
    """The settings under which the cursor was reached."""
    charters: list[Signed] = []
    shortest_ttl: float | None = None
    has_public: bool = False
    has_down: bool = False
    """Whether any entry has ever been down, and so is worth looking for after a restart."""


_decode_kept = json.decoder(Kept).decode


class Base(NamedTuple):
    """What all followers share."""

    client: Client
    catalog: Catalog
    lead: Lead
    imports: Imports
    own_origin: str
    followed: Callable[[], Collection[str]]
    """The origins of all peers."""
    charter_of: Callable[[str], Charter | None]
    """The latest that any peer has brought."""
    on_met: Callable[[], object]


class Follower:
    def __init__(self, name: str, settings: PeerSettings, stored: str | None, base: Base) -> None:
        self.name, self.settings, self.url = name, settings, URL(settings.url.rstrip("/"))
        self.state: State = "connecting"
        self.problem = self.refusal = ""
        self.heard_at: float | None = None
        self.received = self.refused = self.listings = 0
        self.route, self.subject, self._base = route_to(settings), FACTS + name, base
        self.following = False
        """Whether this node does so just now. The others only read what it keeps."""
        self.recall(stored)
        self._waiting: asyncio.Timeout | None = None
        self._ahead: tuple[str, asyncio.Task[Page]] | None = None
        """A cursor, and its page, which the peer makes while the one before is stored."""
        self._busy = asyncio.Lock()
        self._background = Background()

    def recall(self, stored: str | None) -> None:
        settings = self.settings
        self.kept = kept = _decode_kept(stored) if stored else Kept()
        self.charters = {it.terms.origin: it for it in map(Charter.verified, kept.charters)}
        basis = f"{settings.visibility} {settings.hops} {settings.quota}"
        if basis != kept.basis or settings.origin not in (None, kept.origin):
            kept.cursor, kept.basis, kept.origin = "", basis, str(settings.origin or kept.origin)
        self._stored, self._cursor = stored, kept.cursor
        self._usage: Usage | None = None
        self._listed: set[str] | None = None
        """The entries that a listing which is under way has brought."""
        self._silent_since: float | None = time.time()

    def start(self) -> None:
        self._background.spawn(self._base.lead.run(self.subject, self._lead))

    async def _lead(self) -> None:
        chores, self.following = Background(), True
        try:
            chores.repeat(lambda: self.lapse(now=time.time()), every=LAPSE_INTERVAL)
            await self._follow()
        finally:
            self.following, self.state, self.problem, self._ahead = False, "connecting", "", None
            await chores.close()

    def status(self) -> Object:
        charter = self.charters.get(self.kept.origin)
        return {
            "name": self.name,
            "url": str(self.url),
            "origin": self.kept.origin,
            "state": self.state,
            "problem": self.problem,
            "heard_at": self.heard_at,
            "lease_ends_at": charter and charter.terms.expires_at,
            "received_bytes": self.received,
            "full_listings": self.listings,
            "refused": self.refused,
            "last_refusal": self.refusal,
        }

    def ask_again(self) -> None:
        if self._waiting is not None and not self._waiting.expired():
            self._waiting.reschedule(0)

    async def close(self) -> None:
        await self._background.close()

    async def _follow(self) -> None:
        retry, recalled = MIN_RETRY, False
        while True:
            try:
                if not recalled:
                    await self._resume()
                    recalled = True
                more, retry = await self._turn(), MIN_RETRY
                await asyncio.sleep(0 if more else PACE)
                continue
            except SovaError as error:
                self._on_trouble(str(error))
            except Exception:
                log.exception("following the peer %r failed inside Sova", self.name)
                self._on_trouble("Sova failed while reading its answer; the log has the cause")
            await asyncio.sleep(retry * random.uniform(0.5, 1))
            retry = min(2 * retry, MAX_RETRY)

    async def _resume(self) -> None:
        if self._base.lead.cluster.shared:  # Another node may have followed it until a moment ago.
            async with self._busy:
                self.recall(await self._base.catalog.fact(self.subject))
        if self.kept.has_down:
            await self._base.imports.recall_down(self.name)

    def _on_trouble(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("the peer %r cannot be followed: %s", self.name, problem)
        self.state, self.problem, self._usage, self._ahead = "down", problem, None, None
        self._silent_since = self._silent_since or time.time()

    async def _turn(self) -> bool:
        """Returns whether there is more."""
        cursor, page, ahead, self._ahead = self._cursor, None, self._ahead, None
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._waiting:
                try:
                    page = await (ahead[1] if ahead and ahead[0] == cursor else self._fetch(cursor, self.state))
                finally:
                    self._waiting = None
        async with self._busy:
            if page is None or cursor != self._cursor:
                return True
            if page.more and page.items and page.origin == self.kept.origin:
                self._ahead = page.cursor, self._background.spawn(self._fetch(page.cursor, "syncing"))
            await self._absorb(page)
            if self.problem:
                log.info("the peer %r is followed again", self.name)
            self.state, self.problem = "syncing" if page.more else "up", ""
            self.heard_at, self._silent_since = time.time(), None
        return page.more

    async def _fetch(self, cursor: str, state: State) -> Page:
        base, terms = self._base, [it.terms for it in self.charters.values()]
        patience = max(PACE, min([wire.MAX_WAIT, *(it.lease / RENEWALS for it in terms)]))
        wait = patience if state == "up" else 0
        skip = sorted({base.own_origin, *base.followed()} - {self.kept.origin})[: wire.MAX_ORIGINS]
        ask = Ask(secrets.token_hex(8), cursor, skip, {it.origin: it.issued for it in terms}, wait)
        page, size = await fetch_page(base.client, self.url, self.route, ask)
        self.received += size
        return page

    async def _absorb(self, page: Page) -> None:
        imports = self._base.imports
        self._meet(page.origin)
        if page.begins:
            self._listed, self.listings = set(), self.listings + 1
            self.kept.cursor, self.kept.has_public = "", False
        for signed in page.charters:
            with self._refusing():
                self._adopt(Charter.verified(signed), now=time.time())
        if page.origin not in self.charters:
            raise Refused("its lease has run out already; check both clocks")
        news = []
        for item in page.items:
            with self._refusing():
                news.append(self._verified(item))
            await asyncio.sleep(0)
        await self._keep()  # Before the entries, so that none is ever stored without what ends it.
        if news:
            self._usage = self._usage or await imports.usage(self.name)
            refused = await imports.take(self.name, news, self._usage)
            for error in refused.values():
                self._on_refused(error)
            if self._listed is not None:
                self._listed.update(it.identity for it in news if it.name and it.identity not in refused)
                if len(self._listed) > max(self.settings.quota, self._usage.entries):
                    self._listed, self._cursor = None, ""
                    raise Refused("it lists more entries than its `quota` allows")
        if page.ends and (listed := self._listed) is not None:
            await imports.sweep(self.name, lambda it: identity_of(it) not in listed)
            self._listed = None
        self._cursor = page.cursor
        if self._listed is None and (news or page.ends or not page.more):
            self.kept.cursor = page.cursor
            await self._keep()

    def _meet(self, origin: str) -> None:
        base, kept = self._base, self.kept
        if kept.origin not in ("", origin):
            raise Refused(f"it is not the node that it was; if you expect that, set its `origin` to {origin}")
        if not kept.origin:
            if origin == base.own_origin or origin in base.followed():
                raise Refused("it is this very node, or a peer that has another name here")
            kept.origin = origin
            base.on_met()

    def _adopt(self, charter: Charter, *, now: float) -> None:
        terms, held = charter.terms, self.charters.get(charter.terms.origin)
        if terms.expires_at > now + LONGEST_LEASE + MAX_SKEW or (not held and len(self.charters) >= wire.MAX_ORIGINS):
            raise Refused("a lease is too long, or there are too many")
        if terms.expires_at > now and not (held and held.terms.issued >= terms.issued):
            self.charters[terms.origin] = charter

    def _verified(self, item: Item) -> News:
        if item.statement is None:
            return News(identity_of(item))
        base, kept = self._base, self.kept
        if item.origin not in self.charters or (charter := base.charter_of(item.origin)) is None:
            raise Refused("an entry comes without a lease from its origin")
        if len(item.statement.body) > wire.MAX_ENTRY_BYTES:
            raise Refused("an entry is too large")
        statement = charter.verify(item.statement, firsthand=item.origin == kept.origin)
        if not (item.name and (entry := statement.entry)):
            return News(identity_of(statement), "", statement, item.statement)
        name, is_own = f"{item.name}@{self.name}", item.origin == kept.origin
        far = distance(name, statement)
        if not 0 < far <= entry.hops or is_own != (far == 1):
            raise Refused("an entry is passed on further than its origin allows, or under another's name")
        # What an origin that is a peer shows this node is for that origin alone to say.
        if far > self.settings.hops or not (is_own or item.origin not in (base.own_origin, *base.followed())):
            return News(identity_of(statement))
        if not NAME.fullmatch(name):
            raise Refused(f"{name[:120]!r} cannot be a name")
        if entry.facts.resources:
            Facts.read(json.decode(json.encode(entry.facts)))
        if entry.ttl:
            kept.shortest_ttl = min(entry.ttl, kept.shortest_ttl or inf)
        kept.has_down = kept.has_down or entry.down
        kept.has_public = kept.has_public or (is_own and entry.public)
        return News(identity_of(statement), name, statement, item.statement)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except SovaError as error:
            self._on_refused(error)

    def _on_refused(self, error: SovaError) -> None:
        if not self.refused:
            log.warning("the peer %r sent what is refused: %s; `sova peers` counts any more", self.name, error)
        self.refused, self.refusal = self.refused + 1, str(error)

    async def lapse(self, *, now: float) -> None:
        """An entry ends with its origin's lease, or when the peer has been out of reach for the entry's own `ttl`."""
        async with self._busy:
            kept, silence = self.kept, now - (self._silent_since or now)
            lapsed = {origin for origin, it in self.charters.items() if it.terms.expires_at <= now}
            if not lapsed and silence < (kept.shortest_ttl or inf):
                return
            shortest = inf

            def ends(it: Statement) -> bool:
                nonlocal shortest
                ttl = (it.entry and it.entry.ttl) or inf
                shortest = min(shortest, ttl) if ttl > silence else shortest
                return it.origin in lapsed or ttl <= silence

            cursor, kept.cursor = kept.cursor, ""  # Only a full listing brings them back.
            await self._keep()
            if await self._base.imports.sweep(self.name, ends):
                self._cursor = ""
                self.ask_again()
            else:
                kept.cursor = cursor
            kept.shortest_ttl = None if shortest == inf else shortest
            self.charters = {origin: it for origin, it in self.charters.items() if origin not in lapsed}
            await self._keep()

    async def _keep(self) -> None:
        self.kept.charters = [it.signed for it in self.charters.values()]
        if (text := json.encode(self.kept).decode()) != self._stored:
            await self._base.catalog.set_fact(FACTS + self.name, text)
            self._stored = text
            await self._base.lead.cluster.changed(FACTS)
