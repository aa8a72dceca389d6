"""The rows of files."""

from sova.store.files.index import FileIndex, FileRecord, Limits, Usage


def draft(name, size, principal="alice"):
    return FileRecord(name, principal, principal, "", "", size=size, created_at=10, expires_at=20)


async def test_room_is_set_aside_within_the_limits_and_freed_by_expiry(store):
    index, limits = FileIndex(store.database), Limits(Usage(10 << 30, 5), 12 << 30, 0)
    assert await index.reserve(draft("a", 6 << 30), held=None, least=6 << 30, limits=limits) == 6 << 30
    assert await index.reserve(draft("b", 6 << 30), held=None, least=6 << 30, limits=limits) is None
    assert await index.reserve(draft("a", 11 << 30), held=6 << 30, least=7 << 30, limits=limits) == 10 << 30
    assert await index.reserve(draft("c", 6 << 30, "bob"), held=None, least=1, limits=limits) == 2 << 30
    assert [await index.usage("alice", now=it) for it in (19, 20)] == [(10 << 30, 1), (0, 0)]


async def test_a_file_is_either_finished_or_swept(store):
    index = FileIndex(store.database)
    for name in "ab":
        await index.reserve(draft(name, 1), held=None, least=1, limits=Limits(Usage(9, 9), None, 0))
    assert await index.get("a", now=15) is None and len(await index.expired(now=20, limit=9)) == 2
    assert await index.change("a", now=19, ready=True, expires_at=99)
    assert [await index.condemn(it, expired_by=20) for it in "ab"] == [False, True]
    assert not await index.change("b", now=19, ready=True, expires_at=99)
    assert [it.id for it in await index.uploads("alice", "alice", before="", limit=9, now=21)] == ["a"]
