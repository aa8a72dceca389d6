"""A flow's steps, one after another. Once a step has run, nothing is raised, so the flow is never started again."""

from collections.abc import Mapping, Sequence

from yarl import URL

from sova.directory.endpoint import Report, Reports
from sova.directory.veil import Veil
from sova.model import json
from sova.model.errors import AgentFault, SovaError
from sova.model.lifecycle import State
from sova.protocols.openapi.answers import Answer, outcome, saying
from sova.protocols.openapi.flows import Progress
from sova.protocols.openapi.operations import listed
from sova.protocols.openapi.server import Access


async def run(progress: Progress, servers: Sequence[URL], access: Access, trace: Mapping[str, str] | None) -> Reports:
    """Each step but the last is reported, so a task that is canceled or cut off also shows how far it got."""
    ran: list[str] = []
    for number, (action, _, _) in enumerate(progress.plan.steps):
        try:
            answer = await access.call(servers[number], progress.request(number), trace)
            if not answer.succeeded:
                yield [_stopped(action.id, answer.told(access.veil), ran)] if ran else outcome(answer, access.veil)
                return
            ran = [*ran, action.id]
            if progress.is_read(number):
                progress.on_answer(number, answer.value())
            batch = _result(progress, answer, access.veil, ran) if len(ran) == len(servers) else None
        except SovaError as error:
            if not (ran or isinstance(error, AgentFault)):
                raise
            doubt = "; it may have acted" if isinstance(error, AgentFault) and len(ran) == number else ""
            yield [_stopped(action.id, access.veil.words(f"{error}{doubt}"), ran)]
            return
        yield batch or [saying(State.WORKING, f"the step {listed([action.id])} has run.", steps=ran)]


def _stopped(step: str, problem: str, ran: list[str]) -> Report:
    text = f"the flow stopped at the step {listed([step])}. Steps that had run, and are not undone: {listed(ran)}"
    return saying(State.FAILED, f"{text}. The cause: {problem}", steps=ran, failed=step)


def _result(progress: Progress, last: Answer, veil: Veil, ran: list[str]) -> list[Report]:
    if not progress.plan.outputs:
        return outcome(last, veil, steps=ran)
    linked = Answer(last.status, "application/json", json.encode(progress.output()))
    return outcome(linked, veil, steps=ran)
