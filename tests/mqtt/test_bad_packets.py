"""Whatever a broker sends, the link reads it or hangs up."""

from unittest.mock import Mock

from hypothesis import strategies as st

from sova.net.mqtt import Login, Message
from sova.net.mqtt.link import Link
from tests.wire.damage import damaged, drawn

PROPERTIES = b"\x08\0\1r" + b"\x09\0\1c" + b"\x26\0\1k\0\1v" + b"\x02\0\0\0\x09" + b"\x03\0\1t" + b"\x0b\1"
BODIES = [
    (0x20, b"\0\0\x08\x21\0\x14\x27\0\0\1\0"),
    (0x32, b"\0\3a/b\0\7" + bytes([len(PROPERTIES)]) + PROPERTIES + b"payload"),
    (0x31, b"\0\1a\0payload"),
    (0x34, b"\0\1a\0\7\0payload"),
    (0x40, b"\0\1\x10\0"),
    (0x50, b"\0\1"),
    (0x62, b"\0\7"),
    (0x90, b"\0\2\0\1"),
    (0xB0, b"\0\2\0\x11"),
    (0xC0, b""),
    (0xD0, b""),
    (0xE0, b"\x8e\0"),
    (0xF0, b"\x18\0"),
]


def packet(kind, body):
    return bytes([kind, len(body)]) + body


async def test_damaged_packets_are_read_or_end_the_connection():
    framed = st.one_of([damaged([body]).map(lambda it, kind=kind: packet(kind, it)) for kind, body in BODIES])
    arrivals, login = [], Login.read({"url": "mqtt://broker"})
    for greeted, packets in drawn(
        st.tuples(st.booleans(), st.lists(framed | damaged([packet(*it) for it in BODIES]), min_size=1, max_size=3)),
        100,
    ):
        link = Link(lambda _, it: arrivals.append(it), lambda *_: None)
        link.connection_made(Mock(["write", "abort", "close", "is_closing", "get_write_buffer_size"]))
        link.greet(login, "sova", 0, None)
        if greeted:
            link.data_received(packet(*BODIES[0]))
            link.publish(Message("a"))
            link.subscribe("a/#", retained=False, durable=True, own=True)
        link.data_received(b"".join(packets))
        link.tick()
        link.dispose()
    assert {it.message is None for it in arrivals} == {True, False}
