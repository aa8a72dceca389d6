"""Keeps a task in memory in step with the store, while another node carries it or may have taken it.

Whoever waits for such a task says so with a signal, and from then on its carrier signals each commit. So a task that
nobody follows costs no signal. Signals may be lost, so what is waited for is also looked at every tick.
"""

import asyncio
import weakref
from itertools import islice
from typing import TYPE_CHECKING

from sova.background import Background

if TYPE_CHECKING:
    from sova.exchange.run import Run
    from sova.exchange.runs import Runs

WANTED, NEWS, MOVED, SHOWN = "task wanted", "task news", "task moved", "task shown"
MAX_BATCH = 500


class Following:
    def __init__(self, runs: "Runs") -> None:
        self._runs, self._cluster = runs, runs.cluster
        self._awaited: weakref.WeakSet[Run] = weakref.WeakSet()
        self._due: dict[Run, list[asyncio.Future[None]]] = {}
        self._reader: asyncio.Task[None] | None = None
        listeners = {WANTED: self._on_wanted, NEWS: self._on_news, MOVED: self._on_moved, SHOWN: self._on_shown}
        for channel, listener in listeners.items():
            self._cluster.listen(channel, listener)
        self._cluster.on_expelled(self.on_expelled)

    def start(self, chores: Background) -> None:
        if self._cluster.shared:
            chores.repeat(self._poll, every=self._cluster.timing.tick)

    def follow(self, run: "Run") -> None:
        """For as long as anything waits for it."""
        if run not in self._awaited:
            self._awaited.add(run)
            if not run.carried:
                self._cluster.signal(WANTED, run.record.id)

    def refresh(self, run: "Run") -> asyncio.Future[None]:
        """Resolves once it shows every commit that had been made by now. Those that ask together share one read."""
        done = self._runs.loop.create_future()
        self._look(run).append(done)
        return done

    async def on_expelled(self) -> None:
        for run in self._runs.live():
            if run.carried and run.saved:
                run.lose()

    def _on_wanted(self, task_id: str) -> None:
        """There may have been news since the follower read, and a task that has ended since has left memory."""
        if (run := self._runs.in_memory(task_id)) and run.carried:
            run.followed = True
        if run is None or run.carried:
            self._cluster.signal(NEWS, task_id)

    def _on_news(self, task_id: str) -> None:
        if (run := self._runs.in_memory(task_id)) and not run.carried and run in self._awaited:
            self._look(run)

    def _on_moved(self, task_id: str) -> None:
        if (run := self._runs.in_memory(task_id)) and run.saved:
            self._look(run)
            if run in self._awaited:
                self._cluster.signal(WANTED, task_id)

    def _on_shown(self, task_id: str) -> None:
        if run := self._runs.in_memory(task_id):
            run.acknowledged = True

    async def _poll(self) -> None:
        waited_for = {run: run.record for run in self._awaited if run.is_awaited and not run.is_current}
        self._awaited.intersection_update(waited_for)
        await asyncio.gather(*map(self.refresh, waited_for), return_exceptions=True)
        for run, record in waited_for.items():
            if run.record is not record and not run.carried:  # No signal told of it, so the carrier may not know.
                self._cluster.signal(WANTED, run.record.id)

    def _look(self, run: "Run") -> list[asyncio.Future[None]]:
        self._reader = self._reader or self._runs.background.spawn(self._read_all())
        return self._due.setdefault(run, [])

    async def _read_all(self) -> None:
        """One read at a time, so that none overtakes another."""
        while self._due:
            batch = {run: self._due.pop(run) for run in list(islice(self._due, MAX_BATCH))}
            failure: Exception | None = None
            try:
                await self._read(list(batch))
            except Exception as error:  # noqa: BLE001 - each reader is told, and reports it
                failure = error
            for done in (it for waiting in batch.values() for it in waiting if not it.done()):
                if failure is None:
                    done.set_result(None)
                else:
                    done.set_exception(failure)
        self._reader = None

    async def _read(self, batch: list["Run"]) -> None:
        runs = {it.record.id: it for it in batch if it.saved}
        known = {task_id: (it.record, it.log[it.saved - 1].id) for task_id, it in runs.items()}
        for news in await self._runs.store.news(known):
            runs[news.record.id].catch_up(news)
