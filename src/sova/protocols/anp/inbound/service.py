"""Each JSON-RPC method that an agent has at Sova."""

import asyncio
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import UNSET, Struct

from sova.exchange.run import Run
from sova.exchange.ticket import Ticket
from sova.formats.reader import clipped
from sova.model import errors
from sova.model.call import Caller
from sova.model.content import Message
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.lifecycle import SETTLED, State
from sova.model.round import rounds
from sova.net.asgi import Headers, HttpRequest
from sova.protocols.anp import NAME, identity
from sova.protocols.anp.inbound.places import offers
from sova.protocols.anp.outbound.replies import Replies
from sova.protocols.anp.wire import negotiation, rpc
from sova.protocols.anp.wire.description import method_named, methods_of
from sova.protocols.anp.wire.rpc import Refusal, Rpc
from sova.protocols.chat.caller import UNSUCCESSFUL, error_of, id_headers
from sova.protocols.chat.content import shaped
from sova.protocols.site import Site
from sova.protocols.talk import OWN_TALK, TALK, Function, answer, result_of
from sova.telemetry import Access

if TYPE_CHECKING:
    from collections.abc import Callable

    from sova.protocols.anp.inbound.sessions import Sessions
    from sova.protocols.anp.wire.direct import Plain
    from sova.security.own_did import OwnDid

SEALED = "the message was not answered with success; `data.reply` has the cause, encrypted"


@dataclass(slots=True)
class Ask:
    caller: Caller
    agent: str
    request: HttpRequest
    access: Access
    rpc: Rpc
    headers: Headers = ()
    """For the answer."""


class _Started(Struct, forbid_unknown_fields=True):
    method: str
    params: Object = {}


class _ById(Struct, rename="camel", forbid_unknown_fields=True):
    task_id: str


class _Wanted(Struct):
    target_did: str


