"""What a protocol supplies so that Sova can call an agent in it."""

from collections.abc import AsyncGenerator, Callable
from typing import Protocol, TypeAlias

from sova.directory.settings import AgentSettings
from sova.model.content import Request
from sova.model.description import Description
from sova.model.task import Note, Task, Update

Report: TypeAlias = Update | Note
Reports: TypeAlias = AsyncGenerator[list[Report], None]
"""What an agent says, in batches of whatever has arrived. All ids in it are the agent's own."""


class Endpoint(Protocol):
    """One replica of an agent.

    Every method raises Unavailable when its request certainly did not arrive, a CallerFault when the agent
    refused it, and an AgentFault otherwise. No error names the agent's address.
    """

    async def describe(self) -> Description:
        """A probe. It returns the whole description, addresses too, and the same object until that changes."""

    async def describe_extended(self) -> Description:
        """As callers may see it."""

    def send(self, request: Request) -> Reports:
        """Names the agent's task as early as it can. It may end before the task has settled."""

    def watch(self, task_id: str) -> Reports:
        """Starts with the whole task, so that nothing is missed. It may end right after."""

    async def cancel(self, task_id: str) -> Task: ...


Connect: TypeAlias = Callable[[str, AgentSettings, Description | None], Endpoint]
"""Makes the endpoint for one of an agent's URLs, with no I/O. Given a description, the endpoint fetches none.

Only a URL that is in the settings is trusted. One that came from the description passes the egress policy.
"""
