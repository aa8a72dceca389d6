"""An agent that dials in to one node is served by all, and its tasks follow it to another."""

import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest

from bench.cable import Cable
from sova import connector as connector_module
from sova.connector import Connector
from tests.calls.harness import KEYS, Refused, output, state, until
from tests.peers.scripted import PATIENCE
from tests.sockets.ends import CARD, dial_in


@pytest.fixture
async def connect(tmp_path, monkeypatch):
    monkeypatch.setattr(connector_module, "FIRST_PAUSE", 0.01)
    async with AsyncExitStack() as stack:

        async def start(agent, peer):
            cable = await stack.enter_async_context(Cable(peer.node.site.listen.port))
            connector = Connector(agent.url, cable.url, KEYS["bob"], name="agent", folder=tmp_path / "connector")
            await (await stack.enter_async_context(connector)).connected()
            return connector

        yield start


def entry(peer):
    return peer.node.directory.get("agent")


async def test_it_is_present_described_and_called_on_every_node(nodes, session):
    a, b = await nodes.start(2, urls=None, dial_in="bob")
    with pytest.raises(Refused, match=r"AGENT_UNREACHABLE.*has not dialled in"):
        await b.alice.send()
    device = await dial_in(session, a, "agent")
    [c] = await nodes.start(1, urls=None, dial_in="bob")
    for peer in (b, c):
        await until(lambda it=peer: entry(it).availability == "up")
        async with peer.alice.http("GET", "/.well-known/agent-card.json") as response:
            assert (await response.json())["description"] == CARD["description"]
        sending = peer.alice.send("how warm?")
        await device.complete(await device.hear(), "21 degrees")
        assert output(await sending) == "21 degrees"
    await device.socket.close()
    await until(lambda: entry(b).availability == entry(c).availability == "down")


async def test_its_extended_card_is_fetched_through_the_node_that_has_it(nodes, session):
    a, b = await nodes.start(2, urls=None, dial_in="bob")
    device = await dial_in(session, a, "agent", card=CARD | {"capabilities": {"extendedAgentCard": True}})
    await until(lambda: entry(b).availability == "up")
    asking, request = asyncio.ensure_future(b.alice.call("GetExtendedAgentCard")), await device.hear()
    assert request["serviceParams"]["sova-owner"] == "key/alice"
    await device.say(id=request["id"], result=CARD | {"description": "For Alice alone"})
    assert (await asking)["description"] == "For Alice alone"


async def test_a_node_that_is_cut_off_hangs_up_so_that_the_agent_can_dial_another(nodes, session, monkeypatch):
    monkeypatch.setattr("sova.net.websocket.TICK", 0.05)
    a, b = await nodes.start(2, urls=None, dial_in="bob")
    device = await dial_in(session, a, "agent")
    a.cut()
    a.turn_unready()
    assert await device.hear() == 1008
    monkeypatch.setattr("sova.net.websocket.TICK", 5)  # A device answers pings only while it reads.
    sending, device = b.alice.send(), await dial_in(session, b, "agent")
    await device.complete(await device.hear(), "21 degrees")
    assert output(await sending) == "21 degrees"


@pytest.mark.parametrize(("run", "code"), [("same", 1001), ("another", 4009)])
async def test_a_doubtful_message_follows_it_while_its_old_socket_looks_open(nodes, session, run, code):
    a, b = await nodes.start(2, urls=None, dial_in="bob")
    old = await dial_in(session, a, "agent", headers={"Sova-Run": "same"})
    sending, request = a.alice.send("how warm?"), await old.hear()
    new = await dial_in(session, b, "agent", headers={"Sova-Run": run})
    again = await new.hear()
    assert again["params"] == request["params"]
    await new.complete(again, "21 degrees")
    assert output(await sending) == "21 degrees"
    while (frame := await old.socket.receive(PATIENCE)).type is not aiohttp.WSMsgType.CLOSE:
        pass
    assert (frame.data, entry(a).availability) == (code, "up")


async def test_its_stream_question_and_mail_outlast_its_node(nodes, agent, connect):
    a, b, c = await nodes.start(3, urls=None, dial_in="bob", offline="queue")
    connector = await connect(agent, a)
    asked, question = await b.alice.paused(agent)
    opening, turn = c.alice.stream("work"), (await agent.receive()).accept()
    turn.chunk("one")
    stream = await opening
    while await stream.take(1) != ["+one"]:
        pass
    connector.url = b.url
    await a.crash()
    mailed = await c.alice.send("later", wait=False)
    (await agent.receive()).complete("delivered")
    turn.chunk("two", last=True)
    turn.complete()
    assert [it for it in await stream.rest() if it != "working"] == ["+two", "completed"]
    answering = c.alice.send("this one", task=asked)
    (await agent.receive()).complete("thanks")
    assert (state(await answering), output(await b.alice.sees(mailed, "completed"))) == ("completed", "delivered")
    assert [it.text for it in agent.turns] == [question.text, "work", "later", "this one"]
