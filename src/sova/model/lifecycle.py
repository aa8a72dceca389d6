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
    MAILED = "mailed"
    """As queued, but in the agent's mailbox."""
    UNCONFIRMED = "unconfirmed"
    """As dispatching, but in the mailbox of an agent that deduplicates, to be sent again."""
    DETACHED = "detached"
    """As accepted, but the agent is away. Sova reattaches when it returns."""


ACTIVE = frozenset({Delivery.QUEUED, Delivery.DISPATCHING, Delivery.ACCEPTED})
"""Those in which a task needs a courier."""
PARKED = frozenset({Delivery.MAILED, Delivery.UNCONFIRMED, Delivery.DETACHED})
"""Those in which it waits in the store for its agent, with none."""
WAITING = PARKED | {Delivery.QUEUED}
UNSENT = frozenset({Delivery.QUEUED, Delivery.MAILED})
UNDELIVERED = UNSENT | {Delivery.DISPATCHING, Delivery.UNCONFIRMED}
_DELIVERED = frozenset({Delivery.ACCEPTED, Delivery.IDLE, Delivery.DONE})

NEXT: dict[Delivery, frozenset[Delivery]] = {
    # A follow-up that is given up on leaves its task as it was: accepted or idle.
    Delivery.QUEUED: _DELIVERED | {Delivery.DISPATCHING, Delivery.MAILED},
    Delivery.MAILED: _DELIVERED | {Delivery.DISPATCHING, Delivery.QUEUED},
    # Back to unsent only when the send certainly never arrived.
    Delivery.DISPATCHING: _DELIVERED | UNSENT | {Delivery.UNCONFIRMED},
    Delivery.UNCONFIRMED: _DELIVERED | {Delivery.DISPATCHING},
    # A follow-up starts over, whether the task is at work or waiting.
    Delivery.ACCEPTED: UNSENT | {Delivery.DISPATCHING, Delivery.DETACHED, Delivery.IDLE, Delivery.DONE},
    Delivery.DETACHED: _DELIVERED | UNSENT | {Delivery.DISPATCHING},
    Delivery.IDLE: UNSENT | {Delivery.DISPATCHING, Delivery.ACCEPTED, Delivery.DONE},
    Delivery.DONE: frozenset(),
}


def delivery_in(state: State) -> Delivery:
    """Where an accepted task stands in this state.

    Sova keeps following a task that needs authorization, because that may reach the agent another way.
    """
    if state in FINAL:
        return Delivery.DONE
    return Delivery.IDLE if state is State.INPUT_REQUIRED else Delivery.ACCEPTED
