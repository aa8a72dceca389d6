"""An agent's actions on Sova's broker. With a Response Topic, the ActionStatus comes back once the turn has ended."""

from contextlib import suppress
from urllib.parse import unquote

from sova.background import Background
from sova.model import errors
from sova.model.ids import derived_id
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


class MqttServer:
    def __init__(self, service: Service, broker: Broker, background: Background) -> None:
        self._service, self._site, self._broker, self._background = service, service.site, broker, background
        broker.subscribe(f"{mqtt_root(broker.settings)}/+/actions/+", self._take)

    async def _take(self, message: Message) -> None:
        """Returns, and so acknowledges the message, once it is durable or refused."""
        access, caller = mqtt.start_access(NAME), None
        *_, access.agent, _, action = map(unquote, message.topic.split("/"))
        try:
            caller = await mqtt.identify(self._site, message, access)
            reply_to = mqtt.reply_topic(self._site, message, caller)
            if message.response_topic and not reply_to:
                raise errors.Forbidden("the Response Topic is not this caller's own")
            if message.oversized:
                raise _too_large()
            message_id, correlation = keyed_message_id(caller, message.properties), message.correlation or b""
            if not message_id and len(correlation) >= MIN_UNIQUE:
                message_id = derived_id(caller.owner, content=correlation)
            ask = Ask(caller, access.agent, access, {}, message_id, trace_of(message.properties))
            invoked = await self._service.invoke(ask, action, Content(message.payload, message.content_type).value())
        except (errors.StoreUnavailable, errors.ShuttingDown):
            raise  # The broker keeps it for later.
        except Exception as failure:  # noqa: BLE001 - the request ends here
            self._reply(message, mqtt.reply_topic(self._site, message, caller), _failed(failure, access))
        else:
            if reply_to:
                self._background.spawn(self._answer(message, reply_to, invoked, access))
                return
        self._site.telemetry.finish(access)

    async def _answer(self, message: Message, topic: str, invoked: Invoked, access: Access) -> None:
        try:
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
