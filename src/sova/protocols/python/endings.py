"""How a hosted function ends its task on purpose."""

from sova.model.lifecycle import State


class Fail(Exception):
    """Raise it in an agent to fail the task. Unlike that of any other exception, its message reaches the caller."""

    state = State.FAILED


class Reject(Fail):
    """Raise it in an agent to turn a task down. Unlike a failure, that does not count against the agent in search."""

    state = State.REJECTED
