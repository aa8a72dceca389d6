"""Agents behind a broker, called through Sova."""

import json
from uuid import UUID

import pytest

from sova.discovery.crawler import Crawler
from sova.discovery.looking import SourceSettings, look
from sova.net.client import Client
from sova.net.mqtt import MAX_PAYLOAD
from tests.calls.harness import KEYS, Gateway, Refused, failure, output, said, state, until
from tests.peers.mqtt_agents import ORG, UNIT, Scripted, StockResponder, card, running
from tests.peers.scripted import echo


class At:
    def __init__(self, url):
        self.url = url


@pytest.fixture
def serve(sova):
    async def serve(url, **settings):
        await sova.serve(At(url), **settings)
        await becomes(sova, "up")

    return serve


@pytest.fixture
async def peer(broker):
    async with Scripted(broker, "peer").online() as it:
        yield it


async def becomes(sova, availability, name="agent"):
    await until(lambda: (it := sova.node.directory.get(name)) and it.availability == availability)


def through(wire, agent):
    return f"{wire.url}/{agent.url.split('/', 3)[3]}"


async def test_the_stock_responder_streams_fails_and_is_canceled(serve, sova, broker, alice):
    async with running((pump := StockResponder(broker, "pump")).run()):
        await serve(pump.url)
        assert (await (await alice.stream("hello")).rest())[-3:] == ["working", "+hello", "completed"]
        assert state(await alice.send("fail")) == "failed"
        task = await alice.sees(await alice.send("wait", wait=False), "working")
        assert state(await alice.cancel(task)) == "canceled"
        await until(lambda: pump.canceled)
        async with alice.http("GET", "/.well-known/agent-card.json") as response:
            shown = await response.text()
        assert "The pump agent." in shown
        assert "mqtt://" not in shown


async def test_presence_is_availability_and_agents_share_a_connection(sova, broker, wire, alice):
    pump = StockResponder(broker, "pump")
    others = {f"other{it}": f"{wire.url}/{ORG}/{UNIT}/other{it}" for it in range(20)}
    await sova.serve(At(through(wire, pump)), config={"agents": others})
    with pytest.raises(Refused, match="no card on the broker"):
        await alice.send()
    for _ in range(2):
        async with running(pump.run()):
            await becomes(sova, "up")
            assert output(await alice.send()) == "hello"
        await becomes(sova, "down")
        with pytest.raises(Refused, match="offline"):
            await alice.send()
    assert wire.connections == 1


@pytest.mark.parametrize("mishap", ["cut", "crash", "stall"])
async def test_an_agent_that_cannot_be_asked_is_still_heard_after(mishap, serve, sova, broker, wire, alice):
    async with running((pump := StockResponder(broker, "pump")).run()), broker.client("$a2a/v1/reply/#") as watcher:
        await serve(through(wire, pump), options={"stall": "20ms" if mishap == "stall" else "30s"})
        task = await alice.sees(await alice.send("wait", wait=False), "working")
        if mishap == "cut":
            wire.open = False
            wire.cut()
        elif mishap == "crash":
            await sova.crash()
        while mishap == "stall" and b"error" not in (await watcher.next()).payload:
            pass
        pump.released.set()
        while b"COMPLETED" not in (await watcher.next()).payload:
            pass
        wire.open = True
        if mishap == "crash":
            await sova.start()
        assert (output(await alice.sees(task, "completed")), pump.runs) == ("wait", {"wait": 1})


async def test_a_task_fails_when_an_agent_that_keeps_none_comes_back_without_it(serve, peer, alice):
    await serve(peer.url)
    sending = alice.send()
    await (await peer.receive()).status("working")
    await peer.leave()
    await (await peer.receive()).refuse(-32005)
    assert failure(await sending) == "AGENT_LOST"


async def test_a_question_and_what_travels_with_a_message(serve, peer, alice):
    await serve(peer.url, auth={"bearer": "for-the-agent"})
    sending = alice.send()
    first = await peer.receive()
    assert (first.said["a2a-authorization"], UUID(first.task_id).version) == ("Bearer for-the-agent", 4)
    assert KEYS["alice"] not in str(first.said)
    await first.status("input-required", "Which one?")
    task = await sending
    sending = alice.send("That one", task=task)
    second = await peer.receive()
    assert (said(task), second.task_id, second.context_id) == ("Which one?", first.task_id, first.context_id)
    for number, text in ("1", "a"), ("2", "a"), ("2", "a"), ("3", "b"):
        await second.chunk(text, append=number != "1", last=text == "b", **{"a2a-chunk-seqno": number})
    await second.status("completed")
    assert output(await sending) == "aab"


async def test_only_a_first_message_is_sent_again_and_only_while_the_agent_stays(serve, peer, alice):
    await serve(peer.url, options={"first_reply": "100ms"})
    sending = alice.send()
    first, retry = await peer.receive(), await peer.receive()
    assert first.sent == retry.sent
    assert first.message.properties.CorrelationData != retry.message.properties.CorrelationData
    await first.chunk("once", append=True)
    await retry.chunk("once", append=True)
    await first.status("input-required", "And?")
    task = await sending
    assert output(task) == "once"

    sending = alice.send("An answer", task=task)
    while (answer := await peer.receive()).sent == first.sent:
        pass
    check = await peer.receive()
    assert (answer.method, check.method) == ("SendStreamingMessage", "GetTask")
    await check.refuse(-32601)
    assert failure(await sending) == "OUTCOME_UNKNOWN"

    sending = alice.send("Another")
    while not (await peer.receive()).sent:
        pass
    await peer.leave()
    assert failure(await sending) == "OUTCOME_UNKNOWN"


