"""Calls an agent over CoAP: one that speaks the binding, or any resource that answers a POST."""

import re
from contextlib import aclosing
from typing import Literal
from urllib.parse import quote

from yarl import URL

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.model import errors
from sova.model.content import Artifact, Message, Request
from sova.model.description import Description, without_addresses
from sova.model.errors import CallerFault, InvalidAgentResponse, SovaError
from sova.model.lifecycle import FINAL, SETTLED, State
from sova.model.round import joined
from sova.model.task import Status, Task
from sova.net.coap import bodies
from sova.net.coap.bodies import BYTES, CBOR, JSON, LINKS, TEXT
from sova.net.coap.client import Remote, refusal
from sova.net.coap.request import Answer, Code
from sova.protocols.coap import wire
from sova.protocols.coap.content import read_part, write_part
from sova.protocols.coap.links import CORE, Link, read_links
from sova.protocols.coap.options import CoapOptions
from sova.protocols.upstream import Reach, meet

_DIAGNOSTIC = re.compile(r"([A-Z_]+)(?: (\S+))?: (.*)", re.S)


class CoapEndpoint(Endpoint):
    def __init__(self, url: str, settings: AgentSettings, described: Description | None, reach: Reach) -> None:
        self._url, self._timeouts, self._given = URL(url), settings.timeouts, described
        self._options = options = CoapOptions.read(settings.options)
        self._remote = Remote(
            self._url,
            reach.client,
            trusted=bool(settings.replicas),
            connect_timeout=settings.timeouts.connect,
            oscore=settings.auth.oscore,
            sequences=reach.sequences,
        )
        self._description = described
        self._binding: Literal["tasks", "plain"] | None = options.binding
        self._form = CBOR if options.format == "cbor" else JSON
        self._met = bool(options.binding and options.format)

    async def describe(self) -> Description:
        link = await self._link()
        self._binding = self._options.binding or ("tasks" if wire.RESOURCE_TYPE in link.words("rt") else "plain")
        if self._options.format is None:
            self._form = CBOR if str(CBOR) in link.words("ct") else JSON
        self._met = True
        found = self._given or await self._described(link)
        if found != self._description:
            self._description = found
        return self._description or found

    async def _link(self) -> Link:
        """A server may ignore the filter, refuse it, or list nothing at all."""
        if self._url.scheme != "coap":
            raise errors.NothingThere("its description names CoAP, and an address that is not CoAP's")
        path, core = self._url.raw_path, self._url.with_path(CORE)
        answer = await self._remote.request(Code.GET, core.with_query(href=self._url.path))
        if answer.code in (Code.BAD_REQUEST, Code.BAD_OPTION):
            answer = await self._remote.request(Code.GET, core)
        if not answer.ok and self._is_known and isinstance(refusal(answer), errors.NothingThere):
            return Link(path, {})
        if not answer.ok:
            raise self._refusal(answer)
        links = read_links(answer.body) if answer.format in (None, LINKS) else []
        link = next((it for it in links if it.href.rstrip("/") in (path.rstrip("/"), str(self._url))), None)
        if link is None and not self._is_known:
            raise errors.NothingThere(f"its {CORE} does not list that path; check `url`, or give a `description`")
        return link or Link(path, {})

    @property
    def _is_known(self) -> bool:
        return bool(self._given or self._options.binding)

    async def _described(self, link: Link) -> Description:
        name, title = self._url.name or "agent", link.attributes.get("title", "")
        if self._binding == "plain":
            return Description(name, title, tags=link.words("rt"))
        answer = await self._remote.request(Code.GET, self._url, accept=self._form)
        if answer.code == Code.METHOD_NOT_ALLOWED:
            return Description(name, title, streams=True)
        if not answer.ok:
            raise self._refusal(answer)
        try:
            return wire.read_description(bodies.decode(answer.body, answer.format), name)
        except CallerFault as error:
            raise InvalidAgentResponse(f"its description cannot be read: {error}") from None

    async def _meet(self) -> None:
        if not self._met:
            await meet(self, self._timeouts)

    async def send(self, request: Request, errand: Errand) -> Reports:
        await self._meet()
        if self._binding == "plain":
            yield [await self._post(request.message)]
            return
        body, url = bodies.encode(wire.write_request(request), self._form), self._url.extend_query("wait=0&full")
        answer = self._read(await self._remote.request(Code.POST, url, body, form=self._form))
        if type(answer) is Task and not answer.id and answer.status.state not in SETTLED:
            raise InvalidAgentResponse("the agent's answer is unfinished, and names no `task` to follow")
        yield [answer]

    async def _post(self, message: Message) -> Task:
        parts = joined(message.parts)
        if len(parts) > 1:
            raise errors.InvalidParams("this agent is a plain CoAP resource, so send one part only")
        body, form = write_part(parts[0], self._form)
        answer = await self._remote.request(Code.POST, self._url, body, form=form)
        if not answer.ok:
            raise self._refusal(answer)
        try:
            results = [read_part(answer.body, _format_of(answer))] if answer.body else []
        except errors.ContentTypeNotSupported:
            results = [read_part(answer.body, BYTES)]
        except CallerFault as error:
            raise InvalidAgentResponse(f"the agent's answer cannot be read: {error}") from None
        return Task(Status(State.COMPLETED), artifacts={"": Artifact(parts=results)} if results else {})

    async def watch(self, task_id: str) -> Reports:
        await self._meet()
        async with aclosing(self._remote.observe(self._task_url(task_id), accept=self._form)) as answers:
            async for answer in answers:
                task = self._read_task(answer, task_id)
                finished = task.status.state in FINAL
                yield [task]
                if finished:
                    return

    async def cancel(self, task_id: str) -> Task:
        await self._meet()
        answer = await self._remote.request(Code.DELETE, self._task_url(task_id), accept=self._form)
        if answer.ok and not answer.body:
            return Task(Status(State.CANCELED), task_id)
        if answer.code in (Code.CONFLICT, Code.METHOD_NOT_ALLOWED):
            raise errors.NotCancelable("the agent cannot cancel the task")
        return self._read_task(answer, task_id)

    def _task_url(self, task_id: str) -> URL:
        """The id is one segment, whatever it holds."""
        path = f"{self._url.raw_path.rstrip('/')}/tasks/{quote(task_id, safe='')}"
        return self._url.with_path(path, encoded=True, keep_query=True).extend_query("full")

    def _read_task(self, answer: Answer, task_id: str) -> Task:
        if answer.code == Code.NOT_FOUND:
            raise errors.TaskNotFound("the agent does not know the task")
        task = self._read(answer)
        if type(task) is not Task or task.id not in ("", task_id):
            raise InvalidAgentResponse("the agent answered with something other than the task")
        task.id = task_id
        return task

    def _read(self, answer: Answer) -> Task | Message:
        if not answer.ok:
            raise self._refusal(answer)
        try:
            return wire.read_answer(bodies.decode(answer.body, answer.format, keep_bytes=True))
        except CallerFault as error:
            raise InvalidAgentResponse(f"the agent's answer cannot be read: {error}") from None

    def _refusal(self, answer: Answer) -> SovaError:
        said = without_addresses(answer.body[:1024].decode(errors="replace"), [str(self._url)])
        match = _DIAGNOSTIC.fullmatch(said) if self._binding == "tasks" else None
        if match and answer.code >> 5 == 4 and (kind := SovaError.named(match[1])) in _PASSED_ON:
            return kind(match[3])
        if match and match[1] == errors.ShuttingDown.reason:
            return errors.OutcomeUnknown("the agent is restarting") if match[2] else refusal(answer)
        return refusal(answer, said)


_PASSED_ON = (
    errors.InvalidParams,
    errors.TaskNotFound,
    errors.Unsupported,
    errors.ContentTypeNotSupported,
    errors.ExtensionRequired,
)
"""The refusals that are about the message, and not about Sova as the agent's caller."""


def _format_of(answer: Answer) -> int:
    if answer.format is not None:
        return answer.format
    return TEXT if answer.body.decode(errors="ignore").encode() == answer.body else BYTES
