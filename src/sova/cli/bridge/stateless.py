"""The stateless era, in which HTTP headers repeat parts of each request."""

from typing import Any

from sova.cli.bridge.link import Link, Message
from sova.model.json import Object
from sova.protocols.mcp.wire import headers, rpc
from sova.protocols.mcp.wire.rpc import object_in

MAX_PAGES = 100


def version_of(request: Message) -> Any:
    """None for a request of the older era."""
    return object_in(request.params, "_meta").get(rpc.VERSION)


class Stateless:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._marks: dict[str, dict[str, tuple[str, ...]]] = {}
        """Of the tools that have asked for arguments as headers."""

    async def request(self, message: Message) -> Message:
        """A stdio host knows nothing of headers, so the bridge learns what a tool wants from being refused."""
        answer = await self._post(message)
        if message.method == "tools/call" and object_in(answer.body, "error").get("code") == rpc.HEADER_MISMATCH:
            name = str(message.params.get("name"))
            if schema := await self._schema(name, message):
                self._marks[name] = dict(headers.marked(schema))
                return await self._post(message)
        return answer

    async def _post(self, request: Message) -> Message:
        params, version = request.params, headers.encoded(str(version_of(request)))
        sent = headers.mirrored(headers.encoded(request.method), params) | {"MCP-Protocol-Version": version}
        if request.method == "tools/call":
            sent |= headers.of_arguments(self._marks.get(str(params.get("name")), {}), object_in(params, "arguments"))
        return await self._link.answer(request, await self._link.send("POST", sent, request.raw))

    async def _schema(self, name: str, call: Message) -> Object:
        page: Object = {"_meta": {key: it for key, it in call.params["_meta"].items() if key in rpc.ENVELOPE}}
        for _ in range(MAX_PAGES):
            listed = (await self._post(Message.of(id=call.id, method="tools/list", params=page))).result
            for tool in listed["tools"] if type(listed.get("tools")) is list else ():
                if object_in(tool).get("name") == name:
                    return object_in(tool, "inputSchema")
            if not listed.get("nextCursor"):
                break
            page["cursor"] = listed["nextCursor"]
        return {}
