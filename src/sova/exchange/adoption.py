"""Takes up what has no courier: the tasks of a node that has gone, or of this store's last run, and their webhooks."""

import asyncio
import time
import zlib
from contextlib import suppress
from datetime import UTC, datetime

from sova.background import Background
from sova.cluster.chore import Chore
from sova.directory.agent import Agent
from sova.directory.roster import Roster
from sova.exchange.carriers import Carriers
from sova.exchange.conversations import stranded
from sova.exchange.depot import Depot
from sova.exchange.push import Pusher
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.exchange.transcript import failure
from sova.model import errors
from sova.model.lifecycle import ACTIVE, Delivery
from sova.store.records import Fenced, TaskRecord

CARRY = "carry a task"
LOOK_TICKS, GRACE_TICKS = 4, 2
"""Between looks for orphans, and for which one is left to the node whose share it is."""
MAX_ADOPTED, MAX_LOADING = 500, 128


class Adoption:
    def __init__(
        self, runs: Runs, roster: Roster, depot: Depot, pusher: Pusher, carriers: Carriers, chores: Background
    ) -> None:
        self._runs, self._roster, self._depot, self._pusher, self._carriers = runs, roster, depot, pusher, carriers
        self._cluster, self._custody = runs.cluster, runs.store.custody
        self._chores, self._looking = chores, asyncio.Lock()
        self._settling = Chore(self._settle, chores, retry=self._cluster.timing.tick)
        self.resume_soon = Chore(self.resume, chores, retry=self._cluster.timing.tick).poke
        carriers.on_taken = self._on_taken
        self._cluster.answer(CARRY, self._on_carry)
        self._cluster.on_members(self._look)

    async def start(self) -> None:
        await self._adopt(self._share(await self._custody.orphans(self._cluster.id)))
        if self._cluster.shared:
            self._chores.repeat(self._look, every=LOOK_TICKS * self._cluster.timing.tick)

    async def _look(self) -> None:
        """Each node takes its share at once, and soon after whatever another has left."""
        async with self._looking:
            left: set[str] = set()
            while self._cluster.ready and not self._runs.draining:
                orphans = await self._custody.orphans(self._cluster.id)
                wanted = left.intersection(orphans).union(self._share(orphans))
                if await self._adopt(sorted(wanted)) or self._runs.unsettled:
                    self._settling.poke()  # On a busy node it takes seconds, for which the rest must not wait.
                if not (left := set(orphans) - wanted):
                    return
                await asyncio.sleep(GRACE_TICKS * self._cluster.timing.tick)

    def _share(self, task_ids: list[str]) -> list[str]:
        nodes, own = sorted(self._cluster.serving), self._cluster.id
        return [it for it in task_ids if nodes and nodes[zlib.crc32(it.encode()) % len(nodes)] == own]

    async def _adopt(self, task_ids: list[str]) -> bool:
        adopted = False
        for at in range(0, len(task_ids), MAX_ADOPTED):
            with self._runs.settling():
                adopted |= bool(await self._custody.adopt(self._cluster.id, task_ids[at : at + MAX_ADOPTED]))
        return adopted

    async def _settle(self) -> None:
        self._runs.unsettled = False
        with self._runs.settling():
            await self._runs.store.journal.settle()
            await self.resume()
            await self._pusher.start()

    async def resume(self) -> None:
        """Gives a courier to each active task of this node's that has none. Those at work first, as they hold seats."""
        records = await self._runs.store.active(self._cluster.id)
        records.sort(key=lambda it: it.delivery is not Delivery.ACCEPTED)
        idle = [it.id for it in records if not self._has_courier(it)]
        for at in range(0, len(idle), MAX_LOADING):
            for run in filter(None, await asyncio.gather(*map(self._runs.get, idle[at : at + MAX_LOADING]))):
                if not run.carried and run.record.node == self._cluster.id:  # A commit of its was left in doubt.
                    await self._runs.take(run)
                if run.lock.locked():
                    self._runs.unsettled |= run.courier is None
                else:
                    await self._take_up(run)

    def _has_courier(self, stored: TaskRecord) -> bool:
        """One from an earlier epoch, before this node was taken for dead, can record nothing."""
        run = self._runs.in_memory(stored.id)
        return bool(run and run.courier and run.record.epoch >= stored.epoch)

    async def _take_up(self, run: Run) -> None:
        """If it needs a courier, it gets one here, at its agent's home, or at a node that knows its agent."""
        if not self._is_unattended(run):
            return
        try:
            agent = await self._roster.by_id(run.carrier_id, for_caller=True)
        except errors.Unasked:
            self._chores.spawn(self._offer_round(run))
            return
        if self._cluster.shared:  # A home that is moving takes seconds, for which other agents' tasks must not wait.
            self._chores.spawn(self._take_home(run, agent))
        else:
            await self._attend(run, agent)

    async def _take_home(self, run: Run, agent: Agent | None) -> None:
        with self._runs.settling():
            if not (home := await self._carriers.home_elsewhere(agent)):
                await self._attend(run, agent)
            elif self._is_unattended(run):
                run.lose()
                await self._offer(run, home)

    async def _offer_round(self, run: Run) -> None:
        with self._runs.settling():
            for node in self._cluster.serving - {self._cluster.id}:
                with suppress(errors.Unasked):
                    if self._is_unattended(run):
                        await self._offer(run, node)
                    await self._runs.following.refresh(run)
                    return

    async def _attend(self, run: Run, agent: Agent | None) -> None:
        async with run.lock:
            if self._is_unattended(run) and not self._runs.draining:
                with suppress(Fenced):
                    await self._send_out(run, agent)

    def _is_unattended(self, run: Run) -> bool:
        return run.carried and run.record.delivery in ACTIVE and run.courier is None

    async def _send_out(self, run: Run, agent: Agent | None) -> None:
        (_, turn), record = run.turns()[-1], run.record
        if agent and not stranded(agent, record.replica, record.remote_id or record.remote_context_id):
            self._depot.send_out(run, agent, turn)
        elif agent or turn.deadline < time.time():  # Until then, a missing agent may be named again.
            cause = errors.AgentLost("the agent that had it is no longer served")
            await run.commit([failure(run.task, cause, now=datetime.now(UTC))], delivery=Delivery.DONE)

    async def _offer(self, run: Run, node: str) -> None:
        await self._cluster.ask(node, CARRY, f"{run.record.id} {run.record.epoch}".encode())

    async def _on_carry(self, body: bytes) -> bytes:
        """Only from the node that offers it, which has no courier for it."""
        task_id, epoch = body.decode().split()
        if self._runs.draining:
            raise errors.Unasked("the agent's node is stopping")
        run = await self._runs.get(task_id)
        if run and await self._carriers.home_elsewhere(await self._roster.by_id(run.carrier_id, for_caller=True)):
            raise errors.Unasked("the agent has moved to another node")
        if run and run.record.epoch == int(epoch) and await self._runs.take(run, by_force=True):
            await self._on_taken(run)
        return b""

    async def _on_taken(self, run: Run) -> None:
        self._pusher.resume(run.record.id)
        if self._is_unattended(run):
            with self._runs.settling():
                await self._attend(run, await self._roster.by_id(run.carrier_id))
