"""The audit log: who was let in or kept out, and who changed what. It holds no payload and no secret.

Decisions are gathered and stored as one block a moment later, so they cost a call almost nothing. A change waits until
its entry is stored. Each block's seal needs the node's secret, and the latest is noted outside the store as well.

The nodes of a cluster write one chain, with no lock: a block whose number was taken is sealed again after the winner.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from sova.background import Background
from sova.cluster import Cluster
from sova.model.content import Value
from sova.model.errors import InvalidParams, StoreUnavailable
from sova.model.json import Object
from sova.model.settings import Duration, Settings
from sova.security import chain
from sova.security.chain import Check, Head
from sova.store.audit import AuditBlocks
from sova.store.records import AuditBlock

log = logging.getLogger(__name__)

FLUSH_INTERVAL = 0.2
PURGE_INTERVAL, PURGE_TICK = 3600.0, 10.0
MAX_PENDING = 200_000
"""Entries that wait for a store which is away. Later ones are only counted."""
MAX_REFUSALS = 100
"""Of credentials, in one block. Anyone can cause those, and must not be able to fill the disk."""
PAGE = 64
_encode_lines = msgspec.json.Encoder(decimal_format="number").encode_lines


class AuditSettings(Settings, frozen=True, kw_only=True):
    allowed: bool = True
    """False leaves out the decisions that allowed something, which are most of the log."""
    retention: Duration = Duration(90 * 86400)
    """How long entries are kept."""


class Entry(Value):
    at: float
    event: str
    caller: str = ""
    agent: str = ""
    action: str = ""
    reason: str = ""
    detail: Object | None = None


class Audit:
    def __init__(self, blocks: AuditBlocks, key: bytes, head_file: Path) -> None:
        self.settings = AuditSettings()
        self.head = Head()
        self._blocks, self._key, self._head_file = blocks, key, head_file
        self._pending: list[Entry] = []
        self._unstored: AuditBlock | None = None
        self._dropped: Counter[str] = Counter()
        self._refusals = 0
        self._writing = asyncio.Lock()
        self._scanning = asyncio.Lock()
        """A purge in the middle of a check would look like a cut."""
        self._background = Background()

    async def start(self, cluster: Cluster) -> None:
        """If the log is shorter than it was, numbering goes on from where it had got, so the gap shows for good."""
        last, noted = await self._blocks.last(), self._noted()
        self.head = Head(last.number, last.seal) if last else Head()
        if noted.number > self.head.number:
            log.error("the audit log ends at block %d, but had reached %d", self.head.number, noted.number)
            self.head = noted

        purged_at = time.monotonic()

        async def purge() -> None:
            """A reload may shorten the retention."""
            nonlocal purged_at
            if time.monotonic() >= purged_at + min(PURGE_INTERVAL, self.settings.retention):
                purged_at = time.monotonic()
                if await cluster.take("audit/purge"):
                    await self.purge(now=time.time())

        self._background.repeat(self.flush, every=FLUSH_INTERVAL)
        self._background.repeat(purge, every=PURGE_TICK)

    def decided(self, allowed: bool, caller: str, action: str, agent: str, reason: str, skill: str | None) -> None:
        if self.settings.allowed or not allowed:
            detail = {"skill": skill[:200]} if skill else None
            self._add(Entry(time.time(), "allowed" if allowed else "denied", caller, agent, action, reason, detail))

    def refused(self, reason: str, client: str) -> None:
        """A credential."""
        self._refusals += 1
        if self._refusals > MAX_REFUSALS:
            self._dropped["refused"] += 1
        else:
            self.note("refused", reason=reason, client=client)

    def note(
        self, event: str, *, caller: str = "", agent: str = "", action: str = "", reason: str = "", **detail: Any
    ) -> None:
        self._add(Entry(time.time(), event, caller, agent, action, reason, detail or None))

    async def commit(self, event: str, **fields: Any) -> None:
        """As `note`, for a change that is about to be made. Raises StoreUnavailable, and then it must not be."""
        while len(self._pending) >= MAX_PENDING:
            await self._background.shielded(self.flush())
        self.note(event, **fields)
        await self._background.shielded(self.flush())

    @asynccontextmanager
    async def changing(self, **fields: Any) -> AsyncIterator[None]:
        """Around a change. An entry that could not be stored in time is stored later, so that failure is noted too."""
        try:
            await self.commit("change", **fields)
            yield
        except Exception as error:
            self.note("change.failed", **fields, reason=getattr(error, "reason", "INVALID_PARAMS"))
            raise

    def _add(self, entry: Entry) -> None:
        if len(self._pending) < MAX_PENDING:
            self._pending.append(entry)
        else:
            self._dropped[entry.event] += 1

    async def flush(self) -> None:
        async with self._writing:
            await self._store()
            if self._dropped:
                self._pending.append(Entry(time.time(), "audit.dropped", detail=dict(self._dropped)))
                self._dropped.clear()
            if self._pending:
                if self._blocks.shared:
                    await self._follow()
                lines, self._pending, self._refusals = _encode_lines(self._pending), [], 0
                self._unstored = chain.next_block(self._key, self.head, lines, now=time.time())
                await self._store()

    async def _store(self) -> None:
        """A write that seemed to fail may have gone through, so the very same block is written again."""
        if (block := self._unstored) is not None:
            while not await self._blocks.add(block):
                await self._follow()
                block = self._unstored = chain.placed(self._key, self.head, block.body, now=block.at)
            self.head, self._unstored = Head(block.number, block.seal), None
            with suppress(OSError), self._head_file.open("r+b" if self._head_file.exists() else "wb") as file:
                file.write(f"{self.head}\n".encode())  # In place, and never shorter, so a crash leaves one whole.

    async def _follow(self) -> None:
        """Never back, so that a cut shows for good."""
        if (last := await self._blocks.last()) and last.number > self.head.number:
            self.head = Head(last.number, last.seal)

    def _noted(self) -> Head:
        with suppress(OSError, ValueError):
            return Head.parse(self._head_file.read_text())
        return Head()

    async def purge(self, *, now: float) -> None:
        """Damage goes only once a sound block after it is due, and the purge's entry then tells of it.

        To stop at it would let the log grow without end after a restore from backup.
        """
        async with self._scanning:
            check, through, problem = Check(self._key, ()), 0, ""
            async for block in self._all():
                if check.add(block):
                    if block.at >= now - self.settings.retention:
                        break
                    through, problem = block.number, check.problem
            if through:
                await self.commit(chain.PURGED, reason=problem, through=through)
                await self._blocks.remove_through(through)

    async def _all(self) -> AsyncIterator[AuditBlock]:
        after = 0
        while page := await self._blocks.after(after, PAGE):
            after = page[-1].number
            for block in page:
                yield block

    async def verify(self, head: str = "") -> Object:
        """`head` is one that an earlier check gave. The `problem` is empty if the log is whole."""
        try:
            given = Head.parse(head or "0")
        except ValueError:
            raise InvalidParams("head: expected NUMBER:SEAL, as an earlier check gave it") from None
        async with self._scanning:
            await self.catch_up()
            while True:
                first = await self._blocks.first_number()
                check = await self._check(given, first)
                if not check.problem or first == await self._blocks.first_number():  # Or another node is purging.
                    return {"problem": check.problem, "entries": check.entries, "head": str(check.head or Head())}

    async def _check(self, given: Head, first: int) -> Check:
        """In a cluster, this node's last block may have been purged by another since."""
        own = [it for it in (self.head, self._noted()) if it.number >= first or not self._blocks.shared]
        check = Check(self._key, [given, *own])
        async for block in self._all():
            check.add(block)
            await asyncio.sleep(0)
        check.finish()
        return check

    async def latest(self, before: int | None) -> AsyncIterator[tuple[int, list[Object]]]:
        """Each block's number and entries, latest first. Altered blocks are passed over; `verify` tells of them."""
        await self.catch_up()
        while page := await self._blocks.before(before, PAGE):
            before = page[-1].number
            for block in page:
                if chain.is_intact(self._key, block):
                    yield block.number, chain.entries_of(block)[::-1]
                    await asyncio.sleep(0)

    async def catch_up(self) -> None:
        """Stores what was noted, if it can. What is stored can still be read while the disk is full."""
        with suppress(StoreUnavailable):
            await self.flush()

    async def close(self) -> None:
        await self._background.close()
        await self.catch_up()
