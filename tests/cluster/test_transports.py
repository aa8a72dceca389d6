"""MQTT and CoAP, where what is kept for a connection or a key must not be kept twice."""

import asyncio
import random

from aiocoap import POST

from sova.net.coap.oscore import Message, number_of
from sova.net.coap.windows import WINDOW, struck
from tests.calls.harness import KEYS, gist, output, until
from tests.coap.device import AGENT, Device, Edge, request, said, value
from tests.mqtt.conftest import brisk, broker  # noqa: F401
from tests.mqtt.test_serving import new
from tests.peers.coap import context_of
from tests.peers.mqtt_agents import ORG, Requester, StockResponder, running
from tests.peers.scripted import echo


async def test_a_request_that_one_node_has_served_is_not_served_by_another(nodes, agent, seen):
    agent.on["send"], context = echo, context_of("pump")
    edges = [Edge(nodes.new(), agent) for _ in range(2)]
    for edge in edges:
        await edge.serve()
    here, there = devices = [Device(it.port, context, seen) for it in edges]
    for device in devices:
        await device.get("/.well-known/core")
    sent = here.send(request(POST, AGENT, {"parts": "open"}))
    task = value(await here.response(sent))
    there.write(sent.datagram)
    outer = Message.decode(await there.read())
    challenge = context.unprotect(outer, sent.binding)[0]
    assert said(challenge) == "4.01"
    assert number_of(outer) is not None, "the request's nonce has been used for the first answer"
    assert value(await there.response(there.send(sent.request.copy(echo=challenge.opt.echo)))) == task
    assert len(agent.turns) == 1
    for device in devices:
        device.close()


def test_a_shared_window_takes_each_recent_number_once():
    chance, window, used, top = random.Random(1), None, set(), 0
    for _ in range(5_000):
        number = max(0, top + chance.choice([chance.randint(-20, 5), chance.randint(-2 * WINDOW, 2 * WINDOW)]))
        after = struck(number, window)
        assert (after is not None) == (number not in used and top - number < WINDOW)
        if after:
            window, top = after, max(top, number)
            used.add(number)


async def test_each_request_over_mqtt_is_served_once_and_a_drain_drops_none(nodes, agent, broker):  # noqa: F811
    config = {"mqtt": {"url": broker.url, "org": ORG, "cards": ["agent"]}}
    a, b = await nodes.start(2, agent, config=config)
    await until(lambda: a.node.site.mqtt.connected)
    await a.node.site.mqtt.caught_up()
    async with (
        Requester.at(broker, "alice", KEYS["alice"]) as hers,
        broker.client(f"$a2a/v1/discovery/{ORG}/sova/agent") as watcher,
    ):
        statuses = [dict((await watcher.next()).properties.UserProperty)["a2a-status"]]
        await hers.post("SendMessage", new("first"))
        first = (await agent.receive()).accept()
        assert [gist((await hers.next())["result"]) for _ in range(2)] == ["task submitted", "working"]
        draining = asyncio.ensure_future(a.drain())
        await until(lambda: b.node.site.mqtt.connected)
        await hers.post("SendMessage", new("second"))
        (await agent.receive()).complete("two")
        assert [gist(it["result"]) for it in await hers.rest()][-2:] == ["+two", "completed"]
        first.complete("one")
        assert [gist(it["result"]) for it in await hers.rest()] == ["+one", "completed"]
        await draining
        await watcher.publish(f"$a2a/v1/discovery/{ORG}/sova/agent", b"{}", properties={"a2a-status": "end"})
        while statuses[-1] != "end":
            statuses.append(dict((await watcher.next()).properties.UserProperty)["a2a-status"])
    assert set(statuses) == {"online", "end"}
    assert [it.text for it in agent.turns] == ["first", "second"]


async def test_each_node_calls_an_agent_behind_the_broker_on_a_connection_of_its_own(nodes, broker):  # noqa: F811
    responder = StockResponder(broker, "echo")
    async with running(responder.run()):
        peers = await nodes.start(2, urls=[responder.url])
        await until(lambda: all(it.node.directory.get("agent").availability == "up" for it in peers))
        waiting = peers[0].alice.send("wait")
        await until(lambda: responder.runs)
        assert output(await peers[1].alice.send("hello")) == "hello"
        responder.released.set()
        assert (output(await waiting), responder.runs) == ("wait", {"wait": 1, "hello": 1})
