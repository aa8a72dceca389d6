from sova.store.records import AgentRecord, KeyRecord

ALL_BYTES = bytes(range(256))


async def test_agents_are_saved_changed_and_removed(store):
    full, bare = AgentRecord("1", "full", "http://one", ALL_BYTES, b""), AgentRecord("2", "bare", "http://two")
    await store.catalog.put_agent(bare)
    await store.catalog.put_agent(full)
    assert await store.catalog.agents() == [full, bare]
    renamed = AgentRecord("1", "renamed", "http://three")
    await store.catalog.put_agent(renamed)
    await store.catalog.remove_agent("2")
    await store.catalog.remove_agent("absent")
    assert await store.catalog.agents() == [renamed]


async def test_a_name_belongs_to_the_agent_that_took_it_last(store):
    agents = [AgentRecord("1", "echo", ""), AgentRecord("2", "Echo", ""), AgentRecord("3", "echo", "")]
    for agent in agents:
        await store.catalog.put_agent(agent)
    assert await store.catalog.agents() == agents[1:]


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
