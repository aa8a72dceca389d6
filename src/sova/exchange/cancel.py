"""Cancels a task, wherever it has got to."""

import asyncio
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Any

from sova.directory.agent import Agent
from sova.directory.endpoint import Endpoint
from sova.exchange.conversations import stranded
from sova.exchange.depot import Depot
from sova.exchange.errand import RunErrand
from sova.exchange.files.collector import holds_file, last_word
from sova.exchange.recorder import retold, screen_of, screened
from sova.exchange.run import Run
from sova.exchange.screen import Screen
from sova.exchange.transcript import Transcript, ending, failure
from sova.model.errors import (
    InvalidAgentResponse,
    NotCancelable,
    OutcomeUnknown,
    ResultBlocked,
    SovaError,
    TaskNotFound,
    Unavailable,
    Unreachable,
)
from sova.model.lifecycle import FINAL, PARKED, PAUSED, UNSENT, Delivery, State
from sova.model.task import Event, Task

NAMING_PATIENCE = 2.0
"""Seconds to wait for the agent to name a task that is being delivered, so that it can be told to stop."""
CALL_OFF_ATTEMPTS = 2
"""If the first breaks off, the second shows whether the agent has gone again."""


async def cancel(run: Run, agent: Agent | None, depot: Depot) -> None:
    """An agent at work may agree and stop later, so the task can still be at work when this returns."""
    endpoint = agent.pool.replica(run.record.replica).endpoint if agent else None
    tethered = endpoint is not None and not endpoint.names_tasks
    await run.until(
        lambda: tethered or run.record.delivery is not Delivery.DISPATCHING or run.record.remote_id,
        timeout=NAMING_PATIENCE,
    )
    async with run.lock_or_refuse():
        record = run.record
        if record.state in FINAL:
            raise NotCancelable(f"the task is already {record.state}", task_id=record.id)
        if agent is None or not record.remote_id or stranded(agent, record.replica, record.remote_id):
            unsent = record.delivery in UNSENT and not record.remote_id
            told = tethered and record.delivery is not Delivery.UNCONFIRMED
            why = "at its caller's request" if told else "in Sova alone; the agent could not be told"
            event = _canceled(run, "before it reached the agent" if unsent else why)
            await _finish(run, [event], replica="" if unsent else record.replica)
            if endpoint is not None:
                endpoint.abandon(RunErrand(run))
            return
    screen = screen_of(depot.warden.guards, agent, run, depot.files)
    try:
        if agent.queues and not agent.may_answer:
            raise Unreachable(agent.problem)
        theirs = await _ask(agent, run, screen)
    except Unreachable:
        if not agent.queues:
            raise
        async with run.lock_or_refuse():
            if run.record.state not in FINAL:
                ended = _canceled(run, "while its agent was away, which will be told when it is back")
                await depot.mailroom.recall(run, agent, ended)
                run.dismiss_courier()
        return
    if theirs and theirs.status.state in FINAL and holds_file([theirs]):
        theirs = await last_word(depot.files, run, agent, theirs)
    async with run.lock_or_refuse():
        if run.record.state in FINAL:
            return
        if theirs is None:
            await _finish(run, [_canceled(run, "when the agent had already forgotten it")])
        elif theirs.status.state in FINAL:
            transcript = Transcript(run.task, {record.remote_id: record.id}, opened=True)
            await _finish(run, await _passed(transcript.events(theirs, now=datetime.now(UTC)), run, screen))
        elif run.record.delivery in (Delivery.IDLE, Delivery.QUEUED, *PARKED):  # Nobody is listening for it to stop.
            await _finish(run, [_canceled(run, "with its agent's consent")])


async def call_off(run: Run, agent: Agent) -> None:
    """For a task that has ended in Sova, so the answer changes nothing. Raises Unavailable to be tried later."""
    if agent.pool.replica(run.record.replica).gone or stranded(agent, run.record.replica, run.record.remote_id):
        return
    for _ in range(CALL_OFF_ATTEMPTS):
        try:
            await _ask(agent, run, None)
        except OutcomeUnknown:
            continue
        except Unavailable:
            raise
        except SovaError:
            pass
        return


async def _passed(events: list[Event], run: Run, screen: Screen | None) -> list[Event]:
    try:
        return await screen.events(events, run.task) if screen else events
    except ResultBlocked as error:
        return [failure(run.task, error, now=datetime.now(UTC))]


async def _ask(agent: Agent, run: Run, screen: Screen | None) -> Task | None:
    record = run.record
    try:
        async with asyncio.timeout(agent.settings.timeouts.reconnect):
            theirs = await _cancel_at(agent.endpoint(agent.pool.replica(record.replica), run.via), run)
    except TaskNotFound:
        return None
    except TimeoutError:
        raise OutcomeUnknown("the agent did not answer the request to cancel", task_id=record.id) from None
    except SovaError as error:
        raise await screened(retold(error, record), screen, record.id) from None
    if theirs.id not in ("", record.remote_id):
        raise InvalidAgentResponse("the agent answered about a different task", task_id=record.id)
    return agent.fit_to_show(theirs, record.replica)


async def _cancel_at(endpoint: Endpoint, run: Run) -> Task:
    """An earlier try may have worked, and its answer been lost. Of a paused task, nothing else would find that out."""
    try:
        return await endpoint.cancel(run.record.remote_id)
    except NotCancelable:
        if run.record.state in PAUSED:
            with suppress(SovaError):
                async with aclosing(endpoint.watch(run.record.remote_id)) as reports:
                    for report in await anext(reports, ()):
                        if type(report) is Task and report.status.state is State.CANCELED:
                            return report
        raise


def _canceled(run: Run, why: str) -> Event:
    return ending(run.task, State.CANCELED, f"Task {run.record.id} was canceled {why}.", now=datetime.now(UTC))


async def _finish(run: Run, events: list[Event], **fields: Any) -> None:
    await run.commit(events, delivery=Delivery.DONE, **fields)
    run.dismiss_courier()
