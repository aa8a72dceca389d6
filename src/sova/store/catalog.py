"""Agents, keys and single facts: small tables that a node reads whole when it starts."""

import sqlalchemy as sql
from msgspec.structs import asdict

from sova.store.database import Database
from sova.store.records import AgentRecord, KeyRecord
from sova.store.schema import agents, facts, keys


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def agents(self) -> list[AgentRecord]:
        return await self._database.records(AgentRecord, agents.select().order_by(agents.c.id))

    async def put_agent(self, agent: AgentRecord) -> None:
        """Saves an agent. Another that had its name is forgotten."""

        def put(connection: sql.Connection) -> None:
            connection.execute(agents.delete().where(agents.c.name == agent.name, agents.c.id != agent.id))
            connection.execute(self._database.upsert(agents).values(asdict(agent)))

        await self._database.write(put)

    async def remove_agent(self, agent_id: str) -> None:
        await self._database.execute(agents.delete().where(agents.c.id == agent_id))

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

    async def set_fact(self, name: str, value: str) -> None:
        await self._database.execute(self._database.upsert(facts).values(name=name, value=value))
