"""Carries a call to all of a role's members, and gathers what they answer.

Each member gets a task of its own through the exchange, as the same caller, so it is authorized, guarded and seated as
any is. The gathering task remembers those in its log, and so is taken up again after a restart.
"""

import asyncio
import time
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from sova.background import paced
from sova.directory.endpoint import Endpoint, Errand, Report, Reports
from sova.directory.settings import Timeouts
from sova.exchange.roles import asker
from sova.exchange.run import Run
from sova.model.call import Call, Via, principal_of
from sova.model.content import Artifact, Message, Part, Request, Role, Value
from sova.model.description import Description
from sova.model.errors import AgentLost, SovaError, TaskNotFound
from sova.model.ids import derived_id, new_id
from sova.model.json import Object
from sova.model.lifecycle import FINAL, PAUSED, SETTLED, State
from sova.model.round import rounds
from sova.model.task import MEMBER, ArtifactUpdate, Note, Status, StatusUpdate, Task
from sova.protocols.site import Site
from sova.systems.manifest import RoleSettings
from sova.systems.plan import listed

if TYPE_CHECKING:
    from sova.systems.entries import RoleAgent

HEARTBEAT = 30.0
USUAL_WAIT = float(Timeouts().task)


def wait_of(role: RoleSettings) -> float:
    return role.wait or USUAL_WAIT


class Memo(Value):
    tasks: dict[str, str]
    """By member."""
    refusals: dict[str, str]
    until: float = 0.0


class Gatherer(Endpoint):
    names_tasks = True

    def __init__(self, role: "RoleAgent", site: Site, about: Description) -> None:
        self._role, self._site, self._roles, self._about = role, site, site.exchange.roles, about
        self._canceling: set[str] = set()

    async def describe(self) -> Description:
        self._role.require_members()
        return self._about

    async def send(self, request: Request, errand: Errand) -> Reports:
        run = await self._run(errand.task_id)
        memo, (_, turn), remark = _memo(run), run.turns()[-1], None
        request = turn.request  # With its links as the caller gave them, since each member is lent its own.
        if not run.record.remote_id:
            await self._roles.runs.background.shielded(self._call_all(run, request, memo))
        elif (its := (await self._runs(memo)).get(member := asker(turn.before))) and its.record.state in PAUSED:
            await self._pass_on(run, request, memo, member)
        else:
            remark = Message(new_id(), Role.AGENT, [Part("No member is waiting for that answer any more.")])
        memo.until = time.time() + wait_of(self._role.its)
        yield [Note(memo=msgspec.to_builtins(memo)), StatusUpdate(Status(State.WORKING, remark), run.record.id)]

    async def _call_all(self, run: Run, request: Request, memo: Memo) -> None:
        """The task may be canceled meanwhile, before its log knows whom to tell."""

        async def call(member: str) -> None:
            try:
                await self._pass_on(run, request, memo, member)
            except SovaError as error:
                memo.refusals[member] = str(error)

        spawn = self._roles.runs.background.spawn
        await asyncio.gather(*[spawn(call(it)) async for it in paced(list(self._role.members))])
        if run.record.state in FINAL:
            await asyncio.gather(*map(self._roles.dismiss, (await self._runs(memo)).values()))

    async def _pass_on(self, run: Run, request: Request, memo: Memo, member: str) -> None:
        if (caller := run.sender) is None:
            raise AgentLost("Sova restarted before the role's members were called; send the message again")
        if run.slice.level:  # Or one call to a crowd would hold up the higher slices.
            await self._site.turnstile.enter(run.slice, principal_of(caller.owner))
        if run.record.state not in FINAL:
            message_id, task_id = derived_id(run.record.id, str(len(run.turns())), member), memo.tasks.get(member, "")
            context_id = derived_id(run.record.context_id, member)
            message = replace(request.message, id=message_id, task_id=task_id, context_id=context_id)
            via = None if task_id else await self._via(member)
            call = Call(caller, self._role.name, replace(request, message=message), via=via)
            call.link_above = run.turns()[-1][1].link_above
            ticket = await self._site.exchange.send(call)
            memo.tasks[member] = ticket.run.record.id

    async def _via(self, name: str) -> Via:
        role = self._role
        if (member := await role.roster.agent(name)) is None:
            raise AgentLost("it is no longer served")
        return Via(role.name, role.id, member.id, role.members.get(name, ""), gathered=True)

    async def watch(self, task_id: str) -> Reports:
        memo = _memo(await self._run(task_id))
        runs, late = await self._runs(memo), []
        yield []
        for member, run in runs.items():
            while run.record.state not in SETTLED:
                if (patience := min(HEARTBEAT, memo.until - time.time())) <= 0:
                    late.append(member)
                    break
                await run.until(lambda: run.record.state in SETTLED, timeout=patience)  # noqa: B023
                if self._roles.runs.halted:
                    await asyncio.Event().wait()  # The next start takes it up.
                yield []
        for member in late:
            self._roles.runs.background.spawn(self._roles.dismiss(runs.pop(member)))
            memo.refusals[member] = "it did not answer in time"
        if task_id in self._canceling:
            yield [StatusUpdate(Status(State.CANCELED))]
        elif asking := await self._asking(memo):
            question, by = asking[1].task.status.message, {MEMBER: asking[0]}
            said = Message(new_id(), Role.AGENT, question.parts if question else [], metadata=by)
            yield [StatusUpdate(Status(State.INPUT_REQUIRED, said))]
        else:
            yield await _gathered(runs, memo.refusals)

    async def cancel(self, task_id: str) -> Task:
        self._canceling.add(task_id)
        try:
            runs = await self._runs(_memo(await self._run(task_id)))
            await asyncio.gather(*map(self._roles.dismiss, runs.values()))
        finally:
            self._canceling.discard(task_id)
        return Task(Status(State.CANCELED), task_id)

    async def _run(self, task_id: str) -> Run:
        if (run := await self._roles.runs.get(task_id)) is None:
            raise TaskNotFound("the task has been purged")
        return run

    async def _runs(self, memo: Memo) -> dict[str, Run]:
        found = {member: await self._roles.runs.get(it) for member, it in sorted(memo.tasks.items())}
        memo.refusals |= {member: "its task has been lost or purged" for member, it in found.items() if it is None}
        return {member: it for member, it in found.items() if it}

    async def _asking(self, memo: Memo) -> tuple[str, Run] | None:
        """Questions are put to the caller one at a time."""
        return next((it for it in (await self._runs(memo)).items() if it[1].record.state in PAUSED), None)


