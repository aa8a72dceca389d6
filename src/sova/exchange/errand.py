"""What an endpoint may know of the task that it is sent."""

from contextlib import suppress
from datetime import UTC, datetime

from sova.exchange.files.porter import Porter
from sova.exchange.run import Run
from sova.exchange.transcript import failure
from sova.model.errors import SovaError
from sova.model.json import MAX_REQUEST_BYTES
from sova.model.lifecycle import PAUSED, SETTLED, Delivery
from sova.model.round import Round, rounds
from sova.store.records import Fenced

MAX_RECALLED, MAX_RECALLED_BYTES = 1_000, 2 * MAX_REQUEST_BYTES
"""Of a conversation's latest tasks. It is more than any model's window holds."""
PAUSE_PATIENCE = 30.0
"""Seconds. A question may lapse before it has been recorded."""


class RunErrand:
    __slots__ = ("_porter", "_run", "owner", "task_id")

    def __init__(self, run: Run, porter: Porter | None = None) -> None:
        self._porter = porter
        self._run, self.owner, self.task_id = run, run.record.owner, run.record.id

    @property
    def agent_id(self) -> str:
        return self._run.carrier_id

    def rounds(self) -> list[Round]:
        log = self._run.log
        return rounds(log)[:-1] if len(log) > 1 else []

    async def conversation(self) -> list[Round]:
        earlier = await self._conversation()
        return await self._porter.recalled(earlier) if earlier and self._porter else earlier

    async def _conversation(self) -> list[Round]:
        run = self._run
        if not run.turns()[0][1].request.message.context_id:
            return self.rounds()
        for earlier in run.runs.unsaved_before(run.record):
            async with earlier.lock:
                await earlier.flush()
        logs = await run.runs.store.conversation(
            run.record, tasks_at_most=MAX_RECALLED, bytes_at_most=MAX_RECALLED_BYTES
        )
        return [*(it for log in logs for it in rounds(log)), *self.rounds()]

    async def lapse(self, cause: SovaError) -> None:
        run = self._run
        await run.until(lambda: run.record.state in SETTLED, timeout=PAUSE_PATIENCE)
        async with run.lock:
            if run.record.state in PAUSED:
                with suppress(Fenced):
                    await run.commit([failure(run.task, cause, now=datetime.now(UTC))], delivery=Delivery.DONE)
