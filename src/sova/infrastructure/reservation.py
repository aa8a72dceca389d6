"""One reservation: takes the steps that upkeep.py decides on, and records each before and after."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from sova.infrastructure.driver import Claim, Declined, Demand, Driver, DriverError, Grant, Offer, Recipe, Standing
from sova.infrastructure.ledger import Ledger, Record
from sova.infrastructure.upkeep import POLL, Step, Upkeep
from sova.model.errors import SovaError
from sova.net.client import Client

log = logging.getLogger(__name__)

STEP_TIMEOUT = 300.0
"""Drivers bound their own waits. This is for one that fails to."""
MAX_NEWS = 16
CALLBACKS = "/callbacks/"


class Reservation:
    def __init__(
        self, record: Record, ledger: Ledger, client: Client, on_change: Callable[["Reservation"], object]
    ) -> None:
        self.record = self._stored = record
        self.demand: Demand | None = None
        """None once it is no longer wanted."""
        self.offer: Offer | None = None
        self.trouble = ""
        self.gone = False
        self.stays = False
        """The node's stop does not release it, so the next start takes it up."""
        self.follows: Sequence[Reservation] = ()
        """Those that it replaces, which are given one chance to get out of its way."""
        self._ledger, self._client, self._on_change = ledger, client, on_change
        self._driver: Driver | None = None
        self._public_url = ""
        self._upkeep = Upkeep()
        self._news: deque[Any] = deque(maxlen=MAX_NEWS)
        self._strays: deque[Any] = deque(maxlen=MAX_NEWS)
        """News that may tell of something which was made, though its answer was lost."""
        self._lock, self._woken = asyncio.Lock(), asyncio.Event()

    @property
    def grant(self) -> Grant:
        """As last heard, or degraded while the driver fails."""
        grant = self.record.grant or Grant(Standing.REQUESTED)
        return replace(grant, standing=Standing.DEGRADED, detail=self.trouble) if self._upkeep.problem else grant

    @property
    def asked(self) -> Demand | None:
        """The demand that it is kept for, which in a cluster may be another node's."""
        return self.demand

    async def change(self, demand: Demand) -> Grant:
        """Asks at once. Raises DriverError if that fails, and goes on trying by itself."""
        self.want(demand)
        return await self._outcome()

    async def refresh(self) -> Grant:
        """Asks for the status now, ahead of the next poll. Raises DriverError."""
        self._upkeep.curious = True
        return await self._outcome()

    async def release(self) -> None:
        """If the driver fails, the reservation stays recorded, and is released later."""
        self.want(None)
        await self.settle()

    def use(self, driver: Driver, recipe: Recipe, public_url: str) -> None:
        if (recipe, public_url) != (self.record.recipe, self._public_url):
            self._upkeep.stale, self._upkeep.failures = True, 0
            self.offer = None
        self._driver, self._public_url = driver, public_url
        self.record = replace(self.record, recipe=recipe)

    def want(self, demand: Demand | None) -> None:
        if demand != self.demand:
            self._upkeep.stale, self._upkeep.failures = True, 0
        self.demand, self._upkeep.wanted = demand, demand is not None
        self._woken.set()

    def tell(self, news: Any) -> None:
        """It waits its turn, because news may overtake the answer to the request that it is about."""
        self._news.append(news)
        self._strays.append(news)
        self._upkeep.curious = True
        self._woken.set()

    async def keep(self) -> None:
        while not self.gone:
            self._woken.clear()
            due = await self.settle()
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self.gone else min(POLL, due - time.time())):
                    await self._woken.wait()

    async def settle(self) -> float:
        """Takes the steps that are due, and returns when the next one is."""
        async with self._lock:
            for earlier in self.follows:
                await earlier.make_way()
            self.follows = ()
            while not self.gone:
                if (later := await self._wait_for_charge()) is not None:
                    return later
                step, due = self._upkeep.next(self.record, now=(now := time.time()))
                if due > now:
                    return due
                await self._attempt_and_report(step)
        return 0.0

    async def make_way(self) -> None:
        await self.settle()

    async def _wait_for_charge(self) -> float | None:
        """When to look again, if it is not for this node to take the steps."""
        return None

    async def _outcome(self) -> Grant:
        try:
            await self.settle()
        finally:
            self._woken.set()
        if self._upkeep.problem:
            raise DriverError(self._upkeep.problem)
        return self.grant

    async def _attempt_and_report(self, step: Step) -> None:
        try:
            async with asyncio.timeout(STEP_TIMEOUT):
                await self._take(step)
        except SovaError as error:
            self._upkeep.failed(str(error), now=time.time())
        except Exception:
            if not self._upkeep.failures:
                log.exception("the driver of %r failed", self.record.service)
            self._upkeep.failed("its driver failed; Sova's log has the cause", now=time.time())
        else:
            self._upkeep.succeeded(step, self.record.grant, now=time.time())
        self._report()

    async def _take(self, step: Step) -> None:
        self._upkeep.curious = False
        await self._release_strays()
        if step is Step.FORGET:
            await self._forget()
            return
        driver, grant, asking = self._built(), self.record.grant, self.record.asking
        if step is Step.FIND and asking:
            grant = await driver.find(asking) or grant
        elif step is Step.RESERVE:
            grant = await self._reserve(driver)
        elif step is Step.STATUS and grant:
            while self._news:
                grant = driver.on_news(grant, self._news.popleft())
                self.record = replace(self.record, grant=grant)
            grant = await driver.status(grant)
        elif grant:
            await driver.release(grant)
            grant = None
        self.record = replace(self.record, grant=grant, asking=None)
        await self._save()

    def _built(self) -> Driver:
        self._driver = self._driver or self.record.recipe.build(self._client)
        return self._driver

    async def _release_strays(self) -> None:
        """Before any step, since one may hold the very capacity that the step asks for."""
        for _ in range(len(self._strays)):
            news = self._strays.popleft()
            try:
                await self._built().release_stray(self.record.grant, news)
            except DriverError:
                self._strays.append(news)

    async def _reserve(self, driver: Driver) -> Grant:
        assert self.demand is not None
        record, upkeep = self.record, self._upkeep
        callback = self._public_url and f"{self._public_url.rstrip('/')}{CALLBACKS}{record.id}"
        demand = replace(self.demand, claim=Claim(record.id, time.time(), callback, record.secret))
        upkeep.stale = False  # Now, so that a change which comes meanwhile is not lost.
        try:
            self.record = replace(record, asking=demand)
            await self._save()
            self.offer = self.offer or await driver.offer()
            return await driver.reserve(demand, record.grant)
        except BaseException as error:
            upkeep.stale = True
            if isinstance(error, Declined):
                self.record = replace(self.record, asking=None)
                await self._save()
            raise

    async def _save(self) -> None:
        if (record := self.record) != self._stored:
            await self._write(record)
            self._stored = record

    async def _forget(self) -> None:
        await self._write(None)
        self.gone = True

    async def _write(self, record: Record | None) -> None:
        await (self._ledger.write(record) if record else self._ledger.erase(self.record))

    def _report(self) -> None:
        before, self.trouble = self.trouble, self._upkeep.trouble(self.record.grant, now=time.time())
        names = self.record.service, self.record.holder
        if self.trouble and not before:
            state = "is degraded" if self.demand else "is not released yet"
            log.warning("the reservation at %r for %r %s: %s", *names, state, self.trouble)
        elif before and not self.trouble and self.demand:
            log.info("the reservation at %r for %r has recovered", *names)
        self._on_change(self)
