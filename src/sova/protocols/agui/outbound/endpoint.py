"""One replica of an AG-UI agent."""

import asyncio
from contextlib import suppress

from sova.directory.endpoint import Endpoint, Errand, Report, Reports
from sova.directory.settings import AgentSettings
from sova.formats.reader import Node
from sova.model import errors, json
from sova.model.content import Request
from sova.model.description import Description, Interface, Skill
from sova.model.errors import SovaError
from sova.model.ids import derived_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.settings import Settings
from sova.model.task import ArtifactUpdate, StatusUpdate
from sova.protocols.agui import NAME, VERSION
from sova.protocols.agui.outbound.memory import next_run
from sova.protocols.agui.outbound.reading import Reading, Translating
from sova.protocols.chat.native import own_fields, restored
from sova.protocols.chat.stream import Events, headers_for, status
from sova.protocols.upstream import MAX_ERROR_BYTES, Reach, Upstream, is_stream, read_object, refusal, require_up

LINGER = 1.0
"""Seconds to wait for the stream to close after its run has ended, since RUN_ERROR may yet follow RUN_FINISHED."""
_DEFAULTS: Object = {"protocolVersion": VERSION, "state": {}, "tools": [], "context": [], "forwardedProps": {}}
"""Agents from before 1.0 require all but the first."""


class AgUiOptions(Settings, frozen=True, kw_only=True):
    """AG-UI has no card, so the operator says what callers and search are told."""

    name: str = "AG-UI agent"
    """What callers and search are told that it is called."""
    description: str = ""
    """What it does, for callers and search."""
    tags: tuple[str, ...] = ()
    """Words by which it is found."""
    examples: tuple[str, ...] = ()
    """Sample requests, by which it is found."""


class AgUiEndpoint(Endpoint):
    takes_links = True

    def __init__(self, url: str, settings: AgentSettings, described: Description | None, reach: Reach) -> None:
        self._upstream = Upstream(url, settings, reach)
        self._is_known = bool(settings.protocol)
        options = AgUiOptions.read(settings.options)
        self._description = described or Description(
            options.name,
            options.description,
            input_modes=["text/plain", "application/json"],
            output_modes=["text/plain", "application/json"],
            skills=[Skill("chat", options.name, options.description, options.tags, options.examples)],
            streams=True,
            interfaces=[Interface(str(self._upstream.url.with_query(None)), NAME)],
        )

    async def describe(self) -> Description:
        await (self._upstream.ping() if self._is_known else self._detect())
        self._is_known = True
        return self._description

    async def _detect(self) -> None:
        """AG-UI's only request may run the agent whatever its body, so this reads FastAPI's account of the server."""
        url = self._upstream.url
        with await self._upstream.request("GET", url.with_path("/openapi.json", keep_query=True), {}) as response:
            require_up(response)
            body = await response.read(MAX_ERROR_BYTES) if response.status == 200 and not is_stream(response) else b"{}"
        post = Node(read_object(body)).child("paths").child(url.path).child("post")
        schema = post.child("requestBody").child("content").child("application/json").child("schema")
        if "RunAgentInput" not in schema.text("$ref"):
            raise errors.NothingThere("its /openapi.json does not say that it takes AG-UI's `RunAgentInput`")

    async def send(self, request: Request, errand: Errand) -> Reports:
        upstream = self._upstream
        thread_id = request.message.context_id or derived_id("thread", errand.task_id)
        body, reading = await self._prepare(request, errand, thread_id)
        with await upstream.request("POST", upstream.url, headers_for(request), body) as response:
            del body
            if response.status != 200:
                raise await refusal(response, self._read_refusal)
            if not is_stream(response):
                raise errors.InvalidAgentResponse("the agent's answer is not a stream of server-sent events")
            events, opening = Events(response), [status(State.WORKING)]
            while arrived := await (_last_words(events) if reading.over else events.arrived()):
                for data in arrived:
                    reading.take(read_object(data))
                if reading.final is None:
                    yield _in_thread([*opening, *reading.reports()], thread_id)
                    opening = []
        yield _in_thread(reading.ending(), thread_id)

    async def _prepare(self, request: Request, errand: Errand, thread_id: str) -> tuple[bytes, Reading]:
        fields, discreet = own_fields(request, NAME), self._upstream.discreet
        ids = {"threadId": thread_id, "runId": derived_id("run", errand.task_id, request.message.id)}
        if "messages" in fields:
            body = {**_DEFAULTS, **fields, **ids, "messages": restored(fields["messages"], request)}
            return json.encode(body), Reading(ids["runId"], errand.task_id, discreet)
        thread, resume = next_run(request, await errand.conversation(), resumes=bool(errand.rounds()))
        thread.state = fields.get("state", thread.state)
        given = {key: value for key, value in fields.items() if key in ("tools", "context", "forwardedProps")}
        body = {**_DEFAULTS, **given, **ids, "messages": list(thread.messages.values()), "state": thread.state}
        body |= {"resume": resume} if resume else {}
        return json.encode(body), Translating(ids["runId"], errand.task_id, discreet, thread)

    def _read_refusal(self, body: Object, code: int) -> SovaError | None:
        error = body.get("error")
        said = error.get("message") if type(error) is dict else error or body.get("detail") or body.get("message")
        if code not in (400, 422) or type(said) is not str:
            return None
        return errors.InvalidParams(f"the agent refused the run: {self._upstream.words(said)}")


async def _last_words(events: Events) -> list[bytes] | None:
    with suppress(TimeoutError, errors.OutcomeUnknown):
        async with asyncio.timeout(LINGER):
            return await events.arrived()
    return None


def _in_thread(reports: list[Report], thread_id: str) -> list[Report]:
    for report in reports:
        if isinstance(report, ArtifactUpdate | StatusUpdate):
            report.context_id = thread_id
    return reports
