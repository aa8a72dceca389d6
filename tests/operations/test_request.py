"""A command's request, against a server that answers with whatever bytes it is given."""

import asyncio
import gzip
import socket
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from sova.model.errors import InvalidAgentResponse, OutcomeUnknown, SovaError
from sova.model.files import BLOCK, Upload
from sova.net.compression import zstd
from sova.sdk.client import Sova, read_whole
from sova.sdk.request import request

BODY = bytes(range(256)) * (3 * BLOCK // 256)
PACKED = zstd.compress(BODY)
HEAD = b"HTTP/1.1 200 OK\r\nContent-Encoding: zstd\r\nTransfer-Encoding: chunked\r\n\r\n"
ANSWER = HEAD + b"".join(b"%x\r\n%b\r\n" % (len(it), it) for it in (PACKED[:9], PACKED[9:], b""))


async def serving(answer):
    async def respond(reader, writer):
        with suppress(OSError, EOFError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)
            writer.write_eof()
            while await reader.read(BLOCK):
                pass
        writer.close()

    server = await asyncio.start_server(respond, "127.0.0.1", 0)
    return server, URL.build(scheme="http", host="127.0.0.1", port=server.sockets[0].getsockname()[1], path="/")


async def ask(answer, body=None):
    server, url = await serving(answer)
    async with server:
        with await request("POST", url, {}, body, None) as response:
            return response.status, await read_whole(response)


async def test_a_compressed_answer_in_chunks_comes_whole():
    assert await ask(b"HTTP/1.1 100 Continue\r\n\r\n" + ANSWER) == (200, BODY)


@pytest.mark.parametrize(("coding", "pack"), [(b"zstd", zstd.compress), (b"gzip", gzip.compress)])
async def test_a_proxy_may_compress_an_answer_in_several_frames(coding, pack):
    assert await ask(b"HTTP/1.1 200 OK\r\nContent-Encoding: %b\r\n\r\n" % coding + pack(BODY) * 2) == (200, BODY * 2)


async def test_an_address_that_never_answers_does_not_hide_the_next(monkeypatch):
    """As where a name has an IPv6 address, and the network drops IPv6."""
    loop, (server, url) = asyncio.get_running_loop(), await serving(ANSWER)
    connect = loop.sock_connect

    async def resolve(*_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port)) for port in (0, url.port)]

    monkeypatch.setattr(loop, "getaddrinfo", resolve)
    monkeypatch.setattr(loop, "sock_connect", lambda it, to: connect(it, to) if to[1] else loop.create_future())
    async with server:
        with await request("GET", url.with_host("sova.test"), {}, None, None) as response:
            assert response.status == 200


async def test_a_redirect_is_named():
    server, url = await serving(b"HTTP/1.1 301 Moved\r\nLocation: /elsewhere\r\n\r\n")
    async with server:
        with pytest.raises(SovaError, match="redirects"):
            await Sova(str(url)).api("GET", "agents")


@pytest.mark.parametrize("length", [0, 10, len(HEAD), len(ANSWER) - 5])
async def test_an_answer_that_is_cut_short_is_no_answer(length):
    with pytest.raises(OutcomeUnknown):
        await ask(ANSWER[:length])


async def test_another_protocol():
    with pytest.raises(InvalidAgentResponse):
        await ask(b"220 mail.test ready\r\n\r\n")


async def test_a_refusal_ends_an_endless_upload():
    async def blocks():
        while True:
            yield bytes(BLOCK)
            await asyncio.sleep(0)

    assert await ask(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno", Upload(blocks, 2**50)) == (413, b"no")


async def test_a_file_that_cannot_be_read_ends_its_upload():
    async def blocks():
        yield b"half"
        raise SovaError("the disk has gone")

    with pytest.raises(SovaError, match="the disk has gone"):
        await ask(b"", Upload(blocks, 8))


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(ANSWER)), st.integers(0, 4), st.binary(max_size=4))
def test_a_damaged_answer_is_read_or_refused(at, dropped, put):
    try:
        assert 200 <= asyncio.run(ask(ANSWER[:at] + put + ANSWER[at + dropped :]))[0] < 1000
    except SovaError as error:
        assert type(error) in (InvalidAgentResponse, OutcomeUnknown)
