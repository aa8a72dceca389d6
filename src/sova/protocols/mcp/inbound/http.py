"""Streamable HTTP at `/mcp` and `/agents/{name}/mcp`, for callers of both eras."""

from functools import partial
from typing import Any

from sova.directory.agent import Agent
from sova.directory.definition import callable_interfaces
from sova.model import errors, json
from sova.model.errors import InvalidParams, InvalidRequest, SovaError
from sova.model.json import Object
from sova.net.asgi import Headers, HttpRequest, headers_of
from sova.protocols.mcp import conventions
from sova.protocols.mcp.inbound import resource, routing
from sova.protocols.mcp.inbound.ask import Ask
from sova.protocols.mcp.inbound.proxy import Proxy
from sova.protocols.mcp.inbound.service import Service
from sova.protocols.mcp.inbound.sessions import Session, Sessions
from sova.protocols.mcp.inbound.toolbox import Toolbox
from sova.protocols.mcp.inbound.tools import AgentTool, DirectoryTools
from sova.protocols.mcp.wire import headers, responses, rpc
from sova.protocols.mcp.wire.rpc import Client, RpcError, object_in
from sova.protocols.site import Site, explained
from sova.telemetry import Access
from sova.telemetry.spans import Account

MAX_BATCH = 100
_LAST_WITH_BATCHES = "2025-03-26"


