"""An MCP server as an agent. Its tools are its skills, and a call of one is a tethered task."""

import asyncio
import time
from contextlib import aclosing

from msgspec.structs import replace

from sova.directory.endpoint import Endpoint, Errand, Report, Reports
from sova.directory.settings import AgentSettings
from sova.directory.veil import Words
from sova.formats import mcp as formats
from sova.formats.reader import MAX_ITEMS, Node
from sova.model import errors
from sova.model.content import Request
from sova.model.description import Description, Interface, Skill
from sova.model.invocation import invocation
from sova.model.json import Object
from sova.model.settings import Duration
from sova.model.trace import onward
from sova.protocols.mcp import conventions
from sova.protocols.mcp.outbound.dialer import START_PATIENCE, Dialer
from sova.protocols.mcp.outbound.link import Frames, Link, SessionGone, result_of
from sova.protocols.mcp.outbound.links import PROBE, Keeper
from sova.protocols.mcp.wire import headers, questions, rpc, tool
from sova.protocols.mcp.wire.rpc import Client, RpcError, Server, object_in
from sova.protocols.upstream import Reach, meet
from sova.telemetry import spans

MAX_PAGES = 200
MIN_PAUSE, MAX_PAUSE = 0.05, 1.0
"""Seconds before a server that said to come back, and asked nothing, is tried again."""

_MODES = ("application/json", "text/plain")
_NOT_THE_CALLERS = ("name", "arguments", "requestState", "task")


