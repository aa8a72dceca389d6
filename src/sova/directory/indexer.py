"""Keeps the search index in step with the store, and fills it in the background when a node starts."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from sova.background import Background
from sova.cluster import Cluster
from sova.directory.definition import decode_facts, description_of
from sova.directory.leases import Leases
from sova.directory.search import Entry, Filter, Results, Search
from sova.model.description import Description
from sova.model.errors import ConfigError, StoreUnavailable
from sova.store.bulletins import Bulletin
from sova.store.entries import Entries
from sova.store.records import AgentRecord

T = TypeVar("T")
log = logging.getLogger(__name__)

PAGE = 256
"""Records. Decoding them holds up calls for a millisecond or two."""
LOAD_PATIENCE = 5.0
"""Seconds after the start for which a search would rather wait than be answered from a part, or with no model."""
STORE_RETRY = 1.0
EMBED_INTERVAL = 10.0
"""Seconds between looks for entries that their own node did not embed, as when it died."""


class Indexer:
    def __init__(
        self, entries: Entries, leases: Leases, cluster: Cluster, model: str, on_embedded: Callable[[int], object]
    ) -> None:
        self.search = Search()
        self.down: set[str] = set()
        self.loaded = asyncio.Event()
        self.model = str(model)
        self._entries, self._leases, self._cluster, self._on_embedded = entries, leases, cluster, on_embedded
        self._changed: set[str] = set()
        """Since loading began. A page that was read before the change must not undo it."""
        self._background = Background()
        self._patient_until, self._embedding = 0.0, False

    @property
    def note(self) -> str:
        """Why a search may find less than it could."""
        if not self.loaded.is_set():
            return "Sova is still loading its search model or its index, so results may be missing."
        if self.search.mode == "hybrid":
            return ""
        why = "its model could not be loaded; Sova's log has the cause" if self.model else "`search.model` is none"
        return f"Search is by keyword only, because {why}."

    async def find(self, need: str, only: Filter, limit: int) -> Results:
        if not self.loaded.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patient_until - time.monotonic()):
                    await self.loaded.wait()
        return await self.search.find(need, only, limit)

    def put(self, records: Sequence[AgentRecord]) -> Awaitable[None]:
        """Goes on whether or not it is awaited. They are findable when it ends."""
        self._mark([it.name for it in records])
        return self._background.shielded(self._put(records))

    def take(self, records: Sequence[AgentRecord]) -> None:
        """For those that another node has written, and embeds."""
        if records:
            self._mark([it.name for it in records])
            self._background.spawn(self.search.load(list(map(self._entry, records))))

    async def _put(self, records: Sequence[AgentRecord]) -> None:
        """Only text that has changed is embedded."""
        vectors = await self.search.put_many(list(map(self._entry, records)))
        if fresh := {it.id: new for it, new in zip(records, vectors, strict=True) if new and new != it.vectors}:
            self._on_embedded(len(fresh))
            with suppress(StoreUnavailable):  # The next start makes them again.
                names = [it.name for it in records if it.id in fresh]
                await self._entries.set_vectors(fresh, Bulletin(embedded=names, model=self.model))

    async def remove(self, names: Sequence[str]) -> None:
        self._mark(names)
        self.down.difference_update(names)
        await asyncio.gather(*map(self.search.remove, names))

    def set_down(self, name: str, down: bool) -> None:
        (self.down.add if down else self.down.discard)(name)
        self.search.set_hidden(name, down)

    def start(self) -> None:
        self._patient_until = time.monotonic() + LOAD_PATIENCE
        self._background.spawn(self._load())

    async def close(self) -> None:
        await self._background.close()
        await self.search.close()

    async def _load(self) -> None:
        await asyncio.gather(self._load_model(), self._load_entries())
        self._changed.clear()
        with suppress(StoreUnavailable):
            await self._embed_the_rest()
        self.loaded.set()
        self._changed.clear()
        if self._cluster.shared and self.search.mode == "hybrid":
            self._background.repeat(self._embed_the_rest, every=EMBED_INTERVAL)

    async def _embed_the_rest(self) -> None:
        if self.search.mode != "hybrid" or not await self._cluster.take(f"embedding/{self.model}"):
            return
        names, self._embedding = await self.search.unembedded(), True
        try:
            for start in range(0, len(names), PAGE):
                page = await _patiently(partial(self._entries.named, names[start : start + PAGE]))
                await self.put([it for it in page if it.left_at is None and it.name not in self._changed])
        finally:
            self._embedding = False
            self._changed.clear()

    async def _load_model(self) -> None:
        try:
            if self.model:
                await self.search.load_model(self.model)
        except ConfigError as error:
            log.warning("search is by keyword only: %s; `search.model` may name a folder, or be none", error)

    async def _load_entries(self) -> None:
        """Also starts the stored leases, which would otherwise take a second pass over the store."""

        def read(after: str) -> asyncio.Task[list[AgentRecord]]:
            return self._background.spawn(_patiently(partial(self._entries.page, after, PAGE)))

        reading = read("")
        while page := await reading:
            reading, now = read(page[-1].name), time.monotonic()
            page = [it for it in page if it.name not in self._changed]
            for record in page:
                if record.ttl and not self._leases.get(record.name):
                    self._leases.hold(record, now=now)
            await self.search.load(list(map(self._entry, page)))

    def _mark(self, names: Sequence[str]) -> None:
        if self._embedding or not self.loaded.is_set():
            self._changed.update(names)

    def _entry(self, record: AgentRecord) -> Entry:
        return Entry(
            record.name,
            description_of(record) or Description(record.name),
            record.visibility,
            facts=decode_facts(self._leases.facts(record)),
            hidden=record.name in self.down,
            vectors=record.vectors,
        )


async def _patiently(read: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(StoreUnavailable):
            return await read()
        await asyncio.sleep(STORE_RETRY)
