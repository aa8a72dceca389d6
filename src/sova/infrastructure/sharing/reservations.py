"""A reservation in a cluster. Its record names the one node that may write it, so a node that was replaced cannot."""

import asyncio
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from sova.cluster import Cluster
from sova.infrastructure.driver import Demand, Driver, DriverError, Grant, Recipe
from sova.infrastructure.ledger import Ledger, Record
from sova.infrastructure.reservation import Reservation
from sova.infrastructure.upkeep import POLL, Step, Upkeep
from sova.model import json
from sova.model.errors import SovaError, StoreUnavailable
from sova.model.ids import digest
from sova.net.client import Client

STATE, HAND_OVER, NEWS = "reservations", "hand over a reservation", "news of a reservation"
GRACE = 5
"""Leases for which a reservation that no live node wants is left alone, since one that is starting may want it."""
HAND_OVER_PATIENCE = 5.0


class Replaced(SovaError):
    """Another node has taken the reservation over."""


class Fenced(Reservation, ABC):
    def __init__(
        self, record: Record, ledger: Ledger, client: Client, on_change: Callable[[Reservation], object], on: Cluster
    ) -> None:
        super().__init__(record, ledger, client, on_change)
        self._cluster = on
        self._as_node = ""
        """The id under which this node took charge of it."""

    async def _wait_for_charge(self) -> float | None:
        try:
            self._cluster.require()
            return await self._take_charge()
        except StoreUnavailable:
            return time.time() + self._cluster.timing.tick

    @abstractmethod
    async def _take_charge(self) -> float | None: ...

    def _resume(self, stored: Record | None) -> None:
        """Goes on from the stored record as after a crash, or else from nothing."""
        self._as_node = self._cluster.id
        self._stored = stored or self.record.blank()
        recipe = self.record.recipe if self._driver else self._stored.recipe
        self.record = replace(self._stored, recipe=recipe, node=self._as_node)
        self._upkeep = Upkeep(wanted=self.demand is not None)

    async def _claim(self, record: Record) -> Record | None:
        """None if it has been erased, or has changed hands since it was read."""
        node = self._cluster.id

        def claimed(it: Record | None) -> Record | None:
            return replace(it, node=node) if it and it.node == record.node else it

        stored = await self._ledger.revise(record.id, claimed)
        return stored if stored and stored.node == node else None

    async def _write(self, record: Record | None) -> None:
        def written(it: Record | None) -> Record | None:
            if it.node != self._as_node if it else record and self._stored.node:
                raise Replaced("another node has taken it over")
            return record

        try:
            await self._ledger.revise(self.record.id, written)
        except Replaced:
            self._as_node = ""
            raise
        await self._cluster.changed(STATE)


class OfMachine(Fenced):
    """It belongs to a machine, so each node has its own. A dead node's passes only to another on that machine."""

    async def _take_charge(self) -> float | None:
        cluster, record = self._cluster, self._stored
        if self._as_node != cluster.id:
            await cluster.find_holder(STATE)  # Brings `nodes` up to date.
            is_free = record.node == cluster.id or record.node not in cluster.nodes
            self._resume(await self._claim(record) if is_free else None)
            self.record = replace(self.record, machine=socket.gethostname())
        return None


