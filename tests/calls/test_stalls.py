"""Clients that stop in the middle of a request."""

import asyncio

import pytest
from yarl import URL

from sova.net import server
from tests.calls.harness import KEYS


@pytest.mark.parametrize("rest", ["", f"localhost\r\nAuthorization: Bearer {KEYS['bob']}\r\nContent-Length: 9\r\n\r\n"])
async def test_a_request_that_stops_before_its_body_is_dropped_and_a_long_call_is_not(
    sova, agent, alice, monkeypatch, rest
):
    monkeypatch.setattr(server, "KEEP_ALIVE", 0.1)
    await sova.serve(agent)
    sending = alice.send()
    turn = (await agent.receive()).accept()
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(sova.url).port)
    writer.write(b"POST /agents/agent HTTP/1.1\r\nHost: " + rest.encode())
    async with asyncio.timeout(10):
        assert await reader.read() == b""
    writer.close()
    turn.complete("done")
    assert (await sending)["artifacts"][0]["parts"] == [{"text": "done"}]
