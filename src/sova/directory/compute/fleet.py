"""What keeps one agent's replicas in step with its work. It reads the pool, so the call path does nothing for it."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from sova.background import Background
from sova.directory.agent import Agent
from sova.directory.compute.holds import Recalled
from sova.directory.compute.vacancy import Stopped, Vacancy, vacancy
from sova.directory.definition import Definition, masked
from sova.directory.endpoint import Endpoint
from sova.directory.pool import ASLEEP, Replica
from sova.directory.roster import Roster
from sova.directory.settings import AgentSettings
from sova.infrastructure.compute.scaling import Scale, needed, pause_after
from sova.infrastructure.compute.settings import ScaleSettings
from sova.infrastructure.keeper import Keeper
from sova.infrastructure.slices import Slices
from sova.model.errors import SovaError, StoreUnavailable
from sova.model.settings import Duration
from sova.net.client import Client
from sova.store.tasks import Tasks

log = logging.getLogger(__name__)

TICK = 0.25
REST = 0.02
"""Seconds between two looks, however fast the queue changes."""
ANSWER_PATIENCE = 5.0


@dataclass(frozen=True, slots=True)
class Base:
    """What all fleets share."""

    keeper: Keeper
    roster: Roster
    slices: Slices
    tasks: Tasks
    client: Client
    logs: Path


class Fleet(ABC):
    def __init__(self, agent: Agent, base: Base) -> None:
        assert agent.pool.stirred is not None
        self.agent, self.definition = agent, agent.definition
        self.leaving = False
        """Its agent has left the config, or runs in another way now. It sees its tasks out."""
        self.replaced = False
        self._base, self._pool, self._stirred = base, agent.pool, agent.pool.stirred
        self._background = Background()
        self._vacancy = self._pool.replicas.get(ASLEEP) or vacancy(self._pool)
        assert isinstance(self._vacancy.endpoint, Vacancy)
        self._door = self._vacancy.endpoint
        self._door.attended, self._door.elsewhere = True, False
        self._scale = Scale()
        self._last_used = 0
        self._has_met = False
        self._failures, self._problem, self._retry_at = 0, "", 0.0

    @property
    @abstractmethod
    def replicas(self) -> list[Replica]:
        """Those that have answered."""

    @property
    @abstractmethod
    def at_rest(self) -> bool:
        """Nothing runs, or is on its way up or down."""

    @abstractmethod
    async def take_up(self, recalled: Recalled | None) -> None:
        """Given what is recalled at a restart, it looks for what the last run of Sova left running."""

    @abstractmethod
    async def _step(self) -> None: ...

    @abstractmethod
    async def _part(self) -> None:
        """Sova is stopping. What has unfinished tasks is left running, and the keeper releases the rest."""

    @abstractmethod
    def _let_go(self) -> None:
        """Leaves all that runs as it is, for another node."""

    @property
    def settings(self) -> AgentSettings:
        return self.definition.settings

    @property
    def limits(self) -> ScaleSettings:
        scale = self.settings.scale
        return replace(scale, min=0, idle=Duration(0), question=Duration(0)) if self.leaving else scale

    @property
    def _owns_pool(self) -> bool:
        return self._pool.stirred is self._stirred and not self.replaced

    def define(self, definition: Definition) -> None:
        """New settings may be the cure, so any back-off ends."""
        self.definition, self._has_met = definition, False
        self._failures, self._retry_at = 0, 0.0
        self._stirred.set()

    def dismiss(self, *, replaced: bool) -> None:
        self.leaving, self.replaced = True, replaced
        self._stirred.set()

    async def run(self) -> None:
        while True:
            self._stirred.clear()
            try:
                await self._step()
            except StoreUnavailable:
                pass  # Nothing is stopped until it is known whether a task still waits.
            except Exception:
                log.exception("the fleet of %r failed, and will go on", self.agent.name)
                await asyncio.sleep(ANSWER_PATIENCE)
            if self.leaving and self.at_rest and not self._tasks():
                return
            await asyncio.sleep(REST)
            with suppress(TimeoutError):
                sleeping = self.at_rest and not (self._problem or self.leaving or self._wanted(now=time.monotonic()))
                async with asyncio.timeout(None if sleeping else TICK):
                    await self._stirred.wait()

    async def close(self) -> None:
        await self._background.close()
        await self._part()

    async def abandon(self) -> None:
        await self._background.close()
        discharge(self.replicas)
        self._let_go()
        if self._owns_pool:
            self._pool.start_problem = ""
            self._pool.replace([self._vacancy], seats=self.settings.concurrency, expected=self.limits.max)

    def _tasks(self) -> dict[str, int]:
        """At work or waiting, by slice."""
        tasks: dict[str, int] = {}
        for line in self._pool.admission.lines.values() if self._owns_pool else ():
            if count := line.busy + line.queued:
                tasks[line.slice.name] = tasks.get(line.slice.name, 0) + count
        return tasks

    def _wanted(self, *, now: float) -> int:
        agent, limits = self.agent, self.limits
        last_used = max((it.last_used for it in self.replicas), default=0)
        called, self._last_used = last_used > self._last_used, max(last_used, self._last_used)  # Between two looks.
        unknown = not (self._has_met or self.leaving) and (agent.description is None or agent.version_problem)
        tasks = self._tasks()
        need = needed(tasks, self._base.slices.seating(self.settings.concurrency), limits.max)
        self._scale = self._scale.after(max(need, any((tasks, called, unknown, self._door.visitors))), limits, now=now)
        return self._scale.size

    def _publish(self, *, seats: int, expected: int, starting: bool) -> None:
        """Shows the pool what runs now."""
        if time.monotonic() >= self._retry_at:
            self._problem = ""
        if not self._owns_pool:
            return
        pool, replicas = self._pool, self.replicas
        pool.start_problem = "" if replicas or starting else self._problem
        pool.start_again_at = self._retry_at
        pool.replace(replicas or [self._vacancy], seats=seats, expected=expected)

    def _fail(self, problem: str, advice: str = "") -> None:
        self._failures += 1
        pause = pause_after(self._failures)
        self._problem, self._retry_at = problem, time.monotonic() + pause
        log.warning("compute for %r failed: %s; Sova waits %g seconds%s", self.agent.name, problem, pause, advice)

    def _connect(self, url: str) -> Endpoint:
        return self.agent.connect(url, self.definition)

    def _enlist(self, url: str, life: str, endpoint: Endpoint, holds: dict[str, float]) -> Replica:
        self._has_met = True
        self._background.spawn(self._base.roster.refresh(self.agent))  # It runs once the replica has been published.
        return Replica(named(url, life), endpoint, reachable=True, holds=holds)


def named(url: str, life: str) -> str:
    """Tasks store this. It is the same across restarts of Sova, and never the same for another process at the URL."""
    return f"{masked(url)}#{life}"


def discharge(replicas: Iterable[Replica | None]) -> None:
    for replica in filter(None, replicas):
        replica.gone, replica.takes, replica.endpoint = True, "none", Stopped()


async def silence(endpoint: Endpoint) -> str:
    """Why it does not answer. Empty if it does."""
    try:
        async with asyncio.timeout(ANSWER_PATIENCE):
            await endpoint.describe()
    except (SovaError, TimeoutError) as error:
        return str(error) or "it does not answer"
    return ""
