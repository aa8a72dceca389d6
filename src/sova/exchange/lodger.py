"""The exchange's part in an agent's change of home: its tasks and its mail go with it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from sova.background import Background
from sova.directory.homes import Homes, needs_home
from sova.directory.roster import Roster
from sova.exchange.mail.mailroom import STRAYS, Mailroom
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.model.errors import StoreUnavailable
from sova.model.lifecycle import Delivery
from sova.store.records import Fenced

SWEEP = 60.0


class Lodger:
    def __init__(
        self, homes: Homes, runs: Runs, roster: Roster, mailroom: Mailroom, rehome: Callable[[], None]
    ) -> None:
        """`rehome` finds a courier, here or at its agent's home, for each of this node's tasks that has none."""
        self._homes, self._runs, self._roster, self._mailroom, self._rehome = homes, runs, roster, mailroom, rehome
        self._background = Background()
        self._look_due = asyncio.Event()
        homes.tenants.append(self)
        homes.on_arrival.append(self._on_arrival)

    def start(self) -> None:
        if self._homes.cluster.shared:
            self._homes.cluster.listen(STRAYS, lambda _: self.on_vacancy())
            self._background.spawn(self._keep_looking())
            self._background.repeat(self._sweep, every=SWEEP)

    async def close(self) -> None:
        await self._background.close()

    async def move_in(self, agent_id: str) -> None:
        await self._mailroom.open_box(agent_id)

    def _on_arrival(self, agent_id: str) -> None:
        if self._mailroom.send_on(agent_id):
            self._rehome()

    async def move_out(self, agent_id: str) -> None:
        runs = self._runs_of(agent_id)
        for run in runs:
            async with run.lock:
                run.dismiss_courier()
        for run in runs:
            async with run.lock:
                with suppress(Fenced):
                    await run.flush()
            if run.record.id in self._runs.slips:  # The next home takes it with no word.
                run.lose()
        self._mailroom.close_box(agent_id)
        if runs:
            self._rehome()

    def may_move(self, agent_id: str) -> bool:
        return not any(map(_is_tied, self._runs_of(agent_id)))

    def on_vacancy(self) -> None:
        self._look_due.set()

    def _runs_of(self, agent_id: str) -> list[Run]:
        """Those that go with the home. A program's stay, to be seen out by the process that has them."""
        if (agent := self._roster.get_by_id(agent_id)) and agent.settings.command and not agent.queues:
            return []
        return [it for it in self._runs.live() if it.carrier_id == agent_id]

    async def _look(self) -> None:
        """Mail needs a home even if nobody calls: to be delivered, or to expire."""
        for agent_id in await self._runs.store.mail.addressees():
            self._homes.offer(agent_id)
        await self._mailroom.recover(list(self._homes))

    async def _sweep(self) -> None:
        self._look_due.set()
        for agent_id in self._homes:
            agent = self._roster.get_by_id(agent_id)
            if not ((agent and needs_home(agent)) or self._mailroom.has_box(agent_id)):
                await self._homes.vacate(agent_id)

    async def _keep_looking(self) -> None:
        while await self._look_due.wait():
            self._look_due.clear()
            try:
                await self._look()
            except StoreUnavailable:
                self._look_due.set()
                await asyncio.sleep(self._homes.cluster.timing.tick)


def _is_tied(run: Run) -> bool:
    """To a connection or a function of this node's."""
    record = run.record
    unnamed = record.delivery in (Delivery.ACCEPTED, Delivery.IDLE) and not record.remote_id
    return run.lock.locked() or (run.carried and (unnamed or record.delivery is Delivery.DISPATCHING))
