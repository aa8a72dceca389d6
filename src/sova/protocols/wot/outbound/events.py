"""Things' events as topics, at `agents/NAME/events/EVENT`.

An event is followed while a subscriber or a group wants its topic, or if `options.events` names it. A filter with a
wildcard for the name reaches only the Things that an operator gave by URL or in the config, and not all those listed.
"""

import asyncio
import logging
import random
import time
from contextlib import aclosing
from itertools import islice
from typing import Any

from msgspec import UNSET

from sova.background import Background
from sova.directory.agent import Agent
from sova.exchange.screen import Screen
from sova.exchange.topics.payloads import payload_of
from sova.formats import wot
from sova.model.errors import CallerFault, ResultBlocked, SovaError, Unavailable, Unsupported
from sova.protocols.site import Site
from sova.protocols.wot import NAME
from sova.protocols.wot.outbound.endpoint import ThingEndpoint
from sova.protocols.wot.outbound.transport import Cursor
from sova.security.filters import AGENTS, EVENTS, TopicFilter, event_topic
from sova.security.policy import HELD

log = logging.getLogger(__name__)

REVIEW = 0.5
"""Seconds between looks at what is wanted."""
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15.0
MAX_FOLLOWED = 10_000


class Followers:
    def __init__(self, site: Site, background: Background) -> None:
        self._site, self._background = site, background
        self._running: dict[tuple[Agent, int, str], asyncio.Task[None]] = {}
        """By agent, the identity of its description and the skill, so that a Thing which changes is followed anew."""
        self._duties: set[str] = set()
        background.repeat(self.review, every=REVIEW)

    async def review(self) -> None:
        wanted = await self._own(await self._wanted())
        for key in self._running.keys() - wanted.keys():
            self._running.pop(key).cancel()
        for key, topic in wanted.items():
            if key not in self._running:
                self._running[key] = self._background.spawn(self._follow(key[0], key[2], topic))

    async def _own(self, wanted: dict[tuple[Agent, int, str], str]) -> dict[tuple[Agent, int, str], str]:
        """Of the nodes that want an event, one follows it, or each would publish it."""
        cluster = self._site.cluster
        duties = {key: f"event/{key[0].id}/{topic}" for key, topic in islice(wanted.items(), MAX_FOLLOWED)}
        for duty in self._duties - set(duties.values()):
            await cluster.give_up(duty)
        self._duties = set(duties.values())
        for duty in self._duties if cluster.ready else ():
            if cluster.holder(duty) is None:
                await cluster.take(duty)
        return {key: wanted[key] for key, duty in duties.items() if cluster.holds(duty)}

    async def _wanted(self) -> dict[tuple[Agent, int, str], str]:
        topics, roster, wanted = self._site.topics, self._site.exchange.roster, {}
        asked = {it for place in topics.log.places for it in place.filters}
        asked |= {TopicFilter.parse(it) for group in topics.groups.all.values() for it in group.terms.filters}
        by_name: dict[str, list[TopicFilter]] = {}
        for it in asked:
            if it.overlaps(f"{AGENTS}/+/{EVENTS}/+"):
                by_name.setdefault("+" if it.levels[1:] in ([], ["#"]) else it.levels[1], []).append(it)
        broad = by_name.pop("+", [])
        for name in by_name:
            await roster.agent(name, lambda it: it.visibility != HELD)  # This wakes it, and keeps it awake.
        for agent in roster:
            if agent.description and agent.description.format == NAME and agent.target.visibility != HELD:
                filters = [*by_name.get(agent.name, ()), *(broad if agent.definition.resident else ())]
                always = agent.settings.options.get("events") or ()
                for skill in agent.description.skills if filters or always else ():
                    name = wot.name_of(skill)
                    topic = event_topic(name)
                    is_wanted = name in always or "*" in always
                    is_wanted = is_wanted or any(it.covers(f"{AGENTS}/{agent.name}/{topic}") for it in filters)
                    if is_wanted and wot.kind_of(skill) == wot.EVENTS and agent.pool.replicas:
                        wanted[agent, id(agent.description), skill.id] = topic
        return wanted

    async def _follow(self, agent: Agent, skill: str, topic: str) -> None:
        pause, told, cursor = FIRST_PAUSE, "", Cursor()
        while agent.pool.replicas:
            began = time.monotonic()
            try:
                await self._listen(agent, skill, topic, cursor)
            except SovaError as error:
                if str(error) != told:
                    log.warning(
                        "%r of %r is not being followed, and will be tried again: %s", topic, agent.name, error.reason
                    )
                told = str(error)
            pause = FIRST_PAUSE if time.monotonic() - began > LONGEST_PAUSE else min(pause * 1.5, LONGEST_PAUSE)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _listen(self, agent: Agent, skill: str, topic: str, cursor: Cursor) -> None:
        endpoint = await agent.pool.replica().endpoint.resolved()
        if not isinstance(endpoint, ThingEndpoint):
            raise Unsupported("it is not called as a Thing")
        async with aclosing(endpoint.follow(skill, {}, cursor)) as values:
            async for value in values:
                if value is not UNSET:
                    await self._publish(agent, topic, value)

    async def _publish(self, agent: Agent, topic: str, value: Any) -> None:
        """While the log cannot take it, the Thing waits."""
        payload, media_type = payload_of(value)
        while True:
            try:
                if screen := Screen.of(self._site.exchange.warden.guards, agent, f"{AGENTS}/{agent.name}"):
                    await screen.other("results", value)
                await self._site.topics.publish_own(agent.name, topic, payload, media_type)
            except Unavailable as error:
                await asyncio.sleep(error.retry_after)
                continue
            except (CallerFault, ResultBlocked) as error:
                log.warning("one %r of %r is not published: %s", topic, agent.name, error.reason)
            return
