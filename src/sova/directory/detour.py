"""A way to an A2A agent that its own endpoint does not have: a binding on its card that goes by a broker or a node.

Only a system's plan takes one. A2A has every binding serve the same tasks, so the usual way can always stand in.
"""

from collections.abc import Callable
from contextlib import aclosing

from msgspec.structs import replace

from sova.directory.definition import Definition
from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import DEFAULT_PROTOCOL, AgentSettings, Document, protocol_implied_by
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import TaskNotFound, Unreachable
from sova.model.task import Task


def detours(definition: Definition, whole: Description | None) -> dict[str, str]:
    """Their URLs, by binding. Such an address is not trusted, and leads to no replica in particular."""
    settings, urls = definition.settings, list(definition.urls)
    if whole is None or len(urls) != 1 or definition.guarded or settings.on_demand or settings.has_credential:
        return {}
    scheme = urls[0].partition(":")[0].lower()
    if scheme not in ("http", "https") or definition.protocol not in ("", DEFAULT_PROTOCOL):
        return {}
    return {
        it.binding: it.url
        for it in whole.interfaces
        if it.protocol == DEFAULT_PROTOCOL
        and protocol_implied_by(it.url) not in ("", DEFAULT_PROTOCOL)
        and not (scheme == "https" and it.url.lower().startswith("mqtt:"))  # Nothing moves from TLS to plain text.
    }


def untrusted(settings: AgentSettings) -> AgentSettings:
    return replace(settings, protocol=DEFAULT_PROTOCOL, url=None, urls=(), description=Document(), tls=None)


class Detour(Endpoint):
    """Takes the usual way only if a request has certainly not been acted on."""

    names_tasks = True

    def __init__(self, other: Endpoint, usual: Endpoint) -> None:
        self._other, self._usual = other, usual

    async def describe(self) -> Description:
        return await self._usual.describe()

    def send(self, request: Request, errand: Errand) -> Reports:
        return self._reports(lambda it: it.send(request, errand))

    def watch(self, task_id: str) -> Reports:
        return self._reports(lambda it: it.watch(task_id))

    async def cancel(self, task_id: str) -> Task:
        try:
            return await self._other.cancel(task_id)
        except (Unreachable, TaskNotFound):
            return await self._usual.cancel(task_id)

    async def _reports(self, ask: Callable[[Endpoint], Reports]) -> Reports:
        for endpoint in (self._other, self._usual):
            answered = False
            try:
                async with aclosing(ask(endpoint)) as reports:
                    async for batch in reports:
                        answered = True
                        yield batch
                return
            except (Unreachable, TaskNotFound):
                if answered or endpoint is self._usual:
                    raise