async def test_a_request_that_a_broken_link_swallowed_is_sent_again(serve, broker, wire, alice, sova):
    async with running((pump := StockResponder(broker, "pump")).run()):
        await serve(through(wire, pump), options={"first_reply": "300ms"})
        wire.deaf.add("up")
        sending = alice.send()
        await until(lambda: wire.lost)
        wire.cut()
        assert (output(await sending), pump.runs) == ("hello", {"hello": 1})


async def test_a_stream_that_stalls_is_made_good_by_asking(serve, peer, alice):
    await serve(peer.url, options={"stall": "50ms"})
    sending = alice.send()
    await (turn := await peer.receive()).chunk("a", last=False)
    artifacts = [{"artifactId": "answer", "parts": [{"text": "a"}, {"text": "b"}]}]
    for now in "WORKING", "COMPLETED":
        await (await peer.receive()).say(
            {"id": turn.task_id, "status": {"state": f"TASK_STATE_{now}"}, "artifacts": artifacts}
        )
        await turn.chunk("b", append=True)
    assert output(await sending) == "ab"


async def test_the_profiles_errors_are_told_from_those_of_a2a_with_the_same_codes(serve, peer, alice):
    await serve(peer.url)
    sending = alice.send()
    await (await peer.receive()).refuse(-32004)
    await (await peer.receive()).status("completed")  # An agent that was unavailable has not acted.
    assert state(await sending) == "completed"
    sending = alice.send()
    await (await peer.receive()).write(json.dumps({"error": {"code": -32004, "message": "Not here"}}))
    with pytest.raises(Refused, match="UNSUPPORTED_OPERATION"):
        await sending
    for junk in b"{", bytes(MAX_PAYLOAD + 1), b'{"result": {}}':
        sending = alice.send()
        await (await peer.receive()).write(junk)
        assert failure(await sending) == "INVALID_AGENT_RESPONSE"


async def test_a_pools_task_stays_with_the_member_that_took_it(serve, sova, broker, alice):
    pool = f"$a2a/v1/request/{ORG}/{UNIT}/pool/shift"
    async with Scripted(broker, "one").online(pool) as member:
        await serve(f"{broker.url}/{ORG}/{UNIT}/pool/shift")
        sending = alice.send()
        first = await member.receive()
        first.properties["a2a-responder-agent-id"] = "one"
        await first.status("input-required", "Which?")
        task = await sending
        await sova.restart()
        sending = alice.send("That", task=task)
        second = await member.receive()
        await second.status("completed")
        assert state(await sending) == "completed"
    assert (first.message.topic.value, second.message.topic.value) == (pool, f"$a2a/v1/request/{ORG}/{UNIT}/one")


async def test_one_sova_calls_another_through_a_restart_of_the_broker(serve, tmp_path, broker, agent, alice):
    far = Gateway(tmp_path / "far")
    await far.serve(agent, config={"mqtt": {"url": broker.url, "org": ORG, "cards": ["agent"]}})
    try:
        await serve(f"{broker.url}/{ORG}/sova/agent", auth={"bearer": KEYS["bob"]}, options={"requester": "bob"})
        task, turn = await alice.working(agent)
        turn.chunk("a")
        broker.stop()
        turn.chunk("b")
        turn.complete("c")
        broker.start()
        assert output(await alice.sees(task, "completed")) == "abc"
    finally:
        await far.stop()


async def test_a_url_that_names_no_agent_is_refused(sova, broker, alice):
    await sova.serve(At(f"{broker.url}/only/two"))
    with pytest.raises(Refused, match="ORG/UNIT/AGENT"):
        await alice.send()


async def test_a_token_is_not_sent_in_plain_text_beyond_loopback(serve, peer, alice):
    await serve(peer.url.replace("127.0.0.1", "127.1"), auth={"bearer": "secret"})  # Sova does not know it as loopback.
    with pytest.raises(Refused, match="use mqtts://"):
        await alice.send()


async def test_discovery_reads_retained_cards_and_places_each_by_its_topic(broker):
    async with broker.client() as client:
        for path, payload in {
            "a/b/one": card("one"),
            "a/c/two": card("two"),
            "a/b/junk": [1],
            "a/b/x y": card("x"),
        }.items():
            await client.publish(f"$a2a/v1/discovery/{path}", json.dumps(payload), retain=True)
    for scope, expected in ("", ["a/b/one", "a/c/two"]), ("/a/c", ["a/c/two"]):
        settings = SourceSettings.read(broker.url + scope)
        seen = await look(settings, Crawler(Client(), settings.route()))
        assert sorted(it.endpoint.url for it, _ in seen.agents) == [f"{broker.url}/{it}" for it in expected]
        assert seen.findings.problems == []


@pytest.mark.parametrize("allowed", [True, False])
async def test_a_source_follows_cards_under_the_egress_policy(allowed, sova, agent, broker, alice):
    agent.on["send"] = echo
    config = {
        "sources": {"field": {"target": broker.url, "accept": True}},
        "mqtt": {"url": broker.url, "org": ORG, "cards": ["*"]},
        "egress": {"allow": ["127.0.0.1/32"] if allowed else []},
    }
    await sova.serve(agent, config=config)

    async def listed():
        page = await sova.node.site.listings.page("", 10, sova.node.site.gate.keyring.admin)
        return [it.record.name for it in page]

    async def lists(*names):
        return await listed() == list(names)

    async with running(StockResponder(broker, "pump").run()):
        await until(lambda: lists("agent", "pump"))
        if not allowed:
            with pytest.raises(Refused, match=r"egress\.allow"):
                await alice.but(agent="pump").send()
            return
        assert output(await alice.but(agent="pump").send()) == "hello"
    async with broker.client() as client:
        await client.publish(f"$a2a/v1/discovery/{ORG}/{UNIT}/pump", retain=True)
    await until(lambda: lists("agent"))
