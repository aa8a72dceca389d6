"""One entry of the directory."""

import asyncio
import logging
from typing import Literal, TypeAlias

from sova.directory.breaker import RetryBudget
from sova.directory.endpoint import Connect
from sova.directory.pool import Pool, Replica
from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.model.errors import SovaError
from sova.net.address import without_query

log = logging.getLogger(__name__)

Availability: TypeAlias = Literal["up", "down", "unknown"]
Source: TypeAlias = Literal["config", "command line", "api"]

PROBE_TIMEOUT = 10.0


class Agent:
    def __init__(self, settings: AgentSettings, source: Source, connect: Connect) -> None:
        self.id = ""
        """Never reused: tasks refer to it, so an agent that takes over a name does not inherit them."""
        self.name = ""
        self.source = source
        self.description: Description | None = None
        self.pool = Pool()
        self.retries = RetryBudget()
        self._connect = connect
        self._apply(settings)

    def configure(self, settings: AgentSettings) -> None:
        """Calls in progress go on as they began."""
        if settings != self.settings:
            self._apply(settings)

    def _apply(self, settings: AgentSettings) -> None:
        endpoints = {str(url): self._connect(url, settings) for url in settings.replicas}
        self.pool.configure(endpoints, seats=settings.concurrency, queue=settings.queue)
        self.settings = settings

    @property
    def availability(self) -> Availability:
        states = {replica.reachable for replica in self.pool.replicas.values()}
        return "up" if True in states else "unknown" if None in states else "down"

    @property
    def problem(self) -> str:
        return self.pool.replica().problem if self.availability == "down" else ""

    async def probe(self) -> None:
        """Asks every replica for its description, and keeps that of the first which has one."""
        found = await asyncio.gather(*map(self._probe, list(self.pool.replicas.values())))
        self.description = next(filter(None, found), self.description)

    async def _probe(self, replica: Replica) -> Description | None:
        try:
            async with asyncio.timeout(PROBE_TIMEOUT):
                description = await replica.endpoint.describe()
        except (SovaError, TimeoutError) as error:
            problem = str(error) or "it does not answer"
            if not replica.probe_failed:
                log.warning("the agent at %s is down: %s", without_query(replica.url), problem)
            replica.on_unreachable(problem)
            replica.probe_failed = True
            return None
        if replica.probe_failed:
            log.info("the agent at %s is up", without_query(replica.url))
            replica.probe_failed = False
            replica.on_answer()  # It has come back, so the failures that opened its breaker are past.
        replica.reachable = True
        return description
