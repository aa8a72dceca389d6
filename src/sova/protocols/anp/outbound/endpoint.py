"""One replica of an ANP agent, whose OpenRPC methods are its skills."""

import asyncio
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, NamedTuple

from msgspec.structs import replace
from yarl import URL

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.formats import anp
from sova.formats.parsing import parse
from sova.formats.reader import Node, Unusable, clipped
from sova.formats.registry import read_as
from sova.model import errors, json
from sova.model.content import Artifact, Part, Request
from sova.model.description import Description, Interface
from sova.model.errors import InvalidParams, NothingThere
from sova.model.invocation import MAX_SUGGESTED, invocation
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate
from sova.protocols.anp import NAME
from sova.protocols.anp.outbound.peer import Peer
from sova.protocols.anp.wire.description import AD, RESERVED
from sova.protocols.chat.stream import status
from sova.protocols.servers import server_of
from sova.protocols.upstream import meet, require_up

MAX_LINKED = 64
"""OpenRPC documents of one agent. The SDK can give each method its own."""


class _Edition(NamedTuple):
    mark: bytes
    """The same for as long as the agent's documents say the same."""
    description: Description
    methods: dict[str, tuple[URL, list[str] | None]]
    did: str


class AnpEndpoint(Endpoint):
    binds_skills = True

    def __init__(self, peer: Peer, settings: AgentSettings, described: Description | None) -> None:
        self._peer, self._settings, self._given = peer, settings, described
        url = peer.url
        beneath = url.with_path(url.path.rstrip("/") + AD, keep_query=True)
        self._places = [url] if url.path.endswith(".json") else [beneath, url] if settings.protocol else [beneath]
        self._edition: _Edition | None = None

    async def describe(self) -> Description:
        if self._given is not None:
            await self._ping()
        if self._given is not None and self._given.format != NAME:  # Its skills must then be the methods at the URL.
            methods = dict.fromkeys((it.id for it in self._given.skills), (self._peer.url, None))
            self._edition = _Edition(b"", self._given, dict(methods), self._given.identifier)
            return self._given
        try:
            original, document, url = await self._find()
            await self._complete(document, url)
            mark = json.encode({key: it for key, it in document.items() if key != "created"})  # The SDK's is now.
            if self._edition is None or self._edition.mark != mark:
                self._edition = await asyncio.to_thread(self._read, mark, original, document, url)
        except errors.CallerFault as error:
            raise errors.Unreachable(f"its description cannot be used: {self._peer.discreet(str(error))}") from None
        return self._edition.description

    async def _ping(self) -> None:
        with suppress(errors.AgentFault), await self._peer.request("OPTIONS", self._peer.url, {}) as response:
            require_up(response)

    async def _find(self) -> tuple[bytes, Object, URL]:
        if self._given is not None:
            return self._given.original, await _parsed(self._given.original), self._peer.url
        problems = []
        for url in self._places:
            try:
                document = await _parsed(data := await self._peer.fetch(url))
                if not anp.FORMAT.recognise(Node(document)) or "items" in document:
                    raise Unusable("it is another kind of document")
            except (NothingThere, Unusable, errors.InvalidAgentResponse) as problem:
                problems.append(problem)
            else:
                self._places = [url]
                return data, document, url
        raise NothingThere(f"it has no ANP description: {self._peer.discreet(str(problems[0]))}")

    async def _complete(self, document: Object, url: URL) -> None:
        """Puts in the OpenRPC documents that it links to."""
        if len(linked := anp.linked(document)) > MAX_LINKED:
            raise Unusable(f"it links to more than {MAX_LINKED} OpenRPC documents")
        for interface in linked:
            try:
                interface["content"] = await _parsed(
                    await self._peer.fetch(self._place([Node(interface).url("url")], url))
                )
            except (NothingThere, errors.InvalidAgentResponse) as problem:
                raise Unusable(f"an OpenRPC document cannot be fetched: {problem}") from None

    def _read(self, mark: bytes, original: bytes, document: Object, url: URL) -> _Edition:
        methods = {
            name: (self._place(it.servers, url), it.positions)
            for name, it in anp.methods(document).items()
            if it.servers and name not in RESERVED
        }
        self._peer.addresses = {str(it) for it in (url, *(server for server, _ in methods.values()))}
        whole = read_as(NAME, Node(document))[0]
        interfaces = [Interface(it, NAME, "JSONRPC") for it in sorted(self._peer.addresses)]
        skills = [it for it in whole.skills if it.id in methods]
        about = self._given or replace(whole, skills=skills, interfaces=interfaces, original=original)
        return _Edition(mark, about, methods, whole.identifier)

    def _place(self, named: list[str], beside: URL) -> URL:
        """A description that the operator gave with a `url` says only where things are at that origin."""
        url = server_of(named, beside)
        return beside.join(url.relative()) if self._given and self._settings.replicas else url

    async def _met(self) -> _Edition:
        await meet(self, self._settings.timeouts)
        assert self._edition is not None
        return self._edition

    async def send(self, request: Request, errand: Errand) -> Reports:
        _, about, methods, _ = self._edition or await self._met()
        if not methods:
            raise errors.Unsupported("the agent has no OpenRPC method; if it takes messages, set `options.encrypt`")
        name, arguments = invocation(request.message, about.skills)
        if name not in methods:
            names = ", ".join(map(clipped, islice(methods, MAX_SUGGESTED)))
            raise InvalidParams(f"the agent has no skill {clipped(name)!r}; it has {names}")
        url, positions = methods[name]
        params = arguments if positions is None else _in_order(arguments, positions)
        result, error = await self._peer.call(url, name, params, request.trace)
        if error is not None:
            yield [self._peer.failure(error)]
        else:
            part = Part(result) if type(result) is str else Part(data=result)
            yield [ArtifactUpdate(Artifact("result", [part]), last_chunk=True), status(State.COMPLETED)]


async def _parsed(data: bytes) -> Object:
    if type(document := await asyncio.to_thread(parse, data)) is not dict:
        raise Unusable("it is not a JSON or YAML object")
    return document


def _in_order(arguments: Object, positions: list[str]) -> list[Any]:
    given = [arguments[it] for it in takewhile(arguments.__contains__, positions)]
    if len(given) != len(arguments):
        raise InvalidParams(f"this skill takes its arguments in order, with none left out: {', '.join(positions)}")
    return given
