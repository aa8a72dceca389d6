"""Draws seats and tokens for all of a node's stakes, in rounds: one read, and one write if anything has changed.

A sheet is replaced only if nobody else has written it since it was read, so a paused node holds no lock. A node that
has no stake does nothing, and one that has reads only the sheets on which some node is short.
"""

import asyncio
import itertools
import logging
import time
from contextlib import suppress
from dataclasses import dataclass

from sova.background import Background
from sova.cluster import Cluster
from sova.infrastructure.settings import Rate
from sova.infrastructure.sharing.rates import Stock
from sova.infrastructure.sharing.seats import Room, Share
from sova.infrastructure.sharing.sheet import Outcome, Sheet, node_of
from sova.infrastructure.sharing.stake import IDLE, Look, Stake
from sova.model import json
from sova.model.errors import StoreUnavailable
from sova.model.ids import digest, new_id
from sova.store.records import OUTAGE
from sova.store.sheets import Reading, SheetRecord, Sheets

log = logging.getLogger(__name__)

CHANNEL = "sheets"
GAP = 0.01
"""Seconds between rounds. It bounds their cost while nodes contend."""
MAX_BATCH = 500
BLOCK_PATIENCE = 0.25
"""Of a lease: the time for which a call waits for tokens that another node should give back."""
ADOPTION_TICKS = 2
FAREWELL = 2.0
RENEW = 3600.0
"""Seconds after which a sheet that is in use is written again, since the store drops those that nobody writes."""
KEPT = 2 * 86400.0
"""It exceeds the longest that a bucket takes to fill."""
_DECODER = json.decoder(Sheet)


@dataclass(slots=True)
class _Draft:
    sheet: Sheet
    read: SheetRecord | None
    outcomes: list[tuple[Stake, Outcome]]

    def differs(self, now: float) -> bool:
        if self.read is None:
            return self.sheet != Sheet()
        return self.read.body != json.encode(self.sheet) or now >= self.read.written_at + RENEW / 2

    def record(self, key: str, now: float) -> SheetRecord:
        wanting = next((node_of(holder) for holder, it in self.sheet.holdings() if it.short), "")
        return SheetRecord(key, new_id(), self.read.stamp if self.read else "", wanting, now, json.encode(self.sheet))


