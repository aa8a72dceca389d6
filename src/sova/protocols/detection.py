"""The endpoint at a URL whose protocol was not given."""

from collections.abc import Callable, Iterable
from contextlib import aclosing

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import Timeouts
from sova.directory.veil import Words
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import AgentFault, CallerFault, NothingThere, Unreachable
from sova.model.task import Task
from sova.protocols.upstream import meet


class Detecting(Endpoint):
    """Keeps to the first protocol that the agent answers in, so that a passing fault never changes what calls mean."""

    def __init__(self, candidates: Callable[[], Iterable[Endpoint]], timeouts: Timeouts) -> None:
        self._candidates, self._timeouts = candidates, timeouts
        self._found: Endpoint | None = None

    async def describe(self) -> Description:
        if self._found is not None:
            return await self._found.describe()
        problems: list[NothingThere] = []
        for candidate in self._candidates():
            try:
                description = await candidate.describe()
            except NothingThere as problem:
                problems.append(problem)
            except (AgentFault, CallerFault):
                if not problems:
                    raise
            else:
                if self._found is not None:  # Another probe was quicker.
                    return await self._found.describe()
                self._found, self.names_tasks = candidate, candidate.names_tasks
                return description
        raise Unreachable(f"{problems[0]}, and it answers in no other protocol; if need be, name its `protocol`")

    async def resolved(self) -> Endpoint:
        if self._found is None:
            await meet(self, self._timeouts)
        assert self._found is not None
        return self._found

    async def describe_extended(self) -> Description:
        return await (await self.resolved()).describe_extended()

    def send(self, request: Request, errand: Errand) -> Reports:
        return self._reports(lambda it: it.send(request, errand))

    def watch(self, task_id: str) -> Reports:
        return self._reports(lambda it: it.watch(task_id))

    async def cancel(self, task_id: str) -> Task:
        return await (await self.resolved()).cancel(task_id)

    def veil(self) -> Words | None:
        return self._found.veil() if self._found else None

    def abandon(self, errand: Errand) -> None:
        if self._found is not None:
            self._found.abandon(errand)

    def _reports(self, ask: Callable[[Endpoint], Reports]) -> Reports:
        return self._after_detection(ask) if self._found is None else ask(self._found)

    async def _after_detection(self, ask: Callable[[Endpoint], Reports]) -> Reports:
        async with aclosing(ask(await self.resolved())) as reports:
            async for batch in reports:
                yield batch
