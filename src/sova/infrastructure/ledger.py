"""Reservations in the store. Each is sealed, because it holds its driver's credentials."""

import secrets
from collections.abc import Callable
from typing import Any

from sova.infrastructure.driver import Demand, Grant, Offer, Recipe
from sova.model import json
from sova.model.content import Value
from sova.model.ids import new_id
from sova.security.vault import Vault
from sova.store.catalog import Catalog

_PREFIX = "reservation/"


class Record(Value):
    """All that another process needs in order to take a reservation up, or release it."""

    id: str
    secret: str
    service: str
    holder: str
    recipe: Recipe
    grant: Grant | None = None
    asking: Demand | None = None
    """Set before the driver is asked, and until it is known what came of that."""
    node: str = ""
    """The only one that may write it. This and the rest are set only in a cluster."""
    machine: str = ""
    """The host name, if it belongs to a machine."""
    demand: Demand | None = None
    """This and the rest are for other nodes to show."""
    offer: Offer | None = None
    trouble: str = ""
    problem: str = ""

    @classmethod
    def new(cls, service: str, holder: str, recipe: Recipe) -> "Record":
        return cls(new_id(), secrets.token_urlsafe(32), service, holder, recipe)

    def blank(self) -> "Record":
        return self.new(self.service, self.holder, self.recipe)


class Ledger:
    def __init__(self, catalog: Catalog, vault: Vault) -> None:
        self._catalog, self._vault = catalog, vault

    async def read(self) -> list[Record]:
        return list(map(self._record, (await self._catalog.facts(_PREFIX)).values()))

    async def write(self, record: Record) -> None:
        await self._catalog.set_fact(_PREFIX + record.id, self.seal(record).hex())

    async def erase(self, record: Record) -> None:
        await self._catalog.remove_fact(_PREFIX + record.id)

    async def revise(self, record_id: str, change: Callable[[Record | None], Record | None]) -> Record | None:
        """As `Catalog.revise_fact`."""

        def revised(stored: str | None) -> str | None:
            old = self._record(stored) if stored else None
            new = change(old)
            return stored if new == old else self.seal(new).hex() if new else None

        stored = await self._catalog.revise_fact(_PREFIX + record_id, revised)
        return self._record(stored) if stored else None

    def seal(self, value: object) -> bytes:
        return self._vault.seal(json.encode(value))

    def open(self, sealed: bytes) -> Any:
        return json.decode_trusted(self._vault.open(sealed))

    def _record(self, stored: str) -> Record:
        return json.decoder(Record).decode(self._vault.open(bytes.fromhex(stored)))
