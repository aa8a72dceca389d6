"""How a hosted function ends its task on purpose."""

from sova.model.lifecycle import State


class Fail(Exception):
    """Raise it in an agent to fail the task. Unlike that of any other exception, its message reaches the caller."""

    state = State.FAILED


class Reject(Fail):
    """The same, for a task that the agent will not take on. It does not count against the agent in search."""

    state = State.REJECTED
