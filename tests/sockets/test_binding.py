"""A2A's WebSocket binding, served and called."""

import asyncio
import json

import aiohttp
import pytest

from sova.net import websocket
from sova.protocols.a2a.socket.answering import Answerer
from tests.calls.harness import KEYS, Refused, failure, gist, message, output, state, until
from tests.peers.scripted import echo
from tests.sockets.ends import BINDING, SocketAgent, open_socket, reasons


@pytest.fixture
async def client(served, sova, session):
    return await open_socket(session, f"{sova.url}/agents/agent")


@pytest.fixture
async def new_socket_agent():
    agents = []

    async def start(**options):
        agents.append(await SocketAgent(**options).start())
        return agents[-1]

    yield start
    for it in agents:
        await it.close()


async def test_the_card_lists_it_last_and_calls_share_the_socket_it_names(served, sova, session, alice, agent):
    async with alice.http("GET", "/.well-known/agent-card.json") as response:
        *_, interface = (await response.json())["supportedInterfaces"]
    assert interface["protocolBinding"] == BINDING
    lines = sova.node.site.telemetry.access_log = type("Log", (list,), {"write": list.append})()
    client = await open_socket(session, interface["url"])
    slow, first = await client.send("slow", "SendStreamingMessage"), await agent.receive()
    quick = await client.send("quick")
    (await agent.receive()).complete("quickly")
    answer = await client.hear()
    assert (answer["id"], output(answer["result"]["task"])) == (quick, "quickly")
    first.complete("at last")
    *events, end = [await client.hear() for _ in range(4)]
    assert [(it["id"], gist(it["result"])) for it in events] == [
        (slow, "task submitted"),
        (slow, "+at last"),
        (slow, "completed"),
    ]
    assert end == {"jsonrpc": "2.0", "method": "ws/StreamEnd", "params": {"id": slow}}
    await client.socket.close()
    await until(lambda: len(lines) == 3)
    assert [(it.operation, it.caller) for it in lines] == [(it, "key/alice") for it in ("send", "stream", "socket")]


async def test_cancelling_a_stream_or_hanging_up_leaves_the_task_at_work(client, agent, alice):
    name, turn = await client.send("long", "SendStreamingMessage"), (await agent.receive()).accept()
    task = (await client.hear())["result"]["task"]
    assert gist((await client.hear())["result"]) == "working"
    await client.say(method="ws/CancelStream", params={"id": name})
    assert (await client.hear())["params"] == {"id": name}
    turn.chunk("unseen")
    assert state((await client.call("GetTask", id=task["id"]))["result"]) == "working"
    await client.socket.close()
    turn.complete()
    assert output(await alice.sees(task, "completed")) == "unseen"


async def test_service_parameters_carry_extensions_and_cannot_change_the_caller(client, agent, alice, bob):
    given = {"A2A-Extensions": "urn:x", "authorization": f"Bearer {KEYS['bob']}", "sova-on-behalf-of": "carol"}
    await client.ask("SendMessage", given, message=message())
    turn = await agent.receive()
    turn.answer_headers["A2A-Extensions"] = turn.headers["A2A-Extensions"]
    turn.complete()
    answer = await client.hear()
    assert answer["serviceParams"] == {"a2a-extensions": "urn:x"}
    assert state(await alice.get(answer["result"]["task"])) == "completed"
    with pytest.raises(Refused, match="TASK_NOT_FOUND"):
        await bob.get(answer["result"]["task"])


async def test_a_bad_message_gets_its_error_and_the_socket_goes_on(client, agent, monkeypatch):
    get = {"jsonrpc": "2.0", "id": 7, "method": "GetTask", "params": {"id": "none"}}
    monkeypatch.setattr(Answerer, "max_in_flight", 2)
    busy = await client.send()
    await client.say(method="ws/Unknown")
    await client.say(method="ws/CancelStream", params={"id": [1]})
    for text, expected in (
        ("{", (None, -32700)),
        ("[]", (None, -32600)),
        (get | {"id": None}, (None, -32600)),
        (get | {"id": busy}, (None, -32600)),
        (get | {"method": "ws/Authenticate"}, (7, -32601)),
        (get | {"serviceParams": {"a": "1", "A": "2"}}, (7, -32600)),
        (get | {"serviceParams": {"a": 1}}, (7, -32600)),
        (get | {"serviceParams": {"a2a-version": "0.3"}}, (7, -32009)),
        (get, (7, -32001)),
    ):
        await client.socket.send_str(text if isinstance(text, str) else json.dumps(text))
        answer = await client.hear()
        assert (answer["id"], answer["error"]["code"]) == expected, text
    await client.send()
    refusal = await client.call("GetTask", id="none")
    assert (refusal["error"]["code"], reasons(refusal)[0]) == (-32000, "WS_TOO_MANY_IN_FLIGHT")


async def test_frames_that_cannot_be_read_close_the_socket_with_their_code(served, sova, session):
    text, binary = aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY
    for kind, data, code in ((binary, b"{}", 1003), (text, b'"\xff"', 1007), (text, b" " * (2**24 + 1), 1009)):
        client = await open_socket(session, f"{sova.url}/agents/agent")
        await client.socket.send_frame(data, kind)
        assert await client.hear() == code


