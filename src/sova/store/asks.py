"""Requests between nodes. A row goes from `asked` to `taken` to `answered`, and only its asker removes it."""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql
from sqlalchemy.dialects.postgresql import insert

from sova.store.database import Database
from sova.store.nodes import NOW, alive
from sova.store.schema import asks

ASKED, TAKEN, ANSWERED = "asked", "taken", "answered"
KEPT = 60.0
"""Seconds past its patience, after which any node sweeps away one that its asker has left."""
_ADD = (
    insert(asks)
    .values(stage=ASKED, expires_at=NOW + sql.bindparam("patience", type_=sql.Double))
    .on_conflict_do_nothing()
)
_ANSWER = asks.update().where(asks.c.id == sql.bindparam("ask"), asks.c.stage == TAKEN).values(stage=ANSWERED)


@dataclass(frozen=True, slots=True)
class Ask:
    id: str
    asker: str
    node: str
    subject: str
    body: bytes
    patience: float


@dataclass(frozen=True, slots=True)
class Round:
    """All that one node has to write and wants to know. It may be repeated when a commit's answer is lost."""

    node: str
    new: list[Ask]
    awaited: list[str]
    finished: list[str]
    answers: dict[str, bytes]
    begun: list[str]
    """Whatever else is `taken` was taken by a commit whose answer was lost."""
    room: int


@dataclass(slots=True)
class News:
    taken: list[sql.Row[Any]] = field(default_factory=list)
    """Each has an id, an asker, a subject and a body."""
    ended: dict[str, bytes | None] = field(default_factory=dict)
    """The answer, or None if the node that was asked has gone."""


class Asks:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def exchange(self, it: Round) -> News:
        def work(connection: sql.Connection) -> News:
            news = News()
            if it.new:
                connection.execute(_ADD, list(map(_values, it.new)))
            if it.answers:
                connection.execute(_ANSWER, [{"ask": key, "body": body} for key, body in it.answers.items()])
            if it.finished:
                connection.execute(asks.delete().where(asks.c.id.in_(it.finished)))
            if it.room:
                news.taken = sorted(connection.execute(_take(it)), key=lambda row: row.id)
            if it.awaited:
                news.ended = {row.id: row.answer for row in connection.execute(_ended(it.awaited))}
            return news

        return await self._database.write(work)

    async def withdraw(self, ask: Ask) -> tuple[str, bytes]:
        """Removes it, and returns its last stage and body."""

        def work(connection: sql.Connection) -> tuple[str, bytes]:
            connection.execute(_ADD, _values(ask) | {"body": b""})  # Waits for a commit that is still on its way.
            removal = asks.delete().where(asks.c.id == ask.id).returning(asks.c.stage, asks.c.body)
            stage, body = connection.execute(removal).one()
            return stage, body

        return await self._database.write(work)


def _values(ask: Ask) -> dict[str, Any]:
    return {name: getattr(ask, name) for name in ask.__slots__}


def _take(it: Round) -> sql.Update:
    waiting = (
        sql.select(asks.c.id)
        .where(asks.c.node == it.node, asks.c.stage != ANSWERED, asks.c.id.not_in(it.begun))
        .where(asks.c.expires_at > NOW, alive(it.node))
        .order_by(asks.c.id)
        .limit(it.room)
        .with_for_update(skip_locked=True)
    )
    taking = asks.update().where(asks.c.id.in_(waiting)).values(stage=TAKEN)
    return taking.returning(asks.c.id, asks.c.asker, asks.c.subject, asks.c.body)


def _ended(ids: list[str]) -> sql.Select[Any]:
    answered = asks.c.stage == ANSWERED
    answer = sql.case((answered, asks.c.body)).label("answer")
    return sql.select(asks.c.id, answer).where(asks.c.id.in_(ids), answered | ~alive(asks.c.node))
