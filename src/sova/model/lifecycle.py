"""The two lives of a task: the state that callers see, and how far its latest message has got."""

from enum import StrEnum


class State(StrEnum):
    SUBMITTED = "submitted"
    WORKING = "working"
    INPUT_REQUIRED = "input-required"
    AUTH_REQUIRED = "auth-required"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"
    REJECTED = "rejected"


PAUSED = frozenset({State.INPUT_REQUIRED, State.AUTH_REQUIRED})
FINAL = frozenset({State.COMPLETED, State.FAILED, State.CANCELED, State.REJECTED})
SETTLED = PAUSED | FINAL
"""The states in which a waiting caller gets its answer and the task gives up its seat."""


class Delivery(StrEnum):
    QUEUED = "queued"
    """The message has not left Sova. After a restart it is sent."""
    DISPATCHING = "dispatching"
    """The message may have reached the agent. After a restart its outcome is unknown."""
    ACCEPTED = "accepted"
    """The agent has named its task. After a restart Sova reattaches."""
    IDLE = "idle"
    """The task waits for its caller."""
    DONE = "done"


UNDELIVERED = frozenset({Delivery.QUEUED, Delivery.DISPATCHING})
ACTIVE = UNDELIVERED | {Delivery.ACCEPTED}

NEXT: dict[Delivery, frozenset[Delivery]] = {
    # A follow-up that is given up on leaves its task as it was: accepted or idle.
    Delivery.QUEUED: frozenset({Delivery.DISPATCHING, Delivery.ACCEPTED, Delivery.IDLE, Delivery.DONE}),
    # Back to queued only when the send certainly never arrived.
    Delivery.DISPATCHING: frozenset({Delivery.QUEUED, Delivery.ACCEPTED, Delivery.IDLE, Delivery.DONE}),
    # A follow-up starts over, whether the task is at work or waiting.
    Delivery.ACCEPTED: frozenset({Delivery.QUEUED, Delivery.DISPATCHING, Delivery.IDLE, Delivery.DONE}),
    Delivery.IDLE: frozenset({Delivery.QUEUED, Delivery.DISPATCHING, Delivery.ACCEPTED, Delivery.DONE}),
    Delivery.DONE: frozenset(),
}


def delivery_in(state: State) -> Delivery:
    """Where an accepted task stands in this state.

    Sova keeps following a task that needs authorization, because that may reach the agent another way.
    """
    if state in FINAL:
        return Delivery.DONE
    return Delivery.IDLE if state is State.INPUT_REQUIRED else Delivery.ACCEPTED
