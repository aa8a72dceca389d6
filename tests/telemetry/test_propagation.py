"""The context crosses every protocol, in both directions: one node calls a function on another, which reports it."""

import json
from functools import partial

import grpc
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc

from sova import AsyncClient
from sova.connector import Connector
from sova.model.ids import new_id
from sova.model.trace import position_in
from tests.calls.harness import KEYS, Gateway, message, output, until
from tests.peers.mosquitto import Mosquitto
from tests.peers.processes import free_port_pair
from tests.telemetry.context import B3, B3_MULTI, PARENT, TRACE, W3C, ancestry
from tests.topics import harness as topics

FUNCTIONS = '''
import json

import sova


@sova.agent
async def witness(text: str, ctx: sova.Context):
    """Says which trace it is in."""
    return json.dumps(ctx.trace)


@sova.agent
def crier(text: str, ctx: sova.Context):
    """Publishes."""
    return ctx.publish_blocking("news", text)


@sova.agent
def clerk(text: str, ctx: sova.Context):
    """Asks first, and then calls onward."""
    return sova.Client().call("witness", ctx.ask_blocking("What?")).text
'''
BEARER = {"Authorization": f"Bearer {KEYS['alice']}"}
WITNESS = "invoke_agent witness"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    (file := tmp_path_factory.mktemp("functions") / "traced.py").write_text(FUNCTIONS)
    plain = {it: {"python": f"{file}:{it}"} for it in ("witness", "crier")}
    return plain | {"clerk": {"python": f"{file}:clerk", "may_call": ["witness"]}}


@pytest.fixture
def traced(traced):
    return partial(traced, tracing={"propagate": ["b3"]})


@pytest.fixture
async def far(tmp_path, collector, functions, agent):
    """Starts the node that has the functions. It traces only what it is asked to."""
    gateway = Gateway(tmp_path / "far")

    async def start(**config):
        tracing = {"url": collector.url, "sample": 0, "service": "far", "propagate": ["b3"]}
        await gateway.serve(agent, config={"agents": functions, "tracing": tracing, **config})
        return gateway

    yield start
    await gateway.stop()


async def reaches_the_function(collector, said):
    """The names of the spans from the caller's down to the one that the function was told of."""
    found = position_in(json.loads(said.partition("\n")[0]))
    assert found.trace_id == TRACE

    def whole():
        spans = collector.spans
        names, root = next((ancestry(it, spans) for it in spans if it.id == found.span_id), ([], ""))
        return root == PARENT and names

    return await until(whole)


async def crossings(collector, alice, parts=({"text": "hello"},)):
    """The path of a call to `there` in each format. The nodes add `b3`, so the others cross only as the caller's."""
    paths = []
    for context in W3C, B3, B3_MULTI:
        task = await alice.but(context, agent="there").send(message(parts=list(parts)))
        part = task["artifacts"][0]["parts"][0]
        said = part.get("data", part)["text"]
        assert json.loads(said.partition("\n")[0]).keys() == context.keys() | B3.keys()
        paths.append(await reaches_the_function(collector, said))
    return paths


def card(url, binding, **more):
    ways = [{"url": url, "protocolBinding": binding, "protocolVersion": "1.0", **more}]
    return {"name": "W", "skills": [], "capabilities": {}, "supportedInterfaces": ways}


WAYS = {
    "a2a send": lambda at: {"url": at, "description": card(at, "JSONRPC")},
    "a2a send, as REST": lambda at: {"url": at, "description": card(at, "HTTP+JSON")},
    "a2a stream, on a socket": lambda at: {"url": at.replace("http", "ws", 1)},
    "tools/call witness": lambda at: {"url": f"{at}/mcp", "protocol": "mcp"},
    "tools/call witness, in a session": lambda at: {
        "url": f"{at}/mcp",
        "protocol": "mcp",
        "options": {"handshake": True},
    },
    "openai chat": lambda at: {
        "url": at.replace("agents/witness", "v1"),
        "protocol": "openai",
        "options": {"model": "witness"},
    },
    "agui run": lambda at: {"url": f"{at}/agui", "protocol": "agui"},
    "acp run": lambda at: {"url": f"{at}/acp", "protocol": "acp"},
    "aconp run": lambda at: {"url": f"{at}/aconp", "protocol": "aconp"},
    "agora query": lambda at: {"url": f"{at}/agora", "protocol": "agora"},
    "anp call": lambda at: {"url": f"{at}/anp", "protocol": "anp"},
}


@pytest.mark.parametrize("way", WAYS)
async def test_over_http(traced, collector, far, agent, alice, way):
    there = WAYS[way](f"{(await far()).url}/agents/witness") | {"auth": {"bearer": KEYS["alice"]}}
    await traced(agent, config={"agents": {"there": there}})
    attempt = "tools/call witness" if way.startswith("tools") else "deliver"
    data = {"tools/call": {"message": "hello"}, "anp": {"skill": "talk", "arguments": {"text": "hello"}}}.get(
        way.split()[0]
    )
    for names in await crossings(collector, alice, [{"data": data} if data else {"text": "hello"}]):
        assert names == ["a2a send", "invoke_agent there", attempt, way.partition(",")[0], WITNESS, "deliver"]


