"""What the config of each node in a cluster names."""

import sqlalchemy as sql

from sova.store.database import Database
from sova.store.nodes import alive
from sova.store.schema import configs


class Configs:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def live(self) -> dict[str, bytes]:
        """By node."""
        query = configs.select().where(alive(configs.c.node))
        return await self._database.read(lambda connection: {it.node: it.body for it in connection.execute(query)})

    async def put(self, node: str, body: bytes) -> None:
        """Those of nodes that have gone are forgotten."""
        dead = sql.select(configs.c.node).where(~alive(configs.c.node)).with_for_update(skip_locked=True)
        await self._database.execute(configs.delete().where(configs.c.node.in_(dead.correlate(None))))
        await self._database.execute(self._database.upsert(configs).values(node=node, body=body))
