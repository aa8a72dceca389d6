"""One replica of an AConP agent.

A run is made in the background and then joined, because a stream names its run only when the agent first speaks.
Sova's name for it is its path, which holds the thread's id too.

The reference server, `workflow-srv`, fails a background run on a thread and refuses any `stream_mode`. So it is sent
stateless runs, and finds their thread in `config.configurable.thread_id`.
"""

import asyncio
from collections import deque
from contextlib import aclosing, suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sova import formats
from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.formats.reader import Node
from sova.formats.registry import read_as
from sova.model import errors, json
from sova.model.content import Message, Request
from sova.model.description import Description, Interface
from sova.model.errors import InvalidAgentResponse, NothingThere
from sova.model.ids import derived_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.settings import Settings
from sova.model.task import MAX_TASK_BYTES, Status, Task
from sova.protocols.aconp import NAME, VERSION
from sova.protocols.aconp.reading import Descriptor, Outcome, Output, Reading, Run
from sova.protocols.aconp.values import settings_in, write_input
from sova.protocols.runs.remote import (
    JSON,
    Listener,
    NotKnown,
    Remote,
    choose,
    forgetting,
    read,
    require_question,
    segment,
)
from sova.protocols.runs.view import is_uuid
from sova.protocols.upstream import Reach, is_stream, meet

MAX_CANCELED = 1024
"""Runs that were told to stop. AConP has no status for that, so only this tells their end from a failure."""
STOP_PATIENCE = 2.0
"""Seconds for such a run to end, perhaps with a result. It is then canceled in the store, which outlasts a restart."""
MAX_STREAMED = MAX_TASK_BYTES // 4
"""Each event repeats the values before it. Past this the outcome is only waited for, so that the task has room."""
_STREAM = {"Accept": "text/event-stream"}


class AconpOptions(Settings, frozen=True, kw_only=True):
    text_field: str = ""
    """The field of the agent's input that takes a message's text, if its schema does not make that plain."""


class _Reference(Struct):
    name: str


class _Metadata(Struct):
    ref: _Reference


class _Agent(Struct):
    agent_id: str
    metadata: _Metadata


