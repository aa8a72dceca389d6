"""What a protocol supplies so that Sova can call an agent in it."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from yarl import URL

from sova.directory.settings import AgentSettings
from sova.directory.veil import Words
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import SovaError, TaskNotFound, Unsupported
from sova.model.round import Round
from sova.model.task import Note, Task, Update
from sova.net.client import Route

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

    @property
    def agent_id(self) -> str: ...

    def rounds(self) -> list[Round]:
        """The task's earlier turns, oldest first. If there are any, the message answers the last."""

    async def conversation(self) -> list[Round]:
        """Those, after the turns of the context's earlier tasks. It reads the store if the caller named a context."""

    async def lapse(self, cause: SovaError) -> None:
        """Fails a tethered task whose question can no longer be answered, unless an answer is on its way."""


class Watcher(Protocol):
    def on_presence(self) -> None: ...


class Presence:
    """Whether an agent is there, from a protocol that is told when it comes and goes. Such an agent is not polled.

    The protocol keeps one for each place, and gives it to every endpoint that it makes for that place.
    """

    __slots__ = ("__weakref__", "here", "problem", "watchers")

    def __init__(self) -> None:
        self.here: bool | None = None
        """Until the first word, the agent is probed as any other is."""
        self.problem = ""
        self.watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()

    def came(self) -> None:
        """Call this once `describe` and `send` will work. Each call has the agent described anew."""
        self._tell(True, "")

    def went(self, problem: str) -> None:
        """`problem` is shown to callers, as in "it has not dialled in". Calls under way must be failed as well."""
        self._tell(False, problem)

    def _tell(self, here: bool, problem: str) -> None:
        self.here, self.problem = here, problem
        for watcher in list(self.watchers):
            watcher.on_presence()


class Dialler(NamedTuple):
    """What an agent that dials in has shown by its handshake."""

    sova_url: str
    """Where it reaches Sova."""
    moves_files: bool
    """It fetches a link to a file that is too large to go inline, and uploads large results."""


class Endpoint(ABC):
    """One replica of an agent.

    Every method raises Unavailable when its request certainly did not arrive, a CallerFault when the agent
    refused it, and an AgentFault otherwise. No error names the agent's address.

    A task whose reports bear the agent's own id for it is followed with `watch` and stopped with `cancel`. One whose
    reports bear none is tethered: it works for as long as `send` runs, and is stopped by closing that.
    """

    takes_links = False
    """A file may be sent as a URL, for the agent to fetch."""
    names_tasks = False
    """The agent must name every task that it does not settle at once."""
    binds_skills = False
    """A message is read as an `Invocation`, so it can reach no skill but the one that it names."""
    deduplicates = False
    """The agent runs a message id only once, whatever its settings say. This and `presence` are read only once."""
    presence: Presence | None = None

    @property
    def dialler(self) -> Dialler | None:
        return None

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

    def veil(self) -> Words | None:
        """For the status of a task that has failed, if it knows better what to hide than the agent's settings say."""
        return None

    def route_to_file(self, url: URL) -> Route | None:
        """For a file in an answer, if the protocol knows that it is the owner's to have, and how to get it."""
        return None

    async def resolved(self) -> "Endpoint":
        """The protocol's own endpoint, for operations that only it has."""
        return self


Connect: TypeAlias = Callable[[str, AgentSettings, Description | None], Endpoint]
"""Makes the endpoint for one of an agent's URLs, with no I/O. Given a description, the endpoint fetches none.

Only a URL that is in the settings is trusted. One that came from the description passes the egress policy.
"""
