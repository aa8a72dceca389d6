"""A relay between one node and PostgreSQL, on loopback, which a test can break in the ways that a network breaks."""

import asyncio
import threading

import uvloop

LEASE = b"sova lease"
"""In the first packet of the connection on which a node renews."""
EXECUTE, IDLE = b"E\0\0\0\x09", b"Z\0\0\0\x05I"
"""A statement that is executed while the server is idle is a transaction by itself."""


class Wire:
    """It has a thread of its own, because a node blocks the test's loop while it opens its store."""

    def __init__(self, port):
        self.target = port
        self.sent = []
        """What the node has sent other than on its lease's connection, for counting round trips."""
        self._refusing, self._holding, self._losing = False, lambda lease: False, None
        self._links = {}
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._relay, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]

    def cut(self):
        """Breaks every connection, and each new one."""
        self._refusing = True
        self._call(self._break())

    def hold(self, *, only_lease=False):
        """Nothing passes, and nothing says so. What was sent meanwhile arrives after `mend`."""
        self._holding = lambda lease: lease or not only_lease

    def mend(self):
        self._refusing, self._holding = False, lambda lease: False

    def lose_answer(self, to, *, then_cut=False):
        """The next transaction that holds these bytes is committed, and its connection breaks before the answer."""
        self._losing, self._then_cut = to, then_cut

    @property
    def lost(self):
        return self._losing is None

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _break(self):
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks & self._links.keys():
                self._links[task]()
            await asyncio.wait(tasks, timeout=0.01)

    async def _relay(self, from_node, to_node):
        writers, pumps, link = [to_node], [], {"lease": False, "marked": False, "doomed": False, "idle": True}
        try:
            link["task"] = asyncio.current_task()
            if self._refusing:
                return
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target)
            writers.append(to_server)
            pumps += [asyncio.ensure_future(self._up(from_node, to_server, link))]
            pumps += [asyncio.ensure_future(self._down(from_server, to_node, link))]
            self._links[asyncio.current_task()] = pumps[0].cancel
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        except OSError:
            pass
        finally:
            self._links.pop(asyncio.current_task(), None)
            for pump in pumps:
                pump.cancel()
            for writer in writers:
                writer.close()
            await asyncio.gather(*pumps, return_exceptions=True)

    async def _up(self, reader, writer, link):
        while data := await reader.read(2**16):
            link["lease"] |= LEASE in data
            await self._passable(link)
            if not link["lease"]:
                self.sent.append(data[:200])
            link["marked"] |= self._losing is not None and self._losing in data
            if link["marked"] and (b"COMMIT" in data or (link["idle"] and EXECUTE in data)):
                link["doomed"], self._losing, self._refusing = True, None, self._then_cut
                for task in self._links.keys() - {link["task"]} if self._then_cut else ():
                    self._links[task]()
            writer.write(data)

    async def _down(self, reader, writer, link):
        while (data := await reader.read(2**16)) and not link["doomed"]:
            await self._passable(link)
            link["idle"] = data.endswith(IDLE)
            writer.write(data)

    async def _passable(self, link):
        while self._holding(link["lease"]):
            await asyncio.sleep(0.005)
