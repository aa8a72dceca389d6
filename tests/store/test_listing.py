"""Lists of tasks, by each way of finding them, against a plain filter and sort."""

import itertools
import random

import pytest
import sqlalchemy as sql

from sova.model.lifecycle import Delivery, State
from sova.store import listing
from sova.store.records import Change, Letter, MailChange, Step, TaskQuery
from tests.store.changes import finished, ids, opened, task, write, write_together

STATES = [State.COMPLETED] * 5 + [State.FAILED, State.INPUT_REQUIRED]
FILTERS = {
    "owner": [None, "ann"],
    "agent_id": [None, "echo"],
    "state": [None, State.COMPLETED, State.FAILED],
    "dead": [False, True],
    "since": [None, 3.0],
}
QUERIES = [dict(zip(FILTERS, it, strict=True)) for it in itertools.product(*FILTERS.values())]


@pytest.mark.parametrize("few", [0, 1000])
async def test_every_filter_gives_each_match_once_in_order_with_the_total(store, monkeypatch, few):
    monkeypatch.setattr(listing, "FEW", few)
    pick = random.Random(few).choice
    fields = {"owner": ["ann", "bob"], "agent_id": ["echo", "other"], "state": STATES, "status_at": range(8)}
    records = [task(f"{n:02}", **{name: pick(it) for name, it in fields.items()}) for n in range(36)]
    dead = set(ids(records[::3]))
    letters = [Letter(it.id, "", "", "", 0, 0, 0, 0, "", b"key" if it.id in dead else None) for it in records]
    changes = [Change(it, mail=MailChange(letter)) for it, letter in zip(records, letters, strict=True)]
    assert not any(await write_together(store, changes))
    records.sort(key=lambda it: (it.status_at, it.id), reverse=True)
    for query in (it for it in QUERIES if it["owner"] or not few):
        wanted = [
            it.id
            for it in records
            if all(query[name] in (None, getattr(it, name)) for name in ("owner", "agent_id", "state"))
            and it.status_at >= (query["since"] or 0)
            and (it.id in dead or not query["dead"])
        ]
        found, total = await store.tasks.search(TaskQuery(**query, limit=2, count_to=9))
        assert (ids(found), total) == (wanted[:3], min(len(wanted), 9)), query
        seen, after, more = [], None, True
        while more:
            found, total = await store.tasks.search(TaskQuery(**query, after=after, limit=7))
            assert (ids(found), total) == (wanted[len(seen) : len(seen) + 8], len(wanted)), query
            seen += found[:7]
            after, more = seen and (seen[-1].status_at, seen[-1].id), len(found) > 7


async def test_no_list_reads_the_whole_table_on_sqlite(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "FEW", 0)
    plans = []

    def explain(connection, cursor, statement, values, *_):
        plans.extend(it[3] for it in cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", values))

    async with opened(tmp_path / "sova.db") as store:
        await write(store, task("t", status_at=5.0))
        sql.event.listen(store.database.engine, "before_cursor_execute", explain)
        for query in QUERIES:
            await store.tasks.search(TaskQuery(**query, after=(9.0, "")))
        await store.tasks.children("t", 1)
    assert "SEARCH tasks USING COVERING INDEX tasks_by_state (state=? AND (status_at,id)<(?,?))" in plans
    assert not [it for it in plans if it.startswith("SCAN tasks")]


async def test_steps_are_stored_once_and_purged_with_their_task(store):
    steps = [Step("old", at, 1, "", Delivery.QUEUED, "") for at in (1.0, 2.0, 3.0)]
    for _ in range(2):
        await write(store, finished("old", 3.0), steps=steps)
    assert await store.tasks.steps("old", 2) == steps[1:]
    await store.tasks.purge(finished_before=50.0, now=50.0)
    assert await store.tasks.steps("old", 2) == []
