"""Reading mail back. It is written through the journal, in its task's commits."""

from collections.abc import Callable, Sequence

import msgspec
import sqlalchemy as sql

from sova.model.lifecycle import PARKED, UNDELIVERED, Delivery
from sova.store.database import Database
from sova.store.nodes import alive
from sova.store.records import Letter
from sova.store.schema import mail, tasks

DEAD = mail.c.replay_key.is_not(None)
BATCH = 1_000


class Mail:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def each_waiting(self, take: Callable[[Letter, Delivery], object], *wanted: sql.ColumnElement[bool]) -> None:
        """In the order of posting, on a reader's thread, so that they are never all in memory.

        What waits of a task that is done is its cancellation.
        """
        query = sql.select(mail, tasks.c.delivery).join(tasks, tasks.c.id == mail.c.task_id)
        query = query.where(~DEAD, *wanted, tasks.c.delivery.in_(sorted({*UNDELIVERED, *PARKED, Delivery.DONE})))

        def read(connection: sql.Connection) -> None:
            for row in connection.execute(query.order_by(mail.c.posted_at).execution_options(yield_per=1000)):
                take(msgspec.convert(row, Letter, from_attributes=True), Delivery(row.delivery))

        await self._database.read(read)

    async def waiting_for(self, agent_ids: Sequence[str], *, unless_on: str = "") -> list[tuple[Letter, Delivery]]:
        """`unless_on` leaves out those whose tasks that node has."""
        found: list[tuple[Letter, Delivery]] = []
        for start in range(0, len(agent_ids), BATCH):
            wanted = mail.c.agent_id.in_(agent_ids[start : start + BATCH]), tasks.c.node != unless_on
            await self.each_waiting(lambda *it: found.append(it), *wanted)
        return found

    async def addressees(self) -> Sequence[str]:
        query = sql.select(mail.c.agent_id).where(~DEAD).distinct()
        return await self._database.read(lambda connection: connection.scalars(query).all())

    async def take_over(self, agent_id: str, node: str) -> None:
        """Makes each task that has a letter for the agent that node's, so that no other can change it unseen."""
        letters = sql.select(mail.c.task_id).where(mail.c.agent_id == agent_id, ~DEAD)
        others = tasks.c.id.in_(letters), tasks.c.node != node, tasks.c.delivery != Delivery.DONE, alive(node)
        await self._database.execute(tasks.update().where(*others).values(node=node, epoch=tasks.c.epoch + 1))

    async def remove(self, task_id: str) -> None:
        """For a task that makes no more commits."""
        await self._database.execute(mail.delete().where(mail.c.task_id == task_id))

    async def dead(self, task_ids: list[str]) -> dict[str, Letter]:
        found = await self._database.records(Letter, mail.select().where(mail.c.task_id.in_(task_ids), DEAD))
        return {it.task_id: it for it in found}

    async def dead_between(
        self, after: str, before: str, *, owner: str | None, agent_id: str | None, limit: int
    ) -> list[Letter]:
        """By the ids of their tasks, so the oldest comes first."""
        query = mail.select().join(tasks, tasks.c.id == mail.c.task_id)
        wanted = [tasks.c.owner == owner] if owner else []
        if agent_id:  # A role's letter lies in its member's mailbox.
            wanted.append((mail.c.agent_id == agent_id) | (tasks.c.agent_id == agent_id))
        query = query.where(DEAD, mail.c.task_id > after, mail.c.task_id < before, *wanted)
        return await self._database.records(Letter, query.order_by(mail.c.task_id).limit(limit))

    async def discard(self, letter: Letter) -> None:
        """Unless its task has been sent another message since."""
        same = mail.c.replay_key == letter.replay_key, mail.c.posted_at == letter.posted_at
        await self._database.execute(mail.delete().where(mail.c.task_id == letter.task_id, DEAD, *same))
