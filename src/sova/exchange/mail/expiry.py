"""Ends what has waited too long. All mailboxes share one heap and one timer."""

import asyncio
import heapq
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from sova.background import Background
from sova.directory.agent import Agent
from sova.directory.roster import Roster
from sova.exchange.mail.box import RECALL, Slip, Stage
from sova.exchange.run import STORE_RETRY, Run
from sova.exchange.runs import Runs
from sova.exchange.transcript import failure
from sova.model.errors import AgentLost, Expired, OutcomeUnknown, SovaError, StoreUnavailable
from sova.model.lifecycle import Delivery
from sova.model.task import Fault
from sova.store.records import Fenced

BATCH = 64
MIN_COMPACTED = 1024


def expiry_in(delivery: Delivery) -> SovaError:
    if delivery is Delivery.DETACHED:
        return AgentLost("the agent went away with the task, and was not back by its deadline")
    if delivery in (Delivery.DISPATCHING, Delivery.UNCONFIRMED):
        return OutcomeUnknown("the message may have reached the agent, which was not back by `mailbox.expiry`")
    return Expired("the message expired in the agent's mailbox, and never reached it")


class Expiry:
    def __init__(
        self,
        runs: Runs,
        roster: Roster,
        send_out: Callable[[Run, Agent | None], None],
        drop: Callable[[Slip], Awaitable[None]],
        background: Background,
    ) -> None:
        self._drop = drop
        self._runs, self._roster, self._send_out, self._background = runs, roster, send_out, background
        self._heap: list[Slip] = []
        """It also holds slips that wait no longer."""
        self._sooner = asyncio.Event()

    def start(self) -> None:
        self._keep(self._runs.slips.values())
        self._background.spawn(self._run())

    def watch(self, slip: Slip) -> None:
        """Each time that it begins to wait."""
        if len(self._heap) > 2 * len(self._runs.slips) + MIN_COMPACTED:
            self._keep(set(self._heap))
        heapq.heappush(self._heap, slip)
        if self._heap[0] is slip:
            self._sooner.set()

    def _keep(self, slips: Iterable[Slip]) -> None:
        self._heap = [it for it in slips if it.stage is Stage.WAITING]
        heapq.heapify(self._heap)

    async def _run(self) -> None:
        while True:
            self._sooner.clear()
            if due := self._due(time.time()):
                await asyncio.wait([self._background.spawn(self._end(it)) for it in due])
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(self._heap[0].expires_at - time.time() if self._heap else None):
                    await self._sooner.wait()

    def _due(self, now: float) -> list[Slip]:
        heap, due = self._heap, list[Slip]()
        while heap and len(due) < BATCH and (heap[0].expires_at <= now or heap[0].stage is not Stage.WAITING):
            if (slip := heapq.heappop(heap)).stage is Stage.WAITING:
                slip.line.box.move(slip, Stage.CARRIED)
                due.append(slip)
        return due

    async def _end(self, slip: Slip) -> None:
        while slip.stage is Stage.CARRIED:
            try:
                await (self._drop if slip.line.name == RECALL else self._end_now)(slip)
                return
            except (StoreUnavailable, Fenced):
                await asyncio.sleep(STORE_RETRY)

    async def _end_now(self, slip: Slip) -> None:
        """A courier gives up on a message that has expired as on any other, unless it has no agent."""
        run = await self._runs.get(slip.task_id)
        assert run is not None
        async with run.lock:
            if slip.stage is not Stage.CARRIED:
                return
            await self._runs.seize(run)
            agent = self._roster.get_by_id(run.carrier_id)
            if agent is None or not agent.pool.replicas or run.record.delivery is Delivery.DETACHED:
                agent, cause = None, expiry_in(run.record.delivery)
                ending, unsent = failure(run.task, cause, now=datetime.now(UTC)), isinstance(cause, Expired)
                ending.fault = Fault(cause.reason, str(cause)) if unsent else None
                release = run.turns()[-1][1].fingerprint if unsent else None
                await run.commit([ending], delivery=Delivery.DONE, release=release)
            self._send_out(run, agent)
        await run.until(lambda: slip.stage is Stage.GONE, timeout=STORE_RETRY)
