"""What is reserved at an operator is the cluster's, and what is reserved on a machine is each node's."""

import pytest

from sova.infrastructure.sharing import reservations
from tests.calls.harness import until
from tests.infrastructure.showing import problems, standings, stands, using
from tests.peers import operator as mock

FLOW = {"device": {"address": "10.45.0.2"}, "server": "198.51.100.7", "qos_profile": "QOS_E"}


@pytest.fixture
async def operator(nodes):
    operator = await mock.Operator(mock.QOD).start()
    yield operator
    for peer in nodes.all:
        await peer.stop()
    await operator.close()
    assert operator.faults == []


def config(operator, **settings):
    return using({"driver": "camara-qod", **FLOW, **operator.settings(), **settings}, public_url=mock.PUBLIC_URL)


def stored(nodes):
    return len(nodes.sql("SELECT name FROM facts WHERE name LIKE 'reservation/%'"))


def led_by(peer):
    return any(it.leads for it in peer.node.keeper)


async def test_it_is_bought_once_outlives_its_node_and_ends_with_the_last(nodes, operator):
    first, second, third = await nodes.start(3, config=config(operator))
    for peer in (first, second, third):
        await stands(peer, "granted")
    bought = operator.only
    await first.crash()
    await until(lambda: led_by(second) or led_by(third))
    await first.start()
    await second.drain()
    await third.drain()
    await until(lambda: led_by(first))
    await stands(first, "granted")
    assert (operator.only is bought, operator.calls.count("createSession"), stored(nodes)) == (True, 1, 1)
    await first.drain()
    assert (operator.held, stored(nodes)) == ({}, 0)


async def test_a_node_that_does_not_want_it_shows_it_and_sweeps_it_only_when_none_does(nodes, operator, monkeypatch):
    monkeypatch.setattr(reservations, "GRACE", 0.2)
    [first] = await nodes.start(1, config=config(operator))
    [second] = await nodes.start(1)
    await stands(second, "granted")
    assert len(operator.held) == 1
    await first.crash()
    await until(lambda: not operator.held and not stored(nodes) and not standings(second))


async def test_news_and_changes_may_come_to_any_node(nodes, operator):
    first, second = await nodes.start(2, config=config(operator))
    await stands(second, "granted")
    ended = operator.only
    await operator.announce(second.url, "UNAVAILABLE")
    await until(lambda: problems(second) == "net: the network has ended the session")
    await stands(second, "granted")
    assert (led_by(first), operator.only is ended) == (True, False)

    wider = config(operator)
    wider["slices"]["hers"]["bandwidth"] = "5Mbit/s"
    await second.serve(config=wider)
    await until(lambda: led_by(second) and next(iter(first.node.keeper)).record.demand.bandwidth == 5e6)

    for peer in (first, second):  # The operator refuses a second session for the same flow.
        await peer.serve(config=config(operator, qos_profile="QOS_L"))
        await until(lambda: [it["qosProfile"] for it in operator.held.values()] == ["QOS_L"])
    await stands(first, "granted")
    await stands(second, "granted")
    assert stored(nodes) == 1


async def test_a_node_that_was_taken_for_dead_buys_no_second_one(nodes, operator):
    first, second = await nodes.start(2, config=config(operator))
    old = first.cluster.id
    first.freeze()
    first.expel()
    await until(lambda: led_by(second))
    first.thaw()
    await until(lambda: first.cluster.id != old and any(it._wanted_elsewhere() for it in second.node.keeper))
    await second.drain()
    await until(lambda: led_by(first))
    assert (len(operator.held), operator.calls.count("createSession"), stored(nodes)) == (1, 1, 1)


async def test_each_node_marks_its_own_packets(nodes):
    first, second = await nodes.start(2, config=using("dscp"))
    assert [it.node.site.slices["hers"].lane.marks.dscp for it in (first, second)] == [46, 46]
    assert (standings(first), standings(second), stored(nodes)) == (["granted"], ["granted"], 2)
    await first.crash()
    await first.start()
    await stands(first, "granted")
    await second.drain()
    assert stored(nodes) == 1
