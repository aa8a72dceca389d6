"""The caller's side of a pair. Each uses its protocol's official client, where that runs in this process and can."""

import asyncio
import contextlib
from abc import ABC, abstractmethod

from tests.interop.connections import http_client
from tests.matrix.talk import decode, encode


class Caller(ABC):
    """One owner's client of one agent, within `async with`."""

    protocol = None
    """An agent in this one is sent the caller's own request, untranslated."""

    def __init__(self, url, key, agent, protocol):
        self.url, self.key, self.agent, self.native = url, key, agent, protocol == self.protocol
        self.headers = {"Authorization": f"Bearer {key}"}
        self.stack = contextlib.AsyncExitStack()

    async def __aenter__(self):
        self.http = await self.stack.enter_async_context(http_client(self.headers))
        return self

    async def __aexit__(self, *failure):
        await self.stack.aclose()

    async def greet(self):  # noqa: B027
        """Opens a session with the agent, if the protocol has one. `reach` and an exact turn need none."""

    @abstractmethod
    async def call(self, turn):
        """Sends the turn's message, and fills it in until its task ends or asks what it has no answer to."""

    @abstractmethod
    async def reach(self, task_id, context):
        """Tries each way that the protocol has to name a task, first a message. Gives each error, or None."""

    async def stop(self, calling, task_id):
        """Cancels the task for which `calling` waits. Most protocols have no way but to give up the call."""
        await leave(calling)

    async def post(self, path, body, headers=None):
        """Yields the JSON of the answer, or of each of its events, with every digit."""
        headers = {"Content-Type": "application/json", **(headers or {})}
        async with self.http.stream("POST", self.url + path, content=encode(body), headers=headers) as response:
            if not response.headers["Content-Type"].startswith("text/event-stream"):
                yield decode(await response.aread())
                return
            rest = b""
            async for data in response.aiter_bytes():  # httpx would also end a line at U+2028.
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:"):
                        yield decode(line[5:])


async def leave(calling):
    calling.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await calling


async def error_of(attempt, kind):
    try:
        await attempt
    except kind as error:
        return f"{type(error).__name__}: {error}"
    return None
