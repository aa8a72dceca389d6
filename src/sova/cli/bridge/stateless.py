"""The stateless era, in which HTTP headers repeat parts of each request."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from sova.cli.bridge.link import Link, Message, member
from sova.model.json import Object

MAX_PAGES = 100
_PREFIX = "io.modelcontextprotocol/"
_HEADER_MISMATCH = -32020
_NAMES = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAMES |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")
_SAFE = re.compile(r"(?!=\?base64\?.*\?=$)([!-~]([ -~]*[!-~])?)?")
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def version_of(request: Message) -> Any:
    """None for a request of the older era."""
    return member(request.params, "_meta").get(_PREFIX + "protocolVersion")


class Stateless:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._schemas: dict[str, Object] = {}
        """Of the tools that have asked for arguments as headers."""

    async def request(self, message: Message) -> Message:
        """A stdio host knows nothing of headers, so the bridge learns what a tool wants from being refused."""
        answer = await self._post(message)
        mismatch = member(answer.body, "error").get("code") == _HEADER_MISMATCH
        if mismatch and message.method == "tools/call" and (schema := await self._schema(message)):
            self._schemas[message.params["name"]] = schema
            return await self._post(message)
        return answer

    async def _post(self, request: Message) -> Message:
        params = request.params
        values = {"MCP-Protocol-Version": version_of(request), "Mcp-Method": request.method}
        if request.method in _NAMES:
            values["Mcp-Name"] = params.get(_NAMES[request.method])
        if request.method == "tools/call":
            values.update(_mirrored(self._schemas.get(str(params.get("name"))), member(params, "arguments")))
        headers = {name: _header(it) for name, it in values.items() if it is not None and type(it) not in (dict, list)}
        return await self._link.answer(request, await self._link.send("POST", headers, request.raw))

    async def _schema(self, call: Message) -> Object:
        page: Object = {"_meta": {key: it for key, it in call.params["_meta"].items() if key.startswith(_PREFIX)}}
        for _ in range(MAX_PAGES):
            listed = (await self._post(Message.of(id=call.id, method="tools/list", params=page))).result
            for tool in listed["tools"] if type(listed.get("tools")) is list else ():
                if type(tool) is dict and tool.get("name") == str(call.params.get("name")):
                    return member(tool, "inputSchema")
            if not listed.get("nextCursor"):
                break
            page["cursor"] = listed["nextCursor"]
        return {}


def _mirrored(schema: Any, arguments: Object) -> Iterator[tuple[str, Any]]:
    for name, inner in member(schema, "properties").items():
        if type(inner) is dict and type(token := inner.get("x-mcp-header")) is str and _TOKEN.fullmatch(token):
            yield f"Mcp-Param-{token}", arguments.get(name)
        yield from _mirrored(inner, member(arguments, name))


def _header(value: Any) -> str:
    text = str(value).lower() if type(value) is bool else str(value)
    return text if _SAFE.fullmatch(text) else f"=?base64?{base64.b64encode(text.encode()).decode()}?="
