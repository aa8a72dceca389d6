"""One replica of an API. Its tasks are tethered: a call lasts as long as its requests do."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace
from yarl import URL

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.formats import schemas
from sova.formats.reader import Unusable, clipped
from sova.model.content import Message, Part, Request
from sova.model.description import Description, Interface, Skill
from sova.model.errors import AgentFault, InvalidParams, NothingThere, SovaError, Unreachable, Unsupported
from sova.model.invocation import Invocation, invocation
from sova.protocols.openapi.answers import outcome
from sova.protocols.openapi.documents import Document, Remote, Shelf
from sova.protocols.openapi.flows import Flow, Flows, Plan, Progress, Source
from sova.protocols.openapi.operations import Api, Operation, is_supplied, listed
from sova.protocols.openapi.running import run
from sova.protocols.openapi.server import Access
from sova.protocols.servers import absolute, server_of
from sova.protocols.upstream import Reach, meet, origin_of

SOURCE_LIFETIME = 300.0
"""Seconds until a probe asks again for a flow's source."""
SOURCE_PATIENCE = 30.0
"""Seconds to fetch and read one. The largest YAML takes several."""
_USUAL_PATHS = ("openapi.json", "openapi.yaml", "swagger.json", "v3/api-docs", ".well-known/agents.json", "agents.json")


@dataclass(slots=True)
class _Edition:
    """What follows from one version of the document."""

    document: Document
    description: Description
    servers: dict[tuple[str, str], URL] = field(default_factory=dict)
    """By source, and by the server that an operation names."""
    sources: dict[str, Remote] = field(default_factory=dict)
    plans: dict[str, Plan] = field(default_factory=dict)


