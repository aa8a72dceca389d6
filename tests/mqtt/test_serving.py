"""Callers on the broker, and Sova's agents as responders."""

import asyncio
import json
import re
from uuid import uuid4

import a2a_over_mqtt as stock
import pytest

from sova.model.call import Caller, Standing
from sova.net.mqtt import MAX_PAYLOAD
from sova.protocols.mqtt import requester_id
from tests.calls.harness import KEYS, gist, message, output, state, until
from tests.peers.mosquitto import Mosquitto, password_of
from tests.peers.mqtt_agents import ORG, Requester, StockResponder, login, running
from tests.peers.processes import ROOT, Sova
from tests.peers.scripted import PATIENCE, echo

CALLERS = {name: {"key": key} for name, key in KEYS.items()} | {"devices": {"allow": ["agent"]}}
TOPICS = stock.TopicSpace(ORG, "sova")


@pytest.fixture
def serve(sova, agent, broker):
    async def serve(agents=None, *, settings=None, callers=CALLERS, **mqtt):
        config = {"mqtt": {"url": broker.url, "org": ORG, **mqtt}, "callers": callers, "agents": agents or {}}
        await sova.serve(agent, config=config, **(settings or {}))
        await sova.node.site.mqtt.reached()
        await sova.node.site.mqtt.caught_up()

    return serve


@pytest.fixture
async def hers(broker):
    async with Requester.at(broker, "alice", KEYS["alice"]) as it:
        yield it


def new(text="hello", **fields):
    return {"message": message(text, **{"taskId": str(uuid4())} | fields)}


def gists(replies):
    return [gist(it["result"]) for it in replies]


def problem(reply):
    error = reply["error"]
    return error["code"], error["data"]["a2a_error"] if "a2a_error" in error["data"] else error["data"][0]["reason"]


async def stock_call(broker, request, *, user=None, name="devices"):
    requester = stock.Requester(login(broker, user), TOPICS, requester_id=name)
    return [it async for it in requester.stream("agent", request.to_json(), uuid4().hex)]


async def test_the_stock_requester_is_the_caller_that_the_operator_named(serve, broker, agent):
    await serve(caller="devices")
    agent.on["send"], request = echo, stock.A2ARequest("hello", "r1")
    expected = [("submitted", request.task_id), ("artifact", "hello"), ("terminal", "")]
    assert await stock_call(broker, request) == expected
    assert await stock_call(broker, request) == expected  # It has a new message id this time.
    [turn] = agent.turns
    assert "taskId" not in turn.message


async def test_a_task_has_the_requesters_id_through_a_question_and_a_cancel(serve, broker, hers, agent, alice):
    await serve()
    params = new(contextId="talk")
    name = params["message"]["taskId"]
    await hers.post("SendStreamingMessage", params)
    (await agent.receive()).ask("Which one?")
    replies = await hers.rest()
    assert gists(replies) == ["task submitted", "input-required"]
    assert problem(await hers.ask("SendMessage", new(taskId=name, contextId="other"))) == (-32602, "INVALID_PARAMS")
    await hers.post("SendMessage", new("That one", taskId=name))
    (await agent.receive()).accept()
    replies += [await hers.next(), await hers.next()]
    async with Requester.at(broker, "alice", KEYS["alice"]) as again:
        replies += [await again.ask("GetTask", {"id": name}), await again.ask("CancelTask", {"id": name})]
        assert [state(it["result"]) for it in replies[-2:]] == ["working", "canceled"]
        replies.append(await again.ask("SendMessage", new("Too late", taskId=name)))
        assert problem(replies[-1]) == (-32004, "UNSUPPORTED_OPERATION")
    assert gists(await hers.rest())[-1] == "canceled"
    assert set(re.findall(r'"(?:id|taskId)": "([^"]+)"', json.dumps(replies))) == {name}
    assert state(await alice.get({"id": name})) == "canceled"


async def test_one_reply_for_a_requester_that_says_whether_to_wait_and_an_end_for_a_bare_message(serve, hers, agent):
    await serve()
    agent.on["send"] = echo
    reply = await hers.ask("SendMessage", new() | {"configuration": {"returnImmediately": False}})
    assert (reply["id"], output(reply["result"]["task"])) == (7, "hello")
    agent.on["send"] = lambda turn: turn.reply("Hi")
    await hers.post("SendMessage", new())
    assert gists(await hers.rest()) == ["message Hi", "completed"]


