"""From a Thing's answer to what the exchange is told. No I/O."""

from collections.abc import Callable

from sova.directory.endpoint import Report
from sova.directory.veil import Veil
from sova.formats.openapi import essence, is_json, is_text
from sova.model import json
from sova.model.content import Artifact, Message, Part, Role
from sova.model.errors import CallerFault, InvalidAgentResponse
from sova.model.ids import new_id
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task
from sova.protocols.upstream import read_object
from sova.protocols.wot.wire.content import Content, is_cbor

RESULT = "result"
_STATES = {"pending": State.WORKING, "running": State.WORKING, "completed": State.COMPLETED, "failed": State.FAILED}


def part_of(content: Content, veil: Veil) -> Part | None:
    """Raises InvalidAgentResponse."""
    media_type = essence(content.media_type)
    try:
        if is_cbor(media_type) and (part := content.part()):
            content = Content(json.encode(part.data))
        elif not (is_json(media_type) or is_text(media_type)):
            return content.part()
        return Content(veil.result(content.body), content.media_type).part()
    except CallerFault as error:
        raise InvalidAgentResponse(f"the thing succeeded, but its answer cannot be read: {error}") from None


def spoken(part: Part | None) -> Part | None:
    """JSON text is text to a caller."""
    return Part(part.data) if part and type(part.data) is str else part


def saying(state: State, part: Part | None) -> Status:
    return Status(state, Message(new_id(), Role.AGENT, [part]) if part else None)


def completed(part: Part | None) -> list[Report]:
    done = StatusUpdate(Status(State.COMPLETED))
    return [ArtifactUpdate(Artifact(RESULT, [part]), last_chunk=True), done] if part else [done]


def as_task(task_id: str, content: Content, veil: Veil, words: Callable[[bytes], str]) -> Task:
    """From the HTTP profile's ActionStatus."""
    status = read_object(veil.result(content.body))
    if (state := _STATES.get(str(status.get("status")))) is None:
        raise InvalidAgentResponse("the thing's answer is not the status of an action")
    if state is State.FAILED:
        said = words(json.encode(status["error"])) if status.get("error") else "it gave no reason"
        return Task(saying(state, Part(f"The action failed: {said}")), task_id)
    part = spoken(Part(data=status["output"])) if state is State.COMPLETED and "output" in status else None
    return Task(Status(state), task_id, artifacts={RESULT: Artifact(RESULT, [part])} if part else {})
