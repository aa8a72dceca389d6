"""Moves tasks from one node to another. Each move raises the epoch, which fences the former node off."""

from collections.abc import Sequence

import sqlalchemy as sql

from sova.model.lifecycle import ACTIVE, PARKED, Delivery
from sova.store.database import Database
from sova.store.nodes import alive, gone
from sova.store.records import TaskRecord
from sova.store.schema import nodes, outbox, pages, tasks

LAST_ID = sql.select(sql.func.max(pages.c.last_id)).where(pages.c.task_id == tasks.c.id).correlate(tasks)
"""Of a task's log."""
IS_ACTIVE = tasks.c.finished_at.is_(None) & tasks.c.delivery.in_(sorted(ACTIVE))
_HAS_WEBHOOK = (outbox.c.log == tasks.c.id) & outbox.c.open.is_(True)
_IS_BEHIND = sql.exists().where(_HAS_WEBHOOK, outbox.c.position < LAST_ID.scalar_subquery())


def is_loose(record: TaskRecord) -> bool:
    """It waits for its caller, and its agent knows it by an id, so no connection is needed to go on with it."""
    return record.delivery is Delivery.IDLE and bool(record.remote_id)


class Custody:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def orphans(self, node: str) -> list[str]:
        """The tasks that need a courier or have a webhook, and whose node has gone. Mail is its mailbox's to take."""
        lost = sql.select(tasks.c.id).where(gone(tasks.c.node, node))
        hooked = lost.join(outbox, _HAS_WEBHOOK).where(tasks.c.delivery.not_in(sorted(PARKED)))
        query = sql.union(lost.where(IS_ACTIVE), hooked)
        return sorted(await self._database.look_first(lambda connection: connection.scalars(query).all()))

    async def adopt(self, node: str, task_ids: Sequence[str]) -> list[str]:
        """Returns those that no other node got first."""
        free = sql.select(tasks.c.id).where(tasks.c.id.in_(task_ids), gone(tasks.c.node, node))
        return await self._move(node, tasks.c.id.in_(free.with_for_update(skip_locked=True, of=tasks)))

    async def take(self, node: str, seen: TaskRecord, *, by_force: bool = False) -> bool:
        """Fails if the task has moved since it was seen.

        Without force it also fails if a live node has work to do for it, if only to tell a webhook. A node that
        has been taken for dead, and does not know it yet, has no force.
        """
        loose = (tasks.c.delivery == Delivery.IDLE) & (tasks.c.remote_id != "") & ~_IS_BEHIND
        is_member = alive(node) | ~sql.exists().select_from(nodes)  # On SQLite there are no rows.
        free = is_member if by_force else (tasks.c.node == node) | gone(tasks.c.node, node) | loose
        return bool(await self._move(node, (tasks.c.id == seen.id) & (tasks.c.epoch == seen.epoch) & free))

    async def _move(self, node: str, which: sql.ColumnElement[bool]) -> list[str]:
        move = tasks.update().where(which).values(node=node, epoch=tasks.c.epoch + 1).returning(tasks.c.id)
        return await self._database.write_one(lambda connection: list(connection.scalars(move)))
