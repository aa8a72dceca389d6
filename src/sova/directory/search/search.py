"""The index for an event loop.

One thread owns the index and does short jobs in order: searches, and adding entries that are ready. Another does the
slow work of getting entries ready, a little at a time, so a bulk load holds up neither searches nor other puts.

The index and its libraries take 20 MB. So a few entries are only set aside, until a search or a model needs them.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sova.directory.search.entry import DEFAULT_MODEL, Entry, Filter, Mode, Results, check_search
from sova.directory.search.files import fetch
from sova.model.description import Facts
from sova.model.errors import Overloaded

if TYPE_CHECKING:
    from sova.directory.search.index import Analysis, Index
    from sova.directory.search.model import Model

MAX_WAITING_SEARCHES = 256
"""A second or two of work."""
MAX_BATCH = 128
"""Entries or updates that the index takes at once. They hold the GIL for under a millisecond."""
BATCH_SECONDS = 0.02
GIL_SECONDS = 0.0005
"""Left alone, a busy thread keeps the GIL for 5 ms each time that the event loop wants it."""

T = TypeVar("T")


class Search:
    """Changes to one name take effect in the order in which they began. Unknown names are ignored."""

    def __init__(self) -> None:
        self.model: Model | None = None
        self._index_thread = ThreadPoolExecutor(1, "sova-search")
        self._analysis_thread = ThreadPoolExecutor(1, "sova-indexing")
        self._arriving: defaultdict[str, list[Entry]] = defaultdict(list)
        """Puts that have begun, oldest first, which later changes must reach too."""
        self._facts: dict[str, Facts] = {}
        self._hidden: dict[str, bool] = {}
        self._waiting = 0
        self._set_aside: list[Entry] = []
        """They count as arriving until the index is opened."""
        self._opening: asyncio.Task[list[bytes]] | None = None

    @property
    def mode(self) -> Mode:
        return "hybrid" if self.model else "keyword"

    async def load_model(self, source: str | Path = DEFAULT_MODEL) -> None:
        """Reads a folder, or fetches from the hub by name, once. Then put again whatever is `unembedded`.

        Raises ConfigError, and search goes on as it was.
        """
        await self._open()
        await fetch(source)
        model = self.model = await asyncio.to_thread(_load_model, source)
        # Entries being analysed without the model must reach the index before anyone asks what is unembedded.
        await asyncio.wrap_future(self._analysis_thread.submit(lambda: None))
        await self._on_index(lambda index: setattr(index, "model", model))

    async def unembedded(self) -> list[str]:
        """Entries that the model could embed, and which are found only by keyword until they are put again."""
        return await self._on_index(lambda index: index.unembedded()) if self.model else []

    async def put(self, entry: Entry) -> bytes:
        """Adds or replaces an entry, which is findable on return.

        Returns the vectors to store with it: `entry.vectors` if those still hold, and empty if there is no model.
        """
        return (await self.put_many([entry]))[0]

    async def put_many(self, entries: Sequence[Entry]) -> list[bytes]:
        """As `put`. Give a large catalogue in pages of about a thousand."""
        return await self._put(entries, embed=True)

    async def load(self, entries: Sequence[Entry]) -> None:
        """As `put_many`, but for start-up: it embeds nothing."""
        await self._put(entries, embed=False)

    async def remove(self, name: str) -> None:
        self._arriving.pop(name, None)
        if self._opening:
            await self._on_index(lambda index: index.remove(name))

    def set_facts(self, name: str, facts: Facts) -> None:
        """Returns at once, and the next search sees it."""
        for entry in self._arriving.get(name, ()):
            entry.facts = facts
        self._facts[name] = facts
        self._send_updates(at_least=MAX_BATCH)

    def set_hidden(self, name: str, hidden: bool) -> None:
        """Returns at once, and the next search sees it."""
        for entry in self._arriving.get(name, ()):
            entry.hidden = hidden
        self._hidden[name] = hidden
        self._send_updates(at_least=MAX_BATCH)

    async def find(self, need: str, only: Filter | None = None, limit: int = 10) -> Results:
        """The entries that pass the filter and best meet the need, which is plain text and has no syntax.

        A blank need is met by every entry, in no useful order. Raises InvalidParams or Overloaded.
        """
        check_search(need, only or Filter(), limit)
        if self._waiting >= MAX_WAITING_SEARCHES:
            raise Overloaded(f"{MAX_WAITING_SEARCHES} searches are waiting already; try again later")
        self._waiting += 1
        try:
            await self._open()
            return await self._on_index(lambda index: index.find(need, only, limit))
        finally:
            self._waiting -= 1

    async def close(self) -> None:
        if self._opening:
            self._opening.cancel()
        for thread in (self._analysis_thread, self._index_thread):
            await asyncio.to_thread(thread.shutdown, cancel_futures=True)

    async def _put(self, entries: Sequence[Entry], *, embed: bool) -> list[bytes]:
        entries = [copy(entry) for entry in entries]
        for entry in entries:
            self._arriving[entry.name].append(entry)
        if not self._opening and len(self._set_aside) + len(entries) <= MAX_BATCH:
            self._set_aside += entries
            return [b""] * len(entries)
        self._begin_opening()
        return await self._take_in(entries, embed=embed)

    def _begin_opening(self) -> asyncio.Task[list[bytes]]:
        if not self._opening:
            self._opening = asyncio.create_task(self._take_in(self._set_aside, embed=False))
            self._set_aside = []
        return self._opening

    async def _open(self) -> None:
        await asyncio.shield(self._begin_opening())

    async def _take_in(self, entries: Sequence[Entry], *, embed: bool) -> list[bytes]:
        vectors: list[bytes] = []
        try:
            while batch := entries[len(vectors) : len(vectors) + MAX_BATCH]:
                analyses = await asyncio.wrap_future(self._analysis_thread.submit(self._analyse, batch, embed))
                await self._add([pair for pair in zip(batch, analyses, strict=False) if self._arrive(pair[0])])
                vectors += (analysis.vectors for analysis in analyses)
        finally:
            for entry in entries[len(vectors) :]:
                self._arrive(entry, overtaking=False)
        return vectors

    def _analyse(self, entries: Sequence[Entry], embed: bool) -> "list[Analysis]":
        """As many as there is time for, and at least one."""
        from sova.directory.search.index import analyse

        analyses = []
        began = rested = time.monotonic()
        for entry in entries:
            analyses.append(analyse(entry, self.model, embed=embed))
            if (now := time.monotonic()) - began > BATCH_SECONDS:
                break
            if now - rested > GIL_SECONDS:
                time.sleep(1e-6)
                rested = time.monotonic()
        return analyses

    def _arrive(self, entry: Entry, *, overtaking: bool = True) -> bool:
        """Ends a put, and any older ones that it has overtaken. False if it was itself overtaken, or removed."""
        line = self._arriving[entry.name]
        position = next((position for position, it in enumerate(line) if it is entry), None)
        if position is not None:
            del line[0 if overtaking else position : position + 1]
        if not line:
            del self._arriving[entry.name]
        return position is not None

    async def _add(self, batch: "Sequence[tuple[Entry, Analysis]]") -> None:
        await self._on_index(lambda index: index.add(batch))

    def _send_updates(self, *, at_least: int) -> None:
        if len(self._facts) + len(self._hidden) >= at_least:
            self._index_thread.submit(self._update, self._facts, self._hidden)
            self._facts, self._hidden = {}, {}

    def _update(self, facts: dict[str, Facts], hidden: dict[str, bool]) -> None:
        for name, it in facts.items():
            self._index.set_facts(name, it)
        for name, is_hidden in hidden.items():
            self._index.set_hidden(name, is_hidden)

    async def _on_index(self, job: "Callable[[Index], T]") -> T:
        self._send_updates(at_least=1)
        return await asyncio.wrap_future(self._index_thread.submit(lambda: job(self._index)))

    @cached_property
    def _index(self) -> "Index":
        from sova.directory.search.index import Index

        return Index()


def _load_model(source: str | Path) -> "Model":
    from sova.directory.search.model import Model

    return Model(source)