class HttpServer:
    def __init__(self, site: Site) -> None:
        self._site, self._sessions = site, Sessions(site.vault, site.cluster)
        self._directory, self._agent_tool, self._proxy = DirectoryTools(), AgentTool(), Proxy()

    def drain(self) -> None:
        self._proxy.drain()
        for session in self._sessions.known.values():
            session.stop_asking()

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        site = self._site
        if not agent and path.startswith(resource.WELL_KNOWN):
            access.operation = "resource_metadata"
            await request.respond(200, json.encode(resource.metadata(site, path, request.headers)))
            return
        ask = Ask(site, request, agent, access)
        try:
            if "origin" in request.headers:
                resource.check_origin(site, request.headers["origin"], request.headers.get("host", ""))
            ask.caller = await site.identify(request, access)
            if path != ("" if agent else "/mcp"):
                raise errors.NotFound("MCP is served at /mcp and /agents/NAME/mcp, with nothing beneath")
            await (self._post(ask) if request.method == "POST" else self._manage(ask))
        except Exception as failure:  # noqa: BLE001 - the request ends here
            await self._refuse(ask, explained(failure, access))

    async def _refuse(self, ask: Ask, error: SovaError) -> None:
        status, written = responses.write_error(error, stateless=ask.stateless, taken=ask.taken)
        extra = (
            resource.challenge(self._site, ask.agent, ask.request.headers, error)
            if status == 401
            else headers_of(error)
        )
        ask.response = {"jsonrpc": "2.0", "id": ask.id, "error": written}
        await ask.respond(ask.response, status, extra)

    async def _service(self, ask: Ask) -> Service:
        if not ask.agent:
            return self._directory
        agent = await self._site.exchange.agent(ask.caller, ask.agent)
        if not await self._is_server(agent):
            return self._agent_tool
        if about := agent.description:
            ask.skills = about.skills
            ask.server_info = {"name": about.identifier or about.name, "version": about.version}
        return self._proxy

    async def _is_server(self, agent: Agent) -> bool:
        if protocol := agent.definition.protocol:
            return protocol == "mcp"
        ways = callable_interfaces(agent.description or await self._site.exchange.describe(agent))
        return bool(ways) and ways[0].protocol == "mcp"

    async def _post(self, ask: Ask) -> None:
        if type(body := await ask.request.json()) is not list:
            _read(ask, body)
        if self._site.handover.applies(ask.request) and await self._handed_over(ask, json.encode(body)):
            return
        if type(body) is list:
            await self._batch(ask, body)
            return
        response, opened = await self._take(ask, body)
        await ask.respond(response, 200 if response else 202, opened)

    async def _handed_over(self, ask: Ask, body: bytes) -> bool:
        """Whether another node has served it."""
        if ask.method and ask.id is not None and _is_stateless(ask):
            _read_envelope(ask)
        joins = "mcp-session-id" in ask.request.headers and not ask.stateless and ask.method != "initialize"
        session, proxied = self._join(ask) if joins else None, await self._service(ask) is self._proxy
        ask.taken = True
        ask.taken = await routing.handed_over(ask, session, body, proxied=proxied)
        return ask.taken

    async def _batch(self, whole: Ask, messages: list[Any]) -> None:
        """In order, and each held back as if it had come alone. Responses are streamed, so that none is kept."""
        self._join(whole)
        if whole.client.version > _LAST_WITH_BATCHES or not whole.streams or not 0 < len(messages) <= MAX_BATCH:
            needs = f"MCP {_LAST_WITH_BATCHES}, text/event-stream in Accept, and 1 to {MAX_BATCH} messages"
            raise InvalidRequest(f"expected one JSON-RPC message; a batch needs {needs}")
        await self._service(whole)
        for message in messages:
            ask = Ask(self._site, whole.request, whole.agent, whole.access)
            try:
                ask.caller, message = whole.caller, _read(ask, message)
                if ask.method == "initialize" or _is_stateless(ask):
                    raise InvalidRequest("this request cannot be part of a batch")
                await self._site.take_turn(ask.caller)
                response, _ = await self._take(ask, message)
            except Exception as failure:  # noqa: BLE001 - this message ends here
                _, written = responses.write_error(explained(failure, ask.access), stateless=False, taken=True)
                ask.response = response = rpc.response(ask.id, {"error": written})
            await ask.send([response] if response else ())
            if ask.gone:
                return
        await whole.respond(None, 202)

    async def _take(self, ask: Ask, message: Object) -> tuple[Object | None, Headers]:
        """The response, if it is a request."""
        if "method" not in message or "id" not in message:
            await self._hear(ask, message)
            return None, ()
        opened: Headers = ()
        if _is_stateless(ask):
            _read_envelope(ask)
        elif ask.method == "initialize":
            token, session = self._sessions.open(ask.caller.owner, ask.agent, ask.params)
            ask.session, ask.client, opened = session, session.client, [(b"mcp-session-id", token.encode())]
        else:
            self._join(ask)
        service = await self._service(ask)
        ask.taken = True
        handler = service.handler(ask)
        _note(ask, service)
        with ask.running():
            result = await handler(ask)
        if ask.stateless:
            result = responses.stateless_result(ask.method, result, ask.server_info)
        else:
            result = responses.handshake_result(ask.method, result)
        ask.response = {"jsonrpc": "2.0", "id": ask.id, "result": result}
        return ask.response, opened

    def _join(self, ask: Ask) -> Session | None:
        """A request without a session is served all the same, as from a client that can do nothing in return."""
        given = ask.request.headers
        version = given.get("mcp-protocol-version")
        if version is not None and version not in rpc.HANDSHAKE:
            raise _unsupported(version, *rpc.HANDSHAKE)
        if token := given.get("mcp-session-id"):
            ask.session = self._sessions.get(ask.caller.owner, ask.agent, token)
            ask.client = ask.session.client
        elif version is not None:
            ask.client = Client(version)
        return ask.session

    async def _hear(self, ask: Ask, message: Object) -> None:
        """A notification or a response. Only in a session does either mean anything."""
        ask.access.operation, service = "notification", await self._service(ask)
        if "mcp-session-id" not in ask.request.headers or not (session := self._join(ask)):
            return
        if ask.method == rpc.CANCELLED:
            if type(target := ask.params.get("requestId")) in (str, int) and target in session.running:
                session.running[target]()
        elif not ask.method and (answer := session.answers.get(ask.id)):
            if not answer.done():
                failure = {"error": RpcError.read(message.get("error")).written()}
                answer.set_result(message["result"] if type(message.get("result")) is dict else failure)
        elif service is self._proxy and ask.method in ("", "notifications/roots/list_changed"):
            await self._proxy.tell(ask, message)

    async def _manage(self, ask: Ask) -> None:
        """A session's own stream, and its end. Only a server behind Sova has anything to say on that stream."""
        if self._site.handover.applies(ask.request) and await self._handed_over(ask, b""):
            return
        method, proxied = ask.request.method, await self._service(ask) is self._proxy
        session = self._join(ask) if "mcp-session-id" in ask.request.headers else None
        if session and method == "DELETE":
            ask.access.operation, session.ended = "end_session", True
            session.stop_asking()
            if proxied:
                await self._proxy.hang_up(ask)
            await ask.respond(None)
        elif session and method == "GET" and proxied and ask.streams:
            ask.access.operation = "stream"
            with ask.running():
                await self._proxy.stream(ask)
            await ask.respond(None)
        else:
            problem = RpcError("POST JSON-RPC here, as MCP's Streamable HTTP has it", rpc.INVALID_REQUEST)
            await ask.respond(rpc.response(None, {"error": problem.written()}), 405, [(b"allow", b"POST")])


