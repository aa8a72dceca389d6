"""A page of tasks, latest status first, and the number of matches on all pages.

Every index on a task's status is written twice by every call, so there are only two. `tasks_by_owner` leads straight to
an owner's tasks. `tasks_by_state` holds every column that a list asks about, so any other list reads it at most once
through, and never the table: the page takes the top of each state's range, and the count takes what is left.
"""

from collections import defaultdict
from typing import Any, TypeAlias

import sqlalchemy as sql

from sova.model.lifecycle import State
from sova.store.database import as_records
from sova.store.mail import DEAD
from sova.store.records import TaskQuery, TaskRecord
from sova.store.schema import mail, tasks

FEW = 5_000
"""Tasks that can be looked up one by one, and sorted, in a few milliseconds."""

Condition: TypeAlias = sql.ColumnElement[bool]
Found: TypeAlias = tuple[list[TaskRecord], int]
_KEY = sql.tuple_(tasks.c.status_at, tasks.c.id)
_LATEST_FIRST = tasks.c.status_at.desc(), tasks.c.id.desc()
_COUNT = sql.select(sql.func.count())


def search(connection: sql.Connection, query: TaskQuery) -> Found:
    """The page has one task more than the limit, if there is another."""
    records, total = _search(connection, query)
    return records, min(total, query.count_to or total)


def _search(connection: sql.Connection, query: TaskQuery) -> Found:
    if query.context_id is not None:
        return _sorted(connection, query, _matches(connection, query, by={"context_id"}))
    if query.owner is not None and (_is_in_order(query) or _has_few(connection, query)):
        return _sorted(connection, query, _matches(connection, query, by={"owner", "agent_id", "status_at"}))
    if query.dead:
        return _sorted(connection, query, _matches(connection, query, by={"id"}))
    return _by_state(connection, query)


def _matches(connection: sql.Connection, query: TaskQuery, *, by: set[str]) -> list[Condition]:
    """SQLite keeps no statistics here, so a plus sign bars it from an index on any column but those named."""

    def column(name: str) -> sql.ColumnElement[Any]:
        barred = connection.dialect.name == "sqlite" and name not in by
        return sql.literal_column(f"+tasks.{name}", tasks.c[name].type) if barred else tasks.c[name]

    wanted = {name: getattr(query, name) for name in ("owner", "agent_id", "context_id", "state")}
    matches = [column(name) == value for name, value in wanted.items() if value is not None]
    if query.since is not None:
        matches.append(column("status_at") >= query.since)
    if query.dead:
        letters = sql.select(mail.c.task_id).where(DEAD)
        matches.append(tasks.c.id.in_(letters) if "id" in by else letters.where(mail.c.task_id == tasks.c.id).exists())
    return matches


def _is_in_order(query: TaskQuery) -> bool:
    return query.agent_id is not None and query.state is None and not query.dead


def _has_few(connection: sql.Connection, query: TaskQuery) -> bool:
    own = TaskQuery(owner=query.owner, agent_id=query.agent_id, since=query.since)
    matches = _matches(connection, own, by={"owner", "agent_id", "status_at"})
    return connection.scalar(sql.select(tasks.c.owner).where(*matches).offset(FEW).limit(1)) is None


def _top(query: TaskQuery, selection: sql.Select[Any]) -> sql.Select[Any]:
    selection = selection if query.after is None else selection.where(query.after > _KEY)
    return selection.order_by(*_LATEST_FIRST).limit(query.limit + 1)


def _count(query: TaskQuery, matches: list[Condition]) -> sql.Select[Any]:
    if query.count_to is None:
        return _COUNT.select_from(tasks).where(*matches)
    return _COUNT.select_from(sql.select(tasks.c.id).where(*matches).limit(query.count_to).subquery())


def _sorted(connection: sql.Connection, query: TaskQuery, matches: list[Condition]) -> Found:
    rows = connection.execute(_top(query, tasks.select().where(*matches))).all()
    is_whole = query.after is None and len(rows) <= query.limit
    return as_records(TaskRecord, rows), len(rows) if is_whole else connection.scalar(_count(query, matches)) or 0


def _by_state(connection: sql.Connection, query: TaskQuery) -> Found:
    matches = _matches(connection, query, by={"state", "status_at"})
    ranges = {it: [*matches, tasks.c.state == it] for it in State} if query.state is None else {query.state: matches}
    tops = (sql.select(_top(query, sql.select(tasks.c.id).where(*it)).subquery()) for it in ranges.values())
    rows = connection.execute(tasks.select().where(tasks.c.id.in_(sql.union_all(*tops)))).all()
    records = sorted(as_records(TaskRecord, rows), key=lambda it: (it.status_at, it.id), reverse=True)
    keys = defaultdict(list)
    for it in records:
        keys[it.state].append((it.status_at, it.id))
    unread = [[*ranges[state], it[-1] > _KEY] for state, it in keys.items() if len(it) > query.limit]
    unread += [[*it, query.after <= _KEY] for it in ranges.values()] if query.after is not None else []
    counts = connection.execute(sql.select(*(_count(query, it).scalar_subquery() for it in unread))) if unread else [()]
    return records[: query.limit + 1], len(records) + sum(*counts)
