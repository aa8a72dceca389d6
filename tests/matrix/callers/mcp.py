import contextlib
from base64 import b64decode, b64encode

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.matrix.callers import Caller
from tests.matrix.talk import BYTES

STATELESS, HANDSHAKE = "2026-07-28", "2025-11-25"
_META = "io.modelcontextprotocol/"


class Stateless(Caller):
    """At the agent's own address. It is asked questions by elicitation."""

    protocol, era = "mcp", STATELESS

    @property
    def path(self):
        return f"/agents/{self.agent}/mcp"

    async def greet(self):
        self._client = await self.stack.enter_async_context(self._host(self.path, elicitation_callback=self._fill_in))

    @contextlib.asynccontextmanager
    async def _host(self, path, **options):
        async with httpx2.AsyncClient(headers=self.headers, trust_env=False, verify=False, timeout=60) as http:
            transport = streamable_http_client(self.url + path, http_client=http)
            async with Client(transport, mode="auto" if self.era == STATELESS else "legacy", **options) as client:
                assert client.protocol_version == self.era
                yield client

    async def _fill_in(self, context, params):
        turn = self._turn
        turn.questions.append(params.message)
        if not turn.answer:
            return types.ElicitResult(action="cancel")
        fields = params.requested_schema["properties"]
        return types.ElicitResult(action="accept", content=dict.fromkeys(fields, turn.answer))

    def tool(self, message, **ids):
        if self.native:
            return message.skill, message.data
        files = message.file and [{"base64": b64encode(message.file).decode(), "media_type": BYTES}]
        given = {"message": message.text, "skill": message.skill, "data": message.data, "files": files, **ids}
        return self.agent, {name: it for name, it in given.items() if it}

    async def call(self, turn):
        self._take(turn, await self._result(turn, *self.tool(turn.message, context_id=turn.context)))

    async def _result(self, turn, name, arguments):
        async def on_progress(progress, total, message):
            turn.progress += [message] if message else []

        self._turn = turn
        if turn.exact or turn.key:  # The SDK rounds decimals, and cannot leave a call without cancelling it.
            return await self._raw(name, arguments, turn.key)
        result = await self._client.call_tool(name, arguments, progress_callback=on_progress if turn.stream else None)
        return result.model_dump(by_alias=True, exclude_none=True)

    async def _raw(self, name, arguments, key=""):
        params = {"name": name, "arguments": arguments}
        headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": self.era}
        headers |= {"Idempotency-Key": key} if key else {}
        if self.era == STATELESS:
            abilities = {"elicitation": {"form": {}, "url": {}}}
            params["_meta"] = {f"{_META}protocolVersion": STATELESS, f"{_META}clientCapabilities": abilities}
            headers |= {"Mcp-Method": "tools/call", "Mcp-Name": name}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return [it async for it in self.post(self.path, request, headers)][-1]["result"]

    def _take(self, turn, result):
        if result.get("isError"):
            turn.error = _text(result)
            return
        structured = result.get("structuredContent")
        turn.pieces += filter(None, [_text(result)])
        turn.files += [b64decode(it["resource"]["blob"]) for it in result["content"] if it["type"] == "resource"]
        turn.data += filter(None, [structured]) if self.native else structured.get("data", ())

    async def reach(self, task_id, context):
        """A server's own address shows no tasks, so these are the directory's tools."""
        tools = {"call_agent": {"agent": self.agent, "message": "Oslo"}, "get_task": {}, "cancel_task": {}}
        async with self._host("/mcp") as host:
            results = [await host.call_tool(name, {"task_id": task_id, **more}) for name, more in tools.items()]
        return [it.content[0].text if it.is_error else None for it in results]


class Handshake(Stateless):
    era = HANDSHAKE


class Directory(Stateless):
    """With the directory's tools, and as a host that cannot be asked: it answers by the task's id."""

    protocol, path = None, "/mcp"

    async def greet(self):
        self._client = await self.stack.enter_async_context(self._host(self.path))

    def tool(self, message, **ids):
        return "call_agent", {"agent": self.agent, **super().tool(message, **ids)[1]}

    async def call(self, turn):
        result = await self._result(turn, *self.tool(turn.message, context_id=turn.context))
        while (task := result.get("structuredContent", {})).get("state") == "input-required":
            turn.questions.append(result["content"][0]["text"])
            if not turn.answer:
                return
            answer = {"agent": self.agent, "message": turn.answer, "task_id": task["task_id"]}
            result = await self._result(turn, "call_agent", answer)
        self._take(turn, result)

    async def stop(self, calling, task_id):
        assert not (await self._client.call_tool("cancel_task", {"task_id": task_id})).is_error
        await calling


def _text(result):
    return "".join(it["text"] for it in result["content"] if it["type"] == "text")
