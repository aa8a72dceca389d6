"""A network link, as a TCP relay. From SIGUSR1 on, it holds back all that it carries. Usage: link.py PORT TO_PORT"""

import asyncio
import signal
import sys
from contextlib import suppress

DELAY = 0.1
"""Seconds each way, once it has degraded."""
MAX_IN_FLIGHT = 64
"""Chunks each way. Past that, the sender is made to wait."""


class Link:
    def __init__(self, to_port: int) -> None:
        self._to_port, self._delay = to_port, 0.0

    def degrade(self) -> None:
        self._delay = DELAY

    async def join(self, from_near: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            from_far, far = await asyncio.open_connection("127.0.0.1", self._to_port)
            await asyncio.gather(self._carry(from_near, far), self._carry(from_far, near))
        near.close()

    async def _carry(self, source: asyncio.StreamReader, to: asyncio.StreamWriter) -> None:
        clock, in_flight = asyncio.get_running_loop().time, asyncio.Queue[tuple[float, bytes]](MAX_IN_FLIGHT)

        async def take() -> None:
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    await in_flight.put((clock() + self._delay, data))
            await in_flight.put((0.0, b""))

        taking = asyncio.ensure_future(take())
        with suppress(OSError):
            while (chunk := await in_flight.get())[1]:
                await asyncio.sleep(chunk[0] - clock())
                to.write(chunk[1])
                await to.drain()
        taking.cancel()
        to.close()


async def main(port: int, to_port: int) -> None:
    link = Link(to_port)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, link.degrade)
    await (await asyncio.start_server(link.join, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
