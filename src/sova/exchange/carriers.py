"""Has a change to a task made by the one node that may make it: its carrier, or its agent's home.

A task that no live node has work to do for is taken, and changed here. Every change that comes this way may be made
twice with no harm, so when a node goes or a task moves meanwhile, it is simply tried again.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sova.directory.agent import Agent
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.model.errors import ShuttingDown, Unanswered, Unasked, Unavailable
from sova.model.lifecycle import FINAL
from sova.store.custody import is_loose
from sova.store.records import Fenced, InDoubt

T = TypeVar("T")

PATIENCE = 20.0
"""Seconds. A dead node has been replaced well before."""
FIRST_PAUSE, MAX_PAUSE = 0.01, 0.5


class Carriers:
    def __init__(self, runs: Runs) -> None:
        self.home_of: Callable[[Agent], Awaitable[str | None]] | None = None
        """The node that alone can serve an agent, if there is one."""
        self.on_taken: Callable[[Run], Awaitable[None]]
        self._runs, self._cluster = runs, runs.cluster

    async def home_elsewhere(self, agent: Agent | None) -> str:
        home = await self.home_of(agent) if self.home_of and agent else None
        return home if home and home != self._cluster.id else ""

    async def reach(
        self,
        run: Run | None,
        agent: Agent | None,
        here: Callable[[], Awaitable[T]],
        there: Callable[[str], Awaitable[T]] | None = None,
    ) -> T:
        """With no `run` it is for a new task. With no `there` it is for another node's ask, which goes no further."""
        give_up_at, pause, node, in_doubt = time.monotonic() + PATIENCE, FIRST_PAUSE, "", False
        while True:
            try:
                if not (node := await (self._carrier(run, agent) if run else self.home_elsewhere(agent))):
                    return await here()
                if there is None:
                    raise _moving()
                return await there(node)
            except InDoubt:
                raise _unknown(run) from None
            except (Fenced, Unanswered, Unavailable) as error:
                in_doubt |= isinstance(error, Fenced | Unanswered)  # A commit may be fenced when it is repeated.
                passes = isinstance(error, Fenced | Unanswered | Unasked) or (node and isinstance(error, ShuttingDown))
                if not passes or (node and there is None) or self._runs.halted or time.monotonic() > give_up_at:
                    if in_doubt:
                        raise _unknown(run) from None
                    raise
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, MAX_PAUSE)

    async def _carrier(self, run: Run, agent: Agent | None) -> str:
        """Empty for this node, which has the task by then."""
        self._cluster.require()
        if not run.is_current:
            await self._runs.following.refresh(run)
        record = run.record
        is_bound = not is_loose(record)
        if is_bound and run.carried:
            return ""
        if is_bound and record.node != self._cluster.id and record.node in self._cluster.nodes:
            return record.node
        home = await self.home_of(agent) if self.home_of and agent and record.state not in FINAL else None
        if home and home != self._cluster.id:
            return home
        if run.carried:
            return ""
        if not await self._runs.take(run, by_force=bool(home) and not is_bound):
            return "" if run.carried else run.record.node
        await self.on_taken(run)
        return ""


def _moving() -> Unasked:
    return Unasked("the task or its agent is moving to another node; try again")


def _unknown(run: Run | None) -> Unanswered:
    advice = "get the task to see" if run else "send it again only with the same message id"
    problem = f"Sova lost touch with its store or another node, and may have acted on the request; {advice}"
    return Unanswered(problem, task_id=run.record.id if run else "")
