"""Reservations in the store. Each is sealed, because it holds its driver's credentials."""

from sova.infrastructure.driver import Demand, Grant, Recipe
from sova.model import json
from sova.model.content import Value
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


class Ledger:
    def __init__(self, catalog: Catalog, vault: Vault) -> None:
        self._catalog, self._vault = catalog, vault

    async def read(self) -> list[Record]:
        stored, decode = await self._catalog.facts(_PREFIX), json.decoder(Record).decode
        return [decode(self._vault.open(bytes.fromhex(it))) for it in stored.values()]

    async def write(self, record: Record) -> None:
        await self._catalog.set_fact(_PREFIX + record.id, self._vault.seal(json.encode(record)).hex())

    async def erase(self, record: Record) -> None:
        await self._catalog.remove_fact(_PREFIX + record.id)