async def test_a_duplicate_a_retry_and_a_retained_request_run_once(serve, sova, hers, agent):
    await serve()
    params = new()
    first = await hers.post("SendMessage", params, retain=True)
    await hers.post("SendMessage", params, correlation=first)
    turn = (await agent.receive()).accept()
    assert gists([await hers.next(), await hers.next()]) == ["task submitted", "working"]
    retry = await hers.post("SendMessage", params)
    assert gists([await hers.next(), await hers.next()]) == ["task submitted", "working"]
    turn.complete("done")
    assert (gists(await hers.rest()), hers.last.properties.CorrelationData) == (["+done", "completed"], retry)
    await sova.stop()
    await sova.start()
    assert state((await hers.ask("GetTask", {"id": params["message"]["taskId"]}))["result"]) == "completed"
    assert len(agent.turns) == 1


async def test_what_came_while_sova_or_its_link_was_away_is_answered(serve, sova, hers, agent, wire):
    await serve(url=wire.url)
    await sova.crash()
    await hers.post("SendMessage", new())
    await sova.start()
    turn = (await agent.receive()).accept()
    assert gists([await hers.next(), await hers.next()]) == ["task submitted", "working"]
    wire.deaf.add("up")
    turn.complete("done")
    await sova.holds(seats=0)
    wire.cut()
    assert gists(await hers.rest()) == ["+done", "completed"]


async def test_a_stream_goes_on_when_an_agent_that_was_away_returns(serve, sova, hers, agent):
    await serve(settings={"offline": "queue"})
    await agent.stop()
    await hers.post("SendMessage", new())
    await hers.next()
    assert "The agent is away" in str(await hers.next())
    agent.on["send"] = lambda turn: turn.complete("done")
    await agent.start()
    await sova.node.directory.get("agent").probe()
    assert gists(await hers.rest())[-2:] == ["+done", "completed"]


async def test_a_stream_that_waits_for_its_agent_does_not_hold_up_a_restart(serve, sova, hers, agent, monkeypatch):
    monkeypatch.setattr("sova.exchange.exchange.HEARTBEAT", 0.02)
    await serve(settings={"offline": "queue"})
    await agent.stop()
    await hers.post("SendMessage", new())
    while "The agent is away" not in str(await hers.next()):
        pass
    await asyncio.wait_for(sova.node.drain(), PATIENCE)
    assert problem(await hers.next()) == (-32004, "responder_unavailable")


async def test_sova_serves_http_while_its_broker_is_away(sova, agent, alice, broker):
    broker.stop()
    await sova.serve(agent, config={"mqtt": {"url": broker.url, "org": ORG}})
    agent.on["send"] = echo
    assert output(await alice.send()) == "hello"
    broker.start()
    await until(lambda: sova.node.site.mqtt.connected)
    await sova.node.site.mqtt.caught_up()
    async with Requester.at(broker, "alice", KEYS["alice"]) as hers:
        await hers.post("SendMessage", new())
        assert gists(await hers.rest())[-1] == "completed"


async def test_bad_input_gets_the_profiles_errors(serve, hers, agent, monkeypatch):
    await serve(settings={"concurrency": 1, "queue": 0})
    transport = -32005, "transport_protocol_error"
    for expected, method, params, options in [
        ((-32700, "JSON_PARSE_ERROR"), None, b"\xff{", {}),
        ((-32600, "INVALID_REQUEST"), None, b"[]", {}),
        ((-32600, "TOO_LARGE"), None, bytes(MAX_PAYLOAD + 1), {}),
        ((-32601, "METHOD_NOT_FOUND"), "Dance", {}, {}),
        ((-32009, "VERSION_NOT_SUPPORTED"), "message/send", new(), {}),
        ((-32044, "NOT_FOUND"), "SendMessage", new(), {"agent": "nobody"}),
        ((-32001, "TASK_NOT_FOUND"), "GetTask", {"id": str(uuid4())}, {}),
        (transport, "SendMessage", {"message": message()}, {}),
        (transport, "SendMessage", new(taskId="mine"), {}),
        (transport, "SendMessage", new(), {"correlation": None}),
        (transport, "SendMessage", new(), {"properties": {"a2a-security-profile": "ubsp-v1"}}),
        (transport, "SendMessage", new(contextId="a"), {"properties": {"a2a-context-id": "b"}}),
    ]:
        assert problem(await hers.ask(method, params, **options)) == expected
    with monkeypatch.context() as patch:
        patch.setattr("sova.protocols.a2a.mqtt.inbound.monotonic", lambda: float("inf"))
        assert problem(await hers.ask("SendMessage", new(), expiry=60)) == (-32003, "request_expired")
    assert not agent.turns
    await hers.post("SendMessage", new(), expiry=60)
    await agent.receive()
    assert problem(await hers.ask("SendMessage", new())) == (-32004, "responder_unavailable")


