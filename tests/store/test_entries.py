from msgspec.structs import replace

from sova.security.vault import Vault
from sova.store.records import AgentRecord, ChangeRecord

ALL_BYTES = bytes(range(256))


def told(name):
    return [ChangeRecord(0, 1.5, name, "added", "private", "private")]


async def test_entries_are_saved_changed_and_removed(store):
    entries, bare = store.entries, AgentRecord("2", "bare", "http://two")
    standing = ("verified", ALL_BYTES, "sova/alice", 7)
    row = ("1", "full", "http://one", "config", True, "public", 1.5, None, *[ALL_BYTES] * 3, *standing)
    full = AgentRecord(*row, *[ALL_BYTES] * 5)
    await entries.save([bare, full])
    assert await entries.residents() == await entries.named(["full", "absent"], whole=True) == [full]
    assert await entries.page("", 9) == [bare, replace(full, interfaces=None, original=b"", review=None)]
    await entries.set_facts({"full": b"facts", "absent": b""}, [])
    await entries.set_vectors({"1": b"vectors"})
    await entries.remove("bare", [])
    assert await entries.named(["full", "bare"], whole=True) == [replace(full, facts=b"facts", vectors=b"vectors")]


async def test_originals_that_were_stored_in_the_clear_are_sealed_later(store):
    entries, vault = store.entries, Vault("secret")
    records = [AgentRecord(it, it, "", interfaces=b"[hush]", original=b"hush") for it in "ab"]
    await entries.save(records)
    entries.sealer = vault
    assert await entries.named(["a", "b"], whole=True) == records
    await entries.seal_the_rest()
    assert sorted(await entries.named(["a", "b"], whole=True), key=lambda it: it.id) == records
    entries.sealer = None
    assert all(b"hush" not in it.original + it.interfaces for it in await entries.named(["a", "b"], whole=True))


async def test_a_name_belongs_to_the_entry_that_took_it_last(store):
    agents = [AgentRecord("1", "echo", ""), AgentRecord("2", "Echo", ""), AgentRecord("3", "echo", "")]
    for agent in agents:
        await store.entries.save([agent])
    assert await store.entries.page("", 9) == agents[1:]


async def test_only_added_entries_that_lapsed_long_ago_are_purged(store):
    entries, names = store.entries, ["configured", "long-ago", "lately", "served"]
    await entries.save([AgentRecord(it, it, "", "config" if it == "configured" else "api") for it in names])
    await entries.withdraw(names[:2], [], now=1)
    await entries.withdraw(["lately"], [], now=3)
    assert await entries.names(names) == {"served": "served"}
    await entries.purge(lapsed_before=2, changes_kept=1)
    assert {it.name for it in await entries.named(names)} == {"configured", "lately", "served"}


async def test_changes_are_numbered_without_gaps_even_after_a_purge(store):
    entries = store.entries
    assert await entries.span() == (0, 0)
    await entries.save([], told("a") + told("b"))
    await entries.purge(lapsed_before=0, changes_kept=1)
    await entries.remove("c", told("c"))
    assert await entries.span() == (1, 3)
    assert [(it.number, it.name) for it in await entries.changes(0, 9)] == [(2, "b"), (3, "c")]