def _read(ask: Ask, message: Any) -> Object:
    if type(message) is not dict:
        raise InvalidRequest("a JSON-RPC message is an object")
    if "id" in message and type(message["id"]) not in (str, int):
        raise InvalidRequest("`id` must be a string or an integer")
    ask.id, method, params = message.get("id"), message.get("method"), message.get("params")
    is_response = "method" not in message and "id" in message and ("result" in message or "error" in message)
    if message.get("jsonrpc") != "2.0" or not (is_response or (method and type(method) is str)):
        raise InvalidRequest('a JSON-RPC request needs "jsonrpc": "2.0" and a `method`')
    if params is not None and type(params) is not dict:
        raise InvalidParams("`params` must be an object")
    ask.method, ask.params = method or "", params or {}
    return message


def _is_stateless(ask: Ask) -> bool:
    named = ask.request.headers.get("mcp-protocol-version") == rpc.STATELESS and ask.method != "initialize"
    return named or rpc.VERSION in object_in(ask.params, "_meta")


def _read_envelope(ask: Ask) -> None:
    ask.stateless, meta = True, object_in(ask.params, "_meta")
    version, capabilities, level = meta.get(rpc.VERSION), meta.get(rpc.CAPABILITIES), meta.get(rpc.LOG_LEVEL)
    if type(version) is not str or type(capabilities) is not dict:
        raise InvalidParams(f"`params._meta` needs {rpc.VERSION} and {rpc.CAPABILITIES}")
    headers.check_mirrored(ask.request.headers, version, ask.method, ask.params)
    if version != rpc.STATELESS:
        raise _unsupported(version)
    if level is not None and level not in rpc.LEVELS:
        raise InvalidParams(f"{rpc.LOG_LEVEL} is one of {', '.join(rpc.LEVELS)}")
    if type(ask.params.get("inputResponses", {})) is not dict:
        raise InvalidParams("`inputResponses` must be an object")
    ask.client = Client(version, capabilities, object_in(meta, rpc.CLIENT_INFO) or None, level or "")
    ask.takes_tasks = rpc.TASKS in object_in(capabilities, "extensions")


def _unsupported(version: str, *others: str) -> RpcError:
    data = {"supported": [rpc.STATELESS, *others], "requested": version[:100]}
    return RpcError("Sova does not speak that version of MCP in this way", rpc.UNSUPPORTED_VERSION, data)


def _note(ask: Ask, service: Service) -> None:
    """For the log and the trace, once the method is known to be one of MCP's."""
    ask.access.operation, visit = ask.method, ask.access.visit
    visit.follow(rpc.object_in(ask.params, "_meta"))
    visit.account = partial(_account, ask, service)


def _account(ask: Ask, service: Service) -> Account:
    tools = service.tools(ask) if isinstance(service, Toolbox) else [it.id for it in ask.skills]
    listed = type(name := ask.params.get("name")) is str and name in tools
    return conventions.account(
        ask.method, ask.params, ask.client.version, ask.response or {}, listed=listed, serving=True
    )