class Service:
    def __init__(self, site: Site, replies: Replies, sessions: "Callable[[], Sessions]") -> None:
        self.site, self.replies = site, replies
        self._exchange, self._sessions = site.exchange, sessions
        self._own = {
            rpc.START: self._start,
            rpc.GET: self._get,
            rpc.CANCEL: self._cancel,
            rpc.CAPABILITIES: self._capabilities,
            rpc.NEGOTIATE: self._negotiate,
            rpc.GET_BUNDLE: self._bundle,
            rpc.SEND: self._message,
        }

    async def answer(self, ask: Ask, method: str, params: Object) -> Any:
        if own := self._own.get(method):
            ask.access.operation = method
            return await own(ask, params)
        ask.access.operation = "call"
        function = await self._function(ask, method)
        ticket = await self._settled(ask, function.message(params))
        turn, task = ticket.round(), ticket.run.task
        theirs = task.metadata.get(NAME) if task.metadata and turn.status.state in UNSUCCESSFUL else None
        if type(theirs) is dict and type(theirs.get("code")) is int:
            ask.rpc.more = {"code": theirs["code"], "data": {"details": theirs["data"]} if "data" in theirs else {}}
        result = result_of(turn, task, as_value=function.gives_value)
        return None if result is UNSET else result

    async def _function(self, ask: Ask, method: str) -> Function:
        """Talk needs no description, so it can wait in the mailbox of an agent that has never answered."""
        agent, talks = await self._exchange.agent(ask.caller, ask.agent), method in (TALK, OWN_TALK)
        about = agent.description if talks else await self._exchange.describe(agent)
        function = method_named(about, method) if about else None
        if function is None and not talks:
            raise errors.UnknownMethod(f"there is no method {clipped(method)!r}; the agent's description lists them")
        return function or Function()

    async def _send(self, ask: Ask, message: Message) -> Ticket:
        ticket = await self.site.send(ask.caller, ask.agent, message, ask.request, ask.access)
        ask.headers = id_headers(ticket.run)
        return ticket

    async def _settled(self, ask: Ask, message: Message) -> Ticket:
        ticket = await self._send(ask, message)
        with self.site.hang_ups.watched(ask.request, ticket.run):
            await ticket.answer()
        return ticket

    async def _start(self, ask: Ask, params: Object) -> Object:
        started = shaped(params, _Started, "`params`")
        ticket = await self._send(ask, (await self._function(ask, started.method)).message(started.params))
        await ticket.answer(wait=False)
        return _standing(ticket.run)

    async def _task(self, ask: Ask, params: Object, *, cancels: bool) -> Run:
        task_id = shaped(params, _ById, "`params`").task_id
        run = await self._exchange.task(ask.caller, ask.agent, task_id, "cancel" if cancels else "get")
        ask.access.task = run.record.id
        return run

    async def _get(self, ask: Ask, params: Object) -> Object:
        return _standing(await self._task(ask, params, cancels=False))

    async def _cancel(self, ask: Ask, params: Object) -> Object:
        task = await self._exchange.cancel(ask.caller, await self._task(ask, params, cancels=True))
        return answer(task.status.state, [], task)

    async def _capabilities(self, ask: Ask, params: Object) -> Object:
        await self._exchange.agent(ask.caller, ask.agent)
        rpc.opened(params, rpc.CORE, rpc.PROTECTED, dict)
        did, ways = offers(self.site, ask.agent)
        return negotiation.capabilities(ways, did)

    async def _negotiate(self, ask: Ask, params: Object) -> Object:
        agent = await self._exchange.agent(ask.caller, ask.agent)
        meta, asked = rpc.opened(params, rpc.NEGOTIATION, rpc.PROTECTED, negotiation.Asked)
        did, ways = offers(self.site, ask.agent)
        if meta.target and did:
            _require_target(meta.target.did, did)
        skills = [it.skill for it in methods_of(await self._exchange.describe(agent)).values() if it.skill]
        url = f"{self.site.agent_url(ask.agent, ask.request.headers)}/{NAME}"
        return await asyncio.to_thread(negotiation.negotiated, asked, ways, skills, url, now=time.time())

    async def _encrypting(self, ask: Ask) -> "OwnDid":
        await self._exchange.agent(ask.caller, ask.agent)
        own = identity.of_agent(self.site, ask.agent)
        if own is None or not identity.can_encrypt():
            raise Refusal("anp.unsupported_security_profile", identity.NO_EXTRA if own else identity.NO_DID)
        return own

    async def _bundle(self, ask: Ask, params: Object) -> Object:
        own = await self._encrypting(ask)
        _require_target(rpc.opened(params, rpc.E2EE, rpc.PROTECTED, _Wanted)[1].target_did, own.id)
        return self._sessions().bundle(ask.caller, own)

    async def _message(self, ask: Ask, params: Object) -> Object:
        """Once it is decrypted, nothing that is said of it leaves in the clear."""
        own = await self._encrypting(ask)
        from sova.protocols.anp.wire.direct import Plain, accepted

        meta, body = rpc.opened(params, rpc.E2EE, rpc.ENCRYPTED, dict[str, Any])
        _require_target(meta.target.did if meta.target else "", own.id)
        session, plain = await self._sessions().open(ask.caller, own, meta, body)
        try:
            reply = await self._reply(ask, meta.message_id, plain)
        except SovaError as error:
            reply = Plain(rpc.TEXT, None, meta.message_id, {"state": State.FAILED.value}, str(error))
            ask.rpc.more = {"message": SEALED, "data": {"reply": session.seal(reply)}}
            raise
        ask.headers = ()
        return accepted(meta, own.id, now=time.time()) | {"reply": session.seal(reply)}

    async def _reply(self, ask: Ask, message_id: str, plain: "Plain") -> "Plain":
        task_id = (plain.annotations or {}).get("taskId", "")
        if type(task_id) is not str:
            raise errors.InvalidParams("`annotations.taskId` must be text")
        message = Message(message_id, parts=[plain.part()], context_id=plain.conversation_id or "", task_id=task_id)
        ticket = await self._send(ask, message)  # It has an id, so a caller that hangs up may come back.
        await ticket.answer()
        whole = result_of(ticket.round(), ticket.run.task, as_value=False)
        reply = plain.of(whole if "data" in whole or "files" in whole else whole["text"])
        reply.conversation_id, reply.reply_to_message_id = whole["contextId"], message_id
        reply.annotations = {"state": whole["state"], "taskId": whole["taskId"]}
        return reply


def _require_target(named: str, own: str) -> None:
    if named != own:
        raise Refusal("anp.target_not_found", f"the DID of the agent at this address is {own}")


def _standing(run: Run) -> Object:
    """Raises the error that the task has ended in."""
    task, turns = run.task, rounds(run.log)
    if task.status.state in UNSUCCESSFUL:
        raise error_of(task.status, task.metadata, task.id)
    return answer(task.status.state, turns[-1].parts if turns and task.status.state in SETTLED else [], task)
