"""What every MCP server at Sova does alike: it greets callers of either era, and serves the tasks extension."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TypeAlias

from sova.exchange.run import Run
from sova.model.errors import InvalidParams, NotCancelable, TaskNotFound, UnknownMethod
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, SETTLED, State
from sova.protocols.mcp.inbound import calls
from sova.protocols.mcp.inbound.ask import Ask
from sova.protocols.mcp.inbound.drafts import Drafts
from sova.protocols.mcp.inbound.views import MAX_PROGRESS, View
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.rpc import RpcError, Server, object_in
from sova.security.policy import Action

Handler: TypeAlias = Callable[[Ask], Awaitable[Object]]
Handlers: TypeAlias = Mapping[str, Handler]

_TASKS: Object = {"extensions": {rpc.TASKS: {}}}


class Service(ABC):
    def __init__(self, both: Handlers, handshake: Handlers, stateless: Handlers) -> None:
        """Takes its own methods, by the era that has them."""
        tasks = {"tasks/get": self._get_task, "tasks/update": self._update_task, "tasks/cancel": self._cancel_task}
        self._drafts = Drafts()
        self._handlers = {
            False: {"initialize": self._initialize, "ping": _pong, **both, **handshake},
            True: {"server/discover": self._discover, **tasks, **both, **stateless},
        }

    @abstractmethod
    async def server(self, ask: Ask) -> Server: ...

    @abstractmethod
    def view(self, ask: Ask) -> View: ...

    def handler(self, ask: Ask) -> Handler:
        if (handler := self._handlers[ask.stateless].get(ask.method)) is None:
            raise UnknownMethod(f"there is no method {ask.method[:100]!r}")
        return handler

    async def _initialize(self, ask: Ask) -> Object:
        server = await self.server(ask)
        greeting = {"protocolVersion": ask.client.version, "capabilities": rpc.without_tasks(server.capabilities)}
        return greeting | {"serverInfo": server.info} | _instructions(server)

    async def _discover(self, ask: Ask) -> Object:
        server = await self.server(ask)
        extensions = object_in(server.capabilities, "extensions") | _TASKS["extensions"]
        capabilities = rpc.without_tasks(server.capabilities) | {"extensions": extensions}
        greeting = {"supportedVersions": [rpc.STATELESS], "capabilities": capabilities}
        return greeting | {"_meta": {rpc.SERVER_INFO: server.info}} | _instructions(server)

    async def _task(self, ask: Ask, action: Action = "get") -> tuple[Run, str]:
        if not ask.takes_tasks:
            needed = {"requiredCapabilities": _TASKS}
            raise RpcError(
                "this needs the tasks extension in the client's capabilities", rpc.MISSING_CAPABILITY, needed
            )
        if type(task_id := ask.params.get("taskId")) is not str:
            raise InvalidParams("`taskId` must be text")
        return await own_task(ask, task_id, action)

    async def _get_task(self, ask: Ask) -> Object:
        """A tool that fails has `completed`, and so has one whose question this caller cannot be asked."""
        (run, _), view = await self._task(ask), self.view(ask)
        task, state = calls.task_fields(run), run.record.state
        if state not in SETTLED:
            parts = run.task.status.message.parts if run.task.status.message else []
            said = "".join(it.text or "" for it in parts)[:MAX_PROGRESS]
            return task | {"status": "working"} | ({"statusMessage": said} if said else {})
        if state is State.CANCELED:
            return task | {"status": "cancelled"}
        if state in PAUSED and (questions := view.questions(run)):
            turn = calls.turn_of(run)  # No key may be used twice in a task.
            questions = rpc.without(questions, *self._drafts.of(run.record.id, turn))
            return task | {
                "status": "input_required",
                "inputRequests": {f"{turn}:{k}": questions[k] for k in questions},
            }
        try:
            return task | {"status": "completed", "result": view.result(run) | {"resultType": "complete"}}
        except RpcError as error:
            return task | {"status": "failed", "error": error.written()}

    async def _update_task(self, ask: Ask) -> Object:
        """Answers to questions that are no longer open are ignored."""
        (run, agent), view = await self._task(ask), self.view(ask)
        given, turn = ask.params.get("inputResponses"), calls.turn_of(run)
        if type(given) is not dict:
            raise InvalidParams("`inputResponses` must be an object")
        asked = view.questions(run) if run.record.state in PAUSED else {}
        if answers := {key: given[f"{turn}:{key}"] for key in asked if f"{turn}:{key}" in given}:
            answers = self._drafts.of(run.record.id, turn) | answers
            if len(answers) < len(asked):
                self._drafts.keep(run.record.id, turn, answers)
            else:
                await calls.answer(view, agent, run, turn, answers)
        return {}

    async def _cancel_task(self, ask: Ask) -> Object:
        run, _ = await self._task(ask, "cancel")
        with suppress(NotCancelable):
            await ask.site.exchange.cancel(ask.caller, run)
        return {}


async def own_task(ask: Ask, task_id: str, action: Action = "get") -> tuple[Run, str]:
    """With its agent's name. An agent's address serves only that agent's tasks."""
    run, agent = await ask.site.exchange.own_task(ask.caller, task_id, action)
    if ask.agent not in ("", agent.name):
        raise TaskNotFound(f"there is no task {task_id!r}")
    ask.access.agent, ask.access.task = agent.name, task_id
    return run, agent.name


def named_tool(ask: Ask) -> tuple[str, Object]:
    name, arguments = ask.params.get("name"), ask.params.get("arguments")
    if type(name) is not str or not (arguments is None or type(arguments) is dict):
        raise InvalidParams("`tools/call` needs a `name`, and its `arguments` as an object")
    return name, arguments or {}


async def _pong(ask: Ask) -> Object:
    return {}


def _instructions(server: Server) -> Object:
    return {"instructions": server.instructions} if server.instructions else {}
