"""Sova's agents as responders. A request is acknowledged once it is durable, and answered from then on."""

import asyncio
import logging
from collections import Counter
from functools import partial
from time import monotonic
from typing import Any

from sova.background import Background
from sova.exchange.ticket import Ticket
from sova.model import errors, json, trace
from sova.model.call import Call, Caller, principal_of
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.mqtt import MAX_PAYLOAD, Broker, Message
from sova.protocols import mqtt
from sova.protocols.a2a.inbound.service import Ask, Service, Stream
from sova.protocols.a2a.mqtt import wire
from sova.protocols.a2a.mqtt.aliases import Aliases
from sova.protocols.a2a.mqtt.cards import Cards
from sova.protocols.a2a.mqtt.reply import Reply
from sova.protocols.a2a.mqtt.wire import BadTransport, Spot
from sova.protocols.a2a.wire import V10, dialect_of
from sova.protocols.a2a.wire.operation import Operation
from sova.protocols.a2a.wire.shape import ANY, field
from sova.protocols.site import Site, explained
from sova.telemetry import Access

log = logging.getLogger(__name__)

MAX_OPEN, MAX_OPEN_FOR_ONE = 16_384, 4096
"""Requests that are being answered, in all and for one caller."""
HOLD = 1.0
"""Seconds for which a request that waits on a slow agent, such as a cancel, may hold up the acknowledgements."""
COMPLAIN_EVERY = 10.0
_HEADERS = ("a2a-extensions", *trace.FIELDS)
_SENDS = (Operation.SEND, Operation.STREAM)


