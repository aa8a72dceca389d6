"""Keys and single facts: small tables that a node reads whole when it starts."""

import sqlalchemy as sql
from msgspec.structs import asdict

from sova.store.database import Database
from sova.store.records import KeyRecord
from sova.store.schema import facts, keys


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def keys(self) -> list[KeyRecord]:
        return await self._database.records(KeyRecord, keys.select().order_by(keys.c.created_at))

    async def add_key(self, key: KeyRecord) -> None:
        await self._database.execute(keys.insert().values(asdict(key)))

    async def remove_key(self, key_id: str) -> None:
        await self._database.execute(keys.delete().where(keys.c.id == key_id))

    async def fact(self, name: str) -> str | None:
        query = sql.select(facts.c.value).where(facts.c.name == name)
        value: str | None = await self._database.read(lambda connection: connection.scalar(query))
        return value

    async def facts(self, prefix: str) -> dict[str, str]:
        query = sql.select(facts.c.name, facts.c.value).where(facts.c.name.startswith(prefix, autoescape=True))
        return await self._database.read(lambda connection: {it.name: it.value for it in connection.execute(query)})

    async def advance(self, name: str, floor: int, step: int) -> int:
        """Raises a counter to `floor` and adds `step`, in one statement, so that no two nodes get the same sum."""
        now = sql.cast(facts.c.value, sql.BigInteger)
        raised = sql.case((now > floor, now), else_=sql.literal(floor, sql.BigInteger)) + step
        statement = (
            self._database.insert(facts)
            .values(name=name, value=str(floor + step))
            .on_conflict_do_update(index_elements=[facts.c.name], set_={"value": sql.cast(raised, sql.Text)})
            .returning(facts.c.value)
        )
        return int(await self._database.write(lambda connection: connection.execute(statement).scalar_one()))

    async def remove_fact(self, name: str) -> None:
        await self._database.execute(facts.delete().where(facts.c.name == name))

    async def set_fact(self, name: str, value: str) -> None:
        await self._database.execute(self._database.upsert(facts).values(name=name, value=value))
