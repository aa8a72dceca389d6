"""Keys and single facts: small tables that a node reads whole when it starts."""

from collections.abc import Callable, Sequence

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

    async def fact_names(self, prefix: str) -> Sequence[str]:
        query = sql.select(facts.c.name).where(facts.c.name.startswith(prefix, autoescape=True))
        return await self._database.read(lambda connection: connection.scalars(query).all())

    async def take_fact(self, name: str) -> str | None:
        """Removes it. Of all who ask, on any node, one gets the value."""
        if await self.fact(name) is None:  # Anyone may ask, and must not cause a commit by it.
            return None
        statement = facts.delete().where(facts.c.name == name).returning(facts.c.value)
        value: str | None = await self._database.write_one(lambda connection: connection.scalar(statement))
        return value

    async def swap_fact(self, name: str, old: str | None, new: str | None) -> bool:
        """False if it no longer has the old value, where None stands for its absence."""
        statement: sql.Insert | sql.Update | sql.Delete
        if old is None:
            statement = self._database.insert(facts).values(name=name, value=new).on_conflict_do_nothing()
        else:
            statement = facts.delete() if new is None else facts.update().values(value=new)
            statement = statement.where(facts.c.name == name, facts.c.value == old)
        return bool(await self._database.execute(statement.execution_options(preserve_rowcount=True)))

    async def revise_fact(self, name: str, change: Callable[[str | None], str | None]) -> str | None:
        """Stores and returns what `change` makes of the value, asking it again if another node has written meanwhile.

        None stands for no such fact.
        """
        while (new := change(old := await self.fact(name))) != old:
            if await self.swap_fact(name, old, new):
                break
        return new

    async def remove_facts(self, names: Sequence[str]) -> None:
        if names:
            await self._database.execute(facts.delete().where(facts.c.name.in_(names)))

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
        return int(await self._database.write_one(lambda connection: connection.execute(statement).scalar_one()))

    async def remove_fact(self, name: str) -> None:
        await self._database.execute(facts.delete().where(facts.c.name == name))

    async def set_fact(self, name: str, value: str) -> None:
        await self._database.execute(self._database.upsert(facts).values(name=name, value=value))
