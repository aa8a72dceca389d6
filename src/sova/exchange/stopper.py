"""Takes a cancellation to the node that may make it."""

from collections.abc import Awaitable, Callable
from functools import partial

from sova.cluster.cluster import ASK_PATIENCE
from sova.directory.agent import Agent
from sova.directory.roster import Roster
from sova.exchange.cancel import cancel
from sova.exchange.carriers import Carriers
from sova.exchange.depot import Depot
from sova.exchange.push import Pusher
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.model import json
from sova.model.errors import NotCancelable, TaskNotFound
from sova.model.lifecycle import FINAL, State
from sova.telemetry.tracer import sending

STOP = "stop a task"


class Stopper:
    def __init__(self, runs: Runs, roster: Roster, depot: Depot, pusher: Pusher, carriers: Carriers) -> None:
        self.cancel_onward: Callable[[Run, Agent], Awaitable[None]]
        self._runs, self._roster, self._depot, self._pusher, self._carriers = runs, roster, depot, pusher, carriers
        runs.cluster.answer(STOP, self._on_stop)

    async def stop(self, run: Run, trace: dict[str, str] | None = None) -> None:
        """Cancels it with nobody's leave, and then what its agent has asked of roles for it."""
        if run.record.state in FINAL:
            raise NotCancelable(f"the task is already {run.record.state}", task_id=run.record.id)

        async def there(node: str) -> None:
            await self._runs.cluster.ask(node, STOP, json.encode([run.record.id, trace]), patience=patience)
            await self._runs.following.refresh(run)

        agent = await self._roster.by_id(run.carrier_id)
        patience = ASK_PATIENCE + (agent.settings.timeouts.reconnect if agent else 0)
        await self._carriers.reach(run, agent, partial(self._stop_here, run, agent, trace), there)

    async def _on_stop(self, body: bytes) -> bytes:
        task_id, trace = json.decode_trusted(body)
        if (run := await self._runs.get(task_id)) is None:
            raise TaskNotFound(f"there is no task {task_id!r}")
        agent = await self._roster.by_id(run.carrier_id)
        await self._carriers.reach(run, agent, partial(self._stop_here, run, agent, trace))
        return b""

    async def _stop_here(self, run: Run, agent: Agent | None, trace: dict[str, str] | None) -> None:
        _, turn = run.turns()[-1]
        if agent:
            self._depot.attribute(agent, turn.caller)
        if run.record.state is not State.CANCELED:  # Else an earlier try, whose answer was lost, has done that.
            with sending(None, trace or turn.trace):
                await cancel(run, agent, self._depot)
        self._pusher.resume(run.record.id)
        if agent and agent.settings.may_call:
            await self.cancel_onward(run, agent)
