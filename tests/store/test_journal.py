"""What is written comes back exactly, and a change is stored wholly or not at all."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from sova.model import json
from sova.model.content import Artifact, Part
from sova.model.ids import MAX_ID_LENGTH
from sova.model.lifecycle import ACTIVE, PARKED, Delivery, State
from sova.model.task import ArtifactUpdate, Entry, Note
from sova.store.journal import MAX_BATCH
from sova.store.records import Change, Claim, Claimed, Fenced, TaskRecord
from tests.store.changes import fill, finished, ids, notes, opened, page, reader, take_over, task, write, write_together

ALL_BYTES = bytes(range(256))


async def test_every_field_of_a_record_survives_reopening(location):
    record = TaskRecord(
        *("id", "issuer/zoë", "agent", "ctx '%s' ?", "别名 🦉", 1798876543.1234567, "node", 2**31 - 1),
        *(State.INPUT_REQUIRED, Delivery.IDLE, 0.1 + 0.2, 1e-7, "http://replica", "theirs", "their talk", 2**40),
    )
    async with opened(location) as store:
        await write(store, record)
    async with opened(location) as store:
        found = await store.tasks.record("id")
    assert found == record
    assert found.state is State.INPUT_REQUIRED and found.delivery is Delivery.IDLE


async def test_content_comes_back_exactly(store):
    numbers = [2**53 + 1, -(10**400), Decimal("0.1234567890123456789012345678901"), Decimal("1E+400"), 1.0, 1]
    parts = [
        *(Part(raw=ALL_BYTES), Part(raw=b""), Part(text="a\0b\uffff🦉"), Part(text="")),
        *(Part(data=None), Part(data={"\0": numbers}, metadata={}, unknown={"new": None})),
    ]
    log = [Entry(2**62, ArtifactUpdate(Artifact("a", parts)), 0.1 + 0.2)]
    await write(store, task("t"), log)
    assert repr(await store.tasks.load("t")) == repr((task("t"), log))


@pytest.mark.parametrize("number", ["7" * 5000 + "e0", "7" * 4300, "0." + "7" * 6000], ids=len)
async def test_any_number_that_is_let_in_can_be_read_back(store, number):
    await write(store, task("t"), [Entry(1, Note(metadata={"n": json.decode(number.encode())}))])
    [[entry]] = await store.tasks.logs(["t"])
    assert entry.event.metadata["n"] == Decimal(number)


async def test_the_longest_ids_fit_every_index(store):
    longest = "".join(chr(0x20000 + at * 7919 % 40000) for at in range(MAX_ID_LENGTH))  # It does not compress.
    record = task("t", context_id=longest, alias=longest, remote_id=longest)
    await write(store, record, readers=[reader("t", longest)])
    assert await store.tasks.by_alias("ann", "echo", longest) == record


async def test_a_log_is_its_pages_in_order(store):
    for numbers in ([1, 2], [9], [10, 11], [2**32 + 1]):
        await write(store, task("t"), notes(*numbers))
    await write(store, task("u"), notes(1))
    assert await store.tasks.logs(["u", "absent", "t"]) == [notes(1), [], notes(1, 2, 9, 10, 11, 2**32 + 1)]


async def test_overlapping_pages_repeat_no_entry(store):
    await write(store, task("t"), notes(1, 2))
    await write(store, task("t"), notes(1, 2, 3))
    assert await store.tasks.logs(["t"]) == [notes(1, 2, 3)]


async def test_a_change_stored_again_does_no_harm(store):
    claim = Claim(ALL_BYTES, "t", "t", 5.0)
    change = Change(task("t"), page(notes(1, 2)), [claim], readers=[reader("t")])
    assert await write_together(store, [change, change]) == [None, None]
    await store.tasks.journal.write(change)
    assert await store.tasks.load("t") == (task("t"), notes(1, 2))
    assert await store.tasks.claim(ALL_BYTES) == claim
    assert await store.outbox.readers("t") == [reader("t")]


async def test_changes_to_one_task_in_one_commit_apply_in_order(store):
    changes = [Change(task("t", size=step), page(notes(step))) for step in (1, 2, 3)]
    assert not any(await write_together(store, changes))
    assert await store.tasks.load("t") == (task("t", size=3), notes(1, 2, 3))


async def test_a_task_never_changes_hands(store):
    await write(store, task("t"))
    await write(store, task("t", owner="bob", agent_id="other", context_id="other", alias="other", size=1))
    assert await store.tasks.record("t") == task("t", size=1)


async def test_more_changes_than_fit_one_commit(store):
    records = [task(f"{number:04}") for number in range(2 * MAX_BATCH + 1)]
    await fill(store, records)
    assert await store.tasks.active() == records


async def test_a_writer_that_stops_waiting_holds_up_nobody(store):
    store.tasks.journal.write(Change(task("impatient"))).cancel()
    await write(store, task("patient"))
    assert ids(await store.tasks.active()) == ["impatient", "patient"]


async def test_closing_stores_what_was_offered(location):
    async with opened(location) as store:
        store.tasks.journal.write(Change(task("t")))
    async with opened(location) as store:
        assert await store.tasks.record("t") == task("t")


async def test_a_refused_change_leaves_nothing_behind(store):
    await write(store, task("first"), claims=[Claim(b"taken", "first", "first", 5.0)])
    await write(store, task("t"), notes(1), claims=[Claim(b"mine", "t", "t", 5.0)])
    with pytest.raises(Claimed):
        claim = Claim(b"taken", "t", "t", 9.0)
        await write(store, finished("t", 1.0), notes(2), claims=[claim], release=b"mine", readers=[reader("t")])
    assert await store.tasks.load("t") == (task("t"), notes(1))
    assert await store.tasks.claim(b"taken") == Claim(b"taken", "first", "first", 5.0)
    assert await store.tasks.claim(b"mine") is not None
    assert await store.outbox.readers("t") == []


async def test_refused_changes_fail_alone(store):
    await write(store, task("3", epoch=1), claims=[Claim(b"taken", "3", "3", 5.0)])
    changes = [Change(task(str(number)), page(notes(1))) for number in range(9)]
    changes[7].claims = [Claim(b"taken", "7", "7", 5.0)]
    assert await write_together(store, changes) == [None, None, None, Fenced, None, None, None, Claimed, None]
    assert [len(log) for log in await store.tasks.logs(list("012345678"))] == [1, 1, 1, 0, 1, 1, 1, 0, 1]
    assert await store.tasks.record("7") is None


@pytest.mark.parametrize("flaw", [{"size": 2**70}, {"owner": None}, {"replica": "\ud800"}], ids=ascii)
async def test_a_change_that_the_database_cannot_hold_fails_alone(store, flaw):
    outcomes = await write_together(store, map(Change, [task("a"), task("b", **flaw), task("c")]))
    assert [outcome is None for outcome in outcomes] == [True, False, True]


async def test_of_rivals_in_one_commit_the_first_gets_the_claim(store):
    rivals = [Change(task(name), claims=[Claim(b"key", name, name, 5.0)]) for name in "abcde"]
    assert await write_together(store, rivals) == [None, *[Claimed] * 4]
    assert ids(await store.tasks.active()) == ["a"]


async def test_a_holder_may_claim_again_for_another_task(store):
    claims = [Claim(b"key", "ann", name, at) for name, at in (("a", 1.0), ("b", 2.0), ("c", 3.0))]
    await write(store, task("a"), claims=[claims[0]])
    assert not any(await write_together(store, [Change(task(it.task_id), claims=[it]) for it in claims[1:]]))
    assert await store.tasks.claim(b"key") == claims[2]


async def test_a_released_claim_is_free_even_within_the_commit(store):
    await write(store, task("a"), claims=[Claim(b"key", "a", "a", 5.0)])
    second = Claim(b"key", "b", "b", 5.0)
    assert not any(await write_together(store, [Change(task("a"), release=b"key"), Change(task("b"), claims=[second])]))
    assert await store.tasks.claim(b"key") == second


async def test_a_release_stored_again_spares_the_next_holder(store):
    await write(store, task("a"), claims=[Claim(b"key", "a", "a", 5.0)])
    await write(store, task("a"), release=b"key")
    await write(store, task("b"), claims=[Claim(b"key", "b", "b", 5.0)])
    await write(store, task("a"), release=b"key")
    assert await store.tasks.claim(b"key") == Claim(b"key", "b", "b", 5.0)


async def test_taking_over_fences_the_former_node(store):
    await write(store, task("t"), notes(1))
    await take_over(store, "second-node")
    with pytest.raises(Fenced):
        await write(store, finished("t", 1.0), notes(2), claims=[Claim(b"key", "t", "t", 5.0)])
    taken = task("t", node="second-node", epoch=1)
    assert await store.tasks.load("t") == (taken, notes(1))
    assert await store.tasks.claim(b"key") is None
    await write(store, replace(taken, size=1))
    assert (await store.tasks.record("t")).size == 1


async def test_only_tasks_under_way_are_taken_over_and_only_once(store):
    await fill(
        store, [task(it.value, delivery=it) for it in (*ACTIVE, *PARKED, Delivery.IDLE)] + [finished("done", 1.0)]
    )
    await take_over(store, "second-node")
    await take_over(store, "second-node")
    epochs = {it: (await store.tasks.record(it.value)).epoch for it in Delivery}
    assert epochs == {it: int(it in ACTIVE) for it in Delivery}
    assert ids(await store.tasks.active()) == ["accepted", "dispatching", "queued"]


async def test_a_paused_task_belongs_to_the_node_that_resumes_it(store):
    await write(store, task("t", delivery=Delivery.IDLE))
    await write(store, task("t", node="second-node"))
    await take_over(store, "first-node")
    with pytest.raises(Fenced):
        await write(store, task("t", node="second-node"))
