"""Digests of the proofs that any node of a cluster has accepted, for as long as they are fresh."""

import sqlalchemy as sql

from sova.store.database import Database
from sova.store.nodes import NOW
from sova.store.schema import proofs

_EXPIRED = (
    sql.select(proofs.c.digest)
    .where(proofs.c.expires_at < NOW)
    .order_by(proofs.c.expires_at)
    .limit(sql.bindparam("tidy", type_=sql.Integer))
    .with_for_update(skip_locked=True)
)
_GIVEN = sql.func.unnest(sql.bindparam("digests", type_=sql.ARRAY(sql.LargeBinary)))
_ROWS = sql.select(_GIVEN, NOW + sql.bindparam("seconds", type_=sql.Double))


class Proofs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._spend = (
            database.insert(proofs)
            .from_select(["digest", "expires_at"], _ROWS)
            .on_conflict_do_nothing()
            .returning(proofs.c.digest)
            .add_cte(proofs.delete().where(proofs.c.digest.in_(_EXPIRED)).cte("expired"))
        )

    async def spend(self, digests: list[bytes], seconds: float) -> set[bytes]:
        """Returns those that nobody had spent. It removes more expired rows than it adds, so no purge is needed."""
        values = {"digests": sorted(digests), "seconds": seconds, "tidy": 2 * len(digests) + 8}  # Sorted: no deadlock.
        return await self._database.write_one(lambda connection: set(connection.scalars(self._spend, values)))
