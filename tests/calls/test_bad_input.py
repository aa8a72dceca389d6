"""Bad input gets its binding's proper error, and reaches no agent."""

import asyncio
import json

import grpc
import pytest
from a2a.types import a2a_pb2
from google.protobuf.json_format import ParseDict

from tests.calls.harness import message, output, state
from tests.peers.scripted import PATIENCE, echo

LIMIT = 16 * 2**20
BAD_MESSAGES = [
    None,
    "hello",
    message(parts=[]),
    message(parts=[{}]),
    message(parts=[{"text": "a", "data": {}}]),
    message(parts=[{"text": 1}]),
    message(parts=[{"raw": "not base64!"}]),
    message(role="ROLE_KING"),
    message(messageId=""),
    message(messageId="x" * 513),
    message(contextId="a\0b"),
    message(referenceTaskIds=["t"] * 101),
]


def rpc(method="SendMessage", **params):
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.fixture(autouse=True)
async def agent_hears_nothing_bad(sova, agent, alice):
    agent.on["send"] = echo
    await sova.serve(agent, config={"grpc": "127.0.0.1:0"})
    yield
    assert output(await alice.send()) == "hello"
    assert {turn.text for turn in agent.turns} == {"hello"}
    assert (await alice.call("ListTasks"))["totalSize"] == len(agent.turns)  # A page ends early at 16 MiB.


async def error(caller, path, body, method="POST"):
    async with caller.http(method, path, data=body and body.encode(errors="surrogateescape")) as response:
        return response.status, (await response.json())["error"]


async def test_json_rpc(agent, alice):
    cases = [
        ('{"jsonrpc": ', -32700),
        ('{"a": "\udcff"}', -32700),
        ('{"a": NaN}', -32700),
        ("[]", -32600),
        ('{"id": 1, "method": "GetTask"}', -32600),
        ('{"jsonrpc": "2.0", "id": {}, "method": "GetTask"}', -32600),
        (rpc(message=message(metadata={"a": nested(125)})), -32600),
        ("[" * 100_000, -32600),
        (rpc("Dance"), -32601),
        (rpc("GetTask"), -32602),
        ('{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": [1]}', -32602),
        *((rpc(method, message=bad), -32602) for bad in BAD_MESSAGES for method in ("SendMessage", "message/stream")),
    ]
    for body, code in cases:
        status, found = await error(alice, "", body)
        assert (status, found["code"]) == (200, code), body[:200]
    assert (await error(alice.but({"A2A-Version": "99.0"}), "", rpc(message=message())))[1]["code"] == -32009
    assert (await error(alice.but(agent="nobody"), "", rpc(message=message())))[0] == 404
    assert agent.requests == []


@pytest.mark.parametrize("prefix", ["", "/v1"])
async def test_http_json(agent, alice, prefix):
    good = json.dumps({"message": message()})
    cases = [
        (alice, "/message:send", "{", 400, "JSON_PARSE_ERROR"),
        (alice, "/message:send", "[]", 400, "INVALID_REQUEST"),
        (alice, "/message:send", json.dumps({"metadata": nested(128)}), 400, "INVALID_REQUEST"),
        (alice, "/message:stream", "{}", 400, "INVALID_PARAMS"),
        (alice, "/message:send", "<xml/>", 415, "CONTENT_TYPE_NOT_SUPPORTED"),
        (alice, "/message:dance", good, 404, "METHOD_NOT_FOUND"),
        (alice, "/tasks/%00:cancel", None, 400, "INVALID_PARAMS"),
        (alice.but({"A2A-Version": "99.0"}), "/message:send", good, 400, "VERSION_NOT_SUPPORTED"),
    ]
    for caller, path, body, *expected in cases:
        status, found = await error(caller, prefix + path, body)
        assert [status, found["details"][0]["reason"]] == expected, (path, body)
    assert agent.requests == []


async def test_nesting_up_to_the_limit_is_carried(agent, alice):
    agent.on["send"] = lambda turn: turn.reply("deep")
    await alice.send(metadata={"a": nested(124)})
    assert agent.turns[0].message["metadata"] == {"a": nested(124)}
    agent.on["send"] = echo


async def test_a_body_up_to_the_limit_is_carried(alice):
    task = await alice.send(parts=[{"text": "hello"}, {"text": "x" * (LIMIT - 1000)}])
    assert state(task) == "completed"


@pytest.mark.parametrize("path", ["", "/message:send"])
@pytest.mark.parametrize("declared", [True, False])
async def test_a_body_over_the_limit_is_refused_before_it_ends(sova, alice, path, declared):
    listen = sova.node.site.listen
    reader, writer = await asyncio.open_connection(listen.host, listen.port)
    framing = f"Content-Length: {LIMIT + 1}" if declared else "Transfer-Encoding: chunked"
    head = f"POST /agents/agent{path} HTTP/1.1\r\nHost: sova\r\nAuthorization: {alice.headers['Authorization']}"
    writer.write(f"{head}\r\n{framing}\r\n\r\n".encode())
    if not declared:
        writer.write(b"%x\r\n%b\r\n" % (LIMIT + 1, b" " * (LIMIT + 1)))
    async with asyncio.timeout(PATIENCE):
        assert (await reader.readuntil(b"TOO_LARGE")).startswith(b"HTTP/1.1 413")
    writer.close()


async def test_grpc(sova, agent, alice):
    def request(**fields):
        return ParseDict({"message": message(**fields)}, a2a_pb2.SendMessageRequest()).SerializeToString()

    def within(number, inner):
        size, length = len(inner), b""
        while size > 127:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + inner

    value = b""
    for _ in range(200):  # A Value that is a list of one Value. No protobuf library will write this.
        value = within(6, within(1, value))
    fields = a2a_pb2.SendMessageRequest.DESCRIPTOR.fields_by_name
    deep = request() + within(fields["metadata"].number, within(1, within(1, b"a") + within(2, value)))

    key, code = ("authorization", alice.headers["Authorization"]), grpc.StatusCode
    cases = [
        ("SendMessage", b"\xff\xff", [key], code.INVALID_ARGUMENT),
        ("SendMessage", b"", [key], code.INVALID_ARGUMENT),
        ("SendMessage", request(parts=[]), [key], code.INVALID_ARGUMENT),
        ("SendStreamingMessage", request(parts=[{}]), [key], code.INVALID_ARGUMENT),
        ("SendMessage", deep, [key], code.INVALID_ARGUMENT),
        ("SendMessage", request(parts=[{"text": "x" * LIMIT}]), [key], code.RESOURCE_EXHAUSTED),
        ("Dance", b"", [key], code.UNIMPLEMENTED),
        ("SendMessage", request(), [key, ("a2a-version", "99.0")], code.UNIMPLEMENTED),
        ("SendMessage", request(), [key, ("sova-agent", "nobody")], code.NOT_FOUND),
        ("SendMessage", request(), [], code.UNAUTHENTICATED),
    ]
    async with grpc.aio.insecure_channel(str(sova.node.site.grpc)) as channel:
        for method, data, metadata, expected in cases:
            with pytest.raises(grpc.aio.AioRpcError) as refusal:
                await channel.unary_unary(f"/lf.a2a.v1.A2AService/{method}")(data, metadata=metadata, timeout=PATIENCE)
            assert refusal.value.code() is expected, (method, data[:100])
    assert agent.requests == []
