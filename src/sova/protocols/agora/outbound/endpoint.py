"""One replica of an Agora agent. The protocol documents that it or its operator lists are its skills."""

import asyncio
import re

from yarl import URL

from sova.directory.endpoint import Endpoint, Errand, Report, Reports
from sova.directory.settings import AgentSettings
from sova.formats.writing import keyed
from sova.model import errors, json
from sova.model.content import Artifact, Message, Part, Request
from sova.model.description import Description, Interface, Skill
from sova.model.ids import new_id, slug
from sova.model.invocation import named_in
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.settings import Settings
from sova.model.task import MAX_TASK_BYTES, ArtifactUpdate, Note
from sova.protocols.agora import NAME
from sova.protocols.agora.sources import document_at
from sova.protocols.agora.wire import envelope
from sova.protocols.agora.wire.documents import MAX_DOCUMENT, as_source, front_matter, hash_of, read_hash
from sova.protocols.agora.wire.envelope import DOCUMENT, HASH, NEGOTIATION
from sova.protocols.chat.prose import text_of
from sova.protocols.chat.stream import status
from sova.protocols.upstream import MAX_ERROR_BYTES, Reach, Upstream, meet, read_http_status, read_object, refusal

MAX_PROTOCOLS = 64
CHAT = "chat"
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json"}
_ID = re.compile(r"[\w~%-][\w.~%-]{0,511}", re.ASCII)
_FORGOTTEN = "The agent has forgotten this conversation. The next message in it begins a new one."


class Options(Settings, frozen=True, kw_only=True):
    """Agora has no card, so the operator says what callers and search are told."""

    name: str = "Agora agent"
    """What callers and search are told that it is called."""
    description: str = ""
    """What it does, for callers and search."""
    tags: tuple[str, ...] = ()
    """Words by which it is found."""
    protocols: tuple[str, ...] = ()
    """The text of each document that the agent follows and does not list."""
    conversations: bool = True
    """Each context is one of the agent's conversations. False sends each message on its own."""


