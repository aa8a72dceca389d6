"""Whatever a datagram holds, the listener answers it or drops it, and nothing fails inside Sova."""

import asyncio

import pytest
from aiocoap import CON, GET, POST, Message, OptionNumber
from aiocoap.error import UnparsableMessage

from tests.coap.device import AGENT, request, said
from tests.peers.scripted import echo
from tests.wire.damage import damaged, drawn

REQUESTS = [
    request(POST, AGENT + "?wait=0&id=7", {"parts": [{"data": [1.5, b"\0"]}], "request": {"trace": {"b3": "0"}}}),
    request(POST, AGENT, "a" * 16, block1=(0, True, 0), size1=20, request_tag=[b"t"], content_format=0),
    request(POST, AGENT, "rest", block1=(1, False, 0), request_tag=[b"t"], content_format=0, echo=b"e" * 20),
    request(POST, AGENT + "/wot/actions/talk", '"hello"', content_format=50, accept=60),
    request(GET, AGENT + "/tasks/t?full", observe=0, accept=50),
    request(GET, "/.well-known/core?href=/agents/a*&rt=sova.agent", block2=(1, False, 0)),
]


def datagram_of(message):
    message = message.copy()
    message.mtype, message.mid, message.token = CON, 1, b"tk"
    return message.encode()


@pytest.mark.parametrize("where", ["in the clear", "outside OSCORE", "inside OSCORE"])
async def test_damaged_requests_get_no_internal_error(edge, agent, new_device, where):
    failures = []
    asyncio.get_running_loop().set_exception_handler(lambda _, it: failures.append(it))
    agent.on["send"] = echo
    await edge.serve(coap={"unprotected": "valve"})
    device = new_device("pump")
    await device.get(AGENT)
    proper = [device.context.protect(it)[0] if where == "outside OSCORE" else it for it in REQUESTS]
    for datagram in drawn(damaged(list(map(datagram_of, proper))), 60):
        if where != "inside OSCORE":
            device.write(datagram)
        else:
            try:
                device.send(Message.decode(datagram).copy(mtype=None, mid=None))
            except (UnparsableMessage, ValueError, AssertionError):
                continue
        device.write(b"\x40\x00\xff\xfe")
        while (answer := await device.read()) != b"\x70\x00\xff\xfe":
            assert answer[1] != 0xA0, datagram
    device.move()
    assert (said(await device.post("still there?")), failures) == ("2.04 still there?", [])


async def test_a_malformed_message_is_reset_if_it_is_confirmable_and_else_ignored(pump):
    long_token, reserved_length, no_payload = b"\x09\x01\0\7" + b"t" * 9, b"\0\x01\0\7\xbf", b"\0\x02\0\7\xff"
    for first, *rest in (long_token, reserved_length, no_payload):
        for version_and_type in (0x40, 0x50, 0x60, 0x80):
            pump.write(bytes([version_and_type | first, *rest]))
        assert await pump.read() == b"\x70\0\0\7"
        assert await pump.is_next_to_hear_a_pong()


async def test_a_critical_option_that_may_come_once_is_refused_if_it_comes_twice(edge, new_device):
    await edge.serve(coap={"unprotected": "valve"})
    twice = request(GET, AGENT, accept=50)
    twice.opt.add_option(OptionNumber.ACCEPT.create_option(value=60))
    device = new_device(None)
    assert said(await device.response(device.send(twice))).startswith("4.02 ")