async def test_sova_publishes_only_to_the_callers_own_reply_topics(serve, broker, hers, agent):
    await serve(caller="devices")
    agent.on["send"] = echo
    own = TOPICS.reply("alice", "x")
    elsewhere = [
        *(TOPICS.discovery("agent"), TOPICS.request("agent"), TOPICS.event("agent"), "sova/topics/news", None),
        *(TOPICS.reply("bob", "x"), own.replace("alice", "alice2"), own.replace(ORG, "other"), own + "/" * 2000),
    ]
    async with broker.client("#", "$a2a/#") as watcher:
        for topic in elsewhere:
            for credential in ({}, {"a2a-authorization": "Bearer wrong"}):
                await hers.post("SendMessage", new(), response_topic=topic, properties=credential)
        async with Requester.at(broker, "alice", None) as keyless:
            await keyless.post("SendMessage", new())
        await hers.post("SendMessage", new(), response_topic=TOPICS.reply("devices", "x"))
        await hers.post("SendMessage", new(), correlation=b"the only good one")
        await hers.rest()
        while b'"method"' in (first := await watcher.next()).payload:
            pass
    assert (first.properties.CorrelationData, len(agent.turns)) == (b"the only good one", 1)


async def test_callers_are_kept_apart_and_told_of_a_key_that_does_not_work(serve, broker, hers, agent):
    await serve(caller="devices")
    agent.on["send"], params = echo, new("Alice's secret")
    name = params["message"]["taskId"]
    await hers.post("SendMessage", params)
    await hers.rest()
    async with Requester.at(broker, "bob", KEYS["bob"]) as his:
        assert problem(await his.ask("GetTask", {"id": name})) == (-32001, "TASK_NOT_FOUND")
        await his.post("SendMessage", new("Bob's", taskId=name))
        assert "+Bob's" in gists(await his.rest())
        await serve(caller="devices", callers={"devices": CALLERS["devices"]})
        assert problem(await his.ask("GetTask", {"id": name})) == (-32041, "UNAUTHENTICATED")
    async with Requester.at(broker, "anonymous", "mistyped") as stranger:
        assert problem(await stranger.ask("GetTask", {"id": name})) == (-32041, "UNAUTHENTICATED")
    async with Requester.at(broker, "devices", None) as device:
        assert problem(await device.ask("ListTasks", {})) == (-32043, "FORBIDDEN")


async def test_a_silent_stream_is_kept_alive_until_its_key_is_revoked(serve, hers, agent, monkeypatch):
    monkeypatch.setattr("sova.protocols.a2a.mqtt.reply.KEEP_ALIVE", 0)
    monkeypatch.setattr("sova.protocols.a2a.mqtt.reply.CONFIRM_EVERY", 0)
    await serve()
    await hers.post("SendMessage", new())
    turn = (await agent.receive()).accept()
    assert gists([await hers.next() for _ in range(3)]) == ["task submitted", "working", "working"]
    await serve(callers={"bob": CALLERS["bob"]})
    turn.complete("secret")
    replies = await hers.rest()
    assert (problem(replies[-1]), "secret" in str(replies)) == ((-32041, "UNAUTHENTICATED"), False)


def test_a_tokens_subject_cannot_pass_for_another_callers_name():
    subjects = ["alice", "alice/x", "alice%2Fx", "#", "a:b"]
    callers = [Caller("idp", it, Standing.MEMBER, name="staff", proof="jwt") for it in subjects]
    assert list(map(requester_id, callers)) == [
        f"staff:{it}" for it in ("alice", "alice%2Fx", "alice%252Fx", "%23", "a%3Ab")
    ]


async def test_a_first_try_does_not_open_sova_to_the_broker(sova, broker, agent):
    await sova.serve(agent, config={"mqtt": {"url": broker.url, "org": ORG}, "callers": {}})
    await sova.node.site.mqtt.reached()
    await sova.node.site.mqtt.caught_up()
    async with Requester.at(broker, "anonymous", None) as keyless:
        assert problem(await keyless.ask("SendMessage", new())) == (-32041, "UNAUTHENTICATED")


async def test_a_pools_replies_name_the_agent(serve, hers, agent):
    await serve(pools={"night-shift": "agent"}, share_pools=False)
    agent.on["send"] = echo
    await hers.post("SendMessage", new(), agent="pool/night-shift")
    assert (gists(await hers.rest())[-1], hers.last.said) == ("completed", {"a2a-responder-agent-id": "agent"})


