"""Holds a reservation for each service that a slice uses, and gives the slice the marks that come with it."""

import functools
from collections.abc import Mapping

from sova.infrastructure.keeper import Keeper
from sova.infrastructure.reservation import Reservation
from sova.infrastructure.service import Service
from sova.infrastructure.slices import Slice, Slices
from sova.model.settings import within
from sova.net.client import Client
from sova.net.lane import Marks

START_PATIENCE = 2.0
"""How long start-up and a reload wait for reservations before going on without them."""


class Services:
    def __init__(self, keeper: Keeper, slices: Slices, client: Client) -> None:
        self.keeper, self.slices, self._client = keeper, slices, client
        self.offered: Mapping[str, Service] = {}
        self._held: dict[tuple[str, str], Reservation] = {}
        """By service and slice."""
        self._marking = False
        keeper.on_change = self._mark

    async def prepare(self, offered: Mapping[str, Service]) -> None:
        """Raises BadSetting for a new or changed service that this machine cannot give."""
        for name, it in offered.items():
            if it != self.offered.get(name):
                with within("infrastructure", name):
                    await it.kind(it.settings, self._client).prepare()

    async def configure(self, offered: Mapping[str, Service], public_url: str) -> None:
        """Call it once the slices are configured."""
        self.offered, self.keeper.public_url = offered, public_url
        await self.keeper.settle(self.follow_slices(), within=START_PATIENCE)

    def follow_slices(self) -> set[Reservation]:
        """Returns those that are held, and those that are being given up."""
        before, self._held = self._held, {}
        for its in self.slices:
            for name in its.settings.uses:
                if (it := self.offered.get(name)) is None:
                    continue  # It has left the config, and the system that uses it is about to be planned again.
                driver, demand = it.kind(it.settings, self._client), it.demand(its.name, its.settings)
                self._held[name, its.name] = self.keeper.hold(name, driver, demand, it.recipe)
        for key in before.keys() - self._held.keys():
            before[key].want(None)
        self._mark()
        return {*before.values(), *self._held.values()}

    def of(self, its: Slice) -> list[Reservation]:
        return [it for (_, holder), it in self._held.items() if holder == its.name]

    def _mark(self) -> None:
        """Once any slice has marks the rest get blank ones, since a proxy sends them all down the same connections."""
        given = {its: [marks for it in self.of(its) if (marks := it.grant.marks)] for its in self.slices}
        self._marking = self._marking or any(given.values())
        for its, several in given.items():
            its.lane.marks = functools.reduce(Marks.joined, several, Marks()) if self._marking else None