class AgoraEndpoint(Endpoint):
    def __init__(self, url: str, settings: AgentSettings, described: Description | None, reach: Reach) -> None:
        self._upstream, self._client, self._settings = Upstream(url, settings, reach), reach.client, settings
        self._options, self._given = Options.read(settings.options), described
        self._description: Description | None = None
        self._listed: dict[str, str] = {}
        """The documents that it lists, by hash."""
        self._documents: dict[str, str] = {}
        """By the id of their skill."""
        self._known = bool(settings.protocol)

    def _url(self, path: str) -> URL:
        url = self._upstream.url
        return url.with_path(url.raw_path.rstrip("/") + path, encoded=True, keep_query=True)

    async def describe(self) -> Description:
        listing = await self._listing()
        if not (self._known or listing or await self._has_conversations()):
            raise errors.NothingThere("it neither lists Agora protocols nor has Agora's conversations")
        self._known = True
        found = await asyncio.gather(*(self._document(key, sources) for key, sources in listing.items()))
        listed = {key: it for key, it in zip(listing, found, strict=True) if it}
        if self._description is None or listed != self._listed:
            self._description = await asyncio.to_thread(self._describing, list(listed.values()))
            self._listed = listed
        return self._given or self._description

    async def _document(self, key: str, sources: list[str]) -> str | None:
        return self._listed.get(key) or await document_at(sources, key, self._client, self._upstream.route)

    async def _listing(self) -> dict[str, list[str]]:
        """Sources by hash. The SDK's server has no listing, but its 404 shows that it is up."""
        with await self._upstream.request("GET", self._url(envelope.LISTING), {}) as response:
            if response.status in (429, 502, 503, 504):
                raise errors.Unreachable(str(read_http_status(response.status)))
            if response.status != 200 or "json" not in response.headers.get("Content-Type", ""):
                return {}
            try:
                found = read_object(await response.read(MAX_PROTOCOLS * MAX_DOCUMENT))
            except errors.InvalidAgentResponse:
                return {}
        usable = [(read_hash(key), it) for key, it in found.items() if read_hash(key) and type(it) is list]
        return {key: [it for it in sources if type(it) is str] for key, sources in usable[:MAX_PROTOCOLS]}

    async def _has_conversations(self) -> bool:
        """Only a server that says it has this route is sent anything, and only to a conversation that is not there."""
        url = self._url(envelope.CONVERSATIONS + new_id())
        with await self._upstream.request("OPTIONS", url, {}) as response:
            if set(response.headers.get("Allow", "").replace(",", " ").split()) != {"POST", "DELETE", "OPTIONS"}:
                return False
        with await self._upstream.request("POST", url, _HEADERS, b"{}") as response:
            return _is_forgotten(read_object(await response.read(MAX_ERROR_BYTES)))

    def _describing(self, listed: list[str]) -> Description:
        options, documents = self._options, list(dict.fromkeys((*self._options.protocols, *listed)))
        skills = keyed([Skill(CHAT, options.name, options.description, options.tags), *map(_skill, documents)])
        self._documents = {skill.id: it for skill, it in zip(skills[1:], documents, strict=True)}
        return Description(
            options.name,
            options.description,
            input_modes=["text/plain", "application/json"],
            output_modes=["text/plain"],
            skills=skills,
            interfaces=[Interface(str(self._upstream.url.with_query(None)), NAME)],
        )

    async def send(self, request: Request, errand: Errand) -> Reports:
        if self._description is None:
            await meet(self, self._settings.timeouts)
        query = self._query(request.message)
        conversation = ""
        if self._options.conversations:
            query["multiround"] = True
            memos = (it.memo for it in reversed(await errand.conversation()) if it.memo and HASH in it.memo)
            conversation = next((it["id"] for it in memos if it[HASH] == query[HASH]), "")
        url = self._url(envelope.CONVERSATIONS + conversation) if conversation else self._upstream.url
        headers = _HEADERS | request.trace if request.trace else _HEADERS
        with await self._upstream.request("POST", url, headers, json.encode(query)) as response:
            if conversation and response.status in (404, 410):
                answer: Object = {"status": envelope.FAILURE, "message": "conversation not found"}
            elif response.status != 200:
                raise await refusal(response, self._read_refusal)
            else:
                answer = read_object(await response.read(MAX_TASK_BYTES))
        yield self._reports(answer, query[HASH], conversation)

    def _query(self, message: Message) -> Object:
        """Sources are always data URIs, so that the agent is never made to fetch from an address of a caller's."""
        given = message.metadata.get(NAME, {}) if message.metadata else {}
        if type(given) is not dict or type(document := given.get(DOCUMENT, "")) is not str:
            raise errors.InvalidParams(f"`{NAME}` in the message's metadata must be an object, and `{DOCUMENT}` text")
        body = text_of(message.parts)
        if given.get(HASH) == NEGOTIATION:
            return {HASH: NEGOTIATION, "protocolSources": [], "body": body}
        if not document and (named := named_in(message)) and named.skill in self._documents:
            document = self._documents[named.skill]
            if not (message.metadata and "skill" in message.metadata):
                body = json.encode(named.arguments).decode()
        sources = [as_source(document)] if document else []
        return {HASH: hash_of(document) if document else None, "protocolSources": sources, "body": body}

    def _reports(self, answer: Object, key: str | None, conversation: str) -> list[Report]:
        said, outcome, begun = answer.get("body"), answer.get("status"), answer.get("conversationId")
        if type(outcome) is not str or (outcome == envelope.SUCCESS and said is None):
            raise errors.InvalidAgentResponse("the agent's answer lacks Agora's `status` or `body`")
        reports: list[Report] = []
        if (current := conversation or begun) is not None:
            if type(current) is not str or not _ID.fullmatch(current):
                raise errors.InvalidAgentResponse("the agent's `conversationId` does not fit in a URL")
            reports.append(Note(memo={HASH: key, "id": current}))  # In every turn, as only the latest are recalled.
        if outcome == envelope.SUCCESS:
            part = Part(said) if type(said) is str else Part(data=said)
            reports.append(ArtifactUpdate(Artifact("answer", [part]), last_chunk=True))
            ending = status(State.COMPLETED)
        elif conversation and _is_forgotten(answer):
            reports.append(Note(memo={HASH: key, "id": ""}))
            ending = status(State.FAILED, Part(_FORGOTTEN))
        else:
            ending = status(State.REJECTED if outcome == envelope.REJECTED else State.FAILED, Part(self._words(answer)))
        return [*reports, ending]

    def _words(self, answer: Object) -> str:
        said = answer.get("message") or answer.get("body") or "The agent gave no reason."
        return self._upstream.words(str(said))

    def _read_refusal(self, body: Object, code: int) -> errors.SovaError | None:
        if type(body.get("status")) is not str or code not in (400, 422, 500):
            return None
        return (errors.AgentError if code == 500 else errors.InvalidParams)(self._words(body))


def _skill(document: str) -> Skill:
    fields = front_matter(document)
    name = fields.text("name") or "Protocol"
    return Skill(slug(name), name, fields.text("description"), ["protocol"])


def _is_forgotten(answer: Object) -> bool:
    said = str(answer.get("message", "")).lower()
    return answer.get("status") in ("error", envelope.FAILURE) and said.startswith("conversation not found")