class ApiEndpoint(Endpoint):
    binds_skills = True

    def __init__(
        self, url: str, settings: AgentSettings, described: Description | None, reach: Reach, shelf: Shelf
    ) -> None:
        self._url, self._settings, self._shelf = URL(url), settings, shelf
        self._access = Access(url, settings, reach)
        self._given = shelf.reading(bytes(described.original)) if described else None
        self._remote: Remote | None = None
        self._edition: _Edition | None = None

    async def describe(self) -> Description:
        if self._given is None:
            document = await (self._remote.fetch() if self._remote else self._search())
        else:
            try:
                document = await self._given.document()
            except Unusable as error:
                raise Unreachable(f"its description cannot be used: {self._access.veil.words(str(error))}") from None
        if self._edition is None or self._edition.document is not document:
            self._edition = _Edition(document, self._described(document))
        edition = self._edition
        await self._check_servers(edition)
        return edition.description

    async def _search(self) -> Document:
        """Many A2A agents have an /openapi.json too, so the usual paths are tried only if the protocol is named."""
        beneath = (self._url.joinpath(it) for it in _USUAL_PATHS if self._settings.protocol)
        remotes, problems = [Remote(it, self._access, self._shelf) for it in (self._url, *beneath)], []
        for remote in remotes:
            try:
                document = await remote.fetch()
            except NothingThere as problem:
                problems.append(problem)
            else:
                self._remote = remote
                return document
        raise NothingThere(f"it has no OpenAPI document or agents.json: {problems[0]}")

    def _described(self, document: Document) -> Description:
        whole, content = document
        skills = [self._offered(it, content) for it in whole.skills]
        return replace(whole, skills=skills, interfaces=[*whole.interfaces, Interface(str(self._url), "openapi")])

    def _offered(self, skill: Skill, content: Api | Flows) -> Skill:
        """Callers are not asked for what the operator supplies."""
        known = content.operations if isinstance(content, Api) else content.flows
        if not (skill.input_schema and skill.id in known):
            return skill
        parameters = known[skill.id].signature.parameters
        if not (hidden := {name for name, it in parameters.items() if is_supplied(it, self._access.supplied)}):
            return skill
        properties = {name: it for name, it in skill.input_schema.get("properties", {}).items() if name not in hidden}
        required = [it for it in skill.input_schema.get("required", ()) if it not in hidden]
        return replace(skill, input_schema=schemas.of_fields(properties, required))

    async def _check_servers(self, edition: _Edition) -> None:
        """Any place but the operator's own is probed only once a call has gone there."""
        own = self._url if self._settings.replicas else None
        if own and self._given:
            await self._access.ping(own)
        if (last := self._access.last) and not (own and origin_of(own) == origin_of(last)):
            await self._access.ping(last)
        for source in list(edition.sources.values()):
            if (before := source.document) and time.monotonic() - source.asked_at > SOURCE_LIFETIME:
                with suppress(SovaError):  # The one at hand goes on serving.
                    if await source.fetch() is not before:
                        edition.plans.clear()
                        edition.servers.clear()

    async def _met(self) -> _Edition:
        if self._given:
            with suppress(Unusable):
                await self._given.document()  # This may take longer than an agent is given to answer.
        await meet(self, self._settings.timeouts)
        assert self._edition is not None
        return self._edition

    async def send(self, request: Request, errand: Errand) -> Reports:
        edition = self._edition or await self._met()
        content = edition.document.content
        (skill, arguments), files = _read(request.message, edition.description.skills)
        known = content.operations if isinstance(content, Api) else content.flows
        if skill not in known:
            raise InvalidParams(f"the agent has no skill {clipped(skill)!r}; it has {listed(known)}")
        if isinstance(content, Api):
            operation = content.operations[skill]
            prepared = operation.called(arguments, files, self._access.supplied)
            answer = await self._access.call(self._server(edition, "", operation), prepared, request.trace)
            yield outcome(answer, self._access.veil)
            return
        if files:
            raise InvalidParams("a flow takes files only in base64, among its arguments")
        plan = edition.plans.get(skill) or await self._plan(edition, content, content.flows[skill])
        progress = Progress(plan, arguments, self._access.supplied)
        servers = [self._server(edition, it.action.source, it.operation) for it in plan.steps]
        async with aclosing(run(progress, servers, self._access, request.trace)) as reports:
            async for batch in reports:
                yield batch

    def _server(self, edition: _Edition, source: str, operation: Operation) -> URL:
        key = source, operation.server
        if key not in edition.servers:
            edition.servers[key] = self._locate(edition, source, operation.server)
        return edition.servers[key]

    def _locate(self, edition: _Edition, source: str, own: str) -> URL:
        """`own` is the server that an operation names for itself."""
        remote, base = edition.sources.get(source) or self._remote, self._url.with_query(None)
        if remote is None:
            return server_of([own], base) if own and not self._settings.replicas else self._url
        if self._given and self._settings.replicas and _home(remote) == _home(next(iter(edition.sources.values()))):
            return self._url
        if source or remote.url == self._url:
            return server_of([own] if own else _api(remote).servers, remote.url)
        named = _home(remote)  # The document was found beneath the URL, which is therefore the server's.
        return base.with_path(named.raw_path, encoded=True) if named and base.raw_path == "/" else base

    async def _plan(self, edition: _Edition, flows: Flows, flow: Flow) -> Plan:
        """The first source is the one whose server an operator's URL replaces, so the others are compared with it."""
        first = list(flows.sources)[:1] if self._given and self._settings.replicas else []
        names = dict.fromkeys([*first, *(it.source for it in flow.actions if it.source in flows.sources)])
        apis = {name: await self._source(edition, name, flows.sources[name]) for name in names}
        plan = edition.plans[flow.id] = Plan(flow, apis)
        return plan

    async def _source(self, edition: _Edition, name: str, source: Source) -> Api:
        about = f"the source {clipped(name)!r}"
        if name not in edition.sources:
            beside = self._remote.url if self._remote else self._url / "" if self._settings.replicas else None
            if not (name and (url := absolute(source.location, beside))):
                raise Unsupported(f"{about} is at no URL that Sova can use; give the agent a `url`")
            edition.sources[name] = Remote(url, self._access, self._shelf, source.overrides)
        remote = edition.sources[name]
        try:
            async with asyncio.timeout(min(SOURCE_PATIENCE, self._settings.timeouts.answer / 2)):
                document = await remote.cached()
        except NothingThere as error:
            raise Unsupported(f"{about} cannot be used: {error}") from None
        except (AgentFault, Unreachable, TimeoutError) as error:
            self._access.last = remote.url
            raise Unreachable(f"{about} cannot be fetched: {str(error) or 'it does not answer'}") from None
        if not isinstance(document.content, Api):
            raise Unsupported(f"{about} is not an OpenAPI document")
        return document.content


def _api(remote: Remote) -> Api:
    content = remote.document and remote.document.content
    return content if isinstance(content, Api) else Api({}, [])


def _home(remote: Remote) -> URL | None:
    return next(filter(None, (absolute(it, remote.url) for it in _api(remote).servers)), None)


def _read(message: Message, skills: Sequence[Skill]) -> tuple[Invocation, list[Part]]:
    """Files travel beside the part that holds the arguments."""
    if files := [it for it in message.parts if it.raw is not None]:
        message = replace(message, parts=[it for it in message.parts if it.raw is None] or [Part(data={})])
    return invocation(message, skills), files
