"""The audit log against someone who can write to the store, but lacks the node's secret."""

import asyncio
import sqlite3
import zlib
from contextlib import AsyncExitStack, closing

import pytest

from sova.cluster import Cluster
from sova.model.errors import StoreUnavailable
from sova.security import audit as limits
from sova.security.audit import Audit
from sova.store import Store
from tests.calls.harness import until


class Books:
    def __init__(self, folder, stack):
        self.file, self.head_file, self._stack = folder / "sova.db", folder / "audit.head", stack
        self.store = Store(self.file)
        stack.push_async_callback(self.store.close)

    async def open(self):
        audit = Audit(self.store.audit, b"key", self.head_file)
        await audit.start(Cluster())
        self._stack.push_async_callback(audit.close)
        return audit

    def tamper(self, statement, *values):
        with closing(sqlite3.connect(self.file)) as store, store:
            assert store.execute(statement, values).rowcount


@pytest.fixture
async def books(tmp_path):
    async with AsyncExitStack() as stack:
        yield Books(tmp_path, stack)


@pytest.fixture
async def audit(books):
    audit = await books.open()
    for number in range(1, 6):
        await audit.commit("change", action=f"step {number}")
    return audit


async def events(audit):
    return [it async for _, entries in audit.latest(None) for it in entries]


async def test_a_log_that_nobody_touched_is_whole_across_restarts(books, audit):
    head = (await audit.verify())["head"]
    again = await books.open()
    again.decided(False, "key/ann", "call", "maps", "nothing allows it", "route")
    assert await again.verify(head) == {"problem": "", "entries": 6, "head": str(again.head)}


@pytest.mark.parametrize(
    ("statement", "values", "problem"),
    [
        ("UPDATE audit SET body = ? WHERE number = 3", [zlib.compress(b'{"at":1,"event":"x"}\n')], "block 3 has been"),
        ("UPDATE audit SET body = x'00' WHERE number = 5", [], "block 5 has been altered"),
        ("UPDATE audit SET body = 'text', at = 'noon' WHERE number = 5", [], "block 5 has been altered"),
        ("UPDATE audit SET at = 0 WHERE number = 1", [], "block 1 has been altered"),
        ("UPDATE audit SET number = 9 WHERE number = 2", [], "blocks 2 to 2 are missing"),
        ("DELETE FROM audit WHERE number IN (2, 3)", [], "blocks 2 to 3 are missing"),
        ("DELETE FROM audit WHERE number < 3", [], "were not purged"),
        ("DELETE FROM audit WHERE number > 3", [], "missing"),
        ("DELETE FROM audit", [], "were not purged"),
    ],
)
async def test_tampering_shows_even_after_the_log_has_gone_on(books, audit, statement, values, problem):
    books.tamper(statement, *values)
    again = await books.open()
    assert (await again.verify())["problem"]
    if "number = 9" not in statement:
        await again.commit("change")
    assert problem in (await again.verify())["problem"]


async def test_a_head_kept_elsewhere_shows_a_cut_that_took_the_local_note_along(books, audit):
    head = (await audit.verify())["head"]
    books.tamper("DELETE FROM audit WHERE number > 3")
    books.head_file.unlink()
    again = await books.open()
    assert "had reached 5" in (await again.verify(head))["problem"]
    for _ in range(3):
        await again.commit("change")
    assert "block 5 is not the one" in (await again.verify(head))["problem"]


async def test_purging_accounts_for_itself(books, audit):
    cut = (await books.store.audit.after(2, 1))[0].at
    await audit.purge(now=cut + audit.settings.retention - 1e-5)
    assert [it.get("action", it["event"]) for it in await events(audit)] == [
        "audit.purged",
        "step 5",
        "step 4",
        "step 3",
    ]
    assert not (await audit.verify())["problem"]


async def test_a_short_retention_does_not_wait_for_the_hour(books, monkeypatch):
    monkeypatch.setattr(limits, "PURGE_TICK", 0.01)
    audit = await books.open()
    await audit.commit("change")
    audit.settings = limits.AuditSettings.read({"retention": "10ms"})

    async def purged():
        return {it["event"] for it in await events(audit)} == {"audit.purged"}

    await until(purged)


async def test_a_cut_shows_until_it_is_past_retention_and_is_then_a_matter_of_record(books, audit):
    cut = (await books.store.audit.after(2, 1))[0].at
    books.tamper("DELETE FROM audit WHERE number = 2")
    books.tamper("UPDATE audit SET at = 0 WHERE number = 4")
    await audit.purge(now=cut + audit.settings.retention - 1e-5)
    problem = (await audit.verify())["problem"]
    assert "2 to 2 are missing" in problem
    assert "block 4 has been altered" in problem
    await audit.purge(now=2e10)
    [purge] = await events(audit)
    assert (purge["reason"], (await audit.verify())["problem"]) == ("block 4 has been altered", "")


async def test_a_head_kept_elsewhere_is_not_satisfied_by_a_purge(audit):
    head = (await audit.verify())["head"]
    await audit.purge(now=2e10)  # As someone with the secret could.
    assert "block 5 was noted, and is gone" in (await audit.verify(head))["problem"]


async def test_a_purge_during_a_check_is_no_cut(audit, monkeypatch):
    monkeypatch.setattr(limits, "PAGE", 1)
    for _ in range(20):
        await audit.commit("change")
    due = (await audit._blocks.after(19, 1))[0].at + audit.settings.retention
    remove, after, checking = audit._blocks.remove_through, audit._blocks.after, []

    async def removing(number):
        checking.append(asyncio.ensure_future(audit.verify()))
        await asyncio.wait([asyncio.ensure_future(begun.wait())], timeout=0.05)
        await remove(number)

    async def reading(number, limit):
        if checking and number:
            begun.set()
        return await after(number, limit)

    begun = asyncio.Event()
    monkeypatch.setattr(audit._blocks, "remove_through", removing)
    monkeypatch.setattr(audit._blocks, "after", reading)
    await audit.purge(now=due)
    assert (await checking[0])["problem"] == ""
    assert begun.is_set()


async def test_on_a_full_disk_the_log_can_be_read_and_no_change_is_made_or_misreported(books, audit, monkeypatch):
    async def full(block):
        raise StoreUnavailable("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(books.store.audit, "add", full)
        with pytest.raises(StoreUnavailable):
            async with audit.changing(action="late"):
                pytest.fail("the change was made")
        assert (len(await events(audit)), (await audit.verify())["problem"]) == (5, "")
    assert [it["event"] for it in await events(audit) if it["action"] == "late"] == ["change.failed", "change"]


async def test_a_change_is_not_among_the_entries_that_are_dropped(audit, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PENDING", 1)
    audit.note("allowed")
    await audit.commit("change", action="last")
    assert (await events(audit))[0].get("action") == "last"


async def test_a_flood_of_bad_credentials_is_counted_and_not_written(audit):
    for _ in range(limits.MAX_REFUSALS + 7):
        audit.refused("unknown key", "10.0.0.1")
    dropped, *rest = await events(audit)
    assert (dropped["event"], dropped["detail"]) == ("audit.dropped", {"refused": 7})
    assert sum(it["event"] == "refused" for it in rest) == limits.MAX_REFUSALS
