"""One connection to a broker: paho speaks the protocol, and asyncio owns the socket.

Paho would connect and shake hands in blocking calls, and read a packet of any size. So it is given a stand-in for a
socket, which holds one whole packet at a time.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.exception import MalformedPacket, MQTTException
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from sova.net.mqtt.framing import Framer, packet_id, read_puback, write_properties, write_publish
from sova.net.mqtt.inbox import WINDOW
from sova.net.mqtt.message import MAX_PAYLOAD, Message
from sova.net.mqtt.settings import Login

KEEP_ALIVE = 20
"""Seconds. The broker publishes the will of a client that has been silent for half as long again."""
_LARGEST_PACKET = 2**28
_OVERHEAD = 1024
_REFUSALS = {
    it: str(ReasonCode(PacketTypes.PUBACK, identifier=it)).lower() for it in (0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99)
}
_blank: Callable[[int], Properties] = Properties


class Arrival(NamedTuple):
    message: Message | None
    """None if it cannot be read."""
    id: int
    """Zero if it wants no acknowledgement."""

    @property
    def size(self) -> int:
        return _OVERHEAD + (len(self.message.payload) if self.message else 0)


class Answer(NamedTuple):
    code: int
    words: str

    @property
    def refused(self) -> bool:
        return self.code >= 0x80


class _Paho(paho.Client):
    """The methods that it replaces or calls are private to paho, which is why its version is pinned."""

    link: "Link"

    def _create_socket(self) -> Any:
        return self.link

    def next_number(self) -> int:
        return self._mid_generate()

    def _handle_pubackcomp(self, cmd: str) -> MQTTErrorCode:
        """Paho knows nothing of what the link publishes."""
        if cmd == "PUBACK":
            self.link.on_puback()
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _handle_publish(self) -> MQTTErrorCode:
        """Paho refuses some text that brokers pass on. Hanging up would only have the message sent again, forever."""
        try:
            return super()._handle_publish()
        except (MalformedPacket, MQTTException, ValueError):
            self.link.on_unreadable()
            return MQTTErrorCode.MQTT_ERR_SUCCESS


class Link(asyncio.Protocol):
    def __init__(self, on_arrival: Callable[["Link", Arrival], None], on_answer: Callable[[int, Answer], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.greeted: asyncio.Future[str] = self._loop.create_future()
        """Why the broker refuses the connection, or nothing."""
        self.ended: asyncio.Future[str] = self._loop.create_future()
        self.window, self.largest = 0, _LARGEST_PACKET
        """What the broker takes: unacknowledged messages, and bytes in a packet."""
        self.resumed = False
        self._on_arrival, self._on_answer = on_arrival, on_answer
        self._framer, self._packet, self._read, self._cut = Framer(MAX_PAYLOAD), b"", 0, False
        self._unwritten: list[bytes] = []
        self._farewell = "the connection broke"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def greet(self, login: Login, client_id: str, session: float, will: Message | None) -> None:
        self._paho = client = _Paho(
            CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5, manual_ack=True, reconnect_on_failure=False
        )
        client.link = self
        client.on_connect, client.on_disconnect, client.on_message = (
            self._on_connect,
            self._on_goodbye,
            self._on_message,
        )
        client.on_subscribe = lambda _client, _data, number, codes, _properties: self._answered(number, codes)
        client.on_unsubscribe = client.on_subscribe
        if login.username:
            client.username_pw_set(login.username, login.password or None)
        if will:
            (properties := _blank(PacketTypes.WILLMESSAGE)).unpack(write_properties(will))  # type: ignore[no-untyped-call]
            client.will_set(will.topic, will.payload, 1, will.retain, properties)
        wishes = _blank(PacketTypes.CONNECT)
        wishes.SessionExpiryInterval, wishes.ReceiveMaximum = min(int(session), 2**32 - 1), WINDOW
        client.connect(login.url.address.host, keepalive=KEEP_ALIVE, clean_start=not session, properties=wishes)

    def publish(self, message: Message) -> int:
        """Returns the number that the broker's answer will bear, as the next two do."""
        self.send(write_publish(message, number := self._paho.next_number()))
        return number

    def subscribe(self, pattern: str, *, retained: bool, durable: bool, own: bool) -> int:
        handling = SubscribeOptions.RETAIN_SEND_ON_SUBSCRIBE if retained else SubscribeOptions.RETAIN_DO_NOT_SEND
        options = SubscribeOptions(int(durable), noLocal=not own, retainAsPublished=True, retainHandling=handling)
        return self._paho.subscribe(pattern, options=options)[1] or 0

    def unsubscribe(self, pattern: str) -> int:
        return self._paho.unsubscribe(pattern)[1] or 0

    def acknowledge(self, number: int) -> None:
        self._paho.ack(number, 1)

    def hold_back(self, holds: bool) -> None:
        """Stops reading, or goes on."""
        if not self._transport.is_closing():
            (self._transport.pause_reading if holds else self._transport.resume_reading)()

    def tick(self) -> None:
        """Pings the broker when that is due, and hangs up if the last ping went unanswered."""
        self._paho.loop_misc()

    def leave(self) -> None:
        """The broker then forgets the will."""
        self._paho.disconnect()

    def abort(self) -> None:
        if not self.ended.done():
            self._transport.abort()

    def dispose(self) -> None:
        """Paho's client has a finalizer, which is better run now than by the collector in some other thread."""
        self.abort()
        self.connection_lost(None)
        del self._paho

    def data_received(self, data: bytes) -> None:
        try:
            for packet, cut in self._framer.feed(data):
                self._packet, self._cut, self._read = packet, cut, 0
                while self._read < len(self._packet) and self._paho.loop_read() == MQTTErrorCode.MQTT_ERR_SUCCESS:
                    pass
        except (ValueError, LookupError, AttributeError, MQTTException):
            self._farewell = "it does not speak MQTT 5"
            self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        for waiter in (self.greeted, self.ended):
            if not waiter.done():
                waiter.set_result(self._farewell)

    def _on_connect(self, _client: Any, _data: Any, flags: Any, code: ReasonCode, offer: Properties | None) -> None:
        self.resumed = flags.session_present
        self.window = getattr(offer, "ReceiveMaximum", 65535)
        self.largest = getattr(offer, "MaximumPacketSize", _LARGEST_PACKET)
        if not self.greeted.done():
            self.greeted.set_result(f"it refuses the connection ({str(code).lower()})" if code.is_failure else "")

    def _on_goodbye(self, _client: Any, _data: Any, flags: paho.DisconnectFlags, code: ReasonCode, _: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self._farewell = f"it closed the connection ({str(code).lower()})"

    def _answered(self, number: int, codes: Sequence[ReasonCode]) -> None:
        self._on_answer(number, Answer(codes[0].value, str(codes[0]).lower()))

    def _on_message(self, _client: Any, _data: Any, it: paho.MQTTMessage) -> None:
        given = vars(it.properties)
        oversized = self._cut or len(it.payload) > MAX_PAYLOAD
        message = Message(
            it.topic,
            b"" if oversized else bytes(it.payload),
            dict(reversed(given.get("UserProperty", ()))),
            given.get("ResponseTopic", ""),
            bytes(given["CorrelationData"]) if "CorrelationData" in given else None,
            given.get("ContentType", ""),
            given.get("MessageExpiryInterval"),
            bool(it.retain),
            oversized,
            time.monotonic(),
            it.mid if it.qos else 0,
            bool(it.dup),
        )
        self._on_arrival(self, Arrival(message, message.number))

    def on_puback(self) -> None:
        number, code = read_puback(self._packet)
        self._on_answer(number, Answer(code, _REFUSALS.get(code, "")))

    def on_unreadable(self) -> None:
        self._on_arrival(self, Arrival(None, packet_id(self._packet)))

    # What paho takes for its socket.

    def recv(self, size: int) -> bytes:
        start = self._read
        if start >= len(self._packet):
            raise BlockingIOError
        self._read += size
        return self._packet[start : self._read]

    def send(self, data: bytes) -> int:
        if not self._unwritten:
            self._loop.call_soon(self._flush)
        self._unwritten.append(data)
        return len(data)

    def _flush(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join(self._unwritten))
        self._unwritten.clear()

    def setblocking(self, flag: bool) -> None: ...

    def close(self) -> None:
        if not self._transport.is_closing():
            self._flush()
            if self._transport.get_write_buffer_size():  # A dead link would never take the rest.
                self.abort()
            else:
                self._transport.close()
