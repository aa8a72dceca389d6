"""Drops the oldest events, by age and by size. It spares what an outlet waits for, and marks a group that it passes."""

from collections.abc import Callable

from sova.exchange.topics.groups import Groups
from sova.exchange.topics.log import PAGE, Log
from sova.exchange.topics.settings import TopicSettings
from sova.store.topics import Heading

SLACK = 0.1
"""A log that is over its size is cut by this much more, so that not every commit needs a purge."""


async def purge(
    log: Log,
    spared: Callable[[Heading], bool],
    groups: Groups,
    settings: TopicSettings,
    *,
    after: int,
    now: float,
) -> None:
    """Looks at the events `after` a position. Those below the floor were spared before, and count toward no size."""
    keep = settings.size * (1 - SLACK) if log.size > settings.size else settings.size
    node, fresh = log.cluster.id, False
    while page := await log.store.headings(after, log.head, PAGE):
        due: list[Heading] = []
        floor, freed = log.floor, log.freed
        for it in page:
            if it.position > floor:
                if it.at >= now - settings.retention and log.size - (freed - log.freed) <= keep:
                    break
                floor, freed = it.position, freed + it.size
            due.append(it)
        if (dropped := [it for it in due if not spared(it)]) or floor > log.floor:
            if not fresh:
                await groups.catch_up(with_leases=True)
                fresh = True
            for group in groups.all.values():
                group.on_purge(dropped, now=now)
            passed = [it.record.id for it in groups.all.values() if it.passed]  # Those of a purge that failed too.
            await log.store.purge([it.position for it in dropped], floor, freed, passed, node=node, now=now)
            await log.look()
            log.tell_others()
        if len(due) < len(page) or log.floor < floor:
            return
        after = page[-1].position
