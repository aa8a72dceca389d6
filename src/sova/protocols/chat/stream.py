"""An agent that is sent one JSON request and answers with a stream of JSON objects."""

from sova.model.content import Artifact, Message, Part, Request, Role
from sova.model.errors import InvalidAgentResponse
from sova.model.ids import new_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.round import joined
from sova.model.task import MAX_TASK_BYTES, ArtifactUpdate, Status, StatusUpdate
from sova.net import sse
from sova.net.client import Response

HEADERS = {"Content-Type": "application/json", "Accept": "text/event-stream"}


def headers_for(request: Request) -> dict[str, str]:
    """Of the caller's headers, only its trace context goes on."""
    return HEADERS | request.trace if request.trace else HEADERS


def status(state: State, *parts: Part, metadata: Object | None = None) -> StatusUpdate:
    message = Message(new_id(), Role.AGENT, list(parts)) if parts else None
    return StatusUpdate(Status(state, message), metadata=metadata)


class Events:
    """Bounded as a whole, because not all of a stream becomes part of its task."""

    __slots__ = ("_parser", "_response", "_size")

    def __init__(self, response: Response) -> None:
        self._response, self._parser, self._size = response, sse.Parser(MAX_TASK_BYTES), 0

    async def arrived(self) -> list[bytes] | None:
        """None at the end."""
        events = await self._response.events(self._parser)
        self._size += sum(map(len, events or ()))
        if self._size > MAX_TASK_BYTES:
            raise InvalidAgentResponse(f"the agent sent more than {MAX_TASK_BYTES >> 20} MiB for one message")
        return events


class Chunks:
    """One artifact, as its parts arrive."""

    __slots__ = ("_begun", "_name", "id", "waiting")

    def __init__(self, artifact_id: str, name: str = "") -> None:
        self.id, self._name, self._begun = artifact_id, name, False
        self.waiting: list[Part] = []

    def take(self, *, last: bool) -> list[ArtifactUpdate]:
        """The update for the parts that are waiting, if one is due."""
        if not (self.waiting or (last and self._begun)):
            return []
        parts = joined(self.waiting) if len(self.waiting) > 1 else self.waiting or [Part("")]
        artifact = Artifact(self.id, parts, "" if self._begun else self._name)
        update = ArtifactUpdate(artifact, append=self._begun, last_chunk=last)
        self.waiting, self._begun = [], True
        return [update]
