"""Whatever a peer sends, a socket gives text or closes with a code that says why."""

from unittest.mock import Mock

import pytest
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.protocol import Side

from sova.net.websocket import WebSocket
from tests.wire.damage import damaged, drawn

LIMIT = 150
FRAMES = [
    [Frame(Opcode.TEXT, "Küche".encode())],
    [Frame(Opcode.TEXT, b"\xc3", fin=False), Frame(Opcode.PING, b"?"), Frame(Opcode.CONT, b"\xbc")],
    [Frame(Opcode.TEXT, b"a" * LIMIT, fin=False), Frame(Opcode.CONT, b"a")],
    [Frame(Opcode.BINARY, b"\0")],
    [Frame(Opcode.CLOSE, b"\x03\xe8bye")],
]


@pytest.mark.parametrize("side", Side)
async def test_damaged_frames_give_text_or_a_close_code(side):
    proper = [b"".join(it.serialize(mask=side is Side.SERVER) for it in frames) for frames in FRAMES]
    codes = set()
    for pieces in drawn(st.lists(damaged(proper), min_size=1, max_size=3), 75):
        transport = Mock(is_closing=lambda: False)
        socket = WebSocket(transport, side, LIMIT)
        for piece in pieces:
            socket.data_received(piece)
        socket.post(b"still there?")
        socket.close()
        codes.add(socket.farewell[0])
        socket.connection_lost(None)
        assert all([len(it.decode()) <= LIMIT async for it in socket])
    assert codes >= {1000, 1002, 1003, 1009}
