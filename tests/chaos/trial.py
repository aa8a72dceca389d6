"""Runs callers and faults side by side, mends everything, and returns the history."""

import asyncio
import resource
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

import aiohttp

from sova.cluster import Timing
from tests.chaos.callers import AGENTS, CALLERS, IMPATIENCE, MIX, POLL, Errand, key_of, listen
from tests.chaos.client import Client, Refused
from tests.chaos.estate import estate
from tests.chaos.faults import KINDS, Saboteur, plan
from tests.chaos.history import SUBMITTED, WORKING, History

BACKLOG = 3
"""Seconds' worth of errands that may be under way. More wait, so a slow machine takes longer and is not swamped."""


@dataclass(frozen=True)
class Form:
    faults: int = 100
    tasks: int = 100_000
    """At least. Callers go on until the last fault has been mended."""
    rate: float = 160
    """New tasks a second."""
    seed: int = 1
    lease: float = Timing().lease
    kinds: tuple[str, ...] = tuple(KINDS)
    mix: dict = field(default_factory=MIX.copy)
    patience: float = 90
    """Seconds after which an errand is stuck."""
    fenced: bool = True


FULL = Form()
SHORT = Form(faults=len(KINDS), tasks=200, rate=20, lease=2.4)
PAUSES = Form(faults=2, tasks=120, rate=40, lease=2.4, kinds=("pause a node",), mix={Errand.stream: 1})
UNFENCED = replace(PAUSES, fenced=False, patience=9)  # Tasks do stick, and waiting for them would show no more.


async def trial(folder, form):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    history = History()
    async with (
        estate(folder, lease=form.lease, fenced=form.fenced) as it,
        aiohttp.ClientSession(it.url, connector=aiohttp.TCPConnector(limit=0)) as session,
        asyncio.TaskGroup() as group,
    ):
        readers = [Client(session, history, name, key_of(name), agent) for name in CALLERS for agent in AGENTS]
        listening = group.create_task(listen(Client(session, history, "bob", key_of("bob"), "", IMPATIENCE), history))
        await _storm(session, Saboteur(it, history), history, form)
        await _calm(readers, history, form.patience / 3)
        listening.cancel()
        for reader in readers:
            await _read_back(reader, history)
        history.runs = [token for agent in it.agents.values() for token in agent.runs()]
    return history


async def _storm(session, saboteur, history, form):
    """Faults are spread over the tasks and not over time, so each has its share of traffic on any machine."""
    begun, room = 0, asyncio.Semaphore(round(BACKLOG * form.rate))

    async def strike():
        async with asyncio.TaskGroup() as blows:
            for number, blow in enumerate(plan(form.seed, form.faults, form.kinds, longest=form.lease * 2 / 3)):
                while begun < (number + 1) * form.tasks / (form.faults + 1):
                    await asyncio.sleep(POLL)
                await saboteur.strike(blow, blows)

    async with asyncio.TaskGroup() as group:
        striking, due = group.create_task(strike()), time.monotonic()
        while begun < form.tasks or not striking.done():
            await room.acquire()
            errand = Errand(session, history, form.seed, begun, longest=1.5 * form.lease)
            group.create_task(errand.run(form.mix, form.patience)).add_done_callback(lambda _: room.release())
            begun, due = begun + 1, max(due + 1 / form.rate, time.monotonic() - 1)
            await asyncio.sleep(due - time.monotonic())


async def _calm(readers, history, patience):
    """Waits for the tasks that nobody follows, and for the subscriber. The checker names what is still missing."""
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            for reader in readers:
                for state in SUBMITTED, WORKING:
                    while (await reader.page(status=state, pageSize=1))[0]:
                        await asyncio.sleep(POLL)
            while set(history.published) - set(history.received):
                await asyncio.sleep(POLL)


async def _read_back(reader, history):
    token = ""
    while True:
        sights, token = await reader.page(pageSize=100, pageToken=token)
        history.sights += [history.stored[it.task] for it in sights if it.task in history.stored]
        history.stored |= {it.task: it for it in sights}
        if not token:
            break
    # A task that changes moves to the first page, so the pages may have missed one that is unfinished.
    sent = {token for token, it in history.messages.items() if (it.caller, it.agent) == (reader.name, reader.agent)}
    for task in {it.task for it in history.sights if it.acknowledges in sent} - history.stored.keys():
        with suppress(Refused):
            history.stored[task] = await reader.get(task)
