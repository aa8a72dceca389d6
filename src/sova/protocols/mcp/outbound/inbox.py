"""Where a session puts what the server sends, until its reader comes for it."""

import asyncio

from sova.model.errors import SovaError
from sova.model.json import Object

MAX_WAITING = 1_000
"""Messages. A reader that is further behind misses notifications, but never a response."""


class Inbox:
    def __init__(self) -> None:
        self._messages: list[Object] = []
        self._error: SovaError | None = None
        self._changed = asyncio.Event()

    def put(self, message: Object) -> bool:
        if "method" in message and len(self._messages) >= MAX_WAITING:
            return False
        self._messages.append(message)
        self._changed.set()
        return True

    def fail(self, error: SovaError) -> None:
        self._error = self._error or error
        self._changed.set()

    async def take(self) -> list[Object]:
        """All that has arrived. A failure comes after it."""
        while not self._messages:
            if self._error is not None:
                raise self._error
            self._changed.clear()
            await self._changed.wait()
        messages, self._messages = self._messages, []
        return messages


class Call(Inbox):
    """A request that the server has not answered yet."""

    def __init__(self, request_id: int, method: str) -> None:
        super().__init__()
        self.id, self.method = request_id, method
        self.answered = False
        self.questions: dict[str, Object] = {}
        """The server's own requests, which it waits on."""
        self.held_at: float | None = None
        self.reader: asyncio.Task[None] | None = None
        """Of its response, over HTTP."""
