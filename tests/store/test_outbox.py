from msgspec.structs import replace

from tests.store.changes import reader, task, write


async def test_readers_come_back_exactly_in_order_of_id(store):
    readers = [reader("t", "B", target=bytes(range(256)), position=2**62, failing_since=0.1, open=False), reader("t")]
    for it in (*reversed(readers), reader("other")):
        await store.outbox.put(it)
    assert await store.outbox.readers("t") == readers


async def test_a_reader_with_the_same_id_replaces_the_old(store):
    await store.outbox.put(reader("t", position=7, failing_since=1.0, open=False))
    await write(store, task("t"), readers=[reader("t", target=b"new")])
    assert await store.outbox.readers("t") == [reader("t", target=b"new")]


async def test_progress_is_saved_for_that_reader_alone(store):
    await write(store, task("t"), readers=[reader("t", "a"), reader("t", "b"), reader("u", "a")])
    moved = reader("t", "a", position=3, failing_since=9.5, open=False)
    await store.outbox.advance(moved)
    assert await store.outbox.readers("t") == [moved, reader("t", "b")]
    assert await store.outbox.readers("u") == [reader("u", "a")]


async def test_progress_neither_revives_a_reader_nor_moves_its_replacement(store):
    removed, replaced = reader("t", "a"), reader("t", "b")
    await write(store, task("t"), readers=[removed, replaced])
    await store.outbox.remove("t", "a")
    await store.outbox.put(replace(replaced, target=b"new"))
    for stale in (removed, replaced):
        await store.outbox.advance(replace(stale, position=9))
    assert await store.outbox.readers("t") == [replace(replaced, target=b"new")]


async def test_open_readers_are_those_of_one_kind_with_more_to_come(store):
    await write(store, task("t"), readers=[reader("t"), reader("t", "a", open=False), reader("t", "b", kind="topic")])
    assert await store.outbox.open_readers("push") == [reader("t")]
