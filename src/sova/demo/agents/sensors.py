"""Sensors with no address of their own. Each dials in on a WebSocket, in the wire of docs/dial-in.md.

Usage: sensors.py SOVA_URL air|river NAME..., with their key in SENSOR_KEY. It prints how many are awake.
"""

import asyncio
import json
import os
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from websockets import Subprotocol, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

awake: set[str] = set()


async def answer(socket: ClientConnection, name: str, about: str, read: Callable[[], object]) -> None:
    async for text in socket:
        request = json.loads(text)
        result: dict[str, object]
        if request["method"] == "sova/Ready":
            awake.add(name)
            continue
        if request["method"] == "sova/GetAgentCard":
            result = {"name": name, "description": about, "skills": []}
        else:  # A reading does no harm if it is taken twice, so there is no need to remember messages.
            result = {"message": {"messageId": str(uuid4()), "role": "ROLE_AGENT", "parts": [{"data": read()}]}}
        await socket.send(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}))


async def dial_in(url: str, name: str, about: str, read: Callable[[], object], seconds: float | None) -> None:
    with suppress(OSError, WebSocketException):  # A timeout is an OSError.
        async with connect(
            f"{url.replace('http', 'ws', 1)}/agents/{name}/dial-in",
            subprotocols=[Subprotocol("a2a.v1.dial-in")],
            additional_headers={"Authorization": f"Bearer {os.environ['SENSOR_KEY']}"},
            proxy=None,
        ) as socket:
            await asyncio.wait_for(answer(socket, name, about, read), seconds)
    awake.discard(name)


async def air(url: str, name: str) -> None:
    """On a battery, so it sleeps every so often."""
    while True:
        await dial_in(url, name, "Measures dust.", lambda: round(random.gauss(12, 3), 1), random.uniform(3, 40))
        await asyncio.sleep(random.uniform(2, 5))


async def river(url: str, name: str) -> None:
    """On the mains. Its gauge is a file, with centimetres by road."""
    while True:
        await dial_in(url, name, "Measures water on roads.", lambda: json.loads(Path("gauge.json").read_text()), None)
        await asyncio.sleep(1)


async def main(url: str, kind: str, *names: str) -> None:
    async with asyncio.TaskGroup() as sensors:
        for name in names:
            sensors.create_task({"air": air, "river": river}[kind](url, name))
        while True:
            print(len(awake), flush=True)
            await asyncio.sleep(0.25)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
