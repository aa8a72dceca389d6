"""What a protocol supplies so that Sova can call an agent in it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from sova.directory.settings import AgentSettings
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import SovaError, TaskNotFound, Unsupported
from sova.model.round import Round
from sova.model.task import Note, Task, Update

Report: TypeAlias = Update | Note
Reports: TypeAlias = AsyncGenerator[list[Report], None]
"""What an agent says, in batches of whatever has arrived. All ids in it are the agent's own."""


@dataclass(slots=True)
class Wish:
    """The binding that a system's plan has chosen. An endpoint that has several tries it first."""

    binding: str
    missed: bool = False
    """The endpoint had to go on to another."""


wished: ContextVar[Wish | None] = ContextVar("wished", default=None)


class Errand(Protocol):
    """What Sova knows of the task that a message belongs to, for agents that remember nothing themselves."""

    @property
    def owner(self) -> str: ...

    @property
    def task_id(self) -> str:
        """Sova's own."""

    def rounds(self) -> list[Round]:
        """The task's earlier turns, oldest first. If there are any, the message answers the last."""

    async def conversation(self) -> list[Round]:
        """Those, after the turns of the context's earlier tasks. It reads the store if the caller named a context."""

    async def lapse(self, cause: SovaError) -> None:
        """Fails a tethered task whose question can no longer be answered, unless an answer is on its way."""


class Endpoint(ABC):
    """One replica of an agent.

    Every method raises Unavailable when its request certainly did not arrive, a CallerFault when the agent
    refused it, and an AgentFault otherwise. No error names the agent's address.

    A task whose reports bear the agent's own id for it is followed with `watch` and stopped with `cancel`. One whose
    reports bear none is tethered: it works for as long as `send` runs, and is stopped by closing that.
    """

    names_tasks = False
    """The agent must name every task that it does not settle at once."""
    binds_skills = False
    """A message is read as an `Invocation`, so it can reach no skill but the one that it names."""

    @abstractmethod
    async def describe(self) -> Description:
        """A probe. It returns the whole description, addresses too, and the same object until that changes.

        Raises NothingThere if the server is up and does not speak the protocol.
        """

    async def describe_extended(self) -> Description:
        """As callers may see it."""
        raise Unsupported("the agent has no extended description")

    @abstractmethod
    def send(self, request: Request, errand: Errand) -> Reports:
        """Names the agent's task as early as it can, and may then end before the task has settled.

        Every batch but of inner chunks costs a commit. An empty one shows that a silent task is still at work.
        """

    def watch(self, task_id: str) -> Reports:
        """Starts with the whole task, so that nothing is missed. It may end right after."""
        raise TaskNotFound("the agent keeps no tasks")

    async def cancel(self, task_id: str) -> Task:
        raise TaskNotFound("the agent keeps no tasks")

    def abandon(self, errand: Errand) -> None:  # noqa: B027
        """A tethered task has been canceled, so whatever was kept for its next turn can go."""

    async def resolved(self) -> "Endpoint":
        """The protocol's own endpoint, for operations that only it has."""
        return self


Connect: TypeAlias = Callable[[str, AgentSettings, Description | None], Endpoint]
"""Makes the endpoint for one of an agent's URLs, with no I/O. Given a description, the endpoint fetches none.

Only a URL that is in the settings is trusted. One that came from the description passes the egress policy.
"""
