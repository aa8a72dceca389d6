"""Joins the parts of AConP to a node."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from sova.directory.settings import AgentSettings
from sova.exchange.push import Notice
from sova.model import json
from sova.model.call import Webhook
from sova.model.description import Description
from sova.model.task import Entry, StatusUpdate, Task
from sova.net.asgi import HttpRequest
from sova.protocols.aconp.inbound import HttpServer
from sova.protocols.aconp.outbound import AconpEndpoint, AconpOptions
from sova.protocols.aconp.telling import write_run
from sova.protocols.plugin import Plugin
from sova.telemetry import Access


class Aconp(Plugin):
    Options = AconpOptions
    detection = 70

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> AconpEndpoint:
        return AconpEndpoint(url, settings, described, self.reach)

    def render(self, webhook: Webhook, task: Task, entries: Sequence[Entry]) -> Iterator[Notice]:
        """The run, whenever its task's status has changed. The webhook's format ends in the agent's id."""
        if any(type(it.event) is StatusUpdate for it in entries):
            run = write_run(task, task.status, webhook.format.partition("/")[2])
            yield Notice(entries[-1].id, {"Content-Type": "application/json"}, json.encode(run))

    @cached_property
    def _http(self) -> HttpServer:
        return HttpServer(self.site)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await self._http.serve(request, agent, path, access)