class McpEndpoint(Endpoint):
    binds_skills = True

    def __init__(
        self, url: str, settings: AgentSettings, described: Description | None, reach: Reach, keeper: Keeper
    ) -> None:
        self._dialer = Dialer(url, settings, reach, keeper)
        self._described = described
        slow = replace(settings.timeouts, connect=Duration(START_PATIENCE))
        self._timeouts = slow if settings.command else settings.timeouts
        self._description: Description | None = None
        self._seen: tuple[Server, list[Object]] | None = None
        self._skills: list[Skill] = []
        self._marks: dict[str, dict[str, tuple[str, ...]]] = {}

    async def describe(self) -> Description:
        self._dialer.links.probed_at = time.monotonic()
        try:
            seen = await self._look()
        except SessionGone:
            seen = await self._look()
        if self._description is None or seen != self._seen:
            self._seen, self._skills = seen, formats.tools(Node({"tools": seen[1]}))
            self._marks = {it.id: dict(headers.marked(it.input_schema or {})) for it in self._skills}
            self._description = self._written(seen[0])
        return self._description

    async def _look(self) -> tuple[Server, list[Object]]:
        link = await self._dialer.probe()
        try:
            if link.server.stateless and not await link.discover():
                raise SessionGone("it no longer answers as it did")
            return link.server, await _tools(link)
        except BaseException as error:
            self._dialer.links.end(PROBE)  # The next probe starts afresh, which also replaces a process that hangs.
            if isinstance(error, RpcError):
                raise errors.Unreachable(f"it does not list its tools: {self._dialer.discreet(str(error))}") from None
            raise

    def _written(self, server: Server) -> Description:
        if self._described is not None:  # A server's card lists no tools.
            return self._described if self._described.skills else replace(self._described, skills=self._skills)
        info = Node(server.info)
        return Description(
            info.text("title", "name") or "MCP server",
            info.text("description") or server.instructions,
            info.text("version"),
            documentation_url=info.url("websiteUrl"),
            input_modes=_MODES,
            output_modes=_MODES,
            skills=self._skills,
            identifier=info.text("name"),
            interfaces=[Interface(protocol="mcp", binding=self._dialer.binding, version=server.version)],
        )

    async def _link(self, owner: str, client: Client) -> Link:
        if self._description is None:
            await meet(self, self._timeouts)
        return await self._dialer.link(owner, client)

    async def server(self, owner: str, client: Client) -> Server:
        """As this caller finds it, with nothing that may be its address."""
        server = (await self._link(owner, client)).server
        info = {key: self._dialer.discreet(it) for key, it in server.info.items() if type(it) is str}
        return replace(
            server, info=rpc.without(info, "websiteUrl"), instructions=self._dialer.discreet(server.instructions)
        )

    async def request(self, owner: str, client: Client, method: str, params: Object, hold: str = "") -> Frames:
        """The last frame is a response that has a result. Raises RpcError for one that has not."""
        renewed, pause = False, 0.0
        if trace := onward.get().fields:
            params = params | {"_meta": object_in(params, "_meta") | trace}
        while True:
            try:
                link = await self._link(owner, client)
                self._account(link, method, params, {})
                if link.server.stateless:
                    _check_answers(object_in(params, "inputResponses"))
                async with aclosing(link.request(method, params, client, hold)) as batches:
                    async for frames in batches:
                        if "method" in frames[-1]:
                            yield frames
            except RpcError as error:
                raise self._dialer.veiled(error) from None
            except errors.AgentLost as error:
                raise errors.AgentLost(self._dialer.discreet(str(error))) from None
            except errors.Unavailable as error:
                if pause:
                    raise errors.OutcomeUnknown(f"the server was lost in the middle of the call: {error}") from None
                if renewed or not isinstance(error, SessionGone):
                    raise
                renewed = True
                continue
            self._account(link, method, params, frames[-1])
            result = object_in(frames[-1], "result")
            if result.get("isError"):
                result |= tool.veiled_failure(result, self._dialer.discreet)
            if result and (not rpc.is_question(result) or object_in(result, "inputRequests")):
                yield frames
                return
            if len(frames) > 1:
                yield frames[:-1]
            if not rpc.is_question(result := self._result(frames[-1])):
                yield frames[-1:]
                return
            params = rpc.without(params, "inputResponses") | {"requestState": result.get("requestState")}
            await asyncio.sleep(pause := min(2 * pause or MIN_PAUSE, MAX_PAUSE))

    def _account(self, link: Link, method: str, params: Object, response: Object) -> None:
        if (span := spans.outgoing.get()) is not None:
            listed = any(it.id == params.get("name") for it in self._skills)
            span.take(conventions.account(method, params, link.server.version, response, listed=listed, serving=False))

    def _result(self, response: Object) -> Object:
        try:
            result = result_of(response)
        except RpcError as error:
            raise self._dialer.veiled(error) from None
        if rpc.is_question(result) and type(result.get("requestState")) is not str:
            raise errors.InvalidAgentResponse("the server needs input, and does not say what")
        return result

    async def send(self, request: Request, errand: Errand) -> Reports:
        if self._description is None:
            await meet(self, self._timeouts)
        client, params = self._call(request, errand)
        try:
            async with aclosing(self.request(errand.owner, client, "tools/call", params, errand.task_id)) as batches:
                async for frames in batches:
                    reports: list[Report] = [tool.report_notification(it) for it in frames if "method" in it]
                    if "method" in frames[-1]:
                        yield reports
            reports += tool.report_result(frames[-1]["result"])
        except RpcError as error:
            reports = [tool.report_error(error)]
        yield reports

    def _call(self, request: Request, errand: Errand) -> tuple[Client, Object]:
        """An answer repeats the call that began the task, whatever protocol each came in."""
        rounds, native = errand.rounds(), tool.native_in(request)
        first = rounds[0].request if rounds else request
        client = (tool.native_in(first) if rounds else native).client or tool.STAND_IN
        name, arguments = invocation(first.message, self._skills)
        params = rpc.without(native.params, *_NOT_THE_CALLERS) | {"name": name, "arguments": arguments}
        if native.client is None:
            params["_meta"] = object_in(params, "_meta") | {"progressToken": 0}
        if rounds:
            memo = rounds[-1].memo or {}
            if "inputResponses" not in params:
                params["inputResponses"] = questions.read_answers(request.message, object_in(memo, "inputRequests"))
            if memo.get("requestState") is not None:
                params["requestState"] = memo["requestState"]
        if client.headers is None and (marks := self._marks.get(name)):
            client = replace(client, headers=headers.of_arguments(marks, arguments))
        return client, params

    def veil(self) -> Words:
        """Its failures are veiled already, but for a page that the caller is asked to open."""
        return str

    def abandon(self, errand: Errand) -> None:
        for _, link in self._dialer.links.of(errand.owner):
            link.release(errand.task_id)

    async def tell(self, owner: str, session: str, message: Object) -> None:
        """Passes on a notification or a response, if the caller's session has one at the server."""
        for _, link in self._dialer.links.of(owner, session):
            try:
                await link.tell(message)
            except RpcError as error:
                raise self._dialer.veiled(error) from None

    def hang_up(self, owner: str, session: str) -> None:
        for key, _ in self._dialer.links.of(owner, session):
            self._dialer.links.end(key)


async def _tools(link: Link) -> list[Object]:
    if "tools" not in link.server.capabilities:
        if not link.server.stateless:
            await link.result("ping", {})
        return []
    tools: list[Object] = []
    params: Object = {}
    for _ in range(MAX_PAGES):
        page = await link.result("tools/list", params)
        tools += page["tools"] if type(page.get("tools")) is list else ()
        if not page.get("nextCursor") or len(tools) >= MAX_ITEMS:
            break
        params = {"cursor": page["nextCursor"]}
    return tools[:MAX_ITEMS]


def _check_answers(answers: Object) -> None:
    """A stateless server cannot be told that its question failed, so the call ends with that failure."""
    for answer in answers.values():
        if type(answer) is dict and answer.keys() == {"error"}:
            raise RpcError.read(answer["error"])