class Responder:
    def __init__(self, site: Site, broker: Broker, cards: Cards) -> None:
        self._site, self._broker, self._cards = site, broker, cards
        self._service, self._aliases = Service(site), Aliases(site.exchange)
        self._work = Background()
        self._open: dict[asyncio.Task[None], str] = {}
        self._held = Counter[str]()
        self._streams: dict[tuple[str, ...], Reply] = {}
        self._complain_at = 0.0
        settings = broker.settings
        broker.subscribe(Spot(settings.org, settings.unit, "+").requests, self._on_request)
        for pool, agent in settings.pools.items():
            spot = Spot(settings.org, settings.unit, pool, pooled=True)
            pattern = spot.shared if settings.share_pools else spot.requests
            broker.subscribe(pattern, partial(self._take, agent=agent, pooled=True))
        if not settings.url.confidential:
            log.warning("callers' keys and messages come from the broker in plain text; use mqtts:// in `mqtt.url`")

    async def _on_request(self, message: Message) -> None:
        if not self._cards.is_anothers(agent := message.topic.rpartition("/")[2][:200]):
            await self._take(message, agent=agent)

    async def _take(self, message: Message, *, agent: str, pooled: bool = False) -> None:
        """The answer may take hours, and the broker sends only a few requests ahead of their acknowledgement."""
        taken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        work = self._work.spawn(self._serve(message, agent, taken, pooled=pooled))
        work.add_done_callback(self._on_done)
        await taken

    def _on_done(self, work: asyncio.Task[None]) -> None:
        if principal := self._open.pop(work, ""):
            self._held[principal] -= 1
            if not self._held[principal]:
                del self._held[principal]

    async def _serve(self, message: Message, agent: str, taken: asyncio.Future[None], *, pooled: bool) -> None:
        site, access, shown = self._site, mqtt.start_access("mqtt"), mqtt.MessageShown(message)
        access.agent = agent
        reply = Reply(self._broker, message, {wire.RESPONDER: agent} if pooled else {})
        try:
            try:
                caller = await mqtt.identify(site, message, access, shown)
            except SovaError:
                reply.topic = mqtt.reply_topic(site, message, None)
                raise
            reply.topic = mqtt.reply_topic(site, message, caller)
            if not reply.topic:
                own = mqtt.reply_prefix(self._broker.settings, mqtt.requester_id(caller))
                raise BadTransport(f"its Response Topic must begin with {own}")
            ask = self._read(message, reply, caller, agent, access)
            self._make_room(caller)
            ask.send = partial(self._send, message, reply, taken)
            result = await self._perform(ask, reply, taken)
            if type(result) is Stream:
                await reply.stream(result, partial(self._confirm, shown, ask))
            else:
                await reply.say(result)
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            if isinstance(error, errors.StoreUnavailable | errors.ShuttingDown) and not taken.done():
                taken.set_exception(error)  # Its sender may not be listening, so it is kept for another try.
                return
            _settle(taken)
            if reply.topic:
                await reply.refuse(error)
            else:
                self._complain(error)
        finally:
            if self._streams.get(reply.key) is reply:
                del self._streams[reply.key]
            site.telemetry.finish(access)

    def _read(self, message: Message, reply: Reply, caller: Caller, agent: str, access: Access) -> Ask:
        given = message.properties
        if message.oversized:
            raise errors.TooLarge(f"a request over MQTT holds at most {MAX_PAYLOAD >> 20} MiB; send a link to the file")
        if wire.SECURITY_PROFILE in given:
            raise BadTransport(f"Sova takes no encrypted payloads; leave out {wire.SECURITY_PROFILE}")
        operation, params = reply.rpc.parse(json.decode(message.payload))
        if not message.correlation:
            raise BadTransport("a request needs Correlation Data")
        if reply.rpc.dialect is not V10 or dialect_of(given.get("a2a-version", V10.version)) is not V10:
            raise errors.VersionNotSupported("over MQTT, Sova speaks only A2A 1.0")
        if operation in _SENDS and type(sent := params.get("message")) is dict:
            if wire.CONTEXT in given and given[wire.CONTEXT] != field(sent, "contextId", ANY):
                raise BadTransport(f"{wire.CONTEXT} is not the message's `contextId`")
            options = params.get("configuration")
            if type(options) is not dict or field(options, "returnImmediately", ANY) is None:
                operation = Operation.STREAM  # The stock requester sends SendMessage, and waits for a stream.
        if operation is Operation.LIST and mqtt.AUTHORIZATION not in given:
            raise errors.Forbidden(f"clients with no key share one caller, so listing needs {mqtt.AUTHORIZATION}")
        return Ask(operation, V10, params, caller, agent, {it: given[it] for it in _HEADERS if it in given}, access)

    def _make_room(self, caller: Caller) -> None:
        principal, work = principal_of(caller.owner), asyncio.current_task()
        if len(self._open) >= MAX_OPEN or self._held[principal] >= MAX_OPEN_FOR_ONE:
            raise errors.Overloaded(
                f"a caller may wait for {MAX_OPEN_FOR_ONE:,} answers over MQTT, and all for {MAX_OPEN:,}; "
                "try again later, and send mail with `returnImmediately`"
            )
        assert work is not None
        self._open[work] = principal
        self._held[principal] += 1

    async def _perform(self, ask: Ask, reply: Reply, taken: asyncio.Future[None]) -> Any:
        if ask.operation in _SENDS:
            result = await self._service.perform(ask)
            if ask.activated:
                reply.properties["a2a-extensions"] = ", ".join(ask.activated)
            return result
        named = _named_task(ask.params)
        async with self._aliases.in_turn(ask.caller.owner, ask.agent, named):
            timer = asyncio.get_running_loop().call_later(HOLD, _settle, taken)
        try:
            result = await self._service.perform(ask)
            _settle(taken)
            return result
        finally:
            timer.cancel()
            reply.names = (ask.access.task, named) if ask.access.task else None

    async def _send(self, message: Message, reply: Reply, taken: asyncio.Future[None], call: Call) -> Ticket:
        if message.has_expired(now=monotonic()):
            raise wire.Expired("the request expired before Sova could take it")
        call.link_above = MAX_PAYLOAD // 2  # In base64, not much more fits in a message.
        try:
            ticket = await self._aliases.send(call)
        except SovaError as error:
            reply.names = (error.task_id, call.alias) if error.task_id else None
            raise
        _settle(taken)
        message.payload = b""  # A stream may stay open for hours.
        reply.names = ticket.run.record.id, call.alias
        # A requester takes the replies to all its tries as one stream, so only the latest try may have one.
        reply.key = reply.topic, ticket.run.record.id, call.request.message.id
        if earlier := self._streams.get(reply.key):
            earlier.give_way_to(reply)
        if not reply.muted:
            self._streams[reply.key] = reply
        return ticket

    async def _confirm(self, shown: mqtt.MessageShown, ask: Ask) -> None:
        if shown.caller is None:
            self._site.exchange.warden.confirm(ask.caller, ask.agent)
        else:
            await self._site.gate.confirm(shown)

    def _complain(self, error: SovaError) -> None:
        if (now := monotonic()) >= self._complain_at:
            self._complain_at = now + COMPLAIN_EVERY
            log.warning("a request over MQTT was refused, and has no topic of its own to be told on: %s", error)

    async def drain(self) -> None:
        while self._open:
            await asyncio.wait(list(self._open))

    async def close(self) -> None:
        await self._work.close()


def _settle(taken: asyncio.Future[None]) -> None:
    if not taken.done():
        taken.set_result(None)


def _named_task(params: Object) -> str:
    return str(field(params, "taskId", ANY) or params.get("id") or "")