class AconpEndpoint(Endpoint):
    takes_links = names_tasks = True

    def __init__(self, url: str, settings: AgentSettings, described: Description | None, reach: Reach) -> None:
        self._remote, self._timeouts = Remote(url, settings, reach, _words_of), settings.timeouts
        self._options = AconpOptions.read(settings.options)
        self._given = self._description = described
        self._document: Object | None = None
        self._descriptor: Descriptor | None = None
        self._agent_id = ""
        self._is_reference: bool | None = None
        self._canceled: deque[str] = deque(maxlen=MAX_CANCELED)

    async def describe(self) -> Description:
        try:
            try:
                agent_id = self._agent_id or await self._find()
                document = await self._remote.ask(Object, "GET", f"/agents/{segment(agent_id)}/descriptor")
            except NothingThere:
                self._agent_id = ""  # A server may give its agents new ids each time that it starts.
                raise
            if document != self._document:
                self._descriptor = Descriptor.read(document)
                self._description = self._given or self._read(document)
        except (InvalidAgentResponse, formats.Unusable) as error:
            raise NothingThere(f"it has no AConP descriptor: {error}") from None
        assert self._description is not None
        assert self._descriptor is not None
        if self._is_reference is None and (self._descriptor.threads or "custom" in self._descriptor.modes):
            self._is_reference = await self._has_openapi(agent_id)
        self._document, self._agent_id = document, agent_id
        return self._description

    async def _has_openapi(self, agent_id: str) -> bool | None:
        """Only the reference server has that route. None if it must be asked again."""
        try:
            return "openapi" in await self._remote.ask(Object, "GET", f"/agents/{segment(agent_id)}/openapi")
        except (NothingThere, InvalidAgentResponse, errors.CallerFault):
            return False
        except errors.SovaError:
            return None

    async def _find(self) -> str:
        """The URL may name the agent by its id or its name."""
        wanted = self._remote.agent
        if is_uuid(wanted):
            return wanted
        search = {"limit": 1000} | ({"name": wanted} if wanted else {})
        try:
            found = await self._remote.ask(list[_Agent], "POST", "/agents/search", search)
        except errors.InvalidParams as error:
            if wanted or "'name' or 'version'" not in str(error):  # The reference server's words.
                raise
            raise errors.Unreachable("its server lists no agents; end the URL with /agents/ and a name or id") from None
        found = [it for it in found if wanted in ("", it.metadata.ref.name)]
        if wanted and not found:
            raise NothingThere("its server has no agent of that name")
        hint = self._description.name if self._description else ""
        return found[choose([it.agent_id if wanted else it.metadata.ref.name for it in found], hint)].agent_id

    def _read(self, document: Object) -> Description:
        [about] = read_as(NAME, Node(document))
        return replace(about, streams=True, interfaces=[Interface(self._remote.address, NAME, version=VERSION)])

    async def _known(self) -> Descriptor:
        if self._descriptor is None or not self._agent_id:
            await meet(self, self._timeouts)
        assert self._descriptor is not None
        return self._descriptor

    async def send(self, request: Request, errand: Errand) -> Reports:
        about, message = await self._known(), request.message
        headers = JSON | request.trace if request.trace else JSON
        if path := message.task_id:
            require_question(errand)
            asked = errand.rounds()[-1].status.message
            answer = write_input(message, about.answer_schema(asked))
            with forgetting():
                run = await self._remote.ask(Run, "POST", path, answer, headers)
            thread = message.context_id
        else:
            thread = (message.context_id or derived_id("thread", errand.task_id)) if about.threads else ""
            body = self._creation(message, about, errand, thread)
            at = "" if self._is_reference else thread
            runs = f"/threads/{segment(at)}/runs" if at else "/runs"
            body |= {"if_not_exists": "create"} if at else {"on_completion": "keep"}
            run = await self._create(runs, body, at, headers)
            path = f"{runs}/{segment(run.run_id)}"
        yield [Task(Status(State.WORKING), path, thread)]
        async with aclosing(self._follow(path, about, joins=run.status == "pending")) as reports:
            async for batch in reports:
                yield batch

    def _creation(self, message: Message, about: Descriptor, errand: Errand, thread: str) -> Object:
        given = settings_in(message)
        return {
            "agent_id": self._agent_id,
            "input": write_input(message, about.takes, self._options.text_field),
            **given,
            "config": _config(given.get("config", {}), errand, thread if self._is_reference else ""),
            "on_disconnect": "continue",
            **({"stream_mode": about.modes} if "custom" in about.modes and not self._is_reference else {}),
        }

    async def _create(self, runs: str, body: Object, thread: str, headers: dict[str, str]) -> Run:
        try:
            return await self._remote.ask(Run, "POST", runs, body, headers)
        except NotKnown:  # A server may take no notice of `if_not_exists`.
            if not thread:
                raise
        await self._remote.ask(Object, "POST", "/threads", {"thread_id": thread, "if_exists": "do_nothing"})
        return await self._remote.ask(Run, "POST", runs, body, headers)

    async def watch(self, task_id: str) -> Reports:
        about = await self._known()
        if is_pending := await self._is_pending(task_id):
            yield [Task(Status(State.WORKING), task_id)]
        async with aclosing(self._follow(task_id, about, joins=is_pending)) as reports:
            async for batch in reports:
                yield batch

    async def _follow(self, path: str, about: Descriptor, *, joins: bool) -> Reports:
        """Only a wait gives the outcome: a stream that is joined too late never would."""
        reading = Reading(about, self._remote.discreet)
        if joins and about.modes:
            try:
                with await self._remote.open("GET", f"{path}/stream", headers=_STREAM) as response:
                    if is_stream(response) and await self._is_pending(path):
                        listener, size = Listener(response), 0
                        while not reading.over and (arrived := await listener.events()) is not None:
                            size += sum(map(len, arrived))
                            if size > MAX_STREAMED or not (arrived or await self._is_pending(path)):
                                break
                            yield [it for data in arrived for it in reading.take(read(data, Output))]
            except (errors.CallerFault, NothingThere):
                pass  # Its descriptor may promise too much, and the wait will tell if the run is gone.
        if (task := await self._wait(path, reading)) is not None:
            yield [task]

    async def _wait(self, path: str, reading: Reading) -> Task | None:
        """None if the server gave up waiting."""
        try:
            with forgetting(), await self._remote.open("GET", f"{path}/wait") as response:
                if response.status == 204:
                    return None
                outcome = read(await response.read(MAX_TASK_BYTES), Outcome)
        except errors.TaskNotFound:
            if path not in self._canceled:
                raise
            return Task(Status(State.CANCELED), path)
        return reading.ending(path, outcome, canceled=path in self._canceled)

    async def _is_pending(self, path: str) -> bool:
        with forgetting():
            return (await self._remote.ask(Run, "GET", path)).status == "pending"

    async def cancel(self, task_id: str) -> Task:
        about = await self._known()
        self._canceled.append(task_id)
        try:
            with forgetting(), await self._remote.open("POST", f"{task_id}/cancel"):
                pass
        except errors.SovaError as error:
            with suppress(ValueError):
                self._canceled.remove(task_id)
            if not isinstance(error, errors.Unsupported):
                raise
            if await self._is_pending(task_id):
                raise errors.NotCancelable(str(error)) from None
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_PATIENCE):
                if ended := await self._wait(task_id, Reading(about, self._remote.discreet)):
                    return ended
        return Task(Status(State.CANCELED if task_id in self._canceled else State.WORKING), task_id)


def _config(given: Object, errand: Errand, thread: str) -> Object:
    """LangGraph keeps its memory under `thread_id`, so one that a caller chooses is made its owner's alone."""
    own = given.get("configurable") or {}
    if type(own) is not dict:
        return given
    if own.get("thread_id") is not None:
        thread = derived_id("named thread", errand.owner, errand.agent_id, str(own["thread_id"]))
    if thread:
        return given | {"configurable": own | {"thread_id": thread}}
    return given or {"configurable": {}}  # The reference server insists on one.


def _words_of(body: Any) -> str:
    """The specification has a bare string, and servers built on FastAPI wrap it."""
    said = body.get("detail") if type(body) is dict else body
    return json.encode(said).decode() if type(said) is list else said if type(said) is str else ""
