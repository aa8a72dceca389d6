"""One replica of an ACP agent. Its runs have ids, so they are found again after a break."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from sova import formats
from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.formats.reader import Node
from sova.formats.registry import read_as
from sova.model import errors
from sova.model.content import Request
from sova.model.description import Description, Interface
from sova.model.errors import InvalidAgentResponse, NothingThere
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES, Task
from sova.protocols.acp import NAME, VERSION
from sova.protocols.acp.parts import USER, write_input, write_message
from sova.protocols.acp.reading import Event, Reading, Run, read_run
from sova.protocols.chat.stream import headers_for
from sova.protocols.runs.remote import Listener, Remote, choose, forgetting, read, require_question, segment
from sova.protocols.upstream import Reach, is_stream, meet


class _Listing(Struct):
    agents: list[Object]


class AcpEndpoint(Endpoint):
    takes_links = names_tasks = True

    def __init__(self, url: str, settings: AgentSettings, described: Description | None, reach: Reach) -> None:
        self._remote, self._timeouts = Remote(url, settings, reach, _words_of), settings.timeouts
        self._given = self._description = described
        self._manifest: Object | None = None
        self._is_detected = bool(settings.protocol)
        self._name = ""

    async def describe(self) -> Description:
        try:
            manifest = await self._find()
            if not self._is_detected:  # Many servers have a list at /agents.
                await self._remote.ask(dict, "GET", "/ping")
            if manifest != self._manifest:
                self._description = self._given or self._read(manifest)
        except (InvalidAgentResponse, formats.Unusable) as error:
            raise NothingThere(f"it has no ACP manifest: {error}") from None
        assert self._description is not None
        self._manifest, self._name, self._is_detected = manifest, str(manifest.get("name")), True
        return self._description

    async def _find(self) -> Object:
        """It keeps to the agent that it first found, though the server may gain others."""
        remote = self._remote
        if name := self._name or remote.agent:
            return await remote.ask(Object, "GET", f"/agents/{segment(name)}")
        found = (await remote.ask(_Listing, "GET", "/agents", limit="1000")).agents
        if len(found) != 1 and not self._is_detected:
            await remote.ask(dict, "GET", "/ping")
        return found[choose([str(it.get("name")) for it in found], self._given.name if self._given else "")]

    def _read(self, manifest: Object) -> Description:
        [about] = read_as(NAME, Node(manifest))
        return replace(about, streams=True, interfaces=[Interface(self._remote.address, NAME, version=VERSION)])

    async def send(self, request: Request, errand: Errand) -> Reports:
        if not self._name:
            await meet(self, self._timeouts)
        remote, message = self._remote, request.message
        body: Object = {"mode": "stream"}
        if message.task_id:
            require_question(errand)
            answer = {"type": "message", "message": write_message(USER, message.parts)}
            body |= {"run_id": message.task_id, "await_resume": answer}
            with forgetting():
                response = await remote.open("POST", f"/runs/{segment(message.task_id)}", body, headers_for(request))
        else:
            body |= {"agent_name": self._name, "input": write_input(message)}
            body |= {"session_id": message.context_id} if message.context_id else {}
            response = await remote.open("POST", "/runs", body, headers_for(request))
        del body
        with response:
            if not is_stream(response):
                yield [read_run(read(await response.read(MAX_TASK_BYTES), Run), remote.discreet)]
                return
            reading = Reading(message.task_id or response.headers.get("Run-ID", ""), remote.discreet)
            listener = Listener(response)
            while not reading.over:
                arrived = await listener.events()
                for data in arrived or ():
                    reading.take(read(data, Event))
                if not arrived and reading.run_id:
                    with suppress(errors.SovaError):  # None from here may say that the message never arrived.
                        reading.check(await self._get(reading.run_id))
                if reading.has_begun:
                    yield reading.reports()
                if arrived is None:
                    break
            if not reading.has_begun:
                raise errors.OutcomeUnknown("the agent's stream ended before its run began")

    async def watch(self, task_id: str) -> Reports:
        """ACP has no way to join a stream again, so the run is polled."""
        yield [read_run(await self._get(task_id), self._remote.discreet)]

    async def cancel(self, task_id: str) -> Task:
        try:
            with forgetting():
                run = await self._remote.ask(Run, "POST", f"/runs/{segment(task_id)}/cancel")
        except errors.Unsupported:  # It has just finished.
            run = await self._get(task_id)
        return read_run(run, self._remote.discreet)

    async def _get(self, run_id: str) -> Run:
        with forgetting():
            return await self._remote.ask(Run, "GET", f"/runs/{segment(run_id)}")


def _words_of(body: object) -> str:
    return str(body["message"]) if type(body) is dict and "code" in body and "message" in body else ""
