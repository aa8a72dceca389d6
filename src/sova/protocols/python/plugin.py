"""Joins hosted functions to a node."""

from collections import defaultdict

from sova.directory.endpoint import Errand
from sova.directory.settings import AgentSettings
from sova.model.content import Message
from sova.model.description import Description
from sova.model.errors import AgentLost
from sova.model.settings import BadSetting
from sova.protocols.plugin import Plugin
from sova.protocols.python.annex import Annex
from sova.protocols.python.endpoint import FunctionEndpoint, Jobs, Options
from sova.protocols.python.job import FAREWELL
from sova.protocols.python.loading import agent_at
from sova.protocols.upstream import Reach


class Python(Plugin):
    Options = Options

    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        self._annex = Annex()
        self._jobs: defaultdict[object, Jobs] = defaultdict(lambda: Jobs(self._lapse, self._publish))

    async def _publish(self, agent_id: str, topic: str, value: object, event_id: str, cause: Message) -> int:
        return await self.site.topics.publish_value(agent_id, topic, value, event_id, cause)

    async def _lapse(self, errand: Errand, cause: AgentLost) -> None:
        await errand.lapse(cause)
        self.site.exchange.pusher.resume(errand.task_id)

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> FunctionEndpoint:
        if settings.python is None:
            raise BadSetting(("protocol",), "this is for a function that the config names, as `python: FILE.py`")
        hosted = agent_at(settings.python)
        return FunctionEndpoint(hosted, settings, self._jobs[hosted.function], self._annex, described)

    async def close(self) -> None:
        for jobs in self._jobs.values():
            await jobs.close()
        await self._annex.close(FAREWELL)
