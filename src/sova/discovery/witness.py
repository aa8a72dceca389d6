"""What a look was made from, so that the next can tell that nothing has changed without parsing it all again."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

C = TypeVar("C")

AT_ONCE = 8


class Witness(Generic[C]):
    """Each input is a mark, and a probe that makes the mark again with the next look's crawler."""

    def __init__(self) -> None:
        self.is_whole = True
        """False if the look depended on something else too, such as running out of time."""
        self._inputs: list[tuple[Callable[[C], Awaitable[Hashable]], Hashable]] = []

    def __len__(self) -> int:
        return len(self._inputs)

    def note(self, probe: Callable[[C], Awaitable[Hashable]], mark: Hashable) -> None:
        self._inputs.append((probe, mark))

    async def holds(self, crawler: C) -> bool:
        """It stops asking at the first difference."""
        waiting, is_same = iter(self._inputs), self.is_whole

        async def compare() -> None:
            nonlocal is_same
            while is_same and (it := next(waiting, None)):
                if await it[0](crawler) != it[1]:
                    is_same = False

        async with asyncio.TaskGroup() as group:
            for _ in range(AT_ONCE):
                group.create_task(compare())
        return is_same
