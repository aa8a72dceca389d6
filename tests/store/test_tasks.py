"""Finding tasks, and purging them."""

import asyncio

import pytest

from sova.model.lifecycle import Delivery, State
from sova.store.records import Change, Claim, TaskQuery
from sova.store.tasks import PURGE_BATCH
from tests.store.changes import fill, finished, ids, notes, reader, task, write, write_together

PLACED = {"delivery": Delivery.ACCEPTED, "replica": "http://one", "remote_context_id": "theirs"}


@pytest.mark.parametrize("name", ["", "T", "t ", "%", "_", "' OR ''='"], ids=ascii)
async def test_only_the_very_id_finds_a_task(store, name):
    await write(store, task("t", alias="t", context_id="t"), notes(1))
    assert await store.tasks.record(name) is None
    assert await store.tasks.load(name) is None
    assert await store.tasks.by_alias("ann", "echo", name) is None
    assert await store.tasks.search(TaskQuery(context_id=name)) == ([], 0)


async def test_an_alias_names_its_owners_latest_task_at_that_agent(store):
    others = [task("3", alias="mine", owner="bob"), task("4", alias="mine", agent_id="other"), task("5")]
    await fill(store, [task("2", alias="mine"), task("1", alias="mine"), *others])
    assert (await store.tasks.by_alias("ann", "echo", "mine")).id == "2"
    assert await store.tasks.by_alias("eve", "echo", "mine") is None
    assert await store.tasks.by_alias("ann", "echo", "") is None


async def test_a_predecessor_is_the_latest_earlier_task_of_the_conversation(store):
    strangers = [task("3", owner="bob"), task("4", agent_id="other"), task("5", context_id="other")]
    never_sent = finished("6", 1.0)
    await fill(store, [task("1", **PLACED), task("2", **PLACED), *strangers, never_sent, task("7"), task("8")])
    assert await store.tasks.predecessor(task("1")) is None
    assert (await store.tasks.predecessor(task("7"))).id == "2"
    assert (await store.tasks.predecessor(task("8"))).id == "7"


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "edcba"),
        ({"owner": "ann"}, "edca"),
        ({"owner": "ann", "agent_id": "echo"}, "eda"),
        ({"agent_id": "other"}, "c"),
        ({"context_id": "aside"}, "d"),
        ({"state": State.INPUT_REQUIRED}, "e"),
        ({"since": 4.0}, "ed"),
        ({"owner": "bob", "context_id": "aside"}, ""),
        ({"owner": ""}, ""),
    ],
    ids=str,
)
async def test_search_filters(store, filters, expected):
    await fill(
        store,
        [
            task("a", status_at=1.0),
            task("b", status_at=2.0, owner="bob"),
            task("c", status_at=3.0, agent_id="other"),
            task("d", status_at=4.0, context_id="aside"),
            task("e", status_at=5.0, state=State.INPUT_REQUIRED),
        ],
    )
    found, total = await store.tasks.search(TaskQuery(**filters))
    assert (ids(found), total) == (list(expected), len(expected))


async def test_paging_through_ties_shows_each_task_once_latest_first(store):
    times = (1798876543.1234567, 1798876543.123457, -1.0)  # The first two are neighbouring doubles.
    records = [task(name, status_at=times[at % 3]) for at, name in enumerate(["a", "B", "b", "-c", "é", "Z", *"01234"])]
    await fill(store, records)
    seen, after, more = [], None, True
    while more:
        found, total = await store.tasks.search(TaskQuery(owner="ann", after=after, limit=2))
        assert total == len(records) and len(found) <= 3
        seen += found[:2]
        after, more = (seen[-1].status_at, seen[-1].id), len(found) > 2
    assert seen == sorted(records, key=lambda it: (it.status_at, it.id), reverse=True)


async def test_purging_takes_old_finished_tasks_whole_and_no_others(store):
    unfinished = [task(it.value, delivery=it, created_at=0.0) for it in Delivery if it is not Delivery.DONE]
    kept = [finished("recent", 50.0), *unfinished]
    for record in (finished("old", 49.9), *kept):
        await write(store, record, notes(1), readers=[reader(record.id)])
    await store.tasks.purge(finished_before=50.0, now=1e12)
    assert await store.tasks.load("old") is None
    assert await store.tasks.logs(["old"]) == [[]]
    assert [await store.tasks.load(it.id) for it in kept] == [(it, notes(1)) for it in kept]
    assert {it.log for it in await store.outbox.open_readers("push")} == set(ids(kept))


@pytest.mark.parametrize(
    ("record", "expires_at", "holds"),
    [
        pytest.param(task("t"), 1.0, True, id="expired but unfinished"),
        pytest.param(finished("t", 60.0), 1.0, False, id="expired and finished"),
        pytest.param(finished("t", 1.0), 1.0, False, id="expired and purged"),
        pytest.param(finished("t", 1.0), 200.0, True, id="purged but not expired"),
    ],
)
async def test_a_claim_holds_until_it_has_expired_and_its_task_has_finished(store, record, expires_at, holds):
    await write(store, record, claims=[Claim(b"key", "t", "t", expires_at)])
    await store.tasks.purge(finished_before=50.0, now=100.0)
    assert (await store.tasks.claim(b"key") is not None) == holds


async def test_purging_goes_on_past_one_batch(store):
    names = [str(number) for number in range(PURGE_BATCH + 1)]
    await write_together(store, [Change(finished(it, 1.0), claims=[Claim(it.encode(), it, it, 1.0)]) for it in names])
    assert (await store.tasks.search(TaskQuery()))[1] == len(names)
    await store.tasks.purge(finished_before=50.0, now=100.0)
    assert await store.tasks.search(TaskQuery()) == ([], 0)
    assert not any([await store.tasks.claim(it.encode()) for it in names])


async def test_predecessors_that_are_sought_together_each_get_their_own(store):
    placed = {"replica": "r", "remote_context_id": "theirs"}
    await write_together(store, [Change(task(f"{n}a", context_id=str(n), **placed)) for n in range(0, 150, 2)])
    found = await asyncio.gather(*(store.tasks.predecessor(task(f"{n}b", context_id=str(n))) for n in range(150)))
    assert [it and it.id for it in found] == [None if n % 2 else f"{n}a" for n in range(150)]
