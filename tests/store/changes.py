"""Short ways to say what a test puts into a store."""

import asyncio
import contextlib

from msgspec.structs import replace

from sova.model import json
from sova.model.lifecycle import Delivery, State
from sova.model.task import Entry, Note
from sova.store import Store
from sova.store.records import Change, OutboxRecord, TaskRecord


def task(task_id, **fields):
    return replace(TaskRecord(task_id, "ann", "echo", "talk", "", 100.0, "first-node"), **fields)


def finished(task_id, at, **fields):
    return task(task_id, state=State.COMPLETED, delivery=Delivery.DONE, finished_at=at, **fields)


def notes(*ids):
    return [Entry(it, Note(metadata={"number": it})) for it in ids]


def page(entries):
    return entries[-1].id, json.encode(entries)


def reader(log, reader_id="hook", **fields):
    return replace(OutboxRecord(log, reader_id, "push", b"target", 0), **fields)


async def write(store, record, entries=None, **rest):
    await store.tasks.journal.write(Change(record, entries and page(entries), **rest))


async def write_together(store, changes):
    """Offers the changes at the same moment, so that they share a commit. Returns the type of each one's error."""
    outcomes = await asyncio.gather(*map(store.tasks.journal.write, changes), return_exceptions=True)
    return [outcome and type(outcome) for outcome in outcomes]


async def fill(store, records):
    assert not any(await write_together(store, map(Change, records)))


async def take_over(store, node):
    return await store.tasks.custody.adopt(node, await store.tasks.custody.orphans(node))


def ids(records):
    return [record.id for record in records]


@contextlib.asynccontextmanager
async def opened(location):
    store = Store(location)
    try:
        yield store
    finally:
        await store.close()
