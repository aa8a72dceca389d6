"""Valid requests and answers of each protocol, with one value changed. Sova may refuse them, and must not break."""

import asyncio
import copy
import json
import logging
from uuid import uuid4

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.calls.harness import KEYS, Gateway, message
from tests.peers.scripted import PATIENCE, Server

EXAMPLES = 100
ID = "018f6f4e-0000-7000-8000-000000000000"
META = "io.modelcontextprotocol/"
ENVELOPE = {f"{META}protocolVersion": "2026-07-28", f"{META}clientCapabilities": {"elicitation": {}}}
PNG = "data:image/png;base64,AAAA"


def rpc(method, /, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def event(kind, **fields):
    return {"type": kind, **fields}


CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": [{"type": "text", "text": f"Hi\n\n[//]: # (sova:{ID}:1)"}]},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Hello"},
                {"type": "image_url", "image_url": {"url": PNG}},
                {"type": "file", "file": {"file_data": "AAAA", "filename": "a"}},
            ],
        },
    ],
    "metadata": {"context_id": "", "other": 1},
    "response_format": {"type": "text"},
    "stream": True,
}
RUN = {
    "threadId": "t",
    "runId": "r",
    "messages": [
        {"id": "a", "role": "assistant", "content": "Hi"},
        {"id": "b", "role": "user", "content": [{"type": "image", "source": {"type": "url", "value": PNG}}]},
    ],
    "state": {"a": 1},
    "context": [{"description": "d", "value": "v"}],
    "resume": [{"interruptId": f"{ID}:1:own", "status": "cancelled"}],
}
PART = {"content_type": "application/json", "content": "{}", "metadata": {"kind": "citation"}, "sova_metadata": {}}
ARGUMENTS = {"message": "Hello", "skill": "", "data": {"a": 1}, "files": [{"base64": "AAAA"}], "format": "toon"}
NEGOTIATION = {"intent": {"name": "act"}, "callerCapabilities": {"supportedContentTypes": ["application/json"]}}
REQUESTS = [
    ("", rpc("SendMessage", message=message(), metadata={"mcp": {"client": {}, "params": {"_meta": {}}}})),
    ("", rpc("SendMessage", message=message(), metadata={"openai": CHAT, "agui": RUN})),
    ("", rpc("SendMessage", message=message(metadata={"aconp": {"config": {"configurable": {}}}, "agora": {}}))),
    ("/openai/chat/completions", CHAT),
    ("/openai/chat/completions", {"messages": [{"role": "user", "content": "Hello"}]}),
    ("/agui", RUN),
    ("/agui", {"threadId": "t", "runId": "r", "messages": [{"id": "a", "role": "user", "content": "Hello"}]}),
    ("/acp/runs", {"agent_name": "", "input": [{"role": "user", "parts": [PART]}], "session": {"id": ID}}),
    ("/acp/runs", {"agent_name": "", "input": [{"parts": [{"content": "Hello"}]}], "mode": "stream"}),
    ("/aconp/runs/stream", {"input": {"text": "Hello"}, "config": {"a": 1}, "stream_mode": ["values", "custom"]}),
    ("/aconp/runs/wait", {"input": {"text": "Hello", "files": [{"bytes": "AAAA"}]}, "metadata": {"a": 1}}),
    ("/aconp/runs/search", {"metadata": {"a": 1}, "status": "success", "limit": 1, "offset": 0}),
    ("/aconp/threads/search", {"values": {"text": "Hello"}, "limit": 1}),
    ("/agora", {"body": "Hello", "protocolHash": None, "protocolSources": ["data:,a"], "multiround": True}),
    ("/anp", rpc("sova.start", method="talk", params={"text": "Hello", "taskId": ""})),
    ("/anp", rpc("talk", text="Hello", contextId="")),
    ("/anp", rpc("anp.negotiate", meta={"profile": "anp.meta.negotiation.v1"}, body=NEGOTIATION)),
    ("/mcp", rpc("initialize", protocolVersion="2025-03-26", capabilities={"extensions": {}}, clientInfo={})),
    ("/mcp", rpc("tools/call", name="NAME", arguments=ARGUMENTS, _meta={"progressToken": 1})),
    ("/mcp", rpc("tools/call", name="NAME", arguments={"message": "Hello"}, _meta=ENVELOPE, inputResponses={})),
    ("/mcp", rpc("resources/read", uri="NAME", _meta=ENVELOPE)),
    ("/mcp", rpc("tools/list", cursor="")),
]

CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{"}}
CHUNK = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Hi", "tool_calls": [CALL]}}]}
FORM = {"properties": {"a": {"type": "integer", "enum": [1]}}, "required": ["a"]}
ASKING = {"q": {"method": "elicitation/create", "params": {"message": "Which?", "requestedSchema": FORM}}}
BLOCKS = [{"type": "text", "text": "Hi"}, {"type": "resource", "resource": {"uri": "a:b", "blob": "AAAA"}}]
TOOL = {"name": "mcp", "inputSchema": {"properties": {"message": {"type": "string", "x-mcp-header": "m"}}}}
ACP_RUN = {"run_id": ID, "status": "completed", "session_id": ID, "output": [{"parts": [PART]}]}
ACONP_RUN = {"run_id": ID, "status": "success"}
SPECS = {"capabilities": {"streaming": {"values": True}}, "input": {"type": "object"}, "output": {"type": "object"}}
ANSWERS = {  # A list is a stream.
    "openai": [[CHUNK, {"choices": [{"delta": {"refusal": ""}, "finish_reason": "stop"}], "usage": {"a": 1}}]],
    "agui": [
        [
            event("RUN_STARTED"),
            event("MESSAGES_SNAPSHOT", messages=[{"id": "m", "role": "assistant", "content": "", "toolCalls": []}]),
            event("TEXT_MESSAGE_CHUNK", messageId="m", delta="Hi"),
            event("TOOL_CALL_START", toolCallId="c", toolCallName="f", parentMessageId="m"),
            event(
                "STATE_DELTA", delta=[{"op": "add", "path": "/a", "value": [1]}, {"op": "copy", "from": "", "path": ""}]
            ),
            event("CUSTOM", name="sova.part", value={"raw": "AAAA"}),
            event("RUN_FINISHED", result=1, outcome={"type": "success", "pendingToolCallIds": ["c"]}),
        ],
        [event("RUN_FINISHED", outcome={"type": "interrupt", "interrupts": [{"id": "i", "responseSchema": {}}]})],
        [event("SUBAGENT_FINISHED", outcome={"interruptIds": ["i"]}), event("RUN_ERROR", message="No", code="NO")],
    ],
    "mcp": [
        {"result": {"content": BLOCKS, "structuredContent": {"a": 1}, "isError": False, "_meta": {"a": 1}}},
        {"result": {"content": BLOCKS, "isError": True, "tools": [TOOL]}},
        {"result": {"resultType": "input_required", "inputRequests": ASKING, "requestState": "s"}},
        [{"method": "notifications/progress", "params": {"progress": 1}}, {"error": {"code": 1, "data": {"a": 1}}}],
    ],
    "acp": [
        [
            event("run.created", run=ACP_RUN | {"status": "created", "output": []}),
            event("message.part", part=PART),
            event("generic", generic={"a": 1}),
            event("message.completed", message={"parts": [PART]}),
            event("run.completed", run=ACP_RUN),
        ],
        ACP_RUN | {"status": "awaiting", "await_request": {"type": "message", "message": {"parts": [PART]}}},
    ],
    "aconp": [
        {"run": ACONP_RUN, "output": event("result", values={"a": 1}, messages=[{"role": "ai", "content": BLOCKS}])},
        {"run": ACONP_RUN | {"status": "interrupted"}, "output": event("interrupt", interrupt={"a": {"b": 1}})},
    ],
    "agora": [{"status": "success", "body": "Hi", "conversationId": "c", "message": "No"}],
}
FIXED = {
    "GET /openai/v1/models": {"data": [{"id": "model"}]},
    "GET /acp/agents/it": {"name": "it", "description": "It"},
    f"GET /acp/runs/{ID}": ACP_RUN,
    f"GET /aconp/agents/{ID}/descriptor": {"metadata": {"ref": {"name": "it"}, "description": "It"}, "specs": SPECS},
    "POST /aconp/runs": ACONP_RUN,
    "GET /agora/.wellknown": {},
}
PATHS = {"acp": "/agents/it", "aconp": f"/agents/{ID}"}
GREETING = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}, "resources": {}}, "tools": [TOOL]}


