"""The data folder in a cluster, whose nodes may or may not share it.

Each node signs its folder of files with its id, so one that sees another's signature shares that one's folder. A copy
of a folder proves nothing, since an id never returns. While the nodes are apart, new files go to the store. Those in a
folder are copied there, and until then other nodes ask for their bytes.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress

from sova.background import Background
from sova.cluster import Cluster
from sova.cluster.chore import Chore
from sova.model import json
from sova.model.errors import SovaError, StoreUnavailable
from sova.model.files import BLOCK
from sova.store.catalog import Catalog
from sova.store.files.blocks import Blocks
from sova.store.files.folder import Folder
from sova.store.files.index import FileIndex, FileRecord
from sova.store.files.place import Chunks

log = logging.getLogger(__name__)

REVIEW_EVERY = 60.0
REMEMBERED = 86400.0
"""Seconds for which nodes count as apart after they were last seen to be, since one that is away may come back."""
PATIENCE = 5.0
BATCH = 500
_APART, _SIGN, _READ = "files.apart", "files.sign", "files.read"
_read_request = json.decoder(tuple[str, int, int]).decode


class Commons:
    name, memory = Folder.name, Folder.memory

    def __init__(
        self, index: FileIndex, folder: Folder, blocks: Blocks, catalog: Catalog, cluster: Cluster, work: Background
    ) -> None:
        self.room = 0
        """Bytes of files that the store may hold."""
        self._index, self._folder, self._blocks, self._catalog, self._cluster = index, folder, blocks, catalog, cluster
        self._sharers, self._apart_until, self._warned = set[str](), 0.0, False
        self._reviewing = Chore(self._review, work, retry=cluster.timing.lease)
        self._moving = Chore(self._move_all, work, retry=REVIEW_EVERY)
        self._work = work

    async def load(self) -> None:
        await self._sign()
        await self._recall()
        self._cluster.answer(_SIGN, self._sign)
        self._cluster.answer(_READ, self._serve)
        self._cluster.on_members(self.review)
        self._work.repeat(self.review, every=REVIEW_EVERY)

    async def review(self) -> None:
        self._reviewing.poke()

    async def are_apart(self) -> bool:
        """Whether a file in this node's folder might be missing on another."""
        return self._index.now() < self._apart_until or bool(await self._strangers())

    async def _strangers(self) -> set[str]:
        """The other nodes that are not known to share this one's folder."""
        if self._cluster.nodes - self._sharers - {self._cluster.id}:
            with suppress(SovaError):
                self._sharers = await self._folder.signatures()
        return set(self._cluster.nodes) - self._sharers - {self._cluster.id}

    async def _sign(self, _: bytes = b"") -> bytes:
        with suppress(SovaError):  # The folder says why. To the others this node is then apart.
            await self._folder.sign(self._cluster.id, self._cluster.nodes)
        return b""

    async def _recall(self) -> None:
        await self._index.set_clock()
        self._apart_until = float(await self._catalog.fact(_APART) or 0)

    async def _review(self) -> None:
        await self._sign()
        await self._recall()
        if any(await asyncio.gather(*map(self._is_apart, await self._strangers()))):
            self._apart_until = self._index.now() + REMEMBERED
            await self._catalog.set_fact(_APART, str(self._apart_until))
        if self._index.now() < self._apart_until:
            self._moving.poke()

    async def _is_apart(self, node: str) -> bool:
        """For certain: it may only have been slow to sign."""
        try:
            await self._cluster.ask(node, _SIGN, b"", patience=PATIENCE)
        except SovaError:
            if node in self._cluster.nodes:
                raise StoreUnavailable("a node does not answer") from None
        return node in await self._strangers()

    async def _move_all(self) -> None:
        last = ""
        while self._is_mover() and (found := await self._index.in_place(self.name, after=last, limit=BATCH)):
            for record in found:
                if self._is_mover() and await self._folder.has(record):
                    await self.move(record)
            last = found[-1].id

    def _is_mover(self) -> bool:
        """One of those that share this folder."""
        cluster = self._cluster
        return bool(self.room) and cluster.id == min({cluster.id} | (self._sharers & cluster.nodes))

    async def move(self, record: FileRecord) -> None:
        """From this node's folder to the store, if that has room."""
        if await self._index.held_in(Blocks.name) + record.size > self.room:
            if not self._warned:
                log.warning(
                    "some files can be read only while this node runs; set `files.s3`, or raise `files.in_store`"
                )
            self._warned = True
            return
        with suppress(StoreUnavailable):  # One that cannot be read must not hold up the rest.
            async with aclosing(self._folder.read(record, 0, record.size)) as chunks:
                await self._blocks.write(record, chunks, None)
            if await self._index.change(record.id, now=self._index.now(), place=Blocks.name):
                await self._folder.remove(record)

    async def write(self, record: FileRecord, chunks: Chunks, begun: Callable[[str], Awaitable[None]]) -> None:
        await self._folder.write(record, chunks, begun)

    async def read(self, record: FileRecord, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        if await self._folder.has(record):
            with suppress(StoreUnavailable):  # It may have been moved just now.
                async with aclosing(self._folder.read(record, start, stop)) as chunks:
                    async for chunk in chunks:
                        start += len(chunk)
                        yield chunk
        holders = list(await self._strangers()) if start < stop else []
        while start < stop:
            chunk = await self._ask(holders, record, start, stop) or await self._blocks.piece(record, start, stop)
            if not chunk:
                raise StoreUnavailable("the file is in the data folder of a node that is away, or is lost from it")
            start += len(chunk)
            yield chunk

    async def _ask(self, holders: list[str], record: FileRecord, start: int, stop: int) -> bytes:
        """It drops from the list those that do not have the file."""
        request = json.encode((record.id, start, min(stop, start + BLOCK)))
        while holders:
            with suppress(SovaError):
                return await self._cluster.ask(holders[-1], _READ, request, patience=PATIENCE)
            holders.pop()
        return b""

    async def _serve(self, request: bytes) -> bytes:
        file_id, start, stop = _read_request(request)
        record = await self._index.get(file_id, now=self._index.now())
        if record is None or not await self._folder.has(record):
            raise StoreUnavailable("this node does not have the file")
        async with aclosing(self._folder.read(record, start, stop)) as chunks:
            return await anext(chunks)

    async def is_elsewhere(self, record: FileRecord) -> bool:
        """If so its row must stay, for the sweep of the node that has its bytes."""
        return record.place == self.name and await self.are_apart() and not await self._folder.has(record)

    async def remove(self, record: FileRecord) -> None:
        await self._blocks.remove(record)  # What was copied so far.
        await self._folder.remove(record)
