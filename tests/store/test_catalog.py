from sova.store.records import KeyRecord

ALL_BYTES = bytes(range(256))


async def test_keys_are_listed_oldest_first_until_removed(store):
    old, new = KeyRecord("b", "ann", "member", ALL_BYTES, 1.5), KeyRecord("a", "ann", "admin", b"\0", 2.5)
    await store.catalog.add_key(new)
    await store.catalog.add_key(old)
    assert await store.catalog.keys() == [old, new]
    await store.catalog.remove_key("b")
    assert await store.catalog.keys() == [new]


async def test_a_fact_is_the_last_value_set(store):
    assert await store.catalog.fact("motto") is None
    await store.catalog.set_fact("motto", "first")
    await store.catalog.set_fact("motto", "")
    assert await store.catalog.fact("motto") == ""
