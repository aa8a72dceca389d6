"""A caller for each protocol but A2A. Each sends a call's text and no script, so its agent must be one that echoes.

WoT, ANP and Agora have no streams.
"""

from collections.abc import Callable

import msgspec

from bench import Failure
from bench.callers import Address, HttpCaller
from bench.calls import COMPLETED, Call, Json
from bench.connection import Connection
from bench.echoes import HANDSHAKE, STATELESS
from bench.replies import Task, sse_data

_META = {"io.modelcontextprotocol/protocolVersion": STATELESS, "io.modelcontextprotocol/clientCapabilities": {}}


class _Caller(HttpCaller):
    def __init__(self, connection: Connection, address: Address) -> None:
        super().__init__(connection, address)
        self._agent = address.agent
        self._headers = f"Authorization: Bearer {address.key}\r\nContent-Type: application/json\r\n"

    async def _ask(
        self, path: str, headers: str, request: Json, read: Callable[[list[Json]], tuple[bool, str]]
    ) -> tuple[Task, float]:
        """`read` takes the reply or its events, and gives whether it says that it succeeded, and its text."""
        response = await self.connection.request("POST", path, self._headers + headers, msgspec.json.encode(request))
        try:
            documents = [response.body] if response.body.startswith(b"{") else sse_data(response.body)
            succeeded, text = read([msgspec.json.decode(it) for it in documents if it != b" [DONE]"])
            if response.status != 200 or not succeeded:
                raise ValueError("it is no success")
        except (msgspec.DecodeError, LookupError, TypeError, ValueError) as error:
            raise Failure(f"no answer ({error!r}) in HTTP {response.status}: {response.body[-600:]}") from error
        return Task("the answer", COMPLETED, text, None), response.seconds


class McpCaller(_Caller):
    """Of the stateless era, at the agent's own address. To stream is to ask for progress."""

    version, meta = STATELESS, _META

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        def read(messages: list[Json]) -> tuple[bool, str]:
            result = messages[-1]["result"]
            succeeded = messages[-1]["id"] == message_id and not result.get("isError")
            return succeeded, "".join(block["text"] for block in result["content"])

        headers = (
            f"Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: {self.version}\r\n"
            f"Mcp-Method: tools/call\r\nMcp-Name: {self._agent}\r\n"
        )
        meta = self.meta | {"progressToken": message_id} if call.stream else self.meta
        params = {"name": self._agent, "arguments": {"message": call.text}, "_meta": meta}
        request = {"jsonrpc": "2.0", "id": message_id, "method": "tools/call", "params": params}
        return await self._ask(f"{self._path}/mcp", headers, request, read)


class OldMcpCaller(McpCaller):
    """Of the handshake era, in no session."""

    version, meta = HANDSHAKE, {}


class ChatCaller(_Caller):
    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        def read(completions: list[Json]) -> tuple[bool, str]:
            choices = [choice for it in completions for choice in it["choices"]]
            said = "".join(it["delta" if call.stream else "message"].get("content") or "" for it in choices)
            return choices[-1]["finish_reason"] == "stop", said.partition("\n\n[//]: # (sova:")[0]

        request = {"model": self._agent, "messages": [{"role": "user", "content": call.text}], "stream": call.stream}
        return await self._ask("/v1/chat/completions", "", request, read)


class WotCaller(_Caller):
    """A synchronous action: plain talk."""

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        def read(answers: list[Json]) -> tuple[bool, str]:
            return answers[0]["state"] == "completed", answers[0]["text"]

        return await self._ask(f"{self._path}/wot/actions/talk", "", {"text": call.text}, read)


class AgUiCaller(_Caller):
    """Each run opens a thread, and is streamed, as all of AG-UI is."""

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        def read(events: list[Json]) -> tuple[bool, str]:
            end = events[-1]
            succeeded = end["type"] == "RUN_FINISHED" and end.get("outcome", {}).get("type", "success") == "success"
            text = "".join(it["delta"] for it in events if it["type"] == "TEXT_MESSAGE_CONTENT")
            return succeeded and end["runId"] == message_id, text

        messages = [{"id": message_id, "role": "user", "content": call.text}]
        request = {"threadId": message_id, "runId": message_id, "messages": messages}
        request |= {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
        return await self._ask(f"{self._path}/agui", "Accept: text/event-stream\r\n", request, read)


class AcpCaller(_Caller):
    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        def read(events: list[Json]) -> tuple[bool, str]:
            run = events[-1]["run"] if call.stream else events[0]
            return run["status"] == "completed", "".join(
                part["content"] for it in run["output"] for part in it["parts"]
            )

        request = {"agent_name": self._agent, "input": [{"role": "user", "parts": [{"content": call.text}]}]}
        request["mode"] = "stream" if call.stream else "sync"
        return await self._ask(f"{self._path}/acp/runs", "", request, read)


class AconpCaller(_Caller):
    """Its streams are in the mode `values`."""

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        def read(events: list[Json]) -> tuple[bool, str]:
            end = events[-1] if call.stream else events[0]["run"] | events[0]["output"]
            return end["status"] == "success", end["values"]["text"]

        path = f"{self._path}/aconp/runs/{'stream' if call.stream else 'wait'}"
        return await self._ask(path, "", {"input": {"text": call.text}}, read)


class AnpCaller(_Caller):
    """With a key, and so with no signature."""

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        def read(answers: list[Json]) -> tuple[bool, str]:
            return answers[0]["result"]["state"] == "completed", answers[0]["result"]["text"]

        request = {"jsonrpc": "2.0", "id": message_id, "method": "talk", "params": {"text": call.text}}
        return await self._ask(f"{self._path}/anp", "", request, read)


class AgoraCaller(_Caller):
    """In natural language."""

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        def read(answers: list[Json]) -> tuple[bool, str]:
            return answers[0]["status"] == "success", answers[0]["body"]

        request = {"protocolHash": None, "protocolSources": [], "body": call.text}
        return await self._ask(f"{self._path}/agora", "", request, read)
