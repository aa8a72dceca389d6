"""Sends a message in the name of a task's owner: a dead letter again, or a person's answer.

It goes the way of any other call, as the caller that the owner would be today. So it meets today's policy, guards,
quarantines and limits, and fails if the owner's key has been withdrawn.
"""

import copy
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from sova.exchange.exchange import Exchange
from sova.exchange.files.links import reached_by
from sova.exchange.handing import Terms
from sova.exchange.mail.dead import may_have_run
from sova.exchange.run import Run
from sova.model.call import Call, Caller, Voucher
from sova.model.content import Message, Part, Request
from sova.model.errors import Forbidden, InvalidParams, NotFound, Unsupported
from sova.model.task import Turn
from sova.security.standing import delegated
from sova.store.records import Letter


class MayHaveRun(Unsupported, reason="MAY_HAVE_RUN"):
    """The dead letter may have reached its agent, so it is sent again only by force."""


class Deputy:
    def __init__(self, exchange: Exchange, as_now: Callable[[Voucher], Caller | None]) -> None:
        self._exchange, self._as_now = exchange, as_now

    async def answer(self, run: Run, status_id: int, text: str) -> None:
        """Raises Unsupported unless that status is still the task's."""
        _, turn = run.turns()[-1]
        asked = turn.request
        message = Message(parts=[Part(text)], task_id=run.record.id)
        call = await self._call(run, turn, Request(message, asked.accepted_output_modes, asked.extensions))
        await self._exchange.send(call, terms=Terms(answers=status_id))

    async def dead_letter(self, run: Run) -> Letter | None:
        return (await run.runs.store.mail.dead([run.record.id])).get(run.record.id)

    async def replay(self, run: Run, *, force: bool) -> Run:
        """The new task, or the same one if the message was a follow-up. Replays that race give the same."""
        letter, (_, turn) = await self.dead_letter(run), run.turns()[-1]
        if letter is None or letter.replay_key is None:
            raise NotFound("the task has no dead letter; it may have been sent again already", task_id=run.record.id)
        if may_have_run(letter.cause) and not force:
            problem = f"the agent may have acted on the message ({letter.cause}), so only `force` sends it again"
            raise MayHaveRun(problem, task_id=run.record.id)
        request, follows = copy.deepcopy(turn.request), turn.before is not None
        request.message.context_id, request.message.task_id = run.record.context_id, run.record.id if follows else ""
        call = await self._call(run, turn, request)
        webhooks = [] if follows else await self._exchange.pusher.webhooks(run)
        terms = Terms(letter.replay_key, answers=_status_after_last_turn(run) if follows else 0)
        ticket = await self._exchange.send(call, terms=terms)
        await run.runs.store.mail.discard(letter)  # It is still there if the owner's own retry had gone ahead.
        for webhook in webhooks:
            with suppress(InvalidParams):  # The egress policy has changed since.
                await self._exchange.pusher.add(ticket.run, replace(webhook, task_name=""))
        return ticket.run

    async def _call(self, run: Run, turn: Turn, request: Request) -> Call:
        agent = await self._exchange.agent_of(run)
        if agent is None:
            raise NotFound("the task's agent is no longer served", task_id=run.record.id)
        reached_by.set(turn.host)  # The links in the answer are for the owner, and not for whoever asks for this.
        via = run.via if run.via and run.via.gathered else None  # Or every member would be called again.
        return Call(await self._owner(run, turn.caller), agent.name, request, link_above=turn.link_above, via=via)

    async def _owner(self, run: Run, who: Voucher | None) -> Caller:
        if who is None or (now := self._as_now(who)) is None:
            raise Forbidden("the task's owner is no longer let in", task_id=run.record.id)
        if grant := who.grant:
            lapsed = grant.deadline is not None and grant.deadline <= time.time()
            if lapsed or (grant.task and not await self._exchange.is_open(grant)):
                raise Forbidden("the grant with which the task was sent has ended", task_id=run.record.id)
        is_itself = grant is None and who.principal == now.owner  # Sova's own subscribers are not the admin.
        return replace(who, name=now.name).caller(now.standing if is_itself else delegated(now.standing), now.slice)


def _status_after_last_turn(run: Run) -> int:
    """The id of the status that put the task back as it was, when its follow-up was given up."""
    position, _ = run.turns()[-1]
    return run.log[min(position + 1, len(run.log) - 1)].id
