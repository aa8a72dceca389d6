"""What Sova remembers, in SQLite or PostgreSQL. Nothing is acknowledged before it is here, with fsync."""

from pathlib import Path

from sova.model.ids import new_id
from sova.store.audit import AuditBlocks
from sova.store.catalog import Catalog
from sova.store.database import Database
from sova.store.entries import Entries
from sova.store.migrations import Approve
from sova.store.outbox import Outbox
from sova.store.tasks import Tasks


class Store:
    def __init__(self, location: str | Path, approve: Approve | None = None) -> None:
        """Opens and migrates the store at a PostgreSQL URL or a SQLite file. This blocks."""
        self.database = Database(location, approve)
        self.tasks = Tasks(self.database)
        self.outbox = Outbox(self.database)
        self.entries = Entries(self.database)
        self.audit = AuditBlocks(self.database)
        self.catalog = Catalog(self.database)

    async def check(self) -> None:
        """After a failed write, finds out whether there is room again even if no call comes to try."""
        if not self.database.writable:
            await self.catalog.set_fact("checked", new_id())

    async def close(self) -> None:
        await self.tasks.journal.idle()
        await self.database.close()