async def test_over_grpc(traced, collector, far, agent, alice):
    address = f"127.0.0.1:{free_port_pair()}"
    url = (await far(grpc=address)).url
    there = {"url": url, "description": card(address, "GRPC", tenant="witness"), "auth": {"bearer": KEYS["alice"]}}
    await traced(agent, config={"agents": {"there": there}})
    assert {it[3] for it in await crossings(collector, alice)} == {"a2a/grpc send"}

    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        said = a2a_pb2.Message(message_id="m", role=a2a_pb2.ROLE_USER, parts=[a2a_pb2.Part(text="hello")])
        metadata = [("authorization", BEARER["Authorization"]), *B3.items()]
        stub = a2a_pb2_grpc.A2AServiceStub(channel)
        answer = await stub.SendMessage(a2a_pb2.SendMessageRequest(tenant="witness", message=said), metadata=metadata)
    assert (await reaches_the_function(collector, answer.task.artifacts[0].parts[0].text))[0] == "a2a/grpc send"


async def test_over_mqtt(traced, collector, far, broker, agent, alice, sova):
    await far(mqtt={"url": broker.url, "org": "acme", "unit": "far", "cards": ["witness"]})
    there = {
        "url": f"{broker.url}/acme/far/witness",
        "auth": {"bearer": KEYS["alice"]},
        "options": {"requester": "alice"},
    }
    await traced(agent, config={"agents": {"there": there}})
    await until(lambda: sova.node.directory.get("there").availability == "up")
    assert all(it[3].startswith("mqtt ") for it in await crossings(collector, alice))


async def test_over_coap(traced, collector, far, agent, alice):
    address = f"127.0.0.1:{free_port_pair()}"
    await far(coap={"listen": address, "unprotected": "alice"})
    there = {"url": f"coap://{address}/agents/witness", "options": {"binding": "tasks"}}
    await traced(agent, config={"agents": {"there": there}})
    assert {it[3] for it in await crossings(collector, alice)} == {"coap send"}


@pytest.mark.parametrize("form", ["http", "lmos"])
async def test_to_a_thing(traced, collector, far, agent, alice, form):
    url = f"{(await far()).url}/agents/witness/wot"
    there = {"url": url, "protocol": "wot", "auth": {"bearer": KEYS["alice"]}, "options": {"forms": [form]}}
    await traced(agent, config={"agents": {"there": there}})
    asked = message(parts=[{"data": {"skill": "talk", "arguments": {"input": {"text": "hello"}}}}])
    for context in W3C, B3, B3_MULTI:
        await alice.but(context, agent="there").send(asked | {"messageId": new_id()})
    turns = await collector.gets(WITNESS, 3)
    await until(lambda: all(ancestry(it, collector.spans)[1] == PARENT for it in turns))
    assert [ancestry(it, collector.spans)[0][2:] for it in turns] == [["deliver", "wot invokeaction", WITNESS]] * 3


async def test_through_a_connector_that_does_not_trace(traced, collector, functions, sova, agent, alice, tmp_path):
    await traced(agent, config={"agents": {"there": {"dial_in": "bob"}}})
    connector = Connector(functions["witness"], sova.url, KEYS["bob"], name="there", folder=tmp_path / "connector")
    async with connector:
        await connector.connected()
        assert await crossings(collector, alice) == [["a2a send", "invoke_agent there", "deliver"]] * 3


async def test_a_functions_onward_call_hangs_from_the_turn_that_makes_it(
    traced, collector, functions, sova, agent, alice, monkeypatch
):
    await traced(agent, config={"agents": functions})
    monkeypatch.setenv("SOVA_DATA", str(sova.home.path))  # As `sova serve` tells the client where it is.
    task = await alice.but(agent="clerk").send()
    names = await reaches_the_function(collector, output(await alice.but(W3C, agent="clerk").send(task=task)))
    assert (names[:3], names[-2]) == (["a2a send", "invoke_agent clerk", "deliver"], WITNESS)


async def test_each_request_on_a_socket_has_its_own_context(collector, far, session):
    url, headers = f"{(await far()).url}/agents/witness", BEARER | {"A2A-Version": "1.0"}
    async with session.ws_connect(url, protocols=["a2a.v1"], headers=headers) as socket:
        for number, context in enumerate([W3C, B3, {}]):
            call = {"jsonrpc": "2.0", "id": number, "method": "SendMessage", "params": {"message": message()}}
            await socket.send_json(call | {"serviceParams": context})
        answers = {it["id"]: output(it["result"]["task"]) for it in [await socket.receive_json() for _ in range(3)]}
    for number in 0, 1:
        assert await reaches_the_function(collector, answers[number]) == ["a2a send", WITNESS, "deliver"]
    assert answers[2] == "{}"