def _memo(run: Run) -> Memo:
    memos = (it.event.memo for it in reversed(run.log) if type(it.event) is Note and it.event.memo)
    return msgspec.convert(next(memos, {"tasks": {}, "refusals": {}}), Memo)


async def _gathered(runs: dict[str, Run], refusals: dict[str, str]) -> list[Report]:
    """Files are artifacts named after their member, and all else is in one data part."""
    answers: dict[str, Object] = {name: {"state": State.FAILED.value, "problem": it} for name, it in refusals.items()}
    files: list[Report] = []
    async for member, run in paced(runs.items()):
        turns, state = rounds(run.log), run.record.state
        answer = answers.setdefault(member, {"state": state.value, "task": run.record.id})
        said = run.task.status.message.parts if run.task.status.message else []
        if state is not State.COMPLETED:
            answer["problem"] = "\n".join(it.text for it in said if it.text)
            continue
        parts = [*(part for turn in turns for it in turn.artifacts for part in it.parts), *said]
        answer["text"] = "\n".join(it.text for it in parts if it.text is not None)
        answer["data"] = [it.data for it in parts if it.data is not msgspec.UNSET]
        if attached := [it for it in parts if it.raw is not None or it.url is not None]:
            files.append(ArtifactUpdate(Artifact(f"files-{member}", attached, member), last_chunk=True))
    problems = [f"{name}: {it['problem']}" for name, it in sorted(answers.items()) if "problem" in it]
    if len(problems) == len(answers):
        words = [Part(f"No member of the role answered. {listed(problems, '; ')}")]
        return [StatusUpdate(Status(State.FAILED, Message(new_id(), Role.AGENT, words)))]
    data = {"answers": [{"agent": name, **it} for name, it in sorted(answers.items())], "missing": len(problems)}
    whole = ArtifactUpdate(Artifact("answers", [Part(data=data)], "answers"), last_chunk=True)
    return [*files, whole, StatusUpdate(Status(State.COMPLETED))]
