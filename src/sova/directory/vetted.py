"""The endpoint of an agent whose description counts only once it has been judged.

An endpoint follows whatever description it fetched last. So probes go to a scout, which takes no call. When what the
scout has seen is cleared, it becomes the line for calls, is never probed again, and a new scout takes its place.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.veil import Words
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import AgentFault, InvalidParams, Unreachable
from sova.model.invocation import named_in
from sova.model.task import Task

PATIENCE = 7.0
"""Seconds for the description that a call needs."""


def held() -> Unreachable:
    return Unreachable("the agent has been held for review since the call came")


class Vetted(Endpoint):
    def __init__(
        self,
        connect: Callable[[], Endpoint],
        described: Description | None,
        fingerprint: Callable[[Description], str],
        cleared: Callable[[], str],
        *,
        reviewed: bool,
    ) -> None:
        self._connect, self._described, self._fingerprint, self._cleared = connect, described, fingerprint, cleared
        self._scout = connect()
        self.presence, self.deduplicates = self._scout.presence, self._scout.deduplicates
        self._seen, self._seen_as = described, fingerprint(described) if described else ""
        self._line: Endpoint | None = None
        self._line_as = ""
        self._reviewed, self._skills = reviewed, set[str]()
        self._scouting = asyncio.Lock()

    async def describe(self) -> Description:
        async with self._scouting:
            found = await self._scout.describe()
            if self._seen is None or not (self._described or found == self._seen):
                self._seen, self._seen_as = found, self._fingerprint(found)
            self._promote()
            return self._seen

    def _promote(self) -> None:
        """Only while the scout is not out, or it could come back with another description."""
        if self._seen and self._line_as != self._seen_as == self._cleared():
            self._line, self._line_as, self._scout = self._scout, self._seen_as, self._connect()
            self.names_tasks, self._skills = self._line.names_tasks, {it.id for it in self._seen.skills}

    async def _open(self) -> Endpoint:
        """While a change is held, the tasks under way go on where they were."""
        if self._line is None or self._cleared() not in ("", self._line_as):
            if self._described:
                self._promote()  # Its endpoints fetch no other.
            else:
                await self._meet()
        if self._line is None:
            raise Unreachable("its description is not one that has been accepted")
        return self._line

    async def _meet(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE):
                await self.describe()
        except (AgentFault, TimeoutError) as error:
            raise Unreachable(f"its description cannot be fetched: {str(error) or 'it does not answer'}") from None

    async def resolved(self) -> Endpoint:
        line = await self._open()
        if not self._cleared():
            raise held()
        return await line.resolved()

    async def send(self, request: Request, errand: Errand) -> Reports:
        """An MCP server would run any tool that it has by now, so the name must be one that was accepted."""
        line = await (await self._open()).resolved()
        named = named_in(request.message) if self._reviewed and line.binds_skills and not errand.rounds() else None
        if named and named.skill not in self._skills:
            raise InvalidParams(f"{named.skill[:100]!r} is not among the agent's skills that have been accepted")
        async with aclosing(line.send(request, errand)) as reports:
            async for batch in reports:
                yield batch

    async def watch(self, task_id: str) -> Reports:
        async with aclosing((await self._open()).watch(task_id)) as reports:
            async for batch in reports:
                yield batch

    async def cancel(self, task_id: str) -> Task:
        return await (await self._open()).cancel(task_id)

    def veil(self) -> Words | None:
        return self._line.veil() if self._line else None

    def abandon(self, errand: Errand) -> None:
        if self._line is not None:
            self._line.abandon(errand)