class OfCluster(Fenced):
    """It is made once, however many nodes want it, and is released when the last of them no longer does.

    A node shows that it wants it by a duty of its own, which ends with the node. The holder of the reservation's duty
    takes its steps, and the others show the stored record. A node whose demand changes asks to be that holder.
    """

    def __init__(
        self, record: Record, ledger: Ledger, client: Client, on_change: Callable[[Reservation], object], on: Cluster
    ) -> None:
        super().__init__(record, ledger, client, on_change, on)
        self.duty = duty_of(record.service, record.holder, record.recipe)
        self._spared_until = self._grace_ends()
        self._insists = False
        self._aside_until = self._barred_until = 0.0
        self._dropped = False

    def _grace_ends(self) -> float:
        return time.time() + GRACE * self._cluster.timing.lease

    @property
    def leads(self) -> bool:
        return self._as_node == self._cluster.id and self._cluster.holds(self.duty)

    @property
    def asked(self) -> Demand | None:
        return self.demand or (None if self.leads else self.record.demand)

    def _wanted_elsewhere(self) -> bool:
        cluster = self._cluster
        return any(cluster.holder(f"{self.duty} for {node}") for node in cluster.nodes - {cluster.id})

    def want(self, demand: Demand | None) -> None:
        if demand != self.demand:
            self._insists, self._dropped, self._barred_until = demand is not None, demand is None, 0.0
            self._spared_until = self._grace_ends() if self.stays else 0.0
        super().want(demand)

    async def make_way(self) -> None:
        """This node has put another in its place. The others are about to do the same, so they do not keep it."""
        if self._dropped and not self.gone:
            self._dropped, self._insists, self._barred_until = False, True, self._grace_ends()
        await self.settle()
        self._woken.set()

    def spare_no_longer(self) -> None:
        self._spared_until = 0.0
        self._woken.set()

    def on_duties(self) -> None:
        """Some node has begun or ceased to want it, or to keep it."""
        if self._cluster.holder(self.duty):
            self._aside_until = 0.0
        if self.demand is None and self._spared_until:
            self._spared_until = self._grace_ends()
        self._woken.set()

    def follow(self, stored: Record | None) -> None:
        """Shows what the node in charge has stored."""
        if self.leads or (self._lock.locked() and self._as_node):
            return
        if stored is None and self.record.node:  # It has been released, so there is nothing to spare.
            self.spare_no_longer()
        stored = stored or self.record.blank()
        self.record = replace(stored, recipe=self.record.recipe) if self._driver else stored
        self.offer, self.trouble, self._upkeep.problem = stored.offer, stored.trouble, stored.problem
        self._on_change(self)

    async def _outcome(self) -> Grant:
        self._insists = self._upkeep.curious = True
        grant = await super()._outcome()
        if not self.leads:
            raise DriverError("another node has the reservation, and has not handed it over")
        return grant

    async def _take_charge(self) -> float | None:
        cluster, wish = self._cluster, f"{self.duty} for {self._cluster.id}"
        if self.demand is not None:
            await cluster.take(wish)
        elif (due := await self._stand_back(wish)) is not None:
            return due
        if self.demand and not self._insists and time.time() < self._aside_until:
            return self._aside_until
        if not self.leads and not await self._take_duty():
            return time.time() + (cluster.timing.tick if self._insists else POLL)
        self._insists = False
        return None

    async def _stand_back(self, wish: str) -> float | None:
        """None if it is for this node to release it."""
        cluster = self._cluster
        if cluster.holds(wish):
            await cluster.give_up(wish)
        if time.time() < self._barred_until and self._wanted_elsewhere():
            return self._barred_until if self.leads and not self._stored.node else None
        if not (self._wanted_elsewhere() or time.time() < self._spared_until):
            await cluster.find_holder(self.duty)
        if cluster.holds(self.duty) and (self._wanted_elsewhere() or time.time() < self._spared_until):
            await self._step_down()
        if self._wanted_elsewhere():  # Asked again, as the other may have stopped meanwhile and found the duty taken.
            self._spared_until = self._grace_ends()
        return self._spared_until if time.time() < self._spared_until else None

    async def _step_down(self) -> None:
        self._as_node = ""
        await self._cluster.give_up(self.duty)

    async def hand_over(self) -> None:
        """Between two steps. It then leaves the duty alone for long enough that the asker can take it."""
        async with self._lock:
            self._aside_until = time.time() + HAND_OVER_PATIENCE
            await self._step_down()

    async def _take_duty(self) -> bool:
        cluster, self._as_node = self._cluster, ""
        if cluster.holder(self.duty) not in (None, cluster.id) and not self._insists:
            return False
        if not await cluster.take(self.duty):
            stored = await self._find()
            self.follow(stored)
            differs = stored and stored.demand and stored.demand != self.demand
            self._insists = bool(self._insists and (differs or self._upkeep.curious))
            if not (self._insists and await self._ask_for_duty()):
                return False
        while (stored := await self._find()) and not (stored := await self._claim(stored)):
            if not cluster.holds(self.duty):
                return False
        curious = self._upkeep.curious
        self._resume(stored)
        self._upkeep.curious = curious
        return True

    async def _ask_for_duty(self) -> bool:
        cluster = self._cluster
        if holder := cluster.holder(self.duty):
            try:
                await cluster.ask(holder, HAND_OVER, self.duty.encode(), patience=HAND_OVER_PATIENCE)
            except SovaError:
                return False
        return await cluster.take(self.duty)

    async def _find(self) -> Record | None:
        own = (it for it in await self._ledger.read() if duty_of(it.service, it.holder, it.recipe) == self.duty)
        return next(own, None)

    async def _attempt_and_report(self, step: Step) -> None:
        await super()._attempt_and_report(step)
        if self.leads and not self.gone and self._stored.node:
            with suppress(SovaError):
                await self._save()

    async def _save(self) -> None:
        upkeep, it = self._upkeep, self.record
        self.record = replace(it, demand=self.demand, offer=self.offer, trouble=self.trouble, problem=upkeep.problem)
        await super()._save()

    async def _write(self, record: Record | None) -> None:
        await super()._write(record)
        if record and record.asking and not self.leads:
            if not self._stored.node:  # The node that leads now may have begun a record of its own.
                await super()._write(None)
            raise Replaced("another node has taken it over")

    async def _reserve(self, driver: Driver) -> Grant:
        """If this node was replaced while it waited for the answer, what it has made may be one too many."""
        grant = await super()._reserve(driver)
        if not self.leads and self.record.grant is None:
            await self._cluster.until_ready()
            while (stored := await self._find()) and stored.node != self._as_node and stored.asking:  # noqa: ASYNC110
                await asyncio.sleep(self._cluster.timing.tick)
            if not stored or (
                stored.node != self._as_node and not (stored.grant and stored.grant.handle == grant.handle)
            ):
                await driver.release(grant)
        return grant

    async def _forget(self) -> None:
        await self._write(None)
        if time.time() < self._barred_until and self._wanted_elsewhere():
            self._resume(None)  # It keeps the duty, so that no other node makes it again.
            return
        await self._step_down()
        self.record, self.gone = self.record.blank(), self.demand is None


def duty_of(service: str, holder: str, recipe: Recipe) -> str:
    place = json.encode_sorted(recipe.without(recipe.kind.incidental))
    return f"reservation {digest(service, holder, content=place).hex()}"
