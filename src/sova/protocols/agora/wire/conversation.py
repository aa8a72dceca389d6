"""Where a message stands in its conversation, which is read from the conversation's latest tasks."""

from collections.abc import Sequence
from typing import NamedTuple

from sova.model.content import Message, Part, Role
from sova.model.errors import SovaError, Unavailable
from sova.model.json import Object
from sova.model.lifecycle import PAUSED
from sova.model.task import Task
from sova.protocols.agora import NAME

LOOK_BACK = 8
"""Tasks among which the first try of a retry is sought."""
_FOLLOW = "\n\nThe message above follows this protocol. Answer just as it prescribes.\n\n"


class Place(NamedTuple):
    protocol: Object
    """The one in use, whose document the agent need not be shown."""
    answers: str = ""
    """The task whose question it answers."""


def showing(document: str) -> Part:
    return Part(_FOLLOW + document)


def place_of(message_id: str, tasks: Sequence[Task]) -> Place:
    """`tasks` are latest first. A retry stands where its first try did, or it would differ from it and run again."""
    sent = [(task, it) for task in tasks for it in reversed(task.history) if it.role is Role.USER]
    for task, it in sent:
        if it.id == message_id:
            return Place({} if _shows(it) else _protocol(it), "" if it is task.history[0] else task.id)
    protocol = next((_protocol(it) for task, it in sent if not (_shows(it) and _never_began(task))), {})
    return Place(protocol, tasks[0].id if tasks[0].status.state in PAUSED else "")


def _protocol(message: Message) -> Object:
    return it if message.metadata and type(it := message.metadata.get(NAME)) is dict else {}


def _shows(message: Message) -> bool:
    return any(it.text and it.text.startswith(_FOLLOW) for it in message.parts[1:])


def _never_began(task: Task) -> bool:
    ours = task.metadata.get("sova") if task.metadata else None
    return type(ours) is dict and issubclass(SovaError.named(str(ours.get("reason"))), Unavailable)
