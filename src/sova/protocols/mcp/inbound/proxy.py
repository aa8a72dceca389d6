"""An MCP server behind Sova, as it is. A tool call is a task like any other, and all else is relayed."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from msgspec.structs import replace

from sova.directory.agent import Agent
from sova.exchange.relay import Relay
from sova.formats.writing import present
from sova.model import errors
from sova.model.content import Message, Request
from sova.model.description import Skill
from sova.model.errors import InvalidParams
from sova.model.invocation import Invocation
from sova.model.json import Object
from sova.protocols.mcp.inbound import calls
from sova.protocols.mcp.inbound.ask import Ask, Withdrawn
from sova.protocols.mcp.inbound.service import Service, named_tool
from sova.protocols.mcp.inbound.sessions import Session
from sova.protocols.mcp.inbound.views import ToolView, client_of, native, passed_back
from sova.protocols.mcp.outbound.endpoint import McpEndpoint
from sova.protocols.mcp.wire import rpc, subscriptions
from sova.protocols.mcp.wire.content import KEY
from sova.protocols.mcp.wire.rpc import RpcError, Server, object_in
from sova.security.guards.content import Place

READ = ("resources/read", "prompts/get", "completion/complete")
LISTED = {"resources/list": "resources", "resources/templates/list": "resourceTemplates", "prompts/list": "prompts"}
_FOR_CALLING = ("tools/list", "logging/setLevel")
_FOR_READERS = ("resources", "prompts", "completions")
"""The capabilities that are of no use without the `read` action."""
RELISTEN_PAUSE = 1.0
"""Seconds before a session's stream is joined again to a server that has dropped it."""
SUBSCRIBE_PATIENCE = 5.0


