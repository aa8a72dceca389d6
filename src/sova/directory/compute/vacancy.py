"""What stands in for a replica that has stopped, and for all of them while an agent is asleep."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.pool import ASLEEP, Pool, Replica
from sova.directory.settings import AgentSettings
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import Unreachable
from sova.model.task import Task

POLL = 0.02
_STOPPED = "its replica has stopped"


class Stopped(Endpoint):
    """Another process may have its port by now, and must not be asked about its tasks."""

    names_tasks = True

    async def describe(self) -> Description:
        raise Unreachable(_STOPPED)

    def send(self, request: Request, errand: Errand) -> Reports:
        raise Unreachable(_STOPPED)

    def watch(self, task_id: str) -> Reports:
        raise Unreachable(_STOPPED)

    async def cancel(self, task_id: str) -> Task:
        return await (await self.resolved()).cancel(task_id)

    async def describe_extended(self) -> Description:
        return await (await self.resolved()).describe_extended()

    async def resolved(self) -> Endpoint:
        raise Unreachable(_STOPPED)


class Vacancy(Stopped):
    """Wakes the agent for an operation that takes no seat."""

    def __init__(self, pool: Pool) -> None:
        self.visitors = 0
        self.attended = False
        """A fleet is there to wake it."""
        self.elsewhere = False
        """That fleet is another node's."""
        self._pool = pool

    async def resolved(self) -> Endpoint:
        pool = self._pool
        self.visitors += 1
        try:
            while pool.asleep:
                if self.elsewhere:
                    raise Unreachable("it runs at another node of the cluster, and only that one can do this")
                if pool.start_problem:
                    raise pool.unreachable()
                assert pool.stirred is not None
                pool.stirred.set()
                await asyncio.sleep(POLL)
        finally:
            self.visitors -= 1
        return await pool.replica().endpoint.resolved()


def vacancy(pool: Pool) -> Replica:
    return Replica(ASLEEP, Vacancy(pool), takes="none", gone=True)


def stand_by(pool: Pool, settings: AgentSettings) -> None:
    """Leaves the replicas to a fleet. Those that were named in the config keep their tasks, and get no more."""
    pool.admission.queue_limit, pool.admission.wait_limit = settings.queue, settings.timeouts.queue
    if pool.stirred is None:
        pool.stirred = asyncio.Event()
        pool.replace([vacancy(pool)], seats=settings.concurrency, expected=settings.scale.max)


async def learn(pool: Pool, is_known: Callable[[], object], *, patience: float) -> None:
    """Waits for the start that an agent with no description is given anyway."""
    endpoint = pool.replica().endpoint
    if isinstance(endpoint, Vacancy) and not endpoint.attended:
        pool.start_problem = "it runs on demand, so its `description` must be given"
    with suppress(Unreachable, TimeoutError):
        async with asyncio.timeout(patience):
            while isinstance(endpoint, Vacancy) and endpoint.elsewhere and not is_known():  # noqa: ASYNC110
                await asyncio.sleep(POLL)
            if not is_known():
                await endpoint.resolved()
