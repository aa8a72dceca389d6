"""A hosted function as an endpoint. Its tasks are tethered, and a question holds the function in memory."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from sova.background import Background
from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.model.content import Message, Request
from sova.model.description import Description
from sova.model.errors import AgentLost
from sova.model.lifecycle import SETTLED, State
from sova.model.settings import BadSetting, Duration, Settings
from sova.model.task import Status, StatusUpdate
from sova.protocols.python.annex import Annex
from sova.protocols.python.context import Context, Publish
from sova.protocols.python.job import Floor, Job
from sova.protocols.python.loading import Hosted

GATHER = 0.01
"""Seconds for which a turn's first batch is held back, so that a quick function costs one commit."""


class Options(Settings, frozen=True, kw_only=True):
    question_timeout: Duration = Duration(3600)
    """How long a function waits for the answer to its question. Then it is canceled, and its task fails."""
    max_questions: int = 1000
    """How many calls may wait for an answer at once. Past that, the caller with the most loses their oldest."""

    def __post_init__(self) -> None:
        if self.max_questions < 1:
            raise BadSetting(("max_questions",), "expected 1 or more")


class Jobs:
    """Those of one function. They outlast a reload, which makes a new endpoint."""

    def __init__(self, lapse: Callable[[Errand, AgentLost], Coroutine[Any, Any, None]], publish: Publish) -> None:
        self.publish = publish
        self.floor, self.background, self._lapse = Floor(), Background(), lapse
        self._waiting: dict[str, tuple[Job, asyncio.TimerHandle]] = {}

    def keep(self, job: Job, options: Options) -> None:
        """When there are too many, whoever has the most loses their oldest, so that no caller can crowd out another."""
        task_id, loop = job.errand.task_id, asyncio.get_running_loop()
        self._waiting[task_id] = (
            job,
            loop.call_later(options.question_timeout, self._expire, job.errand, "for too long"),
        )
        while len(self._waiting) > options.max_questions:
            errands = [it.errand for it, _ in self._waiting.values()]
            [(owner, _)] = Counter(it.owner for it in errands).most_common(1)
            self._expire(next(it for it in errands if it.owner == owner), "among too many")

    def _expire(self, errand: Errand, how: str) -> None:
        self.drop(errand.task_id)
        cause = AgentLost(f"the agent is no longer waiting for an answer, as its question was open {how}; start anew")
        self.background.spawn(self._lapse(errand, cause))

    def claim(self, task_id: str) -> Job | None:
        if task_id not in self._waiting:
            return None
        job, timer = self._waiting.pop(task_id)
        timer.cancel()
        return job

    def drop(self, task_id: str) -> None:
        if job := self.claim(task_id):
            job.stop()

    async def close(self) -> None:
        for task_id in list(self._waiting):
            self.drop(task_id)
        await self.background.close()


class FunctionEndpoint(Endpoint):
    binds_skills = True

    def __init__(
        self, hosted: Hosted, settings: AgentSettings, jobs: Jobs, annex: Annex, described: Description | None
    ) -> None:
        self._hosted, self._settings, self._jobs = hosted, settings, jobs
        self._loop = asyncio.get_running_loop if hosted.shares_loop else annex.loop
        self._description = described or hosted.description
        self._options = Options.read(settings.options)

    async def describe(self) -> Description:
        return self._description

    async def send(self, request: Request, errand: Errand) -> Reports:
        job = self._job(request.message, errand)
        job.onward.fields = request.trace
        try:
            batch = await job.take(GATHER, gather=True)
            if job.state not in SETTLED:
                batch.insert(0, StatusUpdate(Status(State.WORKING)))
            while job.state not in SETTLED:
                yield batch
                batch = await job.take(self._settings.timeouts.answer / 4)
        except BaseException:
            job.stop()
            raise
        if job.state is State.INPUT_REQUIRED:
            self._jobs.keep(job, self._options)
        yield batch

    def abandon(self, errand: Errand) -> None:
        self._jobs.drop(errand.task_id)

    def _job(self, message: Message, errand: Errand) -> Job:
        if job := self._jobs.claim(errand.task_id):
            job.resume(message, errand)
            return job
        if errand.rounds():  # Running it again from the top would repeat whatever it did before it asked.
            raise AgentLost("the agent is no longer waiting for this answer, as after a restart of Sova; start anew")
        hosted = self._hosted
        job = Job(message, errand, self._jobs.floor, self._settings.concurrency)
        arguments = hosted.signature.bind(message, Context(job, self._jobs.publish))
        job.start(hosted.name, hosted.function, arguments, self._jobs.background, self._loop)
        return job