async def retained(broker, **options):
    """Each card's presence, by the agent's name."""
    async with broker.client(TOPICS.discovery_wildcard(), **options) as client:
        await client.stock.unsubscribe("nothing")
        cards = [await client.next() for _ in range(len(client.stock.messages))]
    cards = [it for it in cards if it.payload]  # One may be deleted just now.
    return {
        it.topic.value.rpartition("/")[2]: f"{it.said['a2a-status']} {it.said['a2a-status-source']}" for it in cards
    }


async def shows(broker, **cards):
    async def look():
        return await retained(broker) == cards

    await until(look)


async def test_only_public_and_named_agents_have_cards_and_they_follow_the_directory(serve, sova, broker, agent):
    others = {name: {"url": agent.url} for name in ("named", "hidden")}
    await serve(others, cards=["named"], settings={"visibility": "public"})
    await shows(broker, agent="online agent", named="online agent")
    async with broker.client(TOPICS.discovery("agent")) as client:
        payload = (await client.next()).payload
    assert stock.parse_card(payload)["supportedInterfaces"][0]["url"] == f"{broker.url}/{ORG}/sova/agent"
    assert agent.address.encode() not in payload
    await serve(others, cards=["named"])
    await shows(broker, named="online agent")
    await agent.stop()
    await sova.node.directory.get("named").probe()
    await shows(broker, named="offline agent")
    await agent.start()
    await sova.node.directory.get("named").probe()
    await shows(broker, named="online agent")
    await sova.node.drain()
    await sova.stop()
    await shows(broker, named="offline agent")
    await serve(others)
    await shows(broker)


async def test_every_card_goes_offline_when_sova_is_killed(tmp_path, broker, agent):
    agents = {name: {"url": agent.url, "visibility": "public"} for name in "ab"}
    sova = Sova(
        tmp_path, {"mqtt": {"url": broker.url, "org": ORG}, "agents": agents}, env={"SOVA_SEARCH_MODEL": "none"}
    )
    await asyncio.to_thread(sova.start)
    try:
        await shows(broker, a="online agent", b="online agent")
    finally:
        sova.kill()
    await shows(broker, a="offline lwt", b="offline lwt")


async def test_another_responder_in_the_unit_keeps_its_name(serve, broker, agent):
    async with running(StockResponder(broker, "agent", unit="sova").run()):
        await shows(broker, agent="online agent")
        await serve(caller="devices", cards=["*"])
        assert ("text", "Working.") in await stock_call(broker, stock.A2ARequest("hello", "r1"))
    assert not agent.turns


async def test_the_manuals_acl_lets_everyone_work_and_nobody_listen_in(tmp_path, sova, agent, alice):
    [acl] = re.findall(r"```acl\n(.*?)```", (ROOT / "docs/mqtt.md").read_text("utf-8"), re.DOTALL)
    with Mosquitto(tmp_path, users=["sova", "alice", "bob", "devices", "pump"], acl=acl) as broker:
        pump = StockResponder(broker, "pump", user="pump")
        mqtt = {"url": broker.url, "org": ORG, "username": "sova", "password": password_of("sova")}
        config = {"mqtt": mqtt | {"caller": "devices", "cards": ["agent"]}, "callers": CALLERS}
        async with running(pump.run()), broker.client("#", "$a2a/#", user="bob") as bob:
            await sova.serve(agent, config=config | {"agents": {"pump": pump.url}})
            await until(lambda: sova.node.directory.get("pump").availability == "up")
            await sova.node.site.mqtt.caught_up()
            agent.on["send"] = echo
            assert output(await alice.but(agent="pump").send("over HTTP")) == "over HTTP"
            assert ("artifact", "keyless") in await stock_call(broker, stock.A2ARequest("keyless", "1"), user="devices")
            async with Requester.at(broker, "alice", KEYS["alice"], user="alice") as hers:
                await bob.publish(hers.topic, b"forged")
                await bob.publish(TOPICS.discovery("agent"), b"forged", retain=True)
                await hers.post("SendMessage", new())
                assert gists(await hers.rest()) == ["task submitted", "+hello", "completed"]
            await bob.stock.unsubscribe("nothing")
            overheard = [await bob.next() for _ in range(len(bob.stock.messages))]
            assert {it.topic.value.split("/")[2] for it in overheard} == {"discovery"}
            assert b"forged" not in [it.payload for it in overheard]
