"""A node's reservations, of network and compute alike, from its start to its stop and across a crash."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sova.background import Background
from sova.cluster import Cluster
from sova.infrastructure.driver import Demand, Driver, Recipe
from sova.infrastructure.ledger import Ledger, Record
from sova.infrastructure.reservation import Reservation
from sova.net.client import Client

STOP_PATIENCE = 15.0
"""Seconds for releasing at a stop. What is left stays recorded, for the next start."""


class Keeper:
    def __init__(self, ledger: Ledger, client: Client) -> None:
        self.public_url = ""
        self.on_change: Callable[[], object] = lambda: None
        self._ledger, self._client = ledger, client
        self._all: dict[Reservation, None] = {}
        self._left: list[Reservation] = []
        """By an earlier process, and not yet taken up or swept."""
        self._background = Background()

    def __iter__(self) -> Iterator[Reservation]:
        return iter(list(self._all))

    async def find(self, reservation_id: str) -> Reservation | None:
        return next((it for it in self._all if it.record.id == reservation_id), None)

    async def tell(self, reservation: Reservation, news: Any) -> None:
        reservation.tell(news)

    async def load(self) -> None:
        records = await self._ledger.read()
        known = {it.record.id for it in self}
        self._left += [self._add(it) for it in records if it.id not in known]

    def sweep(self) -> None:
        """Releases what an earlier process left and nobody has asked for since `load`."""
        while self._left:
            self._background.spawn(self._left.pop().keep())

    def hold(self, service: str, driver: Driver, demand: Demand, recipe: Recipe) -> Reservation:
        """Keeps the demand met from now on, until `release` or the node's stop. `change` awaits the outcome.

        A holder has one reservation at a service. If it has one already, be it from before a crash, the driver is
        handed that grant; or if the recipe differs, that one is released first.
        """
        place = recipe.without(driver.incidental)
        own = self._at(service, demand.holder)
        usable = (it for it in own if it.demand or it in self._left)
        kept = next((it for it in usable if it.record.recipe.without(driver.incidental) == place), None)
        reservation = kept or self._add(Record.new(service, demand.holder, recipe))
        reservation.follows = [it for it in own if it is not kept]
        for earlier in reservation.follows:
            earlier.want(None)
            earlier.follows = ()
        reservation.use(driver, recipe, self.public_url)
        reservation.want(demand)
        if kept is None or kept in self._left:
            self._left = [it for it in self._left if it is not kept]
            self._background.spawn(reservation.keep())
        return reservation

    async def settle(self, reservations: Iterable[Reservation], *, within: float) -> None:
        """Waits until each has been tried, but no longer than that."""
        if attempts := [self._background.spawn(it.settle()) for it in reservations]:
            await asyncio.wait(attempts, timeout=within)

    async def close(self) -> None:
        ending = [it for it in self if not it.stays]
        for reservation in ending:
            reservation.want(None)
        try:
            await self.settle(ending, within=STOP_PATIENCE)
        finally:
            await self._background.close()

    def _at(self, service: str, holder: str) -> list[Reservation]:
        return [it for it in self._all if (it.record.service, it.record.holder) == (service, holder)]

    def _add(self, record: Record) -> Reservation:
        self._all[it := self._make(record)] = None
        return it

    def _make(self, record: Record) -> Reservation:
        return Reservation(record, self._ledger, self._client, self._changed)

    def _changed(self, reservation: Reservation) -> None:
        if reservation.gone:
            self._all.pop(reservation, None)
        self.on_change()


def keeper_on(cluster: Cluster, ledger: Ledger, client: Client) -> Keeper:
    if not cluster.shared:
        return Keeper(ledger, client)
    from sova.infrastructure.sharing.keeper import SharedKeeper

    return SharedKeeper(ledger, client, cluster)
