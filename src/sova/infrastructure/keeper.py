"""A node's reservations, of network and compute alike, from its start to its stop and across a crash."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Iterator

from sova.background import Background
from sova.infrastructure.driver import Demand, Driver, Recipe
from sova.infrastructure.ledger import Ledger, Record
from sova.infrastructure.reservation import Reservation
from sova.model.ids import new_id
from sova.net.client import Client

STOP_PATIENCE = 15.0
"""Seconds for releasing at a stop. What is left stays recorded, for the next start."""


class Keeper:
    def __init__(self, ledger: Ledger, client: Client) -> None:
        self.public_url = ""
        self.on_change: Callable[[], object] = lambda: None
        self._ledger, self._client = ledger, client
        self._all: dict[str, Reservation] = {}
        self._left: list[Reservation] = []
        """By an earlier process, and not yet taken up or swept."""
        self._background = Background()
        self.get = self._all.get

    def __iter__(self) -> Iterator[Reservation]:
        return iter(list(self._all.values()))

    async def load(self) -> None:
        self._left = list(map(self._add, await self._ledger.read()))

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
        own = [it for it in self if (it.record.service, it.record.holder) == (service, demand.holder)]
        usable = (it for it in own if it.demand or it in self._left)
        kept = next((it for it in usable if it.record.recipe.without(driver.incidental) == place), None)
        reservation = kept or self._add(Record(new_id(), secrets.token_urlsafe(32), service, demand.holder, recipe))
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

    def _add(self, record: Record) -> Reservation:
        self._all[record.id] = Reservation(record, self._ledger, self._client, self._changed)
        return self._all[record.id]

    def _changed(self, reservation: Reservation) -> None:
        if reservation.gone:
            del self._all[reservation.record.id]
        self.on_change()
