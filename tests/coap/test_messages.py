"""The message layer, against a server whose every datagram the test writes."""

import asyncio
import itertools
import socket
from contextlib import aclosing, closing
from types import SimpleNamespace

import pytest
from aiocoap import ACK, CHANGED, CON, CONTENT, CONTINUE, NON, REQUEST_ENTITY_TOO_LARGE, Message, OptionNumber
from yarl import URL

from sova.model.errors import InvalidAgentResponse
from sova.net.client import Client
from sova.net.coap import conversation
from sova.net.coap.client import Remote
from sova.net.coap.request import Code
from sova.net.coap.sequences import RANGE, Sequences
from sova.net.coap.settings import OscoreSettings
from sova.net.coap.wire import BURST, Peer, Wire
from tests.peers.coap import AGENT_SECRET, Context
from tests.peers.scripted import PATIENCE


class Server:
    def __init__(self, made):
        self._socket, self._ids, self._context = made, itertools.count(), None
        self.url = URL(f"coap://127.0.0.1:{made.getsockname()[1]}/it")

    def remote(self, *, protected=False):
        async def advance(*_):
            return RANGE

        settings = OscoreSettings.read(AGENT_SECRET) if protected else None
        if protected:
            self._context = Context(AGENT_SECRET, b"", b"\x01")
            self._context.recipient_replay_window.initialize_empty()
        return Remote(
            self.url, Client(), trusted=True, connect_timeout=PATIENCE, oscore=settings, sequences=Sequences(advance)
        )

    async def request(self):
        """The next, once it has been acknowledged."""
        async with asyncio.timeout(PATIENCE):
            while True:
                datagram, self._client = await asyncio.get_running_loop().sock_recvfrom(self._socket, 4096)
                if (outer := Message.decode(datagram)).mtype is CON:
                    self.write(Message(code=0, _mtype=ACK, _mid=outer.mid).encode())
                if outer.code.is_request():
                    break
        self.token = outer.token
        inner, self._binding = self._context.unprotect(outer) if self._context else (outer, None)
        return inner

    def answer(self, payload=b"", code=CONTENT, **options):
        message = Message(code=code, payload=payload, **options)
        if self._context:
            self._binding.can_reuse_nonce = False
            message = self._context.protect(message, self._binding)[0]
            message.opt.observe = options.get("observe")
        message.mtype, message.mid, message.token = CON, next(self._ids), self.token
        self.write(datagram := message.encode())
        return datagram

    def write(self, datagram):
        self._socket.sendto(datagram, self._client)


@pytest.fixture
def server():
    with socket.socket(type=socket.SOCK_DGRAM) as made:
        made.bind(("127.0.0.1", 0))
        made.setblocking(False)
        yield Server(made)


async def observed(server, script, **options):
    """What an observer is given, up to an answer that ends the observation."""

    async def play():
        await server.request()
        await script()
        server.answer(b"end")

    remote, playing = server.remote(**options), asyncio.ensure_future(play())
    async with aclosing(remote.observe(server.url)) as answers:
        bodies = [it.body async for it in answers]
    await playing
    return bodies[:-1]


@pytest.mark.parametrize("protected", [False, True])
async def test_a_copy_of_a_notification_is_not_news(server, protected):
    async def script():
        for number in (1, 2):
            server.write(server.answer(b"%d" % number, observe=number))

    assert await observed(server, script, protected=protected) == [b"1", b"2"]


async def test_a_burst_of_notifications_is_kept(server):
    async def script():
        for number in range(BURST):
            server.answer(b"%d" % number, observe=number)

    assert await observed(server, script) == [b"%d" % it for it in range(BURST)]


async def test_a_notification_after_a_long_silence_is_news_whatever_its_number(server, monkeypatch):
    monkeypatch.setattr(conversation, "time", SimpleNamespace(monotonic=itertools.count(0, 129).__next__))

    async def script():
        server.answer(b"before", observe=9)
        server.answer(b"after", observe=1)

    assert await observed(server, script) == [b"before", b"after"]


async def test_under_oscore_the_blocks_of_each_body_have_a_tag_of_their_own(server):
    remote, tags = server.remote(protected=True), []
    for _ in range(2):
        posting = asyncio.ensure_future(remote.request(Code.POST, server.url, b"x" * 1500))
        for code in (CONTINUE, CHANGED):
            asked = await server.request()
            tags.append(asked.opt.request_tag)
            server.answer(code=code, block1=asked.opt.block1)
        await posting
    assert tags[0] == tags[1] != tags[2] == tags[3]


async def test_traffic_with_others_does_not_bring_a_peers_message_ids_round(monkeypatch):
    with closing(Wire(socket.socket(type=socket.SOCK_DGRAM), print)) as wire:
        monkeypatch.setattr(wire, "resend", lambda *_: None)
        message = SimpleNamespace(encode=bytes)
        wire.send(message, NON, quiet := Peer(("127.0.0.1", 1)))
        first = message.mid
        for _ in range(2**16 - 1):
            wire.send(message, NON, Peer(("127.0.0.1", 2)))
        wire.send(message, NON, quiet)
    assert message.mid != first


async def test_empty_blocks_of_the_size_that_is_reserved_for_tcp_are_not_fetched_for_ever(server):
    asking = asyncio.ensure_future(server.remote().request(Code.GET, server.url))
    await server.request()
    server.answer(block2=(0, True, 7))
    with pytest.raises(InvalidAgentResponse, match="do not fit together"):
        await asyncio.wait_for(asking, PATIENCE)


async def test_a_first_block_that_is_too_large_is_sent_again_at_the_size_that_the_server_hints_at(server):
    posting, taken = asyncio.ensure_future(server.remote().request(Code.POST, server.url, b"x" * 1500)), b""
    await server.request()
    server.answer(code=REQUEST_ENTITY_TOO_LARGE, block1=(0, True, 5))
    for code in (CONTINUE, CONTINUE, CHANGED):
        asked = await server.request()
        assert (asked.opt.block1.start, asked.opt.block1.size) == (len(taken), 512)
        taken += asked.payload
        server.answer(code=code, block1=asked.opt.block1)
    assert (taken, (await posting).code) == (b"x" * 1500, CHANGED)


async def test_an_answer_with_a_critical_option_that_sova_does_not_know_is_not_taken_for_whole(server):
    asking = asyncio.ensure_future(server.remote().request(Code.GET, server.url))
    await server.request()
    quick_block = Message(code=CONTENT, payload=b"the first of many", _mtype=NON, _mid=1, _token=server.token)
    quick_block.opt.add_option(OptionNumber(31).create_option(decode=b"\x08"))
    server.write(quick_block.encode())
    with pytest.raises(InvalidAgentResponse, match="option 31"):
        await asking
