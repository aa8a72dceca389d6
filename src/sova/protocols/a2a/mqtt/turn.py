"""Reads the replies about one task, which may come twice, and under several correlations. No I/O."""

from dataclasses import dataclass, field

from sova.directory.endpoint import Report
from sova.model import errors
from sova.model.content import Message as Said
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.lifecycle import FINAL, SETTLED
from sova.model.task import ArtifactUpdate, Note, StatusUpdate, Task, Update
from sova.net.mqtt import ID, MAX_PAYLOAD, Message
from sova.protocols.a2a.mqtt import wire
from sova.protocols.a2a.wire import V10
from sova.protocols.a2a.wire.operation import split_extensions
from sova.protocols.a2a.wire.shape import Malformed
from sova.protocols.upstream import read_object


def read_reply(reply: Message) -> Update:
    """Raises the error that it holds."""
    if reply.oversized:
        raise errors.InvalidAgentResponse(f"the agent's answer is longer than {MAX_PAYLOAD >> 20} MiB")
    body: Object = read_object(reply.payload)
    if body.get("error"):
        raise wire.read_error(body["error"])
    if type(body.get("result")) is not dict:
        raise errors.InvalidAgentResponse("the agent's answer has neither a result nor an error")
    try:
        return V10.read_update(body["result"])
    except Malformed as error:
        raise errors.InvalidAgentResponse(f"the agent's answer is not valid A2A: {error}") from None


@dataclass(slots=True)
class Thread:
    """One task, as far as Sova has followed it since it started."""

    id: str
    departures: int
    """Those of its agent, when it was last sent a message."""
    heard_at: float
    member: str = ""
    """The member of a pool that first answered."""
    responder: str = ""
    streams: bool = True
    """False once it is followed by asking, which would count a chunk from the stream twice."""
    answering: bool = False
    """It is a follow-up, whose stream may open with the question that it answers."""
    opened: bool = False
    ended: bool = False
    followed: bytes | None = None
    """The one correlation that counts, once there is one."""
    _chunks: set[tuple[str, str]] = field(default_factory=set)

    @property
    def name(self) -> str:
        """For Sova's store, which must be able to find the pool's member again."""
        return f"{self.id}@{self.member}" if self.member else self.id

    def take(self, replies: list[Message], *, pooled: bool) -> tuple[list[Report], SovaError | None]:
        """What came before an error still counts."""
        reports: list[Report] = []
        for reply in replies:
            if self.ended or self.followed not in (None, reply.correlation):
                continue
            try:
                update = read_reply(reply)
                self._note_responder(reply, pooled=pooled)
                if self._is_repeat(update, reply):
                    continue
            except SovaError as error:
                return reports, error
            if not self.opened and (activated := reply.properties.get("a2a-extensions")):
                reports.append(Note(extensions=split_extensions(activated)))
            self.ended, self.opened = self._is_end(update), True
            reports.append(self.named(update))
        return reports, None

    def named(self, update: Update) -> Update:
        if isinstance(update, Task):
            update.id = self.name if update.id in ("", self.id) else update.id
        elif update.task_id == self.id or not (update.task_id or type(update) is Said):
            update.task_id = self.name
        return update

    def _note_responder(self, reply: Message, *, pooled: bool) -> None:
        responder = reply.properties.get(wire.RESPONDER, "")
        if ID.fullmatch(responder):
            self.responder, self.member = responder, self.member or (responder if pooled else "")
        elif responder or (pooled and not self.member):
            raise errors.InvalidAgentResponse(f"the answer does not name its agent in {wire.RESPONDER}")

    def _is_repeat(self, update: Update, reply: Message) -> bool:
        """An agent may answer a retry with the whole stream again, so the first to bring an artifact is followed."""
        if type(update) is not ArtifactUpdate:
            return False
        self.followed = reply.correlation
        if (number := reply.properties.get(wire.SEQUENCE)) is None:
            return False
        seen = (chunk := (update.artifact.id, number[:20])) in self._chunks
        self._chunks.add(chunk)
        return seen

    def _is_end(self, update: Update) -> bool:
        if isinstance(update, Task):
            return update.status.state in (FINAL if self.answering and not self.opened else SETTLED)
        if isinstance(update, StatusUpdate):
            return update.status.state in SETTLED
        return type(update) is Said and not self.opened
