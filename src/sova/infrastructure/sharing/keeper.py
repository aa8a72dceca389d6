"""The keeper of a node in a cluster. It also knows the other nodes' reservations, but for those of their machines."""

import asyncio
import socket
from typing import Any

from sova.cluster import Cluster
from sova.infrastructure.driver import Demand, Driver, Recipe
from sova.infrastructure.keeper import Keeper
from sova.infrastructure.ledger import Ledger, Record
from sova.infrastructure.reservation import Reservation
from sova.infrastructure.sharing.reservations import GRACE, HAND_OVER, NEWS, STATE, OfCluster, OfMachine, duty_of
from sova.model.errors import Unasked
from sova.net.client import Client

NEWS_PATIENCE = 5.0


class SharedKeeper(Keeper):
    def __init__(self, ledger: Ledger, client: Client, cluster: Cluster) -> None:
        super().__init__(ledger, client)
        self._cluster = cluster
        self._by_duty: dict[str, OfCluster] = {}
        self._loading = asyncio.Lock()
        cluster.share(STATE, self.load)
        cluster.on_members(self.load)
        cluster.on_duty(self._on_duty)
        cluster.answer(HAND_OVER, self._hand_over)
        cluster.answer(NEWS, self._take_news)

    async def load(self) -> None:
        """It may be called at any time, to learn what a node that has just died has left."""
        async with self._loading:
            records, nodes = await self._ledger.read(), self._cluster.nodes
            common = {duty_of(it.service, it.holder, it.recipe): it for it in records if not it.recipe.kind.local}
            for duty in common.keys() - self._by_duty.keys():
                self._background.spawn(self._add(common[duty]).keep())
            for duty, it in list(self._by_duty.items()):
                it.follow(common.get(duty))
            here = (it for it in records if it.recipe.kind.local and it.machine in ("", socket.gethostname()))
            self._note_left({it.id: it for it in here if it.node not in nodes})

    def _note_left(self, left: dict[str, Record]) -> None:
        for it in [it for it in self._left if it.record.id not in left]:
            self._left.remove(it)
            self._all.pop(it, None)
        for record_id in left.keys() - {it.record.id for it in self}:
            self._left.append(it := self._add(left[record_id]))
            self._background.spawn(self._sweep_later(it))

    async def _sweep_later(self, it: Reservation) -> None:
        await asyncio.sleep(GRACE * self._cluster.timing.lease)
        if it in self._left:
            self._left.remove(it)
            await it.keep()

    def sweep(self) -> None:
        """Only a node that is alone can tell at once that nobody will ask."""
        if len(self._cluster.nodes) == 1:
            super().sweep()
            for it in self._by_duty.values():
                it.spare_no_longer()

    def hold(self, service: str, driver: Driver, demand: Demand, recipe: Recipe) -> Reservation:
        if driver.local:
            return super().hold(service, driver, demand, recipe)
        if (it := self._by_duty.get(duty := duty_of(service, demand.holder, recipe))) is None:
            self._background.spawn(self._add(Record.new(service, demand.holder, recipe)).keep())
            it = self._by_duty[duty]
        if it.demand is None:
            it.follows = [other for other in self._at(service, demand.holder) if other is not it]
            for earlier in it.follows:
                earlier.want(None)
                earlier.follows = ()
        it.use(driver, recipe, self.public_url)
        it.want(demand)
        return it

    async def find(self, reservation_id: str) -> Reservation | None:
        if (it := await super().find(reservation_id)) is None:
            await self._cluster.catch_up(STATE)
        return it or await super().find(reservation_id)

    async def tell(self, reservation: Reservation, news: Any) -> None:
        """Raises Unavailable while no node has it, so that the operator sends the news again."""
        if not isinstance(reservation, OfCluster):
            await super().tell(reservation, news)
            return
        holder = await self._cluster.find_holder(reservation.duty) or ""
        await self._cluster.ask(holder, NEWS, self._ledger.seal([reservation.duty, news]), patience=NEWS_PATIENCE)

    async def _take_news(self, body: bytes) -> bytes:
        duty, news = self._ledger.open(body)
        if duty not in self._by_duty or not self._cluster.holds(duty):
            raise Unasked("the reservation is passing to another node; send the news again")
        self._by_duty[duty].tell(news)
        return b""

    async def _hand_over(self, body: bytes) -> bytes:
        if it := self._by_duty.get(body.decode()):
            await it.hand_over()
        return b""

    def _on_duty(self, name: str) -> None:
        if it := self._by_duty.get(name.partition(" for ")[0]):
            it.on_duties()

    def _make(self, record: Record) -> Reservation:
        if record.recipe.kind.local:
            return OfMachine(record, self._ledger, self._client, self._changed, self._cluster)
        it = OfCluster(record, self._ledger, self._client, self._changed, self._cluster)
        self._by_duty[it.duty] = it
        return it

    def _changed(self, reservation: Reservation) -> None:
        if reservation.gone and isinstance(reservation, OfCluster):
            del self._by_duty[reservation.duty]
        super()._changed(reservation)
