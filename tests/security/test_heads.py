"""What a client with no identity can make a node hold."""

import asyncio
from contextlib import closing, suppress

import pytest

from tests.peers.scripted import PATIENCE


@pytest.mark.parametrize(
    "start", [b"GET /", b"GET / HTTP/1.1\r\nX: ", b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: "]
)
async def test_an_endless_address_header_or_trailer_is_cut_off(desk, start):
    await desk.serve()
    reader, writer = await asyncio.open_connection(desk.site.listen.host, desk.site.listen.port)
    with closing(writer), suppress(ConnectionError):
        writer.write(start + b"a" * (4 << 20))
        await asyncio.wait_for(reader.read(), PATIENCE)  # It times out unless the node hangs up.
    assert await desk.knock(path="/healthz") == 200
