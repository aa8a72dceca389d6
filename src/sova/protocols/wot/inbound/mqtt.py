"""An agent's actions on Sova's broker. With a Response Topic, the ActionStatus comes back once the turn has ended."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from urllib.parse import unquote

from sova.background import Background
from sova.exchange.intake import never_left
from sova.exchange.ticket import Ticket
from sova.infrastructure.admission import Tally
from sova.model import errors
from sova.model.call import Call, principal_of
from sova.model.ids import derived_id, new_id
from sova.model.json import Object
from sova.net.mqtt import MAX_PAYLOAD, Broker, Message
from sova.protocols import mqtt
from sova.protocols.site import explained, keyed_message_id, trace_of
from sova.protocols.wot import NAME
from sova.protocols.wot.inbound.places import mqtt_root
from sova.protocols.wot.inbound.service import Ask, Invoked, Service
from sova.protocols.wot.wire.actions import problem
from sova.protocols.wot.wire.content import Content, answering, written
from sova.telemetry import Access

MIN_UNIQUE = 16
"""Bytes of Correlation Data that can stand for a message id. Anything shorter may be a counter, which starts over."""
REDELIVERY = 600.0
"""Seconds for which the broker's number for a message names its task although the message has been acknowledged, as a
broker that crashes may forget. Later the number may be another message's."""
SETTLE_EVERY = 2.0
_SETTLED = "wot.mqtt.settled"
"""The fact that holds a time before which the message of every task has been acknowledged."""
MAX_WAITING = 4096
"""Requests of one caller that wait for their answers."""


class MqttServer:
    def __init__(self, service: Service, broker: Broker, background: Background) -> None:
        self._service, self._site, self._broker, self._background = service, service.site, broker, background
        self._waiting = Tally()
        self._unsettled = False
        background.repeat(self._settle, every=SETTLE_EVERY)
        broker.subscribe(f"{mqtt_root(broker.settings)}/+/actions/+", self._take)

    async def _take(self, message: Message) -> None:
        """Returns, and so acknowledges the message, once it is durable or refused."""
        access, caller, held = mqtt.start_access(NAME), None, ExitStack()
        *_, access.agent, _, action = map(unquote, message.topic.split("/"))
        try:
            caller = await mqtt.identify(self._site, message, access)
            reply_to = mqtt.reply_topic(self._site, message, caller)
            if message.response_topic and not reply_to:
                raise errors.Forbidden("the Response Topic is not this caller's own")
            if message.oversized:
                raise _too_large()
            if reply_to:
                held.enter_context(self._place(principal_of(caller.owner)))
            message_id, correlation = keyed_message_id(caller, message.properties), message.correlation or b""
            if not message_id and len(correlation) >= MIN_UNIQUE:
                message_id = derived_id(caller.owner, content=correlation)
            ask = Ask(caller, access.agent, access, {}, message_id, trace_of(message.properties))
            ask.send = partial(self._send, message)
            invoked = await self._service.invoke(ask, action, Content(message.payload, message.content_type).value())
        except (errors.StoreUnavailable, errors.ShuttingDown):
            raise  # The broker keeps it for later.
        except Exception as failure:  # noqa: BLE001 - the request ends here
            self._reply(message, mqtt.reply_topic(self._site, message, caller), _failed(failure, access))
        else:
            if reply_to:
                self._background.spawn(self._answer(message, reply_to, invoked, access, held.pop_all()))
                return
        finally:
            held.close()
        self._site.telemetry.finish(access)

    @contextmanager
    def _place(self, principal: str) -> Iterator[None]:
        if self._waiting.get(principal, 0) >= MAX_WAITING:
            raise errors.Overloaded(f"a caller may wait for {MAX_WAITING:,} answers over MQTT; try again later")
        self._waiting.add(principal, 1)
        try:
            yield
        finally:
            self._waiting.add(principal, -1)

    async def _send(self, message: Message, call: Call) -> Ticket:
        """One with no id is known by the broker's number, should Sova stop before it has acknowledged the message."""
        exchange, said = self._site.exchange, call.request.message
        if not message.number or said.id or said.task_id:
            return await exchange.send(call)
        said.id, call.alias_is_new = new_id(), True
        call.alias = derived_id(message.topic, str(message.number), content=message.payload)
        try:
            return (await self._first_delivery(call) if message.again else None) or await exchange.send(call)
        finally:
            self._unsettled = True

    async def _first_delivery(self, call: Call) -> Ticket | None:
        try:
            run = await self._site.exchange.task(call.caller, call.agent, call.alias, "call")
        except errors.TaskNotFound:
            return None
        position, _ = run.turns()[0]
        since = min(time.time() - REDELIVERY, float(await self._site.topics.catalog.fact(_SETTLED) or 0))
        return Ticket(run, position) if run.record.created_at > since and not never_left(run, position) else None

    async def _settle(self) -> None:
        if self._unsettled:
            self._unsettled, began, noted = False, time.time(), False
            try:
                if await self._broker.settled():
                    await self._site.topics.catalog.set_fact(_SETTLED, str(began))
                    noted = True
            finally:
                self._unsettled |= not noted

    async def _answer(self, message: Message, topic: str, invoked: Invoked, access: Access, held: ExitStack) -> None:
        try:
            with held:
                async for _ in await invoked.updates():
                    pass
                status = await invoked.status(wait=True)
        except Exception as failure:  # noqa: BLE001 - the request ends here
            status = _failed(failure, access)
        self._reply(message, topic, status)
        self._site.telemetry.finish(access)

    def _reply(self, asked: Message, topic: str, status: Object) -> None:
        body, media_type = written(status, answering("", asked.content_type))
        if len(body) > MAX_PAYLOAD:
            body, _ = written({"status": "failed", "error": problem(_too_large(status["taskId"]))}, media_type)
        if topic:
            with suppress(errors.Overloaded):  # The same request again gets the same answer.
                self._broker.post(Message(topic, body, correlation=asked.correlation, content_type=media_type))


def _failed(failure: Exception, access: Access) -> Object:
    return {"status": "failed", "error": problem(explained(failure, access))}


def _too_large(task_id: str = "") -> errors.TooLarge:
    return errors.TooLarge(f"a message over MQTT holds at most {MAX_PAYLOAD >> 20} MiB; use HTTP", task_id=task_id)
