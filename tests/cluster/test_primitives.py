from tests.calls.harness import until


async def test_smoke(nodes, agent):
    a, b = await nodes.start(2, agent)
    await a.alice.completed(agent)
    async def h(x): return x + b"!"
    b.cluster.answer("h", h)
    assert await a.cluster.ask(b.cluster.id, "h", b"x") == b"x!"
    assert await a.cluster.take("d")
    assert not await b.cluster.take("d")
    await a.cluster.changed("x")
    await b.cluster.catch_up("x")
    await a.cluster.give_up("d")
    assert await b.cluster.take("d")
    await b.crash(noticed=False)
    await nodes.settled()
    assert await a.cluster.take("d")
    a.expel()
    old = a.cluster.id
    await until(lambda: a.cluster.id != old)
    await nodes.start(1)
    await a.drain()
