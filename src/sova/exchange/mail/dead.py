"""Which endings leave a dead letter, and what it would mean to send one again. No I/O."""

from collections.abc import Sequence

from sova.model.errors import CallerFault, SovaError, Unavailable
from sova.model.ids import digest
from sova.model.lifecycle import State
from sova.model.task import Event, StatusUpdate, Turn


def cause_of_death(turn: Turn, events: Sequence[Event], *, acknowledged: bool) -> str:
    """The reason, if these events end a turn that the agent never took up, and its sender may think it delivered.

    What an agent says comes after a Note, so a status that comes first is Sova's own.
    """
    ending = events[0] if events else None
    if type(ending) is not StatusUpdate:
        return ""
    if ending.fault is not None:
        return ending.fault.reason if acknowledged else ""
    if ending.status.state is not State.FAILED or turn.before is not None:  # No follow-up reaches a failed task.
        return ""
    return str((ending.metadata or {}).get("sova", {}).get("reason", SovaError.reason))


def may_have_run(cause: str) -> bool:
    return not issubclass(SovaError.named(cause), Unavailable | CallerFault)


def replay_key(task_id: str, turn: Turn, cause: str) -> bytes:
    """The fingerprint of its replay. One that never left keeps its own, so its sender's retry is that replay."""
    never_left = issubclass(SovaError.named(cause), Unavailable)
    return turn.fingerprint if never_left else digest("replay", task_id, content=turn.fingerprint)
