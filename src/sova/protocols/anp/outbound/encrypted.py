"""One replica of an ANP agent that is sent encrypted messages. Each has a session of its own."""

import time

from msgspec.structs import replace
from yarl import URL

from sova.directory.endpoint import Errand, Report, Reports
from sova.directory.settings import AgentSettings
from sova.model import errors
from sova.model.content import Artifact, Message, Request
from sova.model.description import Description, Skill
from sova.model.ids import derived_id, new_id
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, State
from sova.model.task import ArtifactUpdate, Note
from sova.protocols.anp import identity
from sova.protocols.anp.outbound.endpoint import AnpEndpoint
from sova.protocols.anp.outbound.peer import Peer
from sova.protocols.anp.outbound.replies import Replies
from sova.protocols.anp.wire import rpc
from sova.protocols.anp.wire.direct import Plain, Session
from sova.protocols.chat.prose import text_of
from sova.protocols.chat.stream import status
from sova.protocols.servers import server_of
from sova.security.did import BadDid, Document, Resolver


class EncryptedEndpoint(AnpEndpoint):
    binds_skills = False

    def __init__(
        self, peer: Peer, settings: AgentSettings, described: Description | None, resolver: Resolver, replies: Replies
    ) -> None:
        super().__init__(peer, settings, described)
        self._resolver, self._replies = resolver, replies
        self._described: tuple[Description, Description] | None = None

    async def describe(self) -> Description:
        """Without its methods, which would be called in the clear."""
        whole = await super().describe()
        if self._described is None or self._described[0] is not whole:
            self._described = whole, self._given or replace(whole, skills=[Skill("chat", "Chat", whole.description)])
        return self._described[1]

    async def send(self, request: Request, errand: Errand) -> Reports:
        context_id = request.message.context_id or derived_id("conversation", errand.task_id)
        plain = Plain.of(_content(request.message))
        plain.conversation_id = context_id
        plain.annotations = earlier[-1].memo if (earlier := errand.rounds()) else None
        url, session, params = await self._begin(plain)
        async with self._replies.awaited(session, params["meta"]["message_id"]) as reply:
            result, error = await self._peer.call(url, rpc.SEND, params, request.trace)
            holder = result if error is None else error.get("data")
            if type(holder) is dict and type(holder.get("reply")) is dict:
                self._take(holder["reply"])
            if error is not None:
                yield [
                    self._peer.failure(error | ({"message": reply.result().text, "data": None} if reply.done() else {}))
                ]
                return
            if type(result) is not dict or result.get("accepted") is not True:
                raise errors.InvalidAgentResponse("the agent does not say that it has accepted the message")
            yield _reports(await reply, context_id)

    def _take(self, reply: Object) -> None:
        try:
            self._replies.take(rpc.SEND, reply)
        except errors.CallerFault as error:
            raise errors.InvalidAgentResponse(f"the agent's reply cannot be read: {error}") from None

    async def _begin(self, plain: Plain) -> tuple[URL, Session, Object]:
        """However that fails, the message has not been sent."""
        did = (self._edition or await self._met()).did
        if (own := self._peer.own()) is None:
            raise errors.Unreachable(f"nothing can be encrypted for it: {identity.NO_DID}")
        try:
            document = await self._resolver.resolve(did, named=bool(self._settings.replicas))
            url = self._service_of(document)
            meta = {"profile": rpc.E2EE, "security_profile": rpc.PROTECTED, "sender_did": own.id}
            asked = {"meta": meta | {"operation_id": new_id()}, "body": {"target_did": did, "require_opk": False}}
            result, error = await self._peer.call(url, rpc.GET_BUNDLE, asked)
            if error is not None or type(result) is not dict:
                raise errors.AgentError(f"it gives no prekey bundle: {self._peer.words(error or {})}")
            return url, *Session.begun(own, document, result.get("prekey_bundle"), new_id(), plain, now=time.time())
        except (BadDid, errors.CallerFault, errors.AgentFault) as problem:
            raise errors.Unreachable(f"nothing can be encrypted for it: {self._peer.discreet(str(problem))}") from None

    def _service_of(self, document: Document) -> URL:
        if not (named := document.services(identity.MESSAGE_SERVICE)):
            raise BadDid(f"its DID's document names no {identity.MESSAGE_SERVICE}")
        url = server_of(named, None)
        self._peer.addresses.add(str(url))
        return url


def _content(message: Message) -> str | Object:
    parts = message.parts
    return parts[0].data if len(parts) == 1 and type(parts[0].data) is dict else text_of(parts)


def _reports(reply: Plain, context_id: str) -> list[Report]:
    """ANP's messages have no state. Another Sova gives one in `annotations`."""
    notes, part = reply.annotations or {}, reply.part()
    state = next((it for it in State if it == notes.get("state")), State.COMPLETED)
    before: list[Report] = []
    if state is State.COMPLETED:
        before, ending = [ArtifactUpdate(Artifact("result", [part]), last_chunk=True)], status(state)
    elif state in PAUSED and type(notes.get("taskId")) is str:
        before, ending = [Note(memo={"taskId": notes["taskId"]})], status(state, part)
    else:
        ending = status(State.FAILED, part)
    ending.context_id = context_id
    return [*before, ending]