class Proxy(Service):
    def __init__(self) -> None:
        both = {"tools/call": self._call, "tools/list": self._list_tools}
        both |= dict.fromkeys(READ, self._relay) | dict.fromkeys(LISTED, self._list)
        subscribing = dict.fromkeys(("resources/subscribe", "resources/unsubscribe"), self._subscribe)
        super().__init__(both, {"logging/setLevel": self._set_level, **subscribing}, {rpc.LISTEN: self._listen})
        self._listening: set[Ask] = set()
        self._draining = False

    def drain(self) -> None:
        self._draining = True
        for ask in self._listening:
            ask.withdraw()

    def _end_streams(self, session: Session) -> None:
        for ask in self._listening:
            if ask.session is session:
                ask.withdraw()

    async def server(self, ask: Ask) -> Server:
        client = client_of(ask)
        async with _reaching(ask, {"client": client}, reads=False) as (endpoint, relay):
            server = await relay.passed(await endpoint.server(ask.caller.owner, client), "descriptions")
        offered = server.capabilities if await _may_read(ask) else rpc.without(server.capabilities, *_FOR_READERS)
        return replace(server, info=ask.server_info | server.info, capabilities=offered)

    def view(self, ask: Ask) -> ToolView:
        return ToolView(ask)

    async def _call(self, ask: Ask) -> Object:
        message = Message(parts=[Invocation(*named_tool(ask)).as_part()])
        return await calls.call(ToolView(ask), ask.agent, Request(message, metadata={KEY: native(ask, ask.params)}))

    async def _list_tools(self, ask: Ask) -> Object:
        exchange = ask.site.exchange
        agent = await exchange.agent(ask.caller, ask.agent)
        result = await (_accepted_tools(ask, agent) if agent.definition.reviewed else self._relay(ask))
        if type(tools := result.get("tools")) is not list:
            return result
        names = [str(object_in(it).get("name")) for it in tools]
        allowed = exchange.warden.open_skills(ask.caller, agent.target, names)
        return result | {"tools": [it for it, name in zip(tools, names, strict=True) if name in allowed]}

    async def _list(self, ask: Ask) -> Object:
        """Many hosts ask for every list, and give up on a server at the first error."""
        return await self._relay(ask) if await _may_read(ask) else {LISTED[ask.method]: []}

    async def _relay(self, ask: Ask) -> Object:
        """The server's own `requestState` is sealed as well, because to the server all callers look alike."""
        plain = rpc.without(ask.params, "requestState", "task")
        params = plain | _resuming((ask.state() or [None])[0])
        async with ask:
            while rpc.is_question(result := await _result(ask, params)):
                questions, state = result["inputRequests"], result.get("requestState")
                if ask.stateless:
                    return ask.input_required(questions, [state, ask.site.cluster.id])
                params = plain | {"inputResponses": await ask.answers(questions)} | _resuming(state)
        return result

    async def _set_level(self, ask: Ask) -> Object:
        if (level := ask.params.get("level")) not in rpc.LEVELS:
            raise InvalidParams(f"`level` is one of {', '.join(rpc.LEVELS)}")
        session = _session(ask)
        result = {} if (await self.server(ask)).stateless else await self._relay(ask)
        session.client = replace(session.client, level=level)
        return result

    async def _subscribe(self, ask: Ask) -> Object:
        """A stateless server has no such methods, so the session's stream listens anew."""
        session, uri, adding = _session(ask), ask.params.get("uri", 0), ask.method == "resources/subscribe"
        subscriptions.check_resources([*session.resources, uri] if adding else [uri])
        exchange = ask.site.exchange
        if not await _may_read(ask):
            exchange.warden.authorize(ask.caller, "read", await exchange.agent(ask.caller, ask.agent), "")
        stateless = (await self.server(ask)).stateless
        result = {} if stateless else await self._relay(ask)
        (session.resources.add if adding else session.resources.discard)(uri)
        if stateless and session.listen_anew is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(session.listen_anew().wait(), SUBSCRIBE_PATIENCE)
        return result

    async def _listen(self, ask: Ask) -> Object:
        wanted, tag = ask.params.get("notifications"), {rpc.SUBSCRIPTION: ask.id}
        if type(wanted) is not dict or not ask.streams:
            raise InvalidParams("listening needs a `notifications` filter, and text/event-stream in Accept")
        subscriptions.check_resources(wanted.get(subscriptions.RESOURCES, []))
        async with self._until_drained(ask), aclosing(_news(ask, rpc.without(wanted, "taskIds"))) as news:
            async for frames in news:
                await ask.send(_with_meta(it, object_in(it, "params", "_meta") | tag) for it in frames)
        return {"_meta": tag}

    async def stream(self, ask: Ask) -> None:
        """A session's GET. It outlasts the server's own streams, since few clients open theirs again for long."""
        session, current = _session(ask), asyncio.Event()

        def listen_anew() -> asyncio.Event:
            current.clear()
            if not outdated.expired():
                outdated.reschedule(0)
            return current

        self._end_streams(session)
        async with self._until_drained(ask):
            while True:
                try:
                    async with asyncio.timeout(None) as outdated:
                        session.listen_anew = listen_anew
                        await _stream_news(ask, session, current)
                except TimeoutError:
                    continue
                finally:
                    if session.listen_anew is listen_anew:
                        session.listen_anew = None

    @asynccontextmanager
    async def _until_drained(self, ask: Ask) -> AsyncIterator[None]:
        self._listening.add(ask)
        try:
            if self._draining:
                raise errors.ShuttingDown("Sova is restarting; listen again in a moment")
            with suppress(Withdrawn):
                async with ask:
                    yield
        finally:
            self._listening.discard(ask)

    async def tell(self, ask: Ask, message: Object) -> None:
        """A notification, or the response to a request that came on the session's stream."""
        async with _reaching(ask, message, seated=False, reads=False) as (endpoint, _):
            await endpoint.tell(ask.caller.owner, ask.client.session, message)

    async def hang_up(self, ask: Ask) -> None:
        self._end_streams(_session(ask))
        async with _reaching(ask, None, seated=False, reads=False) as (endpoint, _):
            endpoint.hang_up(ask.caller.owner, ask.client.session)


