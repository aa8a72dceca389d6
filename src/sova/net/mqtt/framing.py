"""MQTT packets: a stream is split into them, those that are too long to hold are cut short, and PUBLISH is written.

Asking the broker for a Maximum Packet Size would have it drop such a message in silence, and a task might then
complete without its result.
"""

from collections.abc import Iterator

from sova.net.mqtt.message import Message

HEAD_ROOM = 256 * 1024
"""For a message's topic and properties."""


class Framer:
    def __init__(self, max_payload: int, head_room: int = HEAD_ROOM) -> None:
        self._limit, self._head_room = max_payload + head_room, head_room
        self._buffer, self._skip = bytearray(), 0

    def feed(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        """Each packet, and whether it was cut. Raises ValueError for what is not MQTT."""
        buffer = self._buffer
        buffer += data
        while True:
            skipped = min(self._skip, len(buffer))
            del buffer[:skipped]
            self._skip -= skipped
            if (header := _header(buffer)) is None:
                return
            start, length = header
            kept = length if length <= self._limit else self._head_room
            if len(buffer) < start + kept:
                return
            self._skip = start + length
            if kept == length:
                yield bytes(buffer[: start + length]), False
            else:
                yield bytes(buffer[:1] + _length(kept) + buffer[start : start + kept]), True


def write_publish(message: Message, number: int) -> bytes:
    """With QoS 1 (MQTT 5, 3.3). Paho's own way would be most of what a streamed event costs."""
    head = _field(message.topic.encode()) + number.to_bytes(2) + write_properties(message)
    return b"".join((bytes([0x32 | message.retain]), _length(len(head) + len(message.payload)), head, message.payload))


def write_properties(message: Message) -> bytes:
    written = [b"\x26" + _field(name.encode()) + _field(it.encode()) for name, it in message.properties.items()]
    if message.expiry is not None:
        written.append(b"\x02" + message.expiry.to_bytes(4))
    if message.content_type:
        written.append(b"\x03" + _field(message.content_type.encode()))
    if message.response_topic:
        written.append(b"\x08" + _field(message.response_topic.encode()))
    if message.correlation is not None:
        written.append(b"\x09" + _field(message.correlation))
    return _length(sum(map(len, written))) + b"".join(written)


def _field(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


def read_puback(packet: bytes) -> tuple[int, int]:
    """Its number, and its reason code, which may be left out for success (3.4.2)."""
    start, length = _header(packet) or (0, 0)
    if length < 2:
        raise ValueError("a PUBACK bears a number")
    return int.from_bytes(packet[start : start + 2]), packet[start + 2] if length > 2 else 0


def packet_id(publish: bytes) -> int:
    """Zero for QoS 0."""
    header = _header(publish)
    if header is None or not publish[0] & 0b110:
        return 0
    topic = header[0]
    start = topic + 2 + int.from_bytes(publish[topic : topic + 2])
    return int.from_bytes(publish[start : start + 2])


def _header(data: bytes | bytearray) -> tuple[int, int] | None:
    """Its own length, and that of the rest of the packet."""
    length = 0
    for place, byte in enumerate(data[1:5]):
        length |= (byte & 127) << 7 * place
        if byte < 128:
            return place + 2, length
    if len(data) >= 5:
        raise ValueError("a packet's length has at most four bytes")
    return None


def _length(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _length(value >> 7)
