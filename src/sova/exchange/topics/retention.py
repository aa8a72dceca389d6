"""Drops the oldest events, by age and by size. It spares what an outlet waits for, and marks a group that it passes."""

from collections.abc import Callable, Collection

from sova.exchange.topics.group import Group
from sova.exchange.topics.log import PAGE, Log
from sova.exchange.topics.settings import TopicSettings
from sova.store.topics import Heading

SLACK = 0.1
"""A log that is over its size is cut by this much more, so that not every commit needs a purge."""


async def purge(
    log: Log,
    spared: Callable[[Heading], bool],
    groups: Collection[Group],
    settings: TopicSettings,
    *,
    after: int,
    now: float,
) -> None:
    """Looks at the events `after` a position. Those below the floor were spared before, and count toward no size."""
    keep = settings.size * (1 - SLACK) if log.size > settings.size else settings.size
    while page := await log.store.headings(after, log.head, PAGE):
        due: list[Heading] = []
        floor = log.floor
        for it in page:
            if it.position > log.floor:
                if it.at >= now - settings.retention and log.size <= keep:
                    break
                log.floor, log.size = it.position, log.size - it.size
            due.append(it)
        if (dropped := [it for it in due if not spared(it)]) or log.floor > floor:
            for group in groups:
                group.on_purge(dropped, now=now)
            passed = [it.record.id for it in groups if it.passed]  # Those of a purge that failed too.
            await log.store.purge([it.position for it in dropped], log.floor, passed, now=now)
        if len(due) < len(page):
            return
        after = page[-1].position