async def test_an_lmos_message_bears_its_context_in_fields(collector, far, session):
    url = f"{(await far()).url}/agents/witness/wot"
    async with session.ws_connect(url, protocols=["lmosprotocol"], headers=BEARER) as socket:
        asked = {"thingId": url, "messageId": new_id(), "messageType": "invokeAction", "action": "talk"}
        await socket.send_json(asked | {"input": {"text": "hello"}} | W3C)
        while (answer := await socket.receive_json())["status"] == "pending":
            pass
    assert (await reaches_the_function(collector, answer["output"]["text"]))[0] == "wot invokeaction"


async def test_mcp_goes_by_meta_links_the_headers_and_traces_what_it_relays(
    traced, collector, far, agent, sova, session
):
    there = {"url": f"{(await far()).url}/agents/witness/mcp", "protocol": "mcp", "auth": {"bearer": KEYS["alice"]}}
    await traced(agent, config={"agents": {"there": there}})
    headers = BEARER | {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "MCP-Protocol-Version": "2025-11-25"}
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": W3C}}
    async with session.post(f"{sova.url}/agents/there/mcp", json=listing, headers=headers) as response:
        assert (await response.json())["result"]["tools"][0]["name"] == "witness"
    outer, relay, inner = sorted(await collector.gets("tools/list", 3), key=lambda it: it.began)
    assert [it.kind for it in (outer, relay, inner)] == ["SERVER", "CLIENT", "SERVER"]
    assert ancestry(inner, collector.spans) == (["tools/list"] * 3, PARENT)
    assert (outer.links, inner.links) == (["1" * 32], [])
    assert outer.attributes.items() >= {"mcp.method.name": "tools/list", "mcp.protocol.version": "2025-11-25"}.items()
    assert "gen_ai.operation.name" not in outer.attributes


async def test_mcp_spans_name_only_tools_that_exist_and_fail_as_the_conventions_say(
    traced, collector, far, agent, sova, session
):
    there = {"url": f"{(await far()).url}/agents/witness/mcp", "protocol": "mcp", "auth": {"bearer": KEYS["alice"]}}
    await traced(agent, config={"agents": {"there": there}})
    for number, name in enumerate(["witness", "made-up"]):
        call = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": name, "_meta": W3C}}
        async with session.post(f"{sova.url}/agents/there/mcp", json=call, headers=BEARER) as response:
            await response.read()
    served, sent, _ = sorted(await collector.gets("tools/call witness", 3), key=lambda it: it.began)
    expected = {"gen_ai.tool.name": "witness", "gen_ai.operation.name": "execute_tool", "error.type": "tool_error"}
    for span in served, sent:  # It was given no message.
        assert (span.failed, span.attributes.items() >= expected.items()) == (True, True)
    assert (served.attributes["jsonrpc.request.id"], sent.attributes["mcp.protocol.version"]) == ("0", "2025-03-26")
    unknown = await until(lambda: [it for it in collector.named("tools/call") if it.parent == PARENT])
    assert [(it.failed, it.attributes["rpc.status_code"]) for it in unknown] == [(False, "-32602")]
    assert b"made-up" not in b"".join(collector.bodies)


async def test_an_event_bears_its_context_over_a_restart_to_every_kind_of_subscriber(
    collector, sova, agent, session, broker
):
    crossing = {"topics": "jobs/#", "caller": "bob"}
    bridge = {"take": {"all": crossing | {"topics": "jobs/in"}}, "give": {"all": crossing}}
    config = {"subscribers": {"work": {"agent": "agent", **crossing}}, "mqtt": bridge}
    await topics.serve(sova, agent, mqtt=broker.url, topics=config, tracing={"url": collector.url, "sample": 0})
    await sova.node._protocols["topics"]._bridge._tidy()
    async with broker.client("jobs/out") as device:
        await topics.Party(sova, session, "alice").publish("jobs/out", headers=W3C)
        given = await device.next()
        (await agent.receive()).complete()
        await device.publish("jobs/in", b"hello", properties=B3)
        (await agent.receive()).complete()
    turns, published = await collector.gets("invoke_agent agent", 2), await collector.gets("topics publish", 2)
    assert [it.parent for it in turns] == [it.id for it in published]
    assert [it.parent for it in published] == [PARENT] * 2
    expected = W3C | {"traceparent": f"00-{TRACE}-{published[0].id}-01"}
    assert given.said.items() >= expected.items()
    await sova.restart()
    async with AsyncClient(sova.url, key=KEYS["bob"]) as client, client.subscribe("jobs/#", after="oldest") as events:
        assert (await anext(events)).trace == expected


async def test_a_functions_event_is_in_the_trace_of_its_turn(traced, collector, functions, sova, agent, alice, session):
    await traced(agent, config={"agents": functions})
    await alice.but(B3, agent="crier").send()
    [event] = await topics.Party(sova, session, "alice").read("agents/crier/news")
    assert event["trace"] == {"b3": f"{TRACE}-{(await collector.one('deliver')).id}-1"}
