"""The directory's entries, and the feed of changes to them. A change is written with what it tells of."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import sqlalchemy as sql
from msgspec.structs import asdict

from sova.store.bulletins import Bulletin, Bulletins
from sova.store.catalog import Catalog
from sova.store.configs import Configs
from sova.store.database import Database
from sova.store.records import SOURCE_OWNER, AgentRecord, ChangeRecord
from sova.store.schema import OWNED, SHARED, agents, changes, descriptions


def _update(column: sql.ColumnElement[Any], key: sql.ColumnElement[Any]) -> sql.Executable:
    update: sql.Update = column.table.update()
    return update.where(key == sql.bindparam("key")).values({column: sql.bindparam("value")})


def _deletion(which: sql.ColumnElement[bool]) -> list[sql.Executable]:
    described = descriptions.delete().where(descriptions.c.id.in_(sql.select(agents.c.id).where(which)))
    return [described, agents.delete().where(which)]


# Building a statement costs more than running it, so the common ones are built once.
_BRIEF = sql.select(agents, descriptions.c.description, descriptions.c.vectors).join_from(
    agents, descriptions, agents.c.id == descriptions.c.id
)
_WHOLE = _BRIEF.add_columns(descriptions.c.interfaces, descriptions.c.original, descriptions.c.review)
_NAMED = agents.c.name.in_(sql.bindparam("names", expanding=True))
_BRIEF_NAMED, _WHOLE_NAMED = _BRIEF.where(_NAMED), _WHOLE.where(_NAMED)
_SERVED = agents.c.left_at.is_(None)
_DISCOVERED = agents.c.owner.startswith(SOURCE_OWNER)
_IMPORTED = agents.c.source == "peer"
_LAST_CHANGE = sql.select(sql.func.coalesce(sql.func.max(changes.c.number), 0))
_BEFORE_FIRST_CHANGE = sql.select(sql.func.coalesce(sql.func.min(changes.c.number), 1) - 1)
_SPAN = sql.select(_BEFORE_FIRST_CHANGE.scalar_subquery(), _LAST_CHANGE.scalar_subquery())
_TELL = changes.insert()
_SET_LEFT_AT, _SET_FACTS = _update(agents.c.left_at, agents.c.name), _update(agents.c.facts, agents.c.name)
_SET_VECTORS = _update(descriptions.c.vectors, descriptions.c.id)
_REMOVE = _deletion(agents.c.name == sql.bindparam("gone"))
_DISPLACE = _deletion((agents.c.name == sql.bindparam("taken")) & (agents.c.id != sql.bindparam("taker")))

PURGE_BATCH, SEAL_BATCH = 1_000, 100
"""Entries. Calls wait for the writer meanwhile."""

_SEALED = b"\0sealed"
"""Begins a sealed value. No JSON or YAML does."""
_ALL_SEALED = "descriptions-sealed"

Step = tuple[sql.Executable, Sequence[Mapping[str, Any]]]


class Sealer(Protocol):
    def seal(self, plain: bytes) -> bytes: ...

    def open(self, sealed: bytes) -> bytes: ...


class Entries:
    """Only `whole` records have their interfaces, original and review, so only those may be saved again."""

    def __init__(self, database: Database) -> None:
        self.sealer: Sealer | None = None
        """For originals and interfaces, whose addresses may hold tokens. What a peer offers has no address."""
        self._database = database
        self.catalog, self.bulletins, self.configs = Catalog(database), Bulletins(database), Configs(database)
        self._upserts = [(table, database.upsert(table)) for table in (agents, descriptions)]

    async def named(self, names: Collection[str], *, whole: bool = False) -> list[AgentRecord]:
        return await self._read(_WHOLE_NAMED if whole else _BRIEF_NAMED, names=list(names)) if names else []

    async def names(self, ids: Collection[str]) -> dict[str, str]:
        """Of those that are served, by id."""
        query = sql.select(agents.c.id, agents.c.name).where(agents.c.id.in_(ids), _SERVED)
        return await self._database.read(lambda connection: {row.id: row.name for row in connection.execute(query)})

    async def facts(self, names: Collection[str]) -> dict[str, bytes]:
        query = sql.select(agents.c.name, agents.c.facts).where(agents.c.name.in_(names), _SERVED)
        return await self._database.read(lambda connection: {row.name: row.facts for row in connection.execute(query)})

    async def names_by_identity(self, identities: Collection[str]) -> defaultdict[str, list[str]]:
        """Of those that were added through the API."""
        query = sql.select(agents.c.identity, agents.c.name).order_by(agents.c.name)
        query = query.where(agents.c.identity.in_(identities), agents.c.source == "api")
        names = defaultdict(list)
        for identity, name in await self._database.read(lambda connection: connection.execute(query).all()):
            names[identity].append(name)
        return names

    async def owned(self, owner: str) -> tuple[int, int]:
        """How many names this caller has registered, and how many all callers have. Lapsed ones count."""
        query = sql.select(sql.func.count().filter(agents.c.owner == owner), sql.func.count()).where(
            OWNED, ~_DISCOVERED
        )
        own, all_owned = await self._database.read(lambda connection: connection.execute(query).one())
        return own, all_owned

    async def of(self, owner: str, identities: Collection[str] | None = None) -> Sequence[sql.Row[str, str, bytes]]:
        """The name, identity and settings of each of its entries that is served, by name."""
        query = sql.select(agents.c.name, agents.c.identity, agents.c.settings).order_by(agents.c.name)
        query = query.where(OWNED, agents.c.owner == owner, _SERVED)
        query = query if identities is None else query.where(agents.c.identity.in_(identities))
        return await self._database.read(lambda connection: connection.execute(query).all())

    async def count_of(self, owner: str) -> int:
        """Of its entries that are served."""
        query = sql.select(sql.func.count()).where(OWNED, agents.c.owner == owner, _SERVED)
        return await self._database.read(lambda connection: connection.execute(query).scalar_one())

    async def last_of_each_source(self) -> Sequence[sql.Row[str, bytes]]:
        """The owner and settings of the served entry whose name comes last."""
        last = sql.select(sql.func.max(agents.c.name)).where(OWNED, _DISCOVERED, _SERVED).group_by(agents.c.owner)
        query = sql.select(agents.c.owner, agents.c.settings).where(agents.c.name.in_(last.correlate(None)))
        return await self._database.read(lambda connection: connection.execute(query).all())

    async def with_grounds(self, after: str, limit: int) -> list[str]:
        """A page of the names of those that are served. A source, which may have very many, sees to its unsigned."""
        query = sql.select(agents.c.name).where(agents.c.grounds.is_not(None), agents.c.name > after, _SERVED)
        query = query.where(~_DISCOVERED | (agents.c.owner == SOURCE_OWNER) | (agents.c.trust == "verified"))
        query = query.order_by(agents.c.name).limit(limit)
        return await self._database.read(lambda connection: list(connection.scalars(query)))

    async def shared(self, after: str, limit: int) -> list[str]:
        """A page of the names of those that are served, and not private."""
        query = sql.select(agents.c.name).where(SHARED, agents.c.name > after, _SERVED)
        query = query.order_by(agents.c.name).limit(limit)
        return await self._database.read(lambda connection: list(connection.scalars(query)))

    async def imported(self, identities: Collection[str]) -> list[AgentRecord]:
        """Whole, and whether served or not."""
        return await self._read(_WHOLE.where(agents.c.identity.in_(identities), _IMPORTED))

    async def offered(self, peer: str, after: str, limit: int) -> list[AgentRecord]:
        """A page of those that the peer offers. Whole, and whether served or not."""
        query = _WHOLE.where(agents.c.name > after, _IMPORTED, agents.c.settings == peer.encode())
        return await self._read(query.order_by(agents.c.name).limit(limit))

    async def usage(self, peer: str) -> tuple[int, int]:
        """How many records are kept of what the peer has offered, and the bytes of their originals."""
        size = sql.func.coalesce(sql.func.sum(sql.func.length(descriptions.c.original)), 0)
        query = _BRIEF.with_only_columns(sql.func.count(), size)
        query = query.where(_IMPORTED, agents.c.name.endswith(f"@{peer}", autoescape=True))
        count, total = await self._database.read(lambda connection: connection.execute(query).one())
        return count, total

    async def served_by_peer(self) -> dict[str, int]:
        query = sql.select(agents.c.settings, sql.func.count()).where(_IMPORTED, _SERVED).group_by(agents.c.settings)
        rows = await self._database.read(lambda connection: connection.execute(query).all())
        return {bytes(peer).decode(): count for peer, count in rows}

    async def served_from(self, sources: Collection[str]) -> list[str]:
        """The names of resident ones."""
        query = sql.select(agents.c.name).where(agents.c.resident == sql.true(), agents.c.source.in_(sources), _SERVED)
        return await self._database.read(lambda connection: list(connection.scalars(query)))

    async def residents(self) -> list[AgentRecord]:
        """Whole, oldest first, and whether served or not."""
        return sorted(await self._read(_WHOLE.where(agents.c.resident == sql.true())), key=lambda it: it.id)

    async def page(
        self, after: str, limit: int, visibility: Collection[str] | None = None, names: Sequence[str] | None = None
    ) -> list[AgentRecord]:
        """Of those that are served, by name. One of `names` may end in * for any ending."""
        query = _BRIEF.where(agents.c.name > after, _SERVED).order_by(agents.c.name).limit(limit)
        if visibility is not None:
            # Spelt as its index is, so that a few shared entries are found without passing a million private ones.
            query = query.where(agents.c.visibility.in_(visibility), sql.true() if "private" in visibility else SHARED)
        if names is not None:
            starts = (agents.c.name.between(it[:-1], f"{it[:-1]}~") for it in names if it.endswith("*"))
            query = query.where(sql.or_(agents.c.name.in_(names), *starts))
        return await self._read(query)

    async def save(
        self, records: Sequence[AgentRecord], told: Sequence[ChangeRecord] = (), news: Bulletin | None = None
    ) -> None:
        """Another entry that had one of their names is forgotten."""
        rows = [asdict(it) if it.source == "peer" else asdict(it) | self._sealed(it) for it in records]
        saving = [
            (upsert, [{name: row[name] for name in table.c.keys()} for row in rows])  # noqa: SIM118
            for table, upsert in self._upserts
        ]
        takers = [{"taken": it.name, "taker": it.id} for it in records]
        await self._write(told, news, *((it, takers) for it in _DISPLACE), *saving)

    def _sealed(self, it: AgentRecord) -> dict[str, bytes | None]:
        plain, sealer = {"original": it.original, "interfaces": it.interfaces}, self.sealer
        if not (sealer and it.original):
            return {}
        return {name: value and _SEALED + sealer.seal(value) for name, value in plain.items()}

    def _opened(self, it: AgentRecord) -> AgentRecord:
        for name in ("original", "interfaces"):
            if self.sealer and (value := getattr(it, name) or b"").startswith(_SEALED):
                setattr(it, name, self.sealer.open(value.removeprefix(_SEALED)))
        return it

    async def seal_the_rest(self) -> None:
        """Those that were stored before 0.3.0. One that is saved meanwhile is left alone."""
        if await self.catalog.fact(_ALL_SEALED):
            return
        original, after = descriptions.c.original, ""
        is_plain = (sql.func.length(original) > 0) & (sql.func.substr(original, 1, len(_SEALED)) != _SEALED)
        plain = _WHOLE.where(agents.c.name > sql.bindparam("after"), ~_IMPORTED, is_plain).order_by(agents.c.name)
        update = descriptions.update().where(descriptions.c.id == sql.bindparam("key"), is_plain)
        while page := await self._read(plain.limit(SEAL_BATCH), after=after):
            await self._write((), None, (update, [{"key": it.id, **self._sealed(it)} for it in page]))
            after = page[-1].name
        await self.catalog.set_fact(_ALL_SEALED, "yes")

    async def withdraw(
        self, names: Collection[str], told: Sequence[ChangeRecord], news: Bulletin | None = None, *, now: float
    ) -> None:
        await self._write(told, news, (_SET_LEFT_AT, _pairs(dict.fromkeys(names, now))))

    async def remove(self, name: str, told: Sequence[ChangeRecord], news: Bulletin | None = None) -> None:
        await self._write(told, news, *((it, [{"gone": name}]) for it in _REMOVE))

    async def set_facts(
        self, by_name: Mapping[str, bytes], told: Sequence[ChangeRecord], news: Bulletin | None = None
    ) -> None:
        await self._write(told, news, (_SET_FACTS, _pairs(by_name)))

    async def set_vectors(self, by_id: Mapping[str, bytes], news: Bulletin | None = None) -> None:
        await self._write((), news, (_SET_VECTORS, _pairs(by_id)))

    async def purge(self, *, lapsed_before: float, changes_kept: int) -> None:
        """Forgets old changes, and some of the added entries that lapsed long ago. A registered name is kept."""
        if not self._database.writable:
            return  # With nothing to forget it would succeed, and a full store would seem to have room again.
        lapsed = sql.select(agents.c.id).where(agents.c.left_at < lapsed_before, agents.c.source == "api")
        some = (
            lapsed.where((agents.c.owner == "") | _DISCOVERED)
            .order_by(agents.c.left_at, agents.c.id)
            .limit(PURGE_BATCH)
            .correlate(None)
        )
        old = changes.delete().where(changes.c.number <= _LAST_CHANGE.correlate(None).scalar_subquery() - changes_kept)
        await self._write((), None, *((it, [{}]) for it in (*_deletion(agents.c.id.in_(some)), old)))

    async def purge_imported(self, *, left_before: float) -> None:
        """Forgets some of those that no peer has offered for long."""
        ended = sql.select(agents.c.id).where(agents.c.left_at < left_before, _IMPORTED, agents.c.settings.is_(None))
        some = ended.order_by(agents.c.left_at, agents.c.id).limit(PURGE_BATCH).correlate(None)
        if ids := await self._database.read(lambda connection: list(connection.scalars(some))):
            await self._write((), None, *((it, [{}]) for it in _deletion(agents.c.id.in_(ids) & ~_SERVED)))

    async def span(self) -> tuple[int, int]:
        """The number before that of the oldest change kept, and that of the latest."""
        before, last = await self._database.read(lambda connection: connection.execute(_SPAN).one())
        return before, last

    async def changes(self, after: int, limit: int) -> list[ChangeRecord]:
        query = changes.select().where(changes.c.number > after).order_by(changes.c.number).limit(limit)
        return await self._database.records(ChangeRecord, query)

    async def shared_since(self, time: float) -> set[str] | None:
        """The names that were added or updated since then, unless as private. None if the feed begins later."""
        (forgotten, _), oldest = await self.span(), await self.changes(0, 1)
        if forgotten and oldest[0].at > time:
            return None
        query = sql.select(changes.c.name).distinct().where(changes.c.at > time, changes.c.visibility != "private")
        query = query.where(changes.c.kind.in_(("added", "updated")))
        return await self._database.read(lambda connection: set(connection.scalars(query)))

    async def _read(self, query: sql.Select[Any], **values: Any) -> list[AgentRecord]:
        def read(connection: sql.Connection) -> list[AgentRecord]:
            rows: Sequence[Any] = connection.execute(query, values).all()
            records = [AgentRecord(*row) for row in rows]
            return [self._opened(it) if it.original else it for it in records]

        return await self._database.look(read)

    async def _write(self, told: Sequence[ChangeRecord], news: Bulletin | None, *steps: Step) -> None:
        def write(connection: sql.Connection) -> None:
            for statement, rows in steps:
                if rows:
                    connection.execute(statement, rows)
            if told:
                numbered = enumerate(told, connection.execute(_LAST_CHANGE).scalar_one() + 1)
                connection.execute(_TELL, [asdict(it) | {"number": number} for number, it in numbered])

        await self.bulletins.write(write, news)


def _pairs(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"key": it, "value": value} for it, value in values.items()]
