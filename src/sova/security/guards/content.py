"""What a guard is shown."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from sova.model.description import Skill
from sova.model.json import Object
from sova.security.guards.text import decoded, enclosed, lines, nodes, unescaped
from sova.security.policy import Target

Place: TypeAlias = Literal["messages", "results", "descriptions"]
T = TypeVar("T")

MAX_INLINE, NODE_WEIGHT = 32_768, 64
"""Characters that are read on the event loop, in well under a millisecond, and how many a value counts for."""


class Datum(NamedTuple):
    value: Any
    metadata: Sequence[Object | None] = ()
    """Of its part, and of the message or artifact."""


class Reading(NamedTuple):
    text: bytes
    """UTF-8, with a line for each string, whole number and text file, and another if that has JSON's escapes."""
    files: list[bytes]
    """Those that are not text."""


@dataclass(slots=True)
class Content:
    place: Place
    agent: Target
    value: Any
    """All of it: a request, a task's new events, a description, or the JSON of a relayed operation."""
    workers: Executor
    skill: Skill | None = None
    joined: Sequence[str] = ()
    """Text that comes in pieces, put together, after the end of what has passed before."""
    data: Sequence[Datum] = ()
    """The task's structured input or output."""
    lacks_data: bool = False
    """The task has begun, or has completed, with none."""
    _reading: Reading | None = None

    def read(self) -> Reading:
        """It may take a while, so call it within `compute`."""
        if self._reading is None:
            texts, files = list(self.joined), []
            for it in nodes(self.value):
                if (type(it) is str and it) or type(it) is int:
                    texts.append(str(it))
                if file := bytes(it) if isinstance(it, bytes | bytearray | memoryview) else enclosed(it):
                    if (text := decoded(file)) is None:
                        files.append(file)
                    else:
                        texts.append(text)
            texts += [plain for it in texts for plain in unescaped(it)]
            self._reading = Reading(lines(texts), files)
        return self._reading

    async def compute(self, work: Callable[[], T], *, slow: bool = False) -> T:
        """Off the event loop, if the content is large or the work is `slow` whatever its size."""
        if slow or self._is_large():
            return await asyncio.get_running_loop().run_in_executor(self.workers, work)
        return work()

    def _is_large(self) -> bool:
        size = 0
        for it in nodes(self.value):
            size += NODE_WEIGHT + (len(it) if isinstance(it, str | bytes | bytearray | memoryview) else 0)
            if size > MAX_INLINE:
                return True
        return False