async def test_a_handshake_is_refused_in_http(served, sova, session):
    for path, options, status in (
        ("agent", {"who": ""}, 401),
        ("agent", {"who": "mistyped"}, 401),
        ("absent", {}, 404),
        ("agent/tasks", {}, 404),
        ("agent/mcp", {}, 404),
        ("agent", {"protocol": "chat"}, 400),
        ("agent", {"headers": {"A2A-Version": "7.0"}}, 400),
        ("agent", {"headers": {"Origin": "https://elsewhere.example"}}, 403),
        ("agent", {"headers": {"Origin": "null"}}, 403),
    ):
        with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
            await open_socket(session, f"{sova.url}/agents/{path}", **options)
        assert refusal.value.status == status, (path, options)
    await open_socket(session, f"{sova.url}/agents/agent", headers={"Origin": sova.url})


async def test_revoking_the_key_fails_what_is_in_flight_and_closes_even_an_idle_socket(
    served, sova, session, agent, monkeypatch
):
    busy = await open_socket(session, f"{sova.url}/agents/agent")
    monkeypatch.setattr(websocket, "TICK", 0.2)
    idle = asyncio.ensure_future((await open_socket(session, f"{sova.url}/agents/agent")).hear())
    name, turn = await busy.send(), await agent.receive()
    await sova.serve(agent, config={"callers": {"bob": {"key": KEYS["bob"]}}})
    turn.complete("secret")
    answer = await busy.hear()
    assert (answer["id"], reasons(answer)[0]) == (name, "WS_CREDENTIALS_EXPIRED")
    assert (await busy.hear(), await idle) == (4001, 4001)


async def test_a_drain_closes_idle_sockets_and_lets_a_call_finish(client, sova, session, agent):
    idle = await open_socket(session, f"{sova.url}/agents/agent")
    name, turn = await client.send(), await agent.receive()
    draining = asyncio.ensure_future(sova.node.drain())
    assert await idle.hear() == 1001
    assert "about to close" in (await client.call("SendMessage", message=message()))["error"]["message"]
    turn.complete("done")
    answer = await client.hear()
    assert (answer["id"], output(answer["result"]["task"]), await client.hear()) == (name, "done", 1001)
    await draining


async def test_a_client_that_does_not_read_is_not_buffered_for_and_is_dropped(
    served, sova, session, agent, monkeypatch
):
    agent.on["send"] = echo
    client = await open_socket(session, f"{sova.url}/agents/agent")
    task = (await client.call("SendMessage", message=message("x" * 2**20)))["result"]["task"]
    [socket] = sova.node._server._sockets
    for _ in range(100):
        await client.ask("GetTask", id=task["id"])
    await until(lambda: socket.transport.get_write_buffer_size())
    await asyncio.sleep(0.05)
    assert socket.transport.get_write_buffer_size() < 3 * 2**20
    monkeypatch.setattr(websocket, "TICK", 0.02)
    socket._tick()
    await until(lambda: not sova.node._server._sockets)


async def test_an_agent_whose_card_offers_only_a_socket_is_called_over_one(sova, alice, bob, new_socket_agent):
    agent = await new_socket_agent()
    await sova.serve(agent, auth={"bearer": "agents-own"})
    first = alice.stream("one")
    end = await agent.accept()
    one = await end.hear()
    second, two = bob.send("two"), await end.hear()
    [headers] = agent.handshakes
    assert (headers["Authorization"], headers["A2A-Version"]) == ("Bearer agents-own", "1.0")
    assert "Sova-Identity" not in headers
    assert one["serviceParams"]["sova-identity"] != two["serviceParams"]["sova-identity"]
    assert (one["method"], one["params"]["tenant"]) == ("SendStreamingMessage", "ward")
    await end.complete(two, "for bob", "t2")
    assert output(await second) == "for bob"
    assert await end.hear() == {"jsonrpc": "2.0", "method": "ws/CancelStream", "params": {"id": two["id"]}}

    task = {"id": "t1", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}
    await end.say(id=one["id"], result={"task": task})
    stream = await first
    await end.socket.close()
    end = await agent.accept()
    again = await end.hear()
    assert again["method"] == "SubscribeToTask"
    await end.complete(again, "for alice")
    assert (await stream.rest())[-2:] == ["+for alice", "completed"]


async def test_a_socket_url_needs_no_card_and_says_how_far_each_call_got(sova, alice, new_socket_agent):
    agent = await new_socket_agent(has_card=False)
    await sova.serve(urls=[agent.socket_url])
    await agent.accept()  # The probe's.

    large = alice.send("x" * 2**21)
    await (await agent.accept()).hear()  # On a socket of its own, which the agent closes.
    with pytest.raises(Refused, match="TOO_LARGE"):
        await large

    sending, end = alice.send(), await agent.accept()
    busy = {"code": -32000, "message": "no", "data": [{"reason": "WS_RATE_LIMITED", "domain": "a2a-protocol.org"}]}
    await end.say(id=(await end.hear())["id"], error=busy)
    await end.complete(await end.hear(), "second try")
    assert output(await sending) == "second try"

    sending = alice.send()
    while (await end.hear()).get("method") != "SendStreamingMessage":
        pass
    await end.socket.close()
    assert failure(await sending) == "OUTCOME_UNKNOWN"


async def test_a_socket_that_a_card_names_on_another_host_passes_the_egress_policy(sova, alice, new_socket_agent):
    agent, other = await new_socket_agent(), await new_socket_agent()
    agent.card["supportedInterfaces"][0]["url"] = f"ws://inside.example:{other.port}/ws"
    sova.resolver.names["inside.example"] = "127.0.0.1"
    await sova.serve(urls=None, description=agent.card, config={"egress": {}})
    with pytest.raises(Refused, match=r"egress\.allow"):
        await alice.send()
    assert other.handshakes == []