class Commons:
    def __init__(self, sheets: Sheets, cluster: Cluster) -> None:
        self._sheets, self._cluster = sheets, cluster
        self._stakes: dict[str, dict[Stake, int]] = {}
        """By key, with their serial numbers. An agent that was woken anew may have two for a while."""
        self._stocks: dict[tuple[str, str | None], Stock] = {}
        self._shares: dict[Room, Share] = {}
        self._serials = itertools.count()
        self._stirred: dict[str, None] = {}
        self._unsure: set[str] = set()
        """Keys of writes that got no answer. Each may yet be committed, until another write has replaced its row."""
        self._woken, self._round_ended = asyncio.Event(), asyncio.Event()
        self._swept_at = self._read_at = 0.0
        self._renewed_at = time.monotonic()
        self._in_round, self._closed = asyncio.Lock(), False
        self._background = Background()
        self._background.spawn(self._run())
        cluster.listen(CHANNEL, lambda _: self._woken.set())
        cluster.on_expelled(self._void)

    @property
    def ready(self) -> bool:
        """Whether what this node holds is still its own."""
        return self._cluster.ready

    def share(self, room: Room) -> Share:
        if (it := self._shares.get(room)) is None:
            patience = ADOPTION_TICKS * self._cluster.timing.tick
            it = self._shares[room] = Share(room, self._stir, patience=patience, now=time.monotonic())
            self._add(it)
        return it

    def stock(self, its: str, caller: str | None, rate: Rate) -> Stock:
        """For a slice, or one of its callers."""
        if (it := self._stocks.get((its, caller))) is None:
            key = f"rate {its}" if caller is None else f"caller_rate {digest(its, caller).hex()}"
            it = self._stocks[its, caller] = Stock(key, rate, self._stir, now=time.monotonic())
            self._add(it)
        it.rate = rate
        return it

    async def provide(self, stocks: list[Stock]) -> None:
        """Returns once each has a token, or one is known to get none."""

        def expected() -> list[Stock]:
            lacking = [it for it in stocks if not it.tokens]
            return lacking if all(it.expects(now=time.monotonic()) for it in lacking) else []

        self._cluster.require()
        if self._closed or not expected():
            return
        lease = self._cluster.timing.lease
        give_up_at = time.monotonic() + BLOCK_PATIENCE * lease
        for it in stocks:
            it.waiting, it.leaving = it.waiting + 1, False
        try:
            async with asyncio.timeout(lease):
                while (lacking := expected()) and self._read_at < give_up_at and not self._closed:
                    for it in lacking:
                        self._stir(it)
                    await self._round_ended.wait()
        except TimeoutError:
            raise StoreUnavailable(OUTAGE) from None
        finally:
            for it in stocks:
                it.waiting -= 1
        self._cluster.require()

    def _add(self, stake: Stake) -> None:
        self._stakes.setdefault(stake.key, {})[stake] = next(self._serials)
        self._stir(stake)

    def _stir(self, stake: Stake) -> None:
        self._stirred[stake.key] = None
        self._woken.set()

    def _all(self) -> list[Stake]:
        return [it for stakes in self._stakes.values() for it in stakes]

    async def _void(self) -> None:
        for it in self._all():
            it.void()
            self._stir(it)

    async def _run(self) -> None:
        tick = self._cluster.timing.tick
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(tick if self._stakes else None):
                    await self._woken.wait()
            await self._cluster.until_ready()
            self._woken.clear()
            pause = tick
            try:
                await self._sweep(time.monotonic())
                async with self._in_round:
                    if self._stakes:
                        await self._round()
                pause = GAP
            except StoreUnavailable:
                pass
            except Exception:
                log.exception("seats and tokens could not be drawn; this will be tried again")
            if self._stirred:
                self._woken.set()
            await asyncio.sleep(pause)

    async def _sweep(self, now: float) -> None:
        if now < self._swept_at + self._cluster.timing.tick:
            return
        self._swept_at, renewing = now, now > self._renewed_at + RENEW
        for it in self._all():
            due = it.is_due(now=now)
            it.leaving = now > it.used_at + IDLE and not it.in_use
            if due or it.leaving or it.contended or renewing:
                self._stirred[it.key] = None
        if renewing:
            self._renewed_at = now
            await self._sheets.purge(older_than=KEPT)

    async def _round(self) -> None:
        node, keys = self._cluster.id, list(itertools.islice(self._stirred, MAX_BATCH))
        for key in keys:
            del self._stirred[key]
        try:
            reading = await self._sheets.read(keys)
            self._read_at = time.monotonic()
            keys = [it for it in dict.fromkeys([*keys, *reading.sheets]) if it in self._stakes]
            drafts = await self._draft(node, keys, reading)
            changed = [key for key, it in drafts.items() if key in self._unsure or it.differs(reading.now)]
            self._unsure.update(changed)
            records = [drafts[key].record(key, reading.now) for key in changed]
            stored = await self._sheets.replace(records) if records else set()
            self._unsure -= stored
        except BaseException:
            self._stirred |= dict.fromkeys(keys)
            raise
        if node == self._cluster.id and self._cluster.ready and drafts:
            for key, draft in drafts.items():
                self._conclude(key, draft, stored=key not in self._unsure)
            if any(outcome.calls_out for key in stored for _, outcome in drafts[key].outcomes):
                self._cluster.signal(CHANNEL)
            self._forget_the_idle(drafts)
        else:
            self._stirred |= dict.fromkeys(keys)
        self._round_ended.set()
        self._round_ended.clear()

    async def _draft(self, node: str, keys: list[str], reading: Reading) -> dict[str, _Draft]:
        if node not in reading.nodes:
            return {}
        decode, records = _DECODER.decode, reading.sheets
        drafts = {it: _Draft(decode(records[it].body if it in records else b"{}"), records.get(it), []) for it in keys}
        bereft = [key for key, it in drafts.items() if it.sheet.left_by_the_dead(reading.nodes)]
        rooms = {it: it.room for key in bereft for it in self._stakes[key] if isinstance(it, Share)}
        at_work = await self._sheets.at_work([(it.agent_id, it.url) for it in rooms.values()]) if rooms else []
        counts: dict[Stake, dict[str, int]] = dict(zip(rooms, at_work, strict=True))
        now = time.monotonic()
        for key, draft in drafts.items():
            stakes = self._stakes[key]
            for stake, serial in stakes.items():
                stake.leaving = self._closed or (stake.leaving and not stake.in_use)
                look = Look(f"{node}/{serial}", reading.nodes, reading.now, counts.get(stake))
                draft.outcomes.append((stake, stake.plan(draft.sheet, look, now=now)))
        return drafts

    def _conclude(self, key: str, draft: _Draft, *, stored: bool) -> None:
        contended, now = any(it.short for _, it in draft.sheet.holdings()), time.monotonic()
        for stake, outcome in draft.outcomes:
            stake.contended = contended
            stake.conclude(outcome, stored=stored, now=now)
        if not stored:
            self._stirred[key] = None

    def _forget_the_idle(self, drafts: dict[str, _Draft]) -> None:
        concluded = (it for key, draft in drafts.items() if key not in self._stirred for it, _ in draft.outcomes)
        if not (idle := {it for it in concluded if it.leaving and not it.in_use}):
            return
        for it in idle:
            del self._stakes[it.key][it]
            if not self._stakes[it.key]:
                del self._stakes[it.key]
        self._shares = {room: it for room, it in self._shares.items() if it not in idle}
        self._stocks = {whose: it for whose, it in self._stocks.items() if it not in idle}

    async def close(self) -> None:
        """Gives back all that is spare. Call it before tasks at work are let go, so that their seats stay held."""
        if self._closed:
            return
        self._closed = True
        with suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(FAREWELL if self._cluster.ready else 0), self._in_round:
                self._stirred = dict.fromkeys(self._stakes)
                while self._stirred and self._cluster.ready:
                    await self._round()
        await self._background.close()
        await self._void()
        self._round_ended.set()