class Agents(Server):
    """One of each protocol, which all give `answer`."""

    answer = None

    async def _handle(self, request):
        body = json.loads(await request.content.read() or "{}")
        answer = FIXED.get(f"{request.method} {request.path}", self.answer)
        if request.path == "/mcp" and not request.headers.get("Mcp-Name"):
            answer = {"result": GREETING} if body["method"] != "initialize" else {"error": {}}
        elif request.path == "/mcp" and "requestState" in body["params"]:  # Or it would be asked again for ever.
            answer = ANSWERS["mcp"][0]
        if type(answer) is not list:
            return web.json_response(answer)
        end = ["[DONE]"] if request.path.startswith("/openai") else []
        lines = (f"data: {it}\n\n" for it in (*map(json.dumps, answer), *end))
        return web.Response(text="".join(lines), content_type="text/event-stream")


class Bench(logging.Handler):
    def __init__(self, folder):
        super().__init__(logging.ERROR)
        self.sova, self.faults = Gateway(folder), []

    def emit(self, record):
        self.faults.append(self.format(record))

    async def start(self):
        self.agents, self.http = await Agents().start(), aiohttp.ClientSession()
        urls = {name: f"{self.agents.url.rstrip('/')}/{name}{PATHS.get(name, '')}" for name in ANSWERS}
        await self.sova.serve(config={"agents": {name: {"url": it, "protocol": name} for name, it in urls.items()}})

    async def stop(self):
        await self.http.close()
        await self.sova.stop()
        await self.agents.close()

    async def call(self, name, path, request, answer):
        self.agents.answer, text = answer, json.dumps(request).replace("NAME", name)
        text = text.replace('"t"', f'"{uuid4()}"').replace('"messageId": "', f'"messageId": "{uuid4()}')
        headers = {"Authorization": f"Bearer {KEYS['alice']}", "Accept": "application/json, text/event-stream"}
        if ENVELOPE.keys() & text.split('"'):
            method = "resources/read" if "resources/read" in text else "tools/call"
            headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Mcp-Name": name}
        url = f"{self.sova.url}/agents/{name}{path}"
        async with asyncio.timeout(PATIENCE), self.http.post(url, data=text, headers=headers) as response:
            return await response.text()


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("mutations"))

    def call(*about):
        bench.faults.clear()
        told = runner.run(bench.call(*about))
        assert bench.faults == []
        assert "INTERNAL_ERROR" not in told
        return told

    with asyncio.Runner() as runner:
        runner.run(bench.start())
        logging.getLogger("sova").addHandler(bench)
        yield call
        logging.getLogger("sova").removeHandler(bench)
        runner.run(bench.stop())


def places(value):
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from places(value[key])


ODD = st.sampled_from([None, True, 0, -1, 2**70, 1.5, "", " ", "\0", "\ud800", "é" * 300, [], [None], [[]], [{}], {}])


@st.composite
def mutated(draw, value):
    [value] = holder = [copy.deepcopy(value)]
    spots = list(places(holder))
    parent, key = draw(st.sampled_from(spots))
    if parent is not holder and draw(st.integers(0, 5)) == 0:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(draw(ODD | st.text(max_size=5) | st.sampled_from([it[at] for it, at in spots])))
    return holder[0]


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answers_are_valid_as_they_stand(call, name):
    assert "TASK_STATE_COMPLETED" in call(name, "", rpc("SendMessage", message=message()), ANSWERS[name][0])


@settings(max_examples=EXAMPLES, deadline=None)
@given(st.sampled_from(list(ANSWERS)), st.sampled_from(REQUESTS), st.data())
def test_a_callers_mistake(call, name, request_to, data):
    call(name, request_to[0], data.draw(mutated(request_to[1])), ANSWERS[name][0])


@settings(max_examples=EXAMPLES, deadline=None)
@given(st.sampled_from(list(ANSWERS)), st.sampled_from(REQUESTS), st.data())
def test_an_agents_mistake(call, name, request_to, data):
    call(name, *request_to, data.draw(st.sampled_from(ANSWERS[name]).flatmap(mutated)))
