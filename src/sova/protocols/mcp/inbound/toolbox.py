"""A server of Sova's own tools.

A tool is a function that takes an Ask and its own `Arguments`. Its docstring is what a model reads of it.
"""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_type_hints

import msgspec

from sova.formats.reader import Node
from sova.formats.schemas import References
from sova.model.errors import InvalidParams, Overloaded, SovaError
from sova.model.json import Object
from sova.protocols.mcp.inbound.ask import Ask
from sova.protocols.mcp.inbound.service import Service, named_tool
from sova.protocols.mcp.inbound.views import AgentView
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.content import text_block
from sova.protocols.mcp.wire.rpc import RpcError


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, gc=False): ...


@dataclass(frozen=True)
class Tool:
    run: Callable[[Ask, Any], Awaitable[Object]]
    more: Object
    """Its other fields in `tools/list`, such as `annotations`."""

    @functools.cached_property
    def takes(self) -> type[Arguments]:
        kind: type[Arguments] = get_type_hints(self.run)["arguments"]
        return kind

    @functools.cached_property
    def listed(self) -> Object:
        """With no references in its schema, which many hosts cannot follow."""
        whole = msgspec.json.schema(self.takes)
        schema = rpc.without(References(Node(whole)).inlined({"$ref": whole["$ref"]}), "title")
        described = " ".join((inspect.getdoc(self.run) or "").split())
        return {"name": self.run.__name__, "description": described, "inputSchema": schema, **self.more}

    def read(self, given: Object) -> Arguments:
        """Models often give null for what they leave out."""
        try:
            return msgspec.convert({key: it for key, it in given.items() if it is not None}, self.takes)
        except msgspec.ValidationError as error:
            raise InvalidParams(f"the arguments do not fit the tool's schema: {str(error)[:300]}") from None


class Toolbox(Service):
    def __init__(self) -> None:
        super().__init__({"tools/list": self._list, "tools/call": self._call}, {}, {})

    @abstractmethod
    def tools(self, ask: Ask) -> Mapping[str, Tool]: ...

    async def listed(self, ask: Ask) -> list[Object]:
        return [it.listed for it in self.tools(ask).values()]

    def view(self, ask: Ask) -> AgentView:
        return AgentView(ask)

    async def _list(self, ask: Ask) -> Object:
        return {"tools": await self.listed(ask)}

    async def _call(self, ask: Ask) -> Object:
        """A failure is a result, so that the model sees it. Overload is left to the client, which can back off."""
        name, given = named_tool(ask)
        if (tool := self.tools(ask).get(name)) is None:
            raise InvalidParams(f"there is no tool {name[:100]!r}; choose from {', '.join(self.tools(ask))}")
        ask.state()  # One that was tampered with is an error of the protocol's.
        try:
            return await tool.run(ask, tool.read(given))
        except (Overloaded, RpcError):
            raise
        except SovaError as error:
            ask.access.error = error.reason
            return await _failure(ask, error)


async def _failure(ask: Ask, error: SovaError) -> Object:
    result = {"content": [text_block(f"{error.reason}: {error}")], "isError": True}
    if not error.task_id or error.task_id != ask.access.task:
        return result
    record = (await ask.site.exchange.any_task(ask.caller, error.task_id)).record
    about = {"task_id": record.id, "state": record.state, "context_id": record.context_id}
    return result | {"structuredContent": about | {"text": str(error)}}
