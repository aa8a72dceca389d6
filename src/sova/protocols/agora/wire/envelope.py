"""Agora's request and answer, whose `body` is always text."""

from msgspec import Struct

from sova.model import errors
from sova.model.errors import CallerFault, SovaError
from sova.model.json import Object
from sova.net.asgi import status_of
from sova.protocols.chat.caller import TaskCanceled, TaskQueued, TaskRejected
from sova.protocols.talk import InputRequired

SUCCESS, FAILURE, REJECTED = "success", "failure", "rejected"
NEGOTIATION = "negotiation"
"""In place of a hash."""
CONVERSATIONS, LISTING = "/conversations/", "/.wellknown"
HASH, DOCUMENT, OFFERED = "protocolHash", "protocolDocument", "offered"
"""The fields of `agora` in a message's metadata. The last marks a document of Sova's."""


class ProtocolRejected(CallerFault, reason="PROTOCOL_REJECTED"):
    """In Agora, the protocol document cannot be had, or the agent cannot follow it."""


class Query(Struct, rename="camel"):
    body: str
    protocol_hash: str | None = None
    protocol_sources: list[str] | None = None
    multiround: bool = False


_ANSWERS = (errors.AgentFault, TaskRejected, TaskCanceled, TaskQueued, InputRequired, ProtocolRejected)


def refusal(error: SovaError) -> tuple[int, Object]:
    """What came of a sound request has the status 200. The SDK reads `body` in one place and `message` in another."""
    written = {
        "status": REJECTED if isinstance(error, TaskRejected | ProtocolRejected) else FAILURE,
        "body": str(error),
        "message": str(error),
        "reason": error.reason,
        "retryable": isinstance(error, errors.Unavailable),
    }
    status = 200 if isinstance(error, _ANSWERS) else status_of(error)
    return status, written | ({"taskId": error.task_id} if error.task_id else {})
