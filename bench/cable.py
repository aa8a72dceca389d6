"""A TCP proxy on loopback that stands for a bad link."""

import asyncio
import socket
from contextlib import suppress
from typing import Self


class Cable:
    def __init__(self, to_port: int) -> None:
        self.to_port = to_port
        self.plugged = True
        self._ends: set[asyncio.StreamWriter] = set()
        self._deaf: set[asyncio.StreamWriter] = set()
        self._carriers: set[asyncio.Task[None] | None] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0, family=socket.AF_INET)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self.unplug()
        await asyncio.gather(*filter(None, self._carriers))

    def cut(self) -> None:
        """Resets the connections that are open."""
        for end in self._ends:
            end.transport.abort()

    def unplug(self) -> None:
        self.plugged = False
        self.cut()

    def stall(self) -> None:
        """The connections that are open stay so and carry nothing more, as when an address has changed."""
        self._deaf |= self._ends

    async def _join(self, reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        self._carriers.add(asyncio.current_task())
        ends = {near}
        with suppress(OSError):
            if self.plugged:
                far_reader, far = await asyncio.open_connection("127.0.0.1", self.to_port)
                ends.add(far)
                self._ends |= ends
                if self.plugged:
                    await asyncio.gather(self._carry(reader, far), self._carry(far_reader, near))
        for end in ends:
            end.transport.abort()
        self._ends -= ends
        self._deaf -= ends
        self._carriers.discard(asyncio.current_task())

    async def _carry(self, source: asyncio.StreamReader, to: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if to not in self._deaf:
                    to.write(data)
                    await to.drain()
        if to not in self._deaf:
            to.close()
