"""What happened to a task and when: its log and the steps of its delivery, in one list. No I/O."""

from collections.abc import Iterator, Sequence
from heapq import merge

from sova.model.content import Message, Value
from sova.model.lifecycle import WAITING, Delivery, State
from sova.model.task import ArtifactUpdate, Entry, Note, StatusUpdate, Turn
from sova.store.records import Step

MAX_MOMENTS = 500
"""Of a longer timeline, the middle is left out."""
MAX_DETAIL = 200
_KINDS = {
    Delivery.QUEUED: "queued",
    Delivery.MAILED: "mailed",
    Delivery.UNCONFIRMED: "mailed",
    Delivery.DISPATCHING: "dispatched",
    Delivery.DETACHED: "detached",
}


class Moment(Value):
    at: float
    """0 in a task from before Sova kept times."""
    kind: str
    detail: str = ""
    state: State | None = None
    count: int = 0
    """Of the chunks or updates that it stands for, the last of which came at `until`."""
    until: float = 0
    replica: str = ""
    """An address, and so for admins only."""


def timeline(log: Sequence[Entry], steps: Sequence[Step], replica: str) -> list[Moment]:
    """`replica` is the task's, which had each message that was sent at once and did not come back."""
    moments: list[Moment] = []
    openings = {it.position: it for it in reversed(steps)}
    chunks: dict[str, Moment] = {}
    is_awaited = False
    happenings: list[Sequence[Entry | Step]] = [log, steps]
    for it in merge(*happenings, key=lambda it: it.position if isinstance(it, Step) else it.id):
        if isinstance(it, Step):
            moments += _of_step(it, max(it.at, moments[-1].at if moments else 0))
        elif type(event := it.event) is Turn:
            chunks.clear()
            moments.append(Moment(it.at, "message", _words(event.request.message)))
            step, is_awaited = openings.get(it.id), True
            if it.at and (step is None or step.earlier == Delivery.DISPATCHING):
                moments.append(Moment(it.at, "dispatched", replica=step.replica if step else replica))
        elif type(event) is Note and is_awaited and event == Note():
            moments.append(Moment(it.at, "accepted"))
            is_awaited = False
        elif type(event) is StatusUpdate:
            detail = event.fault.text[:MAX_DETAIL] if event.fault else _words(event.reply or event.status.message)
            moments.append(Moment(it.at, "status", detail, event.status.state))
        elif type(event) is ArtifactUpdate:
            if not (event.append and event.artifact.id in chunks):
                moments.append(Moment(it.at, "artifact", event.artifact.name[:MAX_DETAIL]))
                chunks[event.artifact.id] = moments[-1]
            first = chunks[event.artifact.id]
            first.count, first.until = first.count + 1, it.at
    if (excess := len(moments) - MAX_MOMENTS) > 0:
        middle = slice(MAX_MOMENTS // 2, MAX_MOMENTS // 2 + excess + 1)
        first, *_, last = moments[middle]
        moments[middle] = [Moment(first.at, "omitted", count=excess + 1, until=last.at)]
    return moments


def _of_step(it: Step, at: float) -> Iterator[Moment]:
    """A step may be stamped just before the entry that it follows."""
    if it.earlier == Delivery.DISPATCHING and it.delivery in WAITING:
        yield Moment(at, "unconfirmed" if it.delivery is Delivery.UNCONFIRMED else "undelivered")
    if it.earlier == Delivery.DETACHED and it.delivery is Delivery.ACCEPTED:
        yield Moment(at, "reattached")
    elif kind := _KINDS.get(it.delivery):
        yield Moment(at, kind, replica=it.replica if it.delivery is Delivery.DISPATCHING else "")


def _words(message: Message | None) -> str:
    return next((it.text[:MAX_DETAIL] for it in (message.parts if message else ()) if it.text), "")