@asynccontextmanager
async def _reaching(
    ask: Ask, asked: Object | None, *, seated: bool = True, reads: bool
) -> AsyncIterator[tuple[McpEndpoint, Relay]]:
    async with ask.site.exchange.relay(ask.caller, ask.agent, asked, seated=seated, reads=reads) as relay:
        if not isinstance(relay.endpoint, McpEndpoint):
            raise errors.Unreachable("the agent has changed its protocol; try again")
        try:
            yield relay.endpoint, relay
        except RpcError as error:
            await relay.passed(error.written())
            raise


async def _accepted_tools(ask: Ask, agent: Agent) -> Object:
    """The server is not asked, since it could show a caller what it has not shown to review."""
    async with _reaching(ask, None, seated=False, reads=False) as (_, relay):
        skills = (await ask.site.exchange.describe(agent)).skills
        return await relay.passed({"tools": list(map(_as_tool, skills))}, "descriptions")


def _as_tool(skill: Skill) -> Object:
    title = skill.name != skill.id and skill.name
    others = {"title": title, "description": skill.description, "outputSchema": skill.output_schema}
    return {"name": skill.id, "inputSchema": skill.input_schema or {"type": "object"}} | present(others)


async def _may_read(ask: Ask) -> bool:
    exchange = ask.site.exchange
    return exchange.warden.permits(ask.caller, await exchange.agent(ask.caller, ask.agent), "", action="read")


async def _result(ask: Ask, params: Object) -> Object:
    client, place = client_of(ask), _place(ask.method)
    async with (
        _reaching(ask, {"params": params, "client": client}, reads=ask.method not in _FOR_CALLING) as (endpoint, relay),
        aclosing(endpoint.request(ask.caller.owner, client, ask.method, params)) as batches,
    ):
        async for frames in batches:
            await relay.passed(frames, place)
            await ask.send(filter(None, (passed_back(ask, it) for it in frames if "method" in it)))
    return object_in(frames[-1], "result")


def _place(method: str) -> Place:
    return "descriptions" if method.endswith("/list") else "results"


async def _news(ask: Ask, wanted: Object) -> AsyncGenerator[list[Object], None]:
    client, reads = client_of(ask), await _may_read(ask)
    params = {
        "notifications": wanted if reads else {key: it for key, it in wanted.items() if key == "toolsListChanged"}
    }
    async with (
        _reaching(ask, {"params": params, "client": client}, seated=False, reads=reads) as (endpoint, relay),
        aclosing(endpoint.request(ask.caller.owner, client, rpc.LISTEN, params)) as batches,
    ):
        async for frames in batches:
            yield await relay.passed([it for it in frames if "method" in it])


async def _stream_news(ask: Ask, session: Session, current: asyncio.Event) -> None:
    ask.client = session.client
    await ask.open_stream()
    try:
        async with aclosing(_news(ask, subscriptions.everything(session.resources))) as news:
            async for frames in news:
                current.set()
                untagged = (
                    _with_meta(it, rpc.without(object_in(it, "params", "_meta"), rpc.SUBSCRIPTION)) for it in frames
                )
                await ask.send(it for it in untagged if it["method"] != rpc.ACKNOWLEDGED)
    except RpcError:
        current.set()
        await asyncio.Future()  # The server has no news to give.
    except (errors.Unavailable, errors.AgentFault):
        pass
    await asyncio.sleep(RELISTEN_PAUSE)


def _with_meta(message: Object, meta: Object) -> Object:
    return message | {"params": rpc.without(object_in(message, "params"), "_meta") | ({"_meta": meta} if meta else {})}


def _resuming(state: object) -> Object:
    return {} if state is None else {"requestState": state}


def _session(ask: Ask) -> Session:
    if ask.session is None:
        raise errors.InvalidRequest("this needs a session; start one with `initialize`, and send its Mcp-Session-Id")
    return ask.session
