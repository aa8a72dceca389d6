"""The faults, and the seeded order in which they strike. They overlap, but one node is always left alone."""

import asyncio
import random
import signal
import time
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import psycopg

from sova.model.lifecycle import ACTIVE
from tests.chaos.estate import NODES, POLL, Exited, ready
from tests.chaos.history import Fault

ADOPTION_PATIENCE = 40.0
START_ATTEMPTS = 10
BREATHER = 0.7
"""Seconds after a recovery in which a node gets work, so that the next fault has something to harm."""
_IDS = "SELECT id FROM nodes WHERE about::json->>'listen' LIKE %s"
_HELD = """SELECT (SELECT count(*) FROM nodes WHERE id = ANY(%s)),
    (SELECT count(*) FROM tasks WHERE node = ANY(%s) AND finished_at IS NULL AND delivery = ANY(%s))"""


class Blow(NamedTuple):
    kind: str
    target: str
    hold: float
    """The seconds for which it lasts. If it takes a node out, they begin once the node's tasks have been adopted."""


def plan(seed, count, kinds, *, longest):
    """Each kind once in the order given, and then in shuffled rounds."""
    chance, deck, blows = random.Random(seed), list(kinds), []
    for _ in range(count):
        deck = deck or chance.sample(kinds, len(kinds))
        kind = deck.pop(0)
        recent = {it.target for it in blows[-2:]}
        targets = [it for it in KINDS[kind][1] if it not in recent] or KINDS[kind][1]
        blows.append(Blow(kind, chance.choice(targets), longest * chance.uniform(0.25, 1) ** 2))
    return blows


class Saboteur:
    def __init__(self, estate, history):
        self._estate, self._database, self._history = estate, estate.database, history
        self._nodes = dict(zip(_NODES, estate.nodes, strict=True))
        self._busy = {it: asyncio.Lock() for it in (*_NODES, *estate.agents, "database")}
        self._spare_nodes = asyncio.Semaphore(NODES - 1)

    async def strike(self, blow, group):
        """Returns once the fault has begun, which is when its target has recovered from the last."""
        locks = AsyncExitStack()
        await locks.enter_async_context(self._busy[blow.target])
        if blow.target in self._nodes:
            await locks.enter_async_context(self._spare_nodes)
        group.create_task(self._run(blow, locks))

    async def _run(self, blow, locks):
        async with locks:
            self._history.faults.append(fault := Fault(blow.kind, blow.target, time.time()))
            await KINDS[blow.kind][0](self, fault, blow.hold)
            if node := self._nodes.get(blow.target):
                await self._await_ready(node)
            fault.ended = min(fault.ended, time.time())
            await asyncio.sleep(BREATHER)

    async def _kill(self, fault, hold):
        node = await self._take_out(fault, hold, lambda it: it.kill())
        node.launch()

    async def _pause(self, fault, hold):
        node = await self._take_out(fault, hold, lambda it: it.process.send_signal(signal.SIGSTOP))
        node.process.send_signal(signal.SIGCONT)

    async def _reset(self, fault, hold):
        node = await self._take_out(fault, hold, lambda it: it.link.reset())
        node.link.mend()

    async def _swallow(self, fault, hold):
        node = await self._take_out(fault, hold, lambda it: it.link.swallow())
        node.link.mend()

    async def _blip(self, fault, hold):
        """Too short to cost the lease, but commits lose their answers."""
        link = self._nodes[fault.target].link
        link.reset()
        await asyncio.sleep(hold / 8)
        link.mend()

    async def _restart(self, fault, hold):
        node = self._nodes[fault.target]
        if status := await asyncio.to_thread(node.stop, 2 * ADOPTION_PATIENCE):
            self._history.surprises.append(f"{fault.target} exited with status {status} on SIGTERM")
        node.launch()

    async def _kill_agent(self, fault, hold):
        agent = self._estate.agents[fault.target]
        agent.kill()
        await asyncio.sleep(hold / 2)
        agent.launch()
        await ready(agent)

    async def _restart_database(self, fault, hold):
        await asyncio.to_thread(self._database.crash)
        await asyncio.sleep(2 * hold)
        await asyncio.to_thread(self._database.recover)
        await asyncio.to_thread(self._database.await_standby)

    async def _fail_over(self, fault, hold):
        await asyncio.to_thread(self._database.crash)
        await asyncio.sleep(hold)
        await asyncio.to_thread(self._database.promote)
        fault.ended = time.time()
        await asyncio.to_thread(self._database.replace_standby)

    async def _take_out(self, fault, hold, harm):
        """Keeps the node harmed until it has been taken for dead, and others have its tasks."""
        node = self._nodes[fault.target]
        ids = [it for (it,) in await self._read(_IDS, f"%:{node.port}")]
        fault.began = time.time()
        harm(node)
        while time.time() - fault.began < ADOPTION_PATIENCE:
            [(members, tasks)] = await self._read(_HELD, ids, ids, [it.value for it in ACTIVE])
            fault.orphans = max(fault.orphans, tasks)
            if not (members or tasks):
                break
            await asyncio.sleep(POLL)
        fault.adopted = time.time()
        await asyncio.sleep(hold)
        return node

    async def _read(self, query, *values):
        while True:
            with suppress(psycopg.OperationalError):
                return await asyncio.to_thread(self._database.sql, query, *values)
            await asyncio.sleep(POLL)

    async def _await_ready(self, node):
        """A node that starts while the database is away exits, and is started again as a supervisor would."""
        for _ in range(START_ATTEMPTS):
            try:
                return await ready(node)
            except Exited:
                if not any(it.target == "database" and it.ended > node.launched_at for it in self._history.faults):
                    raise
            async with self._busy["database"]:
                node.launch()
        raise RuntimeError(f"{node.url} did not start in {START_ATTEMPTS} attempts")


_NODES = [f"node {number}" for number in range(1, NODES + 1)]
KINDS = {
    "kill a node": (Saboteur._kill, _NODES),
    "pause a node": (Saboteur._pause, _NODES),
    "kill an agent": (Saboteur._kill_agent, ["plain", "careful"]),
    "cut a node off with resets": (Saboteur._reset, _NODES),
    "cut a node off in silence": (Saboteur._swallow, _NODES),
    "cut a node off for a moment": (Saboteur._blip, _NODES),
    "restart a node": (Saboteur._restart, _NODES),
    "restart the database": (Saboteur._restart_database, ["database"]),
    "fail over": (Saboteur._fail_over, ["database"]),
}
